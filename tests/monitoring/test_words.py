"""What a reader is told of a change: its size, its date and what to do."""

import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

from pipeline.analyses.monitoring.alarms import already_seen, message
from pipeline.report.disclosure import Disclosure
from pipeline.study.load import load_study
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from tests.monitoring.patients import IS_LATE, Monitored, patients, results_of, weekly


def own_alarms(done):
    return {key: words for key, words in done.alarms.items() if key.startswith("discrimination")}


def test_a_model_that_stops_working_is_called_worse_in_plain_words():
    done = Monitored(patients(late_gap=0))
    [(key, words)] = own_alarms(done).items()
    assert key.startswith("discrimination-AUROC-2018-")
    assert words.startswith("The model tells the diagnoses apart less well, from about ")
    [row] = done.tables["drift"].query("kind == 'discrimination'").itertuples()
    assert row.before > 0.9 > 0.6 > row.after
    assert "The model has got worse" in done.page()


def test_a_shared_auroc_is_rounded_and_is_withheld_with_few_cases():
    done = Monitored(patients(late_gap=0))
    tables = done.tables | {
        "drift": done.tables["drift"].query("kind == 'discrimination'").assign(minority_after=4)
    }
    [row] = results_of(done.study, tables).shared().rows("drift")
    assert row["after"].estimate is None
    assert 0 < abs(row["before"].estimate - tables["drift"]["before"].item()) < 0.01


def test_a_change_of_prevalence_alone_raises_no_alarm():
    assert own_alarms(Monitored(patients(late_shares=(0.6, 0.1, 0.3)))) == {}


def test_scores_that_all_move_together_are_a_change_of_calibration_and_no_loss_of_ranking():
    done = Monitored(patients(late_bias=3))
    assert own_alarms(done) == {}
    assert any(words.startswith("ALL became less common") for words in done.alarms.values())
    assert "no clear loss in how well it ranks" in done.page()


@pytest.mark.parametrize("follow_up", [{}, {"time": "days", "horizon": 30}])
def test_a_score_in_points_is_followed_even_when_many_are_censored(tmp_path, follow_up):
    random = np.random.default_rng(0)
    event = random.random(300) < 0.3
    points = random.normal(2 * np.where(IS_LATE, random.permutation(event), event)).round()
    days = np.where(event | (random.random(300) < 0.2), 10, 40)
    weekly(event=event.astype(int), points=points, days=days).to_csv(tmp_path / "in.csv", index=False)
    evaluate(Request(tmp_path / "in.csv", tmp_path / "out", "event", date="at", points="points", **follow_up))
    latest = tmp_path / "out" / "latest"
    assert pd.read_parquet(latest / "drift.parquet")["kind"].tolist() == ["discrimination"]
    assert "with and without the outcome apart less well" in (latest / "report.html").read_text(
        encoding="utf-8"
    )


def test_a_worse_model_is_sized_in_wrong_confident_diagnoses():
    frame = patients(late_gap=0)
    done = Monitored(frame, "[model.cutoffs]\nALL.confident = 0.6\nAML.confident = 0.6\nAPL.confident = 0.6")
    chances = frame.filter(like="p_")
    is_wrong = chances.idxmax(axis=1).str[2:] != frame["diagnosis"]
    is_since = frame["at"].dt.date >= done.tables["drift"]["changed_on"].max()
    before, since = (is_wrong[(chances.max(axis=1) >= 0.6) & side] for side in (~is_since, is_since))
    size = f"Wrong confident diagnoses went from {before.sum()} of {len(before)} to {since.sum()} of {len(since)}."
    assert size in done.page("report-internal") and size not in done.page()
    assert "Wrong confident diagnoses went from " in done.product.checks["no_open_drift_alarm"].finding


def test_a_worse_score_of_an_outcome_is_sized_in_missed_outcomes(tmp_path):
    random = np.random.default_rng(0)
    event = random.random(300) < 0.3
    points = random.normal(2 * np.where(IS_LATE, random.permutation(event), event)).round()
    frame = weekly(event=event.astype(int), points=points)
    frame.to_csv(tmp_path / "in.csv", index=False)
    evaluate(
        Request(
            tmp_path / "in.csv",
            tmp_path / "out",
            "event",
            date="at",
            points="points",
            thresholds=(2,),
        )
    )
    [began] = pd.read_parquet(tmp_path / "out/latest/drift.parquet")["changed_on"]
    is_since = (frame["at"].dt.date >= began).to_numpy()
    before, since = (points[event & side] < 2 for side in (~is_since, is_since))
    size = f"missed outcomes went from {before.sum()} of {len(before)} to {since.sum()} of {len(since)}"
    assert size in (tmp_path / "out/latest/report-internal.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("seed", range(8))
def test_a_change_is_never_dated_before_the_factor_that_is_named_with_it(seed):
    dice = np.random.default_rng(seed).normal(0.9 - 0.04 * IS_LATE, 0.03)
    done = Monitored(
        weekly(dice=dice, scanner=np.where(IS_LATE, "B", "A")), score="dice", factors=["scanner"]
    )
    alarm = done.tables["drift"].iloc[0]
    assert str(alarm["factor_changed_on"]) == "2018-01-22" <= str(alarm["changed_on"])


def test_a_factor_that_clearly_changed_later_is_not_named():
    dice = np.random.default_rng(0).normal(0.9 - 0.2 * IS_LATE, 0.03)
    scanner = np.where(np.arange(300) >= 163, "B", "A")
    done = Monitored(weekly(dice=dice, scanner=scanner), score="dice", factors=["scanner"])
    [words] = done.alarms.values()
    assert words.startswith("Dice: values fell, from about January 2018. What to do: ")


def test_many_alarms_are_a_short_list_with_what_to_do():
    random, inputs = np.random.default_rng(0), load_study().model.inputs
    steps = np.arange(300) // 75
    done = Monitored(weekly(**{name: random.normal(10 * steps) for name in inputs}), study=load_study())
    finding = done.product.checks["no_open_drift_alarm"].finding
    assert len(done.alarms) >= 30 and len(finding.splitlines()) == 4 and len(finding) < 1000
    assert f"The report lists {len(done.alarms) - 6} more. What to do: Ask whether" in finding
    assert not any(key in finding for key in done.alarms)
    assert all(key in done.product.notes["To close the alarms"] for key in done.alarms)


def test_a_message_keeps_values_apart_from_codes():
    when = ", from about March 2021. In about March 2021, analyser changed."
    lines = message(
        {"code-a-2021": f"A: more results with the code 1{when}", "input-b-2021": f"B: values fell{when}"}
    ).splitlines()
    assert lines == [
        "- Values changed, from about March 2021. B: values fell.",
        "- Codes or units changed, from about March 2021. A: more results with the code 1.",
        "- A lead, and not a proven cause: In about March 2021, analyser changed.",
    ]


def test_a_shared_size_holds_no_small_count():
    done = Monitored(patients(late_gap=0), "[model.cutoffs]\nALL.confident = 0.75\nAML.confident = 0.75")
    size = r"Wrong confident diagnoses went from (\S+) of (\S+) to (\S+) of (\S+)\."
    exact = [int(each) for each in re.search(size, done.page("report-internal")).groups()]
    assert min(exact) <= 7
    for text in (done.page(), done.product.checks["no_open_drift_alarm"].finding):
        assert list(re.search(size, text).groups()) == [Disclosure(5).rounded(each) for each in exact]


def test_with_no_cutoffs_the_size_counts_every_patients_best_guess():
    frame = patients(late_gap=0)
    done = Monitored(frame)
    is_wrong = frame.filter(like="p_").idxmax(axis=1).str[2:] != frame["diagnosis"]
    sizes = done.tables["drift_sizes"].query("metric == 'wrong_overall_calls' and key.str.startswith('disc')")
    assert sizes[["count", "n"]].sum().tolist() == [is_wrong.sum(), len(frame)]


@pytest.mark.parametrize(
    ("seen", "raised", "closed"),
    [
        ("2021-mar", ["2021-mar", "2021-may"], ["2021-mar"]),
        ("2021-mar", ["2021-apr"], []),
        ("2021-mar", ["2021-feb", "2021-apr"], ["2021-feb"]),
        ("2021-mar", ["2020-mar"], []),
        ("2021", ["2020-dec", "2021-mar", "2021-sep"], ["2021-mar"]),
        ("2021-2", ["2021-mar", "2021-sep"], ["2021-sep"]),
        ("2021-2", ["2021-mar"], []),
        ("2021", ["2020-dec"], ["2020-dec"]),
        ("2021", ["2022-jan"], ["2022-jan"]),
        ("2021", ["2022-jun"], []),
    ],
)
def test_a_key_closes_only_the_alarm_that_was_seen(seen, raised, closed):
    """Each change began in the month before its alarm."""
    began = {f"input-age-{month}": (pd.Timestamp(month) - pd.Timedelta(days=20)).date() for month in raised}
    assert already_seen([f"Input-Age-{seen}", "input-sex-2021", "?"], began) == {
        f"input-age-{m}" for m in closed
    }


def test_the_key_of_an_alarm_on_the_brier_score_closes_those_on_the_results_of_that_time():
    keys = ["calibration-ALL-2021-aug", "discrimination-AUROC-2022-may", "input-age-2022-may"]
    alarms = dict.fromkeys(keys, date(2021, 3, 1)) | {"calibration-ALL-2023-may": date(2023, 2, 1)}
    assert already_seen(["score-Brier_score-2022"], alarms) == set(keys[:2])


def test_a_table_with_no_labels_is_followed_past_the_day_of_going_live(tmp_path):
    (tmp_path / "site.toml").write_text('extends = "lace"\n[analysis]\nlive_since = 2018-01-01')
    weekly(dice=np.random.default_rng(0).random(300)).to_csv(tmp_path / "in.csv", index=False)
    site = str(tmp_path / "site.toml")
    evaluate(Request(tmp_path / "in.csv", tmp_path / "out", None, site, date="at", score="dice"))
    assert len(pd.read_parquet(tmp_path / "out/latest/score_trend.parquet")) == 300
