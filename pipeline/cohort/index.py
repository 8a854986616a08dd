"""The moments of prediction, and who is at risk at them."""

from datetime import tzinfo

import numpy as np
import pandas as pd

from pipeline.cohort.age import ages_at
from pipeline.cohort.decisions import because, exclude, first_of
from pipeline.cohort.periods import Timeline, duration, unfold
from pipeline.cohort.stays import LONGEST_STAY
from pipeline.cohort.values import looked_up
from pipeline.cohort.windows import Edge, History, Window
from pipeline.study.base import Study
from pipeline.study.checking import Types
from pipeline.study.definition import Index
from pipeline.study.times import length
from pipeline.tables.columns import in_order, positions_in
from pipeline.tables.prediction import CANDIDATES
from pipeline.tables.times import NEVER, instants, local_days, ticks


def candidates(
    events: pd.DataFrame, stays: pd.DataFrame, people: pd.DataFrame, study: Study, values: Types
) -> pd.DataFrame:
    """A row for each moment. Those outside the study period, or at which the patient is not at risk, are excluded."""
    index, definition = study.cohort.index, study.definition
    assert study.cohort.outcome
    moments = moments_of(_thinned(_index_events(events, stays, people, index, values), index), index)
    day = pd.Series(local_days(ticks(moments["index_at"]), study.mapping.time_zone), moments.index)
    for limit, word in ((definition.start, "before"), (definition.end, "after")):
        if limit:
            is_outside = day < pd.Timestamp(limit) if word == "before" else day > pd.Timestamp(limit)
            moments = exclude(moments, "study_period", because(f"{word} the study period", is_outside))
    return exclude(moments, "at_risk", _not_at_risk(moments, stays, people, study.cohort.outcome.follow_up))


def _index_events(
    events: pd.DataFrame, stays: pd.DataFrame, people: pd.DataFrame, index: Index, values: Types
) -> pd.DataFrame:
    """One for each instant, with the inpatient stay in which it happened."""
    own, always = (
        History(people, events, values).of(index.event, ranked=True),
        np.full(len(people), NEVER + 1),
    )
    _, event = np.concatenate([*own.pairs(Window(Edge(always), Edge(-always)), index.where, people)], axis=1)
    found = (
        events[["patient_id", "happened_at", "known_at", "ended_at"]]
        .take(own.rows[event])
        .reset_index(drop=True)
    )
    stay = stay_at(found["patient_id"], found["happened_at"], stays)
    longest = stay["admitted_at"] + LONGEST_STAY
    until = stay["lasts_until"].mask(stay["lasts_until"] > longest, longest)
    found = stay.assign(
        patient_id=found["patient_id"],
        index_at=found[f"{index.at}_at"],
        lasts_until=until.where(stay["encounter_id"].notna(), found["ended_at"]),
        is_outside=stay["encounter_id"].isna(),
    )
    return in_order(found, ["patient_id"], ["index_at", "is_outside"]).drop_duplicates(
        ["patient_id", "index_at"]
    )


def stay_at(
    patients: "pd.Series[str]", times: "pd.Series[pd.Timestamp]", stays: pd.DataFrame
) -> pd.DataFrame:
    """On the times' index, the columns of the patient's latest stay to have begun, if it lasts until then."""
    owners, names = pd.factorize(stays["patient_id"])
    timeline, own = Timeline(owners, ticks(stays["admitted_at"])), positions_in(names, patients)
    starts, stops = timeline.ranges(own, np.full(len(own), NEVER), ticks(times))
    rows = np.append(timeline.order, -1)[np.where(stops > starts, stops - 1, -1)]
    rows[np.append(ticks(stays["lasts_until"]), NEVER)[rows] < ticks(times)] = -1
    return stays.reset_index(drop=True).reindex(rows).set_axis(times.index)


def _thinned(found: pd.DataFrame, index: Index) -> pd.DataFrame:
    """An event within `min_gap` of the last one that counted does not count."""
    if index.min_gap:
        gap, last, kept = length(index.min_gap), dict[str, pd.Timestamp](), []
        for row, patient_id, at in zip(found.index, found["patient_id"], found["index_at"], strict=True):
            if patient_id not in last or at - last[patient_id] > gap:
                last[patient_id] = at
                kept.append(row)
        found = found.loc[kept]
    return found.drop_duplicates("patient_id", keep=index.take) if index.take in ("first", "last") else found


def moments_of(found: pd.DataFrame, index: Index) -> pd.DataFrame:
    """A repeat goes on to `lasts_until`. Where the repeats of two index events meet, the earlier one's stands."""
    first, count = ticks(found["index_at"] + length(index.after)), np.ones(len(found), np.int64)
    step = duration(length(index.repeat).total_seconds() / 3600) if index.repeat else 0
    if step:
        count = np.clip(
            -((first - np.maximum(ticks(found["lasts_until"]), first)) // step), 1, index.max_moments
        )
    row, number = unfold(np.zeros_like(count), count)
    at, patients = first[row] + number * step, pd.factorize(found["patient_id"], sort=True)[0][row]
    order = np.lexsort((ticks(found["index_at"])[row], at, patients))
    order = order[(np.diff(at[order], prepend=NEVER) != 0) | (np.diff(patients[order], prepend=-1) != 0)]
    moments = found.take(row[order]).assign(at=instants(at[order]), first_at=instants(first[row[order]]))
    return CANDIDATES.filled(moments)


def with_person(moments: pd.DataFrame, people: pd.DataFrame, zone: tzinfo) -> pd.DataFrame:
    """Adds the inputs that need no event: `age`, `sex` and `stay_days`."""
    own = looked_up(people, "patient_id", moments)
    so_far = moments["at"].mask(moments["discharged_at"] < moments["at"], moments["discharged_at"])
    return moments.assign(
        age=ages_at(own["born_at"], moments["at"], zone),
        sex=own["sex"],
        stay_days=(so_far - moments["admitted_at"]).dt.total_seconds() / 86_400,
    )


def _not_at_risk(
    moments: pd.DataFrame, stays: pd.DataFrame, people: pd.DataFrame, follow_up: str
) -> "pd.Series[str]":
    at, person = (
        moments["at"],
        looked_up(people, "patient_id", moments),
    )
    is_unclear = moments["encounter_id"].isin(stays.loc[stays["is_unclear"].astype(bool), "encounter_id"])
    reasons = {
        "an Encounter of the stay cannot be understood": is_unclear,
        "dead by then": person["died_at"] <= at,
    }
    if follow_up == "stay":
        reasons["the moment lies in no inpatient stay"] = moments["encounter_id"].isna()
        reasons["discharged by then"] = moments["discharged_at"] <= at
    else:
        reasons["no later contact" if follow_up == "last_contact" else "the data ends by then"] = ~(
            person["followed_until"] > at
        )
    return first_of(reasons).mask(person["problem"].notna(), person["problem"])
