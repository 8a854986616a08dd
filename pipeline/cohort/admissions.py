"""Candidates that are stays: the rules that need no laboratory result or diagnosis."""

import numpy as np
import pandas as pd

from pipeline.cohort import rules
from pipeline.cohort.decisions import because, exclude, first_of, remaining
from pipeline.cohort.periods import Timeline, chained, duration, highest_so_far
from pipeline.cohort.rules import Admission, Reason
from pipeline.cohort.stays import last_moment_to_join
from pipeline.cohort.values import looked_up
from pipeline.study.early_warning import EarlyWarningStudy
from pipeline.tables.columns import in_order, positions_in, ranks, taken
from pipeline.tables.early_warning import DECISIONS
from pipeline.tables.schema import records
from pipeline.tables.times import instants, local_days, parse_times, ticks

_ORDER = ["patient_id"], ["admitted_at", "encounter_id"]
_FOLLOWED = "it begins {} an earlier stay, and is followed as part of that one"


def first_decisions(stays: pd.DataFrame, patients: pd.DataFrame, study: EarlyWarningStudy) -> pd.DataFrame:
    """A row an inpatient stay, after every rule up to `adult`.

    A patient who is left out has one row, under a placeholder, since none of their stays is kept.
    """
    decisions = in_order(_dated(stays[stays["is_inpatient"]], study), *_ORDER)
    decisions = _with_age(_ended_at_death(_joined(decisions), patients, study), patients, study)
    left_out = patients.loc[patients["is_left_out"], ["patient_id"]]
    left_out = left_out.assign(encounter_id="left-out-" + left_out["patient_id"])
    parts = decisions, left_out.assign(excluded_at="left_out", reason=str(Reason.LEFT_OUT))
    return in_order(pd.concat(map(DECISIONS.filled, parts)), *_ORDER)


def _dated(stays: pd.DataFrame, study: EarlyWarningStudy) -> pd.DataFrame:
    """A stay that is still open has no outcome yet; taking those that already had the event would bias all."""
    start, end = (parse_times(stays[name], study.mapping.time_zone) for name in ("start", "end"))
    start, max_days = start.where(start.is_full), study.definition.max_stay_days
    is_possible = (start.instant <= end.end) & (end.end <= start.instant + duration(24 * max_days))
    faults = {
        str(Reason.NO_ADMISSION_DATE): ~start.exists,
        "the stay has not ended, or has no full discharge date": ~end.is_full,
        f"the stay ends before it starts, or over {max_days} days later": ~is_possible,
        str(Reason.STAY_UNCLEAR): stays["is_unclear"].to_numpy(bool),
    }
    reasons = first_of({reason: pd.Series(applies, stays.index) for reason, applies in faults.items()})
    end = end.where(start.exists & end.is_full & is_possible)
    return stays[["patient_id", "encounter_id"]].assign(
        excluded_at=because("dates", reasons.notna()),
        reason=reasons,
        admitted=stays["start"].where(start.exists),
        admitted_at=instants(start.instant),
        ended_at=instants(end.end),
        joined_to=stays["encounter_id"].where(end.exists),
        reach=last_moment_to_join(end, study),
    )


def _joined(decisions: pd.DataFrame) -> pd.DataFrame:
    """A patient is in one stay at a time, so that no hour and no event counts twice."""
    own = remaining(decisions)
    patient, admitted = ranks(own["patient_id"]), ticks(own["admitted_at"])
    first = chained(patient, admitted, own["reach"].to_numpy())
    is_first = pd.Series(first == np.arange(len(own)), own.index)
    is_inside = admitted <= np.roll(highest_so_far(ticks(own["ended_at"]), patient), 1)
    decisions.loc[own.index, "joined_to"] = taken(own["encounter_id"], first)
    for name in ("ended_at", "reach"):
        decisions.loc[own.index[is_first], name] = own[name].groupby(first).max().array
    reasons = {
        _FOLLOWED.format("by the end of"): ~is_first & is_inside,
        _FOLLOWED.format("directly after"): ~is_first,
    }
    return exclude(decisions, "overlap", first_of(reasons))


def _ended_at_death(
    decisions: pd.DataFrame, patients: pd.DataFrame, study: EarlyWarningStudy
) -> pd.DataFrame:
    """A death on the day of discharge is one in the stay, whichever of the two times was entered as earlier, unless
    the patient was admitted again in between.
    """
    zone, patient = study.mapping.time_zone, positions_in(patients["patient_id"], decisions["patient_id"])
    death, ended = parse_times(patients["deceased"], zone).take(patient), ticks(decisions["ended_at"])
    admissions, is_left = Timeline(patient, ticks(decisions["admitted_at"])), decisions["excluded_at"].isna()
    later, beyond = admissions.ranges(patient, decisions["reach"].to_numpy() + 1, death.end)
    has_died = (
        death.is_full & (local_days(death.instant, zone) <= local_days(ended, zone)) & (beyond <= later)
    )
    return decisions.assign(
        has_died=pd.arrays.BooleanArray(has_died, ~is_left.to_numpy()),
        ended_at=instants(np.where(has_died & is_left, np.minimum(ended, death.end), ended)),
    )


def _with_age(decisions: pd.DataFrame, patients: pd.DataFrame, study: EarlyWarningStudy) -> pd.DataFrame:
    """The rules that a diagnosis study has too."""
    own = remaining(decisions)
    people = looked_up(patients[["patient_id", "birth_date", "doubt", "is_found"]], "patient_id", own)
    days = [{"admitted": day} for day in own["admitted"].str[: len("2024-01-31")].tolist()]
    for day, patient in zip(days, records(people), strict=True):
        for rule in (rules.study_period, rules.adult):
            if reason := rule(Admission(study, day, patient)):
                day.update(excluded_at=rule.__name__, reason=str(reason))
                break
    found = DECISIONS.frame(days).set_axis(own.index)
    return decisions.assign(age=found["age"]).fillna(
        {name: found[name] for name in ("excluded_at", "reason")}
    )
