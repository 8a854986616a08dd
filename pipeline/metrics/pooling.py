"""Pools the figures of several sites by random effects, and sets them against a model's own test set.

The AUROC is pooled as its logit, which for an AUROC A with variance v has the variance v / (A(1 - A))². That v is
DeLong's for a class, the bootstrap's for an outcome, and Hanley and McNeil's for a published row. τ² is estimated by
REML. The interval of the mean is Knapp and Hartung's, but never narrower than the normal one, since sites that agree by
chance would shrink it to nothing. The prediction interval uses a t distribution with one degree of freedom fewer than
there are sites. The chance of falling under the bar comes from that same distribution, so the two always agree. Only
where the sites give different AUROCs of the authors does it come from the model of the change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Numbers
from pipeline.metrics.calibration import expit, logit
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


@dataclass(frozen=True)
class Change:
    mean: Numbers
    """Its posterior median, and the ends of its 95% credible interval."""
    spread: Numbers
    chance_of_loss: float
    """That the true AUROC at a new site is more than `MARGIN` below the internal one."""


def change(observed: Numbers, variances: Numbers) -> Change:
    from scipy.special import ndtr, voigt_profile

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
    return Change(
        mean=_quantiles(mean_edges, mass.sum(axis=1)),
        spread=_quantiles(spread_edges, mass.sum(axis=0)),
        chance_of_loss=float((mass * ndtr((-MARGIN - mean) / spread)).sum()),
    )


def _edges(low: float, high: float, finest: float, cells: int) -> Numbers:
    """Cells that are narrow near zero, where the posterior may be, and widen towards the prior's tails."""
    return finest * np.sinh(np.linspace(np.arcsinh(low / finest), np.arcsinh(high / finest), cells + 1))


def _middles(edges: Numbers) -> Numbers:
    return (edges[:-1] + edges[1:]) / 2


def _quantiles(edges: Numbers, mass: Numbers) -> Numbers:
    return np.interp(_QUANTILES, np.append(0, np.cumsum(mass)), edges)


Interval = tuple[float, float]


@dataclass(frozen=True)
class Pooled:
    estimate: float
    interval: Interval
    prediction: Interval | None
    """Where the true value of a new site lies. Two sites cannot tell."""
    tau2: float
    i2: float
    q_p_value: float
    freedom: int

    def chance_under(self, value: float) -> float | None:
        """That the true value of a new site is under this one, by the distribution behind `prediction`."""
        from scipy.special import stdtr, stdtrit

        if self.prediction is None:
            return None
        scale = (self.prediction[1] - self.estimate) / stdtrit(self.freedom, 0.975)
        return float(stdtr(self.freedom, (value - self.estimate) / scale))


def pool(estimates: Numbers, variances: Numbers) -> Pooled:
    """Of two sites or more, each with a variance above zero."""
    from scipy.special import chdtrc, stdtrit

    freedom, tau2 = len(estimates) - 1, _reml(estimates, variances)
    weights = 1 / (variances + tau2)
    mean, scatter = _mean_and_scatter(estimates, weights)
    # Sites that agree by chance would shrink Knapp and Hartung's interval to nothing, so it is never let
    # below the interval that takes tau² as known.
    quantile = float(stdtrit(freedom, 0.975))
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
        freedom=freedom,
    )


def _mean_and_scatter(estimates: Numbers, weights: Numbers) -> tuple[float, float]:
    mean = float(np.average(estimates, weights=weights))
    return mean, float(weights @ (estimates - mean) ** 2)


def _reml(estimates: Numbers, variances: Numbers) -> float:
    """The restricted likelihood can have two peaks, so a grid finds the higher before it is refined."""
    from scipy.optimize import minimize_scalar

    def deviance(tau2: float) -> float:
        weights = 1 / (variances + tau2)
        return float(_mean_and_scatter(estimates, weights)[1] - np.log(weights).sum() + np.log(weights.sum()))

    grid = np.linspace(0, 2 * np.ptp(estimates), 400) ** 2
    best = int(np.argmin([deviance(candidate) for candidate in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    refined = minimize_scalar(deviance, bounds=bounds, method="bounded", options={"xatol": 1e-12}).x
    return min(0.0, float(refined), key=deviance)


Site = dict[str, Any]
_TOO_FEW, _TAKES_THREE = "fewer than two sites give it", "it takes three sites"
_CHANCE = "chance_worse_at_next_site"


class _Value(NamedTuple):
    estimate: float
    variance: float


def pooled_metrics(sites: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name, frame in sites.groupby("class", sort=False):
        of_class = [_with_counts(site) for site in records(frame)]
        rows += [figure.row(str(name), metric, group=POOLED) for metric, figure in _pooled(of_class)]
        rows += [
            figure.row(str(name), metric, group=site["site"])
            for site in of_class
            for metric, figure in _own(site)
        ]
    return METRICS.frame(rows)


def _with_counts(site: Site) -> Site:
    """`sizes` are its cases and controls. For one that was too small to give, the middle of its range stands in."""
    counts = site["cases"], site["controls"]
    middle = site["min_count"] + 1 if site["min_count"] and any(counts) else None
    return site | {"sizes": [middle if count is None else count for count in counts]}


def _from_counts(area: float, cases: int, controls: int) -> _Value:
    """A perfect AUROC has no variance and no logit. Half a patient of the smaller side is added to each end."""
    if area in (0, 1):
        area = (area * min(cases, controls) + 0.5) / (min(cases, controls) + 1)
    return _Value(area, hanley_mcneil_variance(area, cases, controls))


def _logit_auroc(site: Site) -> _Value | None:
    area, variance = site["auroc"], site["auroc_variance"]
    if area is not None and (not variance or area in (0, 1)):
        area, variance = _from_counts(area, *site["sizes"]) if _has_counts(site) else (None, None)
    return None if area is None else _Value(float(logit(area)), variance / (area * (1 - area)) ** 2)


def _has_counts(site: Site) -> bool:
    """Steps are not independent, so their number says little about a variance."""
    return all(site["sizes"]) and site["unit"] in ("patients", "episodes")


def _change(site: Site) -> _Value | None:
    if site["auroc"] is None or site["internal_auroc"] is None:
        return None
    internal = _from_counts(
        site["internal_auroc"], site["internal_cases"], site["internal_controls"]
    ).variance
    external = (
        _from_counts(site["auroc"], *site["sizes"]).variance if _has_counts(site) else site["auroc_variance"]
    )
    return _Value(site["auroc"] - site["internal_auroc"], internal + external)


def _calibration(site: Site, metric: str) -> _Value | None:
    return _Value(site[metric], site[f"{metric}_variance"]) if site[f"{metric}_variance"] else None


def _own(site: Site) -> Iterator[tuple[str, Figure]]:
    counts = Figure(n=(site["cases"] or 0) + (site["controls"] or 0), count=site["cases"])

    def figure(value: _Value, scale: Callable[[Numbers], Numbers] = np.asarray) -> Figure:
        estimate, lower, upper = scale(value.estimate + np.array([0, -Z, Z]) * value.variance**0.5).tolist()
        return replace(counts, estimate=estimate, lower=lower, upper=upper)

    if area := _logit_auroc(site):
        given, drawn_in = site["auroc"], figure(area, expit)
        lower, upper = 0 if given == 0 else drawn_in.lower, 1 if given == 1 else drawn_in.upper
        yield "auroc", replace(drawn_in, estimate=given, lower=lower, upper=upper)
    else:
        yield "auroc", replace(counts, reason=site["no_auroc_because"] or "it has no variance, and no counts")
    others = {"auroc_change": _change(site)} | {metric: _calibration(site, metric) for metric in CALIBRATION}
    yield from ((metric, figure(value)) for metric, value in others.items() if value)
    if ratio := _calibration(site, LOG_RATIO):
        yield "observed_expected", figure(ratio, np.exp)


def _pooled(sites: list[Site]) -> Iterator[tuple[str, Figure]]:
    areas = list(filter(None, map(_logit_auroc, sites)))
    yield from _random_effects("auroc", areas, expit).items()
    if any(site["includes_training"] for site in sites):
        unseen = (_logit_auroc(site) for site in sites if not site["includes_training"])
        yield "auroc_without_training", _random_effects("auroc", list(filter(None, unseen)), expit)["auroc"]
    for metric in CALIBRATION:
        yield from _random_effects(
            metric, [value for site in sites if (value := _calibration(site, metric))], np.asarray
        ).items()
    if ratios := [value for site in sites if (value := _calibration(site, LOG_RATIO))]:
        yield from _random_effects("observed_expected", ratios, np.exp).items()
    changes = dict(_changes(list(filter(None, map(_change, sites)))))
    internal = {site["internal_auroc"] or site["expected_auroc"] for site in sites} - {None}
    if len(internal) == 1 and len(areas) > 2:  # then the range for the next site already implies the chance
        chance = pool(*np.transpose(areas)).chance_under(float(logit(internal.pop() - MARGIN)))
        changes[_CHANCE] = Figure(chance, n=len(areas))
    elif changes[_CHANCE].n == 2:
        changes[_CHANCE] = Figure(n=2, reason=_TAKES_THREE)
    yield from changes.items()


def _random_effects(
    metric: str, values: list[_Value], scale: Callable[[Numbers], Numbers]
) -> dict[str, Figure]:
    names = [metric, *(f"{metric}_{part}" for part in ("next_site", "tau2", "i2", "q_p_value"))]
    if len(values) < 2:
        return dict.fromkeys(names, Figure(n=len(values), reason=_TOO_FEW))
    pooled, n = pool(*np.transpose(values)), len(values)
    mean, next_site = (
        _figure(scale(np.array([pooled.estimate, *bounds])), n)
        if bounds
        else Figure(n=n, reason=_TAKES_THREE)
        for bounds in (pooled.interval, pooled.prediction)
    )
    spread = (Figure(value, n=n) for value in (pooled.tau2, pooled.i2, pooled.q_p_value))
    return dict(zip(names, (mean, next_site, *spread), strict=True))


def _changes(values: list[_Value]) -> Iterator[tuple[str, Figure]]:
    n, reason = len(values), _TOO_FEW if values else "no internal AUROC is known"
    observed, variances = np.reshape(values, (n, 2)).T
    rounded = observed.round(9)  # 0.80 - 0.85 is not beyond 0.05
    for name, beyond in (
        ("worse", rounded < -MARGIN),
        ("better", rounded > MARGIN),
        ("beyond", abs(rounded) > MARGIN),
    ):
        yield f"share_{name}", share_of(beyond, reason)
    figures = [Figure(n=n, reason=reason)] * 3
    if n > 1:
        posterior = change(observed, variances)
        figures = [
            _figure(posterior.mean, n),
            _figure(posterior.spread, n),
            Figure(posterior.chance_of_loss, n=n),
        ]
    yield from zip(("auroc_change", "auroc_change_spread", _CHANCE), figures, strict=True)


def _figure(values: Numbers, n: int) -> Figure:
    estimate, lower, upper = values.tolist()
    return Figure(estimate, lower, upper, n)
