"""A score that is given again and again during a stay, judged per step and per episode."""

from collections.abc import Iterator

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
from pipeline.analyses.samples import Row, Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.bootstrap import LARGE_METHOD
from pipeline.metrics.episodes import Course, Judged
from pipeline.study.base import Study
from pipeline.study.monitoring import Alerting
from pipeline.tables.computed import AssetResult, fails_with, warning
from pipeline.tables.results import METRICS, Figure

_NO_EVENTS = "No stay has the event, or all do. Check definition.outcome against the source."


def analyses(study: Study) -> Iterator[Analysis]:
    if not study.has_episodes:
        return
    is_main = study.cohort.candidate == "stay"
    method = (
        f"Intervals come from {study.analysis.resamples:,} resamples of patients, each with all their stays "
        "and predictions; those of calibration are cluster-robust. The hours of warning run from the first alert "
        "within the horizon to the outcome. Patient-days run from admission to the end of follow-up. The result "
        "tables call a prediction a step, and a stay an episode." + f" {LARGE_METHOD}" * is_main
    )
    yield Analysis(
        METRICS.name if is_main else MODEL_METRICS.name,
        "Each model's figures per step and per episode, with intervals that resample patients",
        (*[METRICS] * is_main, MODEL_METRICS, SCORE_BANDS),
        _compute,
        sections=lambda results: evidence.sections(results.once(AlertResults)),
        answer=lambda results: answer.answer(results.once(AlertResults)),
        closing=lambda results: answer.closing(results.once(AlertResults)),
        verdicts=lambda results: answer.conclusions(results.once(AlertResults)),
        digests={SCORE_BANDS.name: curve_points, COVERAGE: coverage},
        methods={"Predictions and stays": method},
        needs=("cohort", comparators.SCORES),
        checks=warning(events_occur="Some stays have the event, and some do not"),
    )


def _compute(samples: Samples) -> AssetResult:
    study, rows, bands = samples.study, [], []
    course, least = Course.of(samples.frame, _undated(samples)), study.analysis.min_count
    for model, score in progress.counted(
        samples.origin.progress, "Resampling patients", [*_scores(samples)], "models"
    ):
        judged = Judged(course, score, study.analysis)
        for count, figures in judged.figures(_alerting(study, model), _is_risk(study, model)).items():
            name = counted(study, count)
            if np.isnan(score).all() and len(score):
                figures = dict.fromkeys(figures, Figure(count=0, reason=_unscored(study, model)))
            rows += [figure.row(name, metric, model=model) for metric, figure in figures.items()]
            bands += [band | {"model": model, "class": name} for band in judged.counts[count].bands(least)]
    main = [*(row for row in rows if row["model"] == MAIN), *_by_group(samples, rows)]
    every, has_event = MODEL_METRICS.frame(rows), course.highest(course.outcome.astype(float))
    return AssetResult(
        {
            METRICS.name: METRICS.frame(main),
            MODEL_METRICS.name: every,
            SCORE_BANDS.name: SCORE_BANDS.frame(bands),
        },
        {"events_occur": fails_with(None if len(set(has_event)) == 2 else _NO_EVENTS)},
    )


def _by_group(samples: Samples, overall: list[Row]) -> Rows:
    """The main model's figures in each group of stays, at everyone's threshold."""
    study = samples.study
    threshold = next(
        row["estimate"] for row in overall if (row["model"], row["metric"]) == (MAIN, "threshold")
    )
    alerting = study.alerting.model_copy(update={"threshold": threshold})
    for group, own in list(samples.groups())[1:] if study.cohort.candidate == "stay" else ():
        judged = Judged(Course.of(own.frame, _undated(samples)), own.score, study.analysis)
        for count, figures in judged.figures(alerting, _is_risk(study, MAIN)).items():
            yield from (
                each.row(counted(study, count), metric, group=group) for metric, each in figures.items()
            )


def _undated(samples: Samples) -> list[str]:
    """The stays whose event has no time, and so no lead time."""
    if "cohort" not in samples.tables:
        return []
    stays = samples.tables["cohort"]
    return stays.loc[stays["has_event"] & stays["event_at"].isna(), "encounter_id"].tolist()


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
