"""The index's rows: where a resource lies, with checksums of its id and its patient, and an Observation's code."""

import string
from contextlib import suppress
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Raw
from numpy.typing import NDArray

from pipeline.fhir.files.blocks import Block
from pipeline.fhir.files.bundles import is_type_name
from pipeline.fhir.files.checksums import Checksums, checksums, of_lines
from pipeline.fhir.matching import Tokens, tokens_of
from pipeline.fhir.references import Reference, key_of
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import CONTAINERS

Rows = NDArray[np.void]
ROW = np.dtype(
    [
        ("id", "<u4"),
        ("patient", "<u4"),
        ("offset", "<u8"),
        ("length", "<u4"),
        ("line", "<u4"),
        ("code", "<u2"),  # its number among the shard's `Codes`
        ("piece", "<u2"),
        ("type", "u1"),
        ("is_copied", "?"),  # `offset` is in the shard's own file of copies
    ]
)
TYPES: dict[str, int] = {name: number for number, name in enumerate(KINDS)}
UNUSED_TYPE = len(TYPES)
ANY_PATIENT = "*"
"""Stands for a subject so odd that it may mean several patients."""

_IN_PLAIN_REFERENCES = (string.ascii_letters + string.digits + "-._/:").encode()
_NOT_PLAIN = {"Bundle", "OperationOutcome", *(name for name in KINDS if KINDS[name].patient == "patient")}
_NOTHING = Raw(b"null")
_MOST_CODES = 2**16


class Codes(dict[bytes, int]):
    """Numbers the `code` elements of one shard's Observations by their codings. With 0 the code may be any."""

    def __init__(self) -> None:
        self.numbers: dict[Tokens, int] = {(): 0}

    def __missing__(self, element: bytes) -> int:
        tokens = tokens_of(element) if len(self.numbers) < _MOST_CODES else None
        number = self.numbers.setdefault(tokens or (), len(self.numbers))
        if len(self) < _MOST_CODES:
            self[element] = number
        return number


class _Contained(msgspec.Struct, gc=False):
    resourceType: str = ""


class _Head(msgspec.Struct, gc=False):
    resourceType: str
    id: str
    subject: Reference | None = None
    code: Raw = _NOTHING
    component: Raw = _NOTHING
    contained: list[_Contained] | None = None


class _Literal(msgspec.Struct, gc=False):
    reference: str


class _UsualHead(msgspec.Struct, gc=False):
    """What nearly all lines of an export are, and a tenth quicker to index."""

    resourceType: Literal["Observation"]
    id: str
    subject: _Literal
    code: Raw
    component: None = None
    contained: None = None


_Columns = tuple[Any, list[str], Checksums, list[Raw]]
_heads = msgspec.json.Decoder(_Head).decode_lines
_usual_heads = msgspec.json.Decoder(_UsualHead).decode_lines


def plain_rows(block: Block, codes: Codes) -> Rows | None:
    """The rows of a block that has one ordinary resource on each line; None for any other block.

    This is where the time goes. Every byte is checked as JSON, and no Python function is called by the line.
    """
    data = np.frombuffer(block.data, np.uint8)
    starts = np.concatenate(([0], block.ends[:-1] + 1))
    ends = block.ends - (data[block.ends - 1] == ord("\r"))
    lines = (ends > starts).nonzero()[0]
    starts, ends = starts[lines], ends[lines]
    # No JSON value holds `}` followed by `{`. So with as many values as lines, each line is one value.
    if not (len(lines) and (data[starts] == ord("{")).all() and (data[ends - 1] == ord("}")).all()):
        return None
    try:
        types, ids, patients, elements = _usual_columns(block.data) or _columns(block.data)
    except (ValueError, RecursionError):
        return None
    if len(ids) != len(lines) or not all(ids):
        return None
    rows = np.zeros(len(ids), ROW)
    rows["type"], rows["id"], rows["patient"] = types, checksums(ids), patients
    if elements:
        rows["code"] = np.fromiter(map(codes.__getitem__, map(bytes, elements)), np.uint16, len(rows))
    rows["offset"], rows["length"], rows["line"] = starts + block.offset, ends - starts, lines + block.line
    return rows


def _usual_columns(data: memoryview) -> _Columns | None:
    with suppress(msgspec.ValidationError):
        heads = _usual_heads(data)
        if (patients := _if_plain([head.subject.reference for head in heads])) is not None:
            return TYPES["Observation"], [head.id for head in heads], patients, [head.code for head in heads]
    return None


def _columns(data: memoryview) -> _Columns:
    heads = _heads(data)
    types = [head.resourceType for head in heads]
    numbers = {name: TYPES.get(name, UNUSED_TYPE) for name in set(types)}
    if numbers.keys() & _NOT_PLAIN or not all(map(is_type_name, numbers)):
        raise ValueError("not plain")
    if any(each.resourceType in CONTAINERS for head in heads if head.contained for each in head.contained):
        raise ValueError("not plain")
    patients = _if_plain([(head.subject.reference or "?") if head.subject else "none" for head in heads])
    if patients is None:
        patients = checksums([key_of(head.subject, "Patient") or "" for head in heads])
    codes = [
        head.code if head.resourceType == "Observation" and head.component is _NOTHING else _NOTHING
        for head in (heads if "Observation" in numbers else ())
    ]
    return [numbers[name] for name in types], [head.id for head in heads], patients, codes


def _if_plain(references: list[str]) -> Checksums | None:
    """A reference that ends in its id has the checksum of its key, and need not be parsed."""
    text = "\n".join(references).encode()
    if len(text.translate(None, _IN_PLAIN_REFERENCES)) >= len(references) or not all(references):
        return None
    is_versioned = b"_" in text and b"/_history/" in text
    return None if is_versioned or b"/\n" in text or text.endswith(b"/") else of_lines(text)
