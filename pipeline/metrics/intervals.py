"""From resamples to a 95% interval. Their middle 95% is too narrow with few cases, most of all near a bound.

So the main figures take only their standard error from the resamples. The interval is built on a scale that has no
bound, with Student's t for the number of patients on whom the figure turns.
"""

from collections.abc import Callable
from dataclasses import replace
from math import exp, hypot

import numpy as np
from scipy.special import stdtrit

from pipeline.metrics.arrays import Numbers
from pipeline.tables.results import Figure, Z, wilson

Interval = Callable[[float, Numbers, int], tuple[float, float]]
"""Takes the estimate, the resamples that define it, and that number of patients."""
_WIDEST, _PRIOR_PATIENTS = 30.0, 4


def student(patients: int) -> float:
    return float(stdtrit(max(patients - 1, 1), 0.975))


def middle(estimate: float, draws: Numbers, patients: int) -> tuple[float, float]:
    lower, upper = np.quantile(draws, [0.025, 0.975]).tolist()
    return lower, upper


def of_area(estimate: float, draws: Numbers, patients: int) -> tuple[float, float]:
    """On the logit scale. Where all resamples agree, as at an AUROC of 1, Wilson's interval stands in.

    A few cases that happen to rank high also happen to vary little. So a variance under the one that Newcombe gives
    for such an AUROC is drawn towards his, the less so the more patients there are.
    """
    if not 0 < estimate < 1 or np.ptp(draws) == 0:
        return wilson(min(max(estimate, 0), 1), patients)
    slope, variance = estimate * (1 - estimate), float(draws.var())
    usual = slope * ((1 - estimate) / (2 - estimate) + estimate / (1 + estimate)) / (2 * patients)
    variance += max(usual - variance, 0) * _PRIOR_PATIENTS / (_PRIOR_PATIENTS + patients)
    odds, spread = estimate / (1 - estimate), _spread(variance**0.5 / slope, patients)
    return odds / (odds + spread), odds / (odds + 1 / spread)


def of_ratio(estimate: float, draws: Numbers, patients: int) -> tuple[float, float]:
    """On the log scale, for anything that cannot be negative."""
    spread = _spread(float(draws.std()) / estimate, patients) if estimate > 0 else 1
    return estimate / spread, estimate * spread


def of_share(estimate: float, draws: Numbers, patients: int) -> tuple[float, float]:
    """Wilson's, for as many independent patients as would give the resamples' variance (Korn and Graubard).

    `patients` are those in the denominator. They stand in where all resamples agree.
    """
    share, variance = min(max(estimate, 0), 1), float(draws.var())
    is_flat = variance < 1e-12 or share in (0, 1)
    size = patients if is_flat else share * (1 - share) / variance * (Z / student(patients)) ** 2
    return wilson(share, size)


def _spread(error: float, patients: int) -> float:
    return exp(min(student(patients) * error, _WIDEST))


def widened(figure: Figure, other: Figure) -> Figure:
    """With an interval that covers the other figure's too."""
    if figure.lower is None or figure.upper is None or other.lower is None or other.upper is None:
        return figure
    return replace(figure, lower=min(figure.lower, other.lower), upper=max(figure.upper, other.upper))


def difference(one: Figure, other: Figure) -> Figure:
    """Of two groups of other patients, from their own intervals (Newcombe's square-and-add method)."""
    counts = Figure(
        n=one.n, count=one.count, fewest_patients=min(one.fewest, other.fewest), patients=one.patients
    )
    if one.estimate is None or other.estimate is None:
        return replace(
            counts, reason=one.reason if one.estimate is None else f"among the rest: {other.reason}"
        )
    gap = one.estimate - other.estimate
    if one.lower is None or one.upper is None or other.lower is None or other.upper is None:
        return replace(counts, estimate=gap, reason="too few patients for an interval")
    below = hypot(one.estimate - one.lower, other.upper - other.estimate)
    above = hypot(one.upper - one.estimate, other.estimate - other.lower)
    return replace(counts, estimate=gap, lower=gap - below, upper=gap + above)
