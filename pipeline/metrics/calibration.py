"""Whether probabilities mean what they say."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.cores import one_thread
from pipeline.metrics.arrays import Flags, Numbers, around, lacking, null
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.intervals import student
from pipeline.tables.results import Figure

_EDGE = 1e-12
_MANY_ROWS, _BINS_IN_AN_SD = 20_000, 2000
_METHODS: tuple[dict[str, Any], ...] = (
    {"method": "IRLS", "tol": 1e-10, "maxiter": 30},
    {"method": "minimize", "min_method": "trust-exact", "max_start_irls": 0, "disp": False, "gtol": 1e-9},
)
"""The first is quick, and the second does not overshoot where risks are close to 0 or 1."""


def logit(probability: Numbers) -> Numbers:
    inside = np.clip(probability, _EDGE, 1 - _EDGE)
    return np.log(inside) - np.log1p(-inside)


def expit(log_odds: Numbers) -> Numbers:
    return np.exp(-np.logaddexp(0, -log_odds))


class Fit(NamedTuple):
    coefficients: Numbers
    """The intercept first."""
    covariance: Numbers

    def risks(self, predictors: Numbers) -> Numbers:
        return expit(_design(predictors) @ self.coefficients)

    def figures(self, truth: Flags) -> list[Figure]:
        """The coefficients, with Wald's intervals."""
        errors = np.sqrt(self.covariance.diagonal())
        return [around(value, error, truth) for value, error in zip(self.coefficients, errors, strict=True)]


def _design(predictors: Numbers) -> Numbers:
    return np.column_stack([np.ones(len(predictors)), predictors])


def calibration(
    truth: Flags, probability: Numbers, bootstrap: Bootstrap | None = None, weights: Numbers | float = 1
) -> dict[str, Figure]:
    """`calibration_slope` and `calibration_intercept`."""
    if missing := lacking(truth):
        return {"calibration_slope": missing, "calibration_intercept": missing}

    def last_coefficient(predictors: Numbers, offset: Numbers | float) -> Figure:
        if (fit := logistic_fit(truth, predictors, weights, bootstrap, offset)) is None:
            return null(truth, "the logistic fit does not converge")
        return fit.figures(truth)[-1]

    log_odds, none = logit(probability), np.empty((len(truth), 0))
    cases, controls = log_odds[truth], log_odds[~truth]
    slope = null(truth, "the probabilities of cases and controls do not overlap")
    if cases.min() < controls.max() and controls.min() < cases.max():
        slope = last_coefficient(log_odds, 0)
    return {"calibration_slope": slope, "calibration_intercept": last_coefficient(none, log_odds)}


def logistic_fit(
    truth: Flags,
    predictors: Numbers,
    weights: Numbers | float = 1,
    bootstrap: Bootstrap | None = None,
    offset: Numbers | float = 0,
) -> Fit | None:
    """With an intercept, or None where the likelihood has no maximum. The predictors are smooth functions of one score.

    Given the `bootstrap`, the covariance allows for weights and for patients with several rows (a sandwich estimate).
    """
    design, weights, offset = _design(predictors), weights * np.ones(len(truth)), offset * np.ones(len(truth))
    kept = slice(None) if weights.all() else weights > 0
    fit = _likeliest(*_merged(truth[kept], design[kept], offset[kept], weights[kept]))
    if fit and bootstrap and (bootstrap.repeats_patients or (weights != 1).any()):
        residuals = weights * (truth - expit(design @ fit.coefficients + offset))
        scores = np.stack([bootstrap.by_patient(column * residuals) for column in design.T])
        fit = fit._replace(covariance=fit.covariance @ scores @ scores.T @ fit.covariance)
    return fit if fit and (fit.covariance.diagonal() > 0).all() else None


def _likeliest(outcome: Numbers, design: Numbers, offset: Numbers, weights: Numbers) -> Fit | None:
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    if not 0 < outcome.sum() < len(outcome) or np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    model = GLM(outcome, design, Binomial(), offset, var_weights=weights)
    starts = np.zeros((2, design.shape[1]))
    starts[1, 0] = -np.median(offset)  # for risks that are all close to 0 or to 1
    with one_thread, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for start, method in product(starts, _METHODS):
            with suppress(ValueError, np.linalg.LinAlgError):
                coefficients = model.fit(start, **method).params
                covariance = np.linalg.inv(-model.hessian(coefficients, scale=1, observed=False))
                # Where the cases and the controls can be parted, the next step never gets small.
                step = covariance @ (design.T @ (weights * (outcome - expit(design @ coefficients + offset))))
                if np.abs(step).max() < 1e-4:
                    return Fit(coefficients + step, covariance)
    return None


def _merged(truth: Flags, design: Numbers, offset: Numbers, weights: Numbers) -> tuple[Numbers, ...]:
    """Of many rows, the cases of almost the same score become one row at their mean, and so do the controls.

    That changes a fit in its eighth digit, and makes its time almost independent of the number of rows.
    """
    if len(truth) <= _MANY_ROWS:
        return truth.astype(float), design, offset, weights
    score = design[:, 1] if design.shape[1] > 1 else offset
    bins, _ = pd.factorize(2 * np.rint(score * _BINS_IN_AN_SD / (score.std() or 1)).astype(np.int64) + truth)
    totals = np.bincount(bins, weights).astype(float)

    def means(column: Numbers | Flags) -> Numbers:
        return np.asarray(np.bincount(bins, weights * column) / totals)

    return means(truth).round(), np.column_stack([*map(means, design.T)]), means(offset), totals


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
        choices = (np.unique(np.quantile(log_odds, _KNOTS[count])) for count in range(most, 2, -1))
        for knots in (*choices, np.empty(0)):
            if fit := logistic_fit(truth, _basis(log_odds, knots)[:, 1:], weights, bootstrap):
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
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1:] - knots[:-1])
    bends = (slopes[:, :-1] - slopes[:, -1:]) / (knots[-1:] - knots[:1])
    return np.column_stack([np.ones(len(values)), values, bends])
