"""The flat tables read from a source. Dates that a rule reads by the calendar stay as they were written."""

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.study.base import Study
from pipeline.tables.columns import flattened, positions_in, taken
from pipeline.tables.schema import COUNT, FLAG, INSTANT, NUMBER, TEXT, TEXTS, Column, Table
from pipeline.tables.times import Integers

HISTORY_KINDS = ("history", "differential_history")
PATIENT_ID = Column("patient_id", TEXT, "The Patient's id; after a merge, the survivor's")
_DOUBT = Column("doubt", TEXT, "Why the resource cannot be understood, and so is not used")

CONDITIONS = Table(
    "conditions",
    "Conditions with one of the study's codes: a row for each label or kind of history that one matches",
    (
        Column("condition_id", TEXT, "The Condition's id"),
        Column("label", TEXT, "The study's label, or `history` or `differential_history`"),
        Column("code", TEXT, "The matching code, as written"),
        Column("subject", TEXT, "The patient, as the Condition refers to them"),
        Column("encounter", TEXT, "The Encounter, as the Condition refers to it"),
        Column("keys", TEXTS, "Every way to refer to this Condition"),
        Column("is_past", FLAG, "In remission, in relapse, or a state after the disease"),
        Column("is_relapse", FLAG, "The code says relapse"),
        Column("onset", TEXT, "The documented onset, as written"),
        Column("recorded", TEXT, "`recordedDate`, as written"),
        Column("malformed", TEXTS, "Where a malformed Condition was read, and what is wrong with it"),
        Column("ignored_because", TEXT, "Why the Condition does not count; null when it does"),
        _DOUBT,
    ),
    key=("condition_id", "label"),
    is_published=False,
)

ROSTER = Table(
    "roster",
    "Every way to refer to the patients that the study starts from; empty when it starts from everyone",
    (Column("key", TEXT, "A Patient's id or identifier"),),
    is_published=False,
)

LEFT_OUT = Table(
    "left_out_patients",
    "The candidates on the site's list to leave out, with no more than their place in the flow chart needs",
    (
        PATIENT_ID,
        Column("keys", TEXTS, "The ids of their Patient resources"),
        Column("group", TEXT, "In a diagnosis study, the flow that counts them: target or differential"),
    ),
    key=("patient_id",),
    is_published=False,
)

_PATIENTS = Table(
    "patients",
    "One row a person, with merged Patient resources joined",
    (
        PATIENT_ID,
        Column("keys", TEXTS, "Every way that resources refer to this person"),
        Column("used_keys", TEXTS, "Those by which the study came upon them"),
        Column("numbers", TEXTS, "The hospital's own patient numbers, the survivor's first"),
        Column("is_found", FLAG, "False when references to the Patient dangle"),
        Column("is_left_out", FLAG, "On the site's list to leave out, so only their ids are given"),
        Column("administrative_gender", TEXT, "`Patient.gender`"),
        Column("birth_date", TEXT, "As written"),
        Column("deceased", TEXT, "`deceasedDateTime`, as written"),
        Column("is_deceased", FLAG, "Dead, with or without a date"),
        _DOUBT,
    ),
    key=("patient_id",),
)

_ENCOUNTERS = Table(
    "encounters",
    "The Encounters of the study's patients, at every level of `partOf`",
    (
        Column("encounter_id", TEXT, "The Encounter's id"),
        PATIENT_ID,
        Column("keys", TEXTS, "Every way to refer to this Encounter"),
        Column("part_of", TEXT, "The parent, as this Encounter refers to it"),
        Column("status", TEXT, "As written"),
        Column("class", TEXT, "The class code"),
        Column("is_inpatient", FLAG, "By class, or by identifier where the site says so"),
        Column("start", TEXT, "`period.start`, as written"),
        Column("end", TEXT, "`period.end`, as written"),
        Column("diagnoses", TEXTS, "The Conditions in `diagnosis`"),
        Column("chosen_diagnoses", TEXTS, "Those with a `use` that the site asks for"),
        Column(
            "matching_events",
            TEXTS,
            "The study's events that select it; for a location, with its start and end",
        ),
        _DOUBT,
    ),
    key=("encounter_id",),
)

_LABS = Table(
    "labs",
    "Results of the study's analytes in their patients' windows, before conversion",
    (
        Column("observation_id", TEXT, "The Observation's id"),
        Column("analyte", TEXT, "The study's column for it"),
        PATIENT_ID,
        Column("code", TEXT, "The matching code"),
        Column("status", TEXT, "As written"),
        Column("taken", TEXT, "The effective time, else `issued`, as written"),
        Column("taken_at", INSTANT, "The same in UTC; a bare date is the start of that day"),
        Column("issued_at", INSTANT, "When the result was released"),
        Column("original_value", NUMBER, "The number, as reported"),
        Column("comparator", TEXT, "`<`, `<=`, `>=` or `>`"),
        Column("unit_code", TEXT, "`valueQuantity.code`"),
        Column("unit_text", TEXT, "`valueQuantity.unit`, or the unit in a value that is text"),
        Column("component", COUNT, "The position of the result in its Observation's panel, from 1"),
        _DOUBT,
    ),
    key=("observation_id", "component", "analyte"),
    is_published=False,
)

STAYS = Table(
    "stays",
    "The top of each `partOf` chain, but for those that are cancelled, planned or entered in error",
    (
        Column("encounter_id", TEXT, "The top Encounter"),
        PATIENT_ID,
        Column("is_inpatient", FLAG, "As the top Encounter is"),
        Column("is_open", FLAG, "In progress, with no end"),
        Column("start", TEXT, "Admission, as written"),
        Column("end", TEXT, "Discharge, as written"),
        Column("encounter_ids", TEXTS, "Every Encounter of the stay"),
        Column("is_cycle", FLAG, "The chain ran in a circle"),
        Column("has_missing_parent", FLAG, "The chain ended at a dangling reference"),
        Column("is_unclear", FLAG, "An Encounter at its top cannot be understood"),
        Column(
            "joined_ids", TEXTS, "The later inpatient stays that are part of this one, such as a transfer"
        ),
    ),
    key=("encounter_id",),
)


def extra_columns(study: Study, resource: str | None = None) -> list[Column]:
    """The study's FHIRPath columns, or those of one type of resource."""
    columns = study.columns_of(resource) if resource else study.columns
    return [
        Column(name, NUMBER if column.type == "number" else TEXT, f"{column.resource}: `{column.path}`")
        for name, column in columns.items()
    ]


def patients_table(study: Study) -> Table:
    return _PATIENTS.plus(*extra_columns(study, "Patient"))


def encounters_table(study: Study) -> Table:
    return _ENCOUNTERS.plus(*extra_columns(study, "Encounter"))


def labs_table(study: Study) -> Table:
    return _LABS.plus(*extra_columns(study, "Observation"))


def owners_of(patients: pd.DataFrame) -> dict[str, str]:
    """The patient that each key stands for."""
    owners, keys = flattened(patients["keys"])
    ids = patients["patient_id"].tolist()
    return dict(zip(keys.to_pylist(), map(ids.__getitem__, owners.tolist()), strict=True))


def rows_of(subjects: "pd.Series[str] | pa.Array", patients: pd.DataFrame) -> Integers:
    """The position of the patient that each of these keys stands for, or -1."""
    owners, keys = flattened(patients["keys"])
    return np.append(owners, -1)[positions_in(keys, subjects)]


def patients_of(subjects: "pd.Series[str]", patients: pd.DataFrame) -> "pd.Series[str]":
    """The patient that each of these keys stands for, or null."""
    return pd.Series(taken(patients["patient_id"], rows_of(subjects, patients)), subjects.index)
