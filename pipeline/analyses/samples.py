"""Samples with their predictions: all that an analysis sees, whether they came from FHIR or from a table."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pipeline.errors import CohortError
from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.metrics.bootstrap import Bootstrap
from pipeline.metrics.shares import Repeats
from pipeline.metrics.weighted import Weighted
from pipeline.progress import Progress, silent
from pipeline.scoring.model import Model
from pipeline.study.base import Study
from pipeline.study.task import Target, Task, probability_name
from pipeline.tables.cohort import KEY
from pipeline.tables.collection import Tables
from pipeline.tables.results import ALL, Figure

Row = dict[str, Any]
Rows = Iterator[Row]
MAX_GROUPS = 1000
MISSING, OTHER = "(missing)", "(other)"
"""The levels of a column for no value, and for its rarest values together."""
_DESCRIBING = ("age", "sex", "hours", "stay_days")


def is_live(study: Study, frame: pd.DataFrame) -> Flags:
    """Which rows are dated on or after the day on which the model went live."""
    if (day := study.analysis.live_since) is None:
        return np.zeros(len(frame), bool)
    if "at" not in frame:
        raise CohortError("analysis.live_since needs each row's date. Name their column with --date.")
    return (frame["at"] >= datetime.combine(day, time(), study.mapping.time_zone)).to_numpy(bool)


def is_dated(frame: pd.DataFrame) -> bool:
    """Whether its rows have a time, in `at`. A table need not."""
    return "at" in frame and frame["at"].dtype.kind == "M"


def texts(values: "pd.Series[Any]") -> "pd.Series[str]":
    """A column's values as the names of groups."""
    return values.convert_dtypes().astype("str").fillna(MISSING)


def patient_numbers(frame: pd.DataFrame) -> Indices:
    """Each row's patient, numbered from 0. A row that names no patient is a patient of its own."""
    numbers = pd.factorize(frame["patient_id"])[0] if "patient_id" in frame else np.full(len(frame), -1)
    numbers[numbers < 0] = numbers.max(initial=-1) + 1 + np.arange((numbers < 0).sum())
    return numbers


def repeated_rows(frame: pd.DataFrame) -> int:
    """How many rows name the patient of an earlier row."""
    return int(frame.filter(["patient_id"]).dropna().duplicated().sum())


def rows(class_: str, figures: Mapping[str, Figure], **keys: object) -> Rows:
    return (figure.row(class_, metric, **keys) for metric, figure in figures.items())


def sample_frame(study: Study, tables: Tables, inputs: Iterable[str] = ()) -> pd.DataFrame:
    """A run's samples, with their scores if it has any yet.

    They can be millions, so they come only with these `inputs` and the few that describe or group a patient.
    """
    watched = study.monitoring
    kept = {*_DESCRIBING, *study.analysis.groupings, *study.behind_formulas, *watched.factors, watched.score}
    unread = set(study.types) - kept - set(inputs)
    frame = tables.select("samples", (name for name in tables.columns("samples") if name not in unread))
    if "predictions" not in tables:
        return frame
    scores = ["score", *map(probability_name, study.model.classes)]
    # The predictions have the samples' rows, in their order.
    parts = tables.in_parts("predictions", (name for name in scores if name not in frame))
    return pd.concat([frame, *parts], axis="columns")


@dataclass(frozen=True, eq=False)
class Origin:
    """Where the samples came from."""

    model: Model | None = None
    """None where a table came with its scores."""
    is_synthetic: bool = False
    source: str | None = None
    read_at: datetime | None = None
    table: pd.DataFrame | None = None
    """Every row of a user's table, those with no label too. Its rows are taken as they are, with no guards."""
    by: str | None = None
    """The column whose values are the groups of `metrics`."""
    progress: Progress = silent

    @cached_property
    def day(self) -> date:
        """On which the data was read, in UTC."""
        return (self.read_at or datetime.now(UTC)).date()


@dataclass(frozen=True, eq=False)
class Samples(Weighted):
    study: Study
    frame: pd.DataFrame
    """`diagnosis`, or `ended_by` and `days`; the scores, null where there are none; and a few inputs.

    For any other column of the samples or the predictions, ask `inputs` or `with_inputs`.
    """
    origin: Origin = Origin()
    tables: Tables = field(default_factory=Tables)
    """Those that the analysis `needs`."""
    position: int = 0
    """Of the task's outcome that they are judged on."""
    is_of_many: bool = False
    """They were taken from a large sample, so their intervals are computed as its are."""
    _parts: dict[str, "Samples"] = field(default_factory=dict, init=False)

    @property
    def task(self) -> Task:
        return self.study.task

    def outcomes(self) -> list["Samples"]:
        """The samples of the main analysis, once for each outcome."""
        return self.targets.by_outcome()

    def by_outcome(self) -> list["Samples"]:
        """These very samples, once for each outcome."""
        positions = range(len(self.task.outcomes))
        return [self if at == self.position else self.alike(position=at) for at in positions]

    def alike(self, **changes: Any) -> "Samples":
        """The same rows with other fields. Their patients are numbered, and their resamples drawn, only once."""
        samples = replace(self, **changes)
        vars(samples)["bootstrap"] = self.bootstrap
        return samples

    def where(self, chosen: ArrayLike) -> "Samples":
        chosen = np.asarray(chosen, bool)
        return self if chosen.all() else self._part(self.frame[chosen])

    def _part(self, frame: pd.DataFrame) -> "Samples":
        return replace(self, frame=frame, is_of_many=self.bootstrap.is_large)

    def groups(self) -> Iterator[tuple[str, "Samples"]]:
        """Everyone, and then those with each value of the column that the figures are grouped by."""
        yield ALL, self
        if (by := self.origin.by) is None:
            return
        groups = texts(self.frame[by])
        if (groups == ALL).any():
            raise CohortError(f"`{by}` has the value `{ALL}`, which stands for everyone. Rename it.")
        if groups.nunique() > MAX_GROUPS:
            raise CohortError(f"`{by}` has over {MAX_GROUPS:,} values, the limit. Group by a coarser column.")
        for group, frame in self.frame.groupby(groups):
            yield str(group), self._part(frame)

    def inputs(self, names: Iterable[str]) -> Iterator[tuple[str, "pd.Series[Any]"]]:
        """Those of these columns that the samples have, in that order. They are read as they are asked for."""
        names, unread = list(dict.fromkeys(names)), dict[str, Iterator["pd.Series[Any]"]]()
        for table in (table for table in ("predictions", "samples") if table in self.tables):
            offered = set(self.tables.columns(table)) - {*self.frame, *unread}
            stored = [name for name in names if name in offered]
            columns = (values for part in self.tables.in_parts(table, stored) for _, values in part.items())
            unread |= dict.fromkeys(stored, columns)
        for name in names:
            if name in self.frame:
                yield name, self.frame[name]
            elif name in unread:
                yield name, next(unread[name]).reindex(self.frame.index)

    def with_inputs(self, names: Iterable[str]) -> pd.DataFrame:
        """The frame with these columns too, as far as the samples have them."""
        more = (values for _, values in self.inputs(name for name in names if name not in self.frame))
        return pd.concat([self.frame, *more], axis="columns")

    def numbers(self, column: str) -> Numbers:
        return self.frame[column].to_numpy(dtype=float, na_value=np.nan)

    @cached_property
    def probabilities(self) -> Numbers:
        """A column an outcome."""
        return self.frame[[outcome.risk for outcome in self.task.outcomes]].to_numpy(float, na_value=np.nan)

    @cached_property
    def is_scored(self) -> Flags:
        return self.frame[self.task.scores].notna().all(axis="columns").to_numpy(bool)

    @property
    def scored(self) -> "Samples":
        """With no model to score them, all of them."""
        return self._kept("scored", self.is_scored) if self.study.has_model else self

    @property
    def targets(self) -> "Samples":
        """The samples of the main analysis: those with a score, and with no differential diagnosis."""
        if not self.study.differentials:
            return self.scored
        return self._kept("targets", self.is_target & (self.is_scored | (not self.study.has_model)))

    def _kept(self, name: str, chosen: Flags) -> "Samples":
        """A part that is made once. The samples never keep themselves, or their memory would outlast them."""
        if chosen.all():
            return self
        if name not in self._parts:
            self._parts[name] = self.where(chosen)
        return self._parts[name]

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """Where a patient can have several samples, they are drawn together."""
        settings, patients = self.study.analysis, patient_numbers(self.frame)
        return Bootstrap(len(self.frame), settings.resamples, settings.seed, patients, self.is_of_many)

    def by_patient(self, figures: Iterable[Row]) -> Iterable[Row]:
        """A study of one sample a patient may take a row for a patient. This corrects that where a table has more."""
        if not (self.study.cohort.is_once and self.repeats_patients):
            return figures
        repeats = Repeats(np.bincount(self.bootstrap.patient_of))

        def corrected(row: Row) -> Row:
            figure = repeats.corrected(Figure.of(row), row["metric"])
            return row | figure.row(row["class"], row["metric"], group=row["group"])

        return map(corrected, figures)

    # By their truth: a diagnosis, or how follow-up ended.

    def has(self, truth: str | None) -> Flags:
        return self._members.get(truth, np.zeros(len(self.frame), bool))

    @property
    def is_censored(self) -> Flags:
        return self.has(self.task.censored)

    def with_the_excluded(self) -> pd.DataFrame:
        """Every candidate whose inputs were found, with their diagnosis. It needs `inputs` and `decisions`."""
        labels = self.tables.select("decisions", [*KEY, "encounter_id", "diagnosis", "group"])
        return self.tables["inputs"].merge(labels, on=KEY)

    @cached_property
    def categories(self) -> dict[str, Flags]:
        """The samples of each group that the task names, and then of any other that they have."""
        named, members = self.task.categories, dict[str, Flags]()
        for value in dict.fromkeys([*named, *sorted(map(str, self._members))]):
            name = named.get(value, value)
            members[name] = members.get(name, False) | self.has(value)
        return members

    @cached_property
    def target_names(self) -> list[str]:
        """The model's classes first."""
        return [name for name in self.categories if name not in self.study.differentials]

    @property
    def diagnoses(self) -> list[str]:
        return [*self.target_names, *self.study.differentials]

    @cached_property
    def is_target(self) -> Flags:
        """Who has no differential diagnosis."""
        is_differential = self.frame.filter(["diagnosis"]).isin(self.study.differentials)
        return ~is_differential.any(axis="columns").to_numpy(bool)

    @cached_property
    def _members(self) -> dict[str | None, Flags]:
        codes, names = pd.factorize(self.frame[self.task.truth])
        return {str(name): codes == code for code, name in enumerate(names)}

    # Of one of the `outcomes`.

    @property
    def outcome(self) -> Target:
        return self.task.outcomes[self.position]

    @property
    def name(self) -> str:
        return self.outcome.name

    @cached_property
    def truth(self) -> Flags:
        return self.has(self.outcome.value)

    @cached_property
    def is_control(self) -> Flags:
        return ~(self.truth | self.is_censored)

    @property
    def days(self) -> Numbers:
        return self.numbers("days")

    @property
    def score(self) -> Numbers:
        return self.numbers(self.outcome.score)

    @property
    def risk(self) -> Numbers:
        return self.numbers(self.outcome.risk)

    def row(self, metric: str, figure: Figure, **keys: object) -> Row:
        return figure.row(self.name, metric, **keys)

    def rows(self, figures: Mapping[str, Figure], **keys: object) -> Rows:
        """Of figures by their metric."""
        return rows(self.name, figures, **keys)
