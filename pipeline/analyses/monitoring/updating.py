"""Whether updating the model would have helped."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from pipeline.analyses.base import Results
from pipeline.analyses.monitoring.trend import dots, judged, precise
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import Row
from pipeline.analyses.verdict import stands_out
from pipeline.metrics.monitoring.updating import History, backtest
from pipeline.report.blocks import DATE, Block, Finding, Lines, ReportTable
from pipeline.report.wording import NONE, estimate, interval, signed
from pipeline.scoring.model import as_numbers
from pipeline.tables.monitoring import BRIER, UNCHANGED, UPDATING

_ENOUGH = 30  # a period that has only just begun does not decide the verdict


def compute(watched: Watched) -> dict[str, pd.DataFrame]:
    study, rows, patients = watched.study, watched.has_error, watched.patients
    inputs = as_numbers(
        patients, study.model_inputs if set(study.model_inputs) <= set(patients) else [], study.texts
    )
    history = History(
        patients.index[rows], watched.classes, watched.truth[rows], watched.scores[rows], inputs[rows]
    )
    return {
        UPDATING.name: UPDATING.frame(backtest(history, study.monitoring.update_years) if rows.any() else ())
    }


def blocks(results: Results) -> list[Block]:
    figures = results.rows(UPDATING)
    if not figures:
        return []
    scores = [row for row in figures if row["metric"] == "brier"]
    shown = [row for row in figures if row["figure"].estimate is not None]
    updated = [row for row in shown if row["strategy"] != UNCHANGED]
    if not updated:
        reasons = [row["figure"].reason for row in scores if row["figure"].estimate is None]
        why = reasons[-1] if reasons else "too few patients follow the first update"
        return [f"Whether updating the model would have helped cannot be told yet: {why}."]
    strategies = list(dict.fromkeys(row["strategy"] for row in scores))
    cells = {(row["period"], row["strategy"]): estimate(row["figure"], precise) for row in scores}
    rows = [
        [period, *(cells.get((period, strategy), NONE) for strategy in strategies)]
        for period in dict.fromkeys(row["period"] for row in scores)
    ]
    note = (
        "Each period is predicted by a model that saw earlier patients only: all of them, or the recent ones of "
        "the period before. Recalibrating gives each class a new intercept and slope. Refitting is a new logistic "
        f"model on the same inputs. {NONE} No update was possible."
    )
    series = [
        dots(_title(strategy), [row for row in shown if _is(row, strategy, "brier")], with_intervals=False)
        for strategy in strategies
    ]
    latest = ([row for row in updated if row["figure"].exact.n >= _ENOUGH] or updated)[-1]["period"]
    heading, header = "Brier score with and without updates", ["Period", *map(_title, strategies)]
    return [
        _finding(shown, latest),
        Lines("updating-chart", "The model's error, had it been updated", DATE, BRIER, series, wide=True),
        ReportTable("updating", heading, header, rows, note, folded=True, denominator=judged(results)),
    ]


def _title(strategy: str) -> str:
    return strategy.replace("all", "all earlier").capitalize() + (
        "" if strategy == UNCHANGED else " patients"
    )


def _is(row: Row, strategy: str, metric: str) -> bool:
    return bool(row["strategy"] == strategy and row["metric"] == metric)


def _finding(figures: Sequence[Row], period: str) -> Finding:
    """On the latest period. The best strategy's gain must survive a correction for having been picked."""
    changes = [row for row in figures if row["period"] == period and row["metric"] == "brier_change"]
    tried = [row for row in changes if row["strategy"] != UNCHANGED]
    chosen = min(tried, key=lambda row: row["figure"].exact.estimate)
    unchanged = {row["period"]: row["figure"] for row in figures if _is(row, UNCHANGED, "brier")}
    (start, first), now, best = next(iter(unchanged.items())), unchanged[period], chosen["figure"]
    then = now.estimate + best.estimate
    text = (
        f"The model's error (the Brier score) was {precise(first.estimate)} in {start} and {precise(now.estimate)} "
        f"in {period}. With the best update, {_title(chosen['strategy']).lower()}, it would have been "
        f"{precise(then)}: a change of {interval(best, partial(signed, digits=3))}."
    )
    if not stands_out(best, -1, len(tried)):
        return Finding("Updating would not clearly have helped.", text, "plain")
    first, now = first.exact, now.exact
    if first.upper is None or now.estimate <= first.upper:
        return Finding("Updating would have helped.", text, "good")
    if now.estimate + best.exact.estimate <= first.upper:
        return Finding("Updating would have restored performance.", text, "good")
    return Finding("Updating would have restored part of the loss.", text, "unsure")
