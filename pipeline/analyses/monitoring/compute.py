"""The monitoring tables, from the watched patients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pipeline.analyses.monitoring.sizes import size_rows
from pipeline.analyses.monitoring.watched import Watched
from pipeline.analyses.samples import has_scores
from pipeline.metrics.monitoring import drift, periods
from pipeline.metrics.monitoring.discrimination import Judged
from pipeline.metrics.monitoring.regression import regression
from pipeline.metrics.monitoring.updating import backtest
from pipeline.tables import monitoring as tables
from pipeline.tables.collection import Tables


def drift_tables(watched: Watched, run: Tables | None = None) -> dict[str, pd.DataFrame]:
    settings = watched.settings
    if settings.baseline_from:
        start = pd.Timestamp(settings.baseline_from).tz_localize(
            watched.study.mapping.time_zone, ambiguous=True, nonexistent="shift_forward"
        )
        watched = replace(watched, frame=watched.frame[watched.frame["at"] >= start])
    streams = [*_streams(watched), *_coding_streams(watched, run)]
    alarms, states = drift.find_drift(streams, watched.factors, settings.false_alarms_per_year)
    return {
        tables.DRIFT.name: tables.DRIFT.frame(
            row | _judgement(row, watched) | _people(row, watched) for row in alarms
        ),
        tables.DRIFT_SIZES.name: tables.DRIFT_SIZES.frame(size_rows(watched, alarms)),
        tables.DRIFT_STREAMS.name: tables.DRIFT_STREAMS.frame(states),
        tables.INPUTS_BY_PERIOD.name: tables.INPUTS_BY_PERIOD.frame(_medians(streams, watched)),
    }


def _streams(watched: Watched) -> list[drift.Stream]:
    patients, study = watched.patients, watched.study
    scores = pd.Series(watched.scores, patients.index)[np.isfinite(watched.scores)]
    analytes = [name for name in study.analytes if name in patients]
    measured = [
        name for name in dict.fromkeys([*watched.inputs, *analytes]) if name not in study.definition.ratios
    ]
    return [
        drift.Stream("score", watched.measure, scores),
        *_discrimination(watched),
        *drift.input_streams(patients, watched.inputs),
        *drift.missingness_streams(patients, measured),
    ]


def _coding_streams(watched: Watched, run: Tables | None) -> list[drift.Stream]:
    """The codes and units of the results whose values stand in the inputs."""
    if not run or "events" not in run:
        return []
    names = watched.study.cohort.traced
    columns = ["patient_id", "name", "resource_id", "happened_at", "is_taken", "code", "unit"]
    return drift.coding_streams(
        watched.patients, run.where("events", pc.field("name").isin(names), columns), names
    )


def _discrimination(watched: Watched) -> Iterator[drift.Stream]:
    """It exists before any patient is judged, so that the first one does not change the others' allowances."""
    if watched.classes and has_scores(watched.study):
        rows, truth = watched.known_classes
        judged = Judged(truth[rows], watched.probabilities[rows])
        yield drift.discrimination_stream(judged, watched.patients.index[rows])


def _medians(streams: list[drift.Stream], watched: Watched) -> Iterator[dict[str, Any]]:
    for stream in (each for each in streams if each.kind == "input" and each.values.dtype.kind == "f"):
        for period, middle, rows in watched.periods(stream.series.index):
            values = stream.values[rows]
            yield {
                "input": stream.subject,
                "period": period,
                "middle": middle,
                "n": len(values),
                "median": np.median(values),
            }


def _judgement(alarm: dict[str, Any], watched: Watched) -> dict[str, bool | None]:
    settings = watched.settings
    is_rise = {"higher": True, "lower": False}.get(alarm["change"])
    of_score = settings.higher_is_better if watched.column else False
    rise_is_good = {"score": of_score, "discrimination": True}.get(alarm["kind"])
    return {
        "is_worse": None if None in (is_rise, rise_is_good) else is_rise != rise_is_good,
        "is_acknowledged": alarm["key"].casefold() in map(str.casefold, settings.acknowledged),
        "names_people": "factor" in alarm and watched.study.names_people(alarm["factor"]),
    }


def _people(alarm: dict[str, Any], watched: Watched) -> dict[str, int | None]:
    """The streams count stays, but a value is named in shared outputs only if enough people have it."""
    people = {}
    if alarm["kind"] == "input" and alarm["level"]:
        people["level_patients"] = watched.people_with(alarm["subject"], alarm["level"])
    if alarm.get("factor_level"):
        people["factor_patients"] = watched.people_with(alarm["factor"], alarm["factor_level"])
    return people


def trend_tables(watched: Watched) -> dict[str, pd.DataFrame]:
    settings, rows = watched.settings, np.isfinite(watched.scores)
    scores, times = watched.scores[rows], watched.patients.index[rows]
    spans = watched.periods(times)
    classes = {
        name: (watched.truth[rows, column], watched.probabilities[rows, column], watched.is_judged[rows])
        for column, name in enumerate(watched.classes)
    }
    trend = {
        "day": pd.DatetimeIndex(times).date,
        "measure": watched.measure,
        "score": scores,
        "ewma": periods.ewma(scores, settings.smoothing),
    }
    terms = regression(scores, {name: each[rows] for name, each in watched.factors.items()})
    return {
        tables.SCORE_TREND.name: pd.DataFrame(trend),
        tables.METRICS_BY_PERIOD.name: tables.METRICS_BY_PERIOD.frame(
            periods.period_figures(spans, scores, classes, watched.is_risk)
        ),
        tables.PERIOD_TESTS.name: tables.PERIOD_TESTS.frame(periods.period_tests(spans, scores)),
        tables.SCORE_FACTORS.name: tables.SCORE_FACTORS.frame(
            row
            | {"names_people": watched.study.names_people(row["factor"])}
            | {"patients": row.get("level") and watched.people_with(row["factor"], row["level"])}
            for row in terms
        ),
    }


def updating_tables(watched: Watched) -> dict[str, pd.DataFrame]:
    years = watched.settings.update_years
    rows = backtest(watched.history(), years) if years and watched.is_judged.any() else ()
    return {tables.UPDATING.name: tables.UPDATING.frame(rows)}
