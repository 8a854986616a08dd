"""Finds large changes in a stream of values, one a patient, however often it is looked at.

While nothing changes, each value's rank among the earlier ones is uniform and independent of the ranks before it,
whatever the distribution and however few came before. So no baseline is estimated. The likelihood ratios of high, low,
outer and central ranks are summed over every possible moment of change (a Shiryaev–Roberts statistic). Each moment
weighs the time since the patient before, one unit a year in all, so a sum of 1/r occurs at most r times a year.

The sum at one patient depends on no later one: new patients never move or withdraw an alarm.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.metrics.ranking import hanley_mcneil_variance
from pipeline.tables.monitoring import SHIFTED

YEAR = 365.25
PAUSE_DAYS = 32
"""After an alarm, so that a steady climb raises at most one in a calendar month."""
MEMORY_DAYS = 5 * YEAR
"""Old moments of change fade, so that time alone never adds up to an alarm."""

_ON_NUMBERS = (
    *(("higher", size, 1, 8 * size**3) for size in (0.5, 1, 2)),
    *(("lower", -size, 1, 8 * size**3) for size in (0.5, 1, 2)),
    ("wider", 0, 2, 8),
    ("narrower", 0, 0.4, 8),
)
"""The alternatives: a name, the mean and SD of a rank's normal score, and the patients a day that count in full.

In a busy hospital a season or a holiday is significant within days. Limiting what a day can prove makes a change
of half an SD last for months before it alarms, one of 1 SD for some days, and one of 2 SD no time at all.
"""
_ON_A_LEVEL = tuple(("commoner", size, 1, 8 * size**3) for size in (0.5, 1, 2, 4))
_LOSSES = np.array([[0.25], [1.0]])
"""By how many SDs cases and controls may have drawn together. From an AUROC of 0.68 to one of 0.60 it is 0.3."""
_MOST_FROM_ONE = 200  # as a likelihood ratio, so that a single odd patient never raises an alarm
_SEPARATE_LEVELS = 30  # later ones are watched as one
_FIRST_LOOK = 2048
_PLAUSIBLE = np.log(1000)  # a beginning is ruled out when the likeliest one is so many times as likely


class Change(NamedTuple):
    began: int
    raised: int
    """Positions in the stream."""
    earliest: int
    latest: int
    """The first and last position at which it can plausibly have begun."""
    direction: str
    level: str | None = None

    @classmethod
    def likeliest(cls, starts: Indices, log_likelihood: Numbers, raised: int, direction: str) -> "Change":
        earliest, latest = starts[log_likelihood >= log_likelihood.max() - _PLAUSIBLE][[0, -1]].tolist()
        return cls(int(starts[log_likelihood.argmax()]), raised, earliest, latest, direction)

    def among(self, positions: Indices | range) -> "Change":
        """In a longer stream, in which the patients of this one have these positions."""
        began, raised, earliest, latest = (int(positions[position]) for position in self[:4])
        return Change(began, raised, earliest, latest, self.direction, self.level)


def start_weights(days: Numbers) -> Numbers:
    """Of each position as the moment of a change: the years since the one before, up to a quarter."""
    return np.asarray(np.minimum(np.diff(days, prepend=days[0]) / YEAR, 0.25))


def jumps(values: NDArray[Any], days: Numbers, rate: float) -> Iterator[Change]:
    """In floats or in the labels of categories, with no nulls. At most `rate` of them a year are false."""
    a_day = (np.arange(1, len(days) + 1) - np.searchsorted(days, days - 30)) / 30
    strata = _weekdays(days)

    def search(part: slice, silent_until: float) -> Iterator[Change]:
        def test(ranked: Numbers, alternatives: Sequence[tuple[Any, ...]], rate: float) -> Iterator[Change]:
            mean, spread, most = np.array([numbers for _, *numbers in alternatives]).T[:, :, None]
            evidence = _log_ratios(ranked, strata[part], mean, spread) * np.minimum(most / a_day[part], 1)
            return _first_alarm(evidence, [name for name, *_ in alternatives], days[part], rate, silent_until)

        if values.dtype.kind == "f":
            yield from test(values[part], _ON_NUMBERS, rate)
            return
        codes = np.minimum(pd.factorize(values[part])[0], _SEPARATE_LEVELS)
        for code in range(codes.max() + 1 if codes.any() else 0):
            # The k-th level to appear gets 1/k(k+1) of the rate.
            for change in test(1.0 * (codes == code), _ON_A_LEVEL, rate / (code + 1) / (code + 2)):
                last = np.flatnonzero(codes[: change.raised + 1] == code)[-1]
                yield change._replace(level=str(values[part][last]))

    return _afresh(search, days)


def _weekdays(days: Numbers) -> Indices:
    """Where several patients come on most days, each is ranked among those of the same day of the week."""
    dates = np.floor(days).astype(np.intp)
    gaps = np.diff(np.unique(dates))
    is_busy = len(dates) > 3 * len(gaps) > 0 and np.median(gaps) == 1
    return dates % 7 if is_busy else np.zeros_like(dates)


def losses(truth: Flags, scores: Numbers, days: Numbers, rate: float) -> Iterator[Change]:
    """Falls in how well the scores tell classes apart. Both have a row a patient and a column a class.

    Each patient's score for their own class is ranked among the earlier patients of that class, so prevalence does not
    matter. The alternative is that each class has moved towards the mean of all classes, a rare one furthest.
    Scores that all move one way change the ranks too. So unless the AUROC has clearly fallen, they have only `SHIFTED`.
    """
    classes = class_numbers(truth)
    true_scores = np.where(classes < 0, -scores.max(axis=1), (scores * truth).sum(axis=1))
    share = (pd.Series(classes).groupby(classes).cumcount().to_numpy() + 1) / np.arange(1, len(days) + 1)

    def search(part: slice, silent_until: float) -> Iterator[Change]:
        evidence = _log_ratios(true_scores[part], classes[part], -_LOSSES * (1 - share[part]), 1)
        return _first_alarm(evidence, ["lower"] * len(_LOSSES), days[part], rate, silent_until)

    start = 0
    for change in _afresh(search, days):
        # The patients from its beginning to the alarm were picked for looking bad, so more is asked of them.
        is_loss = fall(truth, scores, slice(start, change.began), slice(change.began, change.raised + 1)) > 3
        is_loss |= fall(truth, scores, slice(start, change.latest), slice(change.latest, None)) > 1.645
        yield change if is_loss else change._replace(direction=SHIFTED)
        start = change.began


def fall(truth: Flags, scores: Numbers, before: slice | Indices, after: slice | Indices) -> float:
    """Of the AUROC, in standard errors."""
    old, new = (pooled_auroc(truth[side], scores[side]) for side in (before, after))
    if old is None or new is None:
        return 0
    sides = (in_minority(truth[side]) for side in (before, after))
    variance = sum(hanley_mcneil_variance((old + new) / 2, rare.sum(), (~rare).sum()) for rare in sides)
    return float((old - new) / np.sqrt(max(variance, 1e-12)))


def class_numbers(truth: Flags) -> Indices:
    """Each patient's column, or -1 for one who is a control for all."""
    return np.where(truth.any(axis=1), truth.argmax(axis=1), -1)


def pooled_auroc(truth: Flags, scores: Numbers) -> float | None:
    """Over the pairs of a case and a control of all classes together. None with no pair."""
    cases, ranks = truth.sum(axis=0), pd.DataFrame(scores).rank().to_numpy()
    pairs = cases @ (len(truth) - cases)
    return float(((ranks * truth).sum() - cases @ (cases + 1) / 2) / pairs) if pairs else None


def in_minority(truth: Flags) -> Flags:
    """Who is outside the commonest class."""
    classes = class_numbers(truth) + 1
    return np.asarray(classes != np.bincount(classes, minlength=1).argmax())


def _afresh(search: Callable[[slice, float], Iterator[Change]], days: Numbers) -> Iterator[Change]:
    """After each alarm the stream starts anew. `search` is given a part of it, and the day until which to be silent."""
    start, length, silent_until = 0, _FIRST_LOOK, -np.inf
    while start < len(days):
        part = slice(start, start + length)
        if change := min(search(part, silent_until), key=lambda change: change.raised, default=None):
            yield (change := change.among(range(start, len(days))))
            start, length, silent_until = change.raised + 1, _FIRST_LOOK, days[change.raised] + PAUSE_DAYS
        elif part.stop >= len(days):
            return
        else:
            length *= 8  # looking ahead in stages keeps a stream with many alarms from taking quadratic time


def _first_alarm(
    evidence: Numbers, names: Sequence[str], days: Numbers, rate: float, silent_until: float
) -> Iterator[Change]:
    """If there is one. The log likelihood ratios in `evidence` have a row for each of the named alternatives."""
    weights = start_weights(days)
    growth = evidence - np.minimum(np.diff(days, prepend=days[0]), YEAR) / MEMORY_DAYS
    total = growth.cumsum(axis=1)
    with np.errstate(divide="ignore"):
        sums = total + np.logaddexp.accumulate(np.log(weights) - (total - growth), axis=1)
    reached = (sums.max(axis=0) >= -np.log(rate)) & (days >= silent_until)  # or their mean cannot be enough
    reached[reached] = np.logaddexp.reduce(sums[:, reached], axis=0) >= np.log(len(names) / rate)
    if reached.any():
        raised = int(reached.argmax())
        starts = np.flatnonzero(weights[: raised + 1])
        since = total[:, [raised]] - (total - growth)[:, starts]
        best = since.max(axis=1).argmax()
        yield Change.likeliest(starts, since[best], raised, names[best])


def _log_ratios(values: Numbers, strata: Indices, mean: Numbers, spread: Numbers | float) -> Numbers:
    """A row an alternative. A tied value gets the mean of the ranks that it shares, so a constant proves nothing."""
    series = pd.Series(values, dtype=float)
    below = series.groupby(strata).expanding().rank("min").droplevel(0).sort_index().to_numpy() - 1
    equal, places = (series.groupby(keys).cumcount().to_numpy() + 1 for keys in ([strata, series], strata))
    low, high = ndtr((ndtri(np.stack([below, below + equal]) / places)[:, None] - mean) / spread)
    return np.asarray(np.log(np.clip((high - low) * places / equal, 1e-12, _MOST_FROM_ONE)))
