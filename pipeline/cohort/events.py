"""Events that carry their own time, such as results and doses: each within its stay, and each counted once."""

from pipeline.cohort.stays import LONGEST_STAY
from pipeline.study.base import Study
from pipeline.study.dates import LATEST
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault
from pipeline.tables.times import local_day

_HAS_NO_END = "(happened_at IS NOT NULL AND end_known_at IS NULL)"
_KNOWN_IN_STAY = "greatest(coalesce(least(known_at, discharged_at), stay_until), admitted_at)"


def results_and_the_like(db: Database, occurrences: str, admissions: str, study: Study) -> str:
    """A query of the events that carry their own time. `admissions` is one of `patient_id` and `admitted_at`.

    A result with only the date of an admission counts as taken at that admission. Timed results of one patient with
    the same event, time and value are one result, known from the earliest `issued`.
    """
    placed, tied = _placed(db, occurrences, admissions, study), db.new_name()
    # The codes of an event with a unit are names of one quantity. Those of any other may be different tests.
    with_unit = literal(
        name for name, event in study.cohort.events.items() if event.measured and event.measured.unit
    )
    # Few results share their instant, so only those are sorted. A filter on `has_time` would slow this down.
    db.table(
        tied,
        f"""WITH results AS NOT MATERIALIZED (
            SELECT patient_id, name, resource_id, part, code, happened_at, known_at, rank, value, text, comparator,
                fault, has_time, hash(patient_id, name, happened_at) AS moment
            FROM ({placed})
            WHERE resource = 'Observation' AND fault IS DISTINCT FROM {literal(Fault.WITHDRAWN)})
        SELECT *, fault IS NULL AND (value IS NOT NULL OR text IS NOT NULL) AS has_value
        FROM results SEMI JOIN (SELECT moment FROM results GROUP BY ALL HAVING count(*) > 1) USING (moment)""",
    )
    tied_results = f"""
        SELECT *, CASE rank
                WHEN 0 THEN min(known_at) FILTER (rank = 0) OVER (
                    test ORDER BY known_at RANGE BETWEEN INTERVAL 1 MICROSECOND FOLLOWING AND UNBOUNDED FOLLOWING)
                WHEN 1 THEN min(known_at) FILTER (rank = 0) OVER test
                ELSE min(known_at) FILTER (rank < 2) OVER test END AS replaced_at,
            -- What replaces a value, and has none itself, leaves it unknown.
            NOT has_value AND coalesce(fault IN {literal([Fault.NO_NUMBER, Fault.IMPOSSIBLE])}, true) AND (
                rank < max(rank) FILTER (has_value) OVER test
                OR rank = 0 AND known_at > min(known_at) FILTER (has_value) OVER test) AS is_blank,
            -- The components of one Observation are no copies of each other.
            dense_rank() OVER (PARTITION BY name, resource_id, value, text ORDER BY code) AS component
        FROM {tied} WHERE has_time
        WINDOW test AS (PARTITION BY patient_id, name, happened_at, CASE WHEN name NOT IN {with_unit} THEN code END)"""
    db.table(
        tied,
        f"""SELECT name, resource_id, part, is_blank, min(rank) OVER alike AS best_rank,
            fault IS NULL AND row_number() OVER (alike ORDER BY known_at, rank, code, resource_id, part) > 1 AS is_copy,
            CASE WHEN bool_and(replaced_at IS NOT NULL) OVER alike THEN max(replaced_at) OVER alike END AS superseded_at
        FROM ({tied_results})
        WINDOW alike AS (PARTITION BY patient_id, name, happened_at, value, text, comparator, component, fault)""",
    )
    return f"""
        SELECT p.* REPLACE (
            CASE WHEN is_copy THEN {literal(Fault.COPY)}
                WHEN is_blank THEN {literal(Fault.NOT_UNDERSTOOD)} ELSE fault END AS fault,
            CASE WHEN is_copy THEN 'same result under another id'
                WHEN is_blank THEN 'it replaces a result, and has no usable value' ELSE why_unused END AS why_unused,
            coalesce(best_rank, rank) AS rank, t.superseded_at AS superseded_at)
        FROM ({placed}) p LEFT JOIN {tied} t USING (name, resource_id, part)"""


def _placed(db: Database, occurrences: str, admissions: str, study: Study) -> str:
    """Most occurrences have an exact time, so only the others are joined to the stays."""
    zone, inexact = study.mapping.time_zone, db.new_name()
    is_undated_result = "resource = 'Observation' AND NOT has_time"
    is_inexact = f"coalesce(encounter IS NOT NULL OR {_HAS_NO_END} OR {is_undated_result}, false)"
    if not db.value(f"SELECT count(*) FROM ({occurrences}) WHERE {is_inexact}"):
        return occurrences
    db.table(
        inexact,
        f"""SELECT o.* REPLACE (
            coalesce(a.admitted_at, happened_at) AS happened_at, greatest(known_at, a.admitted_at) AS known_at,
            coalesce(earliest_at, CASE WHEN a.admitted_at != happened_at THEN happened_at END) AS earliest_at,
            greatest(latest_at, a.admitted_at) AS latest_at)
        FROM ({_within_stays(f"FROM ({occurrences}) WHERE {is_inexact}")}) o LEFT JOIN (
            SELECT patient_id, {local_day("admitted_at", zone)} AS day, min(admitted_at) AS admitted_at
            FROM ({admissions}) GROUP BY ALL
        ) a ON a.patient_id = o.patient_id
            AND a.day = CASE WHEN {is_undated_result} THEN {local_day("happened_at", zone)} END""",
    )
    return f"FROM ({occurrences}) WHERE NOT {is_inexact} UNION ALL BY NAME FROM {inexact}"


def _within_stays(occurrences: str) -> str:
    """A time that is a range is narrowed to the stay or visit that the resource refers to. So is a missing end.

    A procedure or a dose with no end and no reference lasts to the end of the inpatient stay in which it began, or else
    for a year. A prescription goes on, unless it was made for the inpatient stay that it refers to.
    """
    referred = f"""
        SELECT o.*, s.admitted_at, s.admission_known_at, s.ended_at AS left_at, s.discharged_at, s.is_inpatient,
            s.lasts_until AS stay_until,
            coalesce(resource != 'Observation' AND o.fault = {literal(Fault.NO_TIME)}, false) AS is_undated,
            coalesce(s.admitted_at IS NOT NULL AND (
                is_undated OR latest_at >= s.admitted_at AND coalesce(happened_at < s.discharged_at, true)
            ), false) AS is_narrowed
        FROM ({occurrences}) o
        LEFT JOIN encounter_keys k ON k.patient_id = o.patient_id AND k.key = o.encounter
        LEFT JOIN stays s ON s.encounter_id = k.encounter_id"""
    narrowed = {
        "happened_at": "greatest(happened_at, admitted_at)",
        # What happened in a stay came after its admission.
        "earliest_at": """CASE WHEN admitted_at = admission_known_at AND coalesce(happened_at <= admitted_at, true)
            THEN admitted_at + INTERVAL 1 MICROSECOND END""",
        "latest_at": "greatest(coalesce(least(latest_at, left_at), stay_until), happened_at, admitted_at)",
        "known_at": f"CASE WHEN is_issued THEN greatest(known_at, admitted_at) ELSE {_KNOWN_IN_STAY} END",
        "ended_at": "CASE WHEN ended_at IS NOT NULL THEN greatest(ended_at, admitted_at) END",
        "end_known_at": f"""CASE WHEN ended_at IS NULL AND NOT {_HAS_NO_END} THEN {_KNOWN_IN_STAY}
            ELSE end_known_at END""",
        "fault": "CASE WHEN NOT is_undated THEN fault END",
        "why_unused": "CASE WHEN NOT is_undated THEN why_unused END",
    }
    columns = ", ".join(
        f"CASE WHEN is_narrowed THEN {sql} ELSE {name} END AS {name}" for name, sql in narrowed.items()
    )
    ended = f"""
        SELECT o.*,
            CASE WHEN {_HAS_NO_END} THEN CASE
                WHEN resource IN ('Procedure', 'MedicationAdministration') THEN CASE
                    WHEN stay_until >= happened_at THEN stay_until
                    WHEN during.lasts_until >= happened_at THEN during.lasts_until
                    ELSE happened_at + {LONGEST_STAY} END
                WHEN o.is_inpatient AND happened_at BETWEEN o.admitted_at - INTERVAL 1 DAY AND stay_until
                    THEN stay_until
                ELSE {literal(LATEST)} END END AS at_most
        FROM (SELECT * REPLACE ({columns}) FROM ({referred})) o
        ASOF LEFT JOIN (SELECT patient_id, admitted_at, lasts_until FROM stays WHERE is_inpatient) during
            ON during.patient_id = o.patient_id
            AND during.admitted_at <= CASE WHEN {_HAS_NO_END} THEN happened_at END"""
    return f"""
        SELECT * EXCLUDE (admitted_at) REPLACE (
            coalesce(end_known_at, nullif(at_most, {literal(LATEST)})) AS end_known_at,
            coalesce(lasts_until, at_most) AS lasts_until)
        FROM ({ended})"""
