"""The rules of a diagnosis study. Each looks at one candidate, and gives the reason to exclude them, if any."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from enum import StrEnum
from functools import cached_property

from pipeline.study.base import Study
from pipeline.study.dates import Moment, optional_moment, parse_moment
from pipeline.study.diagnosis import DIFFERENTIAL_HISTORY, HISTORY, DiagnosisDefinition
from pipeline.tables.database import Row


class Reason(StrEnum):
    LEFT_OUT = "on the site's list of patients to leave out"
    NO_STAY = "no record belongs to a stay"
    NO_INPATIENT_STAY = "no record belongs to an inpatient stay"
    NO_ADMISSION_DATE = "the stay has no full admission date"
    STAY_UNCLEAR = "an Encounter of the stay cannot be understood"
    ONLY_PAST = "the index stay has only records of remission, relapse or past disease"
    HISTORY_IN_STAY = "the index stay has a code for a history of the disease"
    RELAPSE_IN_STAY = "the index stay has a relapse code"
    EARLIER_RECORD = "the disease was recorded too long before admission"
    EARLIER_HISTORY = "a history of the disease was recorded too long before admission"
    SEVERAL_DIAGNOSES = "the index stay has several diagnoses"
    NO_ONSET = "no onset is documented"
    ONSET_YEAR_ONLY = "the onset is known only by its year"
    ONSET_TOO_EARLY = "the onset lies too long before admission"
    ONSET_TOO_LATE = "the onset lies too long after admission"
    BEFORE_PERIOD = "admitted before the study period"
    AFTER_PERIOD = "admitted after the study period"
    NO_PATIENT = "the Patient resource is missing"
    PATIENT_UNCLEAR = "the Patient resource cannot be understood"
    NO_BIRTH_DATE = "the birth date is unknown"
    MINOR = "not surely an adult on the day of admission"
    RECORD_UNCLEAR = "a diagnosis that cannot be understood could change the verdict"


@dataclass
class Candidate:
    study: Study
    definition: DiagnosisDefinition
    decision: Row
    """Their row of the decisions so far, which a rule adds its findings to."""
    patient: Row
    conditions: list[Row]
    """Their Conditions that count, once for each stay that one belongs to."""
    unclear: Sequence[Row] = ()
    """Those that cannot be understood."""

    @property
    def admission(self) -> Moment:
        return parse_moment(self.decision["admitted"], self.study.mapping.time_zone)

    def moment(self, text: str | None) -> Moment | None:
        return optional_moment(text, self.study.mapping.time_zone)

    @cached_property
    def records(self) -> list[Row]:
        labels = self.study.labels(self.decision["group"])
        return [row for row in self.conditions if row["name"] in labels]

    @property
    def history(self) -> list[Row]:
        kinds = (HISTORY, DIFFERENTIAL_HISTORY) if self.decision["group"] == "differential" else (HISTORY,)
        return [row for row in self.conditions if row["name"] in kinds]

    def in_index_stay(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row["encounter_id"] == self.decision["encounter_id"]]

    def labels(self) -> list[str]:
        """Those of the index stay's records, the past ones only if there is no other, in the study's order."""
        rows = self.in_index_stay(self.records)
        present = {row["name"] for row in [row for row in rows if not row["is_past"]] or rows}
        return [label for label in self.definition.labels if label in present]


def inpatient(candidate: Candidate) -> Reason | None:
    """Finds the index stay. With the step off, any stay will do, and failing that the first record's date."""
    rows = [row for row in candidate.records if row["encounter_id"]]
    if candidate.definition.steps.inpatient:
        if not any(row["is_inpatient"] for row in rows):
            return Reason.NO_INPATIENT_STAY if rows else Reason.NO_STAY
        rows = [row for row in rows if row["is_inpatient"]]
    options = [(row["admitted"], row["encounter_id"]) for row in rows]
    options = options or [(row["recorded"], None) for row in candidate.records]
    dated = [(start, stay) for text, stay in options if (start := candidate.moment(text))]
    start, stay = min(dated, key=lambda pair: (pair[0].instant, pair[1] or ""), default=(None, None))
    if start is None or start.precision in ("year", "month"):
        return Reason.NO_ADMISSION_DATE
    if all(row["is_stay_unclear"] for row in rows if row["encounter_id"] == stay) and stay:
        return Reason.STAY_UNCLEAR
    times = dict.fromkeys(("at", "index_at", "first_at", "admitted_at"), start.instant)
    candidate.decision.update(times, encounter_id=stay, admitted=start.text)
    return None


def initial_diagnosis(candidate: Candidate) -> Reason | None:
    records, history = candidate.records, candidate.history
    if all(row["is_past"] for row in candidate.in_index_stay(records)):
        return Reason.ONLY_PAST
    if candidate.in_index_stay(history):
        return Reason.HISTORY_IN_STAY
    if any(row["is_relapse"] for row in candidate.in_index_stay(records)):
        return Reason.RELAPSE_IN_STAY
    if _any_is_earlier(candidate, records):
        return Reason.EARLIER_RECORD
    return Reason.EARLIER_HISTORY if _any_is_earlier(candidate, history) else None


def _any_is_earlier(candidate: Candidate, rows: list[Row]) -> bool:
    dates = filter(None, (candidate.moment(row[name]) for row in rows for name in ("recorded", "admitted")))
    day, limit = candidate.admission.day, candidate.definition.earlier_disease_days
    return any(_days_after(moment, day) < -limit for moment in dates)


def _days_after(moment: Moment, day: date) -> int:
    """Calendar days from `day`. A month or year counts as its middle, unless `day` lies inside it."""
    return 0 if moment.day <= day <= moment.last_day else (moment.middle_day - day).days


def single_diagnosis(candidate: Candidate) -> Reason | None:
    """Settles the diagnosis. With the step off, the first of several in the study file stands."""
    present, labels = candidate.labels(), candidate.definition.labels
    left = [label for label in present if set(labels[label].gives_way_to).isdisjoint(present)]
    if len(left) != 1 and candidate.definition.steps.single_diagnosis:
        return Reason.SEVERAL_DIAGNOSES
    candidate.decision["diagnosis"] = (left or present)[0]
    return None


def earliest_onset(candidate: Candidate) -> Moment | None:
    onsets = list(filter(None, (candidate.moment(row["onset"]) for row in candidate.records)))
    finer_years = {moment.day.year for moment in onsets if moment.precision != "year"}
    onsets = [moment for moment in onsets if moment.precision != "year" or moment.day.year not in finer_years]
    return min(onsets, key=lambda moment: (moment.middle_day, moment.precision == "month"), default=None)


def onset(candidate: Candidate) -> Reason | None:
    definition, earliest = candidate.definition, earliest_onset(candidate)
    if earliest is None:  # an age at onset, or an abatement, can still show that it began long ago
        limit = candidate.admission.instant - timedelta(days=definition.onset_days + 1)
        if any(
            row["latest_at"] and row["latest_at"] < limit
            for row in candidate.in_index_stay(candidate.records)
        ):
            return Reason.ONSET_TOO_EARLY
        return None if definition.allow_missing_onset else Reason.NO_ONSET
    if earliest.precision == "year":
        return Reason.ONSET_YEAR_ONLY
    days = _days_after(earliest, candidate.admission.day)
    if abs(days) <= definition.onset_days:
        return None
    return Reason.ONSET_TOO_EARLY if days < 0 else Reason.ONSET_TOO_LATE


def study_period(candidate: Candidate) -> Reason | None:
    definition, day = candidate.definition, candidate.admission.day
    if day < (definition.start or date.min):
        return Reason.BEFORE_PERIOD
    return Reason.AFTER_PERIOD if day > (definition.end or date.max) else None


def adult(candidate: Candidate) -> Reason | None:
    """Settles the age."""
    birth, day = candidate.moment(candidate.patient["birth_date"]), candidate.admission.day
    if candidate.patient["why_unused"]:
        return Reason.PATIENT_UNCLEAR
    if birth is None:
        return Reason.NO_BIRTH_DATE if candidate.patient["is_found"] else Reason.NO_PATIENT
    # In years with their fraction, which AI-PAL's predictions depend on.
    middle = birth.middle_day
    candidate.decision["age"] = max((day - middle).days / 365.25, _completed_years(middle, day))
    # It must hold for the latest birthday that the date allows.
    return None if _completed_years(birth.last_day, day) >= candidate.definition.adult_age else Reason.MINOR


def _completed_years(born: date, day: date) -> int:
    return day.year - born.year - ((day.month, day.day) < (born.month, born.day))


Rule = Callable[[Candidate], Reason | None]


def verdict(rule: Rule, candidate: Candidate) -> Reason | None:
    """A candidate passes only if they would do so, with the same findings, were their unclear Conditions true."""
    if not candidate.unclear:
        return rule(candidate)
    conditions = [*candidate.conditions, *candidate.unclear]
    doubted = replace(candidate, decision=dict(candidate.decision), conditions=conditions)
    if reason := rule(candidate):
        return reason
    return Reason.RECORD_UNCLEAR if rule(doubted) or doubted.decision != candidate.decision else None
