"""The table of events, which every study has, and those of the stays and people that events are dated by."""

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


FAULTS_OF_READING = (Fault.NOT_UNDERSTOOD, Fault.NO_TIME, Fault.UNKNOWN_UNIT, Fault.IMPOSSIBLE)
"""With these, something did happen that the study cannot use. Many of them stop a run."""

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
        Column("encounter_id", TEXT, "Its stay, for a Condition, an admission or a discharge"),
        Column("happened_at", INSTANT, "A bare date is the start of that day"),
        Column("known_at", INSTANT, "A bare date is the end of that day"),
        Column("day", DAY, "The calendar day on which it happened, in the study's time zone"),
        Column("ended_at", INSTANT, "Of what lasts, if its end is given"),
        Column("end_known_at", INSTANT, "From when it is known to be over; null while it is under way"),
        Column("value", NUMBER, "In the study's unit"),
        Column("text", TEXT, "The value, where that is a code"),
        Column("code", TEXT, "The code that selected it"),
        Column("status", TEXT, "As written, in lower case"),
        Column(
            "rank", COUNT, "Among events of one time the lowest stands: a correction, then a final result"
        ),
        Column("superseded_at", INSTANT, "From when a result of the same time with a lower rank was known"),
        Column("has_time", FLAG, "Of a result, procedure or dose: its date has a time of day"),
        Column("is_issued", FLAG, "Of a result: it says when it was released"),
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
        Column("doubt", TEXT, "That reason in full"),
    ),
)

STAYS = Table(
    "stays",
    "The top of each `partOf` chain, with transfers joined, but for those that are cancelled, planned or in error",
    (
        Column("encounter_id", TEXT, "The top Encounter"),
        PATIENT_ID,
        Column("is_inpatient", FLAG, "As the top Encounter is"),
        Column("is_open", FLAG, "In progress, with no end"),
        Column("start", TEXT, "Admission, as written"),
        Column("end", TEXT, "Discharge, as written"),
        Column("admitted_at", INSTANT, "In UTC; null with no full date"),
        Column("admission_known_at", INSTANT, "The same, but a bare date is the end of that day"),
        Column("ended_at", INSTANT, "Null with no usable end; a bare date is the start of that day"),
        Column("discharged_at", INSTANT, "The same, but a bare date is the end of that day"),
        Column("lasts_until", INSTANT, "The discharge; for a stay in progress, a year after admission"),
        Column("class", TEXT, "Of the top Encounter"),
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

ENCOUNTER_KEYS = Table(
    "encounter_keys",
    "Where each way to refer to an Encounter leads",
    (
        PATIENT_ID,
        Column("key", TEXT, "An Encounter's id or identifier"),
        Column("encounter_id", TEXT, "The stay; null where that, or the Encounter, is void"),
        Column("is_part", FLAG, "It names a part of the stay, such as a ward's contact"),
        Column("is_unclear", FLAG, "The Encounter, or one at the top of the stay, is not understood"),
    ),
    is_published=False,
)

PEOPLE = Table(
    "people",
    "What the engine needs to know of each patient",
    (
        PATIENT_ID,
        Column("born_on", DAY, "A partial date stands for its middle"),
        Column("born_at", INSTANT, "The start of that day"),
        Column("sex", TEXT, "`Patient.gender`"),
        Column("died_at", INSTANT, "Where the death has a full date"),
        Column("maybe_dead_at", INSTANT, "Where it has none: the earliest that it can have been"),
        Column(
            "followed_until", INSTANT, "The last contact, or the end of the data, as the study follows up"
        ),
        Column("data_end", INSTANT, "A window that closes later than this is still open"),
        Column("problem", TEXT, "Why nothing can be known of the patient"),
    ),
    key=("patient_id",),
    is_published=False,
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
        Column("encounter", TEXT, "The Encounter, as a Condition refers to it"),
        Column("keys", TEXTS, "Every way to refer to a Condition"),
    )
