"""Files as a source."""

import hashlib
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pipeline.fhir.files.checksums import Sieve
from pipeline.fhir.files.copies import standing
from pipeline.fhir.files.fetch import Fetched, fetch, in_reading_order
from pipeline.fhir.files.formats import is_neighbour
from pipeline.fhir.files.index import Index
from pipeline.fhir.files.limits import MIB
from pipeline.fhir.files.members import Member, files_under
from pipeline.fhir.files.rows import Rows
from pipeline.fhir.files.scan import Summary, scan
from pipeline.fhir.files.shards import Shard, plan
from pipeline.fhir.files.workers import Workers, usable_cores
from pipeline.fhir.matching import Criteria, elements_of, matcher
from pipeline.fhir.source import Answer, Extraction, Receipt, Request, Resource, ResourceType

T = TypeVar("T")
# Below these, starting workers or passing them the work takes longer than the work.
PARALLEL_BYTES = 128 * MIB
PARALLEL_ROWS = 50_000
_BATCHES = 24
"""Of shards, for one read. Each takes its own copy of the request to a worker."""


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
        """The first read scans those that nobody has scanned for this extraction."""
        files = self._list()
        name = hashlib.sha256(f"{self._extraction.id} {self._version(files)}".encode()).hexdigest()[:16]
        folder = self._extraction.state / f"index-{name}"
        self._discard_indexes(but=folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return plan(self._root, files, folder)

    def prepare(self, start: int, stop: int) -> None:
        """Scans a range of the shards, so that the first read need not."""
        list(self._scan(self.shards[start:stop]))

    def finish(self) -> None:
        """An index holds copies of resources, also of patients outside the study, so none is kept."""
        self.close()
        self._discard_indexes()
        for name in ("shards", "_index"):
            vars(self).pop(name, None)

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
        unread = sum(shard.weight for shard in shards if not shard.file("summary").exists())
        return self._each("Reading files", scan, [(shard,) for shard in shards], unread > PARALLEL_BYTES)

    def _answer(self, request: Request, candidates: dict[int, Rows]) -> Answer:
        fetched = self._fetch(request, candidates) if candidates else {}
        found = standing(copy for shard, each in fetched.items() for copy in self._index.copies(shard, each))
        receipt = Receipt(
            "every file parsed to its end, and each resource found where it was indexed",
            expected=sum(map(len, candidates.values())),
            received=sum(each.confirmed for each in fetched.values()),
            bytes=sum(int(rows["length"].sum()) for rows in candidates.values()),
        )
        inside = [json for type, json in self._index.contained if type == request.type]
        return Answer(
            found.resources,
            [receipt],
            found.duplicates,
            tuple(self._notes(request, found.has_draws)),
            withheld=self._index.withheld,
            contained=sum(map(matcher(Criteria.of(request)), map(elements_of, inside))) if inside else 0,
        )

    def _fetch(self, request: Request, candidates: dict[int, Rows]) -> dict[int, Fetched]:
        ids = np.sort(np.concatenate([rows["id"] for rows in candidates.values()]))
        contested, criteria = Sieve(ids[1:][ids[1:] == ids[:-1]]), Criteria.of(request)
        ordered = ((self.shards[shard], in_reading_order(rows)) for shard, rows in candidates.items())
        tasks = [(shard, rows, contested.holds(rows["id"])) for shard, rows in ordered]
        is_large = len(ids) > PARALLEL_ROWS or sum(task[0].weight for task in tasks) > 8 * PARALLEL_BYTES
        size = len(tasks) // _BATCHES + 1
        batches = [(tasks[start : start + size], criteria) for start in range(0, len(tasks), size)]
        results = self._each(f"Reading {request.type}s", fetch, batches, is_large)
        return dict(zip(candidates, chain.from_iterable(results), strict=True))

    def _each(
        self, what: str, function: Callable[..., T], tasks: list[Any], is_large: bool
    ) -> Generator[T, None, None]:
        count = min(usable_cores(), len(tasks)) if is_large else 1
        with closing(self._workers.map(function, tasks, count)) as results:
            for done, result in enumerate(results, 1):
                self._extraction.progress(what, done, len(tasks), "parts")
                yield result

    def _notes(self, request: Request, has_draws: bool) -> Iterator[str]:
        if passed_over := self._neighbours + self._index.passed_over:
            yield f"Files that hold no FHIR resource were passed over: {passed_over}."
        if has_draws:
            yield (
                f"Some {request.type}s have copies that differ, with no meta.lastUpdated to tell the latest. "
                "One copy of each was taken, the same one every time."
            )

    def _discard_indexes(self, but: Path | None = None) -> None:
        for folder in self._extraction.state.glob("index-*"):
            if folder != but:
                shutil.rmtree(folder, ignore_errors=True)
