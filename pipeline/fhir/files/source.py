"""Files as a source."""

import hashlib
import pickle
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pipeline.cores import usable_cores
from pipeline.fhir.elements import discard_answers, elements_from
from pipeline.fhir.files.checksums import Sieve
from pipeline.fhir.files.copies import standing
from pipeline.fhir.files.fetch import Fetched, Fetcher, Task, in_reading_order
from pipeline.fhir.files.formats import is_neighbour
from pipeline.fhir.files.index import Index
from pipeline.fhir.files.limits import MIB
from pipeline.fhir.files.members import Member, files_under
from pipeline.fhir.files.rows import Rows
from pipeline.fhir.files.scan import Summary, scan, scanned
from pipeline.fhir.files.shards import Shard, Shelves, plan
from pipeline.fhir.files.workers import Workers
from pipeline.fhir.matching import Criteria, elements_of, matcher
from pipeline.fhir.source import Answer, Extraction, Receipt, Request, Resource, ResourceType
from pipeline.progress import counted

T = TypeVar("T")
# Below these, starting workers or passing them the work takes longer than the work.
PARALLEL_BYTES = 128 * MIB
PARALLEL_ROWS = 100_000
FEW = 30_000
"""Resources that each process passes on as they are, before it begins to make rows of them."""
_LASTING, _KINDS = "places", ("rows", "summary")


class FileSource:
    """The first read checks and indexes every file. Each read then fetches only what the index points to."""

    def __init__(self, path: Path, extraction: Extraction) -> None:
        self._root, self._extraction = path, extraction
        self._workers = Workers()
        self._neighbours = 0

    @property
    def description(self) -> str:
        return f"files at {self._root.absolute()}"

    def version(self) -> str:
        return self._version(self._list())

    def read(self, request: Request) -> Answer:
        return self._answer(request, self._index.candidates(request))

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        """Up to `size` resources of a type, spread over all the files, and the same ones every time."""
        resources = self._answer(Request("sample", type), self._index.sample(type, size)).resources
        return sorted(resources, key=lambda each: hashlib.sha256(each.id.encode()).digest())[:size]

    def count(self, type: ResourceType) -> int:
        """How many resources of a type the files hold, each copy counted."""
        return self._index.count(type)

    @cached_property
    def shards(self) -> list[Shard]:
        """The first read scans those that have no index yet."""
        files, state = self._list(), self._extraction.state
        name = hashlib.sha256(f"{self._extraction.id} {self._version(files)}".encode()).hexdigest()[:16]
        shelves = Shelves(state / _LASTING, state / f"index-{name}")
        if self._extraction.full and not shelves.passing.exists():
            self.forget()
        self._discard_indexes(but=shelves.passing)
        for folder in shelves:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return plan(self._root, files, shelves)

    def prepare(self, start: int, stop: int) -> None:
        """Scans a range of the shards, so that the first read need not."""
        list(self._scan(self.shards[start:stop]))

    def finish(self) -> None:
        """Only the indexes stay that hold no part of a resource, and are of the files as they are now."""
        self.close()
        kept = {
            each.lasting(kind) for each in self.shards if each.lasting("summary").exists() for kind in _KINDS
        }
        for path in set((self._extraction.state / _LASTING).glob("*")) - kept:
            path.unlink()
        self._discard_indexes()
        for name in ("shards", "_index"):
            vars(self).pop(name, None)

    def forget(self) -> None:
        """Deletes every index, so that the next read checks each byte again."""
        self.close()
        self._discard_indexes()
        shutil.rmtree(self._extraction.state / _LASTING, ignore_errors=True)

    def close(self) -> None:
        self._workers.close()

    def _list(self) -> list[Member]:
        """The state lies in DIR/work, and DIR may lie inside the source."""
        state = self._extraction.state.absolute()
        files = files_under(
            self._root, [state, *(up.parent for up in state.parents[:2] if up.name == "work")]
        )
        listed = [file for file in files if not is_neighbour(file)]
        self._neighbours = len(files) - len(listed)
        return listed

    def _version(self, files: list[Member]) -> str:
        listing = [(str(file.path.relative_to(self._root)), file.stamp) for file in files]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()

    @cached_property
    def _index(self) -> Index:
        with closing(self._scan(self.shards)) as summaries:
            return Index(self._root, self.shards, summaries)

    def _scan(self, shards: list[Shard]) -> Generator[Summary, None, None]:
        known = [scanned(shard) for shard in shards]
        unread = [shard for shard, summary in zip(shards, known, strict=True) if summary is None]
        is_large = sum(shard.weight for shard in unread) > PARALLEL_BYTES
        with closing(self._each("Reading files", scan, unread, len(unread), is_large)) as fresh:
            yield from (summary or next(fresh) for summary in known)
            next(fresh, None)  # workers are kept only by a map that has come to its end

    def _answer(self, request: Request, candidates: dict[int, Rows]) -> Answer:
        expected, size = (
            sum(map(len, candidates.values())),
            sum(int(each["length"].sum()) for each in candidates.values()),
        )
        copies, confirmed = [], 0
        with closing(self._fetch(request, candidates, expected)) as results:
            for fetched, shard in zip(results, candidates, strict=True):
                if fetched.damage:
                    self.forget()
                    raise self._index.error(shard, *fetched.damage)
                copies += fetched.copies
                confirmed += fetched.confirmed
                for each in fetched.digested:
                    assert request.digest
                    request.digest.take(each)
        if confirmed != expected:
            for shard in candidates:
                self.shards[shard].lasting("summary").unlink(missing_ok=True)
        found = standing(copies)
        method = "every file parsed to its end, and each resource found where it was indexed"
        receipt = Receipt(method, expected, confirmed, bytes=size)
        inside = [elements_of(json, type) for type, json in self._index.contained if type == request.type]
        return Answer(
            elements_from(found.resources, request, self._extraction.state),
            [receipt],
            found.duplicates,
            tuple(self._notes(request, found.has_draws)),
            withheld=self._index.withheld,
            contained=sum(map(matcher(Criteria.of(request)), inside)) if inside else 0,
        )

    def _fetch(
        self, request: Request, candidates: dict[int, Rows], count: int
    ) -> Generator[Fetched, None, None]:
        ids = np.sort(np.concatenate([np.empty(0, np.uint32), *(rows["id"] for rows in candidates.values())]))
        contested = Sieve(ids[1:][ids[1:] == ids[:-1]])
        ordered = ((shard, in_reading_order(rows)) for shard, rows in candidates.items())
        tasks = (
            Task(self.shards[shard], self._index.origins(shard), rows, contested.holds(rows["id"]))
            for shard, rows in ordered
        )
        packed = (
            piece.weight
            for shard, rows in candidates.items()
            if not rows["is_copied"].all()
            for piece in self.shards[shard].pieces
            if piece.member.seems_packed
        )
        fetcher = Fetcher(
            Criteria.of(request),
            pickle.dumps(request.digest.of) if request.digest and count > FEW else None,
            FEW,
        )
        is_large = count > PARALLEL_ROWS or sum(packed) > 8 * PARALLEL_BYTES
        return self._each(f"Reading {request.type}s", fetcher, tasks, len(candidates), is_large)

    def _each(
        self, what: str, function: Callable[[Any], T], tasks: Iterable[Any], total: int, is_large: bool
    ) -> Generator[T, None, None]:
        count = min(usable_cores(), total) if is_large else 1
        with closing(self._workers.map(function, zip(tasks), count)) as results:
            yield from counted(self._extraction.progress, what, results, "parts", total) if total else ()

    def _notes(self, request: Request, has_draws: bool) -> Iterator[str]:
        if passed_over := self._neighbours + self._index.passed_over:
            yield f"Files that hold no FHIR resource were passed over: {passed_over}."
        if has_draws:
            yield (
                f"Some {request.type}s have copies that differ, with no meta.lastUpdated to tell the latest. "
                "One copy of each was taken, the same one every time."
            )

    def _discard_indexes(self, but: Path | None = None) -> None:
        if but is None:
            discard_answers(self._extraction.state)
        for folder in self._extraction.state.glob("index-*"):
            if folder != but:
                shutil.rmtree(folder, ignore_errors=True)
