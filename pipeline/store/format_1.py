"""The one migration: a published run of format 1, as the tables of format 2. No other code knows the old ones.

Stored runs are never rewritten. `open_results` gives their own tables, and everything else reads them through this.
Format 1 had tables of its own for each kind of study, and the table of samples tells them apart.
"""

from collections.abc import Collection
from pathlib import Path

from pipeline.tables.cohort import ONE_FLOW
from pipeline.tables.database import Database, as_table, literal
from pipeline.tables.events import EVENTS, Fault

_RESULTS = """
    SELECT patient_id, analyte AS name, 'Observation' AS resource, observation_id AS resource_id, code, status,
        taken_at AS happened_at, greatest(issued_at, taken_at) AS known_at, length(taken) > 10 AS has_time, value,
        original_value, comparator, original_unit AS unit, verdict = 'taken' AS is_taken,
        CASE WHEN NOT is_usable THEN verdict END AS fault,
        CASE WHEN NOT is_usable THEN coalesce(doubt, verdict) END AS why_unused
    FROM (FROM stored_lab_results UNION ALL BY NAME SELECT NULL::VARCHAR AS doubt WHERE false)"""
_CONDITIONS = f"""
    SELECT patient_id, label AS name, 'Condition' AS resource, condition_id AS resource_id, code, encounter_id, onset,
        recorded, is_past, is_relapse, CASE WHEN is_in_part THEN 'part' ELSE link END AS link, is_dangling,
        CASE WHEN ignored_because IS NOT NULL THEN {literal(Fault.IGNORED)} END AS fault, ignored_because AS why_unused
    FROM stored_records"""
_OF_PATIENTS = {
    "samples": 'SELECT *, admitted_at AS "at" FROM stored_cohort',
    "inputs": """SELECT * EXCLUDE (encounter_id, diagnosis, "group", admitted_at, missing_analytes), admitted_at AS "at"
        FROM stored_analytes""",
    "decisions": 'SELECT *, admitted_at AS "at", admitted_at AS index_at FROM stored_decisions',
    "predictions": 'SELECT p.*, admitted_at AS "at" FROM stored_predictions p JOIN stored_cohort USING (patient_id)',
    "events": as_table(EVENTS, _RESULTS, _CONDITIONS),
}
_OF_STAYS = {
    "samples": "FROM stored_steps",
    "inputs": """SELECT COLUMNS(lambda name: name NOT IN ('encounter_id', 'outcome', 'is_cut', 'ended_by', 'days'))
        FROM stored_steps""",
    # A stay that was excluded has no steps.
    "decisions": f"""
        SELECT patient_id, d.encounter_id, "at", admitted_at AS index_at, admitted_at, excluded_at, reason,
            '{ONE_FLOW}' AS "group"
        FROM stored_decisions d LEFT JOIN (SELECT encounter_id, "at" FROM stored_steps) USING (encounter_id)""",
    "attrition": f"SELECT * REPLACE ('{ONE_FLOW}' AS \"group\") FROM stored_attrition",
    "events": as_table(EVENTS, f"SELECT * EXCLUDE (is_taken) FROM ({_RESULTS})", _CONDITIONS),
}
_OF_MOMENTS = {
    "decisions": f"SELECT *, '{ONE_FLOW}' AS \"group\" FROM stored_decisions",
    "events": as_table(
        EVENTS,
        f"""SELECT *, doubt AS why_unused, CASE WHEN doubt IS NOT NULL THEN {literal(Fault.NOT_UNDERSTOOD)} END AS fault
        FROM stored_events""",
    ),
}


def migrated(db: Database, run: Path, needed: Collection[str]) -> dict[str, str]:
    """A query for each of the tables of format 2 that are needed, and that the run has."""
    stored = {path.stem for path in run.glob("*.parquet")}
    for name in stored & {*needed, "cohort", "analytes", "steps", "lab_results", "records"}:
        db.add(f"stored_{name}", run / f"{name}.parquet")
    queries = {name: f"FROM stored_{name}" for name in stored}
    if "patients" in stored:  # else it is of a table that was evaluated, or of a pool
        queries |= _OF_MOMENTS if "samples" in stored else _OF_STAYS if "steps" in stored else _OF_PATIENTS
    return {name: sql for name, sql in queries.items() if name in needed}
