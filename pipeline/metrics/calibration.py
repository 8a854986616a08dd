"""Whether probabilities mean what they say."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipeline.cores import pieces
from pipeline.metrics.arrays import Flags, Numbers, around, lacking, null
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.estimators import Estimator, Total
from pipeline.metrics.intervals import of_ratio, student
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


_KNOTS = {3: (0.1, 0.5, 0.9), 4: (0.05, 0.35, 0.65, 0.95), 5: (0.05, 0.275, 0.5, 0.725, 0.95)}
"""Harrell's quantiles, by the number of knots."""
_DRAWS, _MOST_RISKS = 400, 2000


@dataclass(frozen=True)
class Smooth:
    knots: Numbers
    fit: Fit
    patients: int
    """The cases or the controls, whichever are fewer."""

    @classmethod
    def of(
        cls, truth: Flags, risk: Numbers, weights: Numbers, bootstrap: Bootstrap, patients: int
    ) -> "Smooth | None":
        """More cases allow more knots. With few distinct risks, or a fit that fails, it is a straight line."""
        log_odds, most = logit(risk), 3 if patients < 100 else 4 if patients < 500 else 5
        for knots in (
            *(np.unique(np.quantile(log_odds, _KNOTS[each])) for each in range(most, 2, -1)),
            np.empty(0),
        ):
            if fit := fitted(truth, _basis(log_odds, knots), np.zeros(len(risk)), bootstrap, weights):
                return cls(knots, fit, patients)
        return None

    def at(self, risks: Numbers) -> Numbers:
        """A row of observed risks, and one for each bound of their 95% band."""
        basis = _basis(logit(risks), self.knots)
        error = np.sqrt(np.einsum("ij,jk,ik->i", basis, self.fit.covariance, basis))
        return expit(
            basis @ self.fit.coefficients + np.array([[0], [-1], [1]]) * student(self.patients) * error
        )

    def mean_error(self, risk: Numbers, seed: int) -> tuple[float, float, float]:
        """The mean distance of the curve from the diagonal (the ICI), and bounds for it.

        Chance alone gives a curve some distance, so a plain interval would never reach 0. The bounds add and take away
        the mean distance of the curve from itself that chance exceeds one time in twenty.
        """
        estimate = float(np.abs(self.at(risk)[0] - risk).mean())
        some = np.quantile(risk, (np.arange(_MOST_RISKS) + 0.5) / _MOST_RISKS)
        basis, random = _basis(logit(some), self.knots), np.random.default_rng(seed)
        drawn = random.multivariate_normal(
            self.fit.coefficients, self.fit.covariance, _DRAWS, check_valid="ignore"
        )
        noise = float(np.quantile(np.abs(expit(drawn @ basis.T) - self.at(some)[0]).mean(axis=1), 0.95))
        return estimate, max(estimate - noise, 0), min(estimate + noise, 1)


def _basis(values: Numbers, knots: Numbers) -> Numbers:
    """Cubic between the knots, and straight beyond the outer ones."""

    def cubed(knot: float) -> Numbers:
        return np.asarray(
            (np.maximum(values - knot, 0) ** 3 - np.maximum(values - knots[-1], 0) ** 3) / (knots[-1] - knot)
        )

    bends = ((cubed(each) - cubed(knots[-2])) / (knots[-1] - knots[0]) for each in knots[:-2])
    return np.column_stack([np.ones(len(values)), values, *bends])
