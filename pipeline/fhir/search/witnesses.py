"""Resources that are known to be on the server, each as the question that must find it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from msgspec import defstruct, field

from pipeline.fhir.references import Identifier, Reference, base_of, form_of, is_identifier, key_of
from pipeline.fhir.resources import KINDS, elements, observation, patient
from pipeline.fhir.rows.malformed import Malformed, decode
from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.plan import PEOPLE
from pipeline.fhir.source import Request, Resource, Window
from pipeline.study.codes import CodeSet
from pipeline.study.dates import parse_moment

_ANY_ZONE = timedelta(hours=14)

ELEMENTS = (
    *("class", "code", "component", "identifier", "link"),
    *("effectiveDateTime", "effectiveInstant", "effectivePeriod"),
)
"""All that is read of a witness, beside its type's patient element."""


class _Parts(observation.Observation):
    kind: elements.Coding | None = field(default=None, name="class")
    identifier: tuple[Identifier, ...] = ()
    link: tuple[patient.Link, ...] = ()


@cache
def _parts_with(patient: str | None) -> Any:
    """Its `subject` is read from this element."""
    subject: Any = ("subject", Reference | None, field(default=None, name=patient))
    return defstruct("Parts", [subject], bases=(_Parts,))


class Witness(NamedTuple):
    id: str
    stamp: datetime | None
    values: dict[str, str]
    """By criterion of the request: a value that this resource is known to match."""
    window: Window | None
    """When it happened, for a request that has windows; None if it has no date."""
    shape: tuple[object, ...]
    """How its elements are written. A search that finds one resource of a shape finds the others."""
    is_needed: bool
    """It meets the request. Any other witness only shows how searches behave."""
    base: str | None = None
    """Of an absolute reference to its patient."""
    diagnoses: tuple[str, ...] = ()
    """Its codes in the systems that the request has prefixes of."""


class _Match(NamedTuple):
    criterion: str
    value: str
    shape: object
    is_wanted: bool


def witnesses_of(found: Found, request: Request) -> Iterator[Witness]:
    """None of a resource that is malformed, or lacks an element that the request asks about."""
    try:
        parts = decode(Resource(found.id, found.json, ""), _parts_with(KINDS[request.type].patient))
        window, is_in_time = _time(parts, request)
    except (Malformed, ValueError):
        return
    single = [*_code(parts, request.codes), *_class(parts, request), *_patient(parts.subject, request)]
    if len(single) < sum(each is not None for each in (request.codes, request.classes, request.patients)):
        return
    is_by_key = request.keys is not None or request.linked_to is not None
    dated = (bool(parts.effectiveInstant), bool(parts.effectivePeriod.start), bool(parts.effectivePeriod.end))
    systems = {system for system, _ in request.codes.prefixes} if request.codes else ()
    for matches in [[*single, each] for each in _keys(found.id, parts, request)] if is_by_key else [single]:
        yield Witness(
            found.id,
            found.stamp,
            {each.criterion: each.value for each in matches},
            window,
            (*(each.shape for each in matches), *((window is None, dated) if request.windows else ())),
            is_in_time and all(each.is_wanted for each in matches),
            base_of(parts.subject) if request.patients is not None else None,
            tuple(each.code for each in parts.code.coding if each.code and (each.system or "") in systems),
        )


def _code(parts: _Parts, codes: CodeSet | None) -> list[_Match]:
    """A code that the request wants goes first, and of others a component's, since those are missed more often."""
    found = [
        _Match("code", each.code, part is not parts, codes.matches(each.system, each.code))
        for part in (parts, *parts.component)
        for each in part.code.coding
        if each.code and codes is not None
    ]
    return sorted(found, key=lambda each: (not each.is_wanted, each.is_wanted == bool(each.shape)))[:1]


def _class(parts: _Parts, request: Request) -> list[_Match]:
    if request.classes is None or not (code := parts.kind and parts.kind.code):
        return []
    return [_Match("class", code, None, code.upper() in map(str.upper, request.classes))]


def _patient(subject: Reference | None, request: Request) -> list[_Match]:
    if request.patients is None or (key := key_of(subject, "Patient")) is None:
        return []
    return [_Match(PEOPLE[is_identifier(key)], key, _shape(subject, key), key in request.patients)]


def _keys(id: str, parts: _Parts, request: Request) -> Iterator[_Match]:
    if request.keys is not None:
        for key in elements.Identified(identifier=parts.identifier).keys(id):
            criterion = "identifier" if is_identifier(key) else "id"
            yield _Match(criterion, key, _shape(None, key), key in request.keys)
    for link in parts.link if request.linked_to is not None else ():
        if other := key_of(link.other, "Patient"):
            criterion = "link by identifier" if is_identifier(other) else "link"
            yield _Match(criterion, other, _shape(link.other, other), other in (request.linked_to or ()))


def _shape(reference: Reference | None, key: str) -> object:
    return form_of(reference), base_of(reference), key.partition("|")[0] if is_identifier(key) else None


def _time(parts: _Parts, request: Request) -> tuple[Window | None, bool]:
    """Raises ValueError for a date that names no day: no study can place such a result."""
    if request.windows is None or parts.effective is None:
        return None, True
    moment = parse_moment(parts.effective, UTC)
    if not moment.is_full:
        raise ValueError
    window = request.windows.get(key_of(parts.subject, "Patient") or "")
    is_in_time = window is not None and window[0] - _ANY_ZONE <= moment.instant <= window[1] + _ANY_ZONE
    return (moment.instant, moment.instant), is_in_time
