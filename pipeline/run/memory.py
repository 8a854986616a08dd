"""Computes assets in order and in memory, with no Dagster and no working state."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.cores import one_thread
from pipeline.errors import CohortError
from pipeline.progress import STEPS
from pipeline.run.asset import Asset, Upstream, tables_for, upstream_of
from pipeline.run.context import RunContext
from pipeline.run.execute import seldom_collecting
from pipeline.store.parquet import write_table
from pipeline.tables.computed import AssetResult


class InMemory:
    """What has been computed so far. It stays as it is when an asset fails."""

    def __init__(self) -> None:
        self.tables: dict[str, pd.DataFrame] = {}
        self.results: list[tuple[Asset, AssetResult]] = []
        self.stops: list[str] = []

    @seldom_collecting()
    @one_thread
    def compute(
        self, assets: Sequence[Asset], context: RunContext, despite: Collection[str] = ()
    ) -> "InMemory":
        """It goes on past the checks named in `despite`, and keeps their findings in `stops`."""
        last_read = next((each for each in reversed(assets) if each.reads_source), None)
        with closing(context):
            for done, asset in enumerate(assets):
                context.progress(asset.name.replace("_", " ").capitalize(), done, len(assets), STEPS)
                facts = {name: self.everything.facts[name] for name in upstream_of(asset, assets)}
                result = asset.compute(
                    context, Upstream({name: self.tables[name] for name in tables_for(asset, assets)}, facts)
                )
                passed_over = {name: each for name, each in result.checks.items() if name in despite}
                self.stops += [each.finding for each in passed_over.values() if not each.passed]
                others = {name: each for name, each in result.checks.items() if name not in despite}
                if stop := asset.stop(replace(result, checks=others)):
                    raise CohortError(stop)
                self.tables |= {
                    each.name: each.typed(result.tables[each.name]) for each in asset.writes(result)
                }
                self.results.append((asset, result))
                if asset is last_read:
                    context.source.finish(())
        return self

    @property
    def everything(self) -> Upstream:
        facts: dict[str, Any] = {asset.name: result.facts for asset, result in self.results}
        return Upstream(self.tables, facts)

    def write(self, folder: Path) -> None:
        """The files of a published run."""
        for asset, result in self.results:
            for table in (each for each in asset.writes(result) if each.is_published):
                write_table(folder, table, self.tables[table.name])
            if result.write_files:
                result.write_files(folder)
