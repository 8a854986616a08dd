"""The model's results by period and in the last 12 months, and the score's moving average."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import nan

import numpy as np
import pandas as pd

from pipeline.analyses.base import Results, figure_rows, stored_rows
from pipeline.analyses.monitoring.watched import Watched, inline
from pipeline.analyses.samples import Row, Rows
from pipeline.metrics.arrays import Indices, Numbers
from pipeline.metrics.calibration import calibration
from pipeline.metrics.curves import joined_bins
from pipeline.metrics.monitoring import periods
from pipeline.metrics.monitoring.changes import in_minority
from pipeline.metrics.ranking import delong
from pipeline.report.blocks import DATE, Block, Finding, Lines, ReportTable, Series
from pipeline.report.wording import NONE, decimal, estimate, interval, listed, p_value, sentences, tenths
from pipeline.study.base import Study
from pipeline.study.events import DISCHARGE
from pipeline.study.in_words import capitalised
from pipeline.tables import monitoring as declared
from pipeline.tables.collection import Tables
from pipeline.tables.monitoring import BRIER, METRICS_BY_PERIOD, OWN_SCORE, PERIOD_TESTS, SCORE_TREND
from pipeline.tables.results import ALL, Figure
from pipeline.tables.schema import Table, records

_AUROC, _RATIO = "auroc_delong", "observed_expected"
_METRICS = {
    _AUROC: "AUROC",
    _RATIO: "Observed / expected",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
_MEASURES = {BRIER: "the model's error", OWN_SCORE: "the model's score"}
_MEANINGS = {
    _AUROC: "At 0.5 it ranks no better than chance.",
    _RATIO: "Above 1, there are more cases than expected.",
    BRIER: "The Brier score is the squared error of the probabilities, so lower is better.",
    OWN_SCORE: "This is the score itself, so it shows the patients and not the model's error.",
}
_BASELINE = "The expected risk of each score is the one that this hospital's first patients had."
_WEIGHING = 3
"""So many patients, over the smoothing, carry 95% of a moving average's weight."""
precise = partial(decimal, digits=3)


def compute(watched: Watched) -> dict[str, pd.DataFrame]:
    measure, scores = watched.trend
    rows = np.flatnonzero(np.isfinite(scores))
    scores, spans = scores[rows], watched.periods(rows)
    trend = {"day": pd.DatetimeIndex(watched.patients.index[rows]).date, "measure": measure, "score": scores}
    smoothing, by_period, recent = watched.study.monitoring.smoothing, list[Row](), list[Row]()
    trend["ewma"] = pd.Series(scores).ewm(alpha=smoothing).mean()
    if measure == BRIER and len(rows):
        trend["is_in_minority"] = is_rare = in_minority(watched.truth[rows])
        trend["fewest_patients"] = watched.recent_people(rows, is_rare, round(_WEIGHING / smoothing))
    for name, middle, part in spans:
        figure = periods.mean(scores[part])
        figure = watched.as_error(figure, rows[part]) if measure == BRIER else figure
        by_period.append(figure.row(ALL, "mean_score", period=name, middle=middle))
    if len(due := np.flatnonzero(watched.is_due)):
        figures, times = partial(_figures, watched, *watched.expected()), watched.patients.index[due]
        start = int(times.searchsorted(times[-1] - pd.DateOffset(years=1), "right"))
        for name, middle, part in watched.periods(due):
            by_period += figures(due[part], period=name, middle=middle)
            # Set against a period that began a few patients away, the last 12 months would give those away.
            start = part.start if abs(part.start - start) < watched.least_rows else start
        for name, part_of_time in (("earlier", due[:start]), ("recent", due[start:])) if start else ():
            recent += figures(part_of_time, period=name, until=times[-1].date())
    return {
        SCORE_TREND.name: SCORE_TREND.filled(pd.DataFrame(trend)),
        METRICS_BY_PERIOD.name: METRICS_BY_PERIOD.frame(by_period),
        declared.RECENT_METRICS.name: declared.RECENT_METRICS.frame(recent),
        PERIOD_TESTS.name: PERIOD_TESTS.frame(periods.period_tests(spans, scores)),
    }


def _figures(watched: Watched, expected: Numbers, baseline: float, rows: Indices, **keys: object) -> Rows:
    known, with_error = rows[watched.followed[rows] == 1], rows[watched.has_error[rows]]
    people = pd.factorize(watched.people[known])[0] if watched.count_people(known) < len(known) else None
    for column, name in enumerate(watched.classes):
        truth, score = watched.truth[:, column], watched.scores[:, column]
        figures = {
            _AUROC: delong(truth[known], score[known], people)[_AUROC],
            _RATIO: periods.observed_expected(truth[rows], expected[rows, column], baseline),
            **(calibration(truth[with_error], score[with_error]) if watched.has_error.any() else {}),
        }
        for metric, figure in figures.items():
            part = {_AUROC: known, _RATIO: rows}.get(metric, with_error)
            yield watched.in_people(figure, part, truth[part]).row(name, metric, **keys)


def average_digest(study: Study, tables: Tables) -> Rows:
    """The moving average once a bin: from one patient's average to the next, it would give their scores away.

    A bin is at least a month or, in data of under a year, a quarter of one. A step in the Brier score tells the cases
    of its bin, so that has none or enough.
    """
    trend = tables[SCORE_TREND.name]
    if trend.empty:
        return
    days = trend["day"].to_numpy("datetime64[D]")
    month = days.astype("datetime64[M]")
    within = ((days - month).astype(int) // 8 + 1) / 4 if np.ptp(month).astype(int) < 12 else 1
    ends, counts = np.unique(1970 + (month.astype(int) + within) / 12, return_counts=True)
    rare = np.add.reduceat(trend["is_in_minority"].to_numpy(float, na_value=0), counts.cumsum() - counts)
    least, sides = study.analysis.min_count, (rare.tolist(), (counts - rare).tolist())
    joined = joined_bins(least, *sides) or joined_bins(least, counts.tolist())
    lasts = records(trend.iloc[counts.cumsum()[[bins.stop - 1 for bins in joined]] - 1])
    for bins, last in zip(joined, lasts, strict=True):
        figure = Figure(last["ewma"], n=int(counts[bins].sum()), fewest_patients=last["fewest_patients"])
        yield {"measure": last["measure"], "end": float(ends[bins.stop - 1]), "figure": figure}


def covered(study: Study, table: Table, metric: str, tables: Tables) -> Rows:
    """The digest of a table by period. The periods' Brier scores add up to the main one, so where those that are
    withheld have only a few cases between them, the smallest of the others is withheld too.
    """
    rows, least = figure_rows(table, tables), study.analysis.min_count
    cases = {row["period"]: row["figure"] for row in rows[::-1] if row["metric"] == metric}
    thin = [figure.fewest for figure in cases.values() if figure.fewest < least]
    solid = [period for period, figure in cases.items() if figure.fewest >= least]
    cover = min(solid, key=lambda period: cases[period].n) if solid and thin and sum(thin) < least else None
    for row in rows:
        is_cover = row["period"] == cover and row["metric"].startswith(metric)
        yield row | {"figure": replace(row["figure"], gives_away=True)} if is_cover else row


def p_digest(tables: Tables) -> Rows:
    for row in stored_rows(PERIOD_TESTS, tables):
        p = Figure(row["p_holm"], n=min(row["n"], row["n_against"]))
        yield {"period": row["period"], "against": row["against"], "p": p}


def last_year(results: Results) -> Iterator[Finding]:
    """For the answer, where the data reach further back."""
    rows, texts = results.rows(declared.RECENT_METRICS), []
    figures = {(row["class"], row["metric"], row["period"]): row["figure"] for row in rows}
    for name in dict.fromkeys(row["class"] for row in rows):
        (area, old_area), (ratio, old_ratio) = (
            [figures[name, metric, period] for period in ("recent", "earlier")] for metric in (_AUROC, _RATIO)
        )
        if results.is_shareable(area):
            text = f"the AUROC was {interval(area)}, against {estimate(old_area)} earlier. There were "
            text += f"{interval(ratio)} times as many cases as expected, against {estimate(old_ratio)}."
            texts.append(results.about(name, text))
    if texts:
        headline = (
            f"The last 12 months in which the {results.task.noun} is known, to {rows[0]['until']:%B %Y}."
        )
        if results.is_run and results.study.cohort.index.repeat:  # so they differ from the main figures
            texts.append(f"These figures count only {judged(results)}.")
        yield Finding(headline, sentences(*texts, "" if results.study.gives_risk else _BASELINE))


def by_period(results: Results) -> Iterator[Block]:
    study = results.study
    figures = [row for row in results.rows(METRICS_BY_PERIOD) if row["metric"] in _METRICS]
    shown = [row for row in figures if row["figure"].estimate is not None]
    with_area = {row["class"] for row in shown if row["metric"] == _AUROC}
    drawn = {name: study.title_of(name) for name in results.outcomes if name in with_area}
    if thin := dict.fromkeys(inline(study, row["class"]) for row in figures if row["class"] not in drawn):
        yield f"No period has enough patients with and without {listed([*thin])} to judge the model by period."
    if not drawn:
        return
    for metric, kind in ((_AUROC, "discrimination"), (_RATIO, "calibration")):
        rows, axis = [row for row in shown if row["metric"] == metric], _METRICS[metric]
        series = [dots(title, [row for row in rows if row["class"] == name]) for name, title in drawn.items()]
        note = sentences(_MEANINGS[metric], "" if metric == _AUROC or study.gives_risk else _BASELINE)
        changes = marks(results, kind)
        yield Lines(f"{metric}-by-period", f"{axis} by period", DATE, axis, series, note, marks=changes)
    lines: dict[tuple[str, str], list[str]] = {}
    for name, row in ((name, row) for name in drawn for row in figures if row["class"] == name):
        cell = interval(row["figure"]) if row["figure"].is_plain else estimate(row["figure"])
        lines.setdefault((drawn[name], row["period"]), []).append(cell)
    table = [[*labels, *cells] for labels, cells in lines.items()]
    note = f"With 95% intervals. {NONE} No figure: everyone or nobody had it, or the two do not overlap."
    header = [
        results.task.noun.capitalize(),
        "Period",
        *dict.fromkeys(_METRICS[row["metric"]] for row in figures),
    ]
    name, heading = "metrics-by-period", "AUROC and calibration by period"
    yield ReportTable(name, heading, header, table, note, labels=2, folded=True, denominator=judged(results))


def measure_in_words(results: Results) -> str:
    measure = next((row["measure"] for row in results.rows(SCORE_TREND)), BRIER)
    return _MEASURES.get(measure) or inline(results.study, measure)


def moving_average(results: Results) -> Iterator[Block]:
    course = results.rows(SCORE_TREND)
    means = [row for row in results.rows(METRICS_BY_PERIOD) if row["metric"] == "mean_score"]
    if not (course and (len(means) > 1 or means[0]["figure"].n)):
        few = "Too few patients have a score and a date"
        yield f"{few if results.study.has_model else 'No model is named'}, so no score is followed over time."
        return
    measure, name = course[0]["measure"], capitalised(measure_in_words(results))
    averages = [nan if row["figure"].estimate is None else row["figure"].estimate for row in course]
    average = Series("Moving average", [row["end"] for row in course], averages)
    axis, meaning = (measure, _MEANINGS[measure]) if measure in _MEASURES else (name, "")
    note = sentences("The line gives recent patients most weight. The bars are 95% intervals.", meaning)
    series, changes = [average, dots("Mean of the period", means)], marks(results, "score")
    if np.isnan(averages).all() and all(row["figure"].estimate is None for row in means):
        yield f"No period has enough cases and controls to show {measure_in_words(results)} over time."
        return
    if np.isnan(averages).any():
        note += " The line leaves out the times at which too few recent patients were cases, or controls."
    yield Lines("score-trend", f"{name} over time", DATE, axis, series, note, marks=changes, wide=True)

    p = {(row["period"], row["against"]): estimate(row["p"], p_value) for row in results.rows(PERIOD_TESTS)}
    names = [row["period"] for row in means]
    form = precise if measure != OWN_SCORE else tenths if results.study.score_is_risk else decimal
    rows = [
        [row["period"], results.count(row["figure"].n), interval(row["figure"], form)]
        + [p.get((row["period"], earlier), NONE) for earlier in (names[0], previous)]
        for row, previous in zip(means, [None, *names], strict=False)
    ]
    tests = "p, against the first", "p, against the previous"
    header = ["Period", results.unit.capitalize(), "Mean (95% interval)", *tests]
    note = (
        "A small p means that chance hardly explains the difference (Wilcoxon's test, Holm-adjusted). It is not "
        "corrected for being tested every night, so act on the alarms. Thin periods are joined to their neighbours."
    )
    heading = f"{axis} by period"
    yield ReportTable(
        "score-by-period", heading, header, rows, note, folded=True, denominator=judged(results)
    )


def dots(label: str, rows: Sequence[Row], with_intervals: bool = True) -> Series:
    y, lower, upper = (
        [nan if (value := getattr(row["figure"], key)) is None else value for row in rows]
        for key in ("estimate", "lower", "upper")
    )
    band = (lower, upper) if with_intervals else None
    return Series(label, [row["middle"] for row in rows], y, "dots", band)


def marks(results: Results, kind: str, subject: str | None = None) -> list[tuple[float, str]]:
    """For a chart: the middle of each month in which such a stream changed."""
    alarms = (row for row in results.rows(declared.DRIFT) if row["kind"] == kind)
    days = {row["changed_on"] for row in alarms if subject in (None, row["subject"])}
    return [(day.year + (day.month - 0.5) / 12, "change") for day in sorted(days)]


def judged(results: Results) -> str:
    """Those in whom the model's results are watched."""
    study = results.study
    if not results.is_run or study.cohort.is_once or DISCHARGE in study.cohort.index.event:
        without = ", without the differential diagnoses" if study.differentials else ""
        return f"the scored {results.unit}{without}"
    return f"the first of the {results.unit} of each stay, or outside stays of each patient's month"
