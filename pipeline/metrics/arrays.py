"""The arrays that statistics take. Truth and scores hold no nulls."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.tables.results import Figure, Z

Flags = NDArray[np.bool_]
Numbers = NDArray[np.float64]
Indices = NDArray[np.intp]


def lacking(truth: Flags) -> Figure | None:
    """The null figure, with its reason, unless there are both cases and controls."""
    cases = int(np.count_nonzero(truth))
    if 0 < cases < len(truth):
        return None
    return null(truth, "no patients" if not len(truth) else "no controls" if cases else "no cases")


def null(truth: Flags, reason: str | None = None) -> Figure:
    return Figure(n=len(truth), count=int(np.count_nonzero(truth)), reason=reason)


def around(
    estimate: float, error: float, truth: Flags, within: tuple[float, float] = (-np.inf, np.inf)
) -> Figure:
    """The figure with a normal interval, from its standard error."""
    lower, upper = np.clip([estimate - Z * error, estimate + Z * error], *within).tolist()
    return Figure(float(estimate), lower, upper, len(truth), int(truth.sum()))


def ratio(numerator: Numbers, denominator: Numbers) -> Numbers:
    """NaN where there is nothing to divide."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return numerator / denominator


def onward(values: Numbers) -> Numbers:
    """The sum of each row and all that follow it."""
    return values[::-1].cumsum(axis=0)[::-1]


def numbered(labels: ArrayLike) -> Indices:
    """Each label's position among the distinct ones, in rising order."""
    return np.unique(labels, return_inverse=True)[1]
