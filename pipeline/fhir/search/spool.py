"""Keeps results on disk while they are read, so that memory does not grow with an answer."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from heapq import nsmallest
from io import SEEK_END
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

import msgspec

from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.query import scatter
from pipeline.fhir.source import Resource


class Spooled(msgspec.Struct, gc=False):
    """What stays in memory of a resource until its search has come to its count."""

    id: str
    stamp: datetime | None
    page: slice


def keep_latest(found: dict[str, Spooled], more: Iterable[Spooled]) -> None:
    """Adds resources, unless a later version is there already."""
    for each in more:
        known = found.get(each.id)
        if not (known and known.stamp and each.stamp and known.stamp > each.stamp):
            found[each.id] = each


class Spool:
    """The pages of one search. Threads may share it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()

    def put(self, page: list[Found]) -> dict[str, Spooled]:
        content = msgspec.msgpack.encode(page)
        with self._lock:
            start = self._file.seek(0, SEEK_END)
            place = slice(start, start + self._file.write(content))
        return {each.id: Spooled(each.id, each.stamp, place) for each in page}

    def pages(self, wanted: dict[str, Spooled]) -> Iterator[list[Found]]:
        """These resources, a page at a time."""
        ids = defaultdict[tuple[int, int], list[str]](list)
        for each in wanted.values():
            ids[each.page.start, each.page.stop].append(each.id)
        for (start, stop), own in ids.items():
            with self._lock:
                self._file.seek(start)
                content = self._file.read(stop - start)
            page = {each.id: each for each in msgspec.msgpack.decode(content, type=list[Found])}
            yield [page[id] for id in own]


class Collected:
    """The latest copy of each resource that the searches of one request have brought. Threads may add to it."""

    def __init__(self, folder: Path) -> None:
        self._file, self._lock, self._origins = NamedTemporaryFile(dir=folder), threading.Lock(), list[str]()  # noqa: SIM115
        self._db = sqlite3.connect(self._file.name, check_same_thread=False)
        self._db.executescript(
            """PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            CREATE TABLE found (id TEXT PRIMARY KEY, stamp REAL, origin INTEGER, json BLOB)"""
        )

    def add(self, pages: Iterable[list[Found]], origin: str) -> None:
        with self._lock:
            number = len(self._origins)
            self._origins.append(origin)
            self._db.executemany(
                """INSERT INTO found VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET (stamp, origin, json) = (excluded.stamp, excluded.origin, excluded.json)
                WHERE (stamp > excluded.stamp) IS NOT TRUE""",
                (
                    (each.id, each.stamp and each.stamp.timestamp(), number, each.json)
                    for page in pages
                    for each in page
                    if each.json
                ),
            )

    def clear(self) -> None:
        self._db.execute("DELETE FROM found")

    def some(self, most: int) -> list[Found]:
        """From all over the answer, and mostly the same from night to night."""
        ids = nsmallest(most, (id for (id,) in self._db.execute("SELECT id FROM found")), scatter)
        rows = self._db.execute(
            f"SELECT id, stamp, json FROM found WHERE id IN ({','.join('?' * len(ids))})", ids
        )
        return [Found(id, stamp and datetime.fromtimestamp(stamp, UTC), json) for id, stamp, json in rows]

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM found").fetchone()[0])

    def __contains__(self, id: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM found WHERE id = ?", [id]).fetchone())

    def __iter__(self) -> Iterator[Resource]:
        """In the order of their ids."""
        for id, json, origin in self._db.execute("SELECT id, json, origin FROM found ORDER BY id"):
            yield Resource(id, json, self._origins[origin])

    def close(self) -> None:
        """Deletes its file."""
        with self._lock, self._file:
            self._db.close()
