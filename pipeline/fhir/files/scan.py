"""Reads every byte of one shard, checks it, and writes the shard's index."""

import mmap
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import IO

import msgspec
import numpy as np
from isal.isal_zlib import crc32

from pipeline.fhir.contained import contained_in
from pipeline.fhir.files.blocks import Block, Cutter
from pipeline.fhir.files.bundles import Found, resources_in
from pipeline.fhir.files.checksums import checksums
from pipeline.fhir.files.formats import format_of, head_of
from pipeline.fhir.files.limits import TOO_DEEP, Damage
from pipeline.fhir.files.manifests import Listed, listed_in
from pipeline.fhir.files.members import Opener
from pipeline.fhir.files.pages import Page
from pipeline.fhir.files.rows import ANY_PATIENT, ROW, TYPES, UNUSED_TYPE, Codes, Rows, plain_rows
from pipeline.fhir.files.shards import Piece, Shard
from pipeline.fhir.matching import Tokens, elements_of, patient_keys
from pipeline.fhir.outcomes import said_in


class Tally(msgspec.Struct):
    """What one piece held. Its lines are numbered from the start of the piece."""

    lines: int = 0
    resources: int = 0
    first_foreign_line: int | None = None
    """Of JSON that is no resource."""
    pages: list[Page] = []
    withheld: list[str] = []
    """The first OperationOutcome that warns of resources left out."""
    contained: list[tuple[str, bytes]] = []
    listed: list[Listed] = []
    """The files that an export's manifest in this piece lists."""
    types: dict[str, int] = {}
    """How many resources there are of each type that is indexed, and how many OperationOutcomes."""
    damage: tuple[str, int | None] | None = None


class Summary(msgspec.Struct):
    tallies: list[Tally]
    """For each piece, up to the first that is damaged."""
    rows: dict[int, int]
    """How many there are of each type."""
    codes: list[Tokens]
    """By their number in the rows."""
    crc: int
    """Of the rows, which a crash may have left unwritten."""


def scanned(shard: Shard) -> Summary | None:
    """The summary of an earlier scan, if that is whole."""
    for path in (shard.lasting("summary"), shard.passing("summary")):
        with suppress(OSError, msgspec.DecodeError):
            summary = msgspec.msgpack.decode(path.read_bytes(), type=Summary)
            if crc32(stored_rows(shard).data) == summary.crc:
                return summary
    return None


def stored_rows(shard: Shard) -> Rows:
    with shard.lasting("rows").open("rb") as file:
        count = os.fstat(file.fileno()).st_size // ROW.itemsize
        return np.frombuffer(
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if count else b"", ROW, count
        )


def scan(shard: Shard) -> Summary:
    """Safe to run twice at once: the summary appears last, and every file appears whole."""
    with (
        Opener() as opener,
        _writing(shard.lasting("rows")) as index,
        _writing(shard.passing("copies")) as copies,
    ):
        scanner = _Scanner(opener, index, copies)
        for piece in shard.pieces:
            if scanner.scan(piece).damage:
                break
        # The addresses in a manifest, like the links of a page, can be signed.
        told = (
            each.damage or each.contained or each.withheld or each.pages or each.listed
            for each in scanner.tallies
        )
        is_passing = copies.tell() or any(told)
    summary = Summary(scanner.tallies, dict(scanner.counts), [*scanner.codes.numbers], scanner.crc)
    with _writing(shard.passing("summary") if is_passing else shard.lasting("summary")) as file:
        file.write(msgspec.msgpack.encode(summary))
    return summary


@contextmanager
def _writing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f"{path.name}.{token_hex(8)}")
    with open(partial, "wb", 2**20, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
    partial.replace(path)


class _Scanner:
    def __init__(self, opener: Opener, index: IO[bytes], copies: IO[bytes]) -> None:
        self._opener, self._index, self._copies = opener, index, copies
        self._cutter = Cutter()
        self.tallies: list[Tally] = []
        self.counts: Counter[int] = Counter()
        self.codes, self.crc = Codes(), 0

    def scan(self, piece: Piece) -> Tally:
        self.tallies.append(tally := Tally())
        try:
            with self._opener.open(piece.member) as (stream, is_packed):
                form = "lines" if piece.stop else format_of(piece.member, head_of(stream))
                if form == "document":
                    self._add_found(resources_in(self._cutter.whole(stream, piece.member.size), 1))
                elif form == "lines":
                    for block in self._cutter.blocks(stream, piece.member.size, piece.start, piece.stop):
                        self._add_block(block, is_packed)
                        tally.lines += len(block.ends)
        except Damage as damage:
            tally.damage = damage.reason, damage.line
        return tally

    def _add_block(self, block: Block, is_packed: bool) -> None:
        rows = plain_rows(block, self.codes)
        if rows is None:
            lines = enumerate(bytes(block.data).split(b"\n"), block.line)
            self._add_found(
                found for line, text in lines if text.strip() for found in resources_in(text, line)
            )
            return
        self.tallies[-1].resources += len(rows)
        if (is_unused := rows["type"] == UNUSED_TYPE).any():
            rows = rows[~is_unused]
        if is_packed:
            self._copy_all_but_observations(block, rows)
        self._add(rows)

    def _copy_all_but_observations(self, block: Block, rows: Rows) -> None:
        """The other types are read several times and are few; Observations are unpacked once more instead."""
        others = rows["type"] != TYPES["Observation"]
        if others.any():
            starts, lengths = rows["offset"][others] - block.offset, rows["length"][others]
            rows["offset"][others] = self._copies.tell() + lengths.cumsum() - lengths
            rows["is_copied"] = others
            spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
            self._copies.write(b"".join([block.data[start:end] for start, end in spans]))

    def _add_found(self, resources: Iterable[Found]) -> None:
        tally, places, ids, patients = self.tallies[-1], [], [], []
        for found in resources:
            if found.type is None:
                tally.listed += listed_in(found.json)
                tally.first_foreign_line = tally.first_foreign_line or found.line
                continue
            tally.resources += 1
            if b'"contained"' in found.json:
                tally.contained += contained_in(found.json)
            if found.page:
                tally.pages.append(found.page)
            elif found.type == "OperationOutcome":
                self._add_outcome(found)
            elif found.type in TYPES:
                place = self._copies.tell(), self._copies.write(found.json), found.line
                places.append((0, 0, *place, 0, 0, TYPES[found.type], True))
                ids.append(found.id)
                patients.append(_patient(found))
        rows = np.array(places, ROW)
        rows["id"], rows["patient"] = checksums(ids), checksums(patients)
        self._add(rows)

    def _add_outcome(self, found: Found) -> None:
        tally, said = self.tallies[-1], said_in(found.json)
        if said.trouble:
            raise Damage(
                f"the server that wrote it {said.trouble}, so the export is not whole. Export it again.",
                found.line,
            )
        tally.withheld = tally.withheld or list(filter(None, [said.withheld]))
        tally.types["OperationOutcome"] = tally.types.get("OperationOutcome", 0) + 1

    def _add(self, rows: Rows) -> None:
        rows["piece"], types = len(self.tallies) - 1, self.tallies[-1].types
        for name, count in zip(TYPES, np.bincount(rows["type"]).tolist(), strict=False):
            if count:
                self.counts[TYPES[name]] += count
                types[name] = types.get(name, 0) + count
        self._index.write(rows.data)
        self.crc = crc32(rows.data, self.crc)


def _patient(found: Found) -> str:
    try:
        keys = patient_keys(elements_of(found.json, str(found.type)).subject)
    except RecursionError:
        raise Damage(TOO_DEEP, found.line) from None
    return ANY_PATIENT if len(keys) > 1 else "".join(keys)
