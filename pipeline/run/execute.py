"""Materialises assets in the output folder's working state: one for Dagster, or several in a row without it."""

import gc
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import pipeline
from pipeline.cores import one_thread
from pipeline.errors import CohortError
from pipeline.fhir.open import discard_elements
from pipeline.progress import STEPS
from pipeline.run.account import COMPLETE
from pipeline.run.asset import Asset, tables_for, upstream_of, writers
from pipeline.run.context import RunContext
from pipeline.run.failures import CheckFailed
from pipeline.run.shown import Line, Shown, of_result
from pipeline.store.parquet import read_table, store
from pipeline.store.work import Stamp
from pipeline.study.hashing import digest, edition
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, Check
from pipeline.tables.extracted import owners_of

MAX_PAUSE_HOURS = 6
"""Reads of a server that lie further apart than this are not one extraction."""
# Reading again would join tonight's resources to those of an earlier night.
_ALREADY_READ = (
    "Kept from the current extraction. To read the source again, materialise from the first asset."
)
_UNCHANGED = (
    "Kept from the last extraction, since the source's files, the patients and the events are the same."
)


class Materialised(NamedTuple):
    checks: dict[str, Check]
    shown: Callable[[], Shown]
    """Works out what the UI shows of it."""
    stop: str | None = None
    """Why the asset wrote nothing, if it did not."""
    version: str | None = None
    """A hash of what it wrote."""


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Assets make many small rows and no cycles. Looking for cycles as often as usual costs a fifth of their time."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
        pa.default_memory_pool().release_unused()  # or numpy, in the next asset, would take its memory on top


def run_all(assets: Sequence[Asset], context: RunContext, despite: Collection[str] = ()) -> Tables:
    """Gives all that they wrote. It goes on past the failed checks named in `despite`."""
    with closing(context):
        if not any(asset.reads_source for asset in assets):
            context.begin()
        for asset in assets:
            if stop := execute(asset, assets, context, despite).stop:
                raise CohortError(stop)
    return written_by(assets, context)


def written_by(assets: Sequence[Asset], context: RunContext) -> Tables:
    """The tables and facts of those that have been materialised."""
    work = context.work
    done = [asset for asset in assets if work.has(asset.name)]
    folders = {asset.name: work.require(asset.name, context.stamp) for asset in done}
    files = {
        table.name: folders[asset.name] / f"{table.name}.parquet" for asset in done for table in asset.tables
    }
    return Tables(files, {name: work.facts(name) for name in folders})


@seldom_collecting()
@one_thread
def execute(
    asset: Asset, assets: Sequence[Asset], context: RunContext, despite: Collection[str] = ()
) -> Materialised:
    done = None
    try:
        done = _materialise(asset, assets, context, despite)
        return done
    finally:
        if context.study.mapping.patients.leave_out and (done is None or done.stop):
            _forget_left_out(assets, context)


def _forget_left_out(assets: Sequence[Asset], context: RunContext) -> None:
    """Until the last read is over, the work folder has everyone's elements."""
    if not _has_read_all(assets, context):
        context.close()
        context.work.drop_earlier()
        discard_elements(context.work.folder("source"))


def _has_read_all(assets: Sequence[Asset], context: RunContext) -> bool:
    return all(context.work.has(asset.name) for asset in assets if asset.reads_source)


def _materialise(
    asset: Asset, assets: Sequence[Asset], context: RunContext, despite: Collection[str]
) -> Materialised:
    started, work = time.perf_counter(), context.work
    is_first = asset.reads_source and not asset.needs
    done = 0 if is_first else sum(work.has(each.name) for each in assets if each is not asset)
    context.progress(asset.name.replace("_", " ").capitalize(), done, len(assets), STEPS)
    if is_first:
        _ = context.model  # so that a missing model is not taken for a fault of the source
        with _reading(asset):
            context.begin()
    stamp = context.stamp
    if asset.reads_source and work.has(asset.name):
        return _kept(asset, context, _ALREADY_READ)
    folders = {name: work.require(name, stamp) for name in upstream_of(asset, assets)}
    behind = writers(assets)
    work.require_current(folders)
    if asset.reads_source and asset.needs:
        _require_same_night(stamp, assets, context)
    recipe = _recipe(asset, folders, context)
    if recipe and work.take_over(asset.name, recipe, stamp):
        _finish_reading(assets, context)
        return _kept(asset, context, _UNCHANGED)
    files = {name: folders[behind[name].name] / f"{name}.parquet" for name in tables_for(asset, assets)}
    upstream = Tables(files, {name: work.facts(name) for name in folders})
    with _reading(asset):
        result = asset.compute(context, upstream)
    rows = Tables(result.tables).row_count(asset.tables[0].name) if asset.tables else None
    if stop := asset.stop(result, despite):
        return Materialised(dict(result.checks), dict, stop)
    figures = {"rows": rows, "seconds": round(time.perf_counter() - started, 3)}
    _write(asset, result, context, figures, [*folders], recipe)
    if asset.reads_source:
        _finish_reading(assets, context)
    written = Tables.of_folder(work.require(asset.name, stamp), (each.name for each in asset.tables))

    def shown() -> Shown:
        return {**result.notes, **of_result(asset, assets, written, upstream, context)}

    return Materialised(dict(result.checks), shown, version=work.digest(asset.name))


def _recipe(asset: Asset, upstream: Collection[str], context: RunContext) -> str | None:
    """None where the source cannot say that it is unchanged."""
    if not (asset.settings and context.stamp.source_version) or context.settings.full:
        return None
    tables = {name: context.work.digest(name) for name in upstream}
    source, program = context.source.description, edition(Path(pipeline.__file__).parent)
    return digest([asset.settings, tables, source, context.stamp.source_version, program])


def _finish_reading(assets: Sequence[Asset], context: RunContext) -> None:
    if _has_read_all(assets, context):
        patients = read_table(context.work.require("patients", context.stamp), "patients")
        context.source.finish(owners_of(patients[~patients["is_left_out"]]))
        context.work.drop_earlier()
        context.close()


@contextmanager
def _reading(asset: Asset) -> Iterator[None]:
    """When the source cannot be read to the end, the check that fails is `complete`."""
    try:
        yield
    except CohortError as error:
        if COMPLETE not in asset.checks:
            raise
        raise CheckFailed(str(error), error.private, check=COMPLETE) from None


def _write(
    asset: Asset,
    result: AssetResult,
    context: RunContext,
    figures: dict[str, Any],
    made_from: list[str],
    recipe: str | None,
) -> None:
    checks = {
        name: {"passed": bool(each.passed), "finding": each.finding, "stops": asset.checks[name].is_blocking}
        for name, each in result.checks.items()
    }
    facts = {**result.facts, "steps": {asset.name: figures | {"checks": checks}}}
    with context.work.writing(asset.name, context.stamp, facts, made_from, recipe) as folder:
        for table in asset.writes(result):
            store(folder, table, result.tables[table.name], context.notice)
        if result.write_files:
            result.write_files(folder)


def _kept(asset: Asset, context: RunContext, note: str) -> Materialised:
    kept = context.work.facts(asset.name)["steps"][asset.name]
    checks = {name: Check(each["passed"], each["finding"]) for name, each in kept["checks"].items()}
    written = Tables.of_folder(
        context.work.require(asset.name, context.stamp), (table.name for table in asset.tables)
    )

    def shown() -> Shown:
        return {"source": Line(note), **of_result(asset, [asset], written, Tables(), context)}

    return Materialised(checks, shown, version=context.work.digest(asset.name))


def _require_same_night(stamp: Stamp, assets: Sequence[Asset], context: RunContext) -> None:
    version = context.source.version()
    reads = (
        context.work.written(each.name)
        for each in assets
        if each.reads_source and context.work.has(each.name)
    )
    is_late = version is None and time.time() - max(reads, default=stamp.started) > MAX_PAUSE_HOURS * 3600
    if is_late or version != stamp.source_version:
        cause = (
            f"was last read over {MAX_PAUSE_HOURS} hours ago"
            if is_late
            else "has changed since it was first read"
        )
        raise CohortError(
            f"The source {cause}, and one run holds one night's data. Materialise all assets, or run again."
        )
