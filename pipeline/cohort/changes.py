"""How one night's samples differ from the last night's, which are the views `old_samples` and `old_decisions`."""

import pandas as pd

from pipeline.cohort.losses import NO_CANDIDATE
from pipeline.study.base import Study
from pipeline.tables.database import Database, as_table, literal, quoted
from pipeline.tables.published import CHANGES


def changes(db: Database, study: Study) -> pd.DataFrame:
    """Where a patient has one sample at most, a sample that has moved in time has changed, and is no other one."""
    key = ["patient_id"] if study.cohort.is_once else ["patient_id", "at"]
    shared = set(db.columns("FROM old_samples"))
    columns = [name for name in db.columns("FROM samples") if name in shared and name not in key]
    keys = ", ".join(map(quoted, key))
    hashed = f"SELECT {keys}, hash({', '.join(map(quoted, columns))}) FROM {{}}"
    old, new = hashed.format("old_samples"), hashed.format("samples")
    db.table("touched", f"SELECT DISTINCT {keys} FROM (({old} EXCEPT {new}) UNION ALL ({new} EXCEPT {old}))")
    db.table("before", f"FROM old_samples SEMI JOIN touched USING ({keys})")
    db.table("after", f"FROM samples SEMI JOIN touched USING ({keys})")

    def moved(change: str, rows: str, others: str, verdicts: str, otherwise: str) -> str:
        reasons = f"SELECT {keys}, min(excluded_at || ': ' || reason) AS reason FROM {verdicts} GROUP BY ALL"
        return f"""
            SELECT patient_id, encounter_id, "at", '{change}' AS change,
                coalesce(reason, {literal(otherwise)}) AS reason
            FROM (SELECT patient_id, encounter_id, "at" FROM {rows}) ANTI JOIN {others} USING ({keys})
            LEFT JOIN ({reasons}) USING ({keys})"""

    def entry(name: str) -> str:
        """A number that differs only in its type, or in its last digits, is the same."""
        before, after = (f"{row}.{quoted(name)}::VARCHAR" for row in "ba")
        is_same = f"{before} IS NOT DISTINCT FROM {after}"
        if name in study.numbers or name == "days":
            was, now = (f"TRY_CAST({row}.{quoted(name)} AS DOUBLE)" for row in "ba")
            is_same += f" OR abs({was} - {now}) <= 1e-9 * greatest(abs({was}), 1e-3)"
        change = f"{{'column': {literal(name)}, 'before': {before}, 'after': {after}}}"
        return f"CASE WHEN {is_same} THEN NULL ELSE {change} END"

    values = ", ".join(map(entry, columns))
    changed = f"""
        SELECT a.patient_id, a.encounter_id, a."at", 'changed' AS change,
            unnest(list_filter([{values}], lambda v: v IS NOT NULL), recursive := true)
        FROM after a JOIN before b USING ({keys})"""
    entered = moved("entered", "after", "before", "old_decisions", "was no candidate")
    left = moved("left", "before", "after", "decisions", NO_CANDIDATE)
    return CHANGES.typed(
        db.frame(f'{as_table(CHANGES, entered, left, changed)} ORDER BY patient_id, "at", "column"')
    )
