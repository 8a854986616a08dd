"""What a reader is told of a change: its size, its date and what to do."""

import re

import numpy as np
import pandas as pd
import pytest

from pipeline.analyses.monitoring.alarms import message
from pipeline.report.disclosure import Disclosure
from pipeline.study.load import load_study
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from tests.monitoring.patients import Monitored, weekly
from tests.monitoring.test_discrimination import IS_LATE, patients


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
    assert done.alarms == {"score-dice-2018": "Dice: values fell, from about January 2018."}


def test_many_alarms_are_a_short_list_with_what_to_do():
    random, inputs = np.random.default_rng(0), load_study().model.inputs
    steps = np.arange(300) // 75
    done = Monitored(weekly(**{name: random.normal(10 * steps) for name in inputs}), study=load_study())
    finding = done.product.checks["no_open_drift_alarm"].finding
    assert len(done.alarms) >= 30 and len(finding.splitlines()) == 3 and len(finding) < 700
    assert f"The report lists {len(done.alarms) - 3} more. What to do: Ask whether" in finding
    assert not any(key in finding for key in done.alarms)
    assert all(key in done.product.notes["To close the alarms"] for key in done.alarms)


def test_a_message_keeps_values_apart_from_codes():
    when = ", from about March 2021. In about March 2021, analyser changed."
    lines = message(
        {"code-a-2021": f"A: more results with the code 1{when}", "input-b-2021": f"B: values fell{when}"}
    ).splitlines()
    assert [line.partition(" What to do: ")[0] for line in lines] == [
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
