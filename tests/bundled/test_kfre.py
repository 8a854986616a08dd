"""The four-variable KFRE, on examples worked from its published equation."""

import pytest

from pipeline.scoring.predict import formula_outputs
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
from tests.early_warning.histories import stay
from tests.fhir import patient


def history(
    id,
    age=70,
    sex="male",
    egfr=30,
    acr=300,
    unit="mg/g",
    earlier=(90, 40),
    code="N18.3",
    later=(800, "N18.4"),
    transplant=None,
):
    """The moment is hour 24. `earlier` is an eGFR, days before it; `later` is a stay's diagnosis, days after it."""
    start = DAY + later[0] * DAY
    return [
        patient(id, f"{2024 - age}-01-01", gender=sex),
        stay(id, 0, 2, kind="AMB"),
        stay(f"{id}-2", start, start + DAY, id),
        diagnosed(id, code),
        diagnosed(id, later[1], f"{id}-2"),
        observed(id, "9318-7", 0, acr, unit),
        *([observed(id, "62238-1", 1, egfr, "mL/min/{1.73_m2}")] if egfr else []),
        observed(id, "33914-3", DAY - earlier[0] * DAY, earlier[1], "mL/min/1.73 m2"),
        *([performed(id, "70536003", transplant, transplant + 4)] if transplant else []),
    ]


SCORES = [
    ({}, 0.06988),
    ({"sex": "female"}, 0.05504),
    ({"sex": "unknown"}, None),
    ({"age": 18}, 0.20352),
    ({"egfr": 59, "acr": 5}, 0.00045),
    ({"age": 50, "egfr": 10, "acr": 2000}, 0.91405),
    ({"acr": 100, "unit": "mg/mmol"}, 0.11126),
    ({"unit": "mg/g{creat}"}, 0.06988),
]
FATES = [
    ({"age": 17}, "adult"),
    ({"egfr": 60}, "reduced"),
    ({"egfr": None, "earlier": (400, 40)}, "reduced"),
    ({"earlier": (89, 40)}, "chronic"),
    ({"earlier": (90, 60)}, "chronic"),
    ({"code": "Z99.2"}, "own_kidneys"),
    ({"later": (730, "Z99.2")}, "event"),
    ({"later": (731, "Z99.2")}, "horizon"),
    ({"later": (100, "N17.9")}, "censored"),
    ({"transplant": 1000}, "event"),
]


@pytest.fixture(scope="module")
def results():
    return Results(site("kfre"), numbered(SCORES + FATES, history))


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES), ids=str)
def test_the_score(results, id, example, expected):
    assert results.score(id) == (expected and pytest.approx(expected, abs=1e-5))


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES + FATES)[len(SCORES) :], ids=str)
def test_who_takes_part_and_how_follow_up_ends(results, id, example, expected):
    assert results.fate(id) == expected


def test_the_calibration_for_outside_north_america(results):
    _, risks = formula_outputs(site("kfre").model.compare["elsewhere"], results.first.loc[["p0"]])
    assert risks[0] == pytest.approx(0.04732, abs=1e-5)
