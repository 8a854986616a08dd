"""Finds changes in a stream of values, one a patient, however often it is looked at.

While nothing changes, each value's rank among the earlier ones is uniform and independent of the ranks before
it, whatever the distribution and however few came before. So no baseline is estimated. Bets on high, low,
outer and central ranks are then fair, and their winnings from every possible moment of change are summed
(a Shiryaev–Roberts statistic). Each moment stakes the time since the patient before, one unit a year in all,
so winnings of 1/r occur at a rate of at most r a year, at any number of patients.

The winnings at one patient depend on no later one: new patients never move or withdraw an alarm.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.metrics.arrays import Indices, Numbers

Values = NDArray[Any]
"""Floats, or the labels of categories. No nulls."""
Bets = tuple[tuple[str, float, float], ...]
"""Each is a name, and the mean and SD that it expects of a rank's normal score."""

_ON_NUMBERS: Bets = (
    *((name, sign * size, 1) for name, sign in (("higher", 1), ("lower", -1)) for size in (0.5, 1, 2)),
    ("wider", 0, 2),
    ("narrower", 0, 0.4),
)
_ON_A_LEVEL: Bets = tuple(("commoner", size, 1) for size in (0.5, 1, 2, 4))
_MEMORY_YEARS = 5  # old stakes fade, so that time alone never adds up to an alarm
_LONGEST_STAKE_YEARS = 0.25
_PAUSE_YEARS = 1 / 12  # after an alarm, so that a steady climb does not raise one every few patients
_SEPARATE_LEVELS = 30  # later ones are watched as one
_FIRST_LOOK = 2048
_PLAUSIBLE = np.log(1000)  # a beginning is ruled out when the likeliest one is so many times as likely


class Change(NamedTuple):
    began: int
    raised: int
    """Positions in the stream."""
    direction: str
    level: str | None
    earliest: int
    latest: int
    """The first and last position at which it can plausibly have begun."""

    def moved(self, by: int) -> "Change":
        began, raised, direction, level, earliest, latest = self
        return Change(began + by, raised + by, direction, level, earliest + by, latest + by)


def changes(values: Values, years: Numbers, rate: float) -> Iterator[Change]:
    """The alarms, of which at most `rate` a year are false. After each, the stream starts afresh."""
    return afresh(lambda part, silent_until: _alarms(values[part], years[part], rate, silent_until), years)


def afresh(alarms: Callable[[slice, float], Iterator[Change]], years: Numbers) -> Iterator[Change]:
    """`alarms` is given a part of the stream, and the time until which it must be silent."""
    start, length, silent_until = 0, _FIRST_LOOK, -np.inf
    while start < len(years):
        part = slice(start, start + length)
        if found := min(alarms(part, silent_until), key=lambda each: each.raised, default=None):
            yield found.moved(start)
            start, length = start + found.raised + 1, _FIRST_LOOK
            silent_until = years[start - 1] + _PAUSE_YEARS
        elif part.stop >= len(years):
            return
        else:
            length *= 4  # looking ahead in stages keeps a stream with many alarms from taking quadratic time


def _alarms(values: Values, years: Numbers, rate: float, silent_until: float) -> Iterator[Change]:
    """The first alarm of a numeric stream, or of each level. The k-th level to appear gets 1/k(k+1) of `rate`."""
    if values.dtype.kind == "f":
        ranks = earlier_ranks(np.unique(values, return_inverse=True)[1])
        yield from _alarm(*ranks, years, _ON_NUMBERS, rate, silent_until)
        return
    codes, seen = np.minimum(pd.factorize(values)[0], _SEPARATE_LEVELS), np.arange(len(values))
    for code in range(codes.max() + 1 if codes.any() else 0):
        flags = codes == code
        others = np.cumsum(~flags) - ~flags
        ranks = others * flags, np.where(flags, seen - others, others)
        for alarm in _alarm(*ranks, years, _ON_A_LEVEL, rate / ((code + 1) * (code + 2)), silent_until):
            yield alarm._replace(level=str(values[: alarm.raised + 1][flags[: alarm.raised + 1]][-1]))


def _alarm(
    below: Indices, equal: Indices, years: Numbers, bets: Bets, rate: float, silent_until: float
) -> Iterator[Change]:
    names = [name for name, _, _ in bets]
    mean, spread = np.array([bet[1:] for bet in bets]).T[:, :, None]
    return first_alarm(log_winnings(below, equal, mean, spread), names, years, rate, silent_until)


def first_alarm(
    won: Numbers, bets: Sequence[str], years: Numbers, rate: float, silent_until: float
) -> Iterator[Change]:
    """If there is one. The log winnings `won` have a row for each of the named `bets`."""
    gaps = np.diff(years, prepend=years[0])
    growth = won - np.minimum(gaps, 1) / _MEMORY_YEARS
    total = growth.cumsum(axis=1)
    with np.errstate(divide="ignore"):
        entries = np.log(np.minimum(gaps, _LONGEST_STAKE_YEARS)) - (total - growth)
    wealth = total + np.logaddexp.accumulate(entries, axis=1)
    reached = (wealth.max(axis=0) >= -np.log(rate)) & (years >= silent_until)  # or the sum cannot be enough
    reached[reached] = np.logaddexp.reduce(wealth[:, reached], axis=0) >= np.log(len(bets) / rate)
    if reached.any():
        raised = int(reached.argmax())
        best = wealth[:, raised].argmax()
        staked = np.flatnonzero(gaps[: raised + 1])
        likelihood = (growth - total)[best, staked]
        earliest, latest = staked[likelihood >= likelihood.max() - _PLAUSIBLE][[0, -1]].tolist()
        yield Change(int(staked[likelihood.argmax()]), raised, bets[best], None, earliest, latest)


def log_winnings(below: Indices, equal: Indices, mean: Numbers, spread: Numbers | float) -> Numbers:
    """A row a bet. A tied value wins the mean of the ranks that it shares, so a constant stream wins nothing."""
    from scipy.special import ndtr, ndtri

    places = np.arange(1, len(below) + 1)
    bounds = np.stack([below, below + equal + 1]) / places
    low, high = ndtr((ndtri(bounds)[:, None] - mean) / spread)
    return np.asarray(np.log(np.maximum((high - low) * places / (equal + 1), 1e-12)))


def earlier_ranks(codes: Indices) -> tuple[Indices, Indices]:
    """How many earlier codes are below each one, and how many equal it: a radix sort that keeps count."""
    places = order = np.arange(len(codes))
    below = np.zeros(len(codes), np.intp)

    def firsts(groups: Indices) -> Indices:
        """Where each one's group starts. A group lies together, in the order of time."""
        return np.maximum.accumulate(places * np.r_[False, groups[1:] != groups[:-1]])

    for bit in reversed(range(int(codes.max()).bit_length())):
        is_high = (codes >> bit) & 1
        lows_before = places + is_high - np.cumsum(is_high)
        below += is_high * (lows_before - lows_before[firsts(codes >> bit + 1)])
        moved = np.r_[np.flatnonzero(is_high == 0), np.flatnonzero(is_high == 1)]
        order, codes, below = order[moved], codes[moved], below[moved]
    found = np.empty((2, len(codes)), np.intp)
    found[:, order] = below, places - firsts(codes)
    return found[0], found[1]
