"""How much a figure varies from one sample of patients to the next.

Seeded resamples are held as how often each patient is drawn, so that a statistic is a matrix product.

A large sample with enough cases and controls needs none. The influence function says how much an estimate changes with
the weight of each row, also by way of the censoring weights. Summed by patient, its variance and skewness give the
distribution that the resamples would have. The groups of a large sample count as large too.

Where a large sample is resampled, whole lots of patients are drawn, with two shortcuts. The curve of censoring is not
estimated again: its effect is added to first order. And only thresholds near the chosen one, or for new cutoffs near
either end, are all tried. Further away, each is 4% further off in rank than the last (`thinned`). The median and the
average precision are thinned alike, the latter in steps of 1%.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from pipeline.metrics.arrays import Flags, Indices, Numbers, null, numbered
from pipeline.metrics.estimators import Estimator, Statistic, Total, Units, Weights
from pipeline.metrics.intervals import Interval, middle, of_share
from pipeline.tables.results import Figure

LARGE_PATIENTS, LARGE_ROWS = 5_000, 50_000
"""A sample with more of either is large."""
ENOUGH_PATIENTS = 200
"""With so many cases and so many controls, a figure of a large sample takes no resamples."""
LOTS = 1_000
"""Where a large sample is resampled, its patients are dealt into so many lots, and lots are drawn."""
LARGE_METHOD = (
    f"With over {LARGE_PATIENTS:,} patients or {LARGE_ROWS:,} samples, a figure that rests on at least "
    f"{ENOUGH_PATIENTS} patients with the outcome and {ENOUGH_PATIENTS} without takes its standard error from each "
    "patient's influence on it, and not from resamples. The other figures of such a cohort resample "
    f"{LOTS:,} random lots of patients."
)
"""For the report's methods."""
_BLOCK_CELLS, _BLOCK_WIDTH = 2**20, 256
_KEPT_BYTES = 2**27
_FEW_LEVELS = 400
_NORMAL_QUANTILES = ndtri((np.arange(4000) + 0.5) / 4000)


class Bootstrap:
    """Resamples of `rows` rows. Where `clusters` names each row's patient, patients are drawn, not rows.

    Statistics that share one are judged on the same resamples, which are drawn once if they fit in 128 MB.
    `is_large` is given for rows that are a part of a large sample.
    """

    def __init__(
        self, rows: int, resamples: int, seed: int, clusters: ArrayLike | None = None, is_large: bool = False
    ) -> None:
        self.resamples, self.seed = resamples, seed
        self.patient_of = np.arange(rows) if clusters is None else numbered(clusters)
        self.patients = int(self.patient_of.max(initial=-1)) + 1
        self.repeats_patients = self.patients < rows
        self.is_large = is_large or self.patients > LARGE_PATIENTS or rows > LARGE_ROWS
        self._patients = Units(self.patient_of, self.patients, self.is_large)
        self._width = _BLOCK_WIDTH if self.is_large else min(_BLOCK_WIDTH, 1 + _BLOCK_CELLS // max(rows, 1))

    @cached_property
    def units(self) -> Units:
        """What a resample draws: patients, or lots of them."""
        if not self.is_large or self.patients <= LOTS:
            return self._patients
        lot_of = np.random.default_rng([self.seed, 1]).permutation(self.patients) % LOTS
        return Units(lot_of[self.patient_of], LOTS, is_large=True)

    def draws(self, statistic: Statistic, resamples: int | None = None) -> Numbers:
        """The statistic in each resample, or in this many of the same sequence."""
        return np.concatenate([statistic(drawn) for drawn in self.blocks(resamples)], axis=-1)

    def blocks(self, resamples: int | None = None) -> Iterator[Weights]:
        """The resamples, some at a time."""
        resamples, units = resamples or self.resamples, self.units.count
        draw = _kept_blocks if units * resamples <= _KEPT_BYTES else _blocks
        return (block.astype(np.float32) for block in draw(units, resamples, self.seed, self._width))

    def distribution(self, estimator: Estimator, fewest: int) -> tuple[Numbers, Numbers]:
        """The estimate, and along the last axis values that are spread as its resamples are.

        `fewest` are the patients with the outcome or those without, whichever are fewer.
        """
        if not self.is_large:
            statistic = estimator.statistic(self.units)
            return statistic(np.ones((self.units.count, 1), np.float32))[..., 0], self.draws(statistic)
        estimate, slopes = estimator.influence()
        if fewest < ENOUGH_PATIENTS:
            return estimate, self.draws(estimator.statistic(self.units))
        errors = [_errors(self.by_patient(influence)) for influence in np.atleast_2d(slopes)]
        return estimate, estimate[..., None] + np.reshape(errors, (*estimate.shape, -1))

    def share(self, part: Flags, among: Flags) -> Figure:
        """The rows that are in the `part`, of those `among`."""
        figure = self.proportion(Total(part & among) / Total(among), part & among, ~part & among)
        return replace(figure, is_share=True)

    def proportion(self, estimator: Estimator, part: Flags, rest: Flags) -> Figure:
        """A share of the rows that are in the `part` or the `rest`, which `estimator` may weigh."""
        counts = Figure(n=int(np.count_nonzero(part | rest)), count=int(np.count_nonzero(part)))
        counts = self.of_patients(counts, part, rest)
        estimate, draws = self.distribution(estimator, counts.fewest)
        if not np.isfinite(estimate):
            return replace(counts, reason="not defined for these patients")
        lower, upper = of_share(float(estimate), draws[np.isfinite(draws)], self.patients_in(part | rest))
        return replace(counts, estimate=float(estimate), lower=lower, upper=upper)

    def figures(self, estimates: Numbers, draws: Numbers, truth: Flags) -> list[Figure]:
        """Several estimates, each with the middle 95% of its row of draws."""
        pairs = zip(estimates, draws, strict=True)
        return [self.of_patients(percentile(*pair, truth), truth, ~truth) for pair in pairs]

    def of_patients(self, figure: Figure, *groups: Flags) -> Figure:
        """With the number of patients in the smallest of these groups of rows, and in all of them."""
        fewest = min(map(self.patients_in, groups))
        if self.repeats_patients:
            figure = replace(figure, patients=self.patients_in(np.logical_or.reduce(groups)))
        return figure if fewest == figure.fewest else replace(figure, fewest_patients=fewest)

    def patients_in(self, rows: Flags) -> int:
        if not self.repeats_patients:
            return int(np.count_nonzero(rows))
        is_seen = np.zeros(self.patients, bool)
        is_seen[self.patient_of[rows]] = True
        return int(np.count_nonzero(is_seen))

    def by_patient(self, values: ArrayLike) -> Numbers:
        return self._patients.sums(values)


def _blocks(units: int, resamples: int, seed: int, width: int) -> Iterator[NDArray[np.uint8]]:
    """How often each unit is drawn, with a column for each of `width` resamples at a time."""
    generator = np.random.default_rng(seed)
    for start in range(0, resamples, width):
        drawn = generator.integers(units, size=(min(width, resamples - start), units))
        cells = drawn * len(drawn) + np.arange(len(drawn))[:, None]
        yield np.bincount(cells.ravel(), minlength=drawn.size).reshape(units, len(drawn)).astype(np.uint8)


@lru_cache(maxsize=4)
def _kept_blocks(*settings: int) -> list[NDArray[np.uint8]]:
    """The figures of one sample share these, and so do all samples of as many patients or lots."""
    return list(_blocks(*settings))


def _errors(influences: Numbers) -> Numbers:
    """Quantiles of the sum of resampled influences, from its variance and skewness (Cornish and Fisher)."""
    centred = influences - influences.mean()
    squares, normal = centred * centred, _NORMAL_QUANTILES
    if not (variance := squares.sum()) > 0:
        return 0 * normal
    skewed = normal + (squares @ centred) / variance**1.5 * (normal**2 - 1) / 6
    return np.asarray(skewed * (variance**0.5 / skewed.std()))


def thinned(levels: int, *centres: int, growth: float = 1.04) -> Indices:
    """The levels that the resamples of a large sample tell apart, in order, and with the first of all.

    Of many, they are all those near the centres, and further out ever fewer: the distance grows by a factor each time.
    """
    if levels <= _FEW_LEVELS:
        return np.arange(levels)
    distances = np.unique((growth ** np.arange(np.log(levels + 1) / np.log(growth) + 1)).astype(np.intp)) - 1
    kept = np.add.outer(centres, np.r_[-distances, distances]).ravel()
    return np.unique(np.r_[0, kept[(kept > 0) & (kept < levels)]])


def percentile(
    estimate: float, draws: Numbers, truth: Flags, interval: Interval = middle, patients: int = 0
) -> Figure:
    """An estimate with the middle 95% of the resamples that define it, or with another interval of them."""
    figure, defined = null(truth, "not defined for these patients"), draws[np.isfinite(draws)]
    if not np.isfinite(estimate):
        return figure
    if not len(defined) or 1 in (figure.count, figure.rest):
        return replace(figure, estimate=float(estimate), reason="too few patients for an interval")
    lower, upper = interval(float(estimate), defined, patients)
    return Figure(float(estimate), lower, upper, figure.n, figure.count)
