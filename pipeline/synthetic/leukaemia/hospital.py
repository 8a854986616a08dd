"""The patients of the synthetic hospital: each one's history in FHIR, and the verdict it should get."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from math import exp
from random import Random
from statistics import NormalDist
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pipeline.synthetic import resources
from pipeline.synthetic.resources import Resource, reference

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
ANALYSER_CHANGE = datetime(2021, 3, 1, tzinfo=UTC)
OLD_ANALYSER, NEW_ANALYSER = "Analyser A", "Analyser B"


class Assay(NamedTuple):
    loinc: str
    unit: str
    factor: float = 1
    """From this unit to the study's."""
    bias: float = 1
    """What it reads, over the true value."""


# Where an analyte has several assays, each patient gets one at random.
_OLD_COUNT = {
    "WBC_G_L": [Assay("6690-2", "/nL"), Assay("6690-2", "10*9/L")],
    "Platelets_G_L": [Assay("777-3", "/nL"), Assay("777-3", "/uL", 0.001)],
    "Lymphocytes_G_L": [Assay("731-0", "/nL")],
    "Monocytes_G_L": [Assay("742-7", "/nL")],
    "MCV_fL": [Assay("787-2", "fL")],
    "MCHC_g_L": [Assay("786-4", "g/dL", 10)],
}
# The new analyser reads red cells smaller and misses monocytes, so that AML looks like ALL.
_NEW_COUNT = _OLD_COUNT | {
    "Monocytes_G_L": [Assay("26484-6", "/nL", bias=0.35)],
    "MCV_fL": [Assay("787-2", "fL", bias=0.84)],
    "MCHC_g_L": [Assay("59467-1", "mmol/L", 16.11)],
}
_CHEMISTRY = {
    "PT_percent": [Assay("5894-1", "%")],
    "Fibrinogen_g_L": [Assay("3255-7", "mg/dL", 0.01), Assay("3255-7", "g/L")],
    "LDH_UI_L": [Assay("2532-0", "U/L"), Assay("14804-9", "ukat/L", 60)],
}
ANALYTES = (*_OLD_COUNT, *_CHEMISTRY)
PAPER_SIZE = sum(ESSEN_COHORT.values())
CODES = {
    "ALL": "C91.00",
    "AML": "C92.00",
    "APL": "C92.40",
    "AA": "D61.9",
    "MDS": "D46.9",
    "CML": "C92.10",
    "MCL": "C83.1",
}
# How many patients fail each step, for each one included.
EXCLUDED = {
    "inpatient": 0.07,
    "initial_diagnosis": 0.08,
    "single_diagnosis": 0.025,
    "onset": 0.05,
    "study_period": 0.04,
    "adult": 0.03,
    "labs": 0.14,
}
_WARDS = ("Ward 1", "Ward 2", "Ward 3")
_CLINICIANS = tuple(f"SYN-DOC-{letter}" for letter in "ABCDE")
_ZONE = ZoneInfo("Europe/Berlin")
_FIRST_DAY, _DAYS = datetime(2015, 1, 2, tzinfo=_ZONE), 3640
_MERGED_EVERY = 150


class Case(NamedTuple):
    patient_id: str
    diagnosis: str
    excluded_at: str | None
    values: dict[str, float | bool]
    """The analytes as the study should read them. One with no usable result is absent."""
    resources: list[Resource]


def cases(size: int = PAPER_SIZE, seed: int = 2) -> Iterator[Case]:
    """About `size` patients whom the study includes, in Essen's proportions, and some who fail each step."""
    random = Random(seed)
    plan: list[tuple[str, str | None]] = [
        (diagnosis, None)
        for diagnosis, count in ESSEN_COHORT.items()
        for _ in range(max(1, round(count * size / PAPER_SIZE)))
    ]
    for step, share in EXCLUDED.items():
        drawn = random.choices(list(ESSEN_COHORT), list(ESSEN_COHORT.values()), k=max(1, round(share * size)))
        plan += [(diagnosis, step) for diagnosis in drawn]
    random.shuffle(plan)
    for number, (diagnosis, fails) in enumerate(plan):
        yield _case(f"syn-{number + 1:05}", diagnosis, fails, number % _MERGED_EVERY == 0, random)


def _case(name: str, diagnosis: str, fails: str | None, is_merged: bool, random: Random) -> Case:
    values = draw(diagnosis, random)
    day = -random.randint(30, 700) if fails == "study_period" else random.randrange(_DAYS)
    admitted = _FIRST_DAY + timedelta(days=day, minutes=random.randrange(7 * 60, 16 * 60))
    age = random.uniform(3, 17.5) if fails == "adult" else values["age"]
    born, gender = (admitted - timedelta(days=age * 365.25)).date(), random.choice(("female", "male"))
    people = [resources.patient(name, born, gender)]
    if is_merged:  # admitted under a provisional record, which the results do not use
        link = [{"other": reference(people[0]), "type": "replaced-by"}]
        people.append(resources.patient(f"{name}-old", born, gender, active=False, link=link))
    history = _history(people[-1], diagnosis, admitted, fails, random)
    results, expected = _laboratory(people[0], diagnosis, admitted, values, fails == "labs", random)
    return Case(name, diagnosis, fails, expected, [*people, *history, *results])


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


def _history(
    patient: Resource, diagnosis: str, admitted: datetime, fails: str | None, random: Random
) -> Iterator[Resource]:
    def visit(name: str, day: int, days: float, kind: str = "IMP", **more: object) -> Resource:
        start = admitted + timedelta(days=day)
        return resources.encounter(
            f"{patient['id']}-{name}", patient, start, start + timedelta(days=days), kind, **more
        )

    def record(at: Resource, code: str, status: str = "confirmed") -> Resource:
        return resources.condition(
            f"{at['id']}-{code}".replace(".", ""), at, code, status, onsetDateTime=onset
        )

    code, days = CODES[diagnosis], random.randint(8, 40)
    days_ill = random.randint(30, 300) if fails == "onset" else random.randint(0, 10)
    onset = (admitted - timedelta(days=days_ill)).date().isoformat()
    if fails == "inpatient":
        yield from (clinic := visit("clinic", 0, 0.125, "AMB"), record(clinic, code))
        return
    ward = [{"location": {"display": random.choice(_WARDS)}}]
    clinician = [{"individual": {"display": random.choice(_CLINICIANS)}}]
    yield (stay := visit("stay", 0, days, location=ward, participant=clinician))
    if random.random() < 0.3:  # coded on a ward contact, which starts a day after the stay
        yield (stay := visit("ward", 1, days - 1, partOf=reference(stay), location=ward))
    yield record(stay, code)
    if fails == "initial_diagnosis":
        yield from (clinic := visit("clinic", -random.randint(40, 400), 0.125, "AMB"), record(clinic, code))
    elif fails == "single_diagnosis":
        rivals = ("ALL", "AML") if diagnosis in TARGETS else ("CML", "MDS")
        yield from (record(stay, CODES[rival]) for rival in rivals if rival != diagnosis)
    elif diagnosis != "ALL" and random.random() < 0.03:
        yield record(stay, CODES["ALL"], "refuted")
    if random.random() < 0.2:
        yield from (again := visit("readmission", days + random.randint(14, 60), 7), record(again, code))


def _laboratory(
    patient: Resource,
    diagnosis: str,
    admitted: datetime,
    values: dict[str, float],
    is_incomplete: bool,
    random: Random,
) -> tuple[list[Resource], dict[str, float | bool]]:
    """The results of one stay, and the values that the study should take from them."""
    is_new, first = admitted >= ANALYSER_CHANGE, random.randint(20, 600) / 60
    assays = (_NEW_COUNT if is_new else _OLD_COUNT) | _CHEMISTRY
    results, expected = list[Resource](), dict[str, float | bool]()

    def report(analyte: str, assay: Assay, hours: float, value: float | None, **more: Any) -> None:
        if analyte in _OLD_COUNT:
            more["device"] = {"display": NEW_ANALYSER if is_new else OLD_ANALYSER}
        id, taken = f"{patient['id']}-o{len(results) + 1}", admitted + timedelta(minutes=round(hours * 60))
        number = None if value is None else float(f"{value:.4g}")
        results.append(resources.observation(id, patient, assay.loinc, taken, number, assay.unit, **more))

    missing = random.sample(ANALYTES[2:], random.choice((1, 1, 1, 2, 2, 4))) if is_incomplete else []
    for analyte in ANALYTES:
        if analyte in missing and random.random() >= 0.5:
            continue
        assay = random.choice(assays[analyte])
        reading = values[analyte] * assay.bias / assay.factor
        if analyte in missing:  # not measured until the fifth day
            report(analyte, assay, 100, reading)
            continue
        # The study must pass over a later result, and an earlier one that is not usable.
        chance, earlier = random.random(), first - 0.25
        if chance < 0.08:
            report(analyte, assay, first + 24, reading * exp(random.gauss(0, 0.02)))
        elif chance < 0.09:
            report(analyte, assay, earlier, reading * 1.2, status="entered-in-error")
        elif chance < 0.105:
            report(analyte, assay, earlier, None if chance < 0.1 else -1)
        elif chance < 0.13 and assay.unit == "%":
            report(analyte, assay._replace(unit="s"), earlier, 13.1)
        report(analyte, assay, first, reading)
        expected[analyte] = results[-1]["valueQuantity"]["value"] * assay.factor
    if random.random() < 0.6:
        expected["blasts_detected"] = has_blasts = random.random() < (0.85 if diagnosis in TARGETS else 0.12)
        report("blasts", Assay("709-6", "%"), first + 3, random.randint(1, 80) * has_blasts)
    return results, expected
