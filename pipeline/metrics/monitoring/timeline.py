"""Puts patients in order of admission, and into calendar periods."""

from datetime import tzinfo
from itertools import pairwise

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Indices, Numbers
from pipeline.study.monitoring import Period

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
