"""Which of several copies of a resource stands."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.matching import elements_of, patient_keys
from pipeline.fhir.references import is_identifier
from pipeline.fhir.source import Resource
from pipeline.study.dates import parse_moment

_URN_REFERENCE = re.compile(rb'"reference"\s*:\s*"urn:')
_UNDATED = datetime.min.replace(tzinfo=UTC)


class _Meta(msgspec.Struct):
    lastUpdated: str | None = None
    versionId: Any = None


class _Versioned(msgspec.Struct):
    meta: _Meta | None = None


_versioned = msgspec.json.Decoder(_Versioned).decode


class Standing(NamedTuple):
    resources: list[Resource]
    """In the order of their ids."""
    duplicates: int
    has_draws: bool
    """Between copies that differ."""


def standing(copies: Iterable[tuple[Resource, bool]]) -> Standing:
    """Of each resource the latest copy, if that copy meets the request."""
    resources: dict[str, Resource] = {}
    rivals: dict[str, list[Resource]] = {}
    unwanted: set[Resource] = set()
    for copy, is_match in copies:
        if (first := resources.setdefault(copy.id, copy)) is not copy:
            rivals.setdefault(copy.id, [first]).append(copy)
        if not is_match:
            unwanted.add(copy)
    duplicates, has_draws = 0, False
    for id, all_copies in rivals.items():
        if not unwanted.issuperset(all_copies):
            resources[id], *drawn = _latest(all_copies)
            duplicates += 0 if resources[id] in unwanted else len(all_copies) - 1
            has_draws |= bool(drawn)
    for copy in unwanted:
        if resources.get(copy.id) == copy:
            del resources[copy.id]
    return Standing([resources[id] for id in sorted(resources)], duplicates, has_draws)


def _latest(copies: list[Resource]) -> list[Resource]:
    """By `meta.lastUpdated`, then `versionId`. Those that draw are in the order of their content."""
    if all(copy.json == copies[0].json for copy in copies):
        return copies[:1]
    versions = [_version(copy) for copy in copies]
    newest = max(versions)
    drawn = {_content(copy): copy for copy, at in zip(copies, versions, strict=True) if at == newest}
    # A `urn:` means something only inside its Bundle. A copy from outside it says nothing of whose it is.
    drawn = {content: copy for content, copy in drawn.items() if not _has_urn(copy)} or drawn
    subjects = {
        key for copy in drawn.values() for key in patient_keys(elements_of(copy.json, "Observation").subject)
    }
    if sum(not is_identifier(key) for key in subjects) > 1:
        raise CohortError(
            "Resources of different patients have the same type and id, and no meta.lastUpdated shows that "
            "one replaced the other. Export them with ids that are unique across all the files.",
            private=[f"{copy.id} at {copy.origin}" for copy in drawn.values()],
        )
    return [drawn[content] for content in sorted(drawn, reverse=True)]


def _has_urn(copy: Resource) -> bool:
    return _URN_REFERENCE.search(bytes(elements_of(copy.json, "Observation").subject)) is not None


def _version(copy: Resource) -> tuple[datetime, int, str]:
    try:
        meta = _versioned(copy.json).meta or _Meta()
        updated = parse_moment(meta.lastUpdated, UTC).instant if meta.lastUpdated else _UNDATED
    except ValueError:
        raise CohortError(
            "A resource has several copies, and the meta.lastUpdated of one is no date, so the latest "
            "cannot be told. Correct it, or export each resource once.",
            private=[f"{copy.id} at {copy.origin}"],
        ) from None
    number = str(meta.versionId).lstrip("0") if str(meta.versionId).isdecimal() else ""
    return updated, len(number), number


def _content(copy: Resource) -> bytes:
    """The same for any spacing and order of keys."""
    try:
        return msgspec.json.encode(msgspec.json.decode(copy.json), order="sorted")
    except (ValueError, RecursionError):
        return copy.json
