import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

from pipeline.metrics.episodes import Course, Judged
from pipeline.study.analysis import Alerting, Analysis

HORIZON = 2


def judged(stays, patients=None, resamples=100):
    """Stays are (the scores of their steps, whether an event follows the last). A step is a day."""
    rows = [
        (number, np.nan if score is None else score, 24.0 * (len(scores) - step) if has_event else np.nan)
        for number, (scores, has_event) in enumerate(stays)
        for step, score in enumerate(scores)
    ]
    stay, score, lead = map(np.array, zip(*rows, strict=True))
    patients = np.arange(len(stays)) if patients is None else patients
    course = Course(
        stay, lead <= 24 * HORIZON, lead, patients, np.array([len(each) + 1.0 for each, _ in stays])
    )
    return Judged(course, score, Analysis(resamples=resamples))


def estimates(stays, **alerting):
    found = judged(stays).figures(Alerting(**alerting))
    return [
        {name: each.estimate for name, each in found[count].items()} for count in ("per step", "per episode")
    ]


def test_one_threshold_gives_two_sensitivities():
    stays = [
        ([0.1, 0.1, 0.9], True),  # caught at the last step
        ([0.1, 0.8, 0.1], True),  # caught, and then silent
        ([0.7, 0.1, 0.1], True),  # only too early
        ([0.6, 0.6, 0.1], False),
        ([0.1, 0.1, 0.1], False),
    ]
    step, episode = estimates(stays, threshold=0.5)
    names = ("prevalence", "sensitivity", "ppv", "false_alerts_per_100_days")
    assert [step[name] for name in names] == pytest.approx([6 / 15, 2 / 6, 2 / 5, 100 * 3 / 20])
    assert [episode[name] for name in names] == pytest.approx([3 / 5, 2 / 3, 2 / 3, 100 * 1 / 20])
    assert (episode["lead_time_hours"], episode["alerted_only_too_early"]) == pytest.approx((36, 1 / 3))


def test_the_threshold_is_chosen_per_step_and_shared():
    step, episode = estimates([([0.2, 0.5, 0.9], True), ([0.6, 0.4, 0.4], False)], ppv=0.6)
    assert (step["threshold"], step["ppv"], episode["threshold"], episode["ppv"]) == pytest.approx(
        (0.5, 2 / 3, 0.5, 0.5)
    )
    assert episode["threshold_for_ppv"] == 0.9


def test_a_ppv_out_of_reach_gives_nulls_with_the_reason():
    found = judged([([0.1, 0.2], True), ([0.8, 0.9, 0.9], False)]).figures(Alerting(ppv=0.9))
    figure = found["per episode"]["sensitivity"]
    assert (figure.estimate, figure.reason) == (None, "no threshold reaches the target")


SCORES = st.lists(st.sampled_from([None, 0.2, 0.4, 0.6, 0.8]), min_size=1, max_size=4)


@given(st.lists(st.tuples(SCORES, st.booleans()), min_size=1, max_size=6))
def test_both_counts_equal_a_naive_reference(stays):
    steps, episodes, leads = [], [], []
    for scores, has_event in stays:
        own = [(len(scores) - step, score) for step, score in enumerate(scores) if score is not None]
        steps += [(has_event and days <= HORIZON, score) for days, score in own]
        counted = [(days, score) for days, score in own if days <= HORIZON or not has_event]
        episodes += [(has_event, max((score for _, score in counted), default=0))] * bool(own)
        leads += [24 * days for days, score in counted if has_event and score >= 0.5][:1]
    found = estimates(stays, threshold=0.5)
    assert found[1]["lead_time_hours"] == (statistics.median(leads) if leads else None)
    for rows, figures in zip((steps, episodes), found, strict=True):
        cases, alerts = (
            [score >= 0.5 for truth, score in rows if truth],
            [truth for truth, score in rows if score >= 0.5],
        )
        expected = {
            "sensitivity": np.mean(cases) if cases else None,
            "ppv": np.mean(alerts) if alerts else None,
        }
        for name, reference in (("auroc", roc_auc_score), ("auprc", average_precision_score)):
            expected[name] = reference(*zip(*rows, strict=True)) if 0 < len(cases) < len(rows) else None
        assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_copies_of_a_patient_s_stay_do_not_narrow_an_interval():
    random = np.random.default_rng(0)
    stays = [(list(random.random(3) * (0.7 + 0.3 * event)), event) for event in random.random(80) < 0.3]
    once, fivefold = (
        judged(stays * n, np.tile(np.arange(80), n)).figures(Alerting(threshold=0.6)) for n in (1, 5)
    )
    for count in once:
        for name in ("prevalence", "auroc", "auprc", "sensitivity", "ppv", "false_alerts_per_100_days"):
            one, five = once[count][name], fivefold[count][name]
            assert (five.lower, five.upper) == pytest.approx((one.lower, one.upper))


def test_intervals_cover_the_true_auroc_although_steps_are_correlated():
    random, truth, covered = np.random.default_rng(0), norm.cdf(1 / 2**0.5), []
    for _ in range(200):
        stays = []
        for event in random.random(150) < 0.3:
            signal = (
                0.95**0.5 * random.normal()
                + 0.05**0.5 * random.normal(size=10)
                + event * (np.arange(10) >= 8)
            )
            stays.append((1 / (1 + np.exp(-signal)), event))
        area = judged(stays, resamples=400).counts["per step"].ranked(0.33)["auroc"]
        covered.append(area.lower <= truth <= area.upper)
    assert 0.9 <= np.mean(covered) <= 0.99
