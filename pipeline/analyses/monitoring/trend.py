"""The score over time, and each period's figures."""

from collections.abc import Iterator

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring import factors
from pipeline.analyses.monitoring.alarms import inline
from pipeline.analyses.monitoring.drift import marks
from pipeline.analyses.monitoring.figures import dots, judged, precise
from pipeline.analyses.samples import Row, has_scores
from pipeline.report.blocks import DATE, Block, Grid, Lines, Series
from pipeline.report.wording import NONE, estimate, interval, listed, p_value
from pipeline.study.in_words import capitalised
from pipeline.tables.monitoring import BRIER, METRICS_BY_PERIOD, OWN_SCORE, PERIOD_TESTS, SCORE_TREND

_AUROC, _INTERCEPT = "auroc_delong", "calibration_intercept"
_METRICS = {_AUROC: "AUROC", "calibration_slope": "Calibration slope", _INTERCEPT: "Calibration intercept"}
_MEASURES = {BRIER: "the model's error", OWN_SCORE: "the model's score"}


def blocks(results: Results) -> list[Block]:
    course = results.rows(SCORE_TREND)
    if not course:
        if not has_scores(results.study):
            return ["The study names no model, so there is no score to follow over time."]
        return ["Too few patients have a score and a date to follow it over time."]
    measure, figures = course[0]["measure"], results.rows(METRICS_BY_PERIOD)
    means = [row for row in figures if row["metric"] == "mean_score"]
    average = Series(
        "Moving average", [row["end"] for row in course], [row["figure"].estimate for row in course]
    )
    series = [average, dots("Mean of the period", means)]
    note = "The line is an average that gives recent patients most weight. The bars are 95% intervals."
    if measure == BRIER:
        note += (
            " The Brier score is the squared error of the probabilities: 0 is perfect, and lower is better."
        )
    if measure == OWN_SCORE:
        note += (
            " This is the score itself, so it does not show whether the model is right. Its error would need a "
            "predicted risk, and nearly every patient followed to the end."
        )
    name = _MEASURES.get(measure) or inline(results.study, measure)
    heading, axis = f"{capitalised(name)} over time", measure if measure in _MEASURES else capitalised(name)
    return [
        Lines(
            "score-trend",
            heading,
            DATE,
            axis,
            series,
            note,
            marks=marks(results, "score", measure),
            wide=True,
        ),
        _periods(results, axis, means),
        *factors.blocks(results, name),
        *_classes(results, [row for row in figures if row["metric"] in _METRICS]),
    ]


def _periods(results: Results, measure: str, means: list[Row]) -> Grid:
    p = {(row["period"], row["against"]): estimate(row["p"], p_value) for row in results.rows(PERIOD_TESTS)}
    names = [row["period"] for row in means]
    rows = [
        [
            row["period"],
            results.count(row["figure"].n),
            interval(row["figure"], precise),
            *(p.get((row["period"], earlier), NONE) for earlier in (names[0], previous)),
        ]
        for row, previous in zip(means, [None, *names], strict=False)
    ]
    header = ["Period", "Patients", "Mean (95% interval)", "p, against the first", "p, against the previous"]
    note = (
        "A small p means that chance hardly explains the difference (Wilcoxon's test, Holm-adjusted). It is not "
        "corrected for being tested every night, so act on the alarms. Thin periods are joined to their neighbours."
    )
    return Grid(
        "score-by-period", f"{measure} by period", header, rows, note, folded=True, whom=judged(results)
    )


def _classes(results: Results, figures: list[Row]) -> Iterator[Block]:
    study = results.study
    titles = {row["class"]: study.title_of(row["class"]) for row in figures}
    shown = [row for row in figures if row["figure"].estimate is not None]
    drawn = [name for name in titles if any(row["class"] == name for row in shown)]
    if drawn:
        metrics = [name for name in _METRICS if any(row["metric"] == name for row in figures)]
        for metric in (name for name in metrics if name in (_AUROC, _INTERCEPT)):
            of_metric = [row for row in shown if row["metric"] == metric]
            series = [
                dots(titles[name], [row for row in of_metric if row["class"] == name]) for name in drawn
            ]
            yield Lines(
                f"{metric}-by-period", f"{_METRICS[metric]} by period", DATE, _METRICS[metric], series
            )
        cells = {(row["class"], row["period"], row["metric"]): _cell(row) for row in figures}
        rows = [
            [titles[name], period, *(cells[name, period, metric] for metric in metrics)]
            for name in drawn
            for period in dict.fromkeys(row["period"] for row in figures)
        ]
        note = f"With 95% intervals. {NONE} No figure: everyone or nobody had it, or the two do not overlap."
        note += " An intercept above 0 means that it is commoner than the model says." * (
            _INTERCEPT in metrics
        )
        header = [results.noun.capitalize(), "Period", *map(_METRICS.__getitem__, metrics)]
        heading = "AUROC and calibration by period" if len(metrics) > 1 else "AUROC by period"
        yield Grid(
            "metrics-by-period", heading, header, rows, note, labels=2, folded=True, whom=judged(results)
        )
    if thin := [inline(study, name) for name in titles if name not in drawn]:
        yield f"No period has enough patients with and without {listed(thin)} to judge the model by period."


def _cell(row: Row) -> str:
    return estimate(row["figure"]) if row["figure"].estimate is None else interval(row["figure"])
