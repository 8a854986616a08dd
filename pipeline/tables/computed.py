"""What computing an asset gives: its tables, its checks, and what it has to say."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline.tables.collection import Place
from pipeline.tables.schema import Table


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
    tables: Mapping[str, Place]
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
