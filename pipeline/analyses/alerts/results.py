"""The tables of steps and episodes, and what the report reads of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import pandas as pd
import pyarrow.compute as pc

from pipeline.analyses import comparators
from pipeline.analyses.base import Results
from pipeline.analyses.samples import Row
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP
from pipeline.metrics.shares import share
from pipeline.report.wording import HIDDEN, NONE, decimal, estimate, interval
from pipeline.study.base import Study
from pipeline.study.events import DEATH
from pipeline.study.times import in_words
from pipeline.tables.collection import Tables
from pipeline.tables.results import WITHHELD, Figure, figure_table
from pipeline.tables.schema import COUNT, TEXT, Column, Table

COVERAGE = "alert_coverage"
MAIN = "main"
PER = {PER_STEP: "per prediction", PER_EPISODE: "per stay"}
"""What the report calls the two ways of counting."""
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


def counted(study: Study, count: str) -> str:
    """A figure's `class`, such as `AKI per step`. It names the count, so no figure can travel without it."""
    return f"{study.outcome.name} {count}"


def curve_points(tables: Tables) -> Iterator[Row]:
    """At the lower edge of each band."""
    for (model, count), bands in tables[SCORE_BANDS.name].groupby(["model", "class"], sort=False):
        found, alarms = (bands[name].cumsum().tolist() for name in ("cases", "controls"))
        for true, false in zip(found, alarms, strict=True):
            shares = {
                "true": share(true, found[-1]),
                "false": share(false, alarms[-1]),
                "ppv": share(true, true + false),
            }
            yield {"model": model, "class": count} | shares


def coverage(study: Study, tables: Tables) -> Iterator[Row]:
    """One row of the shares that the report's caveats give."""

    def of(rows: pd.DataFrame, flags: "pd.Series[bool]") -> Figure:
        fewest = min(rows.loc[each, "patient_id"].nunique() for each in (flags, ~flags))
        return replace(
            share(flags.sum(), len(flags)), fewest_patients=fewest, patients=rows["patient_id"].nunique()
        )

    steps = tables.select("samples", ["patient_id", "encounter_id", "at", "ended_by"])
    found = {
        "unscored": of(steps, tables.select("predictions", ["score"])["score"].isna()),
        "cut": of(steps, steps["ended_by"].isin(["discharge", "competing"])),
    }
    is_used, name = pc.field("fault").is_null(), pc.field("name")
    if study.live_analytes:
        results = tables.where(
            "events", is_used & name.isin(study.live_analytes), ["patient_id", "is_issued"]
        )
        found["no_issue"] = of(results, ~results["is_issued"].astype(bool))
    if DEATH in (selected.event for selected in study.cohort.endings["event"]):
        deaths = tables.where("events", is_used & (name == DEATH), ["patient_id", "happened_at"])
        stays = steps.drop_duplicates("encounter_id", keep="last").merge(deaths, how="left")
        is_soon = stays["happened_at"] <= stays["at"] + study.outcome.horizon
        found["later_deaths"] = of(stays, is_soon & (stays["ended_by"] == "discharge"))
    yield found


class AlertResults:
    def __init__(self, results: Results) -> None:
        study = self.study = results.study
        self.base, self.outcome = results, study.outcome.name
        self.models = ({MAIN: study.model.name} if study.has_model else {}) | comparators.titles(study)
        """Titles by key. The first is the one that the answer is about."""
        rows = results.rows(MODEL_METRICS)
        self._figures = {(row["model"], row["class"], row["metric"]): row["figure"] for row in rows}

    def figure(self, model: str, count: str, metric: str) -> Figure:
        found: Figure = self._figures.get((model, counted(self.study, count), metric), Figure())
        return found

    def text(self, model: str, count: str, metric: str, form: Callable[[float | None], str] = decimal) -> str:
        figure = self.figure(model, count, metric)
        return NONE if estimate(figure) == NONE else interval(figure, form)

    def part(self, model: str, count: str, metric: str) -> str:
        figure = self.figure(model, count, metric)
        if figure.is_share:
            return self.base.part(figure)
        is_withheld = figure.count and figure.reason == WITHHELD
        return HIDDEN if is_withheld else self.base.count(figure.count)

    def threshold(self, model: str) -> float | None:
        return self.figure(model, PER_STEP, "threshold_rounded").estimate

    @property
    def horizon(self) -> str:
        assert self.study.cohort.outcome
        return in_words(self.study.cohort.outcome.within)

    def covered(self, name: str) -> Figure:
        found: Figure = self.base.rows(COVERAGE)[0].get(name, Figure())
        return found
