"""Picks the rows that meet a request out of the shards' Parquet files, with one copy of each resource."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.errors import CohortError
from pipeline.fhir import matching
from pipeline.fhir.elements import (
    WHOLE,
    Elements,
    patients_in,
    private_errors,
    selected,
    stored,
    with_patients,
)
from pipeline.fhir.files.formats import damaged
from pipeline.fhir.files.members import Damage, Member
from pipeline.fhir.files.needs import Need
from pipeline.fhir.files.parsing import CONTAINED, ORDINARY, blank_lines
from pipeline.fhir.files.shards import Shard, Summaries
from pipeline.fhir.matching import patient_keys
from pipeline.fhir.references import is_identifier
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import Request, Resource
from pipeline.study.dates import parse_moment
from pipeline.tables.database import Database, Row, literal, parquet, quoted

_URN_REFERENCE = re.compile(rb'"reference":"urn:')
_ROWS_A_PART = 2**40
_ROWS_IN_PYTHON = 5000
_HASHES_IN_MEMORY = 2**25
_UNDATED = datetime.min.replace(tzinfo=UTC)


class _Meta(msgspec.Struct):
    lastUpdated: str | None = None
    versionId: Any = None


_meta = msgspec.json.Decoder(_Meta).decode


class Copy(NamedTuple):
    id: str
    json: bytes
    """Of the elements that are read."""
    meta: bytes
    subject: bytes
    is_match: bool
    """It meets the request."""
    row: int
    """Its number among all the rows of its type."""


def latest(copies: list[Copy], origins: Callable[[list[Copy]], list[str]]) -> list[Copy]:
    """By `meta.lastUpdated`, then `versionId`. Those that tie and differ are in the order of their content."""
    if all(copy.json == copies[0].json for copy in copies):
        return copies[:1]
    versions = [_version(copy) for copy in copies]
    if None in versions:
        raise CohortError(
            "A resource has several copies, and the meta.lastUpdated of one is no date, so the latest "
            "cannot be told. Correct it, or export each resource once.",
            private=origins([copies[versions.index(None)]]),
        )
    newest = max(filter(None, versions))
    tied = {_content(copy): copy for copy, version in zip(copies, versions, strict=True) if version == newest}
    # A `urn:` means something only inside its Bundle. A copy from outside it says nothing of whose it is.
    tied = {
        content: copy for content, copy in tied.items() if not _URN_REFERENCE.search(copy.subject)
    } or tied
    subjects = {key for copy in tied.values() for key in patient_keys(copy.subject)}
    if sum(not is_identifier(key) for key in subjects) > 1:
        raise CohortError(
            "Resources of different patients have the same type and id, and no meta.lastUpdated shows that "
            "one replaced the other. Export them with ids that are unique across all the files.",
            private=origins([*tied.values()]),
        )
    return [tied[content] for content in sorted(tied, reverse=True)]


def _version(copy: Copy) -> tuple[datetime, int, str] | None:
    try:
        meta = _meta(copy.meta)
        updated = parse_moment(meta.lastUpdated, UTC).instant if meta.lastUpdated else _UNDATED
    except (ValueError, RecursionError):
        return None
    number = str(meta.versionId).lstrip("0") if str(meta.versionId).isdecimal() else ""
    return updated, len(number), number


def _content(copy: Copy) -> bytes:
    """The same for any order of keys."""
    try:
        return msgspec.json.encode(msgspec.json.decode(copy.json), order="sorted")
    except (ValueError, RecursionError):
        return copy.json


class Selection:
    """Its queries read only Parquet files, so they can be run on any connection."""

    def __init__(
        self, database: Database, root: Path, request: Request, need: Need, folder: Path, summaries: Summaries
    ) -> None:
        """`folder` takes the files of its own. It lies in the source's `state`."""
        self._database, self._root, self._request, self._folder = database, root, request, folder
        self._shards, self._summaries = list(summaries), summaries
        self._parts = [summary.parts[request.type] for summary in summaries.values()]
        self._columns, self._patient = sorted(need.columns), KINDS[request.type].patient
        self._json, self._blank_lines = _as_json(request.type, self._columns), cache(blank_lines)
        self._hash_files = [folder.parent / part.hashes.name for part in self._parts]
        self._all = f"""(
            SELECT id, {", ".join(map(quoted, self._columns))}, _member, _line, _role, _flaw,
                file_index::BIGINT AS _part, _part * {_ROWS_A_PART} + file_row_number AS _row
            FROM {parquet(*(folder.parent / part.rows.name for part in self._parts))})"""
        self._candidates = self._meeting_criteria(need)
        self._current = f"(FROM {self._candidates} WHERE _role = {ORDINARY})"
        """For a FROM clause: the answer, from which `choose_copies` takes the copies that were replaced."""
        self.duplicates, self.has_ties = 0, False

    def repeated_ids(self) -> str | None:
        """For a FROM clause: the hashes of the wanted ids that the files hold more than once, if there are any."""
        if self._has_no_id_twice():
            return None
        repeated = self._database.arrow(f"""
            SELECT _hash FROM {parquet(*self._hash_files)} WHERE _hash IN (SELECT hash(id) FROM {self._current})
            GROUP BY _hash HAVING count(*) > 1""")
        return stored(repeated, self._folder) if len(repeated) else None

    def shards_lacking_copies(self, repeated: str) -> list[Shard]:
        """Those that did not keep their copy of one of these resources."""
        numbers = self._database.values(f"""
            SELECT _part FROM (
                SELECT file_index::BIGINT AS _part, _hash, 1 AS dropped FROM {parquet(*self._hash_files)}
                UNION ALL SELECT _part, hash(id), -1 FROM {self._all} WHERE _role <> {CONTAINED})
            WHERE _hash IN (FROM {repeated}) GROUP BY _part HAVING sum(dropped) > 0""")
        return [self._shards[number] for number in sorted(numbers)]

    def choose_copies(self, repeated: str) -> None:
        """Of each resource only the latest copy stays, and only if that copy meets the request."""
        rows = f"{self._all} WHERE hash(id) IN (FROM {repeated}) AND _role <> {CONTAINED} ORDER BY id, _row"
        losers = array("q")
        for _, group in groupby(map(self._copy, self._rows(rows)), attrgetter("id")):
            copies, winner = list(group), None
            if any(copy.is_match for copy in copies):
                winner, *tied = latest(copies, self._origins_of_copies)
                self.duplicates += len(copies) - 1 if winner.is_match else 0
                self.has_ties |= bool(tied)
            losers.extend(copy.row for copy in copies if copy is not winner)
        gone = stored(pa.table({"_row": pa.array(losers, pa.int64())}), self._folder)
        self._current = f"(FROM {self._current} ANTI JOIN {gone} USING (_row))"

    def require_readable(self) -> None:
        if any(part.has_flaws for part in self._parts):
            for row in self._rows(f"{self._current} WHERE _flaw IS NOT NULL ORDER BY _row"):
                if self._is_match(row):
                    member, line = self._place(row)
                    raise damaged(self._root, member, Damage(row["_flaw"], line))

    def count_contained(self) -> int:
        return sum(map(self._is_match, self._rows(f"{self._candidates} WHERE _role = {CONTAINED}")))

    def elements(self) -> Elements:
        return Elements(selected(self._current, self._request), self._origins, self._resources)

    def _has_no_id_twice(self) -> bool:
        """False also for too many to sort in memory, which takes a tenth of the time of grouping them in SQL."""
        if sum(part.count for part in self._parts) > _HASHES_IN_MEMORY:
            return False
        tables = (pq.ParquetFile(path).read(use_threads=False) for path in self._hash_files)
        hashes = np.concatenate([table["_hash"].to_numpy() for table in tables])
        hashes.sort()
        return not (hashes[1:] == hashes[:-1]).any()

    def _meeting_criteria(self, need: Need) -> str:
        """All but codes and windows, which the caller judges for every row anyway."""
        request, conditions = self._request, [f"hash(id) <= {need.last_hash}" if need.share < 1 else "true"]
        patients = patients_in(self._database, self._all, request.type, request.patients)
        if request.patients is not None:
            patients = patients.filter(pc.is_in(patients["patient_key"], _texts(request.patients)))
        if (classes := request.classes) is not None:
            conditions.append(self._passing("class", lambda text: matching.has_class(text, classes)))
        if (linked := request.linked_to) is not None:
            conditions.append(
                self._passing("link", lambda text: not linked.isdisjoint(matching.linked_keys(text)))
            )
        if (keys := request.keys) is not None:
            has_key = self._among("id", keys)
            if any(map(is_identifier, keys)):
                has_key += " OR " + self._passing(
                    "identifier", lambda text: not keys.isdisjoint(matching.own_keys(text))
                )
            conditions.append(f"({has_key})")
        rows = with_patients(self._all, request.type, stored(patients, self._folder))
        return f"(FROM {rows} WHERE {' AND '.join(conditions)})"

    def _passing(self, column: str, test: Callable[[bytes], bool]) -> str:
        """A condition for a Python rule, which is asked once about each distinct value."""
        batches = self._database.batches(f"SELECT DISTINCT {quoted(column)} FROM {self._all}")
        texts = (text for batch in batches for text in batch.column(0).drop_null().to_pylist())
        return self._among(column, [text for text in texts if test(text.encode())])

    def _among(self, column: str, texts: Collection[str]) -> str:
        return f"{quoted(column)} IN (FROM {stored(pa.table({'text': _texts(texts)}), self._folder)})"

    def _rows(self, source: str, columns: str = "*") -> Iterator[Row]:
        """Each has the resource too, as `_json`."""
        with private_errors(), self._database.session() as session:
            for batch in session.batches(
                f"SELECT {columns}, {self._json} AS _json FROM {source}", _ROWS_IN_PYTHON
            ):
                yield from batch.to_pylist()

    @cached_property
    def _matches(self) -> Callable[[matching.Searched], bool]:
        return matching.matcher(self._request)

    def _is_match(self, row: Row) -> bool:
        return self._matches(matching.elements_in(row, self._patient))

    def _copy(self, row: Row) -> Copy:
        meta, subject = ((row.get(name or "") or "{}").encode() for name in ("meta", self._patient))
        is_match = row["_role"] == ORDINARY and self._is_match(row)
        return Copy(row["id"], row["_json"].encode(), meta, subject, is_match, row["_row"])

    def _resources(self) -> list[Resource]:
        locations = [[member.location for member in shard.members] for shard in self._shards]
        is_exact = self._request.codes is None and self._request.windows is None
        rows = self._rows(f"{self._current} ORDER BY id", "id, _part, _member" if is_exact else "*")
        return [
            Resource(row["id"], row["_json"].encode(), locations[row["_part"]][row["_member"]])
            for row in rows
            if is_exact or self._is_match(row)
        ]

    def _origins(self, ids: Collection[str]) -> dict[str, str]:
        return {
            row["id"]: self._origin(row)
            for row in self._rows(f"{self._current} WHERE {self._among('id', ids)}")
        }

    def _origins_of_copies(self, copies: list[Copy]) -> list[str]:
        rows = self._rows(f"{self._all} WHERE _row IN {[copy.row for copy in copies]}")
        return [f"{row['id']} at {self._origin(row)}" for row in rows]

    def _origin(self, row: Row) -> str:
        member, line = self._place(row)
        return f"{member.location}, line {line}"

    def _place(self, row: Row) -> tuple[Member, int]:
        shard = self._shards[row["_part"]]
        member, line = shard.members[row["_member"]], row["_line"]
        if self._summaries[shard].was_converted:
            return member, line
        try:
            blank = self._blank_lines(member)
        except Damage as damage:
            raise damaged(self._root, member, damage) from None
        return member, line + bisect_right(range(len(blank)), line, key=lambda before: blank[before] - before)


def _as_json(type: str, columns: Collection[str]) -> str:
    """As SQL: the resource, with the elements of these columns."""
    if WHOLE in columns:
        return quoted(WHOLE)
    start = literal(f'{{"resourceType":"{type}","id":')
    elements = (literal(f',"{name}":') + f" || {quoted(name)}" for name in columns)
    return f"concat({start}, to_json(id), {', '.join(elements)}, '}}')"


def _texts(texts: Collection[str]) -> pa.Array:
    return pa.array(list(texts), pa.string())
