"""Tells from a file's first bytes how to read it, and names a file in an error."""

import re
from codecs import BOM_UTF8
from io import BufferedIOBase
from pathlib import Path
from typing import Literal

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.files.members import (
    COPY_AGAIN,
    GZIP,
    UNREADABLE,
    ZIP,
    Damage,
    Member,
    Opener,
    last_line,
    unreadable,
)
from pipeline.fhir.resources import KINDS

Format = Literal["lines", "document", "empty", "other"]

HEAD_BYTES = 2**16
_PATIENT_ELEMENTS = "|".join(sorted({kind.patient for kind in KINDS.values() if kind.patient}))
PATIENT_ELEMENT = rf'"(?:{_PATIENT_ELEMENTS})"\s*:\s*\{{\s*'.encode()
"""A pattern for the beginning of any resource's reference to its patient."""
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_EMPTY = re.compile(rb"\s*(\[\s*\]\s*)?")
_ARCHIVE = re.compile(
    rb"PK\x03\x04|\x1f[\x8b\x9d]|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.\x2a\x4d\x18|7z\xbc\xaf|Rar!\x1a"
    rb"|\x04\x22\x4d\x18|\xff\x06\x00\x00sNaPpY|.{257}ustar[\0 ]",
    re.DOTALL,
)
_XML = re.compile(rb"\s*<.*xmlns(:\w+)?=[\"']http://hl7.org/fhir[\"']", re.DOTALL)
_RESOURCE = re.compile(rb'"resourceType"\s*:\s*"')
_DATA_NAME = re.compile(r"\.(nd)?jsonl?(\.|$)|\.zip(\.|$)|\.z\d\d$|^[^.]*\.gz$", re.IGNORECASE)
_NO_DATA_NAME = re.compile(
    r"^\._|\.(md|rst|html?|log|py|sh|swp|toml|ya?ml|pdf|xlsx|docx|pptx|od[st]|md5|sha\d*(sum)?|crc|sig|asc)"
    r"(\.gz)?$",
    re.IGNORECASE,
)


def is_unrelated(file: Member) -> bool:
    """Whether a file plainly holds no FHIR. It may then change during a run, as the run's own log does."""
    if _DATA_NAME.search(file.name):
        return False
    try:
        with file.path.open("rb") as stream:
            head = stream.read(HEAD_BYTES).removeprefix(BOM_UTF8)
        return not head.startswith((GZIP, ZIP)) and format_of(file, head) in ("other", "empty")
    except (OSError, Damage):
        return False  # reading it says why


def head_of(stream: BufferedIOBase) -> bytes:
    try:
        head = stream.read(HEAD_BYTES)
        stream.seek(0)
    except UNREADABLE as error:
        raise unreadable(error, last_line(stream, 0, 1)) from None
    return head.removeprefix(BOM_UTF8)


def format_of(member: Member, head: bytes) -> Format:
    """Content alone makes a file FHIR. Its name only helps to tell a damaged one from an unrelated file."""
    is_named_otherwise = _NO_DATA_NAME.search(member.name)
    if _JSON.match(head) and (_RESOURCE.search(head) or not is_named_otherwise):
        return "lines" if _is_by_lines(head) else "document"
    if _EMPTY.fullmatch(head):
        if not member.size and member.name.lower().endswith((".gz", ".zip", ".json")):
            raise Damage(f"it is empty. {COPY_AGAIN}", 1)
        return "empty" if len(head) < HEAD_BYTES - len(BOM_UTF8) else "lines"
    if is_named_otherwise:
        return "other"
    if _ARCHIVE.match(head):
        raise Damage("only gzip and zip can be read, and no archive inside another. Unpack it first.")
    if _XML.match(head):
        raise Damage("it is FHIR in XML. Export it as JSON.")
    if b"\0" in head[:4] and _RESOURCE.search(head.replace(b"\0", b"")) and not _RESOURCE.search(head):
        raise Damage("it is UTF-16 or UTF-32, and FHIR is UTF-8. Save it as UTF-8.", 1)
    if _DATA_NAME.search(member.name) or _RESOURCE.search(head):
        if head.lstrip().startswith((b"[", b"{")) and not _is_by_lines(head):
            return "document"
        return "lines"  # whose reader names the first line that is wrong
    return "other"


def _is_by_lines(head: bytes) -> bool:
    first, *rest = (line.strip() for line in head.lstrip().split(b"\n", 2))
    if not rest or _is_json(first):
        return True
    is_cut_short = not first.endswith((b"[", b":")) and rest[0].startswith(b"{") and _is_json(rest[0])
    return is_cut_short


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.Decoder(msgspec.Raw).decode_lines(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


# Names a file in an error. Errors are shared, and some exports name each file after its patient.

_HARMLESS = re.compile(
    r"(mimic)?(condition|encounter|observation|patient|bundle|lab|resource|export|data|fhir|page|part)s?"
    r"(ed|icu|labevents)?|(nd)?jsonl?|gz|zip|tar|tgz|bz2|xz|zst|7z|rar|xml|txt",
    re.IGNORECASE,
)
_PART_NUMBER = re.compile(r"(?<![^\W_])(?<!patient[-_ ])\d{1,3}(?![^\W_])", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_PATIENT = re.compile(PATIENT_ELEMENT + rb'"reference"\s*:\s*"[^"]*Patient/([^"/]+)')


def damaged(root: Path, member: Member, damage: Damage) -> CohortError:
    line = f", line {damage.line}" if damage.line else ""
    name = str(root) if Path(member.location) == root else f"{_shareable(member)} in {root}"
    return CohortError(f"Cannot read {name}{line}: {damage.reason}", private=[f"{member.location}{line}"])


def _shareable(member: Member) -> str:
    """The name, with a star for each word that could stand for a patient."""
    if _holds_several_patients(member) and member.name.isprintable():
        return member.name
    is_described = any(_HARMLESS.fullmatch(word) for word in _WORD.findall(member.name.partition(".")[0]))

    def shown(word: re.Match[str]) -> str:
        is_part_number = is_described and _PART_NUMBER.match(member.name, word.start())
        return word[0] if is_part_number or _HARMLESS.fullmatch(word[0]) else "*"

    return "".join(filter(str.isprintable, _WORD.sub(shown, member.name)))


def _holds_several_patients(member: Member) -> bool:
    """More than the two that a merge can leave in one person's file."""
    try:
        with Opener() as opener, opener.open(member) as stream:
            return len(set(_PATIENT.findall(head_of(stream)))) > 2
    except Damage:
        return False
