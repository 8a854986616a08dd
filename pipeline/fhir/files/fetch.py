"""Reads the resources that some rows of one shard point to."""

import os
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from itertools import accumulate, islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from pipeline.fhir.files.blocks import Cutter
from pipeline.fhir.files.checksums import checksums
from pipeline.fhir.files.limits import CHANGED, MAX_NESTING, TOO_DEEP, Damage
from pipeline.fhir.files.members import Opener, damage_if_unreadable
from pipeline.fhir.files.rows import Rows
from pipeline.fhir.files.shards import Shard
from pipeline.fhir.matching import Criteria, Elements, elements_of, matcher
from pipeline.fhir.source import DIGESTED_AT_ONCE, Resource

_BATCH = 500
_BYTES_WORTH_A_JUMP = 1500
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Task(NamedTuple):
    shard: Shard
    origins: list[tuple[str, int]]
    """Of each piece, its file and how many lines of that come before it."""
    rows: Rows
    is_contested: NDArray[np.bool_]
    """Whether each row's resource may have another copy."""


class Fetched(NamedTuple):
    copies: list[tuple[Resource, bool]]
    """With whether each meets the request."""
    confirmed: int = 0
    """How many rows led to the resource that the scan had seen there."""
    digested: Sequence[Any] = ()
    damage: tuple[int, Damage] | None = None
    """With the number of its piece."""


@dataclass
class Fetcher:
    """Gives the resources that meet the criteria, and those that may be another copy of one that does."""

    criteria: Criteria
    pickled_digest: bytes | None
    """For the resources that have no other copy. Its code takes long to load, so the first few go without it."""
    few: int
    """How many more that is."""

    @cached_property
    def _digest(self) -> Any:
        return pickle.loads(self.pickled_digest or b"")

    @cached_property
    def _matches(self) -> Callable[[Elements], bool]:
        return matcher(self.criteria)

    def __call__(self, task: Task) -> Fetched:
        copies, alone, digested = list[tuple[Resource, bool]](), list[Resource](), []
        confirmed, done = 0, 0
        try:
            for texts in _texts(task.shard, task.rows):
                own, elements = (
                    slice(done, done + len(texts)),
                    [elements_of(text, self.criteria.request.type) for text in texts],
                )
                ids, is_match = [str(each.id) for each in elements], list(map(self._matches, elements))
                (file, before), lines = (
                    task.origins[task.rows["piece"][done]],
                    task.rows["line"][own].tolist(),
                )
                for n in _with_many_brackets(texts):
                    if is_match[n] and _is_too_deep(texts[n]):
                        raise Damage(TOO_DEEP, lines[n])
                for id, text, line, matches, is_contested in zip(
                    ids, texts, lines, is_match, task.is_contested[own].tolist(), strict=True
                ):
                    if is_contested:
                        copies.append((Resource(id, text, f"{file}, line {before + line}"), matches))
                    elif matches:
                        alone.append(Resource(id, text, f"{file}, line {before + line}"))
                confirmed, done = confirmed + int((checksums(ids) == task.rows["id"][own]).sum()), own.stop
                self.few -= sum(is_match)
                is_due = len(alone) >= DIGESTED_AT_ONCE or done == len(task.rows)
                if is_due and self.pickled_digest and self.few < 0:
                    digested.append(self._digest(alone))
                    alone = []
        except (RecursionError, msgspec.DecodeError, Damage) as error:
            reason = TOO_DEEP if isinstance(error, RecursionError) else CHANGED
            damage = error if isinstance(error, Damage) else Damage(reason)
            return Fetched([], damage=(int(task.rows["piece"][min(done, len(task.rows) - 1)]), damage))
        return Fetched(copies + [(each, True) for each in alone], confirmed, digested)


def in_reading_order(rows: Rows) -> Rows:
    """Each piece's rows together, so that a packed file is unpacked once."""
    return rows[np.lexsort((rows["is_copied"], rows["piece"]))]


def _texts(shard: Shard, rows: Rows) -> Iterator[list[bytes]]:
    """In batches, each from one piece."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows["piece"].astype(int) * 2 + rows["is_copied"])) + 1)
    with Opener() as opener:
        for run in runs:
            places = list(zip(run["offset"].tolist(), run["length"].tolist(), strict=True))
            batches = [places[start : start + _BATCH] for start in range(0, len(places), _BATCH)]
            if run["is_copied"][0]:
                with shard.passing("copies").open("rb") as copies:
                    yield from (_by_jumping(copies.fileno(), batch) for batch in batches)
                continue
            with (
                opener.open(shard.pieces[run["piece"][0]].member) as (stream, is_packed),
                damage_if_unreadable(),
            ):
                unpacked = _by_unpacking(stream, places)
                for batch in batches:
                    yield (
                        list(islice(unpacked, len(batch)))
                        if is_packed
                        else _by_jumping(stream.fileno(), batch)
                    )


def _by_jumping(descriptor: int, places: list[tuple[int, int]]) -> list[bytes]:
    start, stop = places[0][0], sum(places[-1])
    if stop - start > _BYTES_WORTH_A_JUMP * len(places):
        return [os.pread(descriptor, length, offset) for offset, length in places]
    data = os.pread(descriptor, stop - start, start)
    return [data[offset - start : offset - start + length] for offset, length in places]


def _by_unpacking(stream: BufferedIOBase, places: list[tuple[int, int]]) -> Iterator[bytes]:
    cutter, data, start, stop = Cutter(), memoryview(b""), 0, 0
    for offset, length in places:
        while offset >= stop:
            if not (data := cutter.lines(stream)):
                raise EOFError
            start, stop = stop, stop + len(data)
        yield data[offset - start : offset - start + length].tobytes()


def _with_many_brackets(texts: list[bytes]) -> list[int]:
    opening = np.flatnonzero(np.frombuffer(b"".join(texts), np.uint8) | 0x20 == ord("{"))  # and so "[" too
    counts = np.diff(opening.searchsorted(np.cumsum([0, *map(len, texts)])))
    return [*np.flatnonzero(counts > MAX_NESTING)]


def _is_too_deep(json: bytes) -> bool:
    brackets = _STRING.sub(b"", json).translate(None, _ALL_BUT_BRACKETS)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)) > MAX_NESTING
