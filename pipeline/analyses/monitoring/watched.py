"""The patients that monitoring follows, and which of their outcomes and inputs can be trusted yet."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analyses.samples import Samples, patient_numbers
from pipeline.metrics.arrays import Flags, Indices, Numbers
from pipeline.metrics.calibration import logistic_fit
from pipeline.metrics.censoring import Censoring
from pipeline.metrics.monitoring.changes import YEAR, in_minority
from pipeline.metrics.monitoring.periods import Periods, brier_scores, periods
from pipeline.study.base import Study
from pipeline.study.definition import Input, offset
from pipeline.study.expressions import parse
from pipeline.study.task import Task
from pipeline.tables.monitoring import BRIER, OWN_SCORE
from pipeline.tables.results import Figure

_DAY = timedelta(days=1)
_CODED = ("Condition", "Procedure")
_CODING_DAYS = 45  # by then a stay has all its codes
_LONG_STAY_DAYS = 30
_MOST_CENSORED = 0.05  # with more, the Brier score of the others would mislead
_BASELINE_CASES = 50
_NEIGHBOURS = 20


def needs(study: Study) -> tuple[str, ...]:
    """The tables that `Watched.of` reads."""
    return ("inputs", "decisions") if _requires_results(study) else ("data_period",)


def _requires_results(study: Study) -> bool:
    """Whether patients who lack a laboratory result are excluded, so that the samples would hide a rise in them."""
    return any(name == "labs" and not rule.keep for name, rule in study.cohort.criteria.items())


def windows(study: Study, name: str) -> list[Input]:
    """The windows of events that an input reads, itself or through formulas."""
    taken = {key.lower(): defined for key, defined in study.cohort.inputs.items()}.get(name.lower())
    if taken and taken.formula:
        return [window for read in parse(taken.formula).names for window in windows(study, read)]
    return [taken] if taken else []


def resources(study: Study, name: str) -> set[str]:
    """The types of resource that an input comes from."""
    events = {event for window in windows(study, name) for event in window.event}
    return {event.resource for event in study.cohort.events.values() if event.name in events}


def title(study: Study, subject: str) -> str:
    return "Age" if subject == "age" else study.title_of(subject)


def inline(study: Study, subject: str) -> str:
    """Its title, inside a sentence."""
    words = title(study, subject)
    return words.lower() if words[1:].islower() else words


@dataclass(frozen=True, eq=False)
class Watched:
    study: Study
    patients: pd.DataFrame
    """In the order of their local time, which is the index. Null probabilities or scores mark those who have none."""
    is_run: bool = False
    data_period: tuple[float, float] | None = None
    """As `days`."""

    @classmethod
    def of(cls, samples: Samples) -> "Watched":
        study, table, zone = samples.study, samples.origin.table, samples.study.mapping.time_zone
        of_run = _reached_the_laboratory if _requires_results(study) else _first_predictions
        frame = of_run(samples) if table is None else table
        frame, period = frame[frame["at"].notna()], None
        # Rows of one date are shuffled, the same way each night: a table sorted by diagnosis is no drift.
        is_named = "patient_id" in frame
        shuffle = pd.util.hash_pandas_object(frame.filter(["patient_id", "at"]), index=not is_named)
        frame = frame.iloc[np.lexsort((shuffle, _local(frame["at"], "UTC")))]
        if "data_period" in samples.tables:
            instants = samples.tables["data_period"][["starts_at", "ends_at"]].stack().dropna()
            ends = _days(_local(instants, zone))
            period = (ends[0], ends[1]) if len(ends) == 2 else None
        watched = cls(study, frame.set_axis(_local(frame["at"], zone)), table is None, period)
        # Rows that are many, but of too few people, could not be shared.
        is_of_few = study.analysis.min_count <= len(frame) < watched.least_rows
        return replace(watched, patients=watched.patients[:0]) if is_of_few else watched

    @property
    def task(self) -> Task:
        return self.study.task

    # Time.

    @cached_property
    def days(self) -> Numbers:
        """Since 1970. They never fall, not even when the clocks go back."""
        return np.maximum.accumulate(_days(self.patients.index))

    @cached_property
    def _span(self) -> tuple[float, float]:
        """The start and the end of the data. Where they are not given, the samples show them."""
        if self.data_period or not len(self.days):
            return self.data_period or (0, 0)
        followed = self.numbers("days") if self.is_run and "days" in self.patients else 0
        return self.days[0], np.max(self.days + np.nan_to_num(followed))

    def periods(self, rows: Indices) -> Periods:
        return periods(self.patients.index[rows], self.study.monitoring.period, self.least_rows)

    @cached_property
    def is_searched(self) -> Flags:
        """For drift. A patient who comes back after only a few others is no new evidence."""
        positions = pd.Series(np.arange(len(self.days)))
        is_new = ~(positions.groupby(self.people).diff() <= _NEIGHBOURS).to_numpy(bool)
        start = self.study.monitoring.baseline_from
        return is_new & (self.patients.index >= pd.Timestamp(start)) if start else is_new

    # People, who can have several rows each.

    @cached_property
    def people(self) -> Indices:
        return patient_numbers(self.patients)

    @cached_property
    def least_rows(self) -> int:
        """So many rows are surely of `min_count` people."""
        least = self.study.analysis.min_count
        return max(int(np.sort(np.bincount(self.people))[::-1][: least - 1].sum()) + 1, least)

    def count_people(self, rows: Flags | Indices) -> int:
        return len(pd.unique(self.people[rows]))

    def people_with(self, column: str, value: str | None) -> int | None:
        """None where the column does not hold that text, as with a number or a flag."""
        return self.count_people((self.patients[column].astype("str") == value).to_numpy(bool)) or None

    def in_people(self, figure: Figure, rows: Indices, counted: Flags) -> Figure:
        """With the people behind it, for the sharing boundary. It compares the `counted` of its rows with the rest."""
        fewest = min(self.count_people(rows[counted]), self.count_people(rows[~counted]))
        people = self.count_people(rows)
        return replace(figure, fewest_patients=fewest, patients=people if people < len(rows) else None)

    def as_error(self, figure: Figure, rows: Indices) -> Figure:
        """A mean of these rows' Brier scores tells how many of them are cases, so it rests on those."""
        return self.in_people(figure, rows, in_minority(self.truth[rows]))

    def recent_people(self, rows: Indices, is_rare: Flags, size: int) -> Indices:
        """For each of these rows: among the last `size` of them, the people who are cases, or controls if fewer."""
        counts = []
        for at in (np.flatnonzero(is_rare), np.flatnonzero(~is_rare)):
            before = pd.Series(at).groupby(self.people[rows[at]]).shift(fill_value=-size).to_numpy()
            enter, leave = np.maximum(at, before + size), at + size
            counts.append(enter.searchsorted(np.arange(len(rows)), "right", enter.argsort()))
            counts[-1] -= leave.searchsorted(np.arange(len(rows)), "right")
        return np.asarray(np.min(counts, axis=0))

    # Inputs.

    def numbers(self, columns: str | list[str]) -> Numbers:
        return self.patients[columns].to_numpy(float, na_value=np.nan)

    @cached_property
    def inputs(self) -> list[str]:
        return [name for name in self.study.watched_inputs if name in self.patients]

    @cached_property
    def factors(self) -> dict[str, "pd.Series[Any]"]:
        """Floats are quantities, and anything else is a category."""
        columns = ((name, self.patients[name]) for name in self.study.monitoring.factors)
        return {
            name: column if column.dtype.kind == "f" else column.astype("str") for name, column in columns
        }

    def look_back(self, name: str) -> float:
        """In days. A window with no start counts as a year, and a stay's length needs a long stay's time."""
        starts = (window.start for window in windows(self.study, name))
        longest = max((-offset(start).shift / _DAY if start else YEAR for start in starts), default=0)
        return _LONG_STAY_DAYS if name in ("stay_days", "hours") else longest if longest >= 7 else 0

    def unfilled(self, names: list[str]) -> Numbers:
        """About how much of these inputs' look-back lies before the start of the data, from 1 to 0."""
        longest = max(map(self.look_back, names), default=0)
        return np.exp(np.minimum(self._span[0] - self.days, 0) / longest) if longest else 0 * self.days

    def is_settled(self, name: str, of_value: bool) -> Flags:
        """Whose look-back is full, and whose codes have come. A last value is right with any look-back."""
        read = windows(self.study, name)
        is_last = of_value and bool(read) and all(window.take == "last" for window in read)
        look_back = 0 if is_last else self.look_back(name)
        is_full = self.days >= (self._span[0] + look_back if look_back else -np.inf)
        return is_full & (self.days <= self._span[1] - _CODING_DAYS) if self._is_coded_late(name) else is_full

    def _is_coded_late(self, name: str) -> bool:
        sees_ahead = any(window.hindsight for window in windows(self.study, name))
        return sees_ahead and not resources(self.study, name).isdisjoint(_CODED)

    # The model's results. Arrays have a row a patient and a column a class. A single outcome is the only class.

    @cached_property
    def classes(self) -> list[str]:
        """None where there is no model, or no truth to hold it against."""
        can_judge = self.study.has_model and {self.task.truth, *self.task.scores} <= set(self.patients)
        return self.task.names if can_judge else []

    @cached_property
    def _labels(self) -> "pd.Series[str]":
        """The diagnosis, or how follow-up ended. Empty where that is not known."""
        labels = self.patients[self.task.truth] if self.classes else ""
        return pd.Series(labels, self.patients.index).astype("str").fillna("")

    @cached_property
    def truth(self) -> Flags:
        cases = [outcome.value for outcome in self.task.outcomes if self.classes]
        return np.asarray(self._labels.to_numpy(object)[:, None] == np.array(cases, object))

    @cached_property
    def scores(self) -> Numbers:
        """The probabilities or, of a model that claims no risk, its points."""
        columns = [outcome.risk if self.study.gives_risk else outcome.score for outcome in self.task.outcomes]
        return self.numbers(columns if self.classes else [])

    @cached_property
    def is_due(self) -> Flags:
        """Scored, with no differential diagnosis, and long enough ago for any outcome to be known.

        Among newer patients only early outcomes are known, and late codes are missing from the score.
        """
        is_labelled = ~self._labels.isin(["", *self.study.differentials]).to_numpy()
        is_due = is_labelled & np.isfinite(self.scores).all(axis=1)
        wait = _LONG_STAY_DAYS if any(map(self._is_coded_late, self.inputs)) else 0.0
        if self.is_run and not self.task.ends_at_discharge:
            cohort = self.study.cohort
            events = cohort.happen_at(ending.event for ending in cohort.endings.get("event", ()))
            is_coded = any(event.resource in _CODED for event in events)
            wait = max(wait, self.task.horizon / _DAY + (_CODING_DAYS if is_coded else 0))
        if self.task.may_be_censored:
            is_due &= self.days <= self.days[(self._labels == "horizon").to_numpy()].max(initial=-np.inf)
        return np.asarray(is_due & (self.days <= self._span[1] - wait) if wait else is_due)

    @cached_property
    def _is_censored(self) -> Flags:
        return self.is_due & self._labels.isin([self.task.censored]).to_numpy(bool)

    @cached_property
    def _case_weights(self) -> Numbers:
        """Each case's inverse probability of not being censored first, and 0 for anyone else."""
        weights, due = np.zeros(len(self.days)), self.is_due
        weights[due] = Censoring(self.numbers("days")[due], self._is_censored[due]).weights
        return weights * self.truth[:, 0]

    @cached_property
    def followed(self) -> Numbers:
        """As how much of a patient each counts. A censored one counts as the share of outcomes that come so early.

        Where a contact is what shows that a patient was followed, the newest are censored for want of their next
        visit, while their outcomes are all seen. There everyone counts in full, so that all weeks are alike.
        """
        followed, outcome = self.is_due.astype(float), self.study.cohort.outcome
        is_by_contact = outcome and outcome.follow_up == "last_contact" and not self.study.learns_of_outcome
        if self._is_censored.any() and self._case_weights.any() and not (self.is_run and is_by_contact):
            times = self.numbers("days")
            order = np.flatnonzero(self._case_weights)[times[self._case_weights > 0].argsort()]
            shares = np.r_[0, self._case_weights[order].cumsum()] / self._case_weights.sum()
            earlier_cases = np.searchsorted(times[order], times[self._is_censored], "right")
            followed[self._is_censored] = shares[earlier_cases]
        return followed

    def expected(self, baseline_end: int | None = None) -> tuple[Numbers, float]:
        """Each due patient's chance of being seen as a case, and the number of cases that it was estimated from.

        Points get their risks from the first year, or from as long as it takes to have enough cases.
        """
        due = np.flatnonzero(self.is_due)
        if self.study.gives_risk:
            expected = np.nan_to_num(self.scores) * self.followed[:, None]
            if self._is_censored.any() and self._case_weights.any() and expected.any():
                # Over all periods, observed / expected is then what the weights for censoring make it.
                seen = self.truth[due].sum() / self._case_weights.sum()
                expected *= seen * self.scores[due].sum() / expected.sum()
            return expected, np.inf
        due = due[self.is_searched[due]] if self.is_searched[due].any() else due
        is_early = self.days[due] < self.days[due[:1]] + YEAR
        is_early |= self.truth[due, 0].cumsum() < _BASELINE_CASES
        rows = due[is_early][: None if baseline_end is None else np.searchsorted(due, baseline_end)]
        cases, points = self.truth[rows, 0], np.nan_to_num(self.scores[:, 0])
        if not cases.any():
            return np.zeros_like(self.scores), np.inf
        points = (points - points[rows].mean()) / (points[rows].std() or 1)
        fit = logistic_fit(cases, points[rows], self.followed[rows])
        risks = fit.risks(points) if fit else cases.sum() / self.followed[rows].sum()
        return (risks * self.followed)[:, None], cases.sum()

    # The score that is followed patient by patient.

    @cached_property
    def has_error(self) -> Flags:
        """Who has a Brier score, which needs a risk and an outcome that is known."""
        is_fair = self.study.gives_risk and self._is_censored.sum() <= _MOST_CENSORED * self.is_due.sum()
        return self.is_due & ~self._is_censored & is_fair

    @cached_property
    def trend(self) -> tuple[str, Numbers]:
        """Its name, and its values, with NaN for a patient who has none."""
        if column := self.study.monitoring.score:
            return column, self.numbers(column)
        if len(self.classes) == 1 and not self.has_error.any():
            return OWN_SCORE, self.numbers(self.task.scores[0])
        errors = brier_scores(self.truth, self.scores) if self.classes else np.nan
        return BRIER, np.where(self.has_error, errors, np.nan)


def _reached_the_laboratory(samples: Samples) -> pd.DataFrame:
    """Everyone whose results were sought, less those whose results may still be coming."""
    study, now = samples.study, samples.origin.read_at
    probabilities = samples.frame[["patient_id", *samples.task.scores]]
    frame = samples.with_the_excluded().merge(probabilities, on="patient_id", how="left")
    window = max((offset(taken.end).shift for taken in study.cohort.inputs.values()), default=timedelta(0))
    return frame[~frame["at"].between(now - window - _DAY, now)] if now else frame


def _first_predictions(samples: Samples) -> pd.DataFrame:
    """Of each stay, or outside stays of each patient's month, since the later ones largely repeat it."""
    study, frame = samples.study, samples.frame
    month = frame["at"].dt.tz_localize(None).to_numpy("datetime64[M]").astype(int)
    keys = frame[["patient_id", "encounter_id"]].assign(month=month * frame["encounter_id"].isna())
    frame = frame[~keys.duplicated()]
    if samples.task.ends_at_discharge:  # of the newest stays only the short ones have ended
        frame = frame[frame["at"] <= frame["at"].max() - _LONG_STAY_DAYS * _DAY]
    return replace(samples, frame=frame).with_inputs([*study.watched_inputs, *study.analytes])


def _local(instants: Any, zone: Any) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(pd.to_datetime(instants, utc=True))
    return times.tz_convert(zone).tz_localize(None).rename(None)


def _days(times: pd.Index) -> Numbers:
    return np.asarray(times.to_numpy("datetime64[s]").astype(float) / 86_400)
