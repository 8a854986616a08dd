"""An asset of a study: what it needs, what it writes, and what it checks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.run.context import RunContext
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, CheckSpec
from pipeline.tables.schema import Table


@dataclass(frozen=True)
class Asset:
    name: str
    description: str
    tables: tuple[Table, ...]
    """What it writes. The UI shows the row count and schema of the first."""
    needs: tuple[str, ...]
    """The tables that `compute` is given. The name of an asset adds a dependency on it, and passes its facts."""
    compute: Callable[[RunContext, Tables], AssetResult]
    checks: Mapping[str, CheckSpec] = field(default_factory=dict)
    reads_source: bool = False
    """The one such asset that needs nothing starts a new extraction."""
    settings: str | None = None
    """A hash of all that it reads of the study. With one, it is not computed again while that, its upstream tables and
    the source's files stay the same."""
    stage: str = "1_source"
    """The group in which the UI shows it, numbered because the UI sorts by name. The plan sets it."""

    def writes(self, result: AssetResult) -> list[Table]:
        return [*{each.name: each for each in (*self.tables, *result.schemas)}.values()]

    def stop(self, result: AssetResult, despite: Collection[str] = ()) -> str | None:
        """Why nothing may be written, if a blocking check other than those in `despite` has failed."""
        blocking = (name for name in result.checks if self.checks[name].is_blocking and name not in despite)
        return (
            "\n".join(result.checks[name].finding for name in blocking if not result.checks[name].passed)
            or None
        )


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
