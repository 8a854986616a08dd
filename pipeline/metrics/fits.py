"""Models fitted on local data. Inputs may hold NaN; labels are class numbers from 0, or flags."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.cores import in_parallel, one_thread, pieces
from pipeline.metrics.arrays import Flags, Indices, Numbers, numbered

Labels = NDArray[Any]
Predict = Callable[[Numbers], Numbers]
"""From inputs to probabilities, a column for each class that the fit saw, in their order."""
Fit = Callable[[Numbers, Labels, int, Numbers | None], Predict]
"""Takes the inputs, the labels, a seed, and each row's weight."""

FOLDS = 5
MOST_PATIENTS, MOST_ROWS = 20_000, 100_000
"""A local model learns from about so many at most."""
BOUNDED_METHOD = (
    f"Beyond {MOST_PATIENTS:,} patients or {MOST_ROWS:,} samples, they learn from a random choice of that many, which "
    "favours rare outcomes and is weighted back. Every sample is still scored."
)
"""For the report's methods."""


class Columns:
    """Inputs that become a matrix only some rows at a time, since all of them can take gigabytes."""

    def __init__(self, columns: Iterable[Numbers]) -> None:
        """Of many rows it keeps seven digits, which is all that the boosted trees read."""
        with np.errstate(over="ignore"):
            self._columns = [
                column.astype(np.float32) if len(column) > MOST_ROWS else column for column in columns
            ]

    def __getitem__(self, rows: Indices | slice) -> Numbers:
        """A number that is too large for the trees counts as missing."""
        matrix = np.array([column[rows] for column in self._columns], float).T
        matrix[np.abs(matrix) >= np.finfo(np.float32).max] = np.nan
        return matrix


def logistic(inputs: Numbers, labels: Labels, seed: int, weights: Numbers | None = None) -> Predict:
    """Ridge regression on standardised inputs, whose long tails arcsinh draws in. Medians fill the gaps."""
    from sklearn.linear_model import LogisticRegression

    medians = np.nanmedian(np.where(np.isnan(inputs).all(axis=0), 0, inputs), axis=0)

    def filled(values: Numbers) -> Numbers:
        return np.arcsinh(np.where(np.isnan(values), medians, values))

    seen = filled(inputs)
    mean, spread = seen.mean(axis=0), np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), 1)
    model = LogisticRegression(solver="newton-cholesky", random_state=seed)
    with one_thread:  # importing scikit-learn has loaded further libraries
        model.fit((seen - mean) / spread, labels, weights)
    return lambda values: np.asarray(model.predict_proba((filled(values) - mean) / spread))


def boosted(inputs: Numbers, labels: Labels, seed: int, weights: Numbers | None = None) -> Predict:
    """Forty trees of depth three for each class, untuned."""
    import xgboost

    classes, numbers = np.unique(labels, return_inverse=True)
    settings: dict[str, Any] = {"max_depth": 3, "eta": 0.2, "max_bin": 32, "seed": seed, "nthread": 1}
    many = {"objective": "multi:softprob", "num_class": len(classes)}
    settings |= many if len(classes) > 2 else {"objective": "binary:logistic"}
    booster = xgboost.train(settings, xgboost.DMatrix(inputs, numbers, weight=weights, nthread=1), 40)

    def predict(values: Numbers) -> Numbers:
        predicted = np.asarray(booster.inplace_predict(values), float)
        return predicted if predicted.ndim == 2 else np.c_[1 - predicted, predicted]

    return predict


FITS: dict[str, Fit] = {"logistic": logistic, "boosted": boosted}


def cross_validated(
    fit: Fit, inputs: Numbers | Columns, labels: Labels, seed: int, patients: ArrayLike | None = None
) -> Numbers | None:
    """Each row's probabilities, a column for each distinct label, from a fit that never saw its patient.

    None unless there are two classes or more, and every fold leaves some of each to learn from.
    """
    labels = numbered(labels.astype(np.intp))
    patient_of = np.arange(len(labels)) if patients is None else numbered(patients)
    if (classes := int(labels.max(initial=0)) + 1) < 2:
        return None
    fold_of, (chosen, weights) = folds(labels, seed, patient_of), bounded(labels, seed, patient_of)
    learned = {fold: fold_of[chosen] != fold for fold in np.flatnonzero(np.bincount(fold_of))}
    if any(len(np.unique(labels[chosen[rows]])) < classes for rows in learned.values()):
        return None
    seen, probabilities = inputs[chosen], np.empty((len(labels), classes))

    def fitted(rows: Flags) -> Predict:
        return fit(seen[rows], labels[chosen[rows]], seed, None if weights is None else weights[rows])

    def predict(rows: slice) -> None:
        for fold, model in zip(learned, models, strict=True):
            if len(held := rows.start + np.flatnonzero(fold_of[rows] == fold)):
                probabilities[held] = model(inputs[held])

    models = in_parallel(fitted, learned.values())
    in_parallel(predict, pieces(len(labels)))
    return probabilities


def bounded(labels: Indices, seed: int, patient_of: Indices) -> tuple[Indices, Numbers | None]:
    """The rows to learn from and, unless those are all, the weights by which they stand for all.

    Whole patients are chosen. Each class gets an equal part of the limit, and leaves to the others what it cannot fill.
    """
    costs = np.bincount(patient_of) / MOST_ROWS
    costs = costs if costs.mean() > 1 / MOST_PATIENTS else np.full(len(costs), 1 / MOST_PATIENTS)
    if len(costs) <= MOST_PATIENTS and len(labels) <= MOST_ROWS:
        return np.arange(len(labels)), None
    highest, left, weights = _highest(labels, patient_of), 1.0, np.zeros(len(costs))
    shuffled = np.random.default_rng([seed, 2]).permutation(len(costs))
    members = [shuffled[highest[shuffled] == label] for label in np.unique(highest)]
    for done, of_class in enumerate(sorted(members, key=lambda of_class: costs[of_class].sum())):
        affordable = int(costs[of_class].cumsum().searchsorted(left / (len(members) - done)))
        taken = of_class[: max(affordable, 4 * FOLDS)]
        weights[taken], left = len(of_class) / len(taken), left - costs[taken].sum()
    chosen = np.flatnonzero(weights[patient_of])
    return chosen, weights[patient_of[chosen]]


def folds(labels: Indices, seed: int, patient_of: Indices) -> Indices:
    """Each row's fold. Patients are dealt out in turn, class by class, by the highest label of their rows."""
    highest = _highest(labels, patient_of)
    order = np.lexsort((np.random.default_rng(seed).random(len(highest)), highest))
    return (np.argsort(order) % FOLDS)[patient_of]


def _highest(labels: Indices, patient_of: Indices) -> Indices:
    highest = np.zeros(patient_of.max() + 1, np.intp)
    np.maximum.at(highest, patient_of, labels)
    return highest
