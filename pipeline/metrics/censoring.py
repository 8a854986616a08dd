"""Weights that make up for censored samples, which are never dropped and never counted as controls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.metrics.arrays import Flags, Indices, Numbers, numbered, onward, ratio
from pipeline.metrics.estimators import Estimator, Influence, Statistic, Units, Weights

_MOST_BANDS, _SAMPLES_A_BAND = 10, 50
_DEPENDENT_Z = 2.576
"""Censoring is taken to depend on the score where a test finds that at the 1% level."""


def score_bands(time: Numbers, is_censored: Flags, score: Numbers) -> Indices | None:
    """Each sample's band of the score, for weights within bands. None unless censoring depends on the score.

    A band whose longest follow-up was censored is joined to the next, since no weight would stand for what came after.
    """
    if np.isnan(score).any() or (count := min(len(score) // _SAMPLES_A_BAND, _MOST_BANDS)) < 2:
        return None
    bands = numbered(np.unique(np.quantile(score, np.arange(1, count) / count)).searchsorted(score))
    if not abs(_trend(time, is_censored, bands)) > _DEPENDENT_Z:
        return None
    longest = np.full((2, bands.max() + 1), -np.inf)
    np.maximum.at(longest, (is_censored.astype(np.intp), bands), time)
    joined, start = np.zeros(longest.shape[1], np.intp), 0
    for end in range(1, len(joined) + 1):
        ended, censored = longest[:, start:end].max(axis=1)
        if ended > censored:
            joined[end:], start = joined[start] + 1, end
    joined[start:] = joined[max(start - 1, 0)]
    return joined[bands] if joined.any() else None


def _trend(time: Numbers, is_censored: Flags, bands: Indices) -> float:
    """The log-rank test for a trend in the rate of censoring across the bands, as a z score."""
    times, level = np.unique(time, return_inverse=True)

    def at_risk(values: Numbers) -> Numbers:
        """At a tied time, events go first."""
        return onward(np.bincount(level, values).astype(float)) - np.bincount(level, values * ~is_censored)

    size, censored = np.maximum(at_risk(np.ones(len(time))), 1), np.bincount(level, is_censored, len(times))
    mean, square = (at_risk(bands.astype(float) ** power) / size for power in (1, 2))
    variance = (censored * (size - censored) / np.maximum(size - 1, 1)) @ (square - mean**2)
    return float((bands[is_censored].sum() - censored @ mean) / np.sqrt(variance)) if variance > 0 else 0.0


class Censoring:
    """Inverse probability of censoring, from its Kaplan-Meier curve G. At a tied time, events go first.

    `time` is when each sample ended. One that was not censored weighs 1/G just before then, and a censored one 0.
    With `bands`, numbered from 0, each band has a curve of its own.
    """

    def __init__(self, time: Numbers, is_censored: Flags, bands: Indices | None = None) -> None:
        times, self._level = np.unique(time, return_inverse=True)
        self._ends = np.array([len(times)])
        """The levels are the times of one band after those of another. These are where each band's levels end."""
        if bands is not None:
            levels, self._level = np.unique(bands * len(times) + self._level, return_inverse=True)
            self._ends = np.bincount(levels // len(times)).cumsum()
        self._is_censored, self._levels = is_censored, int(self._ends[-1])
        self._bins = self._level + self._levels * is_censored
        self.ends_censored = bool(self._counts[self._levels + self._ends - 1].any())
        """Whether the longest follow-up was censored."""

    def weighted(self, estimator: Estimator) -> Estimator:
        """With these weights, and with the uncertainty that comes from estimating G."""
        return _Weighted(estimator, self)

    @cached_property
    def weights(self) -> Numbers:
        """Each sample's, in the data as it is."""
        return self._weigh(np.ones((len(self._level), 1), np.float32), self._counts[:, None])[:, 0]

    def weighing(self, units: Units) -> Statistic:
        """From how often each unit is drawn to each sample's weight. G is estimated anew in each resample."""
        summing = units.summing(self._bins, 2 * self._levels)
        return lambda drawn: self._weigh(drawn[units.of_row], (summing @ drawn).astype(float))

    def through_curve(self, shares: Numbers) -> Numbers:
        """Each row's influence on an estimate by way of G, given each row's weight times its direct influence."""
        later = self._by_band(
            lambda sums: np.r_[onward(sums)[1:], 0], Units(self._level, self._levels).sums(shares)
        )
        ended, censored = np.split(self._counts, 2)
        staying = self._by_band(onward, ended + censored) - ended - censored
        of_staying, of_at_risk = later / np.maximum(staying, 1), later / np.maximum(staying + censored, 1)
        passed = self._by_band(lambda steps: np.r_[0, steps.cumsum()[:-1]], of_at_risk - of_staying)
        return np.asarray(np.r_[passed, passed + of_at_risk][self._bins])

    @cached_property
    def _counts(self) -> Numbers:
        return np.bincount(self._bins, minlength=2 * self._levels).astype(float)

    def _weigh(self, drawn: Weights, counts: Numbers) -> Numbers:
        ended, censored = np.split(counts, 2)
        at_risk = self._by_band(onward, ended + censored) - ended
        before = self._by_band(_product_before, 1 - censored / np.maximum(at_risk, 1))
        inverse = np.where(before > 0, ratio(np.ones(1), before), 0)  # nobody is drawn where G is 0
        return np.asarray(inverse[self._level] * (drawn * ~self._is_censored[:, None]))

    def _by_band(self, function: Callable[[Numbers], Numbers], by_level: Numbers) -> Numbers:
        return np.concatenate([function(band) for band in np.split(by_level, self._ends[:-1])])


def _product_before(factors: Numbers) -> Numbers:
    """Of the rows above each."""
    return np.vstack([np.ones((1, factors.shape[1])), np.cumprod(factors[:-1], axis=0)])


@dataclass(frozen=True)
class _Weighted(Estimator):
    estimator: Estimator
    censoring: Censoring

    def statistic(self, units: Units) -> Statistic:
        """A large sample does not estimate G anew in each resample: it adds what that would change, to first order."""
        if not units.is_large:
            rows = len(units.of_row)
            unweighted = self.estimator.statistic(Units(np.arange(rows), rows))
            weigh = self.censoring.weighing(units)
            return lambda drawn: unweighted(weigh(drawn))  # type: ignore[arg-type]
        held = self.estimator.statistic(replace(units, weights=self.censoring.weights))
        through_curve = units.sums(self._parts[2])
        return lambda drawn: held(drawn) + through_curve @ (drawn - 1)

    def influence(self, weights: Numbers | None = None) -> Influence:
        assert weights is None, "censoring weights are applied once"
        estimate, direct, through_curve = self._parts
        return estimate, direct + through_curve

    @cached_property
    def _parts(self) -> tuple[Numbers, Numbers, Numbers]:
        estimate, slopes = self.estimator.influence(self.censoring.weights)
        direct = slopes * self.censoring.weights
        return estimate, direct, self.censoring.through_curve(direct)
