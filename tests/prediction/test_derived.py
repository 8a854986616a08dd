"""Derived events, sums, copies and ties."""

from itertools import permutations

import pytest

from pipeline.cohort import outcome
from pipeline.errors import CohortError
from tests.fhir import concept
from tests.prediction.tables import EVENTS, diagnosis, drug, lab, run, study, tables, time

LOWEST = {"event": "lab", "take": "min", "from": "-48h", "before": "0h"}
RISE = {"at": "lab", "inputs": {"lowest": LOWEST}, "where": "value - lowest >= 2", "value": "value - lowest"}
LASTING = {
    "at": "lab",
    "inputs": {"next": {"event": "lab", "take": "min", "from": "1h", "to": "24h"}},
    "where": "next >= value",
}


def sample(resources, inputs=None, derived=None, after="24h", **more):
    return run(study({"after": after}, inputs, events=EVENTS | (derived or {}), **more), resources)[1][0]


def test_a_derived_event_is_an_input_and_names_the_resources_behind_it():
    own = study({"after": "24h"}, {"x": {"event": "rise", "take": "max"}}, events=EVENTS | {"rise": RISE})
    found = tables(own, [lab(-30, 1), lab(2, 2), lab(5, 4), lab(30, 9)])
    assert found["samples"].set_index("patient_id")["x"]["p"] == 3
    (behind,) = found["events"].query("name == 'rise'")["behind"]
    assert list(behind) == ["lab: Observation/r0", "lab: Observation/r2"]


@pytest.mark.parametrize(("after", "count"), [("24h", 0), ("25h", 0), ("26h", 1)])
def test_it_is_known_only_once_its_last_window_has_closed(after, count):
    inputs = {"x": {"event": "lasting", "take": "count"}}
    assert sample([lab(2, 1), lab(5, 2)], inputs, {"lasting": LASTING}, after)["x"] == count


def test_as_an_outcome_it_counts_from_when_it_happened():
    found = sample([lab(30, 1), lab(50, 2)], derived={"lasting": LASTING}, outcome={"events": ["lasting"]})
    assert (found["ended_by"], found["days"]) == ("event", 0.25)


def test_a_window_that_is_open_at_the_end_of_the_data_makes_no_control():
    ending = {"events": ["lasting"], "within": "12h"}
    found = sample([lab(30, 1)], derived={"lasting": LASTING}, outcome=ending, data_end=48)
    assert (found["ended_by"], found["outcome"]) == ("censored", None)


def test_with_a_list_one_instant_is_one_candidate_and_a_derived_event_can_rest_on_another():
    derived = {
        "either": {"at": ["lab", "drug"]},
        "again": {
            "at": "either",
            "inputs": {"n": {"event": "either", "take": "count"}},
            "where": "n > 1",
            "value": "n",
        },
    }
    inputs = {"x": {"event": "either", "take": "count"}, "y": {"event": "again", "take": "sum"}}
    found = sample([lab(1, 1), lab(1, 2), drug(1, 1), drug(2, 2), lab(3, 1)], inputs, derived)
    assert (found["x"], found["y"]) == (3, 2 + 3)


@pytest.mark.parametrize(
    ("derived", "inputs", "message"),
    [
        ({"a": {"at": "b"}, "b": {"at": "a"}}, {}, "derived in a circle"),
        ({"a": {"at": "nothing"}}, {}, "nothing"),
        ({"a": {"at": ["lab", "drug"], "where": "value > 1"}}, {}, "value"),
        ({"a": {"at": "lab", "codes": ["1"]}}, {}, "codes does not apply to a derived event"),
        (
            {"a": {"at": "lab", "inputs": {"lowest": LOWEST | {"hindsight": True}}}},
            {"x": {"event": "a", "take": "any"}},
            "only an input with hindsight",
        ),
    ],
)
def test_a_derived_event_that_cannot_work_is_refused_on_loading(derived, inputs, message):
    with pytest.raises(CohortError, match=message):
        study(inputs=inputs, events=EVENTS | derived)


def test_copies_of_a_result_are_one_from_the_earliest_issue_but_equal_doses_are_two():
    inputs = {take: {"event": "lab", "take": take} for take in ("sum", "count")}
    inputs |= {
        "doses": {"event": "drug", "take": "count"},
        "none": {"event": "lab", "take": "sum", "to": "-23h"},
    }
    found = sample([lab(2, 0.1, 30), lab(2, 0.1, 3), lab(2, 0.2), drug(1, 1), drug(1, 1)], inputs)
    assert [found[name] for name in inputs] == [0.3, 2, 2, None]


@pytest.mark.parametrize(("after", "total"), [("6h", 100), ("12h", 150)])
def test_a_correction_replaces_a_result_from_when_it_is_issued(after, total):
    results = [lab(2, 100, 3), lab(2, 150, 10, status="corrected")]
    assert sample(results, {"x": {"event": "lab", "take": "sum"}}, after=after)["x"] == total


def test_the_choice_at_one_instant_depends_on_neither_ids_nor_order():
    results = [(1, 3, "final"), (2, 3, "final"), (3, 2, "final"), (9, 4, "preliminary")]
    orders = list(permutations(results))
    labs = [
        lab(1, value, known, f"p{n}", status)
        for n, order in enumerate(orders)
        for value, known, status in order
    ]
    people = {f"p{n}": {} for n in range(len(orders))}
    own = study({"after": "24h"}, {take: {"event": "lab", "take": take} for take in ("first", "last")})
    _, samples = run(own, labs, [(of, 0, 100) for of in people], people)
    assert [(row["first"], row["last"]) for row in samples] == [(2, 2)] * len(orders)


@pytest.mark.parametrize(
    ("index", "is_said"),
    [
        *(({}, True), ({"after": "23h"}, True), ({"after": "24h"}, False), ({"at": "known"}, False)),
        ({"event": "admission", "where": "hours > 72"}, True),
    ],
)
def test_an_index_event_that_looks_past_the_moment_is_a_caveat(index, is_said):
    lasting = study({"event": "lasting", **index}, events=EVENTS | {"lasting": LASTING})
    caveats = tables(lasting, [lab(2, 1), lab(5, 2)]).gathered("caveats")
    assert any("chosen by what followed" in caveat for caveat in caveats) == is_said


def verdict(resources, derived, ending, index=None, **more):
    """How the first candidate's follow-up ends, or why it is excluded."""
    own = study(
        index or {"after": "24h"}, events=EVENTS | (derived or {}), outcome={"follow_up": "stay"} | ending
    )
    decisions, samples = run(own, resources, **more)
    return decisions[0]["reason"] or samples[0]["ended_by"]


LONG = {"long": {"at": "drug", "where": "hours > 24"}}


@pytest.mark.parametrize(("after", "count"), [("31h", 0), ("32h", 1)])
def test_one_that_reads_a_length_is_known_when_that_has_ended(after, count):
    doses = [drug(2, 32), drug(3, 4)]
    assert sample(doses, {"x": {"event": "long", "take": "count"}}, LONG, after)["x"] == count


@pytest.mark.parametrize("event", ["long", {"event": "drug", "where": "hours > 24"}])
def test_an_outcome_of_unknown_length_makes_no_control(event):
    long, short, unended = (verdict([drug(30, end)], LONG, {"events": [event]}) for end in (60, 31, None))
    assert (long, short) == ("event", "horizon") and unended in (outcome.STILL_OPEN, outcome.UNSURE)


def test_an_outcome_that_is_derived_from_a_diagnosis_needs_its_onset_and_a_coded_stay():
    soon = {"event": "drug", "take": "any", "from": "0h", "to": "6h"}
    treated = {"treated": {"at": "stroke", "inputs": {"soon": soon}, "where": "soon"}}
    ending, dose = {"events": ["treated"]}, drug(41, 42)
    assert verdict([dose, diagnosis(0, 40)], treated, ending) == "event"
    assert verdict([dose], treated, ending) == "horizon"
    assert verdict([dose, diagnosis(0)], treated, ending) == outcome.UNDATED_DIAGNOSIS
    assert verdict([dose], treated, ending, uncoded=["p-0"]) == outcome.NOT_CODED
    assert verdict([drug(1, 2), diagnosis(0)], treated, ending | {"undated": "counts"}) == "event"


def test_a_repeat_has_no_step_while_the_outcome_is_under_way():
    own = study(
        {"after": "6h", "repeat": "6h", "max_moments": 3}, outcome={"events": ["drug"], "follow_up": "stay"}
    )
    decisions, _ = run(own, [drug(0, 15)])
    assert [row["excluded_at"] for row in decisions] == ["before_outcome", "before_outcome", None]


def test_an_index_event_before_the_admission_takes_the_stay_of_its_moment():
    index, died = {"event": "lab", "after": "6h"}, {"p": {"deceasedDateTime": time(30)}}
    assert verdict([lab(-2, 5)], None, {}, index, people=died) == "event"
    assert verdict([lab(-7, 5)], None, {}, index, people=died) == "the moment lies in no inpatient stay"


@pytest.mark.parametrize("name", ["kind", "known_at", "resource", "event", "first"])
def test_an_input_can_have_the_name_of_a_column_of_the_engine(name):
    ending = {"events": [{"event": "lab", "where": f'value > "{name}"'}]}
    found = sample([lab(2, 4), lab(30, 7)], {name: {"event": "lab", "take": "last"}}, outcome=ending)
    assert (found[name], found["ended_by"]) == (4, "event")


@pytest.mark.parametrize(
    ("results", "highest"),
    [
        ([(4, 3, "final"), (7, 4, "corrected"), (4, 5, "corrected")], 4),
        ([(7, 4, "corrected"), (4.1, 5, "corrected")], 4.1),
        ([(7, 4, "corrected"), (4.1, 30, "corrected")], 7),
        ([(7, 3, "preliminary"), (None, 4, "corrected")], None),
    ],
)
def test_the_last_correction_stands(results, highest):
    results = [lab(2, value, known, status=status) for value, known, status in results]
    assert sample(results, {"x": {"event": "lab", "take": "max"}})["x"] == highest


def test_different_tests_of_one_event_neither_merge_in_a_panel_nor_correct_each_other():
    def of(code, value, **more):
        return lab(2, value, **more) | {"code": concept(code, "http://loinc.org")}

    scale = {"parts": {"resource": "Observation", "codes": ["2-2", "3-3"]}}
    inputs = {"x": {"event": "parts", "take": "sum"}}
    parts = [{key: of(code, 4)[key] for key in ("code", "valueQuantity")} for code in ("2-2", "3-3")]
    assert sample([of("9-9", None) | {"component": parts}], inputs, scale)["x"] == 8
    assert sample([of("2-2", 1), of("3-3", 2, status="corrected")], inputs, scale)["x"] == 3


@pytest.mark.parametrize("status", ["amended", "final"])
def test_a_result_that_is_replaced_by_one_with_no_value_makes_no_control(status):
    results = [lab(30, 7, 31, status="preliminary"), lab(30, None, 32, status=status)]
    assert verdict(results, None, {"events": [{"event": "lab", "where": "value > 6"}]}) == outcome.UNSURE
