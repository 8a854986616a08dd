"""The patients that monitoring follows, as its statistics take them."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.samples import Samples, has_classes, has_risks
from pipeline.metrics.arrays import Flags, Numbers
from pipeline.metrics.monitoring.periods import Periods, brier_scores, in_order, periods
from pipeline.metrics.monitoring.updating import History
from pipeline.scoring.model import as_numbers
from pipeline.study.analysis import Monitoring
from pipeline.study.base import Study
from pipeline.study.times import offset
from pipeline.tables.cohort import probability_name
from pipeline.tables.monitoring import BRIER, OWN_SCORE

_PERSON = "(person)"
_REPORTING = pd.Timedelta(hours=24)
_LONG_STAY = pd.Timedelta(days=30)
_UNCENSORED = "(outcome, if not censored)"
MOST_CENSORED = 0.05
"""Censored samples have no error of their own. With more than this share, leaving them out could look like drift."""


def watched(samples: Samples, now: datetime | None = None) -> "Watched":
    """With classes, everyone who reached the laboratory step, less those whose results may still be coming `now`."""
    study = samples.study
    if not has_classes(study):
        chosen = replace(samples, frame=_with_outcomes(samples))
        return Watched(study, chosen.with_inputs([*study.watched_inputs, *study.analytes]))
    if samples.origin.table is not None:
        return Watched(study, samples.origin.table)
    probabilities = samples.frame[["patient_id", *map(probability_name, study.model.classes)]]
    frame = samples.with_the_excluded().merge(probabilities, on="patient_id", how="left")
    if now:
        wait = _REPORTING + max(
            (offset(each.end).shift for each in study.cohort.inputs.values()), default=timedelta(0)
        )
        frame = frame[~frame["at"].between(now - wait, now)]
    return Watched(study, frame)


def _with_outcomes(samples: Samples) -> pd.DataFrame:
    """The first sample of each stay, or outside stays of each patient's month, since the later ones repeat it.

    At the end of the data only short stays have ended, and only early outcomes are known. That is no drift.
    """
    frame, target = samples.frame, samples.study.outcome
    frame = frame.assign(**{_PERSON: frame["patient_id"]}) if "patient_id" in frame else frame
    if samples.origin.table is None:
        month = frame["at"].dt.tz_localize(None).to_numpy("datetime64[M]").astype(int)
        keys = frame[["patient_id", "encounter_id"]].assign(month=month * frame["encounter_id"].isna())
        frame = frame[~keys.duplicated()]
        tied = frame.loc[frame["at"].duplicated(keep=False), "at"]
        codes, times = pd.factorize(tied)
        written = pd.Series(times.astype("str")[codes], tied.index).reindex(frame.index, fill_value="")
        frame = frame.assign(patient_id=frame["patient_id"] + written)  # it orders ties
    if target.ends_at_discharge and samples.origin.table is None:
        frame = frame[frame["at"] <= frame["at"].max() - _LONG_STAY]
    is_due = frame["at"] <= frame.loc[frame["ended_by"] == "horizon", "at"].max()
    is_due |= not target.may_be_censored
    is_censored = frame["ended_by"] == "censored"
    is_known = is_due & ~is_censored & ((is_due & is_censored).sum() <= MOST_CENSORED * is_due.sum())
    outcome = (frame["ended_by"] == "event").map({True: target.name, False: "(none)"})
    has_ended = is_due & ~is_censored & frame["ended_by"].notna()
    return frame.assign(diagnosis=outcome.where(is_known), **{_UNCENSORED: outcome.where(has_ended)})


@dataclass(frozen=True)
class Watched:
    study: Study
    frame: pd.DataFrame
    """A row a patient, with `at`. Null probabilities or scores mark those who have none."""

    @cached_property
    def patients(self) -> pd.DataFrame:
        """None at all where the rows are many, but of too few people to be shared."""
        dated = in_order(self.frame, self.study.mapping.time_zone)
        return dated[:0] if self.study.analysis.min_count <= len(dated) < self._least_rows else dated

    @cached_property
    def _least_rows(self) -> int:
        """So many rows are surely of `min_count` people."""
        people, least = self.frame.get(_PERSON, self.frame.get("patient_id")), self.study.analysis.min_count
        return least if people is None else max(int(people.value_counts().iloc[: least - 1].sum()) + 1, least)

    def people(self, rows: Flags) -> int:
        """The different people among these patients."""
        names = self.patients.get(_PERSON, self.patients.get("patient_id"))
        return int(rows.sum() if names is None else names[rows].nunique() + names[rows].isna().sum())

    def people_with(self, column: str, value: str | None) -> int | None:
        """None where the column does not hold that text, as with a number or a flag."""
        return self.people((self.patients[column].astype("str") == value).to_numpy(bool)) or None

    @property
    def settings(self) -> Monitoring:
        return self.study.monitoring

    @cached_property
    def column(self) -> str | None:
        """What is followed in place of the Brier score, which needs a risk and an outcome that is known."""
        has_no_error = not has_classes(self.study) and not (self.is_risk and self.is_judged.any())
        return self.settings.score or ("score" if has_no_error and self.study.has_model else None)

    @property
    def measure(self) -> str:
        return self.settings.score or (OWN_SCORE if self.column else BRIER)

    @cached_property
    def classes(self) -> list[str]:
        known = "diagnosis" in self.frame
        return [name for name in self.study.model.classes if known and probability_name(name) in self.frame]

    @cached_property
    def truth(self) -> Flags:
        """A column a class."""
        return np.asarray(self._diagnoses.to_numpy(object)[:, None] == np.array(self.classes, object))

    @cached_property
    def probabilities(self) -> Numbers:
        """Of a model that claims no risk, its scores."""
        return self.numbers(list(map(probability_name, self.classes)) if self.is_risk else ["score"])

    @property
    def is_risk(self) -> bool:
        return has_risks(self.study)

    @cached_property
    def is_judged(self) -> Flags:
        """As in the main analysis: scored, and with a diagnosis that is no differential one."""
        counts = ~self._diagnoses.isin(["", *self.study.labels("differential")]).to_numpy()
        return np.asarray(counts & np.isfinite(self.probabilities).all(axis=1))

    @property
    def known_classes(self) -> tuple[Flags, Flags]:
        """The patients whose discrimination is followed, and `truth` for them.

        Leaving out censored samples makes the outcome look commoner, which discrimination does not depend on.
        """
        if _UNCENSORED not in self.frame:
            return self.is_judged, self.truth
        outcome = self.patients[_UNCENSORED]
        rows = outcome.notna().to_numpy() & np.isfinite(self.probabilities).all(axis=1)
        return rows, outcome.isin(self.classes).to_numpy()[:, None]

    @cached_property
    def _diagnoses(self) -> "pd.Series[str]":
        """Empty where there is none, or no probability to hold it against."""
        known = self.patients["diagnosis"] if self.classes else pd.Series("", self.patients.index)
        return known.astype("str").fillna("")

    @cached_property
    def scores(self) -> Numbers:
        """NaN for a patient with none."""
        if self.column:
            return self.numbers([self.column])[:, 0]
        scores = np.full(len(self.patients), np.nan)
        if self.classes:
            scores[self.is_judged] = brier_scores(self.truth, self.probabilities)[self.is_judged]
        return scores

    @cached_property
    def inputs(self) -> list[str]:
        return [name for name in self.study.watched_inputs if name in self.frame]

    @cached_property
    def factors(self) -> dict[str, "pd.Series[Any]"]:
        """Floats are quantities, and anything else is a category."""
        columns = {name: self.patients[name] for name in self.settings.factors}
        return {
            name: each if each.dtype.kind == "f" else each.astype("str") for name, each in columns.items()
        }

    def periods(self, times: pd.Index) -> Periods:
        return periods(times, self.settings.period, self._least_rows)

    def history(self) -> History:
        rows, inputs = self.is_judged, self.study.model_inputs
        values = as_numbers(self.patients, inputs if set(inputs) <= set(self.frame) else [], self.study.texts)
        return History(
            self.patients.index[rows], self.classes, self.truth[rows], self.probabilities[rows], values[rows]
        )

    def numbers(self, columns: list[str]) -> Numbers:
        return self.patients[columns].to_numpy(float, na_value=np.nan)
