"""Pools the figures of several sites by random effects, and sets them against a model's own test set.

The AUROC is pooled as its logit, which for an AUROC A with variance v has the variance v / (A(1 - A))². That v is
DeLong's for a class, the bootstrap's for an outcome, and Hanley and McNeil's for a published row. τ² is estimated by
REML. The interval of the mean is Knapp and Hartung's, but never narrower than the normal one, since sites that agree by
chance would shrink it to nothing. The prediction interval uses a t distribution with one degree of freedom fewer than
there are sites. The chance of falling under the bar comes from that same distribution, so the two always agree. Only
where the sites give different AUROCs of the authors does it come from the model of the change.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import log
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import chdtrc, ndtr, stdtr, voigt_profile

from pipeline.metrics.arrays import Numbers
from pipeline.metrics.calibration import expit, logit
from pipeline.metrics.intervals import student
from pipeline.metrics.ranking import hanley_mcneil_variance
from pipeline.metrics.shares import share_of
from pipeline.tables.results import METRICS, Figure, Z
from pipeline.tables.schema import records
from pipeline.tables.summary import CALIBRATION, LOG_RATIO, MARGIN, POOLED

# The change in AUROC from a model's own test set to other hospitals, by a Bayesian model.
#
#     observed change ~ Cauchy(site's effect, standard error)     mean ~ Normal(0, 0.5²)
#     site's effect   ~ Normal(mean, spread²)                     spread ~ half-Cauchy(0.1)
#
# With the sites' effects integrated out, an observed change follows a Voigt profile. Two parameters are left,
# and their posterior is summed on a grid.

_MEAN_SD, _SPREAD_SCALE = 0.5, 0.1
_MEANS, _SPREADS = 400, 120
_QUANTILES = (0.5, 0.025, 0.975)


class Change(NamedTuple):
    mean: Numbers
    """Its posterior median, and the ends of its 95% credible interval."""
    spread: Numbers
    chance_of_loss: float
    """That the true AUROC at a new site is more than `MARGIN` below the internal one."""


def change(observed: Numbers, variances: Numbers) -> Change:
    errors = np.sqrt(variances)
    finest = float(errors.min()) / len(errors) ** 0.5
    centre = float(np.median(observed))
    mean_edges, spread_edges = centre + _edges(-3, 3, finest, _MEANS), _edges(0, 20, finest, _SPREADS)
    mean, spread = _middles(mean_edges)[:, None], _middles(spread_edges)[None, :]
    log_density = -0.5 * (mean / _MEAN_SD) ** 2 - np.log1p((spread / _SPREAD_SCALE) ** 2)
    for value, error in zip(observed, errors, strict=True):
        log_density += np.log(voigt_profile(value - mean, spread, error))
    mass = np.exp(log_density - log_density.max()) * np.outer(np.diff(mean_edges), np.diff(spread_edges))
    mass /= mass.sum()
    means = np.interp(_QUANTILES, np.append(0, mass.sum(axis=1).cumsum()), mean_edges)
    spreads = np.interp(_QUANTILES, np.append(0, mass.sum(axis=0).cumsum()), spread_edges)
    return Change(means, spreads, float((mass * ndtr((-MARGIN - mean) / spread)).sum()))


def _edges(low: float, high: float, finest: float, cells: int) -> Numbers:
    """Cells that are narrow near zero, where the posterior may be, and widen towards the prior's tails."""
    return finest * np.sinh(np.linspace(np.arcsinh(low / finest), np.arcsinh(high / finest), cells + 1))


def _middles(edges: Numbers) -> Numbers:
    return (edges[:-1] + edges[1:]) / 2


class Pooled(NamedTuple):
    estimate: float
    interval: tuple[float, float]
    prediction: tuple[float, float] | None
    """Where the true value of a new site lies. Two sites cannot tell."""
    tau2: float
    i2: float
    q_p_value: float
    chance_under: Callable[[float], float]
    """That the true value of a new site is under a value, by the distribution behind `prediction`."""


def pool(estimates: Numbers, variances: Numbers) -> Pooled:
    """Of two sites or more, each with a variance above zero."""
    freedom, tau2 = len(estimates) - 1, _reml(estimates, variances)
    weights = 1 / (variances + tau2)
    mean, scatter = _mean_and_scatter(estimates, weights)
    quantile = student(len(estimates))
    variance = max(scatter / freedom, (Z / quantile) ** 2) / weights.sum()
    margin, reach = quantile * variance**0.5, quantile * (variance + tau2) ** 0.5
    fixed = 1 / variances
    typical_variance = freedom * fixed.sum() / (fixed.sum() ** 2 - (fixed**2).sum())
    return Pooled(
        estimate=mean,
        interval=(mean - margin, mean + margin),
        prediction=(mean - reach, mean + reach) if freedom > 1 else None,
        tau2=tau2,
        i2=tau2 / (tau2 + typical_variance),
        q_p_value=float(chdtrc(freedom, _mean_and_scatter(estimates, fixed)[1])),
        chance_under=lambda value: float(stdtr(freedom, (value - mean) * quantile / reach)),
    )


def _mean_and_scatter(estimates: Numbers, weights: Numbers) -> tuple[float, float]:
    mean = float(np.average(estimates, weights=weights))
    return mean, float(weights @ (estimates - mean) ** 2)


def _reml(estimates: Numbers, variances: Numbers) -> float:
    """The restricted likelihood can have two peaks, so a grid finds the higher before it is refined."""

    def deviance(tau2: float) -> float:
        weights = 1 / (variances + tau2)
        return float(_mean_and_scatter(estimates, weights)[1] - np.log(weights).sum() + np.log(weights.sum()))

    grid = np.linspace(0, 2 * np.ptp(estimates), 400) ** 2
    best = int(np.argmin([deviance(candidate) for candidate in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    refined = minimize_scalar(deviance, bounds=bounds, method="bounded", options={"xatol": 1e-12}).x
    return min(0.0, float(refined), key=deviance)


Site = dict[str, Any]
Value = tuple[float, float]
"""An estimate and its variance."""
_TOO_FEW, _TAKES_THREE = "fewer than two sites give it", "it takes three sites"
_CHANCE = "chance_worse_at_next_site"
_COLUMNS = {"observed_expected": LOG_RATIO} | {metric: metric for metric in CALIBRATION}
_SCALES: dict[str, Callable[[Numbers], Numbers]] = {"auroc": expit, "observed_expected": np.exp}
"""From the scale on which a metric is pooled to its own, where those differ."""


def pooled_metrics(sites: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name, frame in sites.groupby("class", sort=False):
        of_class = [site | {"values": dict(_values(site))} for site in records(frame)]
        groups = {POOLED: _pooled(of_class)} | {site["site"]: _of_site(site) for site in of_class}
        for group, figures in groups.items():
            rows += [figure.row(str(name), metric, group=group) for metric, figure in figures.items()]
    return METRICS.frame(rows)


def _values(site: Site) -> Iterator[tuple[str, Value]]:
    """By metric, as they are pooled. For a count that was too small to give, the middle of its range stands in."""
    area, counts = site["auroc"], (site["cases"], site["controls"])
    middle = site["min_count"] + 1 if site["min_count"] and any(counts) else 0
    sizes = [middle if count is None else count for count in counts]
    # Steps are not independent, so their number says little about a variance.
    has_counts = area is not None and all(sizes) and site["unit"] in ("patients", "episodes")
    given = area, site["auroc_variance"]
    counted = _from_counts(area, *sizes) if has_counts else given
    estimate, variance = given if given[1] and 0 < area < 1 else counted
    if variance and 0 < estimate < 1:
        yield "auroc", (log(estimate / (1 - estimate)), variance / (estimate * (1 - estimate)) ** 2)
    if area is not None and (internal := site["internal_auroc"]) is not None:
        _, of_internal = _from_counts(internal, site["internal_cases"], site["internal_controls"])
        yield "auroc_change", (area - internal, of_internal + counted[1])
    for metric, column in _COLUMNS.items():
        if site[f"{column}_variance"]:
            yield metric, (site[column], site[f"{column}_variance"])


def _from_counts(area: float, cases: int, controls: int) -> Value:
    """A perfect AUROC has no variance and no logit. Half a patient of the smaller side is added to each end."""
    if area in (0, 1):
        area = (area * min(cases, controls) + 0.5) / (min(cases, controls) + 1)
    return area, hanley_mcneil_variance(area, cases, controls)


def _of_site(site: Site) -> dict[str, Figure]:
    n, area = (site["cases"] or 0) + (site["controls"] or 0), site["auroc"]
    figures = {"auroc": Figure(n=n, reason=site["no_auroc_because"] or "it has no variance, and no counts")}
    for metric, (estimate, variance) in site["values"].items():
        figures[metric] = _figure(metric, estimate + np.array([0, -Z, Z]) * variance**0.5, n)
    if "auroc" in site["values"]:  # as it was given, and not drawn in
        lower, upper = 0 if area == 0 else figures["auroc"].lower, 1 if area == 1 else figures["auroc"].upper
        figures["auroc"] = Figure(area, lower, upper, n)
    return {metric: replace(figure, count=site["cases"]) for metric, figure in figures.items()}


def _pooled(sites: list[Site]) -> dict[str, Figure]:
    def values(metric: str, sites: list[Site] = sites) -> list[Value]:
        return [site["values"][metric] for site in sites if metric in site["values"]]

    areas, figures = values("auroc"), _changes(values("auroc_change"))
    for metric in ("auroc", *_COLUMNS):
        figures |= _random_effects(metric, values(metric))
    if len(unseen := [site for site in sites if not site["includes_training"]]) < len(sites):
        figures["auroc_without_training"] = _random_effects("auroc", values("auroc", unseen))["auroc"]
    internal = {site["internal_auroc"] or site["expected_auroc"] for site in sites} - {None}
    if len(internal) == 1 and len(areas) > 2:  # then the range for the next site already implies the chance
        chance = pool(*np.transpose(areas)).chance_under(float(logit(internal.pop() - MARGIN)))
        figures[_CHANCE] = Figure(chance, n=len(areas))
    elif figures[_CHANCE].n == 2:
        figures[_CHANCE] = Figure(n=2, reason=_TAKES_THREE)
    return figures


def _random_effects(metric: str, values: list[Value]) -> dict[str, Figure]:
    names = [metric, *(f"{metric}_{part}" for part in ("next_site", "tau2", "i2", "q_p_value"))]
    if (n := len(values)) < 2:
        return dict.fromkeys(names, Figure(n=n, reason=_TOO_FEW))
    pooled = pool(*np.transpose(values))
    ranges = (
        _figure(metric, [pooled.estimate, *bounds], n) if bounds else Figure(n=n, reason=_TAKES_THREE)
        for bounds in (pooled.interval, pooled.prediction)
    )
    spread = (Figure(value, n=n) for value in (pooled.tau2, pooled.i2, pooled.q_p_value))
    return dict(zip(names, (*ranges, *spread), strict=True))


def _changes(values: list[Value]) -> dict[str, Figure]:
    n, reason = len(values), _TOO_FEW if values else "no internal AUROC is known"
    observed, variances = np.reshape(values, (n, 2)).T
    rounded = observed.round(9)  # 0.80 - 0.85 is not beyond 0.05
    sides = {"worse": rounded < -MARGIN, "better": rounded > MARGIN, "beyond": abs(rounded) > MARGIN}
    shares = {f"share_{name}": share_of(is_beyond, reason) for name, is_beyond in sides.items()}
    names, figures = ("auroc_change", "auroc_change_spread", _CHANCE), [Figure(n=n, reason=reason)] * 3
    if n > 1:
        mean, spread, chance = change(observed, variances)
        figures = [_figure(names[0], mean, n), _figure(names[1], spread, n), Figure(chance, n=n)]
    return shares | dict(zip(names, figures, strict=True))


def _figure(metric: str, values: ArrayLike, n: int) -> Figure:
    estimate, lower, upper = _SCALES.get(metric, np.asarray)(np.asarray(values)).tolist()
    return Figure(estimate, lower, upper, n)
