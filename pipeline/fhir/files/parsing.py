"""From files to rows of elements.

A large file of plain NDJSON goes straight to DuckDB. Every other file, and any that DuckDB refuses or that turns out
to hold more than ordinary resources, is first checked and converted to plain NDJSON here. So it is always the converter
that says what is wrong with a file: DuckDB's errors quote the data, and misnumber lines.
"""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import IO

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.fhir.elements import USUAL_LINE_BYTES, as_line, parsed
from pipeline.fhir.files.bundles import Parsed, is_type_name, resources_in
from pipeline.fhir.files.completeness import Listed, Page, listed_in
from pipeline.fhir.files.formats import HEAD_BYTES, format_of, head_of
from pipeline.fhir.files.members import (
    MIB,
    Damage,
    Member,
    Opener,
    blocks_of,
    damage_if_unreadable,
    require_unchanged,
    whole,
)
from pipeline.fhir.files.needs import Needs
from pipeline.fhir.matching import contained_in
from pipeline.fhir.outcomes import fewest_warnings, read_outcome
from pipeline.fhir.source import CONTAINERS
from pipeline.tables.database import Database, literal

ORDINARY, DELETION, CONTAINED = range(3)
"""The roles of rows: a resource, the deletion of one, and a resource inside another."""
PLACE = pa.schema({"_member": pa.int64(), "_line": pa.int64(), "_role": pa.int64()})
"""Where a row was read: the number of its file in the shard, its line, and its role."""
CONVERTED_BYTES = 16 * MIB
"""How much is converted before DuckDB reads it."""
_ROWS_AT_ONCE = 2**14
"""Of wide rows of text. A batch that stays in the processor's cache costs a third less."""
_TYPE = re.compile(rb'"resourceType"\s*:\s*"(\w+)"')
Receiver = Callable[[pa.Table], None]
"""It is given `resourceType`, `id`, the id's `_hash`, the elements that are needed and the columns of `PLACE`."""


class Contents(msgspec.Struct):
    """What one file held."""

    types: dict[str, int] = {}
    """How many resources there are of each type."""
    contained_types: set[str] = set()
    first_foreign_line: int | None = None
    """Of JSON that is no resource."""
    pages: list[Page] = []
    withheld: tuple[str, ...] = ()
    """What its OperationOutcomes say was left out."""
    notes: set[str] = set()
    listed: list[Listed] = []
    """The files that it lists, if it is an export's manifest."""

    def count(self, type: str, number: int = 1) -> None:
        self.types[type] = self.types.get(type, 0) + number


class _Contained(msgspec.Struct, gc=False):
    resourceType: str = ""


class _Head(msgspec.Struct, gc=False):
    resourceType: str
    id: str
    contained: list[_Contained] | None = None


_head = msgspec.json.Decoder(_Head).decode


def parse_directly(database: Database, member: Member, needs: Needs, receive: Receiver) -> Contents | None:
    """None if the file must be converted after all. `_line` passes over blank lines, as DuckDB does."""
    with damage_if_unreadable(), member.path.open("rb") as file:
        expected = needs.keys() & {name.decode() for name in _TYPE.findall(file.read(HEAD_BYTES))}
    rows = parsed(
        database, member.path.resolve(), {"contained", *_columns(needs, expected)}, USUAL_LINE_BYTES
    )
    container = literal(f'"resourceType":"({"|".join(CONTAINERS)})"')
    query = f"""
        SELECT *, hash(id) AS _hash, coalesce(id, '') = '' OR regexp_matches(contained, {container}) AS _is_unusual
        FROM ({rows})"""
    contents, line = Contents(), 1
    with suppress(duckdb.Error, OSError), database.session() as session:
        for batch in session.batches(query, _ROWS_AT_ONCE):
            types = {
                row["values"]: row["counts"] for row in pc.value_counts(batch["resourceType"]).to_pylist()
            }
            if (
                not _are_ordinary(types)
                or pc.any(batch["_is_unusual"]).as_py()
                or (needs.keys() & types) - expected
            ):
                return None
            for type, number in types.items():
                contents.count(type, number)
            receive(_placed(batch, _places(0, line, len(batch))))
            line += len(batch)
        require_unchanged(member)
        return contents
    return None


class Converter:
    """Checks every byte of some files, and passes the resources that are needed on to DuckDB."""

    def __init__(self, database: Database, needs: Needs, scratch: IO[bytes], receive: Receiver) -> None:
        self._database, self._needs, self._scratch, self._receive = database, needs, scratch, receive
        self.contents: list[Contents] = []
        self._places, self._types, self._longest = list[np.ndarray](), set[str](), 0

    def add(self, opener: Opener, member: Member) -> None:
        self.contents.append(Contents())
        with opener.open(member) as stream:
            form = format_of(member, head_of(stream))
            if form == "document":
                self._add_resources(resources_in(whole(stream, member), 1))
            elif form == "lines":
                for first, lines in blocks_of(stream, member):
                    if not self._add_if_ordinary(first, lines):
                        for number, line in enumerate(lines, first):
                            self._add_resources(resources_in(line, number) if line.strip() else ())

    def flush(self) -> None:
        if not self._places:
            return
        try:
            rows = self._parsed()
        except duckdb.InvalidInputException:  # ordinary lines were passed on as they were
            self._scratch.seek(0)
            lines = [as_line(line) for line in self._scratch]
            self._scratch.seek(0)
            self._write(lines)
            rows = self._parsed()
        self._receive(_placed(rows, np.concatenate(self._places)))
        self._places, self._types, self._longest = [], set(), 0
        self._scratch.seek(0)

    def _write(self, lines: list[bytes]) -> None:
        self._scratch.write(b"\n".join([*lines, b""]))
        self._longest = max(self._longest, max(map(len, lines)) + 1)

    def _parsed(self) -> pa.Table:
        self._scratch.truncate()
        columns = _columns(self._needs, self._types)
        rows = parsed(self._database, Path(self._scratch.name), columns, self._longest)
        return self._database.arrow(f"SELECT *, hash(id) AS _hash FROM ({rows})")

    def _add_if_ordinary(self, first: int, lines: list[bytes]) -> bool:
        """This is where the time goes, so no Python function is called for each line."""
        try:
            heads = list(map(_head, lines))
        except (ValueError, RecursionError):
            return False
        types = Counter(map(attrgetter("resourceType"), heads))
        inside = {
            inner.resourceType for held in filter(None, map(attrgetter("contained"), heads)) for inner in held
        }
        if not (_are_ordinary(types) and all(map(attrgetter("id"), heads)) and inside.isdisjoint(CONTAINERS)):
            return False
        for type, number in types.items():
            self.contents[-1].count(type, number)
        if needed := self._needs.keys() & types:
            self._pass_on(needed, lines, _places(len(self.contents) - 1, first, len(lines)))
        return True

    def _add_resources(self, resources: Iterable[Parsed]) -> None:
        contents = self.contents[-1]
        for resource in resources:
            if resource.type is None:
                contents.listed += listed_in(resource.json)
                contents.first_foreign_line = contents.first_foreign_line or resource.line
                continue
            contents.count(resource.type)
            if resource.page:
                contents.pages.append(resource.page)
            elif resource.type == "OperationOutcome":
                outcome = read_outcome(resource.json)
                if outcome.trouble:
                    reason = f"the server that wrote it {outcome.trouble}, so the export is not whole. Export it again."
                    raise Damage(reason, resource.line)
                contents.withheld = fewest_warnings([*contents.withheld, *outcome.withheld])
                contents.notes.update(outcome.notes)
            self._add_row(
                resource.type, resource.json, resource.line, DELETION if resource.is_deletion else ORDINARY
            )
            for type, json in contained_in(resource.json) if b'"contained"' in resource.json else ():
                contents.contained_types.add(type)
                self._add_row(type, json, resource.line, CONTAINED)

    def _add_row(self, type: str, json: bytes, line: int, role: int) -> None:
        if type in self._needs:
            self._pass_on([type], [as_line(json)], np.array([[len(self.contents) - 1, line, role]]))

    def _pass_on(self, types: Iterable[str], lines: list[bytes], places: np.ndarray) -> None:
        self._types.update(types)
        self._places.append(places)
        self._write(lines)
        if self._scratch.tell() > CONVERTED_BYTES:
            self.flush()


def blank_lines(member: Member) -> list[int]:
    """Those that `parse_directly` did not count."""
    with Opener() as opener, opener.open(member) as stream:
        return [number for number, line in enumerate(stream, 1) if not line.removeprefix(BOM_UTF8).strip()]


def _are_ordinary(types: Collection[str]) -> bool:
    return all(is_type_name(type) and type not in ("Bundle", "OperationOutcome") for type in types)


def _columns(needs: Needs, types: Iterable[str]) -> set[str]:
    return {column for type in types for column in needs[type].columns}


def _places(member: int, first_line: int, count: int) -> np.ndarray:
    return np.column_stack([np.full(count, member), np.arange(count) + first_line, np.full(count, ORDINARY)])


def _placed(rows: pa.Table, places: np.ndarray) -> pa.Table:
    for field, column in zip(PLACE, places.T, strict=True):
        rows = rows.append_column(field, pa.array(column))
    return rows
