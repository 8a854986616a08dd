"""Divides files into shards, which can be indexed in any order, by any process, on any machine."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.fhir.files.formats import format_of, head_of
from pipeline.fhir.files.limits import MIB, Damage
from pipeline.fhir.files.members import Member, Opener, entries_of
from pipeline.fhir.files.names import damaged

SHARD_BYTES = 64 * MIB
_MAX_PIECES = 2000
_USUAL_PACKING = 16
_CODE = Path(__file__).parents[1]


class Piece(NamedTuple):
    """A file, or the lines of a large one that begin in a range of bytes."""

    member: Member
    start: int = 0
    stop: int | None = None

    @property
    def weight(self) -> int:
        """About how many bytes it holds, unpacked."""
        return ((self.stop or self.member.size) - self.start) * (
            _USUAL_PACKING if self.member.seems_packed else 1
        )


class Shelves(NamedTuple):
    """Where the shards' indexes go."""

    lasting: Path
    """For what says only where resources lie. It serves every run for as long as the files are unchanged."""
    passing: Path
    """For whatever holds a part of a resource, also of a patient outside the study. It goes after the last read."""


class Shard(NamedTuple):
    pieces: tuple[Piece, ...]
    name: str
    """It changes when one of the files does."""
    shelves: Shelves

    @property
    def weight(self) -> int:
        return sum(piece.weight for piece in self.pieces)

    def lasting(self, kind: str) -> Path:
        return self.shelves.lasting / f"{self.name}.{kind}"

    def passing(self, kind: str) -> Path:
        return self.shelves.passing / f"{self.name}.{kind}"


def plan(root: Path, files: Iterable[Member], shelves: Shelves) -> list[Shard]:
    """The same files always give the same shards."""
    groups: list[list[Piece]] = []
    weight = 0
    for file in files:
        try:
            pieces = [piece for member in entries_of(file) for piece in _pieces(member)]
        except Damage as damage:
            raise damaged(root, file, damage) from None
        for piece in pieces:
            weight += piece.weight
            if not groups or weight > SHARD_BYTES or len(groups[-1]) == _MAX_PIECES:
                groups.append([])
                weight = piece.weight
            groups[-1].append(piece)
    return [Shard(tuple(group), _name(root, group), shelves) for group in groups]


def _name(root: Path, pieces: list[Piece]) -> str:
    told = [(str(each.member.path.relative_to(root)), *each.member[1:], *each[1:]) for each in pieces]
    return hashlib.sha256(ascii((_digest(_CODE), told)).encode()).hexdigest()[:32]


@cache
def _digest(code: Path) -> str:
    """Of the code that makes an index. It can change, as by `git pull`, while the version number does not."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(code.rglob("*.py")))).hexdigest()


def _pieces(member: Member) -> Iterator[Piece]:
    if member.size > SHARD_BYTES and member.entry is None and _is_divisible(member):
        for start in range(0, member.size, SHARD_BYTES):
            yield Piece(member, start, min(start + SHARD_BYTES, member.size))
    else:
        yield Piece(member)


def _is_divisible(member: Member) -> bool:
    with Opener() as opener, opener.open(member) as (stream, is_packed):
        return not is_packed and format_of(member, head_of(stream)) == "lines"
