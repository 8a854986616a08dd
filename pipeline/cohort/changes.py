"""How one night's cohort differs from the last."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pipeline.cohort.losses import NO_CANDIDATE
from pipeline.cohort.stays import Row
from pipeline.tables.columns import hashes, is_among
from pipeline.tables.published import CHANGES
from pipeline.tables.schema import records

Tables = Mapping[str, pd.DataFrame]
"""A run's `decisions` and `cohort`."""


def changes(before: Tables, after: Tables, key: Sequence[str]) -> pd.DataFrame:
    """`key` names a member of the cohort: a patient, or a stay."""
    columns = [name for name in after["cohort"].columns if name in before["cohort"]]
    old, new = (hashes(run["cohort"], columns) for run in (before, after))
    cohorts = before["cohort"][~old.isin(new)], after["cohort"][~new.isin(old)]
    touched = pd.concat(each["patient_id"] for each in cohorts)
    decisions = (
        run["decisions"][is_among(touched, run["decisions"]["patient_id"])] for run in (before, after)
    )
    return CHANGES.frame(_changes(*(_keyed(each, key) for each in (*cohorts, *decisions))))


def _keyed(frame: pd.DataFrame, key: Sequence[str]) -> dict[Any, Row]:
    return {tuple(row[name] for name in key): row for row in records(frame)}


def _changes(
    old: dict[Any, Row], new: dict[Any, Row], was: dict[Any, Row], now: dict[Any, Row]
) -> Iterator[Row]:
    for key in sorted(old.keys() | new.keys()):
        row = new.get(key) or old[key]
        member = {"patient_id": row["patient_id"], "encounter_id": row["encounter_id"]}
        if key not in old:
            yield member | {"change": "entered", "reason": _why_out(was.get(key), "was no candidate")}
        elif key not in new:
            yield member | {"change": "left", "reason": _why_out(now.get(key), NO_CANDIDATE)}
        else:
            for name in (name for name in row if name in old[key] and old[key][name] != row[name]):
                values = {"before": _text(old[key][name]), "after": _text(row[name])}
                yield member | {"change": "changed", "column": name} | values


def _why_out(decision: Row | None, otherwise: str) -> str:
    return f"{decision['excluded_at']}: {decision['reason']}" if decision else otherwise


def _text(value: object) -> str | None:
    return None if value is None else str(value)
