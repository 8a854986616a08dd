"""Materialises assets in the output folder's working state: one for Dagster, or several in a row without it.

Any asset can be materialised alone, yet a published run never mixes two nights. The first asset starts an extraction,
and drops the working tables of the last. The others that read the source do so once for each extraction, and refuse
if the source has changed since. No asset takes an input that is older than what that input was made from.

Whatever goes wrong becomes a message that is fit to share, and the rest stays private.
"""

import errno
import gc
import os
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import duckdb
import pyarrow as pa

import pipeline
from pipeline.cores import one_thread
from pipeline.disk import edition
from pipeline.errors import CohortError
from pipeline.fhir.source import discard_elements
from pipeline.progress import STEPS
from pipeline.run.account import COMPLETE
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.store.parquet import read_table, write_table
from pipeline.study.base import digest
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, Check
from pipeline.tables.extracted import owners_of

T = TypeVar("T")
MAX_PAUSE_HOURS = 6
"""Reads of a server that lie further apart than this are not one extraction."""
# Reading again would join tonight's resources to those of an earlier night.
_ALREADY_READ = (
    "Kept from the current extraction. To read the source again, materialise from the first asset."
)
_UNCHANGED = (
    "Kept from the last extraction, since the source's files, the patients and the events are the same."
)
_ONE_NIGHT = "and one run holds one night's data. Materialise all assets, or run again."
_SOURCE_CHANGED = f"The source has changed since it was first read, {_ONE_NIGHT}"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Materialised(NamedTuple):
    checks: Mapping[str, Check]
    notes: Mapping[str, str] = {}
    """Markdown for the UI, by title."""
    kept: str | None = None
    """Why the asset was not computed again, if it was not."""


class CheckFailed(CohortError):
    """A blocking check has failed, so the asset wrote nothing. It has the results of the checks that were made."""

    def __init__(self, message: str, checks: Mapping[str, Check], private: Iterable[str] = ()) -> None:
        super().__init__(message, private)
        self.checks = checks


def run_all(assets: Sequence[Asset], context: RunContext, despite: Collection[str] = ()) -> Tables:
    """Gives all that they wrote. It goes on past the failed checks named in `despite`."""
    with closing(context):
        if not any(asset.reads_source for asset in assets):
            context.begin()
        for asset in assets:
            execute(asset, assets, context, despite)
    return written_by(assets, context)


def written_by(assets: Sequence[Asset], context: RunContext) -> Tables:
    """The tables and facts of those that have been materialised."""
    work, files, facts = context.work, dict[str, Path](), {}
    for asset in assets:
        if work.has(asset.name):
            folder, facts[asset.name] = work.require(asset.name, context.stamp), work.facts(asset.name)
            files |= {table.name: folder / f"{table.name}.parquet" for table in asset.tables}
    return Tables(files, facts)


def execute(
    asset: Asset, assets: Sequence[Asset], context: RunContext, despite: Collection[str] = ()
) -> Materialised:
    try:
        with _seldom_collecting(), one_thread:
            return _materialise(asset, assets, context, despite)
    except BaseException:
        # Until the last read is over, the work folder has everyone's elements, also of those who must be left out.
        if context.study.mapping.patients.leave_out and not _has_read_all(assets, context):
            context.close()
            context.work.drop_earlier()
            discard_elements(context.work.folder("source"))
        raise


def _materialise(
    asset: Asset, assets: Sequence[Asset], context: RunContext, despite: Collection[str]
) -> Materialised:
    started, work = time.perf_counter(), context.work
    done = (
        0 if asset.starts_extraction else sum(work.has(other.name) for other in assets if other is not asset)
    )
    context.progress(asset.name.replace("_", " ").capitalize(), done, len(assets), STEPS)
    if asset.starts_extraction:
        _ = context.model  # so that a missing model is not taken for a fault of the source
        with _failing_as_incomplete(asset):
            context.begin()
    stamp = context.stamp
    if asset.reads_source and work.has(asset.name):
        return _kept(asset, context, _ALREADY_READ)
    upstream = _upstream_tables(asset, assets, context)
    if asset.reads_source and asset.needs:
        _require_same_night(assets, context)
    recipe = _recipe(asset, upstream, context)
    if recipe and work.take_over(asset.name, recipe, stamp):
        materialised = _kept(asset, context, _UNCHANGED)
    else:
        result = _checked(asset, context, upstream, despite)
        _write(asset, result, context, upstream, recipe, time.perf_counter() - started)
        materialised = Materialised(result.checks, result.notes)
    if asset.reads_source and _has_read_all(assets, context):
        _finish_reading(context)
    return materialised


def _checked(asset: Asset, context: RunContext, upstream: Tables, despite: Collection[str]) -> AssetResult:
    try:
        with _failing_as_incomplete(asset):
            result = asset.compute(context, upstream)
        failed = [name for name, check in result.checks.items() if not check.passed and name not in despite]
        if findings := [result.checks[name].finding for name in failed if asset.checks[name].is_blocking]:
            raise CheckFailed("\n".join(findings), result.checks)
    except CohortError:
        # A step that is run again after the source was repaired still sees the old data, and so the old fault.
        version = None if context.has_begun else context.stamp.source_version
        if version and version != context.source.version():
            raise CohortError(_SOURCE_CHANGED) from None
        raise
    return result


def _upstream_tables(asset: Asset, assets: Sequence[Asset], context: RunContext) -> Tables:
    """Just those that it declares. They must be of this extraction, and no older than what they were made from."""
    upstream = asset.upstream(assets)
    for other in upstream:
        context.work.require(other.name, context.stamp)
    context.work.require_current(other.name for other in upstream)
    written = written_by(upstream, context)
    return Tables({name: file for name, file in written.places.items() if name in asset.needs}, written.facts)


def _recipe(asset: Asset, upstream: Tables, context: RunContext) -> str | None:
    """A hash of all that the asset's files follow from. None where the source cannot say that it is unchanged."""
    if not (asset.settings and context.stamp.source_version) or context.stamp.is_full:
        return None
    tables = {name: context.work.digest(name) for name in upstream.facts}
    source, program = context.source.description, edition(Path(pipeline.__file__).parent)
    return digest([asset.settings, tables, source, context.stamp.source_version, program])


def _write(
    asset: Asset,
    result: AssetResult,
    context: RunContext,
    upstream: Tables,
    recipe: str | None,
    seconds: float,
) -> None:
    step = {
        "rows": Tables(result.tables).row_count(asset.tables[0].name) if asset.tables else None,
        "seconds": round(seconds, 3),
        "checks": {
            name: {
                "passed": bool(check.passed),
                "finding": check.finding,
                "stops": asset.checks[name].is_blocking,
            }
            for name, check in result.checks.items()
        },
    }
    facts = {**result.facts, "steps": {asset.name: step}}
    tables = {table.name: table for table in (*asset.tables, *result.schemas)}
    with context.work.writing(asset.name, context.stamp, facts, upstream.facts, recipe) as folder:
        for name, table in tables.items():
            write_table(folder, table, result.tables[name], context.notice)
        if result.write_files:
            result.write_files(folder)


def _kept(asset: Asset, context: RunContext, why: str) -> Materialised:
    stored = context.work.facts(asset.name)["steps"][asset.name]["checks"]
    checks = {name: Check(check["passed"], check["finding"]) for name, check in stored.items()}
    return Materialised(checks, kept=why)


def _has_read_all(assets: Sequence[Asset], context: RunContext) -> bool:
    return all(context.work.has(asset.name) for asset in assets if asset.reads_source)


def _finish_reading(context: RunContext) -> None:
    patients = read_table(context.work.require("patients", context.stamp), "patients")
    context.source.finish(owners_of(patients[~patients["is_left_out"]]))
    context.work.drop_earlier()
    context.close()


def _require_same_night(assets: Sequence[Asset], context: RunContext) -> None:
    work, stamp, version = context.work, context.stamp, context.source.version()
    reads = (work.written(asset.name) for asset in assets if asset.reads_source and work.has(asset.name))
    if version is None and time.time() - max(reads, default=stamp.started) > MAX_PAUSE_HOURS * 3600:
        raise CohortError(f"The source was last read over {MAX_PAUSE_HOURS} hours ago, {_ONE_NIGHT}")
    if version != stamp.source_version:
        raise CohortError(_SOURCE_CHANGED)


@contextmanager
def _failing_as_incomplete(asset: Asset) -> Iterator[None]:
    """When the source cannot be read to the end, the check that fails is `complete`."""
    try:
        yield
    except CohortError as error:
        if COMPLETE not in asset.checks:
            raise
        raise CheckFailed(str(error), {COMPLETE: Check(False)}, error.private) from None


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Assets make many small rows and no cycles. Looking for cycles as often as usual costs a fifth of their time."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
        pa.default_memory_pool().release_unused()  # or numpy, in the next asset, would take its memory on top


def guarded(
    work: Callable[[], T], context: RunContext, failure: Callable[[str, Mapping[str, Check]], Exception]
) -> T:
    """Does the work. Any error leaves as a `failure`, made from a message and the checks that were made.

    It has no cause attached, since a cause can quote data. The details go to a private file.
    """
    checks: Mapping[str, Check] = {}
    try:
        return work()
    except CohortError as error:
        checks = error.checks if isinstance(error, CheckFailed) else {}
        message, details = str(error), list(error.private)
    except Exception as error:
        message, details = describe_unexpected(error), traceback.format_exception(error)
    if details:
        try:
            path = context.output.note_failure([message, *details])
            message += f"\nDetails, which may name patients, are in {path}"
        except (OSError, CohortError):
            message += "\nThe details could not be written to the output folder."
    raise failure(message, checks)


def describe_unexpected(error: Exception) -> str:
    is_full = isinstance(error, duckdb.IOException) and any(
        os.strerror(code) in str(error) for code in _DISK_FULL
    )
    if is_full or (isinstance(error, OSError) and error.errno in _DISK_FULL):
        return "The disk is full. Free some space, or lower operation.keep_runs, and run again. The last run stands."
    if isinstance(error, OSError) and error.errno:
        return (
            f"A file or folder cannot be used ({os.strerror(error.errno)}). Check the paths and their rights."
        )
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        return "The machine ran out of memory. Give it more, or narrow the study, and run again."
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "pipeline" in Path(frame.filename).parts]
    place = f" in {Path(ours[-1].filename).name}, line {ours[-1].lineno}" if ours else ""
    return f"An unexpected {type(error).__name__} occurred{place}. This is a fault in fhir-cohort: please report it."
