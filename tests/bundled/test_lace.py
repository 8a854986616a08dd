"""LACE, on examples worked from its table of points."""

import pytest

from tests.bundled.patients import (
    DAY,
    Results,
    by_patient,
    diagnosed,
    numbered,
    ranked,
    site,
)
from tests.early_warning.histories import stay, time
from tests.fhir import concept, patient


def history(
    id,
    hours=12,
    priority="EL",
    codes=("J18.9",),
    is_ranked=False,
    went_to=None,
    department=None,
    visits=(),
    back=None,
    died=None,
    born="1960-01-01",
):
    """`visits` are hours before the admission. `back` is a readmission's hours after discharge, and its priority."""

    def admitted(name, start, end, priority, **more):
        return stay(name, start, end, id, priority=priority and concept(priority), **more)

    disposition = went_to and {"dischargeDisposition": concept(went_to, DISPOSITIONS)}
    service = department and concept(department, "http://fhir.de/CodeSystem/dkgev/Fachabteilungsschluessel")
    encounter = admitted(id, 0, hours, priority, hospitalization=disposition, serviceType=service)
    diagnoses = [diagnosed(id, code) for code in codes]
    return [
        patient(id, born, deceasedDateTime=time(None if died is None else hours + died)),
        *(ranked(encounter, diagnoses) if is_ranked else [encounter, *diagnoses]),
        *(stay(f"{id}-v{before}", -before, 1 - before, id, kind="EMER") for before in visits),
        *([admitted(f"{id}-2", hours + back[0], hours + back[0] + DAY, back[1])] if back else []),
    ]


DISPOSITIONS = "http://terminology.hl7.org/CodeSystem/discharge-disposition"
LENGTHS = {23.9: 0, 24: 1, 47.9: 1, 48: 2, 72: 3, 95.9: 3, 96: 4, 167.9: 4, 168: 5, 335.9: 5, 336: 7}
# A disease in ICD-10 and in ICD-9, and its weight.
WEIGHTS = [
    *(("I25.2", "412", 1), ("I73.9", "443.9", 1), ("G45.9", "435.9", 1), ("E11.9", "250.00", 1)),
    *(("E11.2", "250.40", 2), ("I50.9", "428.0", 2), ("J44.9", "496", 2), ("K74.6", "571.5", 2)),
    *(("N18.3", "585.3", 2), ("C50.9", "174.9", 2), ("F03", "290.0", 3), ("M05.9", "714.0", 3)),
    *(
        ("K76.6", "572.3", 4),
        ("B20", "042", 4),
        ("C78.7", "197.7", 6),
        ("C44.9", "173.9", 0),
        ("I10", "401.9", 0),
    ),
]
DISEASES = [({"codes": [code]}, weight) for *codes, weight in WEIGHTS for code in codes]
SCORES = [
    *((example, weight if weight < 4 else 5) for example, weight in DISEASES),
    *(({"hours": hours}, points) for hours, points in LENGTHS.items()),
    *(({"priority": code}, points) for code, points in {"EM": 3, "UR": 3, "EL": 0, "R": 0}.items()),
    ({"codes": ["I25.2", "I50.9"]}, 3),
    ({"codes": ["I50.9", "J44.9"]}, 5),
    ({"codes": ["E11.9", "E11.2"]}, 2),
    *(({"visits": [100 * n for n in range(1, count + 1)]}, min(count, 4)) for count in range(1, 6)),
    ({"visits": [5, 24, 183 * DAY + 1]}, 0),
    ({"visits": [25, 183 * DAY]}, 2),
    ({"hours": 400, "priority": "EM", "codes": ["C78.7"], "visits": [100, 200, 300, 400]}, 19),
]
FATES = [
    ({}, "horizon"),
    ({"born": "2007-01-01"}, "adult"),
    ({"priority": None}, "priority_known"),
    ({"codes": []}, "coded"),
    *(({"went_to": code}, "horizon") for code in ("home", "snf", "aadvice", "a local code")),
    *(({"went_to": code}, "to_the_community") for code in ("other-hcf", "psy", "hosp")),
    ({"department": "0100"}, "horizon"),
    *(({"department": code}, "medical_or_surgical") for code in ("2500", "2900")),
    *(
        ({"codes": ["I10", code]}, "medical_or_surgical")
        for code in ("O80", "O9A.12", "Z37.0", "650", "V27.0")
    ),
    *(({"codes": [code]}, "medical_or_surgical") for code in ("F20.0", "296.20")),
    ({"codes": ["F32.2", "I10"], "is_ranked": True}, "medical_or_surgical"),
    ({"codes": ["I10", "F32.2"], "is_ranked": True}, "horizon"),
    ({"codes": ["F32.2", "I10"]}, "horizon"),
    ({"codes": ["F05"], "is_ranked": True}, "horizon"),
    ({"died": 0}, "at_risk"),
    ({"died": 30 * DAY}, "event"),
    ({"back": (30 * DAY, "EM")}, "event"),
    ({"back": (30 * DAY + 1, "EM")}, "horizon"),
    ({"back": (DAY, "EL")}, "censored"),
    ({"back": (DAY, None)}, "censored"),
]


@pytest.fixture(scope="module")
def results():
    return Results(site("lace"), numbered(SCORES + FATES, history))


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES), ids=str)
def test_the_score(results, id, example, expected):
    assert results.score(id) == expected


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES + FATES)[len(SCORES) :], ids=str)
def test_who_takes_part_and_how_follow_up_ends(results, id, example, expected):
    assert results.fate(id) == expected


def test_the_weight_of_each_disease(results):
    assert [results.first.loc[id, "charlson"] for id, _, _ in by_patient(DISEASES)] == [
        each for _, each in DISEASES
    ]
