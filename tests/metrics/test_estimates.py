import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import proportion_confint

from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.calibration import calibration, expit, logit
from pipeline.metrics.fits import FITS, cross_validated, folds
from pipeline.metrics.ranking import Ranking, auprc, cases_needed, delong, paired_delong
from pipeline.metrics.shares import quartiles, share
from tests.metrics import auroc


@pytest.fixture
def scored():
    generator = np.random.default_rng(0)
    log_odds = generator.normal(-1, 2, 400)
    return generator.random(400) < expit(0.6 * log_odds + 0.3), expit(log_odds)


@pytest.mark.parametrize("clusters", [None, np.arange(400) // 4])
def test_calibration_is_that_of_statsmodels(scored, clusters):
    truth, probability = scored
    found = calibration(truth, probability, Bootstrap(400, 100, 0, clusters))
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": clusters, "use_correction": False}}
    family, options = sm.families.Binomial(), {} if clusters is None else robust
    slope = sm.GLM(truth, sm.add_constant(logit(probability)), family).fit(**options)
    intercept = sm.GLM(truth, np.ones(400), family, offset=logit(probability)).fit(**options)
    for figure, fit in zip(found.values(), (slope, intercept), strict=True):
        expected = [fit.params[-1], *fit.conf_int()[-1]]
        assert [figure.estimate, figure.lower, figure.upper] == pytest.approx(expected, abs=1e-5)


def test_risks_of_exactly_0_and_1_still_give_a_calibration_line():
    """Their logits are so large that a fitted risk rounds to 1."""
    generator = np.random.default_rng(0)
    risk = expit(generator.normal(0, 3, 300))
    truth, risk = generator.random(300) < expit(4 * logit(risk)), risk.round(1)
    slope, intercept = (figure.estimate for figure in calibration(truth, risk).values())
    assert slope > 2 and expit(intercept + logit(risk)).sum() == pytest.approx(truth.sum())


@pytest.mark.parametrize("probability", [[0.1, 0.2, 0.8, 0.9], [0.5] * 4, [0, 0, 1, 1], [1, 1, 0, 0]])
def test_a_slope_that_does_not_exist_is_null(probability):
    slope = calibration(np.array([False, False, True, True]), np.array(probability, float))[
        "calibration_slope"
    ]
    assert slope.estimate is None and "overlap" in slope.reason


@pytest.mark.parametrize(
    ("truth", "reason"), [([], "no patients"), ([1, 1], "no controls"), ([0, 0], "no cases")]
)
def test_what_cannot_be_estimated_is_null_with_a_reason(truth, reason):
    truth, score = np.array(truth, bool), np.full(len(truth), 0.4)
    bootstrap = Bootstrap(len(truth), 100, 0)
    found = delong(truth, score) | paired_delong(truth, score, score) | calibration(truth, score)
    figures = [
        auroc(truth, score, bootstrap),
        *auprc(Ranking.of(truth, score), bootstrap).values(),
        *found.values(),
    ]
    assert {(each.estimate, each.lower, each.reason) for each in figures} == {(None, None, reason)}


def test_one_case_gives_an_auroc_but_no_interval():
    truth, score = np.arange(30) == 20, np.arange(30) / 30
    for figure in (auroc(truth, score, Bootstrap(30, 100, 0)), delong(truth, score)["auroc_delong"]):
        assert (figure.estimate, figure.lower) == (pytest.approx(20 / 29), None)


@pytest.mark.parametrize(("count", "n"), [(0, 18), (2, 18), (13, 13), (428, 545)])
def test_a_share_has_wilsons_interval(count, n):
    assert (share(count, n).lower, share(count, n).upper) == pytest.approx(
        proportion_confint(count, n, method="wilson")
    )


def test_a_median_has_the_textbook_ranks():
    median = quartiles(np.r_[np.arange(1.0, 101), np.nan])["median"]
    assert (median.estimate, median.lower, median.upper, median.n) == (50.5, 40, 61, 100)


def test_the_cases_needed_give_about_the_interval_that_was_asked_for():
    cases, generator = cases_needed(0.8, 3, 0.05), np.random.default_rng(0)
    truth = np.arange(4 * cases) < cases
    figures = [delong(truth, generator.normal(1.19 * truth))["auroc_delong"] for _ in range(30)]
    assert 0.04 < np.mean([each.upper - each.lower for each in figures]) / 2 <= 0.05


def test_folds_keep_a_patient_together_and_spread_a_rare_class():
    patients = np.arange(200) // 4
    fold = folds((patients < 5).astype(int), 0, patients)
    assert (fold.reshape(-1, 4) == fold[::4, None]).all()
    assert sorted(fold[:20:4]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("fit", FITS.values())
def test_a_cross_validated_fit_finds_signal_and_not_its_own_patients(fit):
    generator, patients = np.random.default_rng(0), np.arange(600) // 4
    labels, noise = (generator.random(150) < 0.5)[patients], generator.normal(size=(150, 8))[patients]
    noise[::7, 1], noise[:, 2] = np.nan, np.nan
    assert roc_auc_score(labels, cross_validated(fit, noise, labels, 0, patients)[:, 1]) < 0.62
    assert (
        roc_auc_score(labels, cross_validated(fit, noise + labels[:, None], labels, 0, patients)[:, 1]) > 0.85
    )
    assert cross_validated(fit, noise, patients == 0, 0, patients) is None
