"""What is kept between nights: a private file for each search, which appears whole or not at all."""

import hashlib
import shutil
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.fhir.search.bundle import Found
from pipeline.fhir.source import Extraction
from pipeline.fhir.week import Week

_FORMAT = 3
_HEAD = struct.Struct("<II")
"""The length and the checksum of each part of a file: its pages of resources, and then its record."""
_Record = TypeVar("_Record", bound=msgspec.Struct)


class SearchCache:
    """Keys are URLs, so another server, code or window is another file. A damaged file counts as absent."""

    def __init__(self, extraction: Extraction) -> None:
        self.folder, self._extraction = extraction.state, extraction
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._list = self._path(f"used by {extraction.id}")
        self._used: set[str] = set()

    @property
    def is_first_use(self) -> bool:
        """No read of this extraction has ended yet, in this process or another."""
        return not self._list.exists()

    def expire(self, at_server: datetime | None) -> bool:
        """Drops everything if a full read is due, once for an extraction. Says whether it did."""
        week, id = self.get("week", Week), self._extraction.id
        is_asked = self._extraction.full and not (week and id in week.extractions)
        is_due = week is None or is_asked or week.then(id).is_over(at_server)
        if is_due:
            self._drop(but=set())
        self.put("week", (Week.starting(at_server) if is_due or week is None else week).then(id))
        return is_due

    def get(
        self, key: str, kind: type[_Record], take: Callable[[list[Found]], object] = len
    ) -> _Record | None:
        """`take` is given the pages that were put with the record. They count only if the record follows."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            for part in _intact_parts(self._path(key)):
                content: list[Found] | _Record = msgspec.msgpack.decode(part, type=list[Found] | kind)
                if not isinstance(content, list):
                    return content
                take(content)
        return None

    def put(self, key: str, record: msgspec.Struct, pages: Iterable[list[Found]] = ()) -> None:
        parts = map(msgspec.msgpack.encode, chain(pages, [record]))
        self._write(self._path(key), (_HEAD.pack(len(part), zlib.crc32(part)) + part for part in parts))
        self.keep(key)

    def keep(self, key: str) -> None:
        self._used.add(self._path(key).name)

    def note_use(self) -> None:
        """On disk, since the reads of one extraction may run in several processes."""
        self._write(self._list, ["\n".join(self._noted() | self._used).encode()])

    def drop_unused(self) -> None:
        self._drop(but=self._noted() | {self._list.name})

    def _drop(self, but: set[str]) -> None:
        for path in self.folder.iterdir():
            if path.name not in but:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _noted(self) -> set[str]:
        return set(self._list.read_text(errors="replace").split()) if self._list.exists() else set()

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(f"{_FORMAT} {key}".encode()).hexdigest()[:32]

    def _write(self, path: Path, content: Iterable[bytes]) -> None:
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as partial:
            partial.writelines(content)
        Path(partial.name).replace(path)


def _intact_parts(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            length, checksum = _HEAD.unpack(head)
            if length > path.stat().st_size or zlib.crc32(part := file.read(length)) != checksum:
                return
            yield part
