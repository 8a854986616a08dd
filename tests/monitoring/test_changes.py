"""The two searches for a change, on arrays."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from pipeline.metrics.monitoring.changes import YEAR, jumps, losses, pooled_auroc
from pipeline.metrics.monitoring.cusum import score_bands, shifts


def found(values, a_year=60, rate=0.002):
    return list(jumps(np.asarray(values), YEAR * np.arange(len(values)) / a_year, rate))


@pytest.mark.parametrize(
    ("mean", "spread", "direction"),
    [(2, 1, "higher"), (-2, 1, "lower"), (0, 4, "wider"), (0, 0.1, "narrower")],
)
def test_a_change_is_dated_and_described(mean, spread, direction):
    random = np.random.default_rng(0)
    [change] = found(np.r_[random.normal(size=200), random.normal(mean, spread, 100)])
    assert change.direction == direction
    assert abs(change.began - 200) <= 6
    assert 200 < change.raised < 240


def test_a_new_level_is_named_and_so_is_the_return_to_the_old():
    there, back = found(["g/L"] * 100 + ["g/dL"] * 100 + ["g/L"] * 100)
    assert (there.began, there.level, back.began, back.level) == (100, "g/dL", 200, "g/L")


def test_a_new_level_is_seen_after_any_number_of_others():
    [change] = found([f"unit {number % 28}" for number in range(300)] + ["a", "b", "c"] + ["new"] * 30)
    assert change.level == "new"


@pytest.mark.parametrize(
    "values",
    [
        [],
        [1.0],
        [1.0] * 500,
        ["g/L"] * 500,
        [1.0, 2.0] * 50 + [1e12] + [1.0, 2.0] * 50,
        ["a"] * 99_999 + ["b"],
    ],
)
@pytest.mark.parametrize("a_year", [0.01, 60])
def test_no_alarm_comes_of_nothing_of_time_alone_or_of_one_patient(values, a_year):
    assert found(values, a_year, rate=0.004) == []


def test_a_steady_climb_raises_one_alarm_a_month_at_most():
    assert 6 <= len(found(np.arange(6000.0), a_year=6000)) <= 12


def test_later_patients_never_move_an_alarm():
    values = np.random.default_rng(1).normal(np.repeat([0, 1, -1, 0], [2500, 300, 300, 6000]))
    final = found(values)
    assert len(final) == 3
    for night in [*range(2490, 3300, 27), 8500]:
        assert found(values[:night]) == [change for change in final if change.raised < night]


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, size: random.lognormal(0, 2, size),
        lambda random, size: random.poisson(1, size).astype(float),
        lambda random, size: random.choice(["a", "b", "c"], size, p=[0.7, 0.28, 0.02]),
    ],
    ids=["skewed", "tied", "categories"],
)
@pytest.mark.parametrize("a_year", [24, 300])
def test_one_stream_keeps_to_its_rate(draw, a_year):
    random = np.random.default_rng(0)
    alarms = sum(len(found(draw(random, 5 * a_year), a_year, rate=0.05)) for _ in range(100))
    assert alarms / (100 * 5) < 0.05


def test_a_test_that_is_seldom_done_at_weekends_is_no_change():
    days = YEAR * np.arange(30_000) / 30_000
    is_missing = np.random.default_rng(0).random(len(days)) < np.where(days % 7 >= 5, 0.9, 0.05)
    assert found(np.where(is_missing, "missing", "present"), a_year=30_000) == []


@pytest.mark.parametrize(("shift", "days"), [(10, 0.2), (2, 0.5), (1, 7)])
def test_a_busy_hospital_finds_a_large_shift_within_days(shift, days):
    values = np.random.default_rng(0).normal(np.repeat([0, shift], [30_000, 1000]))
    [change] = found(values, a_year=30_000)
    assert 0 < (change.raised - 30_000) * YEAR / 30_000 < days


def test_the_auroc_is_scikit_learns_with_ties():
    random = np.random.default_rng(0)
    truth = random.random((80, 1)) < 0.3
    scores = random.normal(truth).round()
    assert pooled_auroc(truth, scores) == pytest.approx(roc_auc_score(truth, scores))
    assert pooled_auroc(truth[:1], scores[:1]) is None


def test_discrimination_keeps_to_its_rate_when_the_prevalence_changes():
    random, days, alarms = np.random.default_rng(0), 6.0 * np.arange(300), 0
    for _ in range(100):
        truth = random.random((300, 1)) < np.repeat([[0.1], [0.6]], [180, 120], axis=0)
        alarms += len(list(losses(truth, random.normal(1.5 * truth).round(), days, 0.05)))
    assert alarms / (100 * 5) < 0.05


def cusum(scores, truth, a_year=3000, rate=0.012):
    ones = np.ones(len(truth))
    days = YEAR * np.arange(len(truth)) / a_year
    return list(shifts(1.0 * truth, score_bands(scores, False), ones, 0 * ones, days, rate))


def outcomes(scores, log_odds=0.0, seed=0):
    return np.random.default_rng(seed).random(len(scores)) < expit(-2.4 + 0.7 * scores + log_odds)


def test_sicker_patients_are_no_change_in_observed_against_expected():
    scores = np.random.default_rng(1).normal(np.repeat([0, 1], 6000))
    truth = outcomes(scores)
    assert cusum(scores, truth) == []
    assert [change.direction for change in cusum(0 * scores, truth)] == ["higher"]


def test_a_season_is_no_change_but_the_same_swing_out_of_season_is():
    scores, years = np.random.default_rng(1).normal(size=120_000), np.arange(120_000) / 30_000
    season = 0.3 * np.cos(2 * np.pi * years)
    assert cusum(scores, outcomes(scores, season), 30_000) == []
    [change] = cusum(scores, outcomes(scores, np.where(years > 3.4, 0.3, season)), 30_000)[:1]
    assert (change.direction, round(years[change.began], 1)) == ("higher", 3.4)


def test_a_change_of_a_tenth_raises_no_alarm_however_many_patients_show_it():
    scores = np.random.default_rng(1).normal(size=200_000)
    assert cusum(scores, outcomes(scores, np.repeat([0, 0.1], 100_000)), 50_000) == []


def test_later_weeks_never_move_an_alarm_of_the_cusum():
    scores = np.random.default_rng(1).normal(size=9000).round()
    truth = outcomes(scores, np.repeat([0, 0.8], [6000, 3000]))
    [final] = cusum(scores, truth)
    for night in range(6000, 7500, 100):
        assert cusum(scores[:night], truth[:night]) == [final] * (final.raised + 1 < night)
