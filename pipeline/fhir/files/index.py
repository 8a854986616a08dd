"""The index of all shards: what the files hold, and which rows a request needs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import groupby, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import CohortError
from pipeline.fhir.files.checksums import Sieve, checksums
from pipeline.fhir.files.limits import NO_TYPE, Damage
from pipeline.fhir.files.manifests import shortfall
from pipeline.fhir.files.members import Member
from pipeline.fhir.files.names import damaged
from pipeline.fhir.files.pages import MISSING_PAGE, first_with_missing_successor
from pipeline.fhir.files.rows import ANY_PATIENT, TYPES, Rows
from pipeline.fhir.files.scan import Summary, Tally, stored_rows
from pipeline.fhir.files.shards import Shard
from pipeline.fhir.matching import Tokens
from pipeline.fhir.references import is_identifier
from pipeline.fhir.source import Request, ResourceType
from pipeline.study.codes import CodeSet

_NAMED_FOR_A_TYPE = re.compile(rf"({'|'.join(TYPES)})[^a-z]*\.(nd)?json", re.IGNORECASE)


class _Scanned(NamedTuple):
    member: Member
    lines_before: int
    tally: Tally


def _filled(found: Iterable[tuple[int, Rows]]) -> dict[int, Rows]:
    return {number: rows for number, rows in found if len(rows)}


def _has_code(codes: CodeSet | None, tokens: Tokens) -> bool:
    return codes is None or not tokens or any(starmap(codes.matches, tokens))


def _with_copies(rows: Rows, chosen: NDArray[np.uint32], ids: Sieve) -> Rows:
    is_other = np.ones(len(rows), bool)
    is_other[chosen] = False
    is_other[is_other] = ~ids.holds(rows["id"][is_other])
    return rows.take(np.flatnonzero(~is_other))


class Index:
    def __init__(self, root: Path, shards: list[Shard], summaries: Iterable[Summary]) -> None:
        """Raises at the first damaged file, without waiting for the summaries of later shards."""
        self._root, self.shards = root, shards
        self._summaries: list[Summary] = []
        self._pieces: list[list[_Scanned]] = []
        files = groupby(self._gather(summaries), lambda piece: piece.member)
        is_fhir = [self._is_fhir(member, list(pieces)) for member, pieces in files]
        if not any(is_fhir):
            raise CohortError(
                f"{root} holds no FHIR resources. Give NDJSON or Bundles in JSON, or a folder or zip of them."
            )
        self.passed_over = is_fhir.count(False)
        pieces = [piece for shard in self._pieces for piece in shard]
        self.withheld = tuple(each for piece in pieces for each in piece.tally.withheld)
        self.contained = [each for piece in pieces for each in piece.tally.contained]
        self._require_listed_files(pieces)
        pages = [(piece, page) for piece in pieces for page in piece.tally.pages]
        if (first := first_with_missing_successor([page for _, page in pages])) is not None:
            raise self._error(pages[first][0], MISSING_PAGE, pages[first][1].line)

    def count(self, type: ResourceType) -> int:
        return sum(each.rows.get(TYPES[type], 0) for each in self._summaries)

    def _rows(self, type: ResourceType) -> Iterator[tuple[int, Rows]]:
        """The rows of one type, with the number of their shard. Only one shard's are in memory at a time."""
        for number, counts in enumerate(each.rows for each in self._summaries):
            if TYPES[type] in counts:
                rows = stored_rows(self.shards[number])
                if len(rows) != sum(counts.values()):
                    raise CohortError("The index of the files is damaged. Run again from the start.")
                yield number, rows if len(counts) == 1 else rows[rows["type"] == TYPES[type]]

    def candidates(self, request: Request) -> dict[int, Rows]:
        """By shard, the rows that may meet the request, and every other copy of those resources."""
        if request.keys is not None and not any(map(is_identifier, request.keys)):
            wanted = Sieve(checksums(request.keys))
            return _filled(
                (number, rows[wanted.holds(rows["id"])]) for number, rows in self._rows(request.type)
            )
        patients = None if request.patients is None else Sieve(checksums(request.patients | {ANY_PATIENT}))
        has_code = cache(partial(_has_code, request.codes))
        chosen, ids = {}, [np.empty(0, np.uint32)]
        for number, rows in self._rows(request.type):
            own = np.flatnonzero(patients.holds(rows["patient"])) if patients else np.arange(len(rows))
            if not all(wanted_codes := list(map(has_code, self._summaries[number].codes))):
                own = own[np.array(wanted_codes)[rows["code"][own]]]
            chosen[number] = own.astype(np.uint32)
            ids.append(rows["id"][own])
        found = Sieve(np.concatenate(ids))
        return _filled(
            (number, _with_copies(rows, chosen[number], found)) for number, rows in self._rows(request.type)
        )

    def sample(self, type: ResourceType, size: int) -> dict[int, Rows]:
        """Twice `size` rows or so. Checksums are spread evenly, and the copies of a resource share one."""
        bound = min(2**32, 2**32 * (2 * size + 20) // max(self.count(type), 1))
        return _filled((number, rows[rows["id"] < bound]) for number, rows in self._rows(type))

    def origins(self, shard: int) -> list[tuple[str, int]]:
        """Of each piece, its file and how many lines of that come before it."""
        return [(each.member.location, each.lines_before) for each in self._pieces[shard]]

    def error(self, shard: int, piece: int, damage: Damage) -> CohortError:
        return self._error(self._pieces[shard][piece], damage.reason, damage.line)

    def _gather(self, summaries: Iterable[Summary]) -> Iterator[_Scanned]:
        lines = 0
        for shard, summary in zip(self.shards, summaries, strict=True):
            self._summaries.append(summary)
            self._pieces.append([])
            for piece, tally in zip(shard.pieces, summary.tallies, strict=False):
                scanned = _Scanned(piece.member, lines if piece.start else 0, tally)
                if tally.damage:
                    raise self._error(scanned, *tally.damage)
                lines = scanned.lines_before + tally.lines
                self._pieces[-1].append(scanned)
                yield scanned

    def _require_listed_files(self, pieces: list[_Scanned]) -> None:
        held = defaultdict[Member, Counter[str]](Counter)
        for piece in pieces:
            held[piece.member].update(piece.tally.types)
        listed = (each for piece in pieces for each in piece.tally.listed)
        if lacking := shortfall(listed, [(member.name, types) for member, types in held.items()], TYPES):
            raise CohortError(
                f"The export in {self._root} is not whole: its manifest lists {lacking}. Download the export "
                "again. If its files were joined or filtered on purpose, move the manifest out of the source."
            )

    def _is_fhir(self, member: Member, pieces: list[_Scanned]) -> bool:
        """JSON with no resource at all is a log or a manifest. Among resources, it is a damaged one."""
        is_fhir = any(piece.tally.resources for piece in pieces)
        for piece in pieces:
            if piece.tally.first_foreign_line and (is_fhir or _NAMED_FOR_A_TYPE.match(member.name)):
                raise self._error(piece, NO_TYPE, piece.tally.first_foreign_line)
        return is_fhir

    def _error(self, piece: _Scanned, reason: str, line: int | None) -> CohortError:
        return damaged(self._root, piece.member, Damage(reason, line and piece.lines_before + line))
