"""The figures of a score that is given again and again during a stay, per step and per episode."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pipeline import progress
from pipeline.analyses import comparators
from pipeline.analyses.base import stored_figures
from pipeline.analyses.comparators import MAIN
from pipeline.analyses.samples import Row, Rows, Samples, patient_numbers
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP, Course, Judged
from pipeline.metrics.shares import share, share_of
from pipeline.study.base import Study
from pipeline.study.events import DEATH
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, fails_with
from pipeline.tables.results import ALL, METRICS, Figure, figure_table
from pipeline.tables.schema import COUNT, TEXT, Column, Table, records

MODEL_METRICS = figure_table(
    "model_metrics", "Each model's figures, per step and per episode", comparators.MODEL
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
    study, threshold = samples.study, samples.study.alert_threshold
    for group, members in samples.groups():
        judged = Judged(Course.of(members.frame), members.score, study.analysis)
        rows: list[Row] = [row | {"group": group} for row in _figures(study, judged, MAIN, threshold)]
        yield from rows
        if group == ALL:
            threshold = next(row["estimate"] for row in rows if row["metric"] == "threshold")


def _figures(study: Study, judged: Judged, key: str, threshold: float | None) -> Rows:
    """With no threshold, one is chosen to reach the PPV."""
    model, reason = comparators.entrants(study)[key], "it gave no score"
    if model.spec is None:
        reason = "too few patients with and without the event to fit it"
    elif key == MAIN and not study.has_model:
        reason = "the study names no model"
    alerting = study.alerting.model_copy(update={"threshold": threshold})
    for count, figures in judged.figures(alerting, model.is_risk).items():
        if np.isnan(judged.score).all() and len(judged.score):
            figures = dict.fromkeys(figures, Figure(count=0, reason=reason))
        for metric, figure in figures.items():
            yield figure.row(counted(study, count), metric, model=key)


def compute(samples: Samples) -> AssetResult:
    """The other models are judged on the steps that the main one scored, if it scored any."""
    study, course, bands = samples.study, Course.of(samples.frame), []
    names, main = [counted(study, count) for count in (PER_STEP, PER_EPISODE)], samples.tables[METRICS.name]
    rows = records(main[(main["group"] == ALL) & main["class"].isin(names)].assign(model=MAIN))
    is_compared, models = samples.is_scored | ~samples.is_scored.any(), comparators.entrants(study)
    for key in progress.counted(samples.origin.progress, "Resampling patients", [*models], "models"):
        score = samples.score if key == MAIN else comparators.stored(samples, key)
        judged = Judged(course, np.where(is_compared, score, np.nan), study.analysis)
        if key != MAIN:
            rows += _figures(study, judged, key, next(iter(models[key].thresholds), None))
        for name, count in judged.counts.items():
            keys = {"model": key, "class": counted(study, name)}
            bands += [band | keys for band in count.bands(study.analysis.min_count)]
    has_event = course.highest(course.outcome.astype(float))
    return AssetResult(
        {MODEL_METRICS.name: MODEL_METRICS.frame(rows), SCORE_BANDS.name: SCORE_BANDS.frame(bands)},
        {"events_occur": fails_with(None if len(set(has_event)) == 2 else _NO_EVENTS)},
    )


def alert_threshold(samples: Samples, metric: str = "threshold") -> float | None:
    """The main model's: as the study states it, or else as it was chosen for `metrics`, which it needs."""
    study = samples.study
    if study.alert_threshold is not None or not (study.has_episodes and study.has_model):
        return study.alert_threshold
    return stored_figures(METRICS, samples.tables)[()][counted(study, PER_STEP), metric].estimate


def curve_points(tables: Tables) -> Iterator[Row]:
    """The digest of the bands: a point at the lower edge of each."""
    for (model, count), bands in tables[SCORE_BANDS.name].groupby(["model", "class"], sort=False):
        caught, alarms = (bands[name].cumsum().tolist() for name in ("cases", "controls"))
        for true, false in zip(caught, alarms, strict=True):
            point = {"sensitivity": share(true, caught[-1]), "ppv": share(true, true + false)}
            point["specificity"] = share(alarms[-1] - false, alarms[-1])
            yield {"model": model, "class": count} | point


def coverage(study: Study, tables: Tables) -> Iterator[Row]:
    """One row of the shares that the report's caveats give."""

    def of(rows: pd.DataFrame, flags: "pd.Series[bool]") -> Figure:
        patients, is_flagged = Bootstrap(len(rows), 0, 0, patient_numbers(rows)), flags.to_numpy(bool)
        return patients.of_patients(share_of(is_flagged), is_flagged, ~is_flagged)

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
