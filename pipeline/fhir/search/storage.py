"""A server's results on disk: while they are read, so that memory does not grow with them, and between nights."""

import hashlib
import os
import shutil
import sqlite3
import struct
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from heapq import nsmallest
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

import msgspec

from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.query import scatter
from pipeline.fhir.source import Extraction, Resource, Week

_PAGE = 1000
_Row = tuple[str, float | None, bytes]
"""The id, `lastUpdated` as a timestamp, and the JSON, which is empty where the search's filter dropped it."""


class ResourceSet:
    """The latest copy of each resource, by its id. Threads may add to it at once.

    It lies in a file in `folder`, or with None in memory. The file loses its name at once, so no failure can leave
    it behind.
    """

    def __init__(self, folder: Path | None = None) -> None:
        with NamedTemporaryFile(dir=folder) if folder else nullcontext() as file:
            self._db = sqlite3.connect(file.name if file else ":memory:", check_same_thread=False)
            self._db.executescript(
                """PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;
                CREATE TABLE resources (id TEXT PRIMARY KEY, updated REAL, json BLOB, origin INTEGER)"""
            )
        weakref.finalize(self, self._db.close)
        self._lock, self._origins = threading.Lock(), list[str]()

    def add(self, entries: Iterable[Entry]) -> None:
        self.insert((id, time.timestamp() if time else None, json) for id, time, json in entries)

    def update(self, other: "ResourceSet") -> None:
        self.insert(other.rows())

    def update_with_kept(self, other: "ResourceSet", origin: str) -> None:
        self.insert(other.rows("length(json)"), origin)

    def entries(self, condition: str = "length(json)", values: Iterable[str] = ()) -> list[Entry]:
        return [Entry(id, _as_instant(updated), json) for id, updated, json in self.rows(condition, values)]

    def sample(self, most: int) -> list[Entry]:
        """From all over the set, and mostly the same from night to night."""
        ids = nsmallest(most, self.ids(), scatter)
        return self.entries(f"id IN ({','.join('?' * len(ids))})", ids)

    def ids(self) -> Iterator[str]:
        return (id for (id,) in self._db.execute("SELECT id FROM resources"))

    def includes(self, other: "ResourceSet") -> bool:
        return len(self) >= len(other) and all(id in self for id in other.ids())

    @property
    def newest(self) -> datetime | None:
        """The latest `lastUpdated`."""
        return _as_instant(self._value("SELECT max(updated) FROM resources"))

    @property
    def all_have_last_updated(self) -> bool:
        return not self._value("SELECT count(*) FROM resources WHERE updated IS NULL")

    def __len__(self) -> int:
        """No row is ever deleted, so they need not be counted."""
        return int(self._value("SELECT coalesce(max(rowid), 0) FROM resources"))

    def __contains__(self, id: str) -> bool:
        return bool(self._value("SELECT count(*) FROM resources WHERE id = ?", id))

    def __iter__(self) -> Iterator[Resource]:
        """In the order of their ids."""
        for id, json, origin in self._db.execute("SELECT id, json, origin FROM resources ORDER BY id"):
            yield Resource(id, json, self._origins[origin])

    def insert(self, rows: Iterable[_Row], origin: str = "") -> None:
        with self._lock:
            number = len(self._origins)
            self._origins.append(origin)
            self._db.executemany(
                """INSERT INTO resources VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET (updated, json, origin) = (excluded.updated, excluded.json, excluded.origin)
                WHERE (updated > excluded.updated) IS NOT TRUE""",
                ((*row, number) for row in rows),
            )

    def rows(self, condition: str = "1", values: Iterable[object] = ()) -> sqlite3.Cursor:
        return self._db.execute(f"SELECT id, updated, json FROM resources WHERE {condition}", list(values))

    def _value(self, sql: str, *values: str) -> Any:
        return self._db.execute(sql, values).fetchone()[0]


def _as_instant(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)


_FORMAT = 5
"""Raised whenever a record changes. All that was kept is then dropped, and read again."""
_HEAD = struct.Struct("<II")
"""The length and the checksum of each part of a file: its pages of resources, and then its record."""
_Record = TypeVar("_Record")


class SearchCache:
    """What is kept between nights: a private file for each key, which appears whole or not at all.

    The keys of searches are their URLs, so another server, code or window is another file. A damaged file counts as
    absent. What an extraction did not use is deleted at its end, which removes any patient who has left the source.
    """

    def __init__(self, extraction: Extraction, is_on: bool) -> None:
        self.folder, self._extraction, self.is_on = extraction.state, extraction, is_on
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._used = f"used by {extraction.id}"

    def expire(self, at_server: datetime | None) -> bool:
        """Drops everything if a full read is due, once for an extraction. Says whether it did."""
        week, id = self.get("week", Week), self._extraction.id
        is_asked = self._extraction.full and not (week and id in week.extractions)
        is_due = week is None or is_asked or week.then(id).is_over(at_server)
        if is_due:
            self._drop(but=set())
        self.put("week", (Week.starting(at_server) if is_due or week is None else week).then(id))
        return is_due

    def get(self, key: str, kind: type[_Record], into: ResourceSet | None = None) -> _Record | None:
        """`into` is given the resources that were put with the record. They count only if a record is returned."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            for part in _intact_parts(self._path(key)) if self.is_on else ():
                content: list[_Row] | _Record = msgspec.msgpack.decode(part, type=list[_Row] | kind)
                if not isinstance(content, list):
                    return content
                if into is not None:
                    into.insert(content)
        return None

    def put(self, key: str, record: object, resources: ResourceSet | None = None) -> None:
        if not self.is_on:
            return
        pages = iter(partial(resources.rows().fetchmany, _PAGE), []) if resources else ()
        parts = map(msgspec.msgpack.encode, chain(pages, [record]))
        with NamedTemporaryFile(dir=self.folder, delete=False) as file:
            file.writelines(_HEAD.pack(len(part), zlib.crc32(part)) + part for part in parts)
        Path(file.name).replace(self._path(key))
        self.keep(key)

    def keep(self, key: str) -> None:
        """Notes it on disk, since the reads of one extraction may run in several processes."""
        with open(self._path(self._used), "a", opener=partial(os.open, mode=0o600)) as used:
            used.write(f"{self._path(key).name}\n")

    def drop_unused(self) -> None:
        self.keep(self._used)
        self._drop(but=set(self._path(self._used).read_text(errors="replace").split()))

    def _drop(self, but: set[str]) -> None:
        for path in self.folder.iterdir():
            if path.name not in but:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(f"{_FORMAT} {key}".encode()).hexdigest()[:32]


def _intact_parts(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            length, checksum = _HEAD.unpack(head)
            if length > path.stat().st_size or zlib.crc32(part := file.read(length)) != checksum:
                return
            yield part
