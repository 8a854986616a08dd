"""The files under a path and inside its zip archives, their bytes once unpacked, and the limits on those."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import NamedTuple, cast

from isal import igzip, isal_zlib

from pipeline.errors import CohortError

MIB = 2**20
MAX_VALUE_BYTES = 512 * MIB
"""Of one line, or of one JSON document that spans lines."""
MAX_NESTED_BUNDLES = 16
MAX_UNPACKED_RATIO = 500
"""FHIR packs 10 to 60 times."""
FREELY_UNPACKED_BYTES = 16 * MIB

COPY_AGAIN = "Export or copy the file again, or move it out of the source."
TOO_LONG = (
    f"one JSON value is over the limit of {MAX_VALUE_BYTES // MIB} MiB. "
    "Export NDJSON with one resource a line, or smaller Bundles."
)
NO_TYPE = f"this JSON is no FHIR resource: it has no valid resourceType at its top. {COPY_AGAIN}"
CHANGED = "it changed while it was being read. Run again once the export has finished."
TOO_PACKED = (
    f"it unpacks to over {MAX_UNPACKED_RATIO} times its size, which is the limit. "
    "If it really is FHIR, unpack it first."
)

BLOCK_BYTES = MIB // 2
GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
_USUAL_PACKING = 16
UNREADABLE = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    cast(type[Exception], isal_zlib.error),
)


class Damage(Exception):
    """Why a file cannot be read, with the remedy. It quotes nothing from the file."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason, line)
        self.reason, self.line = reason, line


class Member(NamedTuple):
    """A file, or one entry of a zip archive."""

    path: Path
    size: int
    """As stored."""
    stamp: tuple[int, int]
    """The size and modification time of `path`."""
    inode: tuple[int, int]
    """Its number and change time, which tell a file that was replaced, or written to and then dated back."""
    entry: int | None = None
    """By position, since an archive can hold one name twice."""
    entry_name: str = ""

    @property
    def name(self) -> str:
        return PurePosixPath(self.entry_name).name or self.path.name

    @property
    def weight(self) -> int:
        """About how many bytes it holds, unpacked."""
        return self.size * (_USUAL_PACKING if self.entry is not None or self.name.endswith(".gz") else 1)

    @property
    def location(self) -> str:
        return str(self.path / self.entry_name.lstrip("/"))


def files_under(root: Path, ignored: Collection[Path] = ()) -> list[Member]:
    """In name order. Links are followed, and what several of them lead to is listed once."""
    if not root.exists():
        raise CohortError(f"The source {root} does not exist. Give a file, a folder or a URL.")
    if not (root.is_dir() or root.is_file()):
        raise CohortError(f"The source {root} is a pipe or a device. Save its content to a file first.")
    seen = {_identity(path.stat()) for path in ignored if path.exists() and not path.samefile(root)}
    try:
        return list(_walk(root, seen))
    except OSError as error:
        raise CohortError(
            f"Part of {root} cannot be read ({error.strerror}). Check its permissions and links.",
            private=[str(error.filename)],
        ) from None


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _walk(path: Path, seen: set[tuple[int, int]]) -> Iterator[Member]:
    status = path.stat()
    if status.st_ino and _identity(status) in seen:
        return
    seen.add(_identity(status))
    if path.is_file():
        yield Member(
            path, status.st_size, (status.st_size, status.st_mtime_ns), (status.st_ino, status.st_ctime_ns)
        )
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not (_is_hidden(child.name) and child.is_dir()):
                yield from _walk(child, seen)


def _is_hidden(folder: str) -> bool:
    """Such folders hold old copies (.snapshot, .git, .Trash), which would bring deleted data back."""
    return folder == "lost+found" or (folder.startswith(".") and folder != "..")


def entries_of(file: Member) -> list[Member]:
    """The entries of a zip archive; of any other file, the file."""
    with damage_if_unreadable():
        with file.path.open("rb") as stream:
            if stream.read(len(ZIP)) != ZIP:
                return [file]
        with zipfile.ZipFile(file.path) as archive:
            return [
                file._replace(
                    size=min(entry.compress_size, file.size), entry=position, entry_name=entry.filename
                )
                for position, entry in enumerate(archive.infolist())
                if not (entry.is_dir() or any(map(_is_hidden, PurePosixPath(entry.filename).parts[:-1])))
            ]


@contextmanager
def damage_if_unreadable(line: int | None = None) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise unreadable(error, line) from None
    except (NotImplementedError, UnicodeDecodeError):
        raise Damage("this kind of zip archive cannot be read. Unpack it first.") from None


def unreadable(error: Exception, line: int | None) -> Damage:
    if isinstance(error, OSError) and error.strerror:
        return Damage(f"it cannot be read ({error.strerror}). Check its permissions and its disk.", line)
    return Damage(f"the compressed data is truncated or corrupt. {COPY_AGAIN}", line)


def blocks_of(stream: BufferedIOBase, member: Member) -> Iterator[tuple[int, list[bytes]]]:
    """The lines without their line feeds, a block at a time, each block with the number of its first line."""
    offset, number = 0, 1
    try:
        while block := stream.read(BLOCK_BYTES):
            lines, rest = block.split(b"\n"), stream.readline(MAX_VALUE_BYTES + 1)
            if last := lines.pop() + rest:
                lines.append(last.removesuffix(b"\n"))
            if len(lines[-1]) > MAX_VALUE_BYTES:
                raise Damage(TOO_LONG, number + len(lines) - 1)
            if offset + len(block) + len(rest) > FREELY_UNPACKED_BYTES + MAX_UNPACKED_RATIO * member.size:
                raise Damage(TOO_PACKED, number)
            yield number, lines
            offset, number = offset + len(block) + len(rest), number + len(lines)
    except UNREADABLE as error:
        raise unreadable(error, last_line(stream, offset, number)) from None


def whole(stream: BufferedIOBase, member: Member) -> bytes:
    """For one JSON document that spans lines."""
    parts, size = [], 0
    for _, lines in blocks_of(stream, member):
        parts.append(b"\n".join(lines))
        if (size := size + len(parts[-1]) + 1) > MAX_VALUE_BYTES:
            raise Damage(TOO_LONG, 1)
    return b"\n".join(parts)


def last_line(stream: BufferedIOBase, offset: int, line: int) -> int:
    """The line at which a damaged stream gives out, from one at `offset` that could still be read."""
    with suppress(*UNREADABLE):
        stream.seek(0)
        stream.seek(offset)
        while text := stream.readline(MIB):
            line += text.endswith(b"\n")
    return line


class Opener(ExitStack):
    """Opens members, and each archive only once, since that reads its whole list of entries."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[Path, zipfile.ZipFile] = {}

    @contextmanager
    def open(self, member: Member) -> Iterator[BufferedIOBase]:
        """The unpacked bytes. They are unpacked here, because DuckDB does not check a gzip file's checksum."""
        with ExitStack() as stack:
            with damage_if_unreadable():
                stream = stack.enter_context(self._stored(member))
                is_gzip = stream.read(len(GZIP)) == GZIP
                stream.seek(0)
            if is_gzip:
                stream = stack.enter_context(igzip.IGzipFile(fileobj=stream, mode="rb"))  # type: ignore[no-untyped-call]
            yield stream
            require_unchanged(member)

    def _stored(self, member: Member) -> BufferedIOBase:
        require_unchanged(member)
        if member.entry is None:
            return member.path.open("rb")
        if member.path not in self._archives:
            self.close()
            self._archives = {member.path: self.enter_context(zipfile.ZipFile(member.path))}
        archive = self._archives[member.path]
        entry = archive.infolist()[member.entry]
        if entry.flag_bits & 1:
            raise Damage("it is encrypted. Unpack the archive first.")
        return cast(BufferedIOBase, archive.open(entry))


def require_unchanged(member: Member) -> None:
    with damage_if_unreadable():
        status = member.path.stat()
    if (status.st_size, status.st_mtime_ns) != member.stamp:
        raise Damage(CHANGED)
