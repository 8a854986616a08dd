"""Whether a resource meets a request.

An element with an odd shape meets a criterion when any text in it does. The resource then reaches the row
builders, which refuse it by name, while an oddity in a resource that nobody asked for stops nothing.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, timedelta
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from pipeline.fhir.references import Identifier, Reference, base_of, identifier_key, key_of, literal_key
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import CONTAINERS, Request
from pipeline.study.codes import CodeSet

_NOTHING = Raw(b"null")
_MOST_BRACKETS = 300
"""Below this, going through an element cannot exhaust the stack."""
_MARGIN = timedelta(days=2)
# Only days that every year has, so that an impossible date reaches the row builders.
_DAY = re.compile(
    rb'"([1-8]\d{3}-(?!02-29|02-3|(?:0[469]|11)-31)(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01]))["T]'
)


class _Coding(msgspec.Struct, gc=False):
    system: str | None = None
    code: str | None = None


class _Concept(msgspec.Struct, gc=False):
    coding: list[_Coding]


class _Component(msgspec.Struct, gc=False):
    code: Raw = _NOTHING


class _Class(msgspec.Struct, gc=False):
    code: str


class _Link(msgspec.Struct, gc=False):
    other: Reference


class Searched(msgspec.Struct, gc=False):
    """The elements of a resource by which it can meet a request."""

    id: Any = None
    subject: Raw = _NOTHING
    """The element by which its type refers to the patient."""
    code: Raw = _NOTHING
    component: Raw = _NOTHING
    identifier: Raw = _NOTHING
    link: Raw = _NOTHING
    class_: Raw = msgspec.field(default=_NOTHING, name="class")
    effectiveDateTime: Raw = _NOTHING


def _decoder(patient: str) -> Callable[[bytes], Any]:
    subject = ("subject", Raw, msgspec.field(default=_NOTHING, name=patient))
    return msgspec.json.Decoder(msgspec.defstruct("Searched", [subject], bases=(Searched,), gc=False)).decode


_DECODERS = {name: _decoder(kind.patient or "subject") for name, kind in KINDS.items()}
_AFTER_SUBJECT = [field.encode_name for field in msgspec.structs.fields(Searched)][2:]
_reference = msgspec.json.Decoder(Reference).decode
_concept = msgspec.json.Decoder(_Concept).decode
_components = msgspec.json.Decoder(list[_Component] | None).decode
_class = msgspec.json.Decoder(_Class).decode
_identifiers = msgspec.json.Decoder(list[Identifier]).decode
_links = msgspec.json.Decoder(list[_Link]).decode
_anything = msgspec.json.Decoder(float_hook=str).decode
_ODD = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def elements_of(json: bytes, type: str) -> Searched:
    elements: Searched = _DECODERS[type](json)
    return elements


def elements_in(row: Mapping[str, Any], patient: str | None) -> Searched:
    """Of a row with a column of JSON text for each element. `patient` names the one that refers to the patient."""
    texts = map(row.get, (patient or "", *_AFTER_SUBJECT))
    return Searched(row["id"], *[Raw(text) if text else _NOTHING for text in texts])


def matcher(request: Request) -> Callable[[Searched], bool]:
    days = {  # for each patient with a window, days that lie before and after it in every time zone
        key: (str(start.date() - _MARGIN).encode(), str(end.date() + _MARGIN).encode())
        for key, (start, end) in (request.windows or {}).items()
        if start.year > MINYEAR and end.year < MAXYEAR
    }
    codes, patients, keys, linked_to = request.codes, request.patients, request.keys, request.linked_to
    classes = request.classes

    has_code = code_test(codes or CodeSet())

    @lru_cache(maxsize=2**17)
    def wanted_patients(subject: bytes) -> list[str]:
        return [key for key in patient_keys(subject) if key in (patients or ())]

    def has_patient_and_time(resource: Searched) -> bool:
        wanted = wanted_patients(bytes(resource.subject))
        if len(wanted) == 1 and wanted[0] in days and (day := _DAY.match(resource.effectiveDateTime)):
            return days[wanted[0]][0] <= day[1] <= days[wanted[0]][1]
        return bool(wanted)

    def matches(resource: Searched) -> bool:
        return (
            (
                codes is None
                or has_code(bytes(resource.code))
                or any(map(has_code, component_codes(resource.component)))
            )
            and (classes is None or has_class(resource.class_, classes))
            and (patients is None or has_patient_and_time(resource))
            and (
                keys is None or str(resource.id) in keys or not keys.isdisjoint(own_keys(resource.identifier))
            )
            and (linked_to is None or not linked_to.isdisjoint(linked_keys(resource.link)))
        )

    return matches


def code_test(codes: CodeSet) -> Callable[[bytes], bool]:
    """Whether a `code` element holds one of the codes."""

    @lru_cache(maxsize=2**14)
    def has_code(code: bytes) -> bool:
        try:
            return any(codes.matches(coding.system, coding.code) for coding in _concept(code).coding)
        except _ODD:
            return any(codes.mentioned_in(text) for text in texts_in(_leniently(code), but="text"))

    return has_code


def component_codes(component: Raw | bytes) -> list[bytes]:
    if component is _NOTHING:
        return []
    try:
        return [bytes(part.code) for part in _components(component) or ()]
    except _ODD:
        return [bytes(component)]


def patient_keys(subject: Raw | bytes) -> list[str]:
    """The one key of a well-formed reference; of an odd one, every key that it might mean."""
    try:
        key = key_of(_reference(subject), "Patient")
    except _ODD:
        return list(_possible_keys(_leniently(subject)))
    return [key] if key else []


def patient_of(subject: bytes, asked: Container[str] | None) -> tuple[str | None, str | None, bool]:
    """The key, the base and whether the reference is odd. Of an odd one, the first key that was asked for."""
    try:
        reference = _reference(subject)
    except _ODD:
        return next((key for key in patient_keys(subject) if asked is None or key in asked), None), None, True
    return key_of(reference, "Patient"), base_of(reference), False


def has_class(element: Raw | bytes, classes: Iterable[str]) -> bool:
    try:
        written = [_class(element).code]
    except _ODD:
        written = list(texts_in(_leniently(element)))
    return not set(map(str.upper, classes)).isdisjoint(map(str.upper, written))


def own_keys(element: Raw | bytes) -> list[str | None]:
    try:
        return (
            []
            if element is _NOTHING
            else [identifier_key(identifier) for identifier in _identifiers(element)]
        )
    except _ODD:
        return list(_possible_keys(_leniently(element)))


def linked_keys(element: Raw | bytes) -> list[str | None]:
    try:
        return [] if element is _NOTHING else [key_of(link.other, "Patient") for link in _links(element)]
    except _ODD:
        return list(_possible_keys(_leniently(element)))


def _leniently(element: Raw | bytes) -> Any:
    text = bytes(element).decode(errors="replace")
    if text.count("[") + text.count("{") < _MOST_BRACKETS:
        with suppress(msgspec.DecodeError):  # NaN, or a whole number of thousands of digits
            return _anything(text)
    return text.split('"')[1::2]


def texts_in(value: Any, but: str | None = None) -> Iterator[str]:
    if isinstance(value, dict):
        value = [child for name, child in value.items() if name != but]
    if isinstance(value, list):
        for child in value:
            yield from texts_in(child, but)
    elif value is not None:
        yield str(value)


def _possible_keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if "value" in value:
            yield f"{value.get('system') or ''}|{value['value']}"
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from _possible_keys(child)
    elif value is not None and (key := literal_key(str(value), "Patient")):
        yield key


class _Container(msgspec.Struct, omit_defaults=True):
    resourceType: object = None
    subject: Raw = _NOTHING
    code: Raw = _NOTHING
    component: Raw = _NOTHING
    effectiveDateTime: Raw = _NOTHING
    contained: "list[_Container] | None" = None


def contained_in(json: bytes) -> Iterator[tuple[str, bytes]]:
    """The type of each contained Condition or Observation, and as much of it as matching reads.

    They are not read, so it must be known when a study needs them.
    """
    try:
        outer = msgspec.json.decode(json, type=_Container)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return
    for inner in outer.contained or ():
        if isinstance(inner.resourceType, str) and inner.resourceType in CONTAINERS:
            if inner.subject == _NOTHING or b'"#' in bytes(inner.subject):
                inner.subject = outer.subject
            yield inner.resourceType, msgspec.json.encode(inner)
