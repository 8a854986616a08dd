"""Applies a criterion: an expression over the inputs, or the function of its name. Then counts what each one left."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import pandas as pd

from pipeline.cohort import first_diagnosis, ranges, rules, stops
from pipeline.study.base import Study
from pipeline.study.cohort import Filter
from pipeline.study.expressions import parse
from pipeline.tables.cohort import ATTRITION, ONE_FLOW, ranged_among
from pipeline.tables.database import Database, literal, quoted


class Criterion(NamedTuple):
    apply: Callable[[Database, str, Study], str]
    """From the name of the verdicts so far to a query of those after it."""
    needs: tuple[str, ...] = ()
    """The tables that it reads."""
    stops: Mapping[str, tuple[str, Callable[[Database, str], str | None]]] = {}
    """Its blocking checks by name: a description, and what gives the message that stops a run."""


def criterion(name: str, defined: Filter) -> Criterion:
    return Criterion(partial(_by_expression, name, defined), ("inputs",)) if defined.keep else NAMED[name]


def _excluding(verdicts: str, step: str, reasons: str) -> str:
    """A query of the verdicts after one more step. An earlier exclusion stands.

    `reasons` is a query of the `patient_id`, `at` and `reason` of those who fail it.
    """
    return f"""
        SELECT v.* REPLACE (
            coalesce(v.excluded_at, CASE WHEN f.reason IS NOT NULL THEN {literal(step)} END) AS excluded_at,
            coalesce(v.reason, f.reason) AS reason)
        FROM {verdicts} v LEFT JOIN (FROM ({reasons}) WHERE reason IS NOT NULL) f
            ON f.patient_id = v.patient_id AND f."at" IS NOT DISTINCT FROM v."at" """


def _by_expression(name: str, defined: Filter, db: Database, verdicts: str, study: Study) -> str:
    """Null excludes too, with the inputs that are missing, or are too uncertain to tell, as the reason."""
    keep = str(defined.keep)
    ranged = ranges.read_by(keep, ranged_among(db.arrow("FROM inputs LIMIT 0").schema))
    read = (name for name in study.types if name.lower() in parse(keep).names)

    def listed(words: str, conditions: Mapping[str, str]) -> str:
        names = ", ".join(f"CASE WHEN {applies} THEN '{name}' END" for name, applies in conditions.items())
        return f"'{words}: ' || nullif(concat_ws(', ', {names or 'NULL'}), '')"

    uncertain = {name: f"{ranges.low(name)} IS NOT NULL" for name in ranged}
    missing = {name: f"{quoted(name)} IS NULL AND NOT {uncertain.get(name, 'false')}" for name in read}
    reasons = f"""
        SELECT patient_id, "at", CASE {ranges.holds(keep, ranged)}
            WHEN true THEN NULL
            WHEN false THEN {literal(f"not met: {defined.title}")}
            ELSE coalesce(
                {listed("missing", missing)}, {listed("a range, or not understood", uncertain)}, 'cannot be computed')
        END AS reason FROM inputs"""
    return _excluding(verdicts, name, reasons)


def _left_out(db: Database, verdicts: str, study: Study) -> str:
    reason = literal(rules.Reason.LEFT_OUT)
    reasons = (
        f'SELECT patient_id, NULL::TIMESTAMP AS "at", {reason} AS reason FROM patients WHERE is_left_out'
    )
    return _excluding(verdicts, "left_out", reasons)


def _first_eligible(db: Database, verdicts: str, study: Study) -> str:
    """Keeps what remains of each patient's earliest index event of which anything does."""
    reasons = f"""
        SELECT patient_id, "at", 'the patient was eligible before' AS reason FROM {verdicts} WHERE excluded_at IS NULL
        QUALIFY index_at > min(index_at) OVER (PARTITION BY patient_id)"""
    return _excluding(verdicts, "first_eligible", reasons)


def _labs(db: Database, verdicts: str, study: Study) -> str:
    """Keeps those with a value for each analyte that is required."""
    required = (
        name for name, analyte in study.analytes.items() if analyte.required and study.applies("labs")
    )
    lacking = ", ".join(f"CASE WHEN {quoted(name)} IS NULL THEN '{name}' END" for name in required) or "NULL"
    reasons = f"""
        SELECT patient_id, "at", 'no usable result for ' || nullif(concat_ws(', ', {lacking}), '') AS reason
        FROM inputs"""
    return _excluding(verdicts, "labs", reasons)


def _of_patients(rule: rules.Rule) -> Criterion:
    return Criterion(partial(first_diagnosis.apply_rule, rule), ("timeline", "stays", "patients"))


_ONSETS = "At most half of the patients have no onset, or the study lets them pass"
NAMED = {
    "left_out": Criterion(_left_out, ("patients",)),
    "inpatient": _of_patients(rules.inpatient)._replace(apply=first_diagnosis.find_index_stay),
    "initial_diagnosis": _of_patients(rules.initial_diagnosis),
    "single_diagnosis": _of_patients(rules.single_diagnosis),
    "onset": _of_patients(rules.onset)._replace(stops={"onsets_documented": (_ONSETS, stops.onsets_missing)}),
    "study_period": _of_patients(rules.study_period),
    "adult": _of_patients(rules.adult),
    "labs": Criterion(_labs, ("inputs",)),
    "first_eligible": Criterion(_first_eligible, ("inputs",)),
}


def attrition(db: Database, study: Study) -> pd.DataFrame:
    """Of the `decisions`. Until a patient has an index stay, all their stays with a record are counted."""
    steps = ["candidate", *study.cohort.criteria]
    passed = f"coalesce(list_position({literal(steps)}, excluded_at) - 2, {len(steps)})"
    db.view("reached", f"SELECT *, {passed} AS passed FROM decisions")

    def left_after(rows: str, count: str = "count(*)") -> Counter[tuple[str, int]]:
        """By group and the place of a step, how many of the rows have `passed` it."""
        left = Counter[tuple[str, int]]()
        for row in db.rows(f'SELECT "group", passed, {count} AS count FROM ({rows}) GROUP BY ALL'):
            left.update({(row["group"], place): row["count"] or 0 for place in range(row["passed"] + 1)})
        return left

    furthest = (
        'SELECT "group", max(passed) AS passed FROM reached WHERE {0} IS NOT NULL GROUP BY "group", {0}'
    )
    remaining, patients = left_after("FROM reached"), left_after(furthest.format("patient_id"))
    stays = dict.fromkeys(steps, left_after(furthest.format("encounter_id")))
    if "inpatient" in steps:
        stays |= dict.fromkeys(
            steps[: steps.index("inpatient")], left_after("FROM reached", "sum(encounters)")
        )
        stays["inpatient"] = left_after("FROM reached", "sum(inpatient_encounters)")
    return ATTRITION.frame(
        {
            "step": step,
            "group": group,
            "remaining": remaining[group, place],
            "excluded": remaining[group, max(place - 1, 0)] - remaining[group, place],
            "encounters": stays[step][group, place],
            "patients": patients[group, place],
        }
        for place, step in enumerate(steps)
        for group in dict.fromkeys(study.cohort.groups.values()) or [ONE_FLOW]
    )
