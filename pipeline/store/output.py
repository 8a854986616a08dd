"""An output folder: whose it is, its lock, and its private notes."""

import secrets
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from pipeline.disk import private_folder, read_json, replacing, write_json
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent

FORMAT_VERSION = 2
RunKind = Literal["real", "demo", "evaluate", "pool"]

_MARKER = "fhir-cohort.json"
_OURS = ("latest", "runs", "work")
_LOCK_HOURS = 6


def new_id() -> str:
    """An id that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{secrets.token_hex(2)}"


def require_known_format(version: int, place: Path) -> None:
    if version > FORMAT_VERSION:
        raise CohortError(
            f"{place} was written in format {version}, and this fhir-cohort reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fhir-cohort; nothing was changed."
        )


@dataclass(frozen=True)
class Output:
    root: Path
    study: str
    kind: RunKind

    @classmethod
    def existing(cls, root: Path) -> "Output":
        try:
            marker = read_json(root / _MARKER)
            require_known_format(marker["format_version"], root)
            return cls(root.absolute(), marker["study"], marker["kind"])
        except (FileNotFoundError, NotADirectoryError):
            raise CohortError(
                f"{root} holds no results. Give --out the folder that a run wrote to."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise CohortError(f"{root / _MARKER} is damaged. Restore it from a backup.") from None

    @classmethod
    def claim(cls, root: Path, study: str, kind: RunKind) -> "Output":
        """The folder of this study and kind of run, made if need be. Any other's is refused."""
        wanted = cls(root.absolute(), study, kind)
        if not (root / _MARKER).exists():
            wanted._create()
        existing = cls.existing(root)
        if existing != wanted:
            raise CohortError(
                f"{root} holds the {existing.kind} runs of {existing.study}, so {kind} runs of {study} cannot go "
                "there. Give --out another folder."
            )
        return existing

    def _create(self) -> None:
        is_used = self.root.is_file() or any((self.root / name).exists() for name in _OURS)
        if (self.root / _MARKER).exists():  # a run that started with this one was quicker
            return
        if is_used:
            raise CohortError(f"{self.root} is in use by something else. Give --out a new or empty folder.")
        if not any(private_folder(self.root).iterdir()):
            self.root.chmod(0o700)
        self.mark()

    def mark(self) -> None:
        """Says whose the folder is, and that a version which does not know this format must leave it alone."""
        marker = {"format_version": FORMAT_VERSION, "study": self.study, "kind": self.kind}
        write_json(self.root / _MARKER, marker)

    def folder(self, name: str) -> Path:
        return private_folder(self.root / name)

    def locked(self, progress: Progress = silent) -> AbstractContextManager[object]:
        """Keeps other runs out, from now until the block ends. The system frees the lock of a process that dies."""
        lock = FileLock(self.root / ".lock", mode=0o600, thread_local=False)
        with suppress(Timeout):
            return lock.acquire(blocking=False)
        progress("Waiting for another run in this folder")
        with suppress(Timeout):
            return lock.acquire(timeout=_LOCK_HOURS * 3600)
        raise CohortError(
            f"Another run has held {self.root} for {_LOCK_HOURS} hours. Stop it, and run again."
        )

    def note_failure(self, lines: Iterable[str]) -> Path:
        """Keeps the details of the last failure, which may name patients."""
        with replacing(path := self.folder("work") / "failure.txt") as partial:
            partial.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", errors="replace")
        return path
