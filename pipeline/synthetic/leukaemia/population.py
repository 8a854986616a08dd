"""Ages and true laboratory values, by diagnosis."""

from random import Random
from statistics import NormalDist

Quartiles = tuple[float, float, float]

ESSEN_COHORT = {"ALL": 104, "AML": 428, "APL": 13, "AA": 211, "MDS": 39, "CML": 36, "MCL": 18}
TARGETS = ("ALL", "AML", "APL")

# As published for Essen's patients with ALL, AML and APL. The paper gives none for the differential
# diagnoses, whose column is made up.
QUARTILES: dict[str, tuple[Quartiles, ...]] = {
    "age": ((30, 50, 63), (51, 60, 67.3), (41, 53, 60), (46, 60, 70)),
    "WBC_G_L": ((2.9, 4.56, 7.1), (2.4, 4.5, 9.4), (0.8, 1.2, 2.8), (2.4, 4.2, 7.5)),
    "Platelets_G_L": ((36, 95, 175), (37, 75, 160), (29, 34, 65), (40, 90, 180)),
    "Lymphocytes_G_L": ((0.9, 1.4, 2.9), (0.7, 1.2, 2.1), (0.3, 0.6, 1.1), (0.7, 1.1, 1.8)),
    "Monocytes_percent": ((8.4, 11.7, 17.1), (8.6, 14.8, 37.6), (5.9, 21.9, 33.1), (6, 9, 13)),
    "MCV_fL": ((84.3, 90.1, 95.4), (88.6, 93.8, 98.9), (85.9, 87.5, 94.5), (87, 92, 98)),
    "MCHC_g_L": ((335, 343, 351), (332, 342, 351), (348, 353, 360), (330, 339, 348)),
    "PT_percent": ((78, 87, 96), (76, 89, 100), (58, 68, 74), (80, 92, 101)),
    "Fibrinogen_g_L": ((2.5, 3.22, 4.1), (3.1, 3.9, 4.7), (1, 1.6, 2.2), (2.8, 3.5, 4.4)),
    "LDH_UI_L": ((203, 331, 599), (209, 275, 496), (257, 285, 323), (185, 235, 320)),
}
_QUARTILE = NormalDist().inv_cdf(0.75)
_FURTHEST = 2.8  # standard deviations, which keeps every value possible


def draw(diagnosis: str, random: Random) -> dict[str, float]:
    """One adult's age and analytes. The kinds of white cell never add up to more than their total."""
    column = TARGETS.index(diagnosis) if diagnosis in TARGETS else len(TARGETS)
    scores = {name: random.gauss() for name in QUARTILES}
    scores["Lymphocytes_G_L"] = 0.9 * scores["WBC_G_L"] + 0.44 * scores["Lymphocytes_G_L"]
    values = {name: _at(score, QUARTILES[name][column]) for name, score in scores.items()}
    if not 18.1 < values["age"] < 90:
        values["age"] = random.uniform(18.1, 28) if values["age"] < 50 else random.uniform(70, 90)
    white = values["WBC_G_L"]
    monocytes = white * min(values.pop("Monocytes_percent"), random.uniform(50, 75)) / 100
    lymphocytes = min(values["Lymphocytes_G_L"], 0.95 * (white - monocytes))
    return values | {"Monocytes_G_L": monocytes, "Lymphocytes_G_L": lymphocytes}


def _at(score: float, quartiles: Quartiles) -> float:
    """A log-normal value, with a spread of its own on each side of the median so that all quartiles fit."""
    lower, median, upper = quartiles
    ratio = upper / median if score > 0 else median / lower
    return float(median * ratio ** (max(-_FURTHEST, min(score, _FURTHEST)) / _QUARTILE))
