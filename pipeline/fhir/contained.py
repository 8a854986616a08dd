"""Resources that lie inside others. They are not read, so it must be known when a study needs them."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw

from pipeline.fhir.source import CONTAINERS

_NOTHING = Raw(b"null")


class _Resource(msgspec.Struct, omit_defaults=True):
    resourceType: object = None
    subject: Raw = _NOTHING
    code: Raw = _NOTHING
    component: Raw = _NOTHING
    effectiveDateTime: Raw = _NOTHING
    contained: "list[_Resource] | None" = None


def contained_in(json: bytes) -> Iterator[tuple[str, bytes]]:
    """The type of each contained Condition or Observation, and as much of it as matching reads."""
    try:
        outer = msgspec.json.decode(json, type=_Resource)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return
    for inner in outer.contained or ():
        if isinstance(inner.resourceType, str) and inner.resourceType in CONTAINERS:
            if inner.subject == _NOTHING or b'"#' in bytes(inner.subject):
                inner.subject = outer.subject
            yield inner.resourceType, msgspec.json.encode(inner)
