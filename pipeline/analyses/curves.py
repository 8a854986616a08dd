"""The model along all its thresholds: the ROC and precision-recall curves, and the net benefit of acting on it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import sqrt

import numpy as np

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.curves import calibration_bins, joined_by_patients, probability_grid
from pipeline.metrics.ranking import rounded_alike
from pipeline.metrics.shares import share
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Lines, Section, Series
from pipeline.report.phrases import COIN
from pipeline.report.wording import listed, percent, quoted, sentences
from pipeline.study.base import Study
from pipeline.tables.results import Figure, Z, figure_table
from pipeline.tables.schema import NUMBER, TEXT, Column

RANKING = "Can it tell patients apart?"
"""The title of the section that has the ROC curves."""
TABLE = figure_table(
    "curves",
    "The ROC, precision-recall and net benefit curves",
    Column("scale", TEXT, "`score` or `risk`; null for the observed risk of all samples"),
    Column("threshold", NUMBER, "Samples at or above it are called; for a bin, its lower edge"),
)
_POINTS, _UNIT, _NO_CURVE = 40, (0.0, 1.0), Series("", (), ())
_MEANING = (
    "Whoever acts from a risk of 10% accepts up to nine needless actions for each one that is needed. This is an "
    "estimate with no interval, and no trial of acting on the model."
)

Point = Mapping[str, Figure]
"""The `sensitivity`, `specificity` and `ppv` at one threshold."""
Curves = Mapping[tuple[str, str], Mapping[float, Point]]
"""By outcome and scale, the points by rising threshold."""


def analyses(study: Study) -> Iterator[Analysis]:
    if study.has_model:
        yield Analysis.of(TABLE, _compute, sections=_sections)


def _compute(everyone: Samples) -> Rows:
    for samples in everyone.outcomes():
        if samples.lacking() or samples.unfollowed():
            continue
        truth = samples.truth
        observed = samples.plain_shares(truth.astype(np.intp), 2, np.ones_like(truth))["in"][1]
        yield samples.row("observed", observed)
        scales = {} if samples.outcome.score == samples.outcome.risk else {"score": samples.score}
        if samples.study.gives_risk:
            scales["risk"] = samples.risk
        for scale, values in scales.items():
            for threshold, point in _points(samples, values, scale == "risk", observed.estimate or 0):
                if scale == "risk" and threshold < 1:
                    point["net_benefit"] = _benefit_figure(samples, threshold, observed, point)
                yield from samples.rows(point, scale=scale, threshold=threshold)
        if "risk" in scales and samples.study.has_one_known_outcome:  # the bins take no weights
            for edge, figures in calibration_bins(truth, samples.risk, samples.study.analysis.min_count):
                yield from samples.rows(figures, scale="risk", threshold=edge)


def _points(
    samples: Samples, values: Numbers, is_risk: bool, risk: float
) -> Iterator[tuple[float, dict[str, Figure]]]:
    """By rising threshold. Only the figures of independent patients have intervals."""
    thresholds = _thresholds(samples, values, is_risk)
    bins, size = np.searchsorted(thresholds, values, "right"), len(thresholds) + 1
    caught = samples.plain_shares(bins, size, samples.truth)["from"][1:]
    cleared = samples.plain_shares(bins, size, samples.is_control)["under"][1:]
    for threshold, sensitivity, specificity in zip(thresholds, caught, cleared, strict=True):
        point = {"sensitivity": sensitivity, "specificity": specificity}
        point["ppv"] = _ppv(risk, sensitivity, specificity)
        if samples.are_independent:
            point = {key: share(part.count or 0, part.n, "nobody is called") for key, part in point.items()}
        yield threshold, point


def _thresholds(samples: Samples, values: Numbers, is_risk: bool) -> list[float]:
    """Between two lie the cases of no patient or of at least `min_count`, and the same for controls.

    Probabilities take a finer grid, as long as each patient counts once, with no weight, and rounding hides them.
    """
    if is_risk and samples.study.has_one_known_outcome and not samples.repeats_patients:
        return list(probability_grid(values))
    rising, shares = np.sort(values), np.arange(_POINTS) / _POINTS
    cases, least = np.sort(values[samples.truth]), samples.study.analysis.min_count
    edges = np.unique([ordered[((len(ordered) - 1) * shares).astype(int)] for ordered in (rising, cases)])
    bins, sides = edges.searchsorted(values, "right") - 1, (samples.truth, samples.is_control)
    starts = edges[joined_by_patients(least, bins, len(edges), samples.bootstrap.patient_of, *sides)[1:]]
    neighbours = (rising[at - 1 : at + 1] for at in rising.searchsorted(starts))
    return [rounded_alike(Figure(float(pair[1])), pair).estimate or 0 for pair in neighbours]


def _ppv(risk: float, sensitivity: Figure, specificity: Figure) -> Figure:
    """By Bayes' rule, so that it is weighted for censoring as its parts are."""
    true, false = risk * (sensitivity.estimate or 0), (1 - risk) * (1 - (specificity.estimate or 0))
    ppv = replace(
        sensitivity,
        n=(sensitivity.count or 0) + specificity.rest,
        fewest_patients=min(sensitivity.fewest, specificity.fewest),
        patients=sensitivity.patients or specificity.patients,
    )
    return replace(ppv, estimate=true / (true + false)) if ppv.n else share(0, 0, "nobody is called")


def _net_benefit(threshold: float, risk: float, point: Point) -> float:
    """True calls a patient, less false ones weighed by the threshold's odds."""
    true, false = point["sensitivity"].estimate or 0, 1 - (point["specificity"].estimate or 0)
    return risk * true - (1 - risk) * false * threshold / (1 - threshold)


def _benefit_figure(samples: Samples, threshold: float, observed: Figure, point: Point) -> Figure:
    benefit = _net_benefit(threshold, observed.estimate or 0, point)
    if not samples.are_independent:
        return replace(samples.counts, estimate=benefit)
    odds = threshold / (1 - threshold)
    squares = (point["sensitivity"].count or 0) + point["specificity"].rest * odds**2
    half = Z * sqrt(max(squares / observed.n - benefit**2, 0) / observed.n)
    return replace(samples.counts, estimate=benefit, lower=benefit - half, upper=benefit + half)


def _sections(results: Results) -> Iterator[Section]:
    study, curves = results.study, dict[tuple[str, str], dict[float, Point]]()
    for (scale, threshold), figures in results.figures(TABLE).items():
        for name in (name for name in results.outcomes if (name, "sensitivity") in figures):
            point = {metric: figures[name, metric] for metric in ("sensitivity", "specificity", "ppv")}
            curves.setdefault((name, scale), {})[threshold] = point
    curves = {key: dict(sorted(curve.items())) for key, curve in curves.items()}
    if not study.has_episodes:  # else the sections on alerts have them, for each way of counting
        yield Section(RANKING, list(_ranking_charts(results, curves)))
    # Calls have a price of their own, by which `cutoffs` judges them.
    if study.analysis.net_benefit or not results.task.makes_calls:
        yield Section("Would acting on it help?", _benefit_blocks(results, curves))


def _is_drawn(point: Point) -> bool:
    return point["sensitivity"].estimate is not None and point["specificity"].estimate is not None


def _ranking_charts(results: Results, curves: Curves) -> Iterator[Block]:
    drawn = {}
    for name in (name for name in results.outcomes if results.main[name, "auroc"].estimate is not None):
        curve = curves.get((name, "score")) or curves.get((name, "risk"), {})
        if any(map(_is_drawn, curve.values())):
            drawn[results.study.title_of(name)] = list(curve.values())
    yield from charts(drawn)
    if results.disclosure.rounds and 0 < len(drawn) < len(results.outcomes):
        yield "A rare diagnosis has no shared curve, since its counts are rounded."


def charts(
    curves: Mapping[str, Sequence[Point]], counted: str = "", suffix: str = "", has_coin: bool = True
) -> Iterator[Lines]:
    """The ROC and the precision-recall chart, of curves by their labels. Their points are by rising threshold.

    `counted` tells the charts from others of the same report, as in "per stay", and `suffix` does so for their files.
    """
    roc, precision = [], []
    for label, curve in curves.items():
        points = [point for point in curve if _is_drawn(point)]
        true = [point["sensitivity"].estimate or 0 for point in points]
        false = [1 - (point["specificity"].estimate or 0) for point in points]
        plain = [point for point in points if point["sensitivity"].is_plain and point["ppv"].is_plain]
        x, y = ([point[metric].estimate or 0 for point in plain] for metric in ("sensitivity", "ppv"))
        # A curve that cannot be drawn stays as an empty series, so that each has one colour in every chart.
        roc.append(Series(label, [1, *false, 0], [1, *true, 0]) if points else _NO_CURVE)
        precision.append(Series(label, x, y) if len(plain) > 1 else _NO_CURVE)
    caught, counted = f"Cases found (sensitivity){IN_PERCENT}", counted and f", {counted}"
    if any(series.x for series in roc):
        coin = [Series(COIN, _UNIT, _UNIT, "guide")] if has_coin else []
        others, note = f"Others flagged (1 − specificity){IN_PERCENT}", "Nearer the top left is better."
        note = sentences(note, _undrawn(curves, roc))
        yield Lines(f"roc{suffix}", f"ROC curve{counted}", others, caught, [*roc, *coin], note, _UNIT, _UNIT)
    if any(series.x for series in precision):
        name, title = f"precision_recall{suffix}", f"Precision-recall curve{counted}"
        right, note = f"Flagged who have it (PPV){IN_PERCENT}", "Nearer the top right is better."
        note = sentences(note, _undrawn(curves, precision))
        yield Lines(name, title, caught, right, precision, note, _UNIT, _UNIT)


def _undrawn(labels: Iterable[str], curves: Sequence[Series]) -> str:
    lacking = [quoted(label) for label, series in zip(labels, curves, strict=True) if not series.x]
    return (
        f"There is no curve for {listed(lacking, 'or')}: too few of its points can be given."
        if lacking
        else ""
    )


def _benefit_blocks(results: Results, curves: Curves) -> list[Block]:
    """A chart is drawn from the sensitivity and specificity as this copy may show them."""
    overall, findings, drawn = results.figures(TABLE)[None, None], [], []
    for (name, _), risk in overall.items():
        curve = {at: point for at, point in curves.get((name, "risk"), {}).items() if at < 1}
        if not (curve and risk.exact.estimate and (risk.estimate or results.is_shareable(risk))):
            continue
        findings.append(_conclusion(results, name, curve, risk.exact.estimate))
        shown = {at: point for at, point in curve.items() if _is_drawn(point)}
        if risk.estimate and len(shown) > 1:
            drawn.append(_benefit_chart(name, results.study.title_of(name), shown, risk.estimate))
    return [*findings, _MEANING, *drawn] if findings else []


def _conclusion(results: Results, name: str, curve: Mapping[float, Point], risk: float) -> Finding:
    """It gives the widest unbroken range of risks over which the model beats both acting on everyone and on nobody."""
    if name not in results.judged:
        return results.finding(name, "too few patients to say whether acting on it helps.", "", "unsure")

    def is_best(threshold: float) -> bool:
        exact = {metric: figure.exact for metric, figure in curve[threshold].items()}
        called, everyone = exact["ppv"].n, exact["sensitivity"].n + exact["specificity"].n
        if min(called, everyone - called) < results.study.analysis.min_count:
            return False  # the gain would be that of a few patients, and tell what became of them
        return _net_benefit(threshold, risk, exact) > max(0, (risk - threshold) / (1 - threshold)) + 1e-12

    ranges = [list(thresholds) for best, thresholds in groupby(curve, is_best) if best]
    widest = max(ranges, key=lambda thresholds: thresholds[-1] - thresholds[0], default=[])
    # Somewhere along the thresholds, even pure noise comes out a little ahead.
    ranks = (results.main[name, "auroc"].exact.lower or 0) > 0.5
    if not (ranks and widest) or percent(widest[0]) == percent(widest[-1]):
        headline = "no range of risks was found in which it beats acting on everyone or on nobody."
        return results.finding(name, headline, "", "unsure")
    risks = "any risk up to" if widest[0] < 0.005 else f"a risk between {percent(widest[0])} and"
    where = f"if you would act from {risks} {percent(widest[-1])}"
    return results.finding(name, f"it beats acting on everyone or on nobody, {where}.")


def _benefit_chart(name: str, title: str, curve: Mapping[float, Point], risk: float) -> Lines:
    everyone = [risk * step / 20 for step in range(21)]
    benefits = [_net_benefit(at, risk, point) for at, point in curve.items()]
    series = [
        Series("Act on the model", list(curve), benefits),
        Series("Act on everyone", everyone, [(risk - at) / (1 - at) for at in everyone], "guide"),
    ]
    note = "The model helps where it lies above both the dashed line and zero."
    labels = (f"Risk from which one would act{IN_PERCENT}", "Net benefit")
    ranges = (0, min(1, 1.1 * max(risk, *curve))), (-risk / 4, risk * 1.05)
    return Lines(f"net_benefit_{name}", f"Net benefit: {title}", *labels, series, note, *ranges)
