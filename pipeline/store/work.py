"""The working state that steps exchange: a folder a step, stamped with the extraction that it belongs to."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.disk import discard, private_folder, read_json, staged, write_json
from pipeline.errors import CohortError
from pipeline.store.output import Output

STAMP_FILE = "stamp.json"


@dataclass(frozen=True)
class Stamp:
    extraction: str
    started: float
    settings: str
    """A hash of the study, the files that it names, the model and the source's address."""
    source_version: str | None
    is_full: bool = False
    """Everything is read anew, not only what has changed."""


class Work:
    def __init__(self, output: Output) -> None:
        self.root = output.folder("work")
        self._steps, self._earlier = self.root / "steps", self.root / "earlier"

    def folder(self, name: str) -> Path:
        """A folder that outlives the extraction."""
        return private_folder(self.root / name)

    def scratch(self) -> Path:
        """For what is too large for memory. Whatever a failed step leaves there goes with its extraction."""
        return private_folder(self._steps / ".scratch")

    def source_state(self, location: str) -> Path:
        """The folder that a source keeps between nights. What another source left is dropped."""
        folder = self.folder("source") / hashlib.sha256(location.encode()).hexdigest()[:16]
        for other in set(folder.parent.iterdir()) - {folder}:
            shutil.rmtree(other)
        return private_folder(folder)

    def begin(self, stamp: Stamp) -> None:
        """Starts an extraction. Of the last one's steps, only those with a recipe are kept, for `take_over`."""
        self.drop_earlier()
        for folder in sorted(self._steps.glob("[!.]*/")):
            with suppress(OSError, ValueError):
                if self._record(folder.name).get("recipe"):
                    folder.rename(private_folder(self._earlier) / folder.name)
        discard(self._steps)
        write_json(private_folder(self._steps) / STAMP_FILE, asdict(stamp))

    def take_over(self, step: str, recipe: str, stamp: Stamp) -> bool:
        """Makes the last extraction's step this one's, if it has the same recipe and its files are whole."""
        folder = self._earlier / step
        record = read_json(folder / STAMP_FILE) if folder.exists() else {}
        if record.get("recipe") != recipe or record["digest"] != _digest(folder):
            return False
        write_json(folder / STAMP_FILE, record | {"stamp": asdict(stamp)})
        folder.rename(self._steps / step)
        return True

    def drop_earlier(self) -> None:
        discard(self._earlier)

    @property
    def stamp(self) -> Stamp | None:
        path = self._steps / STAMP_FILE
        return Stamp(**read_json(path)) if path.exists() else None

    def has(self, step: str) -> bool:
        return (self._steps / step).exists()

    def require(self, step: str, stamp: Stamp) -> Path:
        """The folder of a step's files, which must come from this extraction."""
        if not self.has(step) or Stamp(**self._record(step)["stamp"]) != stamp:
            raise CohortError(
                f"`{step}` has not been materialised from the current extraction. Materialise it first, "
                "or materialise all assets."
            )
        return self._steps / step

    def digest(self, step: str) -> str:
        """Of the step's files. A step that is materialised again with the same result keeps it."""
        return str(self._record(step).get("digest"))

    def require_current(self, steps: Iterable[str]) -> None:
        """Fails if one of these steps, or one behind them, was made from something that has changed since."""
        seen, waiting = set[str](), list(steps)
        while waiting:
            if (step := waiting.pop()) not in seen:
                seen.add(step)
                inputs = self._record(step).get("inputs", {})
                for name, digest in inputs.items():
                    if not self.has(name) or self.digest(name) != digest:
                        raise CohortError(
                            f"`{step}` is older than `{name}`, which it is made from. Materialise it again with "
                            "everything after it, or materialise all assets."
                        )
                waiting += inputs

    def drop(self, step: str) -> None:
        discard(self._steps / step)

    def written(self, step: str) -> float:
        return (self._steps / step / STAMP_FILE).stat().st_mtime

    def facts(self, step: str) -> dict[str, Any]:
        facts: dict[str, Any] = self._record(step)["facts"]
        return facts

    @contextmanager
    def writing(
        self,
        step: str,
        stamp: Stamp,
        facts: Mapping[str, object],
        inputs: Iterable[str] = (),
        recipe: str | None = None,
    ) -> Iterator[Path]:
        """Gives a folder to fill, which becomes the step's once the block ends well.

        A `recipe` is a hash of everything that its files follow from.
        """
        with staged(self._steps / step) as staging:
            yield staging
            record = {"stamp": asdict(stamp), "facts": facts, "digest": _digest(staging), "recipe": recipe}
            record["inputs"] = {name: self.digest(name) for name in inputs}
            write_json(staging / STAMP_FILE, record)

    def _record(self, step: str) -> Any:
        return read_json(self._steps / step / STAMP_FILE)


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != STAMP_FILE:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
