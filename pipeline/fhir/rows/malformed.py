"""Resources that cannot be used: those without the shape of FHIR, and valid ones that cannot be understood."""

import re
from collections.abc import Callable, Collection, Iterable
from datetime import tzinfo
from functools import cache
from typing import Any, TypeVar

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.matching import texts_in
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.dates import Moment, as_written, parse_moment

# Why a resource that is valid FHIR cannot be understood. Such a resource is counted, and never used. The reason is
# shown in messages that are shared, so it names a code or a URL and never free text.

_NOT_IN_A_CODE = re.compile(r"[^\w:/.#<>=!~%°\[\]{}-]")
_AN_ID = re.compile(r"\b(Patient|Encounter|Condition|Observation)/[^/]*\d[^/]*")


def named(code: str) -> str:
    return _NOT_IN_A_CODE.sub("?", _AN_ID.sub(r"\1/...", code[:150]))


def unknown_modifier(
    modifiers: Iterable[str], study: Study, understood: Collection[str | None] = ()
) -> str | None:
    cleared = (*study.mapping.cleared_modifiers, *understood)
    url = next((modifier for modifier in modifiers if modifier not in cleared), None)
    return None if url is None else f"the modifier {named(url)} is not in mapping.cleared_modifiers"


def unknown_status(status: str | None, known: Collection[str], setting: str) -> str | None:
    if not status or status.lower() in map(str.lower, known):
        return None
    return f"the status {named(status[:30])} is not in mapping.{setting}"


S = TypeVar("S", bound=msgspec.Struct)
_NO_DATE = "is not a FHIR date"
_NULL_ELEMENT = re.compile(rb'"\w+"\s*:\s*null')


class Malformed(Exception):
    """Names the element and what it should be, never its value."""


def decode(resource: Resource, struct: type[S]) -> S:
    name, decoder = _decoder(struct)
    try:
        if version := other_version(name, resource.json):
            raise Malformed(f"it is {version}, and only R4 is read")
        decoded: S = decoder(_without_nulls(resource.json))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Malformed(str(error) if isinstance(error, msgspec.DecodeError) else "not UTF-8") from None
    return decoded


@cache
def _decoder(struct: Any) -> tuple[str, Callable[[bytes], Any]]:
    return struct.__name__.replace("Described", "Encounter"), msgspec.json.Decoder(struct).decode


def _without_nulls(json: bytes) -> bytes:
    """FHIR forbids null, but exports made from a table write it for an absent element. It loses its name."""
    return _NULL_ELEMENT.sub(b'"":null', json) if b"null" in json else json


def moment(text: str | None, element: str, zone: tzinfo) -> Moment | None:
    try:
        return None if text is None else parse_moment(text, zone)
    except ValueError:
        raise Malformed(f"{element} {_NO_DATE}") from None


def checked_date(text: str | None, element: str) -> str | None:
    """The same text. This is quicker than making a `Moment` of it."""
    try:
        return text if text is None or as_written(text) else None
    except ValueError:
        raise Malformed(f"{element} {_NO_DATE}") from None


class PartlyParsed:
    """A malformed resource, read element by element."""

    def __init__(self, resource: Resource) -> None:
        self._elements = msgspec.json.decode(_without_nulls(resource.json), type=dict[str, msgspec.Raw])

    def get(self, element: str, kind: Any = Any) -> Any:
        try:
            return msgspec.json.decode(self._elements.get(element, b"null"), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    def mentions(self, codes: CodeSet) -> bool:
        return any(map(codes.mentioned_in, texts_in([self.get("code"), self.get("component")])))


def refuse(type: str, malformed: Collection[tuple[str, str, str]]) -> None:
    """Fails on all of one read at once, each given as its id, its origin and its problem."""
    if lines := sorted((f"{type}/{id} ({origin}): {problem}", problem) for id, origin, problem in malformed):
        raise CohortError(
            f"The study needs {type} resources that are not valid FHIR R4. The first: {lines[0][1]}. Export them "
            "as valid R4, or list their patients in the file that mapping.patients.leave_out names.",
            private=[line for line, _ in lines],
        )


# Resources of other versions of FHIR, which can decode as R4 with their links and dates missing.

_SIGNS = {
    "Condition": {"context": "STU3", "assertedDate": "STU3", "patient": "DSTU2", "dateRecorded": "DSTU2"},
    "Encounter": {"actualPeriod": "R5", "admission": "R5", "patient": "DSTU2"},
}
_SHAPES = {
    "Condition": {("verificationStatus", b'"'): "STU3", ("clinicalStatus", b'"'): "STU3"},
    "Encounter": {("class", b"["): "R5", ("class", b'"'): "DSTU2"},
}
SIGNS = {type: (*_SIGNS[type], *dict.fromkeys(name for name, _ in _SHAPES[type])) for type in _SIGNS}
"""By type, the elements that can show another version."""


def other_version(type: str, json: bytes) -> str | None:
    """The version, with the element that shows it; None for what may be R4."""
    if type not in _SIGNS:
        return None
    for name, value in msgspec.json.decode(json, type=dict[str, msgspec.Raw]).items():
        first = bytes(memoryview(value)[:1])
        if first != b"n" and (version := _SIGNS[type].get(name) or _SHAPES[type].get((name, first))):
            return f"FHIR {version}, as {type}.{name} shows"
    return None
