"""Cutoffs fitted to local patients, in resamples, and how they fare on the patients left out of each."""

from dataclasses import dataclass

import numpy as np

from pipeline.metrics.arrays import Flags, Indices, Numbers, numbered
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.estimators import Weights
from pipeline.metrics.ranking import Ranking
from pipeline.study.model import make_calls


class Purest:
    """One class's threshold with the highest PPV and that with the highest NPV; of ties, the widest."""

    def __init__(self, truth: Flags, score: Numbers, bootstrap: Bootstrap) -> None:
        runs, units = Ranking.of(truth, score).runs, bootstrap.units
        ranking = runs.near(units, 0, runs.levels)
        self._tally, self._unit_of = ranking.tally(units), units.of_row
        self._score, self._order = score, np.argsort(-score)
        self._sizes = np.bincount(ranking.level_of)

    def __call__(self, weights: Weights) -> Numbers:
        """A row of confident cutoffs and one of excluding cutoffs."""
        cases, controls = self._tally(weights)
        confident = self._last_drawn(_widest_purest(cases, controls), weights, 1)
        excluding = self._last_drawn(_widest_purest(controls[::-1], cases[::-1]), weights, -1)
        return np.where(cases.any(axis=0) & controls.any(axis=0), [confident, excluding], np.nan)

    def _last_drawn(self, level: Indices, weights: Weights, direction: int) -> Numbers:
        """The score of the last patient, up to each resample's level, whom that resample holds."""
        order, resamples = self._order[::direction], np.arange(len(level))
        position = self._sizes[::direction].cumsum()[level] - 1
        while (absent := (weights[self._unit_of[order[position]], resamples] == 0) & (position > 0)).any():
            position -= absent
        return np.asarray(self._score[order[position]])


def _widest_purest(hits: Weights, misses: Weights) -> Indices:
    """The last level down to which the share of hits is highest."""
    purity = hits.cumsum(axis=0, dtype=float) / np.maximum((hits + misses).cumsum(axis=0), 1)
    return np.asarray(len(purity) - 1 - purity[::-1].argmax(axis=0))


@dataclass(frozen=True)
class Recalibration:
    """The first axis is confident calls, then exclusions; the last is the resample."""

    cutoffs: Numbers
    """By kind, class and resample. NaN where a resample lacks cases or controls."""
    calls: Numbers
    """Out-of-bag patients by kind, class, true diagnosis and resample."""
    patients: Numbers
    """Out-of-bag patients by true diagnosis and resample."""


def recalibrate(
    diagnosis: Indices, diagnoses: int, probabilities: Numbers, bootstrap: Bootstrap, resamples: int
) -> Recalibration:
    """Diagnoses are numbered, starting with the classes in the order of the probabilities' columns."""
    classes, units = probabilities.shape[1], bootstrap.units
    fits = [
        Purest(diagnosis == position, probabilities[:, position], bootstrap) for position in range(classes)
    ]
    cutoffs = bootstrap.draws(lambda drawn: np.stack([fit(drawn) for fit in fits], axis=1), resamples)
    kind_of = _kinds(diagnosis, probabilities, cutoffs)
    examples = np.unique(kind_of, return_index=True)[1]
    by_kind, by_diagnosis = units.summing(kind_of, len(examples)), units.summing(diagnosis, diagnoses)
    diagnosis, probabilities = diagnosis[examples], probabilities[examples]

    counts, patients, start = [], [], 0
    for drawn in bootstrap.blocks(resamples):
        is_out, width = (drawn == 0).astype(np.float32), drawn.shape[1]
        of_block, left_out = cutoffs[..., start : start + width], by_kind @ is_out
        kind, resample = np.nonzero(left_out)
        calls = make_calls(probabilities[kind], *of_block.transpose(0, 2, 1)[:, resample])
        cells, sizes = diagnosis[kind] * width + resample, left_out[kind, resample]
        made = [*(calls.confident == position for position in range(classes)), *calls.excluded.T]
        tallies = [np.bincount(cells[called], sizes[called], diagnoses * width) for called in made]
        counts.append(np.reshape(tallies, (2, classes, diagnoses, width)))
        patients.append(by_diagnosis @ is_out)
        start += width
    return Recalibration(
        cutoffs, *(np.concatenate(blocks, axis=-1, dtype=float) for blocks in (counts, patients))
    )


def _kinds(diagnosis: Indices, probabilities: Numbers, cutoffs: Numbers) -> Indices:
    """Numbers the rows so that those of one kind have one diagnosis, and the same calls in every resample."""
    traits, candidates = [], []
    for score, confident, excluded in zip(probabilities.T, *np.sort(cutoffs), strict=True):
        traits += [confident.searchsorted(score, "right"), excluded.searchsorted(score, "left")]
        candidates.append(np.where(traits[-2] > 0, -score, 1))
    kind_of = diagnosis
    for trait in (*traits, *np.argsort(candidates, axis=0, kind="stable")):  # the most probable class stands
        kind_of = numbered(kind_of * (trait.max() + 1) + trait)
    return kind_of
