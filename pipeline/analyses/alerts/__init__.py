"""A score that is given again and again during a stay, judged per step and per episode."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pipeline import progress
from pipeline.analyses import comparators
from pipeline.analyses.alerts import answer, evidence
from pipeline.analyses.alerts.results import (
    COVERAGE,
    MAIN,
    MODEL_METRICS,
    SCORE_BANDS,
    AlertResults,
    counted,
    coverage,
    curve_points,
)
from pipeline.analyses.base import Analysis
from pipeline.analyses.samples import Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP, Course, Judged
from pipeline.study.analysis import Alerting
from pipeline.study.base import Study
from pipeline.tables.computed import AssetResult, fails_with, warning
from pipeline.tables.results import ALL, METRICS, Figure
from pipeline.tables.schema import records

_NO_EVENTS = "No stay has the event, or all do. Check definition.outcome against the source."


def analyses(study: Study) -> Iterator[Analysis]:
    if not study.has_episodes:
        return
    method = (
        f"Intervals come from {study.analysis.resamples:,} resamples of patients, each with all their stays "
        "and predictions; those of calibration are cluster-robust. The hours of warning run from the first alert "
        "within the horizon to the outcome. Patient-days run from admission to the end of follow-up. The result "
        "tables call a prediction a step, and a stay an episode."
    )
    yield Analysis(
        MODEL_METRICS.name,
        "Each model's figures per step and per episode, with intervals that resample patients",
        (MODEL_METRICS, SCORE_BANDS),
        _compute,
        sections=lambda results: evidence.sections(results.once(AlertResults)),
        answer=lambda results: answer.answer(results.once(AlertResults)),
        closing=lambda results: answer.closing(results.once(AlertResults)),
        verdicts=lambda results: answer.conclusions(results.once(AlertResults)),
        digests={SCORE_BANDS.name: curve_points, COVERAGE: partial(coverage, study)},
        methods={"Predictions and stays": method},
        needs=(METRICS.name, comparators.SCORES),
        checks=warning(events_occur="Some stays have the event, and some do not"),
    )


def main_figures(samples: Samples) -> Rows:
    """For `metrics`: the main model's, of everyone and then of each group at everyone's threshold."""
    study, alerting = samples.study, _alerting(samples.study, MAIN)
    for group, members in samples.groups():
        rows = list(
            _figures(Judged(Course.of(members.frame), members.score, study.analysis), MAIN, alerting, study)
        )
        yield from (row | {"group": group} for row in rows)
        if group == ALL:
            threshold = next(row["estimate"] for row in rows if row["metric"] == "threshold")
            alerting = alerting.model_copy(update={"threshold": threshold})


def _figures(judged: Judged, model: str, alerting: Alerting, study: Study) -> Rows:
    for count, figures in judged.figures(alerting, _is_risk(study, model)).items():
        if np.isnan(judged.score).all() and len(judged.score):
            figures = dict.fromkeys(figures, Figure(count=0, reason=_unscored(study, model)))
        yield from (figure.row(counted(study, count), metric) for metric, figure in figures.items())


def _compute(samples: Samples) -> AssetResult:
    study, course, bands = samples.study, Course.of(samples.frame), []
    names = [counted(study, count) for count in (PER_STEP, PER_EPISODE)]
    main = (
        row for row in records(samples.tables[METRICS.name]) if row["group"] == ALL and row["class"] in names
    )
    rows = [row | {"model": MAIN} for row in main]
    for model, score in progress.counted(
        samples.origin.progress, "Resampling patients", [*_scores(samples)], "models"
    ):
        judged = Judged(course, score, study.analysis)
        if model != MAIN:
            rows += (
                row | {"model": model} for row in _figures(judged, model, _alerting(study, model), study)
            )
        for name, count in judged.counts.items():
            bands += [
                band | {"model": model, "class": counted(study, name)}
                for band in count.bands(study.analysis.min_count)
            ]
    has_event = course.highest(course.outcome.astype(float))
    return AssetResult(
        {MODEL_METRICS.name: MODEL_METRICS.frame(rows), SCORE_BANDS.name: SCORE_BANDS.frame(bands)},
        {"events_occur": fails_with(None if len(set(has_event)) == 2 else _NO_EVENTS)},
    )


def _scores(samples: Samples) -> Iterator[tuple[str, Numbers]]:
    """The others are judged on the steps that the main model scored, if it scored any."""
    yield MAIN, samples.score
    is_compared = samples.is_scored | ~samples.is_scored.any()
    for name in comparators.titles(samples.study):
        yield name, np.where(is_compared, samples.tables[comparators.SCORES][name].to_numpy(float), np.nan)


def _alerting(study: Study, model: str) -> Alerting:
    return study.alerting.model_copy(update={"threshold": study.alert_threshold if model == MAIN else None})


def _is_risk(study: Study, model: str) -> bool:
    return study.model.score is None if model == MAIN else comparators.is_risk(study, model)


def _unscored(study: Study, model: str) -> str:
    if model.startswith("baseline"):
        return "too few patients with and without the event to fit it"
    return "the study names no model" if model == MAIN and not study.has_model else "it gave no score"
