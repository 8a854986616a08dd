"""What an OperationOutcome among the data says about that data."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

_CUT_SHORT_CODES = ("incomplete", "too-costly", "too-long", "timeout", "throttled")
_CUT_SHORT_WORDS = re.compile(r"truncat|incomplete|partial result|exceed\w* \d+ results", re.IGNORECASE)
_FAILURE_CODES = ("exception", "transient", "lock-error", "no-store")
_WITHHELD_CODES = ("suppressed", "forbidden", "security", "login", "expired")
_WITHHELD_WORDS = re.compile(r"withh[eo]ld|suppress|redact|break.?the.?glass", re.IGNORECASE)

# Epic divides a type into sub-resources, each with a right of its own. Every page of a search warns of those that the
# login lacks: "Client not authorized for Condition - Medical History. Search results of this type have not been
# included."
_SUB_RESOURCE = re.compile(r"[A-Z][A-Za-z]+ - [A-Za-z][A-Za-z ,/&()'-]{0,80}")
_NOT_AUTHORIZED = re.compile(
    rf"\w+ not authorized for ({_SUB_RESOURCE.pattern})(?:\.?|\. Search results [^.]*\.?)"
)
_READ_BY_NO_STUDY = re.compile(r" - (Outside Record|Genomics|SmartData Elements|Dental|Periodontal)\b")
"""Other organisations' records, and what is no diagnosis, measurement, procedure or drug of the hospital's."""
_MOST_WARNINGS = 10


class Outcome(NamedTuple):
    """A mere notice, such as "no results", has none of these."""

    trouble: str | None = None
    """Why the data is not whole, as words that follow "the server"."""
    is_refusal: bool = False
    """The trouble is only that the server does not support what was asked."""
    withheld: tuple[str, ...] = ()
    """What was left out on purpose: the name of each sub-resource, or else the outcome itself. Private."""
    notes: tuple[str, ...] = ()
    """Of the sub-resources that were left out, and that no study reads. Fit to share."""


class _Issues(msgspec.Struct):
    issue: list[dict[str, Any]] | None = None


def read_outcome(json: bytes) -> Outcome:
    try:
        issues = msgspec.json.decode(json, type=_Issues).issue or []
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return Outcome("gave an OperationOutcome that cannot be read")
    if _codes(issues, "error", "fatal"):
        is_refusal = _codes(issues) == {"not-supported"}
        return Outcome("reported an error among the results", is_refusal)
    names = list(filter(None, map(_sub_resource, issues)))
    others = [issue for issue in issues if not _sub_resource(issue)]
    text = (msgspec.json.encode(others) if names else json).decode(errors="replace")
    codes, warnings = _codes(others), _codes(others, "warning")
    if not warnings.isdisjoint(_FAILURE_CODES):
        return Outcome("warned of a failure among the results")
    is_withheld = not codes.isdisjoint(_WITHHELD_CODES) or bool(warnings and _WITHHELD_WORDS.search(text))
    if not codes.isdisjoint(_CUT_SHORT_CODES) or (_CUT_SHORT_WORDS.search(text) and not is_withheld):
        return Outcome("said that it cut the results short")
    withheld, notes = [text[:4000]] if is_withheld else [], []
    for name in names:
        if unread := _READ_BY_NO_STUDY.search(name):
            notes.append(f"The source withholds its {unread[1]} sub-resources, which no study reads.")
        else:
            withheld.append(name)
    return Outcome(withheld=tuple(withheld), notes=tuple(notes))


def is_sub_resource(warning: str) -> bool:
    return _SUB_RESOURCE.fullmatch(warning) is not None


def unaccepted(warnings: Iterable[str], accepted: bool | tuple[str, ...]) -> list[str]:
    """`accepted` is the site's setting: all or none, or sub-resources by their names, with or without the type."""
    if isinstance(accepted, bool):
        return [] if accepted else list(warnings)
    names = {name.lower() for name in accepted}
    return [
        warning
        for warning in warnings
        if not is_sub_resource(warning)
        or names.isdisjoint((warning.lower(), warning.lower().partition(" - ")[2]))
    ]


def fewest_warnings(warnings: Iterable[str]) -> tuple[str, ...]:
    """Each sub-resource once, since a site accepts those one by one, and a few of the other warnings."""
    distinct = sorted(set(warnings))
    others = [warning for warning in distinct if not is_sub_resource(warning)]
    return (*filter(is_sub_resource, distinct), *others[:_MOST_WARNINGS])


def _codes(issues: list[dict[str, Any]], *severities: str) -> set[str]:
    """Of the issues with one of these severities, or of all."""
    chosen = (issue for issue in issues if not severities or str(issue.get("severity")).lower() in severities)
    return {str(issue.get("code")).lower() for issue in chosen}


def _sub_resource(issue: dict[str, Any]) -> str | None:
    form = _NOT_AUTHORIZED.fullmatch(str(issue.get("diagnostics")).strip())
    return form[1].strip() if form else None
