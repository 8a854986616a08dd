"""Shards: groups of files that can be read in any order, by any process, on any machine, each into Parquet files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal.isal_zlib import crc32

from pipeline.disk import edition
from pipeline.fhir.elements import flaws_in, new_file, rows_writer
from pipeline.fhir.files.formats import damaged, format_of, head_of
from pipeline.fhir.files.members import GZIP, MIB, Damage, Member, Opener, damage_if_unreadable, entries_of
from pipeline.fhir.files.needs import Need, Needs
from pipeline.fhir.files.parsing import CONTAINED, PLACE, Contents, Converter, parse_directly
from pipeline.fhir.resources import KINDS
from pipeline.study.base import digest
from pipeline.tables.database import Database

SHARD_BYTES = 64 * MIB
LARGE_FILE_BYTES = 8 * MIB
"""A file of this size is a shard by itself. For a smaller one, a query of its own costs more than converting it."""
NAMED_FOR_A_TYPE = re.compile(rf"({'|'.join(KINDS)})[^a-z]*\.(nd)?json", re.IGNORECASE)
_MAX_MEMBERS = 2000
_ROW_GROUP_BYTES = 32 * MIB
_CODE = Path(__file__).parents[1]


class Shard(NamedTuple):
    name: str
    """It changes when one of the files does."""
    members: tuple[Member, ...]

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def weight(self) -> int:
        return sum(member.weight for member in self.members)


class File(msgspec.Struct, frozen=True):
    """A Parquet file of a shard, with a checksum, since a crash may have left it unwritten."""

    name: str
    """Within the source's `state`."""
    crc: int

    @classmethod
    def of(cls, path: Path) -> "File":
        crc = 0
        with path.open("rb", 0) as file:
            while block := file.read(MIB):
                crc = crc32(block, crc)
        return cls(f"{path.parent.name}/{path.name}", crc)


class Part(msgspec.Struct, frozen=True):
    """A shard's resources of one type."""

    need: Need
    rows: File
    """Those that were needed: `id`, the elements, where each was read, and its `_flaw`."""
    hashes: File
    """Of the id of every one, needed or not, since one that is not may be the later copy of one that is."""
    count: int
    """Of those hashes."""
    has_flaws: bool
    others: File | None = None
    """Hashes of the keys of the patients whose rows were dropped after a run."""

    @property
    def files(self) -> list[File]:
        return [file for file in (self.rows, self.hashes, self.others) if file]


class Summary(msgspec.Struct):
    """What reading a shard gave."""

    extraction: str
    contents: list[Contents]
    """Of each of its files."""
    parts: dict[str, Part]
    """By type of resource."""
    was_converted: bool

    def holds(self, type: str) -> bool:
        return any(type in file.types or type in file.contained_types for file in self.contents)

    @staticmethod
    def load(path: Path) -> "Summary | None":
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode(path.read_bytes(), type=Summary)
        return None

    def save(self, path: Path) -> None:
        """It appears whole, and after the files that it names, so a shard can be read twice at once."""
        (partial := new_file(path.parent, "partial", path.name)).write_bytes(msgspec.msgpack.encode(self))
        partial.replace(path)


Summaries = dict[Shard, Summary]


def plan(root: Path, files: Iterable[Member]) -> list[Shard]:
    """The same files always give the same shards. Files that are named for different types are kept apart."""
    groups: list[list[Member]] = []
    weight, last_type = 0, None
    for file in files:
        try:
            members = entries_of(file)
        except Damage as damage:
            raise damaged(root, file, damage) from None
        for member in members:
            size = SHARD_BYTES + 1 if member.size >= LARGE_FILE_BYTES else member.weight
            type = (
                named[1] if (named := NAMED_FOR_A_TYPE.match(member.name)) and member.entry is None else None
            )
            if (
                not groups
                or weight + size > SHARD_BYTES
                or len(groups[-1]) == _MAX_MEMBERS
                or (type != last_type and member.path.parent == root)
            ):
                groups.append([])
                weight = 0
            groups[-1].append(member)
            weight, last_type = weight + size, type
    return [Shard(_name(root, group), tuple(group)) for group in groups]


def _name(root: Path, members: list[Member]) -> str:
    listing = [(str(member.path.relative_to(root)), *member[1:]) for member in members]
    return digest((edition(_CODE), duckdb.__version__, listing))


def direct_path(shard: Shard) -> Path | None:
    """Where DuckDB may find the shard, if that is one large file whose name SQL can spell."""
    member, *others = shard.members
    if others or member.entry is not None or member.size < LARGE_FILE_BYTES:
        return None
    path = member.path.resolve()
    return path if str(path).isprintable() and "\\" not in str(path) else None


def read_shard(
    database: Database, root: Path, shard: Shard, needs: Needs, folder: Path, extraction: str
) -> Summary:
    member = shard.members[0]
    try:
        if direct_path(shard) and _is_plain_ndjson(member):
            with _Writer(shard, needs, folder) as writer:
                if contents := parse_directly(database, member, needs, writer.add):
                    return Summary(extraction, [contents], writer.parts(), was_converted=False)
        with _Writer(shard, needs, folder) as writer, Opener() as opener:
            converter = Converter(
                database, needs, writer.enter_context(writer.new_file("ndjson").open("r+b")), writer.add
            )
            for member in shard.members:
                converter.add(opener, member)
            converter.flush()
            return Summary(extraction, converter.contents, writer.parts(), was_converted=True)
    except Damage as damage:
        raise damaged(root, member, damage) from None


def _is_plain_ndjson(member: Member) -> bool:
    with damage_if_unreadable(), member.path.open("rb") as stream:
        head = head_of(stream)
    return not head.startswith(GZIP) and format_of(member, head) == "lines"


class _Writer(ExitStack):
    """Writes the parts of one shard. Whatever has not become a part is deleted when the block ends."""

    def __init__(self, shard: Shard, needs: Needs, folder: Path) -> None:
        super().__init__()
        self._shard, self._needs, self._folder = shard, needs, folder
        self._waiting = defaultdict[str, list[tuple[pa.Table, pa.Table]]](list)
        self._writers: dict[str, list[pq.ParquetWriter]] = {}
        self._counts, self._flawed, self._unused = Counter[str](), set[str](), set[Path]()
        self.callback(self._delete_unused)

    def new_file(self, suffix: str = "parquet") -> Path:
        self._unused.add(path := new_file(self._folder, suffix, f"{self._shard.name}."))
        return path

    def add(self, rows: pa.Table) -> None:
        types = rows["resourceType"].unique().to_pylist()
        for type in self._needs.keys() & types:
            need, waiting = self._needs[type], self._waiting[type]
            of_type = rows.select(["id", *sorted(need.columns), *PLACE.names, "_hash"])
            if len(types) > 1:
                of_type = of_type.filter(pc.equal(rows["resourceType"], type))
            hashes = of_type.select(["_hash"]).filter(pc.not_equal(of_type["_role"], CONTAINED))
            waiting.append((need.kept(of_type).drop_columns("_hash"), hashes))
            if sum(table.get_total_buffer_size() for pair in waiting for table in pair) > _ROW_GROUP_BYTES:
                self._write(type)

    def parts(self) -> dict[str, Part]:
        for type in list(self._waiting):
            self._write(type)
        parts = {}
        for type, writers in self._writers.items():
            for writer in writers:
                writer.close()
                self._unused.remove(writer.where)
            rows, hashes = (File.of(writer.where) for writer in writers)
            parts[type] = Part(self._needs[type], rows, hashes, self._counts[type], type in self._flawed)
        return parts

    def _write(self, type: str) -> None:
        rows, hashes = map(pa.concat_tables, zip(*self._waiting.pop(type), strict=True))
        rows = rows.append_column("_flaw", flaws_in(rows, sorted(self._needs[type].columns)))
        if rows["_flaw"].null_count < len(rows):
            self._flawed.add(type)
        if type not in self._writers:
            writers = (rows_writer(self.new_file(), table.schema) for table in (rows, hashes))
            self._writers[type] = list(map(self.enter_context, writers))
        for writer, table in zip(self._writers[type], (rows, hashes), strict=True):
            writer.write(table)
        self._counts[type] += len(hashes)

    def _delete_unused(self) -> None:
        for path in self._unused:
            path.unlink()
