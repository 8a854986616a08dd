"""An asset of a study: what it needs, what it writes, and what it checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.run.context import RunContext
from pipeline.store.parquet import column_names, read_table
from pipeline.tables.computed import AssetResult, CheckSpec, StoredFrames
from pipeline.tables.schema import Table


class Upstream(StoredFrames):
    """All that an asset is given of the others, so that it can depend on nothing that it has not declared."""

    def __init__(
        self,
        tables: Sequence[str],
        read: Callable[[str], pd.DataFrame],
        facts: Mapping[str, Mapping[str, Any]],
        folder_of: Callable[[str], Path] | None = None,
    ) -> None:
        """`folder_of` is given where the tables are files."""
        self._tables, self._read, self._folder_of = tables, cache(read), folder_of
        self.facts = facts
        """What each upstream asset gave for the manifest."""

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self:
            raise KeyError(name)
        return self._read(name)

    def names(self, table: str) -> list[str]:
        if self._folder_of and table in self:
            return column_names(self._folder_of(table), table)
        return list(self[table].columns)

    def read(self, table: str, columns: list[str]) -> pd.DataFrame:
        if self._folder_of and table in self:
            return read_table(self._folder_of(table), table, columns)
        return self[table][columns]

    def __contains__(self, name: object) -> bool:
        return name in self._tables

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def gathered(self, key: str) -> list[Any]:
        """What the upstream assets have listed under one key of the manifest."""
        return [each for name in sorted(self.facts) for each in self.facts[name].get(key, {}).get(name, ())]


@dataclass(frozen=True)
class Asset:
    name: str
    description: str
    tables: tuple[Table, ...]
    """What it writes. The UI shows the row count and schema of the first."""
    needs: tuple[str, ...]
    """The tables that `compute` is given. The name of an asset adds a dependency on it, and passes its facts."""
    compute: Callable[[RunContext, Upstream], AssetResult]
    checks: Mapping[str, CheckSpec] = field(default_factory=dict)
    reads_source: bool = False
    """The one such asset that needs nothing starts a new extraction."""

    def writes(self, result: AssetResult) -> list[Table]:
        return [*{each.name: each for each in (*self.tables, *result.schemas)}.values()]

    def stop(self, result: AssetResult) -> str | None:
        """Why nothing may be written, if a blocking check has failed."""
        failed = (
            each for name, each in result.checks.items() if self.checks[name].is_blocking and not each.passed
        )
        return "\n".join(each.finding for each in failed) or None


def writers(assets: Sequence[Asset]) -> dict[str, Asset]:
    """The asset behind each name that `needs` can hold."""
    return {each.name: each for each in assets} | {
        table.name: each for each in assets for table in each.tables
    }


def upstream_of(asset: Asset, assets: Sequence[Asset]) -> list[str]:
    behind = writers(assets)
    return sorted({behind[name].name for name in asset.needs})


def tables_for(asset: Asset, assets: Sequence[Asset]) -> list[str]:
    return [table.name for each in assets for table in each.tables if table.name in asset.needs]
