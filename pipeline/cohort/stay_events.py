"""The outcome of each stay. Each function adds `has_event`, `event_at`, `stage` and `unknown` to the stays.

`unknown` says why a stay's outcome cannot be told. An event may lie before admission.
"""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from pipeline.cohort import kdigo
from pipeline.cohort.decisions import because
from pipeline.cohort.outcome import NOT_CODED
from pipeline.cohort.periods import duration, rows_during
from pipeline.cohort.stays import Row
from pipeline.study.dates import optional_moment
from pipeline.study.early_warning import EarlyWarningStudy
from pipeline.tables.schema import records
from pipeline.tables.times import ticks

NO_CREATININE = "no usable creatinine was taken during the stay"
UNDATED_DEATH = "the last stay of a patient whose death has no full date"
UNDATED_DIAGNOSIS = "the diagnosis has no onset within or before the stay"
UNCLEAR_DIAGNOSIS = "a Condition with the outcome's code cannot be understood"


def kidney_injuries(stays: pd.DataFrame, results: pd.DataFrame, study: EarlyWarningStudy) -> pd.DataFrame:
    """The event is the taking of the first sample that reaches the stage, whenever its result was issued."""
    outcome, admitted = study.definition.outcome, ticks(stays["admitted_at"])
    own = results[results["analyte"] == outcome.creatinine]
    own = own[own["rank"] == own.groupby(["patient_id", "taken_at"])["rank"].transform("min")]
    first = admitted - duration(kdigo.RISE_HOURS)
    stay, row = rows_during(own, "taken_at", stays, first, ticks(stays["ended_at"]))
    found = (
        own[["taken_at", "taken_by"]].assign(stage=kdigo.stages(own)).take(row).set_axis(stays.index[stay])
    )
    event_at = (
        found.loc[found["stage"] >= outcome.stage, "taken_at"].groupby(level=0).min().reindex(stays.index)
    )
    stage = (
        found.loc[ticks(found["taken_by"]) >= admitted[stay], "stage"]
        .groupby(level=0)
        .max()
        .reindex(stays.index)
    )
    unknown = because(NO_CREATININE, stage.isna() & event_at.isna())
    return stays.assign(has_event=event_at.notna(), event_at=event_at, stage=stage, unknown=unknown)


def deaths(
    stays: pd.DataFrame, decisions: pd.DataFrame, patients: pd.DataFrame, study: EarlyWarningStudy
) -> pd.DataFrame:
    """A patient who died on an unknown day may have died in their last stay, and in no other."""
    latest = decisions[decisions["excluded_at"] != "overlap"].groupby("patient_id")["admitted_at"].max()
    dead = {row["patient_id"]: row["deceased"] for row in records(patients[patients["is_deceased"]])}

    def is_unknown(stay: Row) -> bool:
        if stay["patient_id"] not in dead or stay["admitted_at"] < latest[stay["patient_id"]]:
            return False
        death = optional_moment(dead[stay["patient_id"]], study.mapping.time_zone)
        return death is None or (death.precision in ("year", "month") and death.instant <= stay["ended_at"])

    unknown = because(
        UNDATED_DEATH, pd.Series([is_unknown(each) for each in records(stays)], stays.index, bool)
    )
    died = stays["has_died"].astype(bool)
    return stays.assign(has_event=died, event_at=stays["ended_at"].where(died), stage=np.nan, unknown=unknown)


def later_deaths(
    stays: pd.DataFrame, steps: pd.DataFrame, patients: pd.DataFrame, study: EarlyWarningStudy
) -> "pd.Series[bool]":
    """Whether the patient left alive, and died by the end of the last step's horizon."""
    dead = records(patients.loc[patients["is_deceased"], ["patient_id", "deceased"]])
    moments = {row["patient_id"]: optional_moment(row["deceased"], study.mapping.time_zone) for row in dead}
    known = {id: each.instant for id, each in moments.items() if each and each.precision in ("day", "time")}
    died_at = pd.to_datetime(stays["patient_id"].map(known).astype(object), utc=True)
    last = steps.groupby("encounter_id")["at"].max().reindex(stays["encounter_id"]).set_axis(stays.index)
    return ~stays["has_died"].astype(bool) & (died_at <= last + study.outcome.horizon)


def diagnoses(
    stays: pd.DataFrame,
    decisions: pd.DataFrame,
    linked: pd.DataFrame,
    untelling: pd.DataFrame,
    study: EarlyWarningStudy,
) -> pd.DataFrame:
    """The event is the earliest onset. A code is recorded at discharge, so without an onset it has no time.

    That does no harm where the stay has one step, whose horizon reaches its end.
    """
    definition, zone = study.definition, study.mapping.time_zone
    joined_to = dict(zip(decisions["encounter_id"], decisions["joined_to"], strict=True))
    coded, onsets = set(), dict[str, datetime]()
    for row in records(linked[linked["ignored_because"].isna() & ~linked["is_past"].fillna(False)]):
        if stay := joined_to.get(row["encounter_id"]):
            coded.add(stay)
            if onset := optional_moment(row["onset"], zone):
                # A month or year can only show that the onset lay before admission.
                time = onset.instant if onset.precision in ("day", "time") else onset.end(zone)
                if (
                    onset.precision in ("day", "time")
                    or onset.last_day.isoformat() < (row["admitted"] or "")[:10]
                ):
                    onsets[stay] = min(time, onsets.get(stay, time))
    event_at = stays["encounter_id"].map(onsets).astype(object)
    event_at = pd.to_datetime(event_at, utc=True).dt.as_unit("us")
    event_at, has_event = event_at.where(event_at <= stays["ended_at"]), stays["encounter_id"].isin(coded)
    reach = stays["admitted_at"] + timedelta(hours=definition.step_hours + definition.horizon_hours)
    is_harmless = (stays["ended_at"] <= reach) & (definition.max_steps == 1)
    is_unclear = stays["encounter_id"].isin(
        linked.loc[linked["doubt"].notna(), "encounter_id"].map(joined_to)
    )
    unknown = because(UNDATED_DIAGNOSIS, has_event & event_at.isna() & ~is_harmless)
    unknown = unknown.fillna(because(UNCLEAR_DIAGNOSIS, is_unclear & ~has_event))
    telling = decisions.loc[~decisions["encounter_id"].isin(untelling["encounter_id"]), "joined_to"]
    unknown = unknown.fillna(because(NOT_CODED, ~stays["encounter_id"].isin(telling) & ~has_event))
    return stays.assign(has_event=has_event, event_at=event_at, stage=np.nan, unknown=unknown)


def undated_events(stays: pd.DataFrame) -> str | None:
    """The message that stops a run in which most events would be excluded, and the rest look like all."""
    undated = stays["unknown"].isin([UNDATED_DEATH, UNDATED_DIAGNOSIS])
    if 2 * undated.sum() <= (undated | stays["has_event"]).sum():
        return None
    if (stays["unknown"] == UNDATED_DEATH).any():
        return (
            "More than half of the deaths have no full date. Have the source give Patient.deceasedDateTime."
        )
    return (
        "More than half of the stays with the outcome's code have no onset for it, so no step can be labelled. "
        "Score each stay once, for the rest of the stay: in the site file, under [definition], set "
        "max_steps = 1 and horizon_hours = 8760."
    )
