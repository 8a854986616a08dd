import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score
from statsmodels.formula.api import logit, ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

from pipeline.analyses.monitoring.factors import MAX_LEVELS, regression
from pipeline.metrics.monitoring import periods
from tests.monitoring.patients import Monitored, diagnosed, weekly


def test_the_moving_average_weighs_each_earlier_patient_less():
    trend = Monitored(weekly(5, dice=[1.0, 0, 0, 0, 0]), score="dice", smoothing=0.2).tables["score_trend"]
    assert list(trend["ewma"][:3]) == pytest.approx([1, 0.8 / 1.8, 0.64 / 2.44])


@pytest.mark.parametrize("digits", [0, 6], ids=["ties", "none"])
def test_the_rank_sum_test_equals_scipys(digits):
    random = np.random.default_rng(0)
    later, earlier = random.normal(0.5, 1, 17).round(digits), random.normal(0, 1, 40).round(digits)
    reference, ours = (
        stats.mannwhitneyu(later, earlier, method="asymptotic"),
        periods.rank_sum(later, earlier),
    )
    assert (ours["p"], ours["chance_higher"]) == pytest.approx((reference.pvalue, reference.statistic / 680))


def test_holm_equals_statsmodels():
    values = [0.04, 0.001, 0.03, 0.9, 0.03]
    assert periods.holm(dict(enumerate(values))) == pytest.approx(
        dict(enumerate(multipletests(values, method="holm")[1]))
    )


def test_a_periods_figures_equal_the_references():
    patients = diagnosed()
    figures = (
        Monitored(patients).tables["metrics_by_period"].set_index(["period", "class", "metric"]).loc["2017"]
    )
    year = patients[patients["at"].dt.year == 2017]
    year = year.assign(
        y=(year["diagnosis"] == "AML").astype(int), x=np.log(year["p_AML"] / (1 - year["p_AML"]))
    )
    briers = [
        brier_score_loss(year["diagnosis"] == name, year[f"p_{name}"]) for name in ("ALL", "AML", "APL")
    ]
    assert figures.loc[("all", "mean_score"), "estimate"] == pytest.approx(np.mean(briers))
    assert figures.loc[("AML", "auroc_delong"), "estimate"] == pytest.approx(
        roc_auc_score(year["y"], year["x"])
    )
    slope = logit("y ~ x", year).fit(disp=0).params["x"]
    assert figures.loc[("AML", "calibration_slope"), "estimate"] == pytest.approx(slope)


def test_a_mean_has_students_interval():
    values = np.array([0.1, 0.5, 0.2, 0.9])
    figure = periods.mean(values)
    assert (figure.lower, figure.upper) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize(
    ("admissions", "period", "expected"),
    [
        ({"2019-12-31": 5, "2020-01-01": 5, "2021-06-01": 5}, None, ["2019", "2020", "2021"]),
        (
            {"2019-03-01": 4, "2020-03-01": 5, "2021-03-01": 5, "2024-03-01": 1},
            None,
            ["2019–2020", "2021–2024"],
        ),
        ({"2020-01-01": 5, "2020-04-01": 2, "2020-09-30": 5}, None, ["2020 Q1", "2020 Q2 to 2020 Q3"]),
        ({"2020-01-01": 5, "2020-02-01": 5}, None, ["2020-01", "2020-02"]),
        ({"2020-01-01": 5, "2020-02-01": 5}, "year", ["2020"]),
        ({"2020-01-01": 2}, None, ["2020-01"]),
    ],
)
def test_periods_fit_the_data_and_thin_ones_are_joined(admissions, period, expected):
    times = pd.DatetimeIndex(list(admissions)).repeat(list(admissions.values()))
    assert [name for name, _, _ in periods.periods(times, period, 5)] == expected


@pytest.fixture
def cases():
    random = np.random.default_rng(0)
    cases = pd.DataFrame(
        {
            "ward": random.choice(["a", "b", "c"], 200, p=[0.6, 0.25, 0.15]),
            "scanner": random.choice(["new", "old"], 200, p=[0.7, 0.3]),
            "volume": random.normal(1e6, 1e5, 200),
        }
    )
    return cases.assign(y=random.normal(size=200) + (cases["scanner"] == "old") + cases["volume"] / 5e5)


def fitted(cases, *factors):
    return pd.DataFrame(regression(cases["y"].to_numpy(), {name: cases[name] for name in factors}))


def test_the_regression_equals_statsmodels(cases):
    cases.loc[:9, "volume"] = np.nan
    ours = fitted(cases, "scanner", "ward", "volume").dropna(subset="estimate")
    reference = ols("y ~ scanner + ward + volume", cases).fit()
    assert ours[["estimate", "lower", "upper", "p"]].to_numpy() == pytest.approx(
        np.c_[reference.params, reference.conf_int(), reference.pvalues][1:], rel=1e-6
    )
    tests = anova_lm(reference, typ=2)["PR(>F)"]
    assert list(ours["factor_p"]) == pytest.approx(list(tests[ours["factor"]]), rel=1e-6)


def test_factors_that_always_change_together_are_not_credited(cases):
    cases["software"] = cases["scanner"].map({"new": "2.0", "old": "1.0"})
    ours = fitted(cases, "scanner", "software", "ward").set_index("level")
    assert set(ours.loc[["old", "1.0"], "reason"]) == {"it cannot be told from another factor"}
    assert ours.loc[["old", "1.0"], "factor_p"].isna().all()
    assert ours.loc["b", "estimate"] == pytest.approx(
        ols("y ~ scanner + ward", cases).fit().params["ward[T.b]"]
    )


def test_rare_and_missing_levels_are_kept_in_levels_of_their_own(cases):
    cases.loc[:5, "ward"], cases.loc[6:7, "ward"] = None, ["x", "y"]
    counts = fitted(cases, "ward").set_index("level")["n"]
    assert (counts["(not recorded)"], counts["(others)"], counts.sum()) == (6, 2, 200)


def test_the_number_of_levels_is_bounded():
    many = pd.DataFrame({"id": np.arange(5000).repeat(5).astype(str), "y": np.sin(np.arange(25_000))})
    assert len(fitted(many, "id")) == MAX_LEVELS + 1


@pytest.mark.parametrize(
    ("changed", "rows", "reason"),
    [
        ({"volume": 0.1}, 200, "it does not vary"),
        ({"y": 0.1}, 200, "the scores have no scatter"),
        ({}, 4, "too few patients"),
        ({"volume": np.nan}, 200, "no patients"),
    ],
)
def test_what_cannot_be_estimated_says_why(cases, changed, rows, reason):
    assert list(fitted(cases.assign(**changed).head(rows), "volume")["reason"]) == [reason]
