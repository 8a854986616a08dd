"""The synthetic hospitals of `benchmarks.validity.drift`, a few of each. That benchmark measures the rates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.validity.drift import CHANGING, SHIFTS, Laboratory, drift_tables, is_found, months_to_alarm
from benchmarks.validity.hospitals import Discharges
from pipeline.analyses import monitoring
from pipeline.analyses.monitoring import alarms, trend, updating
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Origin
from pipeline.tables.collection import Tables
from tests.compute import with_settings
from tests.monitoring.patients import results_of


def drawn(hospital, seed=0):
    return hospital.samples(np.random.default_rng(seed))


def changed(samples, since=731, **columns):
    """From so many days after the start."""
    is_late = samples.frame["at"] >= samples.frame["at"].min() + pd.Timedelta(days=since)
    late = samples.frame.assign(**columns)
    return replace(samples, frame=pd.concat([samples.frame[~is_late], late[is_late]]))


def report_of(samples):
    computed = (analysis.compute(samples) for analysis in monitoring.analyses(samples.study))
    return results_of(
        samples.study, {name: table for asset in computed for name, table in asset.tables.items()}
    )


def alarms_of(samples):
    return next(monitoring.analyses(samples.study)).compute(samples).facts["drift"]


@pytest.mark.parametrize("name", [name for name in CHANGING if "20,000" not in name])
def test_a_model_that_does_worse_is_found_in_time(name):
    hospital, _, kind = CHANGING[name]
    random = np.random.default_rng(0)
    assert sum(is_found(hospital, kind, random) for _ in range(4)) >= 3


@pytest.mark.parametrize(
    "hospital",
    [
        Discharges(20_000, 3, case_mix_seasons=True, outcome_seasons=True),
        Discharges(20_000, 3, filling=True),
        Discharges(30_000, 0.5, quiet_weekends=True),
        Discharges(10_000, 1.5, late_coding=True),
        Discharges(years=3, one_missing=True),
        Laboratory(years=10),
    ],
    ids=["seasons", "look-backs", "weekends", "late coding", "one missing", "leukaemia"],
)
def test_what_is_no_change_raises_neither_an_alarm_nor_a_note(hospital):
    tables = drift_tables(drawn(hospital))
    assert [*tables["drift"]["key"], *tables["drift_notes"]["key"]] == []


@pytest.mark.parametrize(("name", "months"), [("MCV lower by 1 SD", 9), ("MCHC in a new unit", 2)])
def test_a_laboratorys_change_is_found_within_months(name, months):
    random = np.random.default_rng(0)
    assert np.median([months_to_alarm(*SHIFTS[name], random) for _ in range(5)]) < months


@pytest.mark.parametrize("gives_risk", [False, True])
def test_twice_the_odds_show_in_the_answer_by_period_and_as_the_last_change(gives_risk):
    samples = drawn(Discharges(odds=2, gives_risk=gives_risk))
    results, change = report_of(samples), samples.frame["at"].min().date() + pd.Timedelta(days=731)
    [alarm] = results.rows("drift")
    assert (alarm["before"].estimate, alarm["after"].estimate) == pytest.approx((1, 1.78), rel=0.12)
    assert alarms.answer(results).headline == "The model has got worse."
    assert "The outcome became more common among patients with the same score" in alarms.answer(results).text
    ratios = [
        row["figure"] for row in results.rows("metrics_by_period") if row["metric"] == "observed_expected"
    ]
    assert ratios[1].lower < 1 < ratios[1].upper < ratios[-1].lower
    [recent] = trend.last_year(results)
    assert "The AUROC was 0.6" in recent.text and "There were 1." in recent.text
    since = monitoring.since_last_change(samples).frame["at"].min().date()
    assert since.replace(day=1) == alarm["changed_on"]
    assert -365 < (alarm["changed_on"] - change).days < 45
    steady = drawn(Discharges(gives_risk=gives_risk))
    assert monitoring.since_last_change(steady) is steady


def test_a_fall_that_has_passed_stays_an_alarm_but_the_model_is_not_called_worse():
    samples = drawn(Discharges(1000, 8, slope=0.35))
    frame = samples.frame
    days = (frame["at"] - frame["at"].min()).dt.days
    is_broken = days.between(500, 620)
    noise = np.random.default_rng(0).permutation(frame["score"])
    broken = frame.assign(score=frame["score"].mask(is_broken, noise))
    for until, headline in (
        (680, "The model has got worse."),
        (9999, "The model's results changed for a time."),
    ):
        known = replace(samples, frame=broken[days < until], tables=Tables())
        results = results_of(samples.study, drift_tables(known))
        assert [row["kind"] for row in results.rows("drift")] == ["discrimination"]
        assert alarms.answer(results).headline == headline


def test_a_model_that_halves_the_risk_once_it_is_live_has_not_got_worse():
    samples = drawn(Discharges(odds=0.5))
    day = samples.frame["at"].min().date() + pd.Timedelta(days=731)
    live = replace(samples, study=with_settings(samples.study, "analysis", live_since=day))
    assert alarms_of(samples) and alarms_of(live) == {}
    [words] = alarms_of(changed(live, 1100, ended_by="horizon")).values()
    assert words.startswith("The outcome became less common")


def test_the_backtest_recalibrates_nothing_across_the_day_of_going_live():
    samples = drawn(Discharges(1500, 6, odds=0.5, gives_risk=True))
    day = samples.frame["at"].min().date() + pd.Timedelta(days=731)
    live = replace(samples, study=with_settings(samples.study, "analysis", live_since=day))
    table = updating.compute(Watched.of(live))["updating"].query(
        "strategy == 'unchanged' and metric == 'brier'"
    )
    assert table["n"].sum() == (samples.frame["at"].dt.date < day).sum()


def test_the_backtest_does_not_recommend_the_lower_risks_that_the_recalibration_withholds():
    results = report_of(drawn(Discharges(1500, 6, odds=0.4, gives_risk=True)))
    assert next(updating.blocks(results)).headline == "Updating would have helped."
    results.verdicts["recalibration of death_or_readmission"] = "withheld"
    finding = next(updating.blocks(results))
    assert finding.tone == "unsure" and 'mapping.outcomes = "all"' in finding.text


def test_an_alarm_in_a_demo_in_which_nothing_changes_is_called_false():
    samples = drawn(Discharges(years=3, odds=2))
    real, demo = (
        next(monitoring.analyses(samples.study)).compute(replace(samples, origin=origin)).checks
        for origin in (Origin(), Origin(is_synthetic=True))
    )
    assert "false alarm" in demo["no_open_drift_alarm"].finding
    assert "false alarm" not in real["no_open_drift_alarm"].finding


def test_an_input_that_moves_a_little_is_a_note():
    samples = changed(drawn(Discharges(20_000)), stay_days=lambda frame: 1.25 * frame["stay_days"])
    results = report_of(samples)
    assert [(row["subject"], row["change"]) for row in results.rows("drift_notes")] == [
        ("stay_days", "higher")
    ]
    answer = alarms.answer(results)
    assert (answer.tone, results.rows("drift")) == ("good", [])
    assert "Small changes, which raise no alarm, are noted for " in answer.text


def test_an_input_that_stops_coming_has_a_size_and_advice_of_its_own():
    samples = changed(drawn(Discharges(years=2.5)), emergency_visits=0, charlson=0)
    visits = drift_tables(samples)["drift"].set_index("subject").loc["emergency_visits"]
    assert (visits["measure"], visits["after"]) == ("share above the earlier median", 0)
    assert visits["before"] == pytest.approx(0.35, abs=0.03)
    advice = {
        key.split("-")[1]: words.partition("What to do: ")[2] for key, words in alarms_of(samples).items()
    }
    assert "coding" in advice["charlson"] and "stays are recorded" in advice["emergency_visits"]


def test_the_newest_weeks_of_which_only_early_outcomes_are_known_are_left_out():
    samples = drawn(Discharges(20_000, 1.2, gives_risk=True))
    watched = Watched.of(samples)
    assert 30 <= watched.days[-1] - watched.days[watched.is_due][-1] < 31
    recent = trend.compute(watched)["recent_metrics"].set_index(["period", "metric"])
    assert recent.loc[("recent", "observed_expected"), "estimate"] == pytest.approx(1, abs=0.06)


def test_more_censoring_is_no_change():
    samples = drawn(Discharges(10_000, gives_risk=True))
    lost_after = np.random.default_rng(1).uniform(0, 35, len(samples.frame))
    is_lost = lost_after < samples.frame["days"]
    ends = {"ended_by": samples.frame["ended_by"].mask(is_lost, "censored")}
    results = report_of(changed(samples, days=np.minimum(samples.frame["days"], lost_after), **ends))
    assert results.rows("drift") == []
    ratios = [
        row["figure"] for row in results.rows("metrics_by_period") if row["metric"] == "observed_expected"
    ]
    assert [figure.estimate for figure in ratios[1:-1]] == pytest.approx([1, 1, 1], abs=0.13)


def test_patients_who_have_not_been_seen_again_yet_do_not_make_the_outcome_look_commoner():
    """Follow-up ends at the last contact. An outcome is a contact, and the others come back once a year."""
    samples = drawn(Discharges(10_000))
    study, frame = samples.study, samples.frame
    outcome = study.definition.outcome.model_copy(update={"follow_up": "last_contact"})
    study = study.model_copy(update={"definition": study.definition.model_copy(update={"outcome": outcome})})
    vars(study).pop("cohort")
    next_visit = frame["at"] + pd.to_timedelta(np.random.default_rng(1).uniform(30, 365, len(frame)), "D")
    is_unseen = (next_visit > frame["at"].max()) & (frame["ended_by"] != "event")
    frame = frame.assign(
        ended_by=frame["ended_by"].mask(is_unseen, "censored"), days=frame["days"].mask(is_unseen, 0)
    )
    assert alarms_of(replace(samples, study=study, frame=frame)) == {}
    assert alarms_of(replace(samples, frame=frame)), (
        "where anyone could be seen, the same records are a change"
    )


def test_one_patients_many_stays_in_a_row_are_no_change():
    samples = drawn(Discharges(60))
    frame = samples.frame.copy()
    frame.loc[150:175, "stay_days"] = 40.0
    assert alarms_of(replace(samples, frame=frame))
    frame.loc[150:175, "patient_id"] = 150
    assert alarms_of(replace(samples, frame=frame)) == {}
