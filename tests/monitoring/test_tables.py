"""Monitoring of a table, as `evaluate --date` runs it."""

import re

import numpy as np
import pandas as pd
import pytest

from pipeline.analyses.monitoring import analyses, trend
from pipeline.errors import CohortError
from tests.fhir import study_with
from tests.monitoring.patients import Monitored, diagnosed, results_of, weekly

DICE = {"score": "dice", "higher_is_better": True}
KEY = "score-dice-2018-feb"


@pytest.fixture
def scans():
    """A new scanner and a new reader from the 160th week, 22 January 2018, and lower scores with them."""
    is_late = np.arange(300) >= 159
    dice = np.random.default_rng(0).normal(0.9 - 0.1 * is_late, 0.03)
    return weekly(
        dice=dice, scanner=np.where(is_late, "S-new", "S-old"), reader=np.where(is_late, "Dr Y", "Dr X")
    )


def test_a_falling_dice_score_is_found_with_no_labels_and_its_factor_is_named(scans):
    done = Monitored(scans, '[monitoring]\nimpersonal_factors = ["scanner"]', factors=["scanner"], **DICE)
    assert done.alarms == {
        KEY: "Dice: values fell, which is worse, from about January 2018. "
        "In about January 2018, scanner changed to S-new. What to do: Tell whoever relies on the model, and show them "
        "the report."
    }
    assert done.tables["score_factors"]["estimate"].iloc[1] == pytest.approx(-0.1, abs=0.01)
    [check] = done.product.checks.values()
    assert not check.passed
    assert KEY in check.finding


@pytest.mark.parametrize(
    ("site", "score", "words"),
    [
        ("", "dice", "fell, from"),
        ('[monitoring]\nscore = "age"\nhigher_is_better = false', None, "fell, which is better"),
    ],
)
def test_a_fall_is_called_better_or_worse_only_when_the_direction_is_known(scans, site, score, words):
    done = Monitored(scans.assign(age=scans["dice"]), site, score=score)
    assert words in done.alarms[f"score-{score or 'age'}-2018-feb"]
    assert "got worse" not in done.page()


def test_nobody_is_named_in_anything_shared(scans):
    done = Monitored(scans, factors=["reader"], **DICE)
    assert "reader changed" in done.alarms[KEY]
    assert "Dr " not in f"{done.page()} {done.product.facts} {done.product.checks} {done.product.notes}"
    assert "reader changed to Dr Y" in done.page("report-internal")


@pytest.mark.parametrize(
    "setting",
    [f'acknowledged = ["{KEY}"]', 'acknowledged = ["Score-Dice-2018"]', "baseline_from = 2018-02-01"],
)
def test_the_operator_can_close_an_alarm_and_the_next_change_still_raises_one(scans, setting):
    done = Monitored(scans, f"[monitoring]\n{setting}", **DICE)
    assert done.alarms == {}
    assert all(check.passed for check in done.product.checks.values())
    scans.loc[265:, "dice"] -= 0.2
    assert list(Monitored(scans, f"[monitoring]\n{setting}", **DICE).alarms) == ["score-dice-2020-feb"]


def test_a_table_sorted_by_score_within_coarse_dates_is_no_drift():
    years = pd.to_datetime([f"{year}-01-01" for year in range(2018, 2023)], utc=True).repeat(200)
    scores = np.sort(np.random.default_rng(0).random((5, 200))).ravel()
    assert Monitored(pd.DataFrame({"at": years, "dice": scores}), **DICE).alarms == {}


def test_the_order_of_the_rows_changes_nothing(scans):
    first, second = (Monitored(each, factors=["scanner"], **DICE) for each in (scans, scans[::-1]))
    assert first.page() == second.page()


def test_periods_follow_the_hospitals_calendar():
    eve = pd.DataFrame({"at": pd.to_datetime(["2019-12-31T23:30Z"] * 5), "dice": 0.9})
    done = Monitored(eve, '[mapping]\ntime_zone = "Europe/Berlin"', **DICE)
    assert list(done.tables["metrics_by_period"]["period"]) == ["2020-01"]


def test_only_scored_targets_have_a_brier_score():
    patients = diagnosed(4).assign(diagnosis=["AML", "MDS", None, "AML"], p_ALL=0.2, p_AML=0.7, p_APL=0.1)
    patients.loc[3, "p_AML"] = np.nan
    assert list(Monitored(patients).tables["score_trend"]["score"]) == pytest.approx([0.14 / 3])


@pytest.mark.parametrize("size", [0, 1, 4, 6, 19])
def test_too_few_patients_give_no_verdict(size):
    done = Monitored(diagnosed(size).assign(ward="a", MCV_fL=90.0), factors=["ward"])
    assert "Drift cannot be judged yet" in done.page()
    assert ("Too few patients have a score" in done.page()) == (size < 8)
    assert not re.search(r"\b(nan|None)\b", done.page() + done.page("report-internal"))


def test_one_class_or_one_date_gives_nulls_with_reasons():
    done = Monitored(diagnosed().assign(diagnosis="AML"))
    areas = done.tables["metrics_by_period"].query("metric == 'auroc_delong'")
    assert set(areas["reason"]) == {"no cases", "no controls"}
    assert "would have helped cannot be told yet" in done.page()
    assert (
        "all patients have the same date"
        in Monitored(diagnosed().assign(at=pd.Timestamp(0, tz="UTC"))).page()
    )


def test_the_shared_moving_average_has_five_patients_behind_each_step():
    done = Monitored(diagnosed())
    shown = next(trend.moving_average(results_of(done.study, done.tables))).series[0].y
    positions = [list(done.tables["score_trend"]["ewma"]).index(value) for value in shown]
    assert positions[-1] == 299
    assert min(np.diff([-1, *positions])) >= 5


def test_a_periods_few_cases_are_hidden():
    patients = diagnosed(156).assign(diagnosis=["ALL", "AML"] * 52 + ["ALL"] * 2 + ["AML"] * 50)
    row = r">ALL</td><td[^>]*>2017</td>(?:<[^>]*>)+([^<]*)"
    done = Monitored(patients)
    assert re.search(row, done.page())[1] == "*" != re.search(row, done.page("report-internal"))[1]


def test_the_last_12_months_never_differ_from_a_period_by_a_few_patients():
    tables = Monitored(diagnosed(159)).tables  # they end on 15 January 2018, which joins 2017
    recent, last = tables["recent_metrics"].query("period == 'recent'"), tables["metrics_by_period"].iloc[-1]
    assert set(recent["n"]) == {last["n"]} == {55}


def test_a_small_fall_of_your_own_score_is_an_alarm_in_a_large_table():
    dice = np.random.default_rng(0).normal(np.repeat([0.9, 0.89], 10_000), 0.03)
    scans = pd.DataFrame({"at": pd.date_range("2015", "2019", len(dice), tz="UTC"), "dice": dice})
    [words] = Monitored(scans, **DICE).alarms.values()
    assert words.startswith("Dice: values fell, which is worse")


def test_updates_learn_from_earlier_patients_only():
    patients = diagnosed(520)
    patients = patients.assign(**dict.fromkeys(study_with().model.inputs, patients["p_ALL"]))
    changed = patients.assign(diagnosis=patients["diagnosis"].where(patients["at"] < "2021", "APL"))
    before, after = (Monitored(each).tables["updating"] for each in (patients, changed))
    pd.testing.assert_frame_equal(before.query("middle < 2021"), after.query("middle < 2021"))
    # Had an update seen 2021 and 2022, it would have learnt that everyone has APL.
    assert after.query("period == '2021–2022' and metric == 'brier'")["estimate"].min() > 0.25


def test_recalibration_repairs_a_miscalibrated_model_and_leaves_a_sound_one_as_good():
    sound = diagnosed(1000).assign(at=pd.date_range("2015", "2020-12-31", 1000, tz="UTC"))
    odds = sound[["p_ALL", "p_AML", "p_APL"]] * [8, 1, 1]
    skewed = sound.assign(**odds.div(odds.sum(axis=1), axis=0))
    good, bad = Monitored(sound), Monitored(skewed)
    good_scores, bad_scores = (
        each.tables["updating"].query("metric == 'brier' and period == '2019–2020'").set_index("strategy")
        for each in (good, bad)
    )
    ideal = good_scores.loc["unchanged", "estimate"]
    assert bad_scores.loc["recalibrated on all", "estimate"] == pytest.approx(ideal, abs=0.005)
    assert bad_scores.loc["refitted on all", "reason"] == "the model's inputs are not known"
    assert "Updating would have helped" in bad.page()
    assert "Updating would not clearly have helped" in good.page()


def test_a_study_can_leave_monitoring_or_the_backtest_out():
    assert not list(analyses(study_with("[monitoring]\nenabled = false")))
    assert [each.name for each in analyses(study_with("[monitoring]\nupdate_years = 0"))] == [
        "drift",
        "score_trend",
    ]


@pytest.mark.parametrize("setting", ['factors = ["wart"]', 'score = "sex"'])
def test_a_column_that_the_study_lacks_is_refused(setting):
    with pytest.raises(CohortError, match=r"monitoring\.\w+ names '\w+', which is not defined"):
        study_with(f"[monitoring]\n{setting}")


@pytest.mark.parametrize(
    ("more", "is_shared"),
    [("", False), ("names_people = false", True), ('[analysis]\nshareable = ["team"]', True)],
)
def test_a_column_is_private_until_it_is_cleared(scans, more, is_shared):
    column = f'[columns.team]\nresource = "Encounter"\npath = "serviceType.text"\n{more}'
    done = Monitored(scans.rename(columns={"reader": "team"}), column, factors=["team"], **DICE)
    assert ("Dr Y" in done.page()) == is_shared


def test_the_shared_moving_average_leaves_out_the_times_with_few_recent_cases():
    """The first 150 patients are cases and controls in turn. One of the later ones is a case."""
    truth = np.r_[np.arange(150) % 2, np.arange(250) == 200]
    frame = diagnosed(400).assign(diagnosis=np.where(truth, "ALL", "AML"), patient_id=np.arange(400) // 4)
    done = Monitored(frame)
    sides = [frame["patient_id"][truth == side] for side in (0, 1)]
    expected = [min(side.loc[last - 99 : last].nunique() for side in sides) for last in range(1, 400)]
    assert list(done.tables["score_trend"]["fewest_patients"][1:]) == expected
    line = next(trend.moving_average(results_of(done.study, done.tables).shared())).series[0]
    drawn = np.array(line.x)[np.isfinite(line.y)]
    assert drawn.min() < 2016 < drawn.max() < 2020 < 2022 < max(line.x)


def test_each_step_of_the_shared_moving_average_has_no_case_or_five():
    done = Monitored(diagnosed(400).assign(diagnosis=np.where(np.arange(400) % 9 == 0, "ALL", "AML")))
    table = done.tables["score_trend"]
    shown = next(trend.moving_average(results_of(done.study, done.tables))).series[0].y
    cases = table["is_in_minority"].cumsum()[table["ewma"].isin(shown)].diff().dropna()
    assert len(cases) > 5 and ((cases == 0) | (cases >= 5)).all()
