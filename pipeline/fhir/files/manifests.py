"""Holds a saved Bulk Data export against its manifest, where that was saved with it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import unquote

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
