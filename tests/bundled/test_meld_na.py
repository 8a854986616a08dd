"""MELD-Na, on examples worked from the OPTN's formula."""

import pytest

from tests.bundled.patients import (
    DAY,
    Results,
    by_patient,
    diagnosed,
    numbered,
    observed,
    performed,
    site,
)
from tests.early_warning.histories import stay, time
from tests.fhir import patient

CODES = {"bilirubin": "1975-2", "creatinine": "2160-0", "inr": "6301-6", "sodium": "2951-2"}
NORMAL = {"bilirubin": 1, "creatinine": 1, "inr": 1, "sodium": 137}
UNITS = {"bilirubin": "mg/dL", "creatinine": "mg/dL", "inr": None, "sodium": "mmol/L"}


def history(id, code="K74.6", also=(), dialysis=(), transplant=None, died=None, units=UNITS, **values):
    """The moment of prediction is hour 24."""
    return [
        patient(id, deceasedDateTime=time(died)),
        stay(id),
        *(diagnosed(id, diagnosis) for diagnosis in (code, *also)),
        *(
            observed(id, CODES[name], 2, each, units[name])
            for name, each in (NORMAL | values).items()
            if each
        ),
        *(performed(id, "302497006", *each) for each in dialysis),
        *([performed(id, "18027006", transplant, transplant + 6)] if transplant else []),
    ]


MOLAR = UNITS | {"bilirubin": "umol/L", "creatinine": "umol/L", "sodium": "mEq/L"}
SCORES = [
    ({}, 6),  # 6.43
    ({"bilirubin": 0.2, "creatinine": 0.4, "inr": 0.8}, 6),
    ({"bilirubin": 10}, 15),  # 6.43 + 8.70
    ({"inr": 3}, 19),  # 6.43 + 12.30
    ({"creatinine": 3}, 17),  # 6.43 + 10.51
    ({"creatinine": 4}, 20),  # 6.43 + 13.27
    ({"creatinine": 9}, 20),
    ({"bilirubin": 3.8, "sodium": 125}, 11),  # 11.48, so sodium does not count
    ({"bilirubin": 3.9, "sodium": 125}, 23),  # 11.57 is 12, and 12 + 15.84 - 4.752
    ({"bilirubin": 3.9, "sodium": 110}, 23),
    ({"bilirubin": 3.9, "sodium": 126}, 22),
    ({"bilirubin": 3.9, "sodium": 136}, 13),
    ({"bilirubin": 3.9, "sodium": 150}, 12),
    ({"bilirubin": 40, "creatinine": 4, "inr": 5, "sodium": 125}, 40),  # 51.67
    ({"bilirubin": 4, "creatinine": 2, "inr": 1.5, "sodium": 130}, 27),  # 22.84 is 23, and 23 + 9.24 - 5.313
    ({"bilirubin": 68.4, "creatinine": 176.8, "inr": 1.5, "sodium": 130, "units": MOLAR}, 27),
    ({"dialysis": [(-48, -44)]}, 6),
    ({"dialysis": [(-48, -44), (-144, -140)]}, 20),
    ({"dialysis": [(-48, -44), (-149, -145)]}, 6),
    ({"dialysis": [(-48, -24)]}, 20),
    ({"dialysis": [(-48, -25)]}, 6),
    ({"dialysis": [(0, None)]}, 20),
    ({"dialysis": [(1, None)]}, 6),
    ({"also": ["Z99.2"]}, 20),
]
FATES = [
    *(({name: None}, "measured") for name in CODES),
    ({"code": "571.5"}, "horizon"),
    ({"code": "K76.0"}, "cirrhosis"),
    ({"also": ["Z94.4"]}, "own_liver"),
    ({"transplant": -1000}, "own_liver"),
    ({"transplant": 50, "died": 60}, "censored"),
    ({"died": 91 * DAY}, "event"),
    ({"died": 91 * DAY + 1}, "horizon"),
]


@pytest.fixture(scope="module")
def results():
    return Results(site("meld-na"), numbered(SCORES + FATES, history))


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES), ids=str)
def test_the_score(results, id, example, expected):
    assert results.score(id) == expected


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES + FATES)[len(SCORES) :], ids=str)
def test_who_takes_part_and_how_follow_up_ends(results, id, example, expected):
    assert results.fate(id) == expected
