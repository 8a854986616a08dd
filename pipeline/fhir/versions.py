"""Tells resources of other versions of FHIR, which can decode as R4 with their links and dates missing."""

from collections.abc import Callable

import msgspec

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


class _Object(msgspec.Struct, gc=False):
    pass


def _without_signs(type: str) -> Callable[[bytes], object]:
    """A decoder that takes only what has none of the signs, and is far quicker than looking for them."""
    absent = [(name, None, None) for name in _SIGNS[type]]
    objects = [(name, _Object | None, None) for name in dict.fromkeys(name for name, _ in _SHAPES[type])]
    return msgspec.json.Decoder(msgspec.defstruct(type, [*absent, *objects], gc=False)).decode


_WITHOUT_SIGNS = {type: _without_signs(type) for type in _SIGNS}


def other_version(type: str, json: bytes) -> str | None:
    """The version, with the element that shows it; None for what may be R4."""
    try:
        if type in _SIGNS:
            _WITHOUT_SIGNS[type](json)
    except msgspec.ValidationError:
        return _version(type, json)
    return None


def _version(type: str, json: bytes) -> str | None:
    for name, value in msgspec.json.decode(json, type=dict[str, msgspec.Raw]).items():
        first = bytes(memoryview(value)[:1])
        if first != b"n" and (version := _SIGNS[type].get(name) or _SHAPES[type].get((name, first))):
            return f"FHIR {version}, as {type}.{name} shows"
    return None
