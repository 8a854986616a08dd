"""How well a score ranks cases above controls: sorted once, then judged under any weights."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context
from functools import cached_property
from math import erfc, sqrt

import numpy as np

from pipeline.metrics.arrays import Flags, Indices, Numbers, around, lacking, null, onward, ratio
from pipeline.metrics.bootstrap import Bootstrap, thinned
from pipeline.metrics.estimators import Estimator, Influence, Statistic, Units, Weights
from pipeline.tables.results import Figure, Z


@dataclass(frozen=True)
class Ranking:
    """Rows in levels of falling score. Neighbouring controls share a level, as no figure tells them apart."""

    truth: Flags
    level_of: Indices
    thresholds: Numbers
    """The lowest score of each level."""

    @classmethod
    def of(cls, truth: Flags, score: Numbers) -> "Ranking":
        order = np.argsort(score)[::-1]
        falling, level_of = score[order], np.empty(len(score), np.intp)
        is_first = np.ones(len(score), bool)
        is_first[1:] = falling[1:] != falling[:-1]
        firsts = np.flatnonzero(is_first)
        has_case = np.logical_or.reduceat(truth[order], firsts)
        starts = np.r_[firsts[:1], firsts[1:][has_case[1:] | has_case[:-1]], len(score)]
        level_of[order] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        return cls(truth, level_of, falling[starts[1:] - 1])

    @property
    def levels(self) -> int:
        return len(self.thresholds)

    @cached_property
    def bins(self) -> Indices:
        """Each row's place in a list of the levels' cases followed by their controls."""
        return self.level_of + self.levels * ~self.truth

    def counts(self, weights: Numbers | None = None) -> Numbers:
        """A row of the cases in each level, and one of the controls."""
        return np.bincount(self.bins, weights, 2 * self.levels).reshape(2, -1).astype(float)

    @cached_property
    def run_starts(self) -> Indices:
        """The levels that do not merely go on with the cases of the one before."""
        has_control = self.counts()[1] > 0
        return np.flatnonzero(np.r_[True, has_control[1:] | has_control[:-1]])

    @cached_property
    def runs(self) -> "Ranking":
        """Neighbouring cases share a level too. Only average precision tells them apart."""
        return self.joined(self.run_starts)

    def joined(self, starts: Indices) -> "Ranking":
        """With a level from each of these levels to the next."""
        ends = np.r_[starts[1:], self.levels]
        level = np.repeat(np.arange(len(starts)), ends - starts)
        return Ranking(self.truth, level[self.level_of], self.thresholds[ends - 1])

    def near(self, units: Units, *levels: int) -> "Ranking":
        """For resamples that look closely only near these levels."""
        return self.joined(thinned(self.levels, *levels)) if units.is_large else self

    def tally(self, units: Units) -> Callable[[Weights], Weights]:
        """Gives the cases and the controls in each level, a column a resample."""
        summing = units.summing(self.bins, 2 * self.levels)
        return lambda drawn: (summing @ drawn).reshape(2, self.levels, -1)


@dataclass(frozen=True)
class Auroc(Estimator):
    ranking: Ranking

    def statistic(self, units: Units) -> Statistic:
        runs = self.ranking.runs
        tally, ties = runs.tally(units), np.flatnonzero(runs.counts().all(axis=0))

        def area(drawn: Weights) -> Numbers:
            cases, controls = tally(drawn)
            above = cases.cumsum(axis=0)
            won = np.einsum("lr,lr->r", controls, above, dtype=float)
            won -= np.einsum("lr,lr->r", controls[ties], cases[ties], dtype=float) / 2
            return ratio(won, above[-1] * controls.sum(axis=0).astype(float))

        return area

    def influence(self, weights: Numbers | None = None) -> Influence:
        cases, controls = self.ranking.counts(weights)
        above, below = cases.cumsum() - cases / 2, onward(controls) - controls / 2
        area, pairs = controls @ above / (cases.sum() * controls.sum()), cases.sum() * controls.sum()
        slopes = np.r_[below - area * controls.sum(), above - area * cases.sum()] / pairs
        return np.asarray(area), slopes[self.ranking.bins]


@dataclass(frozen=True)
class Auprc(Estimator):
    """Average precision, and the same rescaled so that chance is 0 whatever the prevalence."""

    ranking: Ranking

    def statistic(self, units: Units) -> Statistic:
        ranking = self.ranking
        if units.is_large:  # far down a run of cases, precision hardly changes from one to the next
            ranking = ranking.joined(np.union1d(ranking.run_starts, thinned(ranking.levels, 0, growth=1.01)))
        tally = ranking.tally(units)
        return lambda drawn: self._areas(*tally(drawn).cumsum(axis=1, dtype=float))

    def influence(self, weights: Numbers | None = None) -> Influence:
        cases, controls = self.ranking.counts(weights)
        true, false = cases.cumsum(), controls.cumsum()
        (area, normalised), called = self._areas(true, false), np.maximum(true + false, 1)
        of_cases = true / called - area + onward(cases * false / called**2)
        slopes = np.r_[of_cases, -onward(cases * true / called**2)] / true[-1]
        prevalence = true[-1] / called[-1]
        of_prevalence = np.repeat([1 - prevalence, -prevalence], len(cases)) / called[-1]
        rescaled = (slopes - (1 - normalised) * of_prevalence) / (1 - prevalence)
        return np.array([area, normalised]), np.stack([slopes, rescaled]).take(self.ranking.bins, axis=1)

    @staticmethod
    def _areas(true: Numbers, false: Numbers) -> Numbers:
        precision = true / np.maximum(true + false, 1)
        area = ratio((np.diff(true, axis=0, prepend=0) * precision).sum(axis=0), true[-1])
        return np.stack([area, ratio(area - precision[-1], 1 - precision[-1])])


def auprc(ranking: Ranking, bootstrap: Bootstrap) -> dict[str, Figure]:
    """`auprc` and `auprc_normalised`."""
    truth, names = ranking.truth, ("auprc", "auprc_normalised")
    if missing := lacking(truth):
        return dict.fromkeys(names, missing)
    fewest = min(map(bootstrap.patients_in, (truth, ~truth)))
    estimates, draws = bootstrap.distribution(Auprc(ranking), fewest)
    return dict(zip(names, bootstrap.figures(estimates, np.minimum(draws, 1), truth), strict=True))


def operating_point(
    ranking: Ranking, bootstrap: Bootstrap, metric: str, target: float
) -> tuple[Figure, Figure]:
    """The threshold that finds most cases while `metric`, specificity or ppv, is at least `target`, and the
    sensitivity there. A score at or above the threshold is a call. Each resample chooses its own threshold.
    """
    if missing := lacking(ranking.truth):
        return missing, missing

    def best(thresholds: Numbers, true: Numbers, false: Numbers) -> Numbers:
        reached = ratio(true, true + false) if metric == "ppv" else ratio(false[-1] - false, false[-1])
        caught = np.where(reached >= target, true, 0)
        caught[np.isinf(thresholds)] = 0  # a row with no score is called at no threshold
        most = caught.max(axis=0)
        threshold = np.where(most > 0, thresholds[caught.argmax(axis=0)], np.nan)
        return np.stack([threshold, ratio(most, true[-1])])

    runs = ranking.runs
    observed = best(runs.thresholds, *runs.counts().cumsum(axis=1))
    near = runs.near(bootstrap.units, 0, int(np.count_nonzero(runs.thresholds >= observed[0])))
    tally = near.tally(bootstrap.units)
    draws = bootstrap.draws(lambda drawn: best(near.thresholds, *tally(drawn).cumsum(axis=1, dtype=float)))
    threshold, sensitivity = bootstrap.figures(observed, draws, ranking.truth)
    if threshold.estimate is None:
        threshold = replace(threshold, reason="no threshold reaches the target")
    return threshold, sensitivity


def rounded_alike(threshold: Figure, score: Numbers, is_upper: bool = False) -> Figure:
    """A threshold for printing: with the fewest digits, from two, that put every score on the same side of it.

    A score that equals it counts as above it, or as below it where it `is_upper`.
    """
    if threshold.estimate is None:
        return threshold
    sign = -1 if is_upper else 1
    exact, signed = sign * threshold.estimate, sign * score
    below, above = signed[signed < exact].max(initial=-np.inf), signed[signed >= exact].min(initial=np.inf)
    near = (
        float(Context(digits, rounding).create_decimal(repr(float(exact))))
        for digits in range(max(2, len(f"{abs(exact):.0f}")), 18)
        for rounding in (ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING)
    )
    shortest = next((rounded for rounded in near if below < rounded <= above), exact)
    return replace(threshold, estimate=sign * shortest + 0.0, lower=None, upper=None)


def threshold_for_rate(score: Numbers, rate: float, slack: float = 0) -> float:
    """The one at or above which the share of the scores that are known comes nearest to `rate`.

    The share may lie further off by `slack`, where that gives a threshold with fewer digits.
    """
    levels, counts = np.unique(score[~np.isnan(score)], return_counts=True)
    rates = counts[::-1].cumsum()[::-1] / counts.sum()
    nearest = np.abs(rates - rate).argmin()
    is_near = np.abs(rates - rates[nearest]) <= slack
    # Rounding may cross the near levels, but not the highest, since the share above that one is too far off.
    bounds = np.append(levels[~is_near], levels[is_near].max())
    return rounded_alike(Figure(float(levels[nearest])), bounds).estimate or 0


def delong(truth: Flags, score: Numbers, patients: Indices | None = None) -> dict[str, Figure]:
    """`auroc_delong` and `auroc_delong_variance`. `patients` numbers each row's, where rows can share one."""
    area, variance = _with_variance(Auroc(Ranking.of(truth, score)), truth, (0, 1), patients)
    return {"auroc_delong": area, "auroc_delong_variance": variance}


def paired_delong(
    truth: Flags, score: Numbers, other: Numbers, patients: Indices | None = None
) -> dict[str, Figure]:
    """`auroc_difference` (that of `score` less that of `other`), `delong_z` and the two-sided `delong_p`."""
    gain = Auroc(Ranking.of(truth, score)) - Auroc(Ranking.of(truth, other))
    difference, variance = _with_variance(gain, truth, (-1, 1), patients)
    z = p = null(truth, variance.reason or "the difference has no variance")
    if variance.estimate and difference.estimate is not None:
        value = difference.estimate / sqrt(variance.estimate)
        z, p = (replace(variance, estimate=statistic) for statistic in (value, erfc(abs(value) / sqrt(2))))
    return {"auroc_difference": difference, "delong_z": z, "delong_p": p}


def _with_variance(
    area: Estimator, truth: Flags, within: tuple[int, int], patients: Indices | None
) -> tuple[Figure, Figure]:
    """The variance is Obuchowski's for clustered rows, which with one row a patient is DeLong's."""
    if missing := lacking(truth):
        return missing, missing
    patients = np.arange(len(truth)) if patients is None else patients
    estimate, influence = area.influence()
    sizes = np.array([np.count_nonzero(np.bincount(patients[side])) for side in (truth, ~truth)])
    fewest = None if sizes.min() == null(truth).fewest else int(sizes.min())
    counts = replace(null(truth, "too few patients for an interval"), fewest_patients=fewest)
    if sizes.min() < 2:
        return replace(counts, estimate=float(estimate)), counts
    sums = np.stack([np.bincount(patients, influence * side) for side in (truth, ~truth)])
    variance = float((sums.sum(axis=0) ** 2).sum() + (sums**2).sum(axis=1) @ (1 / (sizes - 1)))
    figure = replace(around(float(estimate), sqrt(variance), truth, within), fewest_patients=fewest)
    return figure, replace(counts, estimate=variance, reason=None)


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
