"""A smaller run of the simulation whose figures stand in docs/methods.md."""

import pytest

from benchmarks.coverage import agreement, coverage


@pytest.mark.parametrize("design", ["plain", "censored", "repeated"])
def test_intervals_hold_the_true_value_about_95_times_in_100_from_20_cases(design):
    assert all(0.9 <= each <= 0.995 for each in coverage(design, 20, 100, 0.9, studies=200, resamples=100))


@pytest.mark.parametrize("design", ["plain", "censored", "repeated"])
@pytest.mark.parametrize(("cases", "controls"), [(250, 300), (40, 1100)])
def test_a_large_samples_intervals_are_as_wide_as_those_from_resampling_every_patient(
    design, cases, controls
):
    widths = agreement(design, cases, controls, 0.8, studies=1, resamples=500)[
        :6
    ]  # the last moves in steps of a case
    assert widths == pytest.approx(1, abs=0.15) and widths.mean() == pytest.approx(1, abs=0.07)
