"""The last asset: the files of one extraction become the published run, unless data seems to have been lost."""

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.cohort.losses import RECENT_RUNS
from pipeline.errors import CohortError
from pipeline.run import alerts, comparison, sharing
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.store import runs
from pipeline.store.output import FORMAT_VERSION, Output
from pipeline.store.parquet import write_table
from pipeline.store.work import STAMP_FILE, Work
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, Check, blocking, warning
from pipeline.tables.published import CHANGES, LOSSES, RUN_FILES

NAME = "published_run"
FRESH = "fresh"
HELD = "held"
NO_LOSS = "no_sudden_loss"
_CHECKS = blocking(
    no_sudden_loss="Few patients, outcomes and resources of the recent runs have gone"
) | warning(
    fresh="The published run's data was read recently",
    alerts_delivered="Every new drift alarm reached the webhook and e-mail addresses that are set",
)


class HeldBack(CohortError):
    """The run was complete, but was not published because data seems to have been lost. `accept` publishes it."""


def asset(assets: Sequence[Asset]) -> Asset:
    """It holds the files of every other asset, and the manifest has the facts of each."""
    description = (
        "One whole run, as an immutable folder that `latest` points to, and what changed since the last"
    )
    needs = (*comparison.NEEDS, sharing.BASIS.name, *(other.name for other in assets))
    return Asset(NAME, description, (RUN_FILES,), needs, partial(_publish, tuple(assets)), _CHECKS)


def assembled(
    assets: Sequence[Asset], context: RunContext, tables: Tables, particulars: Mapping[str, Any]
) -> tuple[dict[str, Any], Callable[[Path], None]]:
    """The manifest of a new run, and what fills its folder with the assets' files. `evaluate` shares this."""
    study = context.study
    identity = {
        "study_hash": study.hash,
        "definition_hash": study.definition_hash,
        "seed": study.analysis.seed,
    }
    facts: dict[str, Any] = {}
    for part in (identity, particulars, *(tables.facts[asset.name] for asset in assets)):
        for key, value in part.items():
            facts[key] = facts.get(key, {}) | value if isinstance(value, dict) else value
    previous = runs.latest(context.output)
    facts = sharing.settled(previous, facts, tables[sharing.BASIS.name], study)

    def fill(folder: Path) -> None:
        copy_published(assets, context, folder)
        if previous and facts["shared"]["carried_forward"]:
            sharing.carry_forward(previous, folder, facts["shared"]["out_of_date"])

    return facts, fill


def _publish(assets: Sequence[Asset], context: RunContext, tables: Tables) -> AssetResult:
    study, stamp = context.study, context.stamp
    particulars = {
        "format_version": FORMAT_VERSION,
        "synthetic": context.settings.demo,
        "extraction_id": stamp.extraction,
        "extracted_at": datetime.fromtimestamp(stamp.started, UTC).isoformat(timespec="seconds"),
        "full_read": stamp.is_full,
        "definition": study.definition.model_dump(mode="json"),
        "rules_version": comparison.RULES_VERSION,
    }
    facts, copy_files = assembled(assets, context, tables, particulars)
    compared = comparison.Comparison(CHANGES.frame(), LOSSES.frame())
    if previous := runs.latest(context.output):
        with context.database(tables) as db:
            compared = comparison.compare(previous, db, study, facts["shared"]["reasons"])
    facts = {**facts, **compared.facts}
    context.work.drop(HELD)

    def fill(folder: Path) -> None:
        copy_files(folder)
        write_table(folder, CHANGES, compared.changes, context.notice)
        write_table(folder, LOSSES, compared.losses, context.notice)
        if context.notice:
            (folder / "SYNTHETIC.txt").write_text(f"{context.notice}\n", encoding="utf-8")

    if loss := " ".join(compared.objections):
        held = {"manifest": facts, "keep": study.operation.keep_runs, "exactly": compared.exactly}
        with context.work.writing(HELD, stamp, held) as folder:
            fill(folder)
        message = (
            f"The new run is held back, and the last one stands. Against the last {RECENT_RUNS} runs, or those since "
            f"one was accepted: {loss} Who left or changed since the last run, and why, is in "
            f"{context.work.require(HELD, stamp) / 'changes.parquet'}. If that is right, publish it with "
            f"`fhir-cohort accept --out {context.output.root}`, or with the accept job in the UI."
        )
        return AssetResult({RUN_FILES.name: RUN_FILES.frame()}, {NO_LOSS: Check(False, message)})
    run = runs.publish(context.output, facts, study.operation.keep_runs, fill)
    checks = {
        NO_LOSS: Check(True),
        FRESH: freshness(run, study),
        "alerts_delivered": alerts.announce_drift(context.output, facts.get("drift", {})),
    }
    files = RUN_FILES.frame({"file": str(path), "bytes": (run / path).stat().st_size} for path in _files(run))
    return AssetResult({RUN_FILES.name: files}, checks)


def copy_published(assets: Sequence[Asset], context: RunContext, folder: Path) -> None:
    for asset in assets:
        unpublished = [f"{table.name}.parquet" for table in asset.tables if not table.is_published]
        _copy(context.work.require(asset.name, context.stamp), folder, unpublished)


def accept(output: Output) -> Path:
    """Publishes the run that was held back, which later runs are then judged against. The caller holds the lock."""
    work = Work(output)
    if work.stamp is None or not work.has(HELD):
        raise CohortError(f"No run is held back in {output.root}, so there is nothing to accept.")
    source, held = work.require(HELD, work.stamp), work.facts(HELD)
    # Only a run that was held back in format 1 does not state its format.
    facts = {"format_version": 1} | held["manifest"] | {"accepted_by_operator": True}
    run = runs.publish(output, facts, held["keep"], partial(_copy, source))
    work.drop(HELD)
    return run


def exact_objections(output: Output) -> list[str]:
    """Why the last extraction was held back, if it was, with exact counts for the terminal."""
    work = Work(output)
    return work.facts(HELD).get("exactly", []) if work.has(HELD) else []


def freshness(run: Path | None, study: Study) -> Check:
    hours = study.operation.fresh_hours
    if run is None:
        return Check(False, "No run has been published yet.")
    read_at = datetime.fromisoformat(runs.manifest(run)["extracted_at"])
    if time.time() - read_at.timestamp() <= hours * 3600:
        return Check(True, f"The data was read at {read_at:%Y-%m-%d %H:%M} UTC.")
    return Check(
        False, f"The published data is over {hours} hours old. Check the schedule, and the last run's error."
    )


def _copy(source: Path, target: Path, leave_out: Sequence[str] = ()) -> None:
    for path in _files(source):
        if str(path) not in (STAMP_FILE, *leave_out):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / path, target / path)


def _files(folder: Path) -> list[Path]:
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
