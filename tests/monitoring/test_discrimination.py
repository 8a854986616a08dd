import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.drift import OF_THE_MODEL, Simulation, outcome_alarms, uninformed
from pipeline.metrics.monitoring.discrimination import Judged, losses
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from tests.monitoring.patients import Monitored, results_of, weekly

CLASSES = ["ALL", "AML", "APL"]
IS_LATE = np.arange(300) >= 159  # from 22 January 2018


def patients(late_gap=2.0, late_shares=(0.25, 0.65, 0.1), late_bias=0.0):
    random = np.random.default_rng(1)
    drawn = np.where(IS_LATE, *(random.choice(3, 300, p=each) for each in (late_shares, (0.25, 0.65, 0.1))))
    logits = random.normal(np.eye(3)[drawn] * np.where(IS_LATE, late_gap, 2)[:, None])
    logits[:, 0] += late_bias * IS_LATE
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return weekly(
        diagnosis=np.array(CLASSES)[drawn], **{f"p_{name}": chances[:, at] for at, name in enumerate(CLASSES)}
    )


def own_alarms(done):
    return {key: words for key, words in done.alarms.items() if key.startswith("discrimination")}


def test_the_auroc_is_scikit_learns_with_ties():
    random = np.random.default_rng(0)
    truth = random.random((80, 1)) < 0.3
    scores = random.normal(truth).round()
    assert Judged(truth, scores).auroc() == pytest.approx(roc_auc_score(truth, scores))
    assert Judged(truth[:1], scores[:1]).auroc() is None


def test_a_model_that_stops_working_is_called_worse_in_plain_words():
    done = Monitored(patients(late_gap=0))
    [(key, words)] = own_alarms(done).items()
    assert key == "discrimination-AUROC-2018"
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


def test_scores_that_all_move_together_are_not_called_a_loss():
    done = Monitored(patients(late_bias=3))
    [words] = own_alarms(done).values()
    assert "no clear loss in how well it ranks" in words


@pytest.mark.parametrize("in_points", [False, True])
def test_false_alarms_keep_to_their_rate_when_the_prevalence_changes(in_points):
    random = np.random.default_rng(0)
    alarms = sum(len(outcome_alarms(random, (0.1, 0.6), 1.5, False, in_points, 0.05)) for _ in range(200))
    assert alarms / (200 * 5) < 0.05


def test_later_patients_never_move_an_alarm():
    frame, years = patients(late_gap=0), np.arange(300) / 52
    judged = Judged(frame[["diagnosis"]].to_numpy(object) == CLASSES, frame.filter(like="p_").to_numpy())
    [final] = losses(judged, years, 0.003)
    for night in range(0, 300, 13):
        assert list(losses(judged[:night], years[:night], 0.003)) == [final] * (final.raised < night)


def test_at_five_patients_a_month_most_failures_are_found_in_two_years():
    waits = Simulation(population=3000).delays(OF_THE_MODEL, uninformed, a_month=5, before=3, runs=25)
    assert np.isfinite(waits).mean() >= 0.6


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
