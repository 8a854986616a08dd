"""Weights that make up for censored samples, which are never dropped and never counted as controls."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.metrics.arrays import Flags, Numbers, onward, ratio
from pipeline.metrics.estimators import Estimator, Influence, Statistic, Units, Weights


class Censoring:
    """Inverse probability of censoring, from its Kaplan-Meier curve G. At a tied time, events go first.

    `time` is when each sample ended. One that was not censored weighs 1/G just before then, and a censored one 0.
    """

    def __init__(self, time: Numbers, is_censored: Flags) -> None:
        times, self._level = np.unique(time, return_inverse=True)
        self._is_censored, self._levels = is_censored, len(times)
        self._bins = self._level + len(times) * is_censored
        self.ends_censored = bool(self._counts[-1])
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
        later = np.r_[onward(Units(self._level, self._levels).sums(shares))[1:], 0]
        ended, censored = np.split(self._counts, 2)
        staying = onward(ended + censored) - ended - censored
        of_staying, of_at_risk = later / np.maximum(staying, 1), later / np.maximum(staying + censored, 1)
        passed = np.r_[0, np.cumsum(of_at_risk - of_staying)[:-1]]
        return np.asarray(np.r_[passed, passed + of_at_risk][self._bins])

    @cached_property
    def _counts(self) -> Numbers:
        return np.bincount(self._bins, minlength=2 * self._levels).astype(float)

    def _weigh(self, drawn: Weights, counts: Numbers) -> Numbers:
        ended, censored = np.split(counts, 2)
        at_risk = onward(ended + censored) - ended
        uncensored = np.cumprod(1 - censored / np.maximum(at_risk, 1), axis=0)
        before = np.vstack([np.ones((1, drawn.shape[1])), uncensored[:-1]])
        inverse = np.where(before > 0, ratio(np.ones(1), before), 0)  # nobody is drawn where G is 0
        return np.asarray(inverse[self._level] * (drawn * ~self._is_censored[:, None]))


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
