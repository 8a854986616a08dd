"""A risk-adjusted CUSUM that allows for the season: finds lasting changes in observed against expected.

At the end of each week, a patient is expected to be like the hospital's other patients in the same band of the score.
Observed less expected is summed from every possible week of change onwards. What a season could explain is taken out
of each sum by a ridge regression. In the first year that is any smooth swing of a usual size, and later it is what
the same season showed before. The likelihood ratios of the sums are added up as in `changes`.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.metrics.arrays import Indices, Numbers, onward
from pipeline.metrics.calibration import logit
from pipeline.metrics.monitoring.changes import MEMORY_DAYS, PAUSE_DAYS, YEAR, Change, start_weights

# Sizes are log odds ratios for values of 0 and 1, and SDs for standardised values.
_SIZES = np.array([0.35, 0.7, 1.4, -0.35, -0.7, -1.4])[:, None]
"""The changes that are sought. One of under half the smallest never raises an alarm, however many patients show it."""
_PRIOR = np.array([0.05, 0.15, 0.05, 0.15, 0.55, 0.05])[:, None]
"""A halving gets most, since fewer outcomes give less evidence than more do."""
_SEASONS = 0.16 / np.arange(1, 5) ** 1.5
"""The usual size of a swing that comes once, twice, three and four times a year."""
_WOBBLE = 0.07
"""By how much one week differs from the next, beyond chance."""
_SLACK = 2
"""In simulation, a sum of 1/r is reached under r/2 times a year, so the threshold is that much lower."""
_REMEMBERED = 260
"""Of the weeks that have patients. It keeps the time that a search takes in proportion to their number."""


def score_bands(scores: Numbers, are_risks: bool) -> Indices:
    """Under half an SD wide. The width is a power of two, so that further patients seldom move an edge."""
    scores = logit(scores) if are_risks else scores
    low, high = np.quantile(scores, [0.02, 0.98])
    width = 2 ** np.floor(np.log2((high - low or np.ptp(scores) or 1) / 8))
    edges = np.clip(np.floor(scores / width), np.floor(low / width) - 4, np.floor(high / width) + 4)
    return np.asarray(edges - edges.min(), np.intp)


def shifts(
    values: Numbers,
    bands: Indices,
    followed: Numbers,
    unfilled: Numbers,
    days: Numbers,
    rate: float,
    step: int = 7,
) -> Iterator[Change]:
    """About `rate` of them a year are false, at most. After each, the stream starts afresh.

    A patient counts as the share `followed` of one, and `unfilled` is the share of their look-back that the data lack.
    A "week" has `step` days.
    """
    weeks, firsts, week_of = np.unique((days + 3) // step, return_index=True, return_inverse=True)
    lasts, width = np.r_[firsts[1:], len(days)] - 1, bands.max() + 1
    powers = (followed, values, values**2, values**3)
    sums = np.stack([np.bincount(week_of * width + bands, power, len(weeks) * width) for power in powers])
    by_band = sums.reshape(len(powers), len(weeks), width).astype(float)
    ends = step * (weeks + 1.0)
    angles = np.outer(2 * np.pi * ends / YEAR, np.arange(1, len(_SEASONS) + 1))
    filling = _filling_error(values, bands, unfilled) * unfilled[firsts]
    design = np.c_[np.ones(len(weeks)), _SEASONS * np.sin(angles), _SEASONS * np.cos(angles), filling]
    weights, start, silent_until = start_weights(ends), 0, -np.inf
    # More patients may still join the last week.
    is_unfinished = len(weeks) > 1 and weeks[-1] - weeks[-2] == 1
    for week in range(1, len(weeks) - is_unfinished):
        first = max(start, week + 1 - _REMEMBERED)
        if week == first or days[lasts[week]] < silent_until:
            continue
        evidence = _log_ratios(by_band[:, first : week + 1], design[first : week + 1])
        later = slice(first + 1, week + 1)
        ratios = _PRIOR * np.exp(np.minimum(evidence - (ends[week] - ends[later]) / MEMORY_DAYS, 500))
        if (ratios @ weights[later]).sum() >= 1 / (_SLACK * rate):
            best = (ratios @ weights[later]).argmax()
            direction = "higher" if _SIZES[best] > 0 else "lower"
            yield Change.likeliest(firsts[later], evidence[best], int(lasts[week]), direction)
            start, silent_until = week + 1, days[lasts[week]] + PAUSE_DAYS


def excess(cases: Sequence[int], risks: Sequence[Numbers]) -> float:
    """By how many standard errors observed over expected is higher in the second of two groups than in the first."""
    if not (sum(cases) and all(risk.any() for risk in risks)):
        return 0
    totals = np.array([risk.sum() for risk in risks])
    common = (np.minimum(risk * sum(cases) / totals.sum(), 0.99) for risk in risks)
    return float(np.diff(cases / totals)[0] / np.sqrt([risk @ (1 - risk) for risk in common] @ totals**-2))


def _filling_error(values: Numbers, bands: Indices, unfilled: Numbers) -> float:
    """How large an error an empty look-back may cause: what the early patients' lower scores amount to."""
    early = unfilled > 0.1
    values, bands, unfilled = values[early], bands[early], unfilled[early]
    if len(values) < 2 or not (np.ptp(values) and np.ptp(bands) and np.ptp(unfilled)):
        return 0.3
    log_odds_a_band = np.cov(values, bands)[0, 1] / values.var() / bands.var()
    return min(abs(float(log_odds_a_band * np.cov(bands, unfilled)[0, 1] / unfilled.var())), 1)


def _log_ratios(sums: Numbers, design: Numbers) -> Numbers:
    """A row for each size of change, and a column for each week but the first as its beginning.

    `sums` has the patients and the first three powers of their values, by week and band.
    """
    totals = sums.sum(axis=1)
    patients = totals[0]
    mean, square, cube = totals[1:] / np.maximum(patients, 1e-9)
    variance = np.maximum(square - mean**2, 0) * patients / np.maximum(patients - 1, 1)
    if patients @ variance < 1e-9:
        return np.zeros((len(_SIZES), len(design) - 1))
    information = sums[0] @ variance
    trust = 1 / (1 + _WOBBLE**2 * information)
    excess, information = trust * (sums[1].sum(axis=1) - sums[0] @ mean), trust * information

    # The design is scaled so that every coefficient but the intercept has a standard normal prior.
    weighted = design * information[:, None]
    covariance = np.linalg.inv(design.T @ weighted + np.diag(np.arange(design.shape[1]) > 0))
    overlap = onward(weighted)[1:]
    explained = overlap @ covariance
    cusum = onward(excess)[1:] - explained @ (design.T @ excess)
    cusum_variance = overlap[:, 0] - (explained * overlap).sum(axis=1)

    # A sum of few rare outcomes is skewed, so its cumulants are taken to be those of a scaled Poisson count.
    skew = patients @ (cube - 3 * mean * square + 2 * mean**3) / (patients @ variance)
    tilt = _SIZES * np.clip(skew * (1 - 2 * overlap[:, 0] / information.sum()), -3, 3)
    tilt = np.where(np.abs(tilt) < 1e-3, 1e-3, tilt)
    return np.asarray(_SIZES * cusum - cusum_variance * _SIZES**2 * (np.expm1(tilt) - tilt) / tilt**2)
