"""Whether risks mean what they say: a smooth calibration curve with its mean error, and how the risks are spread."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import nan

import numpy as np

from pipeline.analyses.base import Analysis, Results, figure_rows
from pipeline.analyses.participants.table_one import counted
from pipeline.analyses.samples import Rows, Samples
from pipeline.analyses.verdict import risks_finding, stands_out
from pipeline.metrics.calibration import Smooth, expit, logit
from pipeline.report.blocks import IN_PERCENT, Block, Finding, Grid, Lines, Section, Series
from pipeline.report.wording import NONE, decimal, interval, sentences
from pipeline.study.base import Study
from pipeline.tables.results import ALL, METRICS, Figure, figure_table
from pipeline.tables.schema import NUMBER, Column

TITLE = "Can its probabilities be believed?"
REVERSED = "Its risks run the wrong way: the higher they are, the rarer is {}."
TABLE = figure_table(
    "calibration",
    "The smooth calibration curve, its mean error, and the distribution of the risks",
    Column(
        "risk",
        NUMBER,
        "A predicted risk on the curve, or the middle of a bin; null for a figure of the whole",
    ),
)
_POINTS, _BINS = 40, 10
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_SIDES = {"cases_in_bin": "with", "controls_in_bin": "without"}
_METHOD = (
    "The curve is a logistic fit of the outcome on a restricted cubic spline of the risk's logit, with three to five "
    "knots and a band that allows for repeated patients. It is drawn over the middle 96% of the risks. The mean error "
    "(ICI) is its mean distance from the diagonal."
)


def analyses(study: Study) -> Iterator[Analysis]:
    """With classes, their own section takes these blocks."""
    if study.gives_risk or not study.target:
        more = {"sections": _section, "needs": (METRICS.name,)} if study.target else {}
        yield Analysis.of(TABLE, _compute, methods={"Calibration curve": _METHOD}, **more)


def _compute(everyone: Samples) -> Rows:
    for samples in everyone.outcomes():
        counts = samples.counts
        if missing := samples.lacking() or samples.unfollowed():
            yield samples.row("mean_error", missing)
            continue
        yield from _distribution(samples)
        if samples.study.target:
            yield from _line(samples)
        yield from _curve(samples, counts)


def _line(samples: Samples) -> Rows:
    """The slope and the intercept, as the main analysis has fitted them."""
    for row in figure_rows(METRICS, samples.tables):
        is_main = (row["group"], row["class"]) == (ALL, samples.name)
        if is_main and row["metric"] in ("calibration_slope", "calibration_intercept"):
            yield samples.row(row["metric"], row["figure"])


def _curve(samples: Samples, counts: Figure) -> Rows:
    settings, risk = samples.study.analysis, samples.risk
    is_enough = counts.fewest >= settings.min_cases
    smooth = (
        Smooth.of(samples.truth, risk, samples.weights, samples.bootstrap, counts.fewest)
        if is_enough
        else None
    )
    if smooth is None:
        reason = "the fit does not converge" if is_enough else "too few patients for a curve"
        yield samples.row("mean_error", replace(counts, reason=reason))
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
    """The last bin also holds the few risks beyond the scale."""
    width = next(each for each in _SCALES if each >= np.quantile(samples.risk, 0.98)) / _BINS
    bins = np.minimum(samples.risk // width, _BINS - 1).astype(np.intp)
    for metric, side in zip(_SIDES, (samples.truth, samples.is_control), strict=True):
        for number, figure in enumerate(samples.plain_shares(bins, _BINS, side)["in"]):
            yield samples.row(metric, figure, risk=round((number + 0.5) * width, 6))


def _section(results: Results) -> Iterator[Section]:
    main = (
        row
        for row in results.rows(METRICS)
        if (row["group"], row["class"]) == (ALL, results.study.outcome.name)
    )
    own = (row for row in results.rows(TABLE) if row["risk"] is None)
    found = defaultdict(Figure, {row["metric"]: row["figure"] for row in (*main, *own)})
    rows = [
        ["Outcomes observed over predicted", "1", interval(found["observed_expected"])],
        ["Calibration slope", "1", interval(found["calibration_slope"])],
        ["Calibration intercept", "0", interval(found["calibration_intercept"])],
        ["Mean error of a risk", "0%", mean_error(results, results.study.outcome.name)],
        ["Brier score", "0", interval(found["brier"], partial(decimal, digits=3))],
    ]
    note = (
        "A slope under 1 means that patients differ less in risk than the model says. An intercept under 0 means "
        "that its risks are too high. The Brier score is the mean squared error of the risks."
    )
    grid = Grid(
        "calibration", "Calibration", ["Figure", "Perfect", "Found"], rows, note, whom=counted(results)
    )
    yield Section(TITLE, [_conclusion(results, found), *charts(results), grid])


def _conclusion(results: Results, found: Mapping[str, Figure]) -> Finding:
    average, slope, error = found["observed_expected"], found["calibration_slope"].exact, found["mean_error"]
    if not (finding := risks_finding(results, average)):
        return Finding(
            "Its risks cannot be judged.", f"The reason: {average.reason or error.reason}.", "unsure"
        )
    points = decimal(100 * (error.estimate or 0), 1)
    more = f"From low risks to high ones, prediction and reality differ by {points} percentage points on average."
    if results.is_judged(slope) and stands_out(slope, -1):
        finding = replace(finding, headline=REVERSED.format("the outcome"), tone="bad")
    elif results.is_judged(slope) and slope.lower is not None and not slope.lower <= 1 <= (slope.upper or 0):
        headline = f"{finding.headline} Patients differ {'more' if slope.lower > 1 else 'less'} in risk than it says."
        finding = replace(finding, headline=headline, tone="bad" if finding.tone == "bad" else "unsure")
    return replace(finding, text=sentences(finding.text, more * (error.estimate is not None)))


def mean_error(results: Results, name: str) -> str:
    """In points of risk."""
    rows = (row for row in results.rows(TABLE) if (row["class"], row["metric"]) == (name, "mean_error"))
    return interval(
        next((row["figure"] for row in rows), Figure()),
        lambda value: NONE if value is None else f"{decimal(100 * value, 1)}%",
    )


def charts(results: Results) -> Iterator[Block]:
    def series(name: str, metric: str, label: str) -> Series:
        rows = [row for row in results.rows(TABLE) if (row["class"], row["metric"]) == (name, metric)]
        gap = nan if metric == "observed" else 0
        y, lower, upper = (
            [gap if (value := getattr(row["figure"], part)) is None else value for row in rows]
            for part in ("estimate", "lower", "upper")
        )
        return Series(
            label, [row["risk"] for row in rows], y, band=(lower, upper) if metric == "observed" else None
        )

    names = results.study.model.classes if not results.study.target else [results.study.outcome.name]
    every = {name: series(name, "observed", results.study.title_of(name)) for name in names}
    curves = {name: each for name, each in every.items() if np.isfinite(each.y).any()}
    if curves:
        top = next(each for each in _SCALES if each >= max(max(*own.x, *own.y) for own in curves.values()))
        note = (
            "Where a curve lies under the dashed line, the risks are too high. The band is the 95% interval."
        )
        drawn, span = [*curves.values(), Series("Perfect", (0, top), (0, top), "guide")], (0.0, top)
        axes = f"Predicted risk{IN_PERCENT}", f"Observed risk{IN_PERCENT}"
        yield Lines("calibration", "Calibration curve", *axes, drawn, note, span, span)
    for name, curve in curves.items():
        what = "the outcome" if results.study.target else curve.label
        sides = [series(name, metric, f"{word.capitalize()} {what}") for metric, word in _SIDES.items()]
        note = "The less the two overlap, the better the model tells them apart."
        note += " Bands with few patients are drawn roughly, or as empty." * results.disclosure.rounds
        axes = f"Predicted risk{IN_PERCENT}", f"Share in each band{IN_PERCENT}"
        yield Lines(f"risks_{name}", f"Distribution of risks: {curve.label}", *axes, sides, note)
