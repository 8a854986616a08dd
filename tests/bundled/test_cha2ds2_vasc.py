"""CHA2DS2-VASc, on examples worked from its table of points."""

import pytest

from tests.bundled.patients import (
    ATC,
    DAY,
    RXNORM,
    Results,
    by_patient,
    diagnosed,
    numbered,
    ranked,
    resource,
    site,
)
from tests.early_warning.histories import stay, time
from tests.fhir import concept, patient

MOMENT = 15 * DAY  # 16 March 2024


def history(
    id,
    codes=(),
    rhythm="I48.0",
    sex="male",
    born="1970-01-01",
    drug=None,
    later=(400, "J18.9"),
    is_ranked=False,
    died=None,
):
    """`drug` is the days after the moment, and the concept, of a prescription. `later` is the days of a second stay,
    and then its diagnoses.
    """

    def prescribed(days, medication):
        order = {"medicationCodeableConcept": medication, "authoredOn": time(MOMENT + days * DAY)}
        return resource("MedicationRequest", id, "active", intent="order", **order)

    start = MOMENT + later[0] * DAY
    second_stay = stay(f"{id}-2", start, start + DAY, id)
    diagnoses = [diagnosed(id, code, f"{id}-2") for code in later[1:]]
    return [
        patient(id, born, gender=sex, deceasedDateTime=time(died and MOMENT + died * DAY)),
        stay(id, 0, DAY),
        *(diagnosed(id, code) for code in (rhythm, *codes)),
        *(ranked(second_stay, diagnoses) if is_ranked else [second_stay, *diagnoses]),
        *([prescribed(*drug)] if drug else []),
    ]


POINTS = {
    0: ("I25.1", "G45.4", "I61.9", "433.10"),
    1: ("I50.9", "428.0", "I10", "401.9", "E11.9", "250.00", "I25.2", "412", "I70.0", "443.9"),
    2: ("I63.9", "434.91", "G45.9", "435.9", "I74.3", "444.22", "Z86.73", "I11.0"),
}
AGES = {"1959-03-18": 0, "1959-03-16": 1, "1949-03-18": 1, "1949-03-16": 2}
SCORES = [
    *(({"codes": [code]}, points) for points, codes in POINTS.items() for code in codes),
    *(({"born": born}, points) for born, points in AGES.items()),
    ({"sex": "female"}, 1),
    ({"sex": "unknown"}, None),
    ({"codes": ["I63.9", "G45.9"]}, 2),
    ({"sex": "female", "born": "1940-01-01", "codes": ["I50.9", "I10", "E11.9", "I63.9", "I25.2"]}, 9),
    ({"later": (100, "I63.9")}, 0),
]
FATES = [
    ({"rhythm": "427.31"}, "horizon"),
    ({"rhythm": "I47.1"}, "fibrillation"),
    ({"codes": ["I05.0"]}, "non_valvular"),
    ({"drug": (-10, concept("B01AF02", ATC))}, "untreated"),
    ({"drug": (-10, concept("B01AC06", ATC))}, "horizon"),
    ({"drug": (10, concept("B01AA03", ATC)), "later": (100, "I63.9")}, "censored"),
    ({"drug": (-10, concept("1364445", RXNORM))}, "untreated"),
    ({"drug": (-10, {"text": "MARCUMAR 3 mg Tabl."})}, "untreated"),
    ({"codes": ["Z79.01"]}, "untreated"),
    ({"later": (100, "I63.9", "Z79.01")}, "event"),
    ({"later": (300, "Z92.1"), "died": 310}, "censored"),
    ({"later": (100, "I63.9", "J18.9"), "is_ranked": True}, "event"),
    ({"later": (100, "J18.9", "I63.9"), "is_ranked": True}, "censored"),
    ({"later": (100, "J18.9", "I63.9")}, "event"),
    ({"later": (365, "I63.9")}, "event"),
    ({"later": (366, "I63.9")}, "horizon"),
    ({"later": (100, "J18.9")}, "censored"),
    ({"later": (100,)}, "censored"),
    ({"later": (100, "J18.9"), "died": 101}, "competing"),
]


@pytest.fixture(scope="module")
def results():
    return Results(site("cha2ds2-vasc"), numbered(SCORES + FATES, history))


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES), ids=str)
def test_the_score(results, id, example, expected):
    assert results.score(id) == expected


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES + FATES)[len(SCORES) :], ids=str)
def test_who_takes_part_and_how_follow_up_ends(results, id, example, expected):
    assert results.fate(id) == expected
