"""A time is a range: a day, a month, an age or a course, narrowed by the stay that the resource refers to.

Each test puts all of its examples through the engine at once, as patients of their own. Times are hours from midnight.
"""

import pytest

from pipeline.errors import CohortError
from tests.fhir import concept, condition, ref
from tests.prediction.tables import EVENTS, diagnosis, lab, run, study, time

PCS, ATC = "http://www.cms.gov/Medicare/Coding/ICD10", "http://www.whocc.no/atc"
MORE_EVENTS = EVENTS | {
    "dialysis": {"resource": "Procedure", "codes": [f"{PCS}|5A1D70Z"]},
    "apixaban": {"resource": "MedicationRequest", "atc": ["B01AF"]},
}
STAYS = ((10, 82), (250, 300))
"""From 10:00 on 1 January to 10:00 on the 4th, and from 10:00 on the 11th."""


def dialysis(stay=None, system=PCS, status="completed", **when):
    elements = {"status": status, "code": concept("5A1D70Z", system), "encounter": stay}
    return {"resourceType": "Procedure", **elements, **when}


def course(start, end=None, **more):
    status = "in-progress" if end is None else "completed"
    return dialysis(performedPeriod={"start": time(start), "end": time(end)}, status=status, **more)


def prescription(stay=None, **elements):
    usual = {"status": "active", "intent": "order", "medicationCodeableConcept": concept("B01AF02", ATC)}
    return {"resourceType": "MedicationRequest", "encounter": stay, **usual, **elements}


def stroke(stay=250, **elements):
    return condition(None, icd="I63.9", onset=None, **elements) | {"encounter": stay}


def results(examples, *shared, **definition):
    """By example, its first sample, or else the reason why its first candidate is excluded."""
    resources = [*shared]
    for of, history in examples.items():
        for resource in history:
            stay = resource["encounter"] and ref("Encounter", f"{of}-{resource['encounter']}")
            resources.append(resource | {"subject": ref("Patient", of), "encounter": stay})
    stays = [(of, *stay) for of in examples for stay in STAYS]
    own = study(events=MORE_EVENTS, **{"index": {"event": "discharge", "take": "first"}} | definition)
    decisions, samples = run(own, resources, stays, {of: {} for of in examples})
    return {row["patient_id"]: row["reason"] for row in decisions[::-1]} | {
        row["patient_id"]: row for row in samples[::-1]
    }


def check(examples, columns, *shared, **definition):
    found = results({name: history for name, (history, _) in examples.items()}, *shared, **definition)
    assert {
        name: row if isinstance(row, str) else tuple(row[column] for column in columns)
        for name, row in found.items()
    } == {name: expected for name, (_, expected) in examples.items()}


UNKNOWN = "an event that ends follow-up may lie before or after the moment"


def test_an_old_diagnosis_that_is_listed_again_is_history_and_never_an_outcome():
    old, new = ("horizon", True), ("event", False)
    years = {"code": "a"}
    examples = {
        "new": ([stroke()], new),
        "text": ([stroke(onsetString="2011")], old),
        "words": ([stroke(onsetString="Before March 2011")], old),
        "german": ([stroke(onsetString="seit 03.04.2011")], old),
        "age": ([stroke(onsetAge={"value": 55, **years})], old),
        "ages": ([stroke(onsetRange={"low": {"value": 40, **years}, "high": {"value": 50, **years}})], old),
        "present-age": ([stroke(onsetAge={"value": 59, **years})], new),
        "period-end": ([stroke(onsetPeriod={"end": "2011-04-01"})], old),
        "abated": ([stroke(abatementDateTime="2011-04-01")], old),
        "abated-at-an-age": ([stroke(abatementAge={"value": 50, **years})], old),
        "abated-in-the-stay": ([stroke(abatementDateTime=time(280))], new),
        "abated-between": ([stroke(abatementDateTime=time(200))], UNKNOWN),
        "unreadable": ([stroke(onsetString="some time ago")], UNKNOWN),
        "after": ([stroke(onsetString="after 2011")], UNKNOWN),
        "unreadable-and-new": ([stroke(onsetString="as a child"), stroke()], new),
        "month-of-the-stay": ([stroke(onsetDateTime="2020-01")], new),
        "no-date": ([stroke(stay=None)], UNKNOWN),
    }
    check(
        examples,
        ("ended_by", "earlier"),
        inputs={
            "earlier": {
                "event": "stroke",
                "take": "any",
                "hindsight": True,
                "to": "30d",
                "where": "hours_since > 0",
            }
        },
        outcome={"events": ["stroke"], "within": "30d"},
    )


def test_hindsight_sees_only_the_records_of_stays_that_began_by_the_moment():
    def old(stay, recorded):
        return [stroke(stay, onsetDateTime="2011-04-01", recordedDate=time(recorded))]

    examples = {
        "of-this-stay": (old(10, 2000), (True,)),
        "of-a-later-stay": (old(250, 260), (False,)),
        "unlinked-and-soon": (old(None, 200), (True,)),
        "unlinked-in-a-later-stay": (old(None, 260), (False,)),
        "unlinked-after-a-later-stay": (old(None, 400), (False,)),
        "long-known": (old(None, -500), (True,)),
    }
    check(examples, ["had"], inputs={"had": {"event": "stroke", "take": "any", "hindsight": True}})


def test_what_may_lie_on_either_side_of_the_moment_makes_no_control():
    examples = {
        "day-of-discharge": ([dialysis(performedDateTime="2020-01-04")], UNKNOWN),
        "in-that-stay": ([dialysis(10, performedDateTime="2020-01-04")], ("horizon", False)),
        "day-before": ([dialysis(performedDateTime="2020-01-03")], ("horizon", False)),
        "day-after": ([dialysis(performedDateTime="2020-01-05")], ("event", True)),
        "and-again": ([dialysis(performedDateTime="2020-01-04"), course(100, 104)], ("event", True)),
        "month": ([dialysis(performedDateTime="2020-01")], UNKNOWN),
        "month-of-a-later-stay": ([dialysis(250, performedDateTime="2020-01")], ("event", True)),
        "only-a-later-stay": ([dialysis(250)], ("event", True)),
        "told-in-a-later-stay": ([dialysis(250, performedString="2011")], ("horizon", False)),
        "no-date": ([dialysis()], UNKNOWN),
        "prescribed-that-day": ([course(250, 254), prescription(authoredOn="2020-01-11")], ("event", True)),
        "prescribed-before": ([course(250, 254), prescription(authoredOn="2020-01-10")], ("censored", None)),
        "prescribed-at-discharge": ([prescription(authoredOn="2020-01-04")], UNKNOWN),
    }
    outcome = {"events": ["dialysis"], "censor": ["apixaban"], "within": "30d"}
    check(examples, ("ended_by", "outcome"), outcome=outcome)


def test_a_procedure_is_in_every_window_that_it_overlaps():
    inputs = {
        "in_stay": {"event": "dialysis", "take": "count", "from": "admission"},
        "before_it": {"event": "dialysis", "take": "any", "before": "admission"},
        "days_lately": {"event": "dialysis", "take": "days", "from": "-5d"},
        "hours_lately": {"event": "dialysis", "take": "sum", "of": "hours", "from": "-5d"},
        "under_way": {"event": "dialysis", "take": "any", "active": True, "to": "-1h"},
    }
    examples = {
        "day-of-admission": ([dialysis(10, performedDateTime="2020-01-01")], (1, False, 1, None, False)),
        "day-of-discharge": ([dialysis(10, performedDateTime="2020-01-04")], (1, False, 1, None, False)),
        "no-reference": ([dialysis(performedDateTime="2020-01-01")], (1, True, 1, None, False)),
        "another-day": ([dialysis(10, performedDateTime="2019-12-01")], (0, True, 0, None, False)),
        "four-weeks": ([course(-670, 2)], (0, True, 3, None, False)),
        "just-before-the-window": ([course(-670, -39)], (0, True, 0, None, False)),
        "overnight": ([course(22, 26)], (1, False, 1, 4, False)),
        "by-its-oid": ([course(22, 26, system="urn:oid:2.16.840.1.113883.6.4")], (1, False, 1, 4, False)),
        "not-closed-in-the-stay": ([course(30)], (1, False, 3, None, False)),
        "not-closed-for-a-week": ([course(-168)], (1, True, 6, None, True)),
        "not-closed-for-years": ([course(-4 * 8766)], (0, True, 0, None, False)),
    }
    check(examples, inputs, inputs=inputs)


def test_prescriptions_in_each_form():
    by_reference = {"authoredOn": time(0), "medicationCodeableConcept": None}
    substance = {"resourceType": "Substance", "id": "s", "code": concept("B01AF02", ATC)}
    mixture = {
        "resourceType": "Medication",
        "id": "m",
        "ingredient": [{"itemReference": {"reference": "#s"}}],
    }
    role = {"resourceType": "PractitionerRole", "id": "r", "code": [concept("309343006")]}
    dosage = [{"timing": {"repeat": {"boundsPeriod": {"start": time(20), "end": time(500)}}}}]
    examples = {
        "order": ([prescription(authoredOn=time(0))], (True, True)),
        "option": ([prescription(authoredOn=time(0), intent="option")], (False, False)),
        "dated-by-its-dosage": ([prescription(dosageInstruction=dosage)], (True, True)),
        "for-the-stay": ([prescription(10, authoredOn=time(20))], (True, False)),
        "to-take-home": (
            [prescription(10, authoredOn=time(80), category=[concept("discharge")])],
            (True, True),
        ),
        "with-a-role": ([prescription(authoredOn=time(0), contained=[role])], (True, True)),
        "substance": (
            [
                prescription(
                    **by_reference, medicationReference={"reference": "#m"}, contained=[mixture, substance]
                )
            ],
            (True, True),
        ),
        "substance-apart": (
            [prescription(**by_reference, medicationReference=ref("Medication", "m"))],
            (True, True),
        ),
    }
    inputs = {
        "ever": {"event": "apixaban", "take": "any"},
        "now": {"event": "apixaban", "take": "any", "active": True},
    }
    apart = mixture | {"ingredient": [{"itemReference": ref("Substance", "s")}]}
    index = {"event": "discharge", "take": "first", "after": "24h"}
    check(examples, inputs, apart, substance, index=index, inputs=inputs)


def test_a_stay_is_coded_whenever_its_diagnosis_began():
    events = {"coded": {"resource": "Condition", "icd10": ["R69"], "whole_systems": True}}
    inputs = {"is_coded": {"event": "coded", "take": "any", "from": "admission-24h", "hindsight": True}}
    own = study({"event": "discharge"}, inputs, events=events)
    began_before = condition(None, "p", "J18.9", "p-0", time(-72))
    _, samples = run(own, [began_before], [("p", 0, 100), ("p", 500, 600)], uncoded=["p-0", "p-500"])
    assert [row["is_coded"] for row in samples] == [True, False]


def risks(*predictions):
    return {
        "resourceType": "RiskAssessment",
        "subject": ref("Patient", "p"),
        "status": "final",
        "occurrenceDateTime": time(0),
        "prediction": [{"probabilityDecimal": risk, **when} for risk, when in predictions],
    }


def over(length, unit):
    return {"whenRange": {"high": {"value": length, "code": unit}}}


TWO = [risks((0.9, over(60, "d")), (0.2, over(6, "mo")))]


@pytest.mark.parametrize(
    ("resources", "within", "event", "expected"),
    [
        (TWO, "180d", {}, 0.2),
        (TWO, "180d", {"horizon": "60d"}, 0.9),
        ([risks((0.9, over(60, "d"))), risks((0.2, {"whenPeriod": {"end": "2020-06-28"}}))], "180d", {}, 0.2),
        ([risks((0.9, over(60, "d")))], "30d", {}, 0.9),
        (TWO, "30d", {}, "60, 182.62 days, and not for the horizon of the outcome"),
        ([risks((0.9, over(60, "d")))], "60d", {"horizon": "1y"}, "not for the horizon of that event"),
    ],
)
def test_a_stored_risk_is_that_of_the_study_s_horizon(resources, within, event, expected):
    events, inputs = (
        {"vendor": {"resource": "RiskAssessment", **event}},
        {"x": {"event": "vendor", "take": "max"}},
    )
    own = study(inputs=inputs, outcome={"within": within}, events=events)
    if isinstance(expected, str):
        with pytest.raises(CohortError, match=expected):
            run(own, resources)
    else:
        assert [row["x"] for row in run(own, resources)[1]] == [expected]


def test_an_index_event_with_no_full_date_is_excluded_and_still_counts_as_an_input():
    examples = {
        "day": ([dialysis(performedDateTime="2020-01-02")], (1,)),
        "month-before": ([dialysis(performedDateTime="2015-06"), course(30, 34)], (2,)),
        "month": ([dialysis(performedDateTime="2015-06")], "the index event has no full date"),
        "by-its-stay": ([dialysis(10)], "the index event has no full date"),
        "none": ([dialysis(), dialysis(status="not-done")], "no index event has a date"),
    }
    index, inputs = (
        {"event": "dialysis", "take": "last", "after": "24h"},
        {"n": {"event": "dialysis", "take": "count"}},
    )
    check(examples, ["n"], index=index, inputs=inputs)


def test_a_diagnosis_with_only_a_year_or_an_age_is_no_moment():
    vague = "the index event has no full date"
    examples = {
        "day": ([stroke(onsetDateTime="2020-01-12")], ("horizon",)),
        "year": ([stroke(onsetDateTime="2019")], vague),
        "age": ([stroke(onsetAge={"value": 55, "code": "a"})], vague),
    }
    found = results({of: history for of, (history, _) in examples.items()}, index={"event": "stroke"})
    assert (found["day"]["ended_by"], found["year"], found["age"]) == ("horizon", vague, vague)


def test_a_procedure_that_is_not_understood_is_neither_absent_nor_a_control():
    odd = {"modifierExtension": [{"url": "https://example.org/odd", "valueBoolean": True}]}
    examples = {
        "before": ([course(30, 34, **odd)], (None, "horizon")),
        "after": ([course(90, 94, **odd)], (False, "censored")),
        "understood": ([course(30, 34), course(90, 94)], (True, "event")),
    }
    inputs = {"had": {"event": "dialysis", "take": "any"}}
    check(examples, ["had", "ended_by"], inputs=inputs, outcome={"events": ["dialysis"]})


def test_a_result_with_no_time_that_could_be_the_outcome_makes_no_control():
    def result(value, when):
        return [lab(None, value) | {"effectiveDateTime": when, "encounter": None}]

    examples = {
        "that-day": (result(7, "2020-01-04"), UNKNOWN),
        "no-date": (result(7, None), UNKNOWN),
        "no-date-and-low": (result(4, None), ("horizon",)),
    }
    check(examples, ["ended_by"], outcome={"events": [{"event": "lab", "where": "value > 6"}]})


def test_how_long_a_prescription_lasts_that_is_over():
    def over(**elements):
        return [prescription(status="completed", authoredOn=time(82 - 24 * 10), **elements)]

    def days(number):
        return {"value": number, "code": "d"}

    def weeks(*sequence):
        return [{"sequence": step, "timing": {"repeat": {"boundsDuration": days(7)}}} for step in sequence]

    supply = {"expectedSupplyDuration": days(7)}
    long = over(dispenseRequest={"expectedSupplyDuration": days(90)})[0]
    examples = {
        "taper": (over(dosageInstruction=weeks(1, 2)), (True,)),
        "side-by-side": (over(dosageInstruction=weeks(1, 1)), (False,)),
        "stopped": ([long | {"status": "stopped"}], (False,)),
        "on-the-ward": ([long | {"category": [concept("inpatient")]}], (False,)),
        "supply": (over(dispenseRequest=supply), (False,)),
        "repeated": (over(dispenseRequest=supply | {"numberOfRepeatsAllowed": 1}), (True,)),
    }
    check(examples, ["on"], inputs={"on": {"event": "apixaban", "take": "any", "active": True}})


def test_the_days_of_a_course_that_are_still_to_come_are_not_counted():
    window = {"event": "dialysis", "take": "days", "to": "admission+7d"}
    inputs = {"week": window | {"from": "admission"}, "later": window | {"from": "admission+5d"}}
    check({"long": ([course(60, 240)], (1, 0))}, ["week", "later"], inputs=inputs)


def test_a_statement_is_known_from_when_it_was_asserted():
    def stated(hour):
        when = {"effectivePeriod": {"start": time(-500)}, "dateAsserted": time(hour)}
        return prescription(**when) | {"resourceType": "MedicationStatement", "subject": ref("Patient", "p")}

    events = EVENTS | {"taken": {"resource": "MedicationStatement", "atc": ["B01AF"]}}
    own = study({"after": "24h"}, {"on": {"event": "taken", "take": "any", "active": True}}, events=events)
    assert [run(own, [stated(hour)])[1][0]["on"] for hour in (24, 25)] == [True, False]


def test_what_may_have_ended_follow_up_does_so_for_cases_and_controls_alike():
    odd = {"modifierExtension": [{"url": "https://example.org/odd", "valueBoolean": True}]}
    unclear, undated, outcome = prescription(authoredOn=time(90), **odd), prescription(), course(100, 104)
    examples = {
        "unclear": ([unclear], ("censored",)),
        "unclear-case": ([unclear, outcome], ("censored",)),
        "undated": ([undated], UNKNOWN),
        "undated-case": ([undated, outcome], UNKNOWN),
        "treated": ([prescription(authoredOn=time(90))], ("censored",)),
    }
    check(examples, ["ended_by"], outcome={"events": ["dialysis"], "censor": ["apixaban"]})


@pytest.mark.parametrize("by_stay", [True, False])
def test_a_state_with_an_old_onset_can_count_in_the_stay_that_codes_it(by_stay):
    events = EVENTS | {"stroke": EVENTS["stroke"] | {"by_stay": by_stay}}
    inputs = {"coded": {"event": "stroke", "take": "any", "from": "admission", "hindsight": True}}
    old = diagnosis(0) | {"onsetDateTime": "2011-04-01"}
    assert run(study(inputs=inputs, events=events), [old])[1][0]["coded"] == by_stay
