"""DeLong's variance of an AUROC, and his test of two AUROCs on the same patients."""

from bisect import bisect_left
from dataclasses import replace
from math import erfc, sqrt

import numpy as np

from pipeline.metrics.arrays import Flags, Indices, Numbers, around, lacking, null, onward
from pipeline.metrics.ranking import Ranking
from pipeline.tables.results import Figure, Z

_TOO_FEW = "too few patients for an interval"


def delong(truth: Flags, score: Numbers, patients: Indices | None = None) -> dict[str, Figure]:
    """`auroc_delong` and `auroc_delong_variance`. `patients` numbers each row's, where rows can share one."""
    area = variance = lacking(truth)
    if area is None or variance is None:
        area, variance = _mean(*_placements(truth, score), truth, (0, 1), patients)
    return {"auroc_delong": area, "auroc_delong_variance": variance}


def paired_delong(
    truth: Flags, score: Numbers, other: Numbers, patients: Indices | None = None
) -> dict[str, Figure]:
    """`auroc_difference` (that of `score` less that of `other`), `delong_z` and the two-sided `delong_p`."""
    names = ("auroc_difference", "delong_z", "delong_p")
    if missing := lacking(truth):
        return dict.fromkeys(names, missing)
    ours, theirs = _placements(truth, score), _placements(truth, other)
    difference, variance = _mean(ours[0] - theirs[0], ours[1] - theirs[1], truth, (-1, 1), patients)
    z = p = null(truth, variance.reason or "the difference has no variance")
    if variance.estimate and difference.estimate is not None:
        value = difference.estimate / sqrt(variance.estimate)
        z, p = (replace(variance, estimate=each) for each in (value, erfc(abs(value) / sqrt(2))))
    return dict(zip(names, (difference, z, p), strict=True))


def hanley_mcneil_variance(area: float, cases: float, controls: float) -> float:
    """The variance of an AUROC of which only the value and the counts are known."""
    among_cases, among_controls = area / (2 - area) - area**2, 2 * area**2 / (1 + area) - area**2
    spread = area * (1 - area) + (cases - 1) * among_cases + (controls - 1) * among_controls
    return spread / (cases * controls)


def cases_needed(area: float, controls_a_case: float, half_width: float) -> int:
    """The fewest cases that give an AUROC of this size a 95% interval no wider than ± `half_width`."""

    def is_enough(cases: int) -> bool:
        return Z**2 * hanley_mcneil_variance(area, cases, max(cases * controls_a_case, 1)) <= half_width**2

    return bisect_left(range(2**40), True, lo=1, key=is_enough)


def _placements(truth: Flags, score: Numbers) -> tuple[Numbers, Numbers]:
    """The share of controls below each case, and of cases above each control. A tie counts half."""
    ranking = Ranking.of(truth, score)
    cases, controls = ranking.counts()
    below, above = (
        (onward(controls) - controls / 2) / controls.sum(),
        (cases.cumsum() - cases / 2) / cases.sum(),
    )
    return below[ranking.level_of[truth]], above[ranking.level_of[~truth]]


def _mean(
    cases: Numbers, controls: Numbers, truth: Flags, within: tuple[int, int], patients: Indices | None
) -> tuple[Figure, Figure]:
    """The variance is Obuchowski's for clustered rows, which with one row a patient is DeLong's."""
    patients = np.arange(len(truth)) if patients is None else patients
    sides = (patients[truth], cases), (patients[~truth], controls)
    sizes = [int(np.count_nonzero(np.bincount(own))) for own, _ in sides]
    mean, variance = float(cases.mean()), null(truth, _TOO_FEW)
    variance = variance if min(sizes) == variance.fewest else replace(variance, fewest_patients=min(sizes))
    if min(sizes) < 2:
        return replace(variance, estimate=mean), variance
    first, second = (
        np.bincount(own, values - values.mean(), patients.max() + 1) / len(values) for own, values in sides
    )
    value = float(
        sum(size / (size - 1) * each @ each for size, each in zip(sizes, (first, second), strict=True))
        + 2 * first @ second
    )
    area = replace(around(mean, sqrt(max(value, 0)), truth, within), fewest_patients=variance.fewest_patients)
    return area, replace(variance, estimate=max(value, 0), reason=None)
