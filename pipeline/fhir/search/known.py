"""Resources that are known to be on the server, each as the search that must find it."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from msgspec import defstruct, field

from pipeline.fhir.references import Identifier, Reference, base_of, form_of, is_identifier, key_of
from pipeline.fhir.resources import KINDS, elements, observation, patient
from pipeline.fhir.rows.malformed import Malformed, decode
from pipeline.fhir.search.bundle import Entry
from pipeline.fhir.search.spellings import codes_to_ask
from pipeline.fhir.search.strategy import BY_ID, BY_IDENTIFIER
from pipeline.fhir.source import Request, Resource, Window
from pipeline.study.codes import CodeSet
from pipeline.study.dates import parse_moment

ELEMENTS = (
    *("class", "code", "component", "identifier", "link"),
    *("effectiveDateTime", "effectiveInstant", "effectivePeriod"),
)
"""All that is read of a known resource, beside its type's patient element."""
_ANY_ZONE = timedelta(hours=14)
_IN_A_PANEL = "those in a panel's components"


class KnownResource(NamedTuple):
    id: str
    last_updated: datetime | None
    values: dict[str, str]
    """By criterion of the request: a value that this resource is known to match."""
    window: Window | None
    """When it happened, for a request that has windows; None if it has no date."""
    shape: tuple[object, ...]
    """How its elements are written. A search that finds one resource of a shape finds the others."""
    described: str
    """That shape, in words that can follow "misses"."""
    is_needed: bool
    """It meets the request. Any other only shows how searches behave."""
    base: str | None
    """Of an absolute reference to its patient."""
    diagnoses: tuple[str, ...]
    """Its codes in the systems that the request has prefixes of."""


class _Match(NamedTuple):
    """What a resource has for one criterion."""

    criterion: str
    value: str
    is_wanted: bool
    shape: object = None
    oddity: str | None = None
    """What is unusual in its shape, in words."""


class _Searchable(observation.Observation):
    """Every element, of any type, that a search can be by."""

    class_: elements.Coding | None = field(default=None, name="class")
    identifier: tuple[Identifier, ...] = ()
    link: tuple[patient.Link, ...] = ()


def known_from(entry: Entry, request: Request) -> Iterator[KnownResource]:
    """One for each key by which the request could find it. None if it is malformed, or lacks what is asked about."""
    try:
        resource = decode(Resource(entry.id, entry.json, ""), _struct(KINDS[request.type].patient))
        window, is_in_time = _time(resource, request)
    except (Malformed, ValueError):
        return
    matches: list[_Match | None] = []
    if request.patients is not None:
        matches.append(_patient(resource.subject, request.patients))
    if request.codes is not None:
        matches.append(_code(resource, request.codes))
    if request.classes is not None:
        matches.append(_class(resource, request.classes))
    common = [match for match in matches if match]
    if len(common) < len(matches):
        return
    period = resource.effectivePeriod
    date_shape = window is None, bool(resource.effectiveInstant), bool(period.start), bool(period.end)
    systems = {system for system, _ in request.codes.prefixes} if request.codes else ()
    is_by_key = request.keys is not None or request.linked_to is not None
    for asked in [[*common, key] for key in _keys(entry.id, resource, request)] if is_by_key else [common]:
        yield KnownResource(
            entry.id,
            entry.last_updated,
            {match.criterion: match.value for match in asked},
            window,
            (*(match.shape for match in asked), date_shape if request.windows else None),
            next((match.oddity for match in asked if match.oddity), "some that match"),
            is_in_time and all(match.is_wanted for match in asked),
            base_of(resource.subject) if request.patients is not None else None,
            tuple(code for system, code in resource.code.tokens if (system or "") in systems),
        )


@cache
def _struct(patient_element: str | None) -> Any:
    """Its `subject` is read from this element."""
    subject: Any = ("subject", Reference | None, field(default=None, name=patient_element))
    return defstruct("Searchable", [subject], bases=(_Searchable,))


def _code(resource: _Searchable, codes: CodeSet) -> _Match | None:
    """A code that the request wants goes first, and of others a component's, since those are missed more often."""
    at_top = [_Match("code", code, codes.matches(system, code)) for system, code in resource.code.tokens]
    in_components = [
        _Match("code", code, codes.matches(system, code), "component", _IN_A_PANEL)
        for component in resource.component
        for system, code in component.code.tokens
    ]
    if any(match.is_wanted for match in in_components):  # then a panel that is asked for is wanted too
        at_top = [match._replace(is_wanted=match.value in codes_to_ask(codes)) for match in at_top]
    wanted = [match for match in (*at_top, *in_components) if match.is_wanted]
    return next(iter(wanted or in_components or at_top), None)


def _class(resource: _Searchable, classes: frozenset[str]) -> _Match | None:
    code = resource.class_ and resource.class_.code
    return _Match("class", code, code.upper() in map(str.upper, classes)) if code else None


def _patient(subject: Reference | None, patients: frozenset[str]) -> _Match | None:
    key = key_of(subject, "Patient")
    return _by_key(BY_ID, BY_IDENTIFIER, key, patients, subject) if key else None


def _keys(id: str, resource: _Searchable, request: Request) -> Iterator[_Match]:
    if request.keys is not None:
        for key in elements.Identified(identifier=resource.identifier).keys(id):
            yield _by_key("id", "identifier", key, request.keys, None)
    if request.linked_to is not None:
        for link in resource.link:
            if other := key_of(link.other, "Patient"):
                yield _by_key("link", "link by identifier", other, request.linked_to, link.other)


def _by_key(
    by_id: str, by_identifier: str, key: str, wanted: frozenset[str], reference: Reference | None
) -> _Match:
    criterion, system = (by_identifier, key.partition("|")[0]) if is_identifier(key) else (by_id, None)
    form = form_of(reference)
    oddity = None if form in (None, "relative") else f"those whose reference is {form}"
    return _Match(criterion, key, key in wanted, (form, base_of(reference), system), oddity)


def _time(resource: _Searchable, request: Request) -> tuple[Window | None, bool]:
    """Raises ValueError for a date that names no day: no study can place such a result."""
    if request.windows is None or resource.effective is None:
        return None, True
    moment = parse_moment(resource.effective, UTC)
    if not moment.is_full:
        raise ValueError
    window = request.windows.get(key_of(resource.subject, "Patient") or "")
    is_in_time = window is not None and window[0] - _ANY_ZONE <= moment.instant <= window[1] + _ANY_ZONE
    return (moment.instant, moment.instant), is_in_time
