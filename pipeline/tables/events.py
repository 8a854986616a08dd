"""The table of events, which every study has."""

from dataclasses import replace
from enum import StrEnum

from pipeline.study.base import Study
from pipeline.tables.extracted import PATIENT_ID, extra_columns
from pipeline.tables.schema import COUNT, DAY, FLAG, INSTANT, NUMBER, TEXT, TEXTS, Column, Table


class Fault(StrEnum):
    """Why an event is not used."""

    WITHDRAWN = "withdrawn or not yet measured"
    IGNORED = "unconfirmed, or not of the kind asked for"
    NOT_UNDERSTOOD = "not understood"
    NO_TIME = "no full date"
    NO_NUMBER = "no number"
    UNKNOWN_UNIT = "unknown unit"
    IMPOSSIBLE = "impossible value"
    COPY = "counted elsewhere"
    OPEN = "not known yet"
    UNDECIDED = "cannot be told"


FAULTS_OF_READING = (Fault.NOT_UNDERSTOOD, Fault.NO_TIME, Fault.UNKNOWN_UNIT, Fault.IMPOSSIBLE)
"""With these, something did happen that the study cannot use. Many of them stop a run."""

FAULTS_OF_VALUE = (Fault.NOT_UNDERSTOOD, Fault.UNKNOWN_UNIT, Fault.IMPOSSIBLE)
"""With these, a result has a time, and a value that is not understood."""

EVENTS = Table(
    "events",
    "Everything that the study reads of a patient: when it happened, when it was known, and its value",
    (
        PATIENT_ID,
        Column("name", TEXT, "The study's name for the event, analyte or diagnosis"),
        Column("resource", TEXT, "The type of its resource, or `derived`"),
        Column(
            "resource_id", TEXT, "That resource's id; for a derived event, that of the event it happened at"
        ),
        Column(
            "part", COUNT, "Which component or prediction of the resource it is; 0 for the resource itself"
        ),
        Column("encounter_id", TEXT, "Its stay, for a Condition or an Encounter, and what is derived at one"),
        Column("happened_at", INSTANT, "A bare date is the start of that day"),
        Column("earliest_at", INSTANT, "The earliest that it can have happened, where that is another time"),
        Column("latest_at", INSTANT, "The latest that it can have happened; null where its time is exact"),
        Column("known_at", INSTANT, "A bare date is the end of that day"),
        Column(
            "in_hindsight_at", INSTANT, "Of a Condition: the earliest moment from which `hindsight` sees it"
        ),
        Column("day", DAY, "The calendar day on which it happened, in the study's time zone"),
        Column("ended_at", INSTANT, "Of what lasts, if its end is given"),
        Column("end_known_at", INSTANT, "From when it is known to be over; null while it is under way"),
        Column(
            "lasts_until", INSTANT, "Of a procedure or medication that goes on: its last instant, at most"
        ),
        Column("value", NUMBER, "In the study's unit. Of a range, its bound, or the middle of its two ends"),
        Column("value_low", NUMBER, "Of a range, such as <60: the lowest value in it"),
        Column("value_high", NUMBER, "The highest"),
        Column("text", TEXT, "The value, where that is a code"),
        Column("code", TEXT, "The code that selected it"),
        Column("status", TEXT, "As written, in lower case"),
        Column(
            "rank", COUNT, "Among events of one time the lowest stands: a correction, then a final result"
        ),
        Column("superseded_at", INSTANT, "From when a result of the same time with a lower rank was known"),
        Column("has_time", FLAG, "Of a result, procedure or dose: its date has a time of day"),
        Column("is_issued", FLAG, "Of a result: it says when it was released"),
        Column(
            "is_only_reported",
            FLAG,
            "Its time is that of its issue, since it does not say when it took place",
        ),
        Column("original_value", NUMBER, "The number, as reported"),
        Column("comparator", TEXT, "`<`, `<=`, `>=` or `>`"),
        Column("unit", TEXT, "The unit of the number, as reported"),
        Column("is_taken", FLAG, "In a study with `cohort.parquet`: its value stands there"),
        Column("onset", TEXT, "Of a Condition: the documented onset, as written"),
        Column("recorded", TEXT, "Of a Condition: `recordedDate`, as written"),
        Column(
            "undated_until", INSTANT, "Of a Condition with no onset: the end of its stay, by when it happened"
        ),
        Column(
            "is_past", FLAG, "A Condition in remission, in relapse or after the disease, which is no outcome"
        ),
        Column("is_relapse", FLAG, "A Condition whose code says relapse"),
        Column(
            "link",
            TEXT,
            "How a Condition's stay was found: by `reference`, by one to a `part` of it, or by `recorded date`; "
            "else `void` or `none`",
        ),
        Column("is_dangling", FLAG, "`Condition.encounter` names no Encounter of this patient"),
        Column("is_stay_unclear", FLAG, "A Condition's Encounter, or the top of its stay, is not understood"),
        Column(
            "behind", TEXTS, "Of a derived event: the events that it happened at, and that its inputs took"
        ),
        Column("fault", TEXT, "The kind of reason why it is not used; null when it is used"),
        Column("why_unused", TEXT, "That reason in full"),
    ),
)

UNCODED_STAYS = Table(
    "uncoded_stays",
    "Inpatient stays that cannot tell whether an outcome that is a Condition happened in them",
    (PATIENT_ID, Column("encounter_id", TEXT, "The stay")),
    is_published=False,
)


def events_table(study: Study) -> Table:
    return EVENTS.plus(*extra_columns(study, "Observation"))


def stage_events(study: Study, name: str, description: str) -> Table:
    """Some of the events, on their way to that table."""
    return replace(events_table(study), name=name, description=description, is_published=False)


def occurrences_table(study: Study, name: str = "occurrences") -> Table:
    return stage_events(
        study, name, "What the resources say happened, before stays and copies are looked at"
    ).plus(
        Column("encounter", TEXT, "The Encounter, as the resource refers to it"),
        Column("has_onset", FLAG, "A Condition says something of its onset, even if that cannot be read"),
        Column("onset_by", TEXT, "The latest date of its onset"),
        Column("abated", TEXT, "The latest date of its abatement"),
        Column("youngest", NUMBER, "The lowest age at its onset, in days"),
        Column("oldest", NUMBER, "The highest"),
        Column("keys", TEXTS, "Every way to refer to a Condition"),
    )
