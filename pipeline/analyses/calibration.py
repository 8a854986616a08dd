"""Whether risks mean what they say: a smooth calibration curve with its mean error, and how the risks are spread."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import nan

import numpy as np
import pandas as pd

from pipeline.analyses.base import Analysis, Figures, Results, stored_figures
from pipeline.analyses.samples import Rows, Samples
from pipeline.analyses.verdict import stands_out
from pipeline.metrics.calibration import Smooth, expit, logit
from pipeline.report import phrases
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Lines, ReportTable, Section, Series
from pipeline.report.wording import allowing_for_chance, decimal, interval, listed, percent, sentences, tenths
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised
from pipeline.tables.results import METRICS, Figure, figure_table
from pipeline.tables.schema import NUMBER, Column

TABLE = figure_table(
    "calibration",
    "The smooth calibration curve, its mean error, and the distribution of the risks",
    Column("risk", NUMBER, "A predicted risk on the curve, or the middle of a bin; else null"),
)
_POINTS, _BINS = 40, 10
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_LINE = ("calibration_slope", "calibration_intercept")
_SIDES = {"cases_in_bin": "with", "controls_in_bin": "without"}
_LINE_OFF_BY, _RATIO_OFF_BY = 0.2, 0.1
"""A slope or an intercept, or else observed over predicted, is a fault when it is surely off, and by more than this."""
_COMMON = 0.05
"""Whole percentages are too coarse for a rarer outcome."""
MISSED = (
    "Outcomes that happen at other hospitals would make right risks look too high. If this source learns of them all, "
    'set mapping.outcomes = "all".'
)
UNSETTLED = (
    "How often the outcome happens hangs on how patients are followed. If this source learns of every outcome, set "
    'mapping.outcomes = "all".'
)
_METHOD = (
    "The curve is a logistic fit of the outcome on a restricted cubic spline of the risk's logit, with three to five "
    "knots and a band that allows for repeated patients. It is drawn over the middle 96% of the risks. The mean error "
    "(ICI) is its mean distance from the diagonal."
)


def analyses(study: Study) -> Iterator[Analysis]:
    if study.gives_risk:
        methods = {"Calibration curve": _METHOD}
        yield Analysis.of(TABLE, _compute, sections=_section, methods=methods, needs=(METRICS.name,))


def _compute(everyone: Samples) -> Rows:
    for samples in everyone.outcomes():
        if missing := samples.lacking() or samples.unfollowed():
            yield samples.row("mean_error", missing)
            continue
        yield from _distribution(samples)
        main = stored_figures(METRICS, samples.tables)[()]
        yield from (samples.row(metric, main[samples.name, metric]) for metric in _LINE)
        yield from _curve(samples)


def _curve(samples: Samples) -> Rows:
    settings, risk, counts = samples.study.analysis, samples.risk, samples.counts
    if counts.fewest < settings.min_cases:
        yield samples.row("mean_error", replace(counts, reason="too few patients for a curve"))
        return
    if (smooth := Smooth.of(samples.truth, risk, samples.weights, samples.bootstrap, counts.fewest)) is None:
        yield samples.row("mean_error", replace(counts, reason="the fit does not converge"))
        return

    def figure(estimate: float, lower: float, upper: float) -> Figure:
        return replace(counts, estimate=estimate, lower=lower, upper=upper)

    yield samples.row("mean_error", figure(*smooth.mean_error(risk, settings.seed)))
    # The ends are rounded, so that neither is one patient's risk.
    low, high = expit(logit(np.quantile(risk, [0.02, 0.98])).round(1))
    risks = np.unique(np.linspace(low, high, _POINTS))
    for at, values in zip(risks.tolist(), smooth.at(risks).T.tolist(), strict=True):
        yield samples.row("observed", figure(*values), risk=at)


def _distribution(samples: Samples) -> Rows:
    """The scale reaches as far as `min_count` patients do, and the last bin also holds the fewer beyond it."""
    highest = pd.Series(samples.risk).groupby(samples.bootstrap.patient_of).max()
    width = _scale(highest.nlargest(samples.study.analysis.min_count).min()) / _BINS
    bins = np.minimum(samples.risk // width, _BINS - 1).astype(np.intp)
    for metric, side in zip(_SIDES, (samples.truth, samples.is_control), strict=True):
        for number, figure in enumerate(samples.plain_shares(bins, _BINS, side)["in"]):
            yield samples.row(metric, figure, risk=round((number + 0.5) * width, 6))


def _scale(highest: float) -> float:
    return next(top for top in _SCALES if top >= highest)


def finding(results: Results) -> Finding:
    """For the answer too."""
    main = results.main
    judged = [name for name in results.judged if main[name, "observed_expected"].lower is not None]
    if not judged:
        text = "There are too few patients with a known outcome, or the risks are all 0."
        return Finding("Whether its risks can be believed is not known.", text, "unsure")
    if not all(map(results.risk_is_firm, judged)):
        return Finding("Whether its risks can be believed is not settled.", UNSETTLED, "unsure")
    biases = {name: _bias(results, name) for name in judged}
    slopes = {name: _fault_of_slope(main[name, "calibration_slope"]) for name in judged}
    if not (faulty := [name for name in judged if biases[name] or slopes[name]]):
        text = sentences(*(_on_average(results, name) for name in judged))
        return Finding(f"No large bias is seen in its risks{results.naming(' of ', judged)}.", text, "good")
    words = [_on_average(results, name, biases[name]) for name in judged if biases[name]]
    for fault in filter(None, dict.fromkeys(slopes.values())):
        names = listed([results.named(name) for name in judged if slopes[name] == fault])
        words.append(f"{capitalised(fault.format(names))}.")
    if phrases.TOO_HIGH in biases.values() and may_miss_outcomes(results.study, results.is_run):
        words.append(MISSED)
    is_far_off = any(f"risks of {name}" in results.verdicts for name in judged)
    headline = f"Its risks{results.naming(' of ', faulty)} cannot be taken at face value."
    is_bad = is_far_off or phrases.REVERSED in slopes.values()
    return Finding(headline, sentences(*words), "bad" if is_bad else "unsure")


def may_miss_outcomes(study: Study, is_run: bool) -> bool:
    """Whether an outcome can happen where the source does not learn of it. A table's labels are taken as they are."""
    is_followed_out = study.cohort.outcome is not None and study.cohort.outcome.follow_up != "stay"
    return is_run and is_followed_out and not study.learns_of_outcome


def _bias(results: Results, name: str) -> str:
    ratio, intercept = results.main[name, "observed_expected"], results.main[name, "calibration_intercept"]
    side = _side(ratio, 1, _RATIO_OFF_BY) or _side(intercept, 0, _LINE_OFF_BY)
    return {-1: phrases.TOO_HIGH, 0: "", 1: phrases.TOO_LOW}[side]


def _fault_of_slope(slope: Figure) -> str:
    if stands_out(slope, -1):
        return phrases.REVERSED
    return {-1: phrases.TOO_SURE, 0: "", 1: phrases.TOO_UNSURE}[_side(slope, 1, _LINE_OFF_BY)]


def _side(figure: Figure, ideal: float, margin: float) -> int:
    """-1 or 1 where a figure is surely under or over its ideal, and by more than the margin; else 0."""
    figure = figure.exact
    if figure.estimate is None or figure.lower is None or figure.upper is None:
        return 0
    is_off = abs(figure.estimate - ideal) > margin and not figure.lower <= ideal <= figure.upper
    return 0 if not is_off else -1 if figure.estimate < ideal else 1


def _on_average(results: Results, name: str, bias: str = "") -> str:
    """As two shares where they show it, and else as their ratio, with the `bias` in words."""
    risk, ratio, named = results.risk(name), results.main[name, "observed_expected"], results.named(name)
    bias = bias and f"{capitalised(bias.format(named))}."
    if not ratio.estimate:
        return bias
    predicted = (risk.estimate or 0) / ratio.estimate
    if risk.is_plain and min(risk.estimate or 0, predicted) >= _COMMON:
        expected, observed = percent(min(predicted, 1)), percent(risk.estimate)
        return f"It predicted {named} in {expected} of {results.unit}, and {observed} had it."
    often = f"{capitalised(named.replace('_', ' '))} happened {decimal(ratio.estimate)} times as often as it predicted."
    return sentences(bias, often, allowing_for_chance(ratio))


def _section(results: Results) -> Iterator[Section]:
    if results.has_figures:
        blocks: list[Block] = [finding(results), _table(results), *_charts(results)]
        yield Section("Can its probabilities be believed?", blocks)


def _table(results: Results) -> ReportTable:
    figures = Figures(results.main | results.figures(TABLE)[None,])
    lines = (
        ("Cases observed over predicted", "1", "observed_expected", decimal),
        ("Calibration slope", "1", "calibration_slope", decimal),
        ("Calibration intercept", "0", "calibration_intercept", decimal),
        ("Mean error of a risk", "0%", "mean_error", tenths),
        ("Brier score", "0", "brier", partial(decimal, digits=3)),
    )
    rows = [
        [title, ideal, *(interval(figures[name, metric], form) for name in results.outcomes)]
        for title, ideal, metric, form in lines
    ]
    note = (
        "A slope under 1 means that the model is too sure: patients differ less in risk than it says. An intercept "
        "under 0 means that its risks are too high. The Brier score is the mean squared error of the risks."
    )
    header = ["Figure", "Perfect", *map(results.study.title_of, results.outcomes)]
    return ReportTable("calibration", "Calibration", header, rows, note, denominator=results.denominator)


def _charts(results: Results) -> Iterator[Lines]:
    every = {
        name: _series(results, name, "observed", results.study.title_of(name)) for name in results.outcomes
    }
    curves = {name: curve for name, curve in every.items() if np.isfinite(curve.y).any()}
    if curves:
        values = (part for curve in curves.values() for part in (curve.x, curve.y, *(curve.band or ())))
        top = _scale(max(map(np.nanmax, values)))
        note = "Where a curve lies under the diagonal, the risks are too high. The band is the 95% interval."
        drawn, span = [*curves.values(), Series("Perfect", (0, top), (0, top), "guide")], (0.0, top)
        axes = f"Predicted risk{IN_PERCENT}", f"Observed risk{IN_PERCENT}"
        yield Lines("calibration", "Calibration curve", *axes, drawn, note, span, span)
    for name, curve in curves.items():
        labels = {metric: f"{word.capitalize()} {results.named(name)}" for metric, word in _SIDES.items()}
        sides = [_series(results, name, metric, label) for metric, label in labels.items()]
        note = "The less the two overlap, the better the model tells them apart."
        if results.disclosure.rounds:
            note += " Bands with few patients are drawn roughly, or as empty."
        axes = f"Predicted risk{IN_PERCENT}", f"Share in each band{IN_PERCENT}"
        yield Lines(f"risks_{name}", f"Distribution of risks: {curve.label}", *axes, sides, note)


def _series(results: Results, name: str, metric: str, label: str) -> Series:
    rows = [row for row in results.rows(TABLE) if (row["class"], row["metric"]) == (name, metric)]
    is_curve = metric == "observed"
    gap = nan if is_curve else 0
    y, lower, upper = (
        [gap if (value := getattr(row["figure"], part)) is None else value for row in rows]
        for part in ("estimate", "lower", "upper")
    )
    return Series(label, [row["risk"] for row in rows], y, band=(lower, upper) if is_curve else None)
