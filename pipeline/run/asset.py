"""An asset of a study: what it needs, what it writes, and what it checks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.run.context import RunContext
from pipeline.store.parquet import Stored
from pipeline.tables.computed import AssetResult, CheckSpec
from pipeline.tables.schema import Table


class Upstream(Stored):
    """All that an asset is given of the others, so that it can depend on nothing that it has not declared."""

    def __init__(
        self, tables: Mapping[str, pd.DataFrame | Path], facts: Mapping[str, Mapping[str, Any]]
    ) -> None:
        super().__init__(tables)
        self.facts = facts
        """What each upstream asset gave for the manifest."""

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
    stage: str = "1_source"
    """The group in which the UI shows it, numbered because the UI sorts by name. The plan sets it."""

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
