"""Cuts a stream into blocks of whole lines."""

from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.fhir.files import limits
from pipeline.fhir.files.limits import MIB, Damage
from pipeline.fhir.files.members import UNREADABLE, last_line, unreadable

BLOCK_BYTES = 2 * MIB
_SPARE_BYTES = 2**16


class Block(NamedTuple):
    data: memoryview
    """Valid until the next block is read."""
    offset: int
    line: int
    """The number of its first line, counted from 1 at the first block."""
    ends: NDArray[np.intp]
    """Where each line ends in `data`, before its line feed."""


def _positions(flags: NDArray[np.bool_]) -> NDArray[np.intp]:
    """As `nonzero`, in half the time where no two flags are near each other."""
    bits = np.packbits(flags, bitorder="little")
    words = np.concatenate((bits, np.zeros(-len(bits) % 8, np.uint8))).view("<u8")
    positions = (words != 0).nonzero()[0]
    if (np.bitwise_count(words := words[positions]) > 1).any():
        return flags.nonzero()[0]
    return np.asarray(64 * positions + np.bitwise_count(words - 1), np.intp)


class Cutter:
    """Reads every block into the same memory, since fresh pages would cost as much as the parsing."""

    def __init__(self) -> None:
        self._buffer = np.empty(BLOCK_BYTES + _SPARE_BYTES, np.uint8).data
        self._is_end = np.empty(len(self._buffer), np.bool_)

    def blocks(
        self, stream: BufferedIOBase, stored_bytes: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Block]:
        """The lines that begin from `start` and before `stop`: adjoining ranges give each line once."""
        offset, line = start, 1
        try:
            if start:
                stream.seek(start - 1)
                offset += len(stream.readline(limits.MAX_VALUE_BYTES + 1)) - 1
            while stop is None or offset < stop:
                data = self.lines(stream, BLOCK_BYTES if stop is None else stop - offset)
                if not data:
                    return
                ends = self._ends(data)
                if ends[-1] - (ends[-2] + 1 if len(ends) > 1 else 0) > limits.MAX_VALUE_BYTES:
                    raise Damage(limits.TOO_LONG, line + len(ends) - 1)
                if offset + len(data) > limits.max_unpacked_bytes(stored_bytes):
                    raise Damage(limits.TOO_PACKED, line)
                yield Block(data, offset, line, ends)
                offset, line = offset + len(data), line + len(ends)
        except UNREADABLE as error:
            raise unreadable(error, None if start else last_line(stream, offset, line)) from None

    def whole(self, stream: BufferedIOBase, stored_bytes: int) -> bytes:
        parts = []
        for block in self.blocks(stream, stored_bytes):
            if block.offset + len(block.data) > limits.MAX_VALUE_BYTES:
                raise Damage(limits.TOO_LONG, 1)
            parts.append(bytes(block.data))
        return b"".join(parts)

    def lines(self, stream: BufferedIOBase, size: int = BLOCK_BYTES) -> memoryview:
        """Up to a block of bytes, and the rest of the line in which they end."""
        size = stream.readinto(self._buffer[: min(size, BLOCK_BYTES)])
        is_whole = not size or self._buffer[size - 1] == ord("\n")
        rest = b"" if is_whole else stream.readline(limits.MAX_VALUE_BYTES + 1)
        if len(rest) > _SPARE_BYTES:
            return memoryview(b"".join([self._buffer[:size], rest]))
        self._buffer[size : size + len(rest)] = rest
        return self._buffer[: size + len(rest)]

    def _ends(self, data: memoryview) -> NDArray[np.intp]:
        usual = np.frombuffer(data[: len(self._is_end)], np.uint8)  # beyond it lies only one long line
        ends = _positions(np.equal(usual, ord("\n"), out=self._is_end[: len(usual)]))
        last = len(data) - (data[-1] == ord("\n"))
        return ends if len(ends) and ends[-1] == last else np.append(ends, last)
