"""One page of a search: its resources, its total, and where it goes on."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.http.reply import Reply
from pipeline.fhir.outcomes import said_in
from pipeline.study.dates import parse_moment

# Never `no-store`: HAPI then returns the first page alone.
HEADERS = {"Prefer": "handling=strict", "Cache-Control": "no-cache"}
_WITHHOLDING_LABELS = ("REDACTED", "MASKED")


class Found(msgspec.Struct, array_like=True, gc=False):
    id: str
    stamp: datetime | None
    """`meta.lastUpdated`."""
    json: bytes


class Page(NamedTuple):
    found: dict[str, list[Found]]
    """By resource type."""
    total: int | None
    next: str | None
    has_deletion: bool
    """In a history, an entry stands for a deletion."""
    clock: datetime | None
    """When the server made the Bundle. The Date header, which may be a proxy's, comes second."""
    withheld: tuple[str, ...] = ()
    """The server's warnings that it left resources out. Private."""
    base: str | None = None
    """The address that the server gives itself, which behind a proxy is not the one that was asked."""


class _Meta(msgspec.Struct, rename="camel", gc=False):
    last_updated: object = None


class _Head(msgspec.Struct, rename="camel", gc=False):
    resource_type: str
    id: str | None = None
    meta: _Meta | None = None


class _Link(msgspec.Struct):
    relation: str | None = None
    url: str | None = None


class _Method(msgspec.Struct, gc=False):
    method: str | None = None


class _Entry(msgspec.Struct, gc=False):
    resource: msgspec.Raw = msgspec.Raw(b"null")
    request: _Method | None = None
    fullUrl: object = None


class _Label(msgspec.Struct):
    code: str | None = None


class _Labelled(_Meta):
    security: list[_Label] | None = None


class _Bundle(_Head):
    meta: _Labelled | None = None
    total: int | None = None
    link: list[_Link] | None = None
    entry: list[_Entry] | None = None


_decode_bundle = msgspec.json.Decoder(_Bundle).decode
_decode_head = msgspec.json.Decoder(_Head | None).decode


def stamp_of(written: object) -> datetime | None:
    try:
        return parse_moment(written, UTC).instant if isinstance(written, str) else None
    except ValueError:
        return None


def decode_page(reply: Reply, single: str | None = None) -> Page:
    """The reply to a read of one resource, of the type `single`, is a page with that resource."""
    try:
        if single and (head := _decode_head(reply.body)) and head.resource_type == single:
            bundle = _Bundle("Bundle", total=1, entry=[_Entry(msgspec.Raw(reply.body))])
        else:
            bundle = _decode_bundle(reply.body)
        if bundle.resource_type == "OperationOutcome" and said_in(reply.body).is_refusal:
            _warning(reply.body, reply.url)
        if bundle.resource_type != "Bundle":
            raise msgspec.ValidationError
        found = _resources(bundle.entry or [])
        withheld = [_warning(each.json, reply.url) for each in found.pop("OperationOutcome", ())]
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        raise CohortError(
            "The server answered a search with something other than a Bundle of resources that have ids. "
            "Check that the address is the base URL of a FHIR R4 server.",
            [f"GET {reply.url}", reply.body[:4000].decode(errors="replace")],
        ) from None
    labels = {each.code for each in (bundle.meta and bundle.meta.security) or ()}
    withheld += [
        f"The Bundle has the security label {each}." for each in _WITHHOLDING_LABELS if each in labels
    ]
    return Page(
        found,
        bundle.total,
        next((link.url for link in bundle.link or () if link.relation == "next"), None),
        any(entry.request and entry.request.method == "DELETE" for entry in bundle.entry or ()),
        stamp_of(bundle.meta and bundle.meta.last_updated) or reply.date,
        tuple(filter(None, withheld)),
        _base(bundle.entry[0].fullUrl) if bundle.entry else None,
    )


def _base(full_url: object) -> str | None:
    is_address = isinstance(full_url, str) and "://" in full_url
    return str(full_url).partition("/_history/")[0].rsplit("/", 2)[0] if is_address else None


def _resources(entries: list[_Entry]) -> dict[str, list[Found]]:
    found: dict[str, list[Found]] = {}
    for entry in entries:
        if (head := _decode_head(entry.resource)) is None:
            continue
        if not head.id and head.resource_type != "OperationOutcome":
            raise msgspec.ValidationError
        stamp = stamp_of(head.meta.last_updated) if head.meta else None
        found.setdefault(head.resource_type, []).append(Found(head.id or "", stamp, bytes(entry.resource)))
    return found


def _warning(outcome: bytes, url: str) -> str | None:
    said = said_in(outcome)
    if said.trouble:
        raise HttpError(
            f"The server {said.trouble} of a search. Show its message to its operator, or read from its $export.",
            [f"GET {url}", outcome.decode(errors="replace")],
            status=400 if said.is_refusal else None,
        )
    return said.withheld
