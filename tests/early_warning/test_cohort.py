import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import CohortError
from tests import fhir
from tests.early_warning.histories import creatinine, history, run, stay, time, verdicts

SHORT = {"step_hours": 6, "horizon_hours": 12}
ONCE = {"step_hours": 24, "max_steps": 1, "horizon_hours": 8760}
SEPSIS = {"type": "icd", "name": "sepsis", "codes": ["A41"]}


def test_each_stay_gets_its_verdict_and_its_outcomes(tmp_path):
    resources = [
        *history("healthy", {1: 1.0, 20: 1.2}, end=25),
        *history("injured", {1: 1.0, 26: 1.3}),
        *history("on-a-step", {1: 1.0, 24: 1.3}),
        *history("baseline-before", {-100: 0.8, 20: 1.2}),
        *history("on-admission", {-30: 0.8, 1: 1.4}),
        *history("just-before", {-200: 0.8, -40: 1.4, 1: 1.4}),
        *history("long-before", {-300: 0.8, -260: 1.4, 1: 1.4}, end=13),
        *history("after-discharge", {1: 1.0, 20: 2.0}, end=19),
        *history("unmeasured", {-20: 1.0}),
        *history("brief", end=6),
        *history("open", end=None),
        *history("never-closed", end="9999-12-31"),
        *history("backwards", end=-1),
        *history("month", start="2024-03"),
        *history("child", born="2006-04-01"),
        *history("early", start=-1),
        *history("dead", deceasedDateTime=time(14)),
        *history("opt-out"),
        fhir.patient("outpatient"),
        stay("outpatient", kind="AMB"),
        stay("cancelled", 200, 300, of="healthy", status="cancelled"),
        stay("ward", 2, 50, of="injured", parent="injured"),
    ]
    (tmp_path / "opt-outs.csv").write_text("opt-out\n")
    mapping = {"patients": {"leave_out": str(tmp_path / "opt-outs.csv")}}
    tables = run(tmp_path, resources, definition=SHORT | {"start": "2024-03-01"}, mapping=mapping)
    assert verdicts(tables) == {
        "healthy": "0000",
        "injured": "0011",
        "on-a-step": "011",
        "baseline-before": "011",
        "on-admission": "before_outcome",
        "just-before": "uninjured",
        "long-before": "00",
        "after-discharge": "000",
        "unmeasured": "measured",
        "brief": "at_risk",
        "open": "finished",
        "never-closed": "finished",
        "backwards": "finished",
        "month": "at_risk",
        "child": "adult",
        "early": "study_period",
        "dead": "00",
        "opt-out": "left_out",
    }
    ends = tables["samples"].query("encounter_id == 'healthy'")["ended_by"].tolist()
    assert ends == ["horizon", "horizon", "discharge", "discharge"]
    assert "opt-out" not in {*tables["events"]["patient_id"], *tables["encounters"]["patient_id"]}


def test_stays_that_overlap_or_touch_are_followed_as_one(tmp_path):
    later = [stay("b", 5, 20, of="a"), stay("c", 20, 40, of="a"), stay("d", 400, 413, of="a")]
    tables = run(tmp_path, [*history("a", {1: 1.0, 26: 1.5, 401: 1.0}, end=10), *later], definition=SHORT)
    assert verdicts(tables) == {"a": "0011", "d": "00"}


def test_a_merged_patient_brings_their_baseline(tmp_path):
    old = fhir.patient("old", link=[{"type": "replaced-by", "other": fhir.ref("Patient", "a")}])
    resources = [*history("a", {20: 1.2}), old, creatinine("old", -50, 70.72, unit="umol/L")]
    assert verdicts(run(tmp_path, resources, definition=SHORT)) == {"a": "011"}


def test_results_that_do_not_stand_make_no_event(tmp_path):
    doubtful = [
        creatinine("a", 8, 3.0, status="entered-in-error"),
        creatinine("a", 9, 3.0, status="preliminary", id="first-try"),
        creatinine("a", 9, 1.1, status="corrected"),
        creatinine("a", 10, 97),  # µmol/L under the wrong unit
    ]
    tables = run(tmp_path, [*history("a", end=19), *doubtful])
    assert verdicts(tables) == {"a": "000"}
    assert tables["samples"]["Creatinine_mg_dL_last"].tolist() == [1.0, 1.1, 1.1]


def test_the_stage_is_a_setting(tmp_path):
    tables = run(
        tmp_path,
        history("a", {1: 1.0, 5: 1.4, 20: 2.0, 50: 3.0}),
        definition=SHORT | {"outcome": {"stage": 2}},
    )
    assert (verdicts(tables), tables["events"].query("name == 'kdigo'")["value"].tolist()) == (
        {"a": "011"},
        [2, 3],
    )


def test_a_result_counts_once_and_from_when_it_could_be_known(tmp_path):
    twice = [creatinine("a", 1, 1.0, issued=7, id=id) for id in ("x", "y")]
    tables = run(tmp_path, [*history("a", {}, end=25), *twice, creatinine("a", "2024-03-01", 1.1)])
    assert tables["samples"]["Creatinine_mg_dL_count"].tolist() == [0, 1, 1, 2]


def test_death_as_the_outcome(tmp_path):
    resources = [
        *history("in-stay", {}, deceasedDateTime=time(20)),
        *history("day-of-discharge", {}, end=19, deceasedDateTime="2024-03-01"),
        *history("at-home", {}, end=19, deceasedDateTime="2024-03-02"),
        *history("undated", {}, end=13, deceasedBoolean=True),
        stay("undated-last", 200, 300, of="undated"),
        *history("years-later", {}, end=13, deceasedDateTime="2026"),
    ]
    assert verdicts(run(tmp_path, resources, definition=SHORT | {"outcome": {"type": "death"}})) == {
        "in-stay": "011",
        "day-of-discharge": "011",
        "at-home": "000",
        "undated": "00",
        "undated-last": "outcome_known",
        "years-later": "00",
    }


def septic(id, onset, **more):
    return [*history(id, end=40), fhir.condition(id, id, "A41.9", id, time(onset), time(40), **more)]


@pytest.mark.parametrize(
    ("steps", "dated", "undated", "other"),
    [(SHORT, "0011", "outcome_known", "000000"), (ONCE, "1", "1", "0")],
)
def test_a_diagnosis_as_the_outcome(tmp_path, steps, dated, undated, other):
    resources = [
        *septic("dated", 26),
        *septic("undated", None),
        *septic("before", -5),
        *septic("last-year", "2023"),
        *septic("refuted", 26, verificationStatus=fhir.concept("refuted")),
    ]
    found = verdicts(run(tmp_path, resources, definition=steps | {"outcome": SEPSIS}))
    assert found == {
        "dated": dated,
        "undated": undated,
        "before": "before_outcome",
        "last-year": "before_outcome",
        "refuted": other,
    }


@pytest.mark.parametrize(
    ("resources", "definition", "message"),
    [
        (septic("a", None), {"outcome": SEPSIS}, "max_steps = 1"),
        (history("a", deceasedBoolean=True), {"outcome": {"type": "death"}}, "deceasedDateTime"),
        ([fhir.patient("a"), stay("a", kind="AMB")], {}, "no inpatient stay"),
        (history("a", dict.fromkeys(range(20), 88)), {}, "Creatinine_mg_dL cannot be used"),
        ([each for n in range(20) for each in history(f"p{n}", {})], {}, "None of the 20 latest admissions"),
    ],
)
def test_data_that_would_mislead_stops_the_run(tmp_path, resources, definition, message):
    with pytest.raises(CohortError, match=message):
        run(tmp_path, resources, definition=definition)


@settings(max_examples=6)
@given(
    st.lists(st.tuples(st.integers(0, 12), st.none() | st.integers(1, 12)), min_size=30, max_size=30),
    st.integers(1, 3),
    st.integers(3, 5),
    st.none() | st.integers(1, 2),
)
def test_steps_and_outcomes_equal_a_naive_reference(stays, step, horizon, most):
    """A stay is its discharge, and the hour of its kidney injury."""
    stays = {
        f"p{n:02}": (end, event if event and event <= end else None) for n, (end, event) in enumerate(stays)
    }
    expected = [
        (patient, hour, event is not None and event <= hour + horizon)
        for patient, (end, event) in stays.items()
        for hour in range(step, event or end, step)[:most]
    ]
    resources = [
        resource
        for patient, (end, event) in stays.items()
        for resource in history(patient, {0: 1} | ({event: 2} if event else {}), end=end)
    ]
    definition = {"step_hours": step, "horizon_hours": horizon} | ({"max_steps": most} if most else {})
    samples = run(None, resources, definition=definition)["samples"]
    assert [*samples[["patient_id", "hours", "outcome"]].itertuples(index=False, name=None)] == expected
