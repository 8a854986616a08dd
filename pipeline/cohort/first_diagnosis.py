"""Puts each candidate's rows of the common tables before the named rules of a diagnosis study."""

from collections import defaultdict

from pipeline.cohort import rules
from pipeline.cohort.rules import Candidate, Rule
from pipeline.study.base import Study
from pipeline.study.diagnosis import DiagnosisDefinition
from pipeline.tables.cohort import decisions_table
from pipeline.tables.database import Database, Row, as_table, literal
from pipeline.tables.events import Fault

RECORDS = f"""
    SELECT e.*, s.is_inpatient, s.start AS admitted FROM {{}} e LEFT JOIN stays s USING (encounter_id)
    WHERE resource = 'Condition' AND (fault IS NULL OR fault IN {literal([Fault.NO_TIME, Fault.COPY])})"""
"""Of a table of events: each Condition that counts, once for every stay that it belongs to, with or without a date."""


def find_index_stay(db: Database, verdicts: str, study: Study) -> str:
    """The rule `inpatient` settles a candidate's stay and moment. Until then they have all stays with a record."""
    flows = " ".join(
        f"WHEN {literal(name)} THEN {literal(group)}" for name, group in study.cohort.groups.items()
    )
    unsettled = f"""
        SELECT patient_id, "group", excluded_at, reason, count(DISTINCT r.encounter_id) AS encounters,
            count(DISTINCT r.encounter_id) FILTER (is_inpatient) AS inpatient_encounters
        FROM {verdicts} LEFT JOIN (SELECT *, CASE name {flows} END AS "group" FROM ({RECORDS.format("timeline")})) r
            USING (patient_id, "group")
        GROUP BY ALL"""
    db.view("unsettled", as_table(decisions_table(study), unsettled))
    return apply_rule(rules.inpatient, db, "unsettled", study)


def candidates(db: Database, verdicts: str, events: str, study: Study) -> list[Candidate]:
    definition = study.definition
    assert isinstance(definition, DiagnosisDefinition), "the rules read its settings"
    columns = (
        "patient_id, name, encounter_id, onset, recorded, is_past, is_relapse, is_stay_unclear, is_inpatient"
    )
    records = defaultdict[str, list[Row]](list)
    for row in db.rows(f"SELECT {columns}, admitted, latest_at FROM ({RECORDS.format(events)})"):
        records[row["patient_id"]].append(row)
    patients = {
        row["patient_id"]: row
        for row in db.rows("SELECT patient_id, birth_date, is_found, doubt FROM patients")
    }
    return [
        Candidate(study, definition, row, patients[row["patient_id"]], records[row["patient_id"]])
        for row in db.rows(f"FROM {verdicts}")
    ]


def apply_rule(rule: Rule, db: Database, verdicts: str, study: Study) -> str:
    """The verdicts after one more rule. A rule that is switched off still settles what later ones need."""
    step, everyone = rule.__name__, candidates(db, verdicts, "timeline", study)
    for candidate in everyone:
        reason = rule(candidate) if candidate.decision["excluded_at"] is None else None
        # Nothing can be measured from a missing admission, so that excludes even with its step off.
        if reason and (study.applies(step) or rule is rules.inpatient):
            candidate.decision.update(excluded_at=step, reason=str(reason))
    db.add("judged", decisions_table(study).of_rows(candidate.decision for candidate in everyone))
    return "FROM judged"
