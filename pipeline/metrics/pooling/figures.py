"""From what the sites gave to the `metrics` table: a group a site, and `pooled`, whose n counts sites."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.metrics.arrays import Numbers
from pipeline.metrics.calibration import expit, logit
from pipeline.metrics.delong import hanley_mcneil_variance
from pipeline.metrics.pooling.change import change
from pipeline.metrics.pooling.random_effects import pool
from pipeline.metrics.shares import share_of
from pipeline.tables.pooling import MARGIN, POOLED
from pipeline.tables.results import METRICS, Figure, Z
from pipeline.tables.schema import records
from pipeline.tables.summary import CALIBRATION

Site = dict[str, Any]
_TOO_FEW, _TAKES_THREE = "fewer than two sites give it", "it takes three sites"
_CHANCE = "chance_worse_at_next_site"


class _Value(NamedTuple):
    estimate: float
    variance: float


def pooled_metrics(sites: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name, frame in sites.groupby("class", sort=False):
        own = [_with_counts(site) for site in records(frame)]
        rows += [figure.row(str(name), metric, group=POOLED) for metric, figure in _pooled(own)]
        rows += [
            figure.row(str(name), metric, group=site["site"]) for site in own for metric, figure in _own(site)
        ]
    return METRICS.frame(rows)


def _with_counts(site: Site) -> Site:
    """`sizes` are its cases and controls. For one that was too small to give, the middle of its range stands in."""
    counts = site["cases"], site["controls"]
    middle = site["min_count"] + 1 if site["min_count"] and any(counts) else None
    return site | {"sizes": [middle if each is None else each for each in counts]}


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
    changes = dict(_changes(list(filter(None, map(_change, sites)))))
    internal = {site["internal_auroc"] for site in sites} - {None}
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
    found, n = pool(*np.transpose(values)), len(values)
    mean, next_site = (
        _figure(scale(np.array([found.estimate, *bounds])), n) if bounds else Figure(n=n, reason=_TAKES_THREE)
        for bounds in (found.interval, found.prediction)
    )
    spread = (Figure(each, n=n) for each in (found.tau2, found.i2, found.q_p_value))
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
        found = change(observed, variances)
        figures = [_figure(found.mean, n), _figure(found.spread, n), Figure(found.chance_of_loss, n=n)]
    yield from zip(("auroc_change", "auroc_change_spread", _CHANCE), figures, strict=True)


def _figure(values: Numbers, n: int) -> Figure:
    estimate, lower, upper = values.tolist()
    return Figure(estimate, lower, upper, n)
