"""Figures over time: calendar periods, means, and tests between periods."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from math import exp, sqrt
from typing import Any

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Flags, Indices, Numbers, null
from pipeline.metrics.intervals import student
from pipeline.study.analysis import Period
from pipeline.tables.results import Figure, Z

Periods = list[tuple[str, float, slice]]
Row = dict[str, Any]
_MONTHS: dict[Period, int] = {"year": 12, "quarter": 3, "month": 1}
_FEWEST_TO_TEST = 5  # the normal approximation needs them


def months(times: pd.Index) -> Indices:
    """Since the start of the year 0."""
    return np.maximum.accumulate(times.to_numpy("datetime64[M]").astype(np.intp)) + 12 * 1970


def periods(times: pd.Index, period: Period | None, at_least: int) -> Periods:
    """Each period's name, its middle as a fractional year, and its rows. Thin ones join their neighbours."""
    if not len(times):
        return []
    month = months(times)
    spanned = (name for name, size in _MONTHS.items() if month[-1] // size - month[0] // size >= 2)
    size = _MONTHS[period or next(spanned, "month")]
    number, edges = month // size, [0]
    for edge in np.flatnonzero(np.diff(number)) + 1:
        if min(edge - edges[-1], len(number) - edge) >= at_least:
            edges.append(int(edge))
    return [
        (*span(number[start] * size, number[end - 1] * size, size), slice(start, end))
        for start, end in pairwise([*edges, len(number)])
    ]


def span(first: int, last: int, size: int) -> tuple[str, float]:
    """The name and middle of the periods of `size` months that start with the months `first` to `last`."""

    def name(month: int) -> str:
        year, within = divmod(month, 12)
        return f"{year}" + {12: "", 3: f" Q{within // 3 + 1}", 1: f"-{within + 1:02}"}[size]

    between = "–" if size == 12 else " to "
    return between.join(dict.fromkeys([name(first), name(last)])), (first + last + size) / 24


def brier_scores(truth: Flags, probabilities: Numbers) -> Numbers:
    """A row a patient and a column a class. The mean over patients is the mean of the classes' Brier scores."""
    return np.asarray(((probabilities - truth) ** 2).mean(axis=1))


def mean(values: Numbers) -> Figure:
    """With Student's interval."""
    if len(values) < 2:
        return Figure(float(values[0]), n=1, reason="too few patients for an interval")
    centre = float(values.mean())
    half = student(len(values)) * float(values.std(ddof=1)) / sqrt(len(values))
    return Figure(centre, centre - half, centre + half, len(values))


def observed_expected(truth: Flags, expected: Numbers, baseline_cases: float) -> Figure:
    """The interval allows for risks that were themselves estimated, from so many cases."""
    if not expected.sum():
        return null(truth, "nothing to divide by")
    if not (cases := int(truth.sum())):
        return Figure(0.0, n=len(truth), count=0, reason="no cases")
    ratio, error = cases / float(expected.sum()), sqrt(1 / cases - 1 / len(truth) + 1 / baseline_cases)
    return Figure(ratio, ratio / exp(Z * error), ratio * exp(Z * error), len(truth), cases)


def period_tests(periods: Periods, scores: Numbers) -> Iterator[Row]:
    """Each period against the first and the previous one."""
    tests = {
        (later, earlier): rank_sum(scores[later_rows], scores[earlier_rows])
        for previous, (later, _, later_rows) in pairwise(periods)
        for earlier, _, earlier_rows in (periods[0], previous)
    }
    adjusted = holm({pair: test["p"] for pair, test in tests.items() if "p" in test})
    for pair, test in tests.items():
        yield test | {"period": pair[0], "against": pair[1], "p_holm": adjusted.get(pair)}


def rank_sum(scores: Numbers, others: Numbers) -> Row:
    """Wilcoxon's test by the normal approximation, corrected for ties and continuity."""
    from scipy.stats import mannwhitneyu

    counts: Row = {"n": len(scores), "n_against": len(others)}
    if min(len(scores), len(others)) < _FEWEST_TO_TEST:
        return counts | {"reason": f"fewer than {_FEWEST_TO_TEST} patients in a period"}
    if not np.ptp(np.r_[scores, others]):
        return counts | {"reason": "all scores are equal"}
    wins, p = mannwhitneyu(scores, others, method="asymptotic")
    return counts | {"chance_higher": wins / (len(scores) * len(others)), "p": p}


def holm(p_values: Mapping[Any, float]) -> dict[Any, float]:
    tests = sorted(p_values, key=p_values.__getitem__)
    scaled = (min(p_values[test] * (len(tests) - rank), 1) for rank, test in enumerate(tests))
    return dict(zip(tests, accumulate(scaled, max), strict=True))
