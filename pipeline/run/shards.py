"""Reads an export's shards ahead of the first read, in parts that other machines can take."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from pipeline.fhir.bulk.source import BulkSource
from pipeline.fhir.files.source import FileSource
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult


def _download(context: RunContext, tables: Tables) -> AssetResult:
    if isinstance(context.source, BulkSource):
        context.source.download()
    return AssetResult({})


ASSET = Asset(
    "shards",
    "Starts an extraction, and reads the source's files in parts, each a step of its own",
    (),
    (),
    _download,
    reads_source=True,
)


def before(assets: Sequence[Asset]) -> list[Asset]:
    """The shards, and then these assets. The first no longer starts the extraction, but waits for them."""
    return [ASSET, replace(assets[0], needs=(ASSET.name,)), *assets[1:]]


def parts(context: RunContext, part_bytes: int) -> list[tuple[int, int]]:
    """Ranges of shards with about `part_bytes` in each. A server that is searched has none."""
    shards = files.shards if (files := _files(context)) else []
    count = min(len(shards), ceil(sum(shard.weight for shard in shards) / part_bytes))
    return [(len(shards) * part // count, len(shards) * (part + 1) // count) for part in range(count)]


def scan_part(context: RunContext, start: int, stop: int) -> None:
    """It needs no lock, and may run twice. Damage that it finds is left for the first read to report."""
    if files := _files(context):
        files.prepare(start, stop)


def _files(context: RunContext) -> FileSource | None:
    source = context.source
    if isinstance(source, BulkSource):
        return source.downloaded()
    return source if isinstance(source, FileSource) else None
