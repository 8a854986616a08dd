import numpy as np
import pytest
from statsmodels.api import GLM, families

from pipeline.metrics import bootstrap as resampling
from pipeline.metrics import fits
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.calibration import expit, logistic_fit
from pipeline.metrics.censoring import Censoring
from pipeline.metrics.cutoffs import recalibrate
from pipeline.metrics.episodes import Count
from pipeline.metrics.estimators import Total, Units, mean_of
from pipeline.metrics.ranking import Auprc, Auroc, Ranking, auprc, operating_point
from pipeline.study.model import make_calls
from tests.metrics import auroc


def scored(cases, controls, shift=1.0):
    truth = np.arange(cases + controls) < cases
    return truth, np.random.default_rng(0).normal(shift * truth)


def test_each_rows_influence_is_the_derivative_of_the_resampled_statistic():
    random, (truth, score) = np.random.default_rng(1), scored(15, 25)
    ranking, other = (Ranking.of(truth, each.round(1)) for each in (score, random.normal(score)))
    days = random.integers(1, 7, 40).astype(float)
    weighted = Censoring(days, ~truth & (days < 6) & (random.random(40) < 0.6)).weighted
    for estimator in (
        mean_of(score),
        Auprc(ranking),
        Auroc(ranking) - Auroc(other),
        weighted(Auroc(ranking)),
        weighted(Total(truth)) / Total(expit(score)),
    ):
        statistic, step = estimator.statistic(Units(np.arange(40), 40)), 1e-7 * np.eye(40)
        estimate, slopes = estimator.influence()
        assert estimate == pytest.approx(statistic(np.ones((40, 1)))[..., 0])
        np.testing.assert_allclose(slopes, (statistic(1 + step) - estimate[..., None]) / 1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("cases", "controls", "rows_each", "is_resampled"),
    [
        (200, 4800, 1, True),
        (200, 4801, 1, False),
        (199, 9000, 1, True),
        (9000, 199, 1, True),
        (199, 9000, 3, True),
    ],
)
def test_only_a_large_sample_with_enough_cases_and_controls_takes_no_resamples(
    cases, controls, rows_each, is_resampled
):
    truth, score = (each.repeat(rows_each) for each in scored(cases, controls))
    patients = np.arange(len(truth)) // rows_each
    one, other = (auroc(truth, score, Bootstrap(len(truth), 100, seed, patients)) for seed in (0, 1))
    assert one.estimate == other.estimate and (one.lower != other.lower) == is_resampled


def test_repeating_each_patient_narrows_no_interval_of_a_large_sample():
    truth, score = scored(1000, 5000)
    once = auroc(truth, score, Bootstrap(6000, 100, 0))
    often = auroc(truth.repeat(3), score.repeat(3), Bootstrap(18_000, 100, 0, np.arange(6000).repeat(3)))
    assert (often.lower, often.upper) == pytest.approx((once.lower, once.upper))


@pytest.mark.parametrize("shift", [6, 40])
def test_a_nearly_perfect_model_keeps_its_intervals_within_bounds(shift):
    truth, score = scored(300, 6000, shift)
    bootstrap = Bootstrap(len(truth), 100, 0)
    area, precision = auroc(truth, score, bootstrap), auprc(Ranking.of(truth, score), bootstrap)["auprc"]
    assert area.lower < area.estimate <= area.upper <= 1
    assert precision.lower <= precision.estimate <= precision.upper <= 1


def test_thresholds_and_medians_of_a_large_sample_vary_as_when_every_patient_is_resampled(monkeypatch):
    truth, score = scored(2000, 4000)

    def figures():
        bootstrap = Bootstrap(len(truth), 600, 0)
        median = Count(truth, score, score, bootstrap).median(np.where(truth, score, np.nan))
        return [*operating_point(Ranking.of(truth, score), bootstrap, "ppv", 0.6), median]

    quick = figures()
    monkeypatch.setattr(resampling, "LARGE_PATIENTS", 10_000)
    for ours, plain in zip(quick, figures(), strict=True):
        assert ours.estimate == plain.estimate
        near = 0.12 * (plain.upper - plain.lower)
        assert (ours.lower, ours.upper) == pytest.approx((plain.lower, plain.upper), abs=near)


def test_out_of_bag_calls_of_a_large_sample_are_those_of_the_lots_that_were_left_out():
    random = np.random.default_rng(3)
    diagnosis = random.integers(3, size=6000)
    probabilities, bootstrap = expit(random.normal(3 * np.eye(3)[diagnosis])), Bootstrap(6000, 100, 0)
    found = recalibrate(diagnosis, 3, probabilities, bootstrap, 8)
    for resample, drawn in enumerate(next(bootstrap.blocks(8)).T):
        calls, is_out = (
            make_calls(probabilities, *found.cutoffs[..., resample]),
            drawn[bootstrap.units.of_row] == 0,
        )
        made = np.array([calls.confident == np.arange(3)[:, None], calls.excluded.T])
        members = (diagnosis[:, None] == np.arange(3)) & is_out[:, None]
        np.testing.assert_equal(found.calls[..., resample], made.astype(int) @ members)
        assert (probabilities[~is_out & (diagnosis != 0), 0] < found.cutoffs[0, 0, resample]).all()


def test_with_no_case_observed_over_expected_is_0_and_has_no_interval():
    risk = np.full(30, 0.2)
    found = Count(np.zeros(30, bool), risk, risk, Bootstrap(30, 100, 0)).observed_expected(risk)
    assert (found.estimate, found.lower, found.upper, found.reason) == (0, None, None, "no cases")


@pytest.mark.parametrize("spread", [1, 1e-3])
def test_a_logistic_fit_to_many_rows_is_that_of_every_row(spread):
    truth, score = scored(3000, 27_000)
    design, weights = np.c_[np.ones(len(truth)), spread * score], np.resize([0.0, 1, 2.5], len(truth))
    found = logistic_fit(truth, spread * score, weights)
    expected = GLM(truth, design, families.Binomial(), var_weights=weights).fit(tol=1e-12)
    assert found.coefficients == pytest.approx(expected.params, rel=1e-6)
    assert found.covariance == pytest.approx(expected.cov_params(), rel=1e-5)


@pytest.mark.parametrize("rows_each", [1, 10])
def test_a_local_model_learns_from_a_bounded_sample_that_keeps_rare_cases_and_the_prevalence(
    monkeypatch, rows_each
):
    monkeypatch.setattr(fits, "MOST_PATIENTS", 400)
    monkeypatch.setattr(fits, "MOST_ROWS", 2000)
    truth, score = (each.repeat(rows_each) for each in scored(60, 2940))
    patients = np.arange(len(truth)) // rows_each
    chosen, weights = fits.bounded(truth.astype(int), 0, patients)
    assert len(chosen) == pytest.approx(min(400 * rows_each, 2000), rel=0.01)
    assert set(np.bincount(patients[chosen])) == {0, rows_each} and truth[chosen].sum() == truth.sum()
    assert weights.sum() == pytest.approx(len(truth))
    for fit in fits.FITS.values():
        risks = fits.cross_validated(fit, fits.Columns([score]), truth, 0, patients)[:, 1]
        assert 0.7 < risks.mean() / truth.mean() < 2  # without the weights, it is over 6
