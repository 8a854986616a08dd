"""The matrix products against plain loops over scikit-learn, on tiny ranges so that ties are common."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from pipeline.metrics import bootstrap as resampling
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.cutoffs import Purest, recalibrate
from pipeline.metrics.ranking import Auprc, Auroc, Ranking, auprc, operating_point, threshold_for_rate
from pipeline.study.model import make_calls
from tests.metrics import auroc

patients = (
    st.lists(st.tuples(st.booleans(), st.integers(0, 12)), min_size=2, max_size=30)
    .filter(lambda rows: len({truth for truth, _ in rows}) == 2)
    .map(lambda rows: (np.array([truth for truth, _ in rows]), np.array([score / 12 for _, score in rows])))
)


def resampled(size, resamples, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(size, size=size) for _ in range(resamples)]


def purest(truth, score):
    return min(set(score), key=lambda threshold: (-truth[score >= threshold].mean(), threshold))


@settings(max_examples=40)
@given(patients)
def test_each_resample_has_the_areas_of_scikit_learn(data):
    truth, score = data
    bootstrap = Bootstrap(len(truth), 4, 0)
    areas = bootstrap.draws(Auroc(Ranking.of(truth, score)).statistic(bootstrap.units))
    precisions = bootstrap.draws(Auprc(Ranking.of(truth, score)).statistic(bootstrap.units))[0]
    for drawn, area, precision in zip(resampled(len(truth), 4), areas, precisions, strict=True):
        if len(set(truth[drawn])) == 2:
            assert area == pytest.approx(roc_auc_score(truth[drawn], score[drawn]))
            assert precision == pytest.approx(average_precision_score(truth[drawn], score[drawn]))
        else:
            assert np.isnan(area)


@given(patients)
@example((np.r_[np.arange(60) % 2, [1] * 90, [0] * 5] == 1, np.linspace(1, 0, 155)))  # purest far down
@example((np.arange(200) % 3 < np.arange(200) // 70, np.linspace(0, 1, 200)))
def test_each_resample_has_the_cutoffs_of_a_search_over_all_thresholds(data):
    truth, score = data
    bootstrap = Bootstrap(len(truth), 10, 0)
    found = bootstrap.draws(Purest(truth, score, bootstrap)).T
    for drawn, cutoffs in zip(resampled(len(truth), 10), found, strict=True):
        own, scores = truth[drawn], score[drawn]
        expected = [purest(own, scores), -purest(~own, -scores)] if len(set(own)) == 2 else [np.nan] * 2
        np.testing.assert_equal(cutoffs, expected)


@given(patients, st.sampled_from(["ppv", "specificity"]), st.sampled_from([0.5, 0.8, 1]))
def test_an_operating_point_finds_the_most_cases_that_its_target_allows(data, metric, target):
    truth, score = data
    reached = {
        each: (truth[score >= each] if metric == "ppv" else score[~truth] < each).mean() for each in score
    }
    best = max(((score[truth] >= each).mean() for each in score if reached[each] >= target), default=0)
    threshold, sensitivity = operating_point(
        Ranking.of(truth, score), Bootstrap(len(truth), 2, 0), metric, target
    )
    assert sensitivity.estimate == pytest.approx(best)
    if best:
        assert reached[threshold.estimate] >= target
        assert (score[truth] >= threshold.estimate).mean() == pytest.approx(best)
    else:
        assert threshold.reason == "no threshold reaches the target"


def test_out_of_bag_calls_are_those_of_the_patients_that_a_resample_left_out():
    generator = np.random.default_rng(3)
    diagnosis, probabilities = generator.integers(4, size=60), generator.dirichlet([1, 1, 1], 60).round(1)
    found = recalibrate(diagnosis, 4, probabilities, Bootstrap(60, 300, 0), 270)
    for resample, drawn in enumerate(resampled(60, 270)):
        left_out = ~np.isin(np.arange(60), drawn)
        calls = make_calls(probabilities, *found.cutoffs[..., resample])
        made = np.array([calls.confident == np.arange(3)[:, None], calls.excluded.T])
        members = (diagnosis[:, None] == np.arange(4)) & left_out[:, None]
        np.testing.assert_equal(found.calls[..., resample], made.astype(int) @ members)
        np.testing.assert_equal(found.patients[:, resample], members.sum(axis=0))


def test_an_auroc_under_one_half_is_not_flipped():
    truth, score = np.array([True, True, False, False]), np.array([0.1, 0.3, 0.2, 0.9])
    assert auroc(truth, score, Bootstrap(4, 100, 0)).estimate == 0.25


def test_normalised_auprc_is_zero_for_a_constant_score():
    figures = auprc(Ranking.of(np.arange(10) < 3, np.full(10, 0.5)), Bootstrap(10, 100, 0))
    assert [each.estimate for each in figures.values()] == pytest.approx([0.3, 0])


def test_repeating_each_patient_narrows_no_interval_that_resamples_patients():
    generator = np.random.default_rng(0)
    truth, ids = np.arange(80) < 30, np.arange(80)
    score = generator.normal(truth * 1.0)
    once = auroc(truth, score, Bootstrap(80, 200, 0))
    often = auroc(truth.repeat(9), score.repeat(9), Bootstrap(720, 200, 0, clusters=ids.repeat(9)))
    assert (often.lower, often.upper) == pytest.approx((once.lower, once.upper))


def test_resamples_too_large_to_keep_are_the_same(monkeypatch):
    truth, score = np.arange(50) % 3 == 0, np.sin(np.arange(50))
    kept = auroc(truth, score, Bootstrap(50, 600, 7))
    monkeypatch.setattr(resampling, "_KEPT_BYTES", 0)
    assert auroc(truth, score, Bootstrap(50, 600, 7)) == kept != auroc(truth, score, Bootstrap(50, 600, 8))


@pytest.mark.parametrize(
    "levels",
    [np.arange(15.0), [0.011, 0.126, 0.5], np.linspace(0.991, 0.999, 4001), np.linspace(-3, 1000.3, 4001)],
    ids=["points", "few risks", "crowded risks", "wide"],
)
@pytest.mark.parametrize("rate", [0.05, 0.25, 0.5])
def test_a_rounder_threshold_flags_no_other_share_than_its_slack_allows(levels, rate):
    score = np.random.default_rng(0).choice(levels, 5000)
    exact, rounder = (threshold_for_rate(score, rate, slack) for slack in (0, rate / 10))
    assert abs(np.mean(score >= rounder) - np.mean(score >= exact)) <= rate / 10
    assert len(f"{rounder:g}") <= min(len(f"{exact:g}"), len("0.9986"))
