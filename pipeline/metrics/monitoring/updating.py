"""A backtest: had the model been updated every few years, on earlier patients only, would it have done better?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Flags, Numbers
from pipeline.metrics.calibration import expit, logistic_fit, logit
from pipeline.metrics.fits import logistic
from pipeline.metrics.monitoring.periods import Row, brier_scores, mean, months, span
from pipeline.metrics.ranking import delong
from pipeline.tables.monitoring import UNCHANGED
from pipeline.tables.results import ALL, Figure

FEWEST_PATIENTS = 30
_FEWEST_CASES = 5


@dataclass(frozen=True)
class History:
    """A row a patient; a column a class, or an input."""

    times: pd.Index
    classes: Sequence[str]
    truth: Flags
    probabilities: Numbers
    inputs: Numbers


def recalibrated(history: History, earlier: Flags, later: Flags) -> Numbers | str:
    """The `later` patients' probabilities with a new intercept and slope, or why there are none.

    A class with too few cases keeps its own.
    """
    updated, changed = history.probabilities[later], False
    for column, truth in enumerate(history.truth[earlier].T):
        seen = history.probabilities[earlier, column]
        if min(truth.sum(), (~truth).sum()) < _FEWEST_CASES:
            continue
        fit = logistic_fit(truth, np.c_[np.ones(len(seen)), logit(seen)], np.zeros(len(seen)))
        if fit is not None:
            intercept, slope = fit.coefficients
            updated[:, column], changed = expit(intercept + slope * logit(updated[:, column])), True
    if not changed:
        return "the earlier patients allow no fit"
    is_exhaustive = np.allclose(history.probabilities.sum(axis=1), 1, atol=0.02)
    return updated / updated.sum(axis=1, keepdims=True) if is_exhaustive else updated


def refitted(history: History, earlier: Flags, later: Flags) -> Numbers | str:
    """A new logistic model on the same inputs. A class that it never saw gets no probability."""
    truth = history.truth[earlier]
    labels = np.where(truth.any(axis=1), truth.argmax(axis=1), len(history.classes))
    if not history.inputs.shape[1]:
        return "the model's inputs are not known"
    if np.sum(np.bincount(labels) >= _FEWEST_CASES) < 2:
        return "the earlier patients allow no fit"
    updated = np.zeros((later.sum(), len(history.classes) + 1))
    updated[:, np.unique(labels)] = logistic(history.inputs[earlier], labels, 0)(history.inputs[later])
    return updated[:, :-1]


def backtest(history: History, years: int) -> Iterator[Row]:
    """The rows of `updating`. Updates fall on 1 January, and `recent` patients are those since the last one."""
    year = months(history.times) // 12
    term = (year - year[:1]) // years
    for number in np.unique(term):
        later, first = term == number, year[0] + number * years
        period, middle = span(12 * first, 12 * year[later].max(), 12)
        predictions: dict[str, Numbers | str] = {UNCHANGED: history.probabilities[later]}
        for window, earlier in {"all": term < number, "recent": term == number - 1}.items() if number else ():
            for update in (recalibrated, refitted):
                predictions[f"{update.__name__} on {window}"] = (
                    update(history, earlier, later)
                    if earlier.sum() >= FEWEST_PATIENTS
                    else f"fewer than {FEWEST_PATIENTS} patients to learn from"
                )
        for strategy, updated in predictions.items():
            for name, metric, figure in _judged(history, later, updated):
                yield figure.row(name, metric, strategy=strategy, period=period, middle=middle)


def _judged(history: History, later: Flags, updated: Numbers | str) -> Iterator[tuple[str, str, Figure]]:
    if isinstance(updated, str):
        yield from (
            (ALL, name, Figure(n=int(later.sum()), reason=updated)) for name in ("brier", "brier_change")
        )
        return
    truth = history.truth[later]
    scores = brier_scores(truth, updated)
    yield ALL, "brier", mean(scores)
    yield ALL, "brier_change", mean(scores - brier_scores(truth, history.probabilities[later]))
    for name, flags, probability in zip(history.classes, truth.T, updated.T, strict=True):
        yield name, "auroc_delong", delong(flags, probability)["auroc_delong"]
