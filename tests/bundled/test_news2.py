"""NEWS2, at both ends of every band of the Royal College of Physicians' chart."""

import pytest

from pipeline.study.load import parse_study
from tests.bundled.patients import (
    SNOMED,
    Results,
    by_patient,
    numbered,
    observed,
    site,
)
from tests.early_warning.histories import stay, time
from tests.fhir import concept, patient

NORMAL = {
    "respiration": ("9279-1", 16, "/min"),
    "saturation": ("59408-5", 98, "%"),
    "oxygen": ("3151-8", 0, "L/min"),
    "systolic": ("8480-6", 120, "mm[Hg]"),
    "pulse": ("8867-4", 70, "{beats}/min"),
    "consciousness": ("67775-7", "LA9340-6", None),
    "temperature": ("8310-5", 37, "Cel"),
}


def history(
    id, scale=1, hour=3, icu=None, priorities=(None, None), died=None, born="1960-01-01", also=(), **values
):
    """The first moment of prediction is hour 4. `priorities` are those of the stay and of its intensive care."""
    own = ((code, values.get(name, usual), unit) for name, (code, usual, unit) in NORMAL.items())
    of_stay, of_unit = (priority and concept(priority) for priority in priorities)
    unit_stay = {"parent": id, "priority": of_unit, "serviceType": concept("309904001", SNOMED)}
    return [
        patient(id, born, deceasedDateTime=time(died)),
        stay(id, 0, died or 40, priority=of_stay),
        *(observed(id, code, hour, *value) for code, *value in (*own, *also) if value[0] is not None),
        *([observed(id, "1104321000000108", hour, 0)] if scale == 2 else []),
        *([] if icu is None else [stay(f"{id}-icu", icu, 40, id, **unit_stay)]),
    ]


CHART = {
    "respiration": {8: 3, 9: 1, 11: 1, 12: 0, 20: 0, 21: 2, 24: 2, 25: 3},
    "saturation": {91: 3, 92: 2, 93: 2, 94: 1, 95: 1, 96: 0},
    "oxygen": {0: 0, 0.5: 2, "722742002": 0, "371825009": 2},
    "systolic": {90: 3, 91: 2, 100: 2, 101: 1, 110: 1, 111: 0, 219: 0, 220: 3},
    "pulse": {40: 3, 41: 1, 50: 1, 51: 0, 90: 0, 91: 1, 110: 1, 111: 2, 130: 2, 131: 3},
    "consciousness": {
        "248234008": 0,
        "LA6560-2": 3,
        "LA17108-4": 3,
        "LA17107-6": 3,
        "LA9343-0": 3,
        "asleep": None,
    },
    "temperature": {35: 3, 35.1: 1, 36: 1, 36.1: 0, 38: 0, 38.1: 1, 39: 1, 39.1: 2},
}
LOW_ON_SCALE_2 = {83: 3, 84: 2, 85: 2, 86: 1, 87: 1, 88: 0, 92: 0}
ON_AIR, ON_OXYGEN = LOW_ON_SCALE_2 | {93: 0, 100: 0}, LOW_ON_SCALE_2 | {93: 1, 94: 1, 95: 2, 96: 2, 97: 3}
WORST = {"respiration": 30, "saturation": 85, "oxygen": 4, "systolic": 80, "pulse": 140, "temperature": 34}
SCORES = [
    *(({name: value}, points) for name, bands in CHART.items() for value, points in bands.items()),
    *(({"scale": 2, "saturation": value}, points) for value, points in ON_AIR.items()),
    *(({"scale": 2, "saturation": value, "oxygen": 2}, points + 2) for value, points in ON_OXYGEN.items()),
    *(({name: None, "scale": scale}, None) for name in NORMAL for scale in (1, 2)),
    (WORST | {"consciousness": "LA9343-0"}, 20),
    ({"temperature": None, "also": [("8310-5", 100.4, "[degF]")]}, 0),
    ({"temperature": None, "also": [("8310-5", 100.6, "[degF]")]}, 1),
    ({"oxygen": None, "also": [("371825009", True)]}, 2),
    ({"oxygen": None, "also": [("371825009", False)]}, 0),
    ({"hour": -8}, 0),
    ({"hour": -9}, None),
]
FATES = [
    ({"born": "2008-03-01"}, "horizon"),
    ({"born": "2008-03-03"}, "adult"),
    ({"icu": 0}, "on_a_ward"),
    ({"icu": 28}, "event"),
    ({"icu": 20, "priorities": ("EM", "EL")}, "competing"),
    ({"icu": 20, "priorities": ("EL", "EM")}, "event"),
    ({"icu": 20, "priorities": ("EL", None)}, "event"),
    ({"icu": 29}, "horizon"),
    ({"died": 20}, "event"),
]


@pytest.fixture(scope="module")
def results():
    return Results(site("news2"), numbered(SCORES + FATES, history))


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES), ids=str)
def test_the_score(results, id, example, expected):
    assert results.score(id) == expected


@pytest.mark.parametrize(("id", "example", "expected"), by_patient(SCORES + FATES)[len(SCORES) :], ids=str)
def test_who_takes_part_and_how_follow_up_ends(results, id, example, expected):
    assert results.fate(id) == expected


def test_a_move_to_the_unit_does_not_take_the_priority_of_a_planned_stay():
    study = parse_study(
        {"extends": "news2", "mapping": {"stays": {"service": {"Location/icu": "intensive_care"}}}}
    )
    person, encounter, *signs = history("p", scale=2, priorities=("EL", None))
    unit = {"location": {"reference": "Location/icu"}, "period": {"start": time(20), "end": time(40)}}
    assert Results(study, [[person, encounter | {"location": [unit]}, *signs]]).fate("p") == "event"


def test_a_site_names_its_intensive_care_unit_and_says_that_no_entry_means_air():
    unit = {"service_types": {"replace": []}, "locations": ["Location/icu"]}
    events = {"intensive_care": unit, "scale_2": {"absent": True}}
    study = parse_study(
        {"extends": "news2", "model": {"fill": {"last_oxygen": 0}}, "mapping": {"events": events}}
    )
    moved = stay("moved", 10, 40, "air", parent="air", location=[{"location": {"reference": "Location/icu"}}])
    found = Results(study, [history("air", oxygen=None), [moved], history("given", oxygen=2)])
    assert [(found.score(id), found.fate(id)) for id in ("air", "given")] == [(0, "event"), (2, "horizon")]
