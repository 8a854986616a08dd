"""What computing an asset gives: its tables, its checks, and what it has to say."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from pipeline.tables.schema import Table, to_arrow

Frames = Mapping[str, pd.DataFrame]
_COLUMNS_AT_ONCE = 8


class StoredFrames(Frames):
    """Tables of which some columns can be read without the others."""

    def names(self, table: str) -> list[str]:
        raise NotImplementedError

    def read(self, table: str, columns: list[str]) -> pd.DataFrame:
        raise NotImplementedError

    def batches(self, table: str, columns: list[str] | None) -> Iterator[pa.Table]:
        raise NotImplementedError

    def rows(self, table: str) -> int:
        raise NotImplementedError


def rows_in(tables: Frames, table: str) -> int:
    return tables.rows(table) if isinstance(tables, StoredFrames) else len(tables[table])


def batches_of(tables: Frames, table: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """The rows in order, in at least one batch."""
    if isinstance(tables, StoredFrames):
        return tables.batches(table, columns)
    return iter([to_arrow(tables[table][columns] if columns else tables[table])])


def names_in(tables: Frames, table: str) -> list[str]:
    return tables.names(table) if isinstance(tables, StoredFrames) else list(tables[table].columns)


def in_parts(tables: Frames, table: str, columns: Iterable[str]) -> Iterator[pd.DataFrame]:
    """Those of these columns that a table has, a few at a time. A whole hospital's samples take gigabytes."""
    has = set(names_in(tables, table))
    names = [name for name in dict.fromkeys(columns) if name in has]
    for own in (names[at : at + _COLUMNS_AT_ONCE] for at in range(0, len(names), _COLUMNS_AT_ONCE)):
        yield tables.read(table, own) if isinstance(tables, StoredFrames) else tables[table][own]


def selected(tables: Frames, table: str, columns: Iterable[str]) -> pd.DataFrame:
    """Those of these columns that a table has. It must have one."""
    return pd.concat(list(in_parts(tables, table, columns)), axis="columns")


class CheckSpec(NamedTuple):
    description: str
    is_blocking: bool = False
    """A failure ends the run with the check's finding as its message, before the asset writes anything."""


def blocking(**descriptions: str) -> dict[str, CheckSpec]:
    return {name: CheckSpec(text, True) for name, text in descriptions.items()}


def warning(**descriptions: str) -> dict[str, CheckSpec]:
    return {name: CheckSpec(text) for name, text in descriptions.items()}


UNNAMED = "a cause that too few patients have for it to be named here (`fhir-cohort doctor` names it)"
"""Stands in a finding for words that can quote the source, where fewer than `min_count` patients have them."""


class Check(NamedTuple):
    """The outcome of a data-quality rule. `finding` is shared: no ids, values or small counts."""

    passed: bool
    finding: str = ""


def fails_with(message: str | None) -> Check:
    """With None it passes."""
    return Check(message is None, message or "")


@dataclass(frozen=True)
class AssetResult:
    tables: Frames
    """By table name: every table that the asset declares."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """By name: every check that the asset declares."""
    facts: Mapping[str, object] = field(default_factory=dict)
    """JSON values for the manifest, by top-level key. Tables of the same key from several assets are joined."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """Markdown for the Dagster UI, by title. It is shared: no ids, values or small counts."""
    schemas: Sequence[Table] = ()
    """In place of the declared ones, for tables in which the data decides a column's type."""
    write_files: Callable[[Path], None] | None = None
    """Writes the asset's other files into a folder. They are published under the same relative paths."""
