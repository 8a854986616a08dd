"""Checksums of ids and references, made for thousands at a time.

They only narrow a search: whatever they point to is read and compared in full. Python's own hash differs from
process to process, and calling zlib's for each line would add a fifth to the scan.
"""

import hashlib
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

Checksums = NDArray[np.uint32]
_BYTES = 64
_FACTORS = np.frombuffer(hashlib.shake_128().digest(2 * _BYTES), "<u8")
_MASKS = (np.tri(_BYTES + 1, _BYTES, -1, np.uint8) * 255).view("<u8")


def checksums(keys: Collection[str]) -> Checksums:
    """Of what follows each key's last slash or colon, so that `Patient/7` and `7` have the same one."""
    text = "\n".join(keys)
    if text.count("\n") >= len(keys) > 0:
        text = "\n".join(key.replace("\n", " ") for key in keys)
    return of_lines(text.encode()) if keys else np.empty(0, np.uint32)


def of_lines(text: bytes) -> Checksums:
    """Multiply-shift hashing of at most 64 bytes, which is all that an id may have."""
    padded = b"\n%s\n%s" % (text, bytes(_BYTES))
    data = np.frombuffer(padded, np.uint8)
    cuts = ((data == ord("\n")) | (data == ord("/")) | (data == ord(":"))).nonzero()[0]
    last = (data[cuts[1:]] == ord("\n")).nonzero()[0]
    starts = cuts[last] + 1
    lengths = np.minimum(cuts[last + 1] - starts, _BYTES)
    width = max(1, (int(lengths.max()) + 7) // 8)
    from_each_byte = np.ndarray((len(text) + 2,), f"V{8 * width}", padded, strides=(1,))
    words = from_each_byte[starts].view("<u8").reshape(-1, width) & _MASKS[:, :width].take(lengths, axis=0)
    return np.asarray(words.view("<u4") @ _FACTORS[: 2 * width] >> 32, np.uint32)


class Sieve:
    """A set of checksums that tests millions of others in a few nanoseconds each."""

    def __init__(self, members: Checksums) -> None:
        self._members = np.sort(members)
        bits = min(len(members).bit_length() + 7, 27)
        self._maybe, self._shift = np.zeros(2**bits, np.bool_), 32 - bits
        self._maybe[self._members >> self._shift] = True

    def holds(self, values: Checksums) -> NDArray[np.bool_]:
        found = self._maybe.take(values >> self._shift)
        if len(maybe := found.nonzero()[0]):
            nearest = self._members.take(self._members.searchsorted(values[maybe]), mode="clip")
            found[maybe] = nearest == values[maybe]
        return found
