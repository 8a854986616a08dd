"""Follows a search from page to page. Whether that gave everything is for the count to say."""

from math import inf
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.search.bundle import Found
from pipeline.fhir.search.query import Query
from pipeline.fhir.search.server import NOT_TAKEN, REFUSED, Server
from pipeline.fhir.search.spool import Spooled

MAX_IDLE_PAGES = 200
"""Pages in a row that bring nothing new."""
_EXPIRED = (404, 410)
_SAMPLE = 200


class Walk(NamedTuple):
    found: dict[str, Spooled]
    totals: tuple[int | None, int | None]
    """On the first page and on the last."""
    has_ended: bool
    """False when the pages expired, went round in a loop, or were refused."""
    sample: list[Found]
    """Some whole resources, evenly spread over the pages."""
    is_refused: bool = False
    """The server refuses to page this far, as Medplum does past 10,000 results."""


def search_options(query: Query, page_size: int) -> dict[str, str]:
    elements = {"_elements": ",".join(query.elements)} if query.elements else {}
    return {"_count": str(page_size), **elements}


def walk(server: Server, query: Query, with_total: bool = False, most: float = inf) -> Walk:
    """Up to the page on which there are `most` resources."""
    options = search_options(query, int(min(server.settings.page_size, most)))
    url, page = server.first(query, options | ({"_total": "accurate"} if with_total else {}), most < inf)
    found, seen, idle, total = dict[str, Spooled](), {url}, 0, page.total
    sample, stride = list[Found](), 1
    while True:
        before, own = len(found), page.found.get(query.type, [])
        sample += own[-before % stride :: stride]
        while len(sample) > _SAMPLE:
            sample, stride = sample[::2], 2 * stride
        if query.keeps:
            own = [each if query.keeps(each.json) else Found(each.id, each.stamp, b"") for each in own]
        found |= server.spool.put(own)
        idle = 0 if len(found) > before else idle + 1
        so_far = Walk(found, (total, page.total), not page.next, sample)
        if not page.next or len(found) >= most:
            return so_far
        url = rebase(page.next, server.client.base, url, query.type)
        if url in seen or idle > MAX_IDLE_PAGES:
            return so_far
        seen.add(url)
        try:
            page = server.page(url, most < inf)
        except HttpError as error:
            if error.status not in (*_EXPIRED, *NOT_TAKEN):
                raise
            return so_far._replace(is_refused=error.status not in _EXPIRED)


def glance(server: Server, query: Query, most: int) -> list[Found] | None:
    """The start of a search that the caller can do without; None when the server does not answer it."""
    if "_sort" in query.lists and server.habits.is_slow:
        return None
    try:
        pages = server.spool.pages(walk(server, query, most=most).found)
        return [each for page in pages for each in page if each.json]
    except HttpError as error:
        if error.status in REFUSED or error.may_pass:
            return None
        raise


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
