"""Which of several copies of a resource stands."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.matching import patient_keys
from pipeline.fhir.references import is_identifier
from pipeline.study.dates import parse_moment

_URN_REFERENCE = re.compile(rb'"reference":"urn:')
_UNDATED = datetime.min.replace(tzinfo=UTC)


class _Meta(msgspec.Struct):
    lastUpdated: str | None = None
    versionId: Any = None


_meta = msgspec.json.Decoder(_Meta).decode


class Copy(NamedTuple):
    id: str
    json: bytes
    """Of the elements that are read."""
    meta: bytes
    subject: bytes
    is_match: bool
    """It meets the request."""
    row: int
    """Its number among all the rows of its type."""


def latest(copies: list[Copy], origins: Callable[[list[Copy]], list[str]]) -> list[Copy]:
    """By `meta.lastUpdated`, then `versionId`. Those that draw and differ are in the order of their content."""
    if all(copy.json == copies[0].json for copy in copies):
        return copies[:1]
    versions = [_version(copy) for copy in copies]
    if None in versions:
        raise CohortError(
            "A resource has several copies, and the meta.lastUpdated of one is no date, so the latest "
            "cannot be told. Correct it, or export each resource once.",
            private=origins([copies[versions.index(None)]]),
        )
    newest = max(filter(None, versions))
    drawn = {
        _content(copy): copy for copy, version in zip(copies, versions, strict=True) if version == newest
    }
    # A `urn:` means something only inside its Bundle. A copy from outside it says nothing of whose it is.
    drawn = {
        content: copy for content, copy in drawn.items() if not _URN_REFERENCE.search(copy.subject)
    } or drawn
    subjects = {key for copy in drawn.values() for key in patient_keys(copy.subject)}
    if sum(not is_identifier(key) for key in subjects) > 1:
        raise CohortError(
            "Resources of different patients have the same type and id, and no meta.lastUpdated shows that "
            "one replaced the other. Export them with ids that are unique across all the files.",
            private=origins([*drawn.values()]),
        )
    return [drawn[content] for content in sorted(drawn, reverse=True)]


def _version(copy: Copy) -> tuple[datetime, int, str] | None:
    try:
        meta = _meta(copy.meta)
        updated = parse_moment(meta.lastUpdated, UTC).instant if meta.lastUpdated else _UNDATED
    except (ValueError, RecursionError):
        return None
    number = str(meta.versionId).lstrip("0") if str(meta.versionId).isdecimal() else ""
    return updated, len(number), number


def _content(copy: Copy) -> bytes:
    """The same for any order of keys."""
    try:
        return msgspec.json.encode(msgspec.json.decode(copy.json), order="sorted")
    except (ValueError, RecursionError):
        return copy.json
