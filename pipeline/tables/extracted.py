"""The tables of what was read from a source. Dates that a rule reads by the calendar stay as they were written."""

import pandas as pd

from pipeline.study.base import Study
from pipeline.tables.schema import FLAG, NUMBER, TEXT, TEXTS, Column, Table

PATIENT_ID = Column("patient_id", TEXT, "The Patient's id; after a merge, the survivor's")
_WHY_UNUSED = Column("why_unused", TEXT, "Why the resource cannot be understood, and so is not used")

SUBJECTS = Table(
    "subjects",
    "Everyone who has an index event. Of a patient who is left out, it has only the flow that counts them",
    (
        PATIENT_ID,
        Column("group", TEXT, "The flow of the flow chart that counts them"),
        Column("encounters", TEXTS, "The Encounters that their index events refer to, or are"),
    ),
    key=("patient_id",),
    is_published=False,
)

ROSTER = Table(
    "roster",
    "Every way to refer to the patients that the study starts from; empty when it starts from everyone",
    (Column("key", TEXT, "A Patient's id or identifier"),),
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
        _WHY_UNUSED,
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
        Column("is_inpatient", FLAG, "By class, or by type or identifier where the site says so"),
        Column("start", TEXT, "`period.start`, as written"),
        Column("end", TEXT, "`period.end`, as written"),
        Column("diagnoses", TEXTS, "The Conditions in `diagnosis`"),
        Column("chosen_diagnoses", TEXTS, "Those with a `use` that the site asks for"),
        Column("principal_diagnoses", TEXTS, "Those that it lists as the principal one"),
        Column("urgency", TEXT, "What this Encounter says of it; `stays` has that of the whole stay"),
        Column("urgency_from", TEXT, "What says so"),
        Column("arrival", TEXT, "What it says of how the patient came"),
        Column("destination", TEXT, "What it says of where they went"),
        Column("services", TEXTS, "Where they were; for a phase of the Encounter, with its start and end"),
        Column("matching_events", TEXTS, "The study's events that may select it, written in the same way"),
        _WHY_UNUSED,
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


def owners_of(patients: pd.DataFrame) -> dict[str, str]:
    """The patient that each key stands for."""
    people = zip(patients["patient_id"].tolist(), patients["keys"].tolist(), strict=True)
    return {key: patient_id for patient_id, keys in people for key in keys}
