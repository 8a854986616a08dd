"""Figures as smooth functions of how much each row weighs.

An estimator gives its value in any resample, and also how it changes with each row's weight: its influence function.
Ratios and differences of estimators are estimators, by the chain rule, so no figure needs a formula for its variance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.metrics.arrays import Flags, Indices, Numbers, ratio

Weights = NDArray[np.float32]
"""How often each unit is drawn: a row a unit and a column a resample."""
Statistic = Callable[[Weights], Numbers]
"""Gives a value a resample along its last axis; NaN where a resample does not define it."""
Influence = tuple[Numbers, Numbers]
"""An estimate, and along the last axis its derivative by the weight of each row."""


@dataclass(frozen=True)
class Units:
    """What a resample draws. The rows of one unit are drawn together."""

    of_row: Indices
    count: int
    is_large: bool = False
    """They are of a large sample, whose resamples may take the shortcuts that bootstrap.py describes."""
    weights: Numbers | None = None
    """What each row weighs when its unit is drawn once; by default 1."""

    def sums(self, values: ArrayLike) -> Numbers:
        values = np.asarray(values, float)
        values = values if self.weights is None else values * self.weights
        return np.asarray(np.bincount(self.of_row, values, self.count), float)

    def summing(self, bins: Indices, size: int, rows: Indices | slice = slice(None)) -> Any:
        """The matrix that turns draws into the weight drawn from each bin, given the bin of each of the `rows`."""
        from scipy.sparse import csr_array

        weights = np.ones(len(bins), np.float32) if self.weights is None else self.weights[rows]
        if size * self.count > 8 * len(bins):
            return csr_array((weights, (bins, self.of_row[rows])), shape=(size, self.count))
        cells = np.bincount(bins * self.count + self.of_row[rows], weights, size * self.count)
        return cells.reshape(size, self.count).astype(weights.dtype)


class Estimator:
    def statistic(self, units: Units) -> Statistic:
        raise NotImplementedError

    def influence(self, weights: Numbers | None = None) -> Influence:
        """Where the rows have these weights; by default 1."""
        raise NotImplementedError

    def __truediv__(self, other: "Estimator") -> "Estimator":
        return _Combined(self, other, ratio, lambda top, bottom: (1 / bottom, -top / bottom**2))

    def __sub__(self, other: "Estimator") -> "Estimator":
        return _Combined(self, other, np.subtract, lambda *_: (1.0, -1.0))


@dataclass(frozen=True)
class Total(Estimator):
    """The sum of a value that each row has."""

    values: Numbers | Flags

    def statistic(self, units: Units) -> Statistic:
        sums = units.sums(self.values)
        return lambda drawn: sums @ drawn

    def influence(self, weights: Numbers | None = None) -> Influence:
        values = np.asarray(self.values, float)
        return np.asarray(values.sum() if weights is None else values @ weights), values


def mean_of(values: Numbers | Flags) -> Estimator:
    return Total(values) / Total(np.ones(len(values), bool))


@dataclass(frozen=True)
class _Combined(Estimator):
    first: Estimator
    second: Estimator
    combine: Callable[[Numbers, Numbers], Numbers]
    derivatives: Callable[[Numbers, Numbers], tuple[Any, Any]]
    """Of `combine`, by each of its two arguments."""

    def statistic(self, units: Units) -> Statistic:
        first, second = self.first.statistic(units), self.second.statistic(units)
        return lambda drawn: self.combine(first(drawn), second(drawn))

    def influence(self, weights: Numbers | None = None) -> Influence:
        (first, of_first), (second, of_second) = self.first.influence(weights), self.second.influence(weights)
        with np.errstate(invalid="ignore", divide="ignore"):
            by_first, by_second = self.derivatives(first, second)
            return self.combine(first, second), by_first * of_first + by_second * of_second
