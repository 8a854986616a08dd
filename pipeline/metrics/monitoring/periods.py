"""The score over time: patients in order and in calendar periods, the moving average, and each period's figures."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from itertools import pairwise
from math import erfc, sqrt
from typing import Any

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.metrics.calibration import calibration
from pipeline.metrics.ranking import delong
from pipeline.study.analysis import Period
from pipeline.tables.results import ALL, Figure

_MONTHS: dict[Period, int] = {"year": 12, "quarter": 3, "month": 1}


def in_order(frame: pd.DataFrame, zone: tzinfo) -> pd.DataFrame:
    """The rows with an `at`, indexed by its local time.

    Rows of one date are shuffled, the same way each night: a table sorted by diagnosis must not look like drift.
    """
    dated = frame[frame["at"].notna()]
    names = dated["patient_id"] if "patient_id" in dated else dated.index.to_series()
    shuffle = pd.util.hash_pandas_object(names, index=False).to_numpy()
    instants = pd.DatetimeIndex(pd.to_datetime(dated["at"], utc=True), name=None)
    order = np.lexsort((shuffle, instants.tz_localize(None).to_numpy()))
    return dated.set_axis(instants.tz_convert(zone).tz_localize(None).rename(None)).iloc[order]


def elapsed_years(times: pd.Index) -> Numbers:
    """Never falling, not even when the clocks go back."""
    return np.maximum.accumulate(times.to_numpy("datetime64[s]").astype(float)) / (365.25 * 86_400)


def months(times: pd.Index) -> Indices:
    """Since the start of the year 0."""
    return np.maximum.accumulate(times.to_numpy("datetime64[M]").astype(np.intp)) + 12 * 1970


def periods(times: pd.Index, period: Period | None, at_least: int) -> list[tuple[str, float, slice]]:
    """Each period's name, its middle as a fractional year, and its rows. Thin ones join their neighbours."""
    if not len(times):
        return []
    month = months(times)
    spanned = (each for each, size in _MONTHS.items() if month[-1] // size - month[0] // size >= 2)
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


Periods = Sequence[tuple[str, float, slice]]
Row = dict[str, Any]

_FEWEST_TO_TEST = 5  # the normal approximation needs them


def brier_scores(truth: Flags, probabilities: Numbers) -> Numbers:
    """A row a patient and a column a class. The mean over patients is the mean of the classes' Brier scores."""
    return np.asarray(((probabilities - truth) ** 2).mean(axis=1))


def ewma(scores: Numbers, smoothing: float) -> Numbers:
    """The weights are rescaled to sum to one, so that the first patient counts for no more than the next."""
    return pd.Series(scores).ewm(alpha=smoothing).mean().to_numpy()


def mean(values: Numbers) -> Figure:
    """With Student's interval."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return Figure(float(values[0]), n=1, reason="too few patients for an interval")
    centre = float(values.mean())
    half = float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / sqrt(len(values)))
    return Figure(centre, centre - half, centre + half, len(values))


def period_figures(
    periods: Periods,
    scores: Numbers,
    classes: Mapping[str, tuple[Flags, Numbers, Flags]],
    is_risk: bool = True,
) -> Iterator[Row]:
    """`classes` holds each class's truth and probability, and which patients have both."""
    for period, middle, rows in periods:
        yield mean(scores[rows]).row(ALL, "mean_score", period=period, middle=middle)
        for name, (truth, probability, is_known) in classes.items():
            pair = truth[rows][is_known[rows]], probability[rows][is_known[rows]]
            figures = {
                "auroc_delong": delong(*pair)["auroc_delong"],
                **(calibration(*pair) if is_risk else {}),
            }
            yield from (
                each.row(name, metric, period=period, middle=middle) for metric, each in figures.items()
            )


def period_tests(periods: Periods, scores: Numbers) -> list[Row]:
    pairs = [(later, earlier) for later in range(1, len(periods)) for earlier in sorted({0, later - 1})]
    rows: list[Row] = [
        {"period": periods[later][0], "against": periods[earlier][0]}
        | rank_sum(scores[periods[later][2]], scores[periods[earlier][2]])
        for later, earlier in pairs
    ]
    adjusted = holm([row.get("p") for row in rows])
    return [row | {"p_holm": p} for row, p in zip(rows, adjusted, strict=True)]


def rank_sum(scores: Numbers, others: Numbers) -> Row:
    """Wilcoxon's test by the normal approximation, corrected for ties and continuity."""
    counts: Row = {"n": len(scores), "n_against": len(others)}
    if min(len(scores), len(others)) < _FEWEST_TO_TEST:
        return counts | {"reason": f"fewer than {_FEWEST_TO_TEST} patients in a period"}
    _, tie_of, ties = np.unique(np.r_[scores, others], return_inverse=True, return_counts=True)
    if len(ties) == 1:
        return counts | {"reason": "all scores are equal"}
    pairs, total = len(scores) * len(others), len(tie_of)
    ranks = (ties.cumsum() - (ties - 1) / 2)[tie_of[: len(scores)]]
    wins = ranks.sum() - len(scores) * (len(scores) + 1) / 2
    variance = pairs / 12 * (total + 1 - (ties**3.0 - ties).sum() / (total * (total - 1)))
    p = erfc(max(abs(wins - pairs / 2) - 0.5, 0) / sqrt(2 * variance))
    return counts | {"chance_higher": wins / pairs, "p": p}


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Adjusted p-values. A None is no test, and stays."""
    ranked = sorted((p, position) for position, p in enumerate(values) if p is not None)
    adjusted, highest = list(values), 0.0
    for rank, (p, position) in enumerate(ranked):
        adjusted[position] = highest = min(1, max(highest, p * (len(ranked) - rank)))
    return adjusted
