"""An asset of a study: what it needs, what it writes, and what it checks."""

from collections.abc import Callable, Mapping, Sequence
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
    settings: str | None = None
    """A hash of all that it reads of the study. With one, it is not computed again while that, its upstream tables and
    the source's files stay the same."""
    stage: str = "1_source"
    """The group in which the UI shows it, numbered because the UI sorts by name. The plan sets it."""

    @property
    def starts_extraction(self) -> bool:
        return self.reads_source and not self.needs

    def upstream(self, assets: Sequence["Asset"]) -> list["Asset"]:
        """Those of the assets that it needs, or that write a table that it needs."""
        writers = {asset.name: asset for asset in assets}
        writers |= {table.name: asset for asset in assets for table in asset.tables}
        needed = {writers[name].name: writers[name] for name in self.needs}
        return [needed[name] for name in sorted(needed)]
