"""Stays, visits and deaths as events."""

from pipeline.cohort.stays import with_period
from pipeline.study.base import Study
from pipeline.study.events import ADMISSION, DEATH, DISCHARGE
from pipeline.tables.database import Database, literal
from pipeline.tables.events import Fault
from pipeline.tables.times import with_times


def stay_events(db: Database, study: Study) -> list[str]:
    """Queries of the admissions, discharges and deaths, and of the study's own Encounters at any level."""
    unclear = "CASE WHEN is_unclear THEN 'an Encounter of the stay cannot be understood' END"
    admissions = _lasting(
        f"""SELECT patient_id, '{ADMISSION}' AS name, encounter_id AS resource_id, 0 AS part, encounter_id, class,
            admitted_at AS began_at, admission_known_at AS began_known, ended_at, discharged_at AS ended_known,
            is_open, {unclear} AS doubt
        FROM stays WHERE is_inpatient"""
    )
    # A bare date does not put the discharge before that day's death.
    discharges = f"""
        SELECT a.* EXCLUDE (name, happened_at, known_at, ended_at), '{DISCHARGE}' AS name, end_known_at AS known_at,
            CASE WHEN ended_at < died_at AND died_at < end_known_at THEN died_at ELSE ended_at END AS happened_at
        FROM ({admissions}) a JOIN people USING (patient_id) WHERE ended_at IS NOT NULL"""
    deaths = f"""
        SELECT patient_id, '{DEATH}' AS name, 'Patient' AS resource, patient_id AS resource_id, 0 AS part,
            died_at AS happened_at, died_at AS known_at, died_at AS end_known_at
        FROM people WHERE died_at IS NOT NULL"""
    queries = [admissions, discharges, deaths]
    if study.encounter_selectors:
        selected = """
            SELECT patient_id, said[1] AS name, encounter_id AS resource_id, part, NULL AS encounter_id, class, doubt,
                coalesce(said[2], start) AS start, coalesce(status = 'in-progress', false) AS is_open,
                CASE WHEN said[3] IS NULL THEN "end" ELSE nullif(said[3], '') END AS "end"
            FROM (
                SELECT *, string_split(unnest(matching_events), ' ') AS said,
                    generate_subscripts(matching_events, 1) - 1 AS part
                FROM contacts
            )"""
        queries.append(
            _lasting(with_period(with_times(db, selected, study.mapping.time_zone, "start", "end")))
        )
    return queries


def _lasting(periods: str) -> str:
    return f"""
        SELECT patient_id, name, 'Encounter' AS resource, resource_id, part, encounter_id, class AS code,
            began_at AS happened_at, began_known AS known_at,
            CASE WHEN began_at IS NOT NULL AND ended_at IS NOT NULL THEN greatest(ended_at, began_at) END AS ended_at,
            CASE WHEN began_at IS NOT NULL
                THEN coalesce(ended_known, CASE WHEN NOT is_open THEN began_known END) END AS end_known_at,
            CASE WHEN began_at IS NULL THEN {literal(Fault.NO_TIME)}
                WHEN doubt IS NOT NULL THEN {literal(Fault.NOT_UNDERSTOOD)} END AS fault,
            CASE WHEN began_at IS NULL THEN 'it has no full date' ELSE doubt END AS doubt
        FROM ({periods})"""
