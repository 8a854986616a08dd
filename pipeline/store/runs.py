"""Published runs: immutable folders, of which `latest` always names a whole one."""

import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pipeline.disk import discard, flush, read_json, staged, write_json
from pipeline.errors import CohortError
from pipeline.store.format_1 import migrated
from pipeline.store.output import FORMAT_VERSION, Output, new_id, require_known_format
from pipeline.tables.database import Database

_LIBRARIES = ("fhir-cohort", "dagster", "duckdb", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


def latest(output: Output) -> Path | None:
    link = output.root / "latest"
    return link.resolve() if link.exists() else None


def require_latest(output: Output) -> Path:
    run = latest(output)
    if run is None:
        raise CohortError(f"{output.root} has no published run yet. Finish a run first.")
    manifest(run)
    return run


def named(output: Output, run_id: str) -> Path:
    """The run with this id, or "latest"."""
    if run_id == "latest":
        return require_latest(output)
    if run_id not in {run.name for run in all_runs(output)}:
        raise CohortError(f"{output.root} has no run {run_id}. `fhir-cohort runs` lists them.")
    return output.root / "runs" / run_id


def remarks(facts: Mapping[str, Any], in_words: Callable[[str], str] = str) -> list[str]:
    """What a manifest has that a reader of the figures should know. The counts in it are exact."""
    refusals = facts.get("predictions", {}).get("refusals", {})
    notes = dict.fromkeys(note for notes in facts.get("notes", {}).values() for note in notes)
    checks = (named for step in facts.get("steps", {}).values() for named in step["checks"].items())
    return [
        *(f"Refused a prediction: {count:,} ({in_words(reason)})" for reason, count in refusals.items()),
        *(f"Note: {note}" for note in notes),
        *(f"Check {name} failed: {check['finding']}" for name, check in checks if not check["passed"]),
    ]


def manifest(run: Path) -> dict[str, Any]:
    content: dict[str, Any] = read_json(run / "manifest.json")
    require_known_format(content["format_version"], run)
    return content


def add_tables(db: Database, run: Path, names: Collection[str], prefix: str = "") -> set[str]:
    """Makes a view of each of these tables that a published run has, in today's format. Gives their names."""
    if manifest(run)["format_version"] == FORMAT_VERSION:
        paths = {name: path for name in names if (path := run / f"{name}.parquet").exists()}
        for name, path in paths.items():
            db.add(prefix + name, path)
        return set(paths)
    queries = migrated(db, run, names)
    for name, sql in queries.items():
        db.view(prefix + name, sql)
    return set(queries)


@contextmanager
def opened(run: Path, *names: str) -> Iterator[tuple[Database, set[str]]]:
    """A database with those of these tables that a published run has, and their names. Nothing is written."""
    with TemporaryDirectory() as scratch, closing(Database.open(Path(scratch), run)) as db:
        yield db, add_tables(db, run, names)


def all_runs(output: Output) -> list[Path]:
    """Oldest first."""
    return sorted(output.folder("runs").glob("[0-9]*"))


def publish(output: Output, facts: Mapping[str, object], keep: int, fill: Callable[[Path], None]) -> Path:
    """The one way in which a run becomes `latest`, once `fill` has written its files. The caller holds the lock."""
    runs, run_id = output.folder("runs"), new_id()
    for leftover in runs.glob(".*/"):
        shutil.rmtree(leftover)
    with staged(runs / run_id) as staging:
        fill(staging)
        identity = {
            "format_version": FORMAT_VERSION,
            "run_id": run_id,
            "kind": output.kind,
            "study": output.study,
            "published_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {name: version(name) for name in _LIBRARIES},
        }
        write_json(staging / "manifest.json", {**identity, **facts})
        for path in [*staging.rglob("*"), staging]:
            path.chmod(0o700 if path.is_dir() else 0o400)
    flush(runs)
    output.mark()
    _point_latest_at(output, run_id)
    for run in all_runs(output)[:-keep]:
        if run.name != run_id and not is_pinned(output, run.name):
            discard(run)
    return (runs / run_id).resolve()


def _point_latest_at(output: Output, run_id: str) -> None:
    link, latest_link = output.root / ".latest", output.root / "latest"
    if latest_link.exists() and not latest_link.is_symlink():
        raise CohortError(
            f"{latest_link} is a copy, not a link, as after a restore that followed links. "
            "Move it away and run again."
        )
    link.unlink(missing_ok=True)
    link.symlink_to(Path("runs", run_id), target_is_directory=True)
    link.replace(latest_link)
    flush(output.root)


def is_pinned(output: Output, run_id: str) -> bool:
    return (output.root / "pins" / run_id).exists()


def set_pinned(output: Output, run_id: str, pinned: bool) -> str:
    """Keeps a run past the retention setting, or lets it go. Returns its id."""
    run_id = named(output, run_id).name
    pin = output.folder("pins") / run_id
    if pinned:
        pin.touch(mode=0o600)
    else:
        pin.unlink(missing_ok=True)
    return run_id
