"""Finding the rows of a patient that lie in a period, for millions of periods at once."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.tables.columns import positions_in
from pipeline.tables.times import Flags, Integers, ticks

Numbers = NDArray[np.float64]
Keys = NDArray[np.complex128]
HOUR = 3_600_000_000
"""In ticks."""


def duration(hours: float) -> int:
    return round(hours * HOUR)


def firsts(values: Integers) -> Integers:
    """Where each distinct value first stands."""
    return np.unique(values, return_index=True)[1]


def highest_so_far(values: Integers, owners: Integers) -> Integers:
    return pd.Series(values).groupby(owners).cummax().to_numpy()


def chained(owners: Integers, starts: Integers, reaches: Integers) -> Integers:
    """Of periods in the order of owner and start: the position of the first one in each one's unbroken chain."""
    is_first: Flags = (np.diff(owners, prepend=-1) != 0) | (
        starts > np.roll(highest_so_far(reaches, owners), 1)
    )
    return np.asarray(np.flatnonzero(is_first)[is_first.cumsum() - 1], np.int64)


def unfold(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Every number of every range, beside the position of its range."""
    lengths = np.maximum(stops - starts, 0)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (starts - np.cumsum(lengths) + lengths)[owners]


class Timeline:
    """Rows ordered by their owner, a number, and then by time. Ties keep the order they came in."""

    def __init__(self, owners: Integers, times: Integers) -> None:
        self.order, self._sorted = np.arange(len(times)), keys_of(owners, times)
        if (self._sorted[1:] < self._sorted[:-1]).any():
            # A stable sort makes use of any order that they already have.
            self.order = np.argsort(self._sorted, kind="stable")
            self._sorted = self._sorted[self.order]

    def position(self, owners: Integers, times: Integers) -> Integers:
        """Where, in `order`, each owner's rows from that time on begin."""
        return self.find(keys_of(owners, times))

    def find(self, keys: Keys) -> Integers:
        return np.searchsorted(self._sorted, keys)

    def ranges(self, owners: Integers, first: Integers, last: Integers) -> tuple[Integers, Integers]:
        """Where the rows of each period begin, and where those after it do. Both ends are included."""
        return self.position(owners, first), self.position(owners, last + 1)

    def ties(self) -> tuple[Integers, Integers]:
        """The range of the rows that have each row's own owner and time."""
        begins = np.flatnonzero(np.diff(self._sorted, prepend=np.nan) != 0)
        sizes = np.diff(begins, append=len(self._sorted))
        return np.repeat(begins, sizes), np.repeat(begins + sizes, sizes)

    def between(self, owners: Integers, first: Integers, last: Integers) -> tuple[Integers, Integers]:
        """Pairs of a period and a row in it, in the order of period and time."""
        periods, positions = unfold(*self.ranges(owners, first, last))
        return periods, self.order[positions]


def keys_of(owners: Integers, times: Integers) -> Keys:
    """Complex numbers sort by their real part first. The time's top bits go there, so that both parts are exact."""
    keys = np.empty(len(times), np.complex128)
    keys.real, keys.imag = (owners << 12) + (times >> 52), times & (2**52 - 1)
    return keys


def rows_during(
    rows: pd.DataFrame, time: str, stays: pd.DataFrame, first: Integers, last: Integers
) -> tuple[Integers, Integers]:
    """Pairs of positions: a stay, and a row of its patient whose `time` lies from `first` to `last`."""
    patients, names = pd.factorize(stays["patient_id"])
    return Timeline(positions_in(names, rows["patient_id"]), ticks(rows[time])).between(patients, first, last)
