"""Candidates that are patients: everyone with a record of one of the study's diagnoses."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from pipeline.cohort import rules
from pipeline.cohort.rules import Candidate, Rule
from pipeline.cohort.stays import Row
from pipeline.study.base import Study
from pipeline.study.diagnosis import DiagnosisStudy, Group
from pipeline.tables import schema
from pipeline.tables.cohort import DECISIONS

GROUPS: tuple[Group, ...] = ("target", "differential")


def _counting(records: pd.DataFrame) -> dict[str, list[Row]]:
    by_patient = defaultdict(list)
    for row in schema.records(records[records["ignored_because"].isna()]):
        by_patient[row["patient_id"]].append(row)
    return by_patient


def first_decisions(records: pd.DataFrame, left_out: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Everyone with a record. Whoever has a target record is judged on target records alone."""
    rows, labels = [], {group: study.labels(group) for group in GROUPS}
    for patient_id, conditions in _counting(records).items():
        for group in GROUPS:
            if own := [row for row in conditions if row["label"] in labels[group]]:
                stays = {row["encounter_id"]: row["is_inpatient"] for row in own if row["encounter_id"]}
                counts = {"encounters": len(stays), "inpatient_encounters": sum(stays.values())}
                rows.append({"patient_id": patient_id, "group": group} | counts)
                break
    for row in schema.records(left_out.loc[left_out["group"].notna(), ["patient_id", "group"]]):
        rows.append(row | {"encounters": 0, "inpatient_encounters": 0})
    return DECISIONS.frame(sorted(rows, key=lambda row: row["patient_id"]))


def candidates(
    decisions: pd.DataFrame, records: pd.DataFrame, patients: pd.DataFrame, study: Study
) -> list[Candidate]:
    assert isinstance(study, DiagnosisStudy), "the rules read its settings"
    conditions = _counting(records)
    people = {row["patient_id"]: row for row in schema.records(patients.drop(columns=["keys", "numbers"]))}
    return [
        Candidate(study, row, people[row["patient_id"]], conditions[row["patient_id"]])
        for row in schema.records(decisions)
    ]


def apply_rule(
    rule: Rule, decisions: pd.DataFrame, tables: Mapping[str, pd.DataFrame], study: Study
) -> pd.DataFrame:
    """The decisions after one more rule. A rule that is switched off still settles what later ones need."""
    step, everyone = rule.__name__, candidates(decisions, tables["records"], tables["patients"], study)
    for candidate in everyone:
        reason = rule(candidate) if candidate.decision["excluded_at"] is None else None
        # Nothing can be measured from a missing admission, so that excludes even with its step off.
        if reason and (study.applies(step) or rule is rules.inpatient):
            candidate.decision.update(excluded_at=step, reason=str(reason))
    return DECISIONS.frame(candidate.decision for candidate in everyone)
