"""The figures of a score that is given again and again during a stay, per step and per episode."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pipeline import progress
from pipeline.analyses import comparators
from pipeline.analyses.samples import Row, Rows, Samples
from pipeline.metrics.arrays import Numbers
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP, Course, Judged
from pipeline.metrics.shares import share
from pipeline.study.analysis import Alerting
from pipeline.study.base import Study
from pipeline.study.events import DEATH
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, fails_with
from pipeline.tables.results import ALL, METRICS, Figure, figure_table
from pipeline.tables.schema import COUNT, TEXT, Column, Table, records

MAIN = "main"
MODEL_METRICS = figure_table(
    "model_metrics", "The figures of every model, the baselines included", comparators.MODEL
)
SCORE_BANDS = Table(
    "score_bands",
    "Each model's steps and episodes in bands of falling score, from which curves are drawn",
    (
        comparators.MODEL,
        Column("class", TEXT, "The outcome, per step or per episode"),
        Column("band", COUNT, "From 0, the highest scores"),
        Column("cases", COUNT, "Steps or episodes with the outcome"),
        Column("controls", COUNT, "Those without"),
    ),
    key=("model", "class", "band"),
)
_NO_EVENTS = "No stay has the event, or all do. Check definition.outcome against the source."


def counted(study: Study, count: str) -> str:
    """A figure's `class`, such as `AKI per step`. It names the count, so no figure can travel without it."""
    return f"{study.outcome.name} {count}"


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


def compute(samples: Samples) -> AssetResult:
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
        yield name, np.where(is_compared, comparators.stored(samples, name), np.nan)


def _alerting(study: Study, model: str) -> Alerting:
    """Each model alerts from its own first threshold. With none, one is chosen to reach the PPV."""
    spec = comparators.spec_of(study, model)
    threshold = study.alert_threshold if model == MAIN else next(iter(spec.thresholds if spec else ()), None)
    return study.alerting.model_copy(update={"threshold": threshold})


def alert_threshold(samples: Samples, is_rounded: bool = False) -> float | None:
    """The main model's: as the study states it, or else as it was chosen for `metrics`, which it needs."""
    study, metric = samples.study, "threshold_rounded" if is_rounded else "threshold"
    if study.alert_threshold is not None or not (study.has_episodes and study.has_model):
        return study.alert_threshold
    rows = records(samples.tables[METRICS.name])
    return next((row["estimate"] for row in rows if (row["group"], row["metric"]) == (ALL, metric)), None)


def _is_risk(study: Study, model: str) -> bool:
    return study.model.score is None if model == MAIN else comparators.is_risk(study, model)


def _unscored(study: Study, model: str) -> str:
    if model.startswith("baseline"):
        return "too few patients with and without the event to fit it"
    return "the study names no model" if model == MAIN and not study.has_model else "it gave no score"


def curve_points(tables: Tables) -> Iterator[Row]:
    """The digest of the bands: a point at the lower edge of each."""
    for (model, count), bands in tables[SCORE_BANDS.name].groupby(["model", "class"], sort=False):
        caught, alarms = (bands[name].cumsum().tolist() for name in ("cases", "controls"))
        for true, false in zip(caught, alarms, strict=True):
            yield {
                "model": model,
                "class": count,
                "sensitivity": share(true, caught[-1]),
                "specificity": share(alarms[-1] - false, alarms[-1]),
                "ppv": share(true, true + false),
            }


def coverage(study: Study, tables: Tables) -> Iterator[Row]:
    """One row of the shares that the report's caveats give."""

    def of(rows: pd.DataFrame, flags: "pd.Series[bool]") -> Figure:
        fewest = min(rows.loc[side, "patient_id"].nunique() for side in (flags, ~flags))
        return replace(
            share(flags.sum(), len(flags)), fewest_patients=fewest, patients=rows["patient_id"].nunique()
        )

    steps = tables.select("samples", ["patient_id", "encounter_id", "at", "ended_by"])
    shares = {
        "unscored": of(steps, tables.select("predictions", ["score"])["score"].isna()),
        "cut": of(steps, steps["ended_by"].isin(["discharge", "competing"])),
    }
    is_used, name = pc.field("fault").is_null(), pc.field("name")
    if study.live_analytes:
        results = tables.where(
            "events", is_used & name.isin(study.live_analytes), ["patient_id", "is_issued"]
        )
        shares["no_issue"] = of(results, ~results["is_issued"].astype(bool))
    if DEATH in (selected.event for selected in study.cohort.endings["event"]):
        deaths = tables.where("events", is_used & (name == DEATH), ["patient_id", "happened_at"])
        stays = steps.drop_duplicates("encounter_id", keep="last").merge(deaths, how="left")
        is_soon = stays["happened_at"] <= stays["at"] + study.outcome.horizon
        shares["later_deaths"] = of(stays, is_soon & (stays["ended_by"] == "discharge"))
    yield shares
