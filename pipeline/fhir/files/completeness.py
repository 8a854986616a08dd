"""Losses that no file can show by itself: a file that an export's manifest lists, or a page of a saved search.

Most servers give each page the `self` link that the page before it has as `next`. Some spell the two differently, and
then only `total` tells. Epic gives every page the first one's `self` link, and its own size as `total`. Its pages are
whole if one of them is the last, and their `next` links skip no number. If those hold no number, a missing page in the
middle cannot be told.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec

_OUTCOME, _DELETIONS = "OperationOutcome", "deletion"


class Listed(msgspec.Struct, frozen=True):
    """A file that a manifest lists."""

    url: str = ""
    type: str = ""
    count: int | None = None
    is_of_changes: bool = False
    """The export was asked for with `_since`."""
    has_next_page: bool = False

    @property
    def stem(self) -> str:
        return _stem(unquote(self.url.partition("?")[0]).rpartition("/")[2])


class _Link(msgspec.Struct):
    relation: str | None = None


class _Manifest(msgspec.Struct):
    output: list[Listed]
    error: list[Listed] | None = None
    deleted: list[Listed] | None = None
    link: list[_Link] | None = None
    request: object = None


def listed_in(json: bytes) -> list[Listed]:
    """Nothing, for JSON that is no manifest."""
    try:
        manifest = msgspec.json.decode(json, type=_Manifest, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return []
    is_of_changes = "_since=" in str(manifest.request)
    has_next_page = any(link.relation == "next" for link in manifest.link or ())
    sections = (("", manifest.output), (_OUTCOME, manifest.error), (_DELETIONS, manifest.deleted))
    return [
        Listed(file.url, type or file.type, file.count, is_of_changes, has_next_page)
        for type, files in sections
        for file in files or ()
    ]


def shortfall(
    listed: Iterable[Listed], files: Collection[tuple[str, Mapping[str, int]]], types: Iterable[str]
) -> str | None:
    """What the files lack. Each is given by its name, and its resources by type.

    Tools rename the files that they save, so names count only where one of a type has kept its own.
    """
    promised = {file.url: file for file in listed if file.count != 0}.values()
    if promised and all(file.has_next_page for file in promised):
        return "a further page of files, and that page is not there"
    if promised and all(file.is_of_changes for file in promised):
        return "only what changed after a date (`_since`), and no manifest lists the rest"
    names = Counter(_stem(name) for name, _ in files)
    filled = Counter(_stem(name) for name, held in files if held)
    for type in (*types, _OUTCOME):
        of_type = [file for file in promised if file.type == type]
        held = [counts[type] for _, counts in files if counts.get(type)]
        counted = sum(file.count or 0 for file in of_type)
        if sum(held) < counted:
            return f"{counted:,} {type}s, and the files hold {sum(held):,}"
        named = (Counter(file.stem for file in of_type) & (names if type == _OUTCOME else filled)).total()
        lacks_counts, present = not all(file.count for file in of_type), named or len(held)
        if (named or lacks_counts) and present < len(of_type):
            return f"{len(of_type):,} files of {type}s, and the source has {present:,} of them"
    has_own_names = any(file.stem in names for file in promised)
    if has_own_names and any(file.type == _DELETIONS and file.stem not in names for file in promised):
        return "a file of deletions that the source lacks"
    return None


def _stem(name: str) -> str:
    return name.lower().removesuffix(".gz").removesuffix(".ndjson").removesuffix(".jsonl")


MISSING_PAGE = (
    "this Bundle is one page of a search, and not all of the others are in the source. "
    "Save every page, or give the server's URL as the source."
)
_NUMBERED = re.compile(r"[A-Za-z_-]{0,8}([0-9]{1,6})")


class Page(msgspec.Struct, array_like=True):
    """Its links are digests, since they can name a patient."""

    line: int
    entries: int
    total: int
    self_link: str | None
    next_link: str | None
    follows_another: bool
    next_numbers: dict[str, int] = {}
    """The parameters by which `next` differs from `self`, where they may be a page's number or an offset."""

    @classmethod
    def of(cls, line: int, entries: int, total: Any, links: Any) -> "Page":
        listed = [link for link in links if isinstance(link, dict)] if isinstance(links, list) else []
        urls = {str(link.get("relation")): str(link["url"]) for link in listed if link.get("url")}
        total = total if isinstance(total, int) and 0 <= total < 2**63 else 0
        follows = "previous" in urls or "prev" in urls or ("next" not in urls and entries < total)
        added = set(_parameters(urls.get("next", ""))) - set(_parameters(urls.get("self", "")))
        numbers = {
            name: int(number[1])
            for name, value in added
            if name not in ("patient", "subject") and (number := _NUMBERED.fullmatch(value))
        }
        return cls(
            line, entries, total, _digest(urls.get("self")), _digest(urls.get("next")), follows, numbers
        )


def first_with_missing_successor(pages: Sequence[Page]) -> int | None:
    by_self_link = defaultdict[str | None, dict[str | None, Page]](dict)
    for page in pages:
        by_self_link[page.self_link][page.next_link] = page
    unmatched = [n for n, page in enumerate(pages) if page.next_link and page.next_link not in by_self_link]
    # Pages that share a `self` link, and go on differently, are those of one search.
    is_whole = {
        link: _is_whole(list(search.values()))
        for link, search in by_self_link.items()
        if link
        and len(search) > 1
        and not any(next_link and next_link in by_self_link for next_link in search)
    }
    links_match = len(unmatched) < sum(bool(page.next_link) for page in pages)
    links_tell = links_match or bool(is_whole) or not any(page.follows_another for page in pages)
    entries = sum(page.entries for page in pages)
    for n in unmatched:
        link = pages[n].self_link
        if not is_whole[link] if link in is_whole else links_tell or pages[n].total > entries:
            return n
    return None


def _is_whole(search: list[Page]) -> bool:
    continued = [page for page in search if page.next_link]
    if len(continued) == len(search) or max(page.total for page in search) > sum(p.entries for p in search):
        return False
    names = set.intersection(*(set(page.next_numbers) for page in continued))
    size = continued[0].entries
    return not any(
        _skips(name, sorted({page.next_numbers[name] for page in continued}), size) for name in names
    )


def _skips(name: str, numbers: list[int], page_size: int) -> bool:
    """Whether pages' numbers, or their offsets, leave one out. Numbers at uneven distances are neither."""
    gaps = [later - earlier for earlier, later in pairwise(numbers)]
    if name == "page":
        return numbers[0] > 2 or any(gap > 1 for gap in gaps)
    may_be_offsets = numbers[0] > 2 or numbers[0] == page_size > 0
    step = min([numbers[0], *gaps]) if may_be_offsets else 1
    return any(gap > step for gap in gaps) and all(gap % step == 0 for gap in gaps)


def _parameters(url: str) -> list[tuple[str, str]]:
    return sorted(parse_qsl(url.partition("?")[2]))


def _digest(url: str | None) -> str | None:
    """Without the host, which a proxy can change."""
    if url is None:
        return None
    path = url.partition("?")[0]
    segments = path.rstrip("/").split("/")[3 if "://" in path else 0 :]
    return hashlib.sha256(ascii((segments, _parameters(url))).encode()).hexdigest()[:16]
