"""Tells resources of other versions of FHIR, which can decode as R4 with their links and dates missing."""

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


def other_version(type: str, json: bytes) -> str | None:
    """The version, with the element that shows it; None for what may be R4."""
    if type not in _SIGNS:
        return None
    for name, value in msgspec.json.decode(json, type=dict[str, msgspec.Raw]).items():
        first = bytes(memoryview(value)[:1])
        if first != b"n" and (version := _SIGNS[type].get(name) or _SHAPES[type].get((name, first))):
            return f"FHIR {version}, as {type}.{name} shows"
    return None
