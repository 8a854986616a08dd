"""Puts each candidate's rows of the common tables before the named rules, and counts how often each rule mattered."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from pipeline.cohort import rules
from pipeline.cohort.rules import Candidate, Reason, Rule, earliest_onset
from pipeline.study.base import Study
from pipeline.study.diagnosis import DiagnosisDefinition
from pipeline.tables.cohort import RULE_EFFECTS, decisions_table
from pipeline.tables.database import Database, Row, as_table, literal
from pipeline.tables.events import Fault

_CONDITIONS = """
    SELECT e.*, s.is_inpatient, s.start AS admitted FROM {} e LEFT JOIN stays s USING (encounter_id)
    WHERE resource = 'Condition'"""
_COUNTS = f"(fault IS NULL OR fault IN {literal([Fault.NO_TIME, Fault.COPY])})"
RECORDS = f"{_CONDITIONS} AND {_COUNTS}"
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
    records, unclear = defaultdict[str, list[Row]](list), defaultdict[str, list[Row]](list)
    rows = f"{_CONDITIONS.format(events)} AND ({_COUNTS} OR fault = {literal(Fault.NOT_UNDERSTOOD)})"
    for row in db.rows(f"SELECT {columns}, admitted, latest_at, {_COUNTS} AS counts FROM ({rows})"):
        (records if row["counts"] else unclear)[row["patient_id"]].append(row)
    patients = {
        row["patient_id"]: row
        for row in db.rows("SELECT patient_id, birth_date, is_found, why_unused FROM patients")
    }
    decisions = ((row, row["patient_id"]) for row in db.rows(f"FROM {verdicts}"))
    return [
        Candidate(study, definition, row, patients[id], records[id], unclear[id]) for row, id in decisions
    ]


def apply_rule(rule: Rule, db: Database, verdicts: str, study: Study) -> str:
    """The verdicts after one more rule. A rule that is switched off still settles what later ones need."""
    step, everyone = rule.__name__, candidates(db, verdicts, "timeline", study)
    for candidate in everyone:
        reason = rules.verdict(rule, candidate) if candidate.decision["excluded_at"] is None else None
        # Nothing can be measured from a missing admission, so that excludes even with its step off.
        if reason and (study.applies(step) or rule is rules.inpatient):
            candidate.decision.update(excluded_at=step, reason=str(reason))
    db.add("judged", decisions_table(study).of_rows(candidate.decision for candidate in everyone))
    return "FROM judged"


def ratios_across_draws(study: Study) -> dict[str, str]:
    """For each ratio, a query of the patients whose two results were taken at different times."""
    return {
        name: f"""SELECT patient_id FROM events
            WHERE is_taken AND name IN {literal([ratio.numerator, ratio.denominator])}
            GROUP BY patient_id HAVING count(DISTINCT happened_at) > 1"""
        for name, ratio in study.definition.ratios.items()
    }


def rule_effects(db: Database, study: Study) -> pd.DataFrame:
    everyone = candidates(db, "decisions", "events", study)
    effects = [*_record_effects(db, study), *_decision_effects(everyone), *_lab_effects(db, study)]
    return RULE_EFFECTS.frame(
        {"rule": rule, "description": text, "patients": count} for rule, text, count in effects
    )


def _affected(
    db: Database, rows: str, effects: Mapping[str, tuple[str, str]]
) -> Iterator[tuple[str, str, int]]:
    """`effects` has, for each rule, what it does, and the condition on a row that it affects."""
    counts = ", ".join(
        f"count(DISTINCT CASE WHEN {applies} THEN patient_id END)" for _, applies in effects.values()
    )
    for (rule, (text, _)), count in zip(
        effects.items(), db.value(f"SELECT [{counts}] FROM ({rows})"), strict=True
    ):
        yield rule, text, count


def _record_effects(db: Database, study: Study) -> Iterator[tuple[str, str, int]]:
    labels = f"name IN {literal(study.cohort.groups)}"
    ignored = f"fault IN {literal([Fault.IGNORED, Fault.NOT_UNDERSTOOD])}"
    unconfirmed = "A refuted, suspected or otherwise unconfirmed diagnosis is ignored"
    yield from _affected(db, f"FROM events WHERE {labels}", {"unconfirmed": (unconfirmed, ignored)})
    effects = {
        "whole_stay": ("A ward's contact counts as the stay that it is part of", "link = 'part'"),
        "recorded_in_stay": (
            "An unlinked diagnosis belongs to the stay in which it was recorded",
            "link = 'recorded date'",
        ),
        "transfer": (
            "Inpatient stays that overlap or directly follow each other are one stay",
            "encounter_id IN (SELECT encounter_id FROM stays WHERE len(joined_ids) > 0)",
        ),
    }
    yield from _affected(db, f"FROM ({RECORDS.format('events')}) WHERE {labels}", effects)
    is_merged = "len(list_filter(keys, lambda key: NOT contains(key, '|'))) > 1"
    yield from _affected(
        db, "FROM patients", {"merged": ("Merged patient records are one person", is_merged)}
    )


def _decision_effects(everyone: list[Candidate]) -> Iterator[tuple[str, str, int]]:
    def excluded(*reasons: Reason) -> int:
        return sum(candidate.decision["reason"] in reasons for candidate in everyone)

    targets = [candidate for candidate in everyone if candidate.decision["group"] == "target"]
    both = sum(
        any(row["name"] in candidate.study.labels("differential") for row in candidate.conditions)
        for candidate in targets
    )
    yield "target_first", "A patient with a target and a differential diagnosis counts as a target", both
    yield (
        "past",
        "Remission alone, or a relapse code, is no initial diagnosis",
        excluded(Reason.ONLY_PAST, Reason.RELAPSE_IN_STAY),
    )
    yield (
        "history",
        "A code for a history of the disease excludes",
        excluded(Reason.HISTORY_IN_STAY, Reason.EARLIER_HISTORY),
    )
    yield (
        "earlier_record",
        "An earlier record excludes, an outpatient one too",
        excluded(Reason.EARLIER_RECORD),
    )
    settled = [candidate for candidate in everyone if candidate.decision["diagnosis"]]
    yield (
        "gives_way",
        "A general diagnosis gives way to a specific one",
        sum(len(candidate.labels()) > 1 for candidate in settled),
    )
    yield (
        "several_diagnoses",
        "Several diagnoses in the index stay exclude",
        excluded(Reason.SEVERAL_DIAGNOSES),
    )
    onsets = [earliest_onset(candidate) for candidate in settled]
    partial = sum(onset is not None and onset.precision in ("month", "year") for onset in onsets)
    yield "partial_onset", "An onset month stands for its 15th, and a year alone excludes", partial
    yield (
        "no_onset",
        "No documented onset: excluded, unless the study lets such patients pass",
        onsets.count(None),
    )
    births = [
        candidate.patient["birth_date"] for candidate in everyone if candidate.decision["age"] is not None
    ]
    yield (
        "partial_birth_date",
        "A partial birth date stands for its middle",
        sum(len(birth) < 10 for birth in births),
    )


def _lab_effects(db: Database, study: Study) -> Iterator[tuple[str, str, int]]:
    measured = literal(name for name, analyte in study.analytes.items() if not analyte.detected)
    across = " UNION ".join(ratios_across_draws(study).values()) or "SELECT NULL::VARCHAR"
    effects = {
        "unusable_result": ("An unusable result is passed over", f"fault != {literal(Fault.COPY)}"),
        "converted": (
            "A value is converted from another unit",
            f"is_taken AND name IN {measured} AND abs(value - original_value) > 1e-8",
        ),
        "comparator": ("A result such as <0.4 counts as its bound", "is_taken AND comparator IS NOT NULL"),
        "bare_date": ("A result with a date but no time is placed by its day", "is_taken AND NOT has_time"),
        "two_draws": ("A ratio may join results of two blood draws", f"patient_id IN ({across})"),
    }
    yield from _affected(db, "FROM events WHERE resource = 'Observation'", effects)
