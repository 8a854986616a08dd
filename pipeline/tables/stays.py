"""The tables of the stays and people that events are dated by."""

from enum import StrEnum

from pipeline.tables.extracted import PATIENT_ID
from pipeline.tables.schema import COUNT, DAY, FLAG, INSTANT, NUMBER, TEXT, TEXTS, Column, Table


class Told(StrEnum):
    """What tells the urgency of a stay."""

    PRIORITY = "their priority"
    TYPE = "their type"
    DEPARTMENT = "a visit to the emergency department"
    SOURCE = "the source of their admission, or its reason"
    DECLARED = "mapping.stays.other_admissions"


class Placing(StrEnum):
    """How a phase, such as the time at a location, lies in its Encounter."""

    WHOLE = "whole"
    DATED = "dated"
    NO_END = "no end"
    INFERRED = "inferred"
    """An emergency visit that is known only from how the patient arrived."""
    UNPLACED = "unplaced"
    """At some time during the Encounter."""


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
        Column("urgency", TEXT, "`urgent` or `planned`; null where nothing tells"),
        Column("urgency_from", TEXT, "What tells it"),
        Column("arrival", TEXT, "`emergency`, `transfer`, `referral`, `birth` or `other`"),
        Column(
            "emergency_hours", NUMBER, "From the start of the emergency visit that led to it; 0 with none"
        ),
        Column("destination", TEXT, "Where the patient went, such as `home`, `hospice` or `died`"),
        Column(
            "is_death_refuted", FLAG, "Its disposition says that the patient died, and later records show not"
        ),
        Column("last_encounter_id", TEXT, "The Encounter that tells of the discharge"),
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
        Column("cutoff", INSTANT, "As in `data_period`"),
        Column("problem", TEXT, "Why nothing can be known of the patient"),
    ),
    key=("patient_id",),
    is_published=False,
)

DATA_PERIOD = Table(
    "data_period",
    "One row, with the start and the end of the data",
    (
        Column("starts_at", INSTANT, "The first record, but for isolated earlier ones"),
        Column(
            "ends_at", INSTANT, "As the site states it, or else the last record but for isolated later ones"
        ),
        Column(
            "cutoff",
            INSTANT,
            "Nothing later counts: that end where it is certain, or else the day of the run",
        ),
        Column("is_stated", FLAG, "The site states the end"),
        Column("stragglers", COUNT, "The records that were ignored for lying after the end"),
    ),
    is_published=False,
)
