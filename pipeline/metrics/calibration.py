"""Whether probabilities mean what they say."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeline.cores import pieces
from pipeline.metrics.arrays import Flags, Numbers, around, lacking, null
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.estimators import Estimator, Total
from pipeline.metrics.intervals import of_ratio
from pipeline.tables.results import Figure

_EDGE = 1e-12
_MANY_ROWS, _STRIDE = 20_000, 17


def logit(probability: Numbers) -> Numbers:
    inside = np.clip(probability, _EDGE, 1 - _EDGE)
    return np.log(inside) - np.log1p(-inside)


def expit(log_odds: Numbers) -> Numbers:
    return np.exp(-np.logaddexp(0, -log_odds))


def brier(truth: Flags, probability: Numbers, bootstrap: Bootstrap) -> Figure:
    if not len(truth):
        return null(truth, "no patients")
    return bootstrap.rate((probability - truth) ** 2, np.ones(len(truth)), truth)


def observed_expected(
    truth: Flags,
    probability: Numbers,
    bootstrap: Bootstrap,
    controls: Flags | None = None,
    weighted: Callable[[Estimator], Estimator] = lambda cases: cases,
) -> Figure:
    """How many times as many cases there are as the probabilities add up to. With no case that is 0, with no interval.

    With censoring, the cases are `weighted`, and not all other rows are `controls`.
    """
    if not probability.any():
        return null(truth, "nothing to divide by" if len(truth) else "no patients")
    figure = bootstrap.figure(weighted(Total(truth)) / Total(probability), truth, of_ratio, controls)
    return figure if truth.any() else replace(figure, lower=None, upper=None, reason="no cases")


class Fit(NamedTuple):
    coefficients: Numbers
    covariance: Numbers


def calibration(
    truth: Flags, probability: Numbers, bootstrap: Bootstrap | None = None, weights: Numbers | None = None
) -> dict[str, Figure]:
    """`calibration_slope` and `calibration_intercept`, with Wald intervals."""
    if missing := lacking(truth):
        return {"calibration_slope": missing, "calibration_intercept": missing}

    def last_coefficient(design: Numbers, offset: Numbers) -> Figure:
        if (fit := fitted(truth, design, offset, bootstrap, weights)) is None:
            return null(truth, "the logistic fit does not converge")
        figure = around(fit.coefficients[-1], np.sqrt(fit.covariance[-1, -1]), truth)
        return bootstrap.of_patients(figure, truth, ~truth) if bootstrap else figure

    log_odds, ones = logit(probability), np.ones(len(truth))
    cases, controls = log_odds[truth], log_odds[~truth]
    slope = null(truth, "the probabilities of cases and controls do not overlap")
    if cases.min() < controls.max() and controls.min() < cases.max():
        slope = last_coefficient(np.c_[ones, log_odds], 0 * ones)
    return {"calibration_slope": slope, "calibration_intercept": last_coefficient(ones[:, None], log_odds)}


def fitted(
    truth: Flags,
    design: Numbers,
    offset: Numbers,
    bootstrap: Bootstrap | None,
    weights: Numbers | None = None,
) -> Fit | None:
    """Where rows are weighted, or patients have several, the covariance allows for that (a sandwich estimate)."""
    weights = np.ones(len(truth)) if weights is None else weights
    coefficients = logistic_fit(truth, design, offset, weights)
    if coefficients is None:
        return None
    at = _Likelihood.at(coefficients, truth, design, offset, weights)
    covariance = np.linalg.inv(at.information)
    if bootstrap and (bootstrap.patients < len(truth) or (weights != 1).any()):
        scores = np.stack([bootstrap.by_patient(column * at.residuals) for column in design.T])
        covariance = covariance @ scores @ scores.T @ covariance
    return Fit(coefficients, np.asarray(covariance, float)) if (covariance.diagonal() > 0).all() else None


def logistic_fit(
    truth: Flags, design: Numbers, offset: Numbers, weights: Numbers | float = 1
) -> Numbers | None:
    """Maximum-likelihood coefficients, or None where there are none.

    Newton's method by hand: importing statsmodels takes longer than every analysis of a run together.
    """
    data = truth, design, offset, np.broadcast_to(np.asarray(weights, float), len(truth))
    if len(truth) > _MANY_ROWS:  # starting from the fit to a few of the rows saves most of the steps
        start = logistic_fit(*(each[::_STRIDE].copy() for each in data))  # type: ignore[arg-type]
        if start is not None and (found := _climbed(start, *data)) is not None:
            return found
    return _climbed(np.zeros(design.shape[1]), *data)


def _climbed(
    start: Numbers, truth: Flags, design: Numbers, offset: Numbers, weights: Numbers
) -> Numbers | None:
    coefficients, now = start, _Likelihood.at(start, truth, design, offset, weights)
    for _ in range(100):
        try:
            step = np.linalg.solve(now.information, now.gradient)
        except np.linalg.LinAlgError:
            return None
        if np.abs(step).max() < 1e-8:
            return np.asarray(coefficients + step)
        step, most = step * min(1, 5 / np.abs(step).max()), now.loss * (1 + 1e-12)
        while (now := _Likelihood.at(coefficients + step, truth, design, offset, weights)).loss > most:
            step /= 2
        coefficients = coefficients + step
    return None


class _Likelihood(NamedTuple):
    loss: float
    gradient: Numbers
    information: Numbers
    residuals: Numbers
    """Weighted."""

    @classmethod
    def at(
        cls, coefficients: Numbers, truth: Flags, design: Numbers, offset: Numbers, weights: Numbers
    ) -> "_Likelihood":
        """In pieces that stay in the processor's cache."""
        terms, residuals = len(coefficients), np.empty(len(truth))
        loss, gradient, information = 0.0, np.zeros(terms), np.zeros((terms, terms))
        for rows in pieces(len(truth), 2**13):
            columns, own = np.ascontiguousarray(design[rows].T), weights[rows]
            log_odds = np.dot(coefficients, columns) + offset[rows]
            lesser_odds = np.exp(-np.abs(log_odds))
            risks = np.exp(np.minimum(log_odds, 0)) / (1 + lesser_odds)
            loss += float(own @ (np.maximum(log_odds, 0) - truth[rows] * log_odds + np.log1p(lesser_odds)))
            residuals[rows] = own * (truth[rows] - risks)
            gradient += columns @ residuals[rows]
            information += (columns * (own * risks * (1 - risks))) @ columns.T
        return cls(loss, gradient, information, residuals)
