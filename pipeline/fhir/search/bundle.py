"""One page of a search: its resources, its total, and where it goes on."""

from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.http.reply import HttpError, Refused, Reply
from pipeline.fhir.outcomes import Outcome, read_outcome
from pipeline.study.dates import parse_moment

# Never `no-store`: HAPI then returns the first page alone.
HEADERS = {"Prefer": "handling=strict", "Cache-Control": "no-cache"}
_WITHHOLDING_LABELS = ("REDACTED", "MASKED")


class Entry(NamedTuple):
    """A resource as a server sent it."""

    id: str
    last_updated: datetime | None
    json: bytes


class Page(NamedTuple):
    entries: dict[str, list[Entry]]
    """By resource type."""
    url: str = ""
    total: int | None = None
    next: str | None = None
    has_deletion: bool = False
    """In a history, an entry stands for a deletion."""
    clock: datetime | None = None
    """When the server made the Bundle. The Date header, which may be a proxy's, comes second."""
    withheld: tuple[str, ...] = ()
    """The server's warnings that it left resources out. Private."""
    notes: tuple[str, ...] = ()
    base: str | None = None
    """The address that the server gives itself, which behind a proxy is not the one that was asked."""

    def of(self, type: str) -> list[Entry]:
        return self.entries.get(type, [])


class _Meta(msgspec.Struct, rename="camel", gc=False):
    last_updated: object = None


class _Head(msgspec.Struct, rename="camel", gc=False):
    resource_type: str
    id: str | None = None
    meta: _Meta | None = None


class _BundleEntry(msgspec.Struct, gc=False):
    resource: msgspec.Raw = msgspec.Raw(b"null")
    request: dict[str, Any] | None = None
    fullUrl: object = None


class _Bundle(msgspec.Struct):
    resourceType: str
    meta: dict[str, Any] | None = None
    total: int | None = None
    link: list[dict[str, Any]] | None = None
    entry: list[_BundleEntry] | None = None


_decode_bundle = msgspec.json.Decoder(_Bundle).decode
_decode_head = msgspec.json.Decoder(_Head | None).decode


def decode_page(reply: Reply, read_type: str | None = None) -> Page:
    """The reply to a read of one resource, of the type `read_type`, is a page with that resource."""
    try:
        if read_type and (head := _decode_head(reply.body)) and head.resource_type == read_type:
            bundle = _Bundle("Bundle", total=1, entry=[_BundleEntry(msgspec.Raw(reply.body))])
        else:
            bundle = _decode_bundle(reply.body)
        if bundle.resourceType == "OperationOutcome" and read_outcome(reply.body).is_refusal:
            _checked_outcome(reply.body, reply.url)
        if bundle.resourceType != "Bundle":
            raise msgspec.ValidationError
        entries, meta = _by_type(bundle.entry or []), bundle.meta or {}
        labels = [label.get("code") for label in meta.get("security") or ()]
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError, AttributeError, TypeError):
        raise CohortError(
            "The server answered a search with something other than a Bundle of resources that have ids. "
            "Check that the address is the base URL of a FHIR R4 server.",
            [f"GET {reply.url}", reply.body[:4000].decode(errors="replace")],
        ) from None
    outcomes = [_checked_outcome(entry.json, reply.url) for entry in entries.pop("OperationOutcome", ())]
    withheld = [warning for outcome in outcomes for warning in outcome.withheld]
    withheld += [
        f"The Bundle has the security label {label}." for label in _WITHHOLDING_LABELS if label in labels
    ]
    links = {str(link.get("relation")): link.get("url") for link in reversed(bundle.link or ())}
    address = str(bundle.entry[0].fullUrl) if bundle.entry else ""
    return Page(
        entries,
        reply.url,
        bundle.total,
        str(links["next"]) if links.get("next") else None,
        any(entry.request and entry.request.get("method") == "DELETE" for entry in bundle.entry or ()),
        instant_in(meta.get("lastUpdated")) or reply.date,
        tuple(withheld),
        tuple(note for outcome in outcomes for note in outcome.notes),
        address.partition("/_history/")[0].rsplit("/", 2)[0] if "://" in address else None,
    )


def instant_in(written: object) -> datetime | None:
    try:
        return parse_moment(written, UTC).instant if isinstance(written, str) else None
    except ValueError:
        return None


def rebase(link: str, base: str, current: str = "", type: str | None = None) -> str:
    """A link of the page `current`, under our base. Behind a proxy, a server does not know its address."""
    ours = urlsplit(base)
    try:
        theirs = urlsplit(urljoin(current if link.startswith("?") else f"{base}/", link))
    except ValueError:
        return current
    segments = theirs.path.split("/")
    starts = [at for at, segment in enumerate(segments) if segment == type or segment.startswith(("_", "$"))]
    if f"{theirs.path}/".startswith(f"{ours.path}/") and (ours.path or theirs.netloc == ours.netloc):
        path = theirs.path
    elif starts:
        path = "/".join([ours.path, *segments[starts[0] :]])
    else:
        path = ours.path if theirs.query else theirs.path
    return ours._replace(path=path, query=theirs.query).geturl()


def _by_type(bundle_entries: list[_BundleEntry]) -> dict[str, list[Entry]]:
    entries: dict[str, list[Entry]] = {}
    for bundle_entry in bundle_entries:
        if (head := _decode_head(bundle_entry.resource)) is None:
            continue
        if not head.id and head.resource_type != "OperationOutcome":
            raise msgspec.ValidationError
        last_updated = instant_in(head.meta.last_updated) if head.meta else None
        entry = Entry(head.id or "", last_updated, bytes(bundle_entry.resource))
        entries.setdefault(head.resource_type, []).append(entry)
    return entries


def _checked_outcome(json: bytes, url: str) -> Outcome:
    outcome = read_outcome(json)
    if outcome.trouble:
        raise (Refused if outcome.is_refusal else HttpError)(
            f"The server {outcome.trouble} of a search. Show its message to its operator, or read from its $export.",
            [f"GET {url}", json.decode(errors="replace")],
            status=400 if outcome.is_refusal else None,
        )
    return outcome
