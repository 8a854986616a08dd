"""The resources in any JSON text: one, several, an array, or Bundles with their `urn:` references."""

import hashlib
import re
from codecs import BOM_UTF8
from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from pipeline.fhir.elements import NOT_UTF8, TOO_DEEP, top_level, whole_characters
from pipeline.fhir.files.completeness import Page
from pipeline.fhir.files.formats import PATIENT_ELEMENT
from pipeline.fhir.files.members import COPY_AGAIN, MAX_NESTED_BUNDLES, NO_TYPE, Damage

_TYPE_NAME = re.compile(r"[A-Z][a-z][A-Za-z]*")
_URN_REFERENCE = re.compile(rb'("reference"\s*:\s*)"(urn:[^"]*)"')
_NOT_IN_AN_ID = re.compile(r"[^\w.-]")
_LIKE_FHIR = re.compile(PATIENT_ELEMENT + rb'"(reference|identifier)"|"birthDate"\s*:')
_NOTHING = Raw(b"null")
_LATEST_YEAR = "9999"


class _Node(msgspec.Struct, gc=False):
    """A resource, or an entry of a Bundle."""

    resourceType: Any = None
    id: Any = None
    entry: Raw = _NOTHING
    link: Raw = _NOTHING
    total: Raw = _NOTHING
    fullUrl: Any = None
    resource: Raw = _NOTHING
    request: Raw = _NOTHING


class _Exchange(msgspec.Struct):
    request: dict[str, Any]
    response: dict[str, Any] = {}


class Parsed(NamedTuple):
    """One JSON value of a file, which is nearly always a resource."""

    type: str | None
    """None for JSON that is no FHIR resource."""
    line: int
    json: bytes = b""
    page: Page | None = None
    """Of a Bundle."""
    is_deletion: bool = False


Urns = ChainMap[bytes, bytes]
_values = msgspec.json.Decoder(Raw).decode_lines
_array = msgspec.json.Decoder(list[Raw] | None).decode
_node = msgspec.json.Decoder(_Node).decode


def is_type_name(value: object) -> bool:
    return isinstance(value, str) and _TYPE_NAME.fullmatch(value) is not None


def resources_in(text: bytes, line: int) -> list[Parsed]:
    """`line` is the number of the line on which the text begins."""
    text = whole_characters(text.removeprefix(BOM_UTF8))
    walk = _Walk(text, line)
    try:
        return [resource for value in _values(text) for resource in walk.resources(value)]
    except RecursionError:
        raise Damage(TOO_DEEP, line) from None
    except msgspec.ValidationError:
        raise Damage(f"a Bundle is malformed. {COPY_AGAIN}", walk.line) from None
    except UnicodeDecodeError:
        raise Damage(NOT_UTF8, walk.line) from None
    except msgspec.DecodeError as error:
        at = re.search(r"\(byte (\d+)\)", str(error))
        line += text.count(b"\n", 0, int(at[1]) if at else len(text.rstrip()))
        raise Damage(f"the JSON is {'malformed' if at else 'truncated'}. {COPY_AGAIN}", line) from None


class _Walk:
    """Goes through a text from front to back, keeping count of its lines."""

    def __init__(self, text: bytes, line: int) -> None:
        self._text, self._position, self.line = text, 0, line

    def resources(self, value: Raw) -> Iterator[Parsed]:
        values = _array(value) or [] if memoryview(value)[0] == ord("[") else [value]
        return self._entries(values, ChainMap(), 0)

    def _entries(self, values: list[Raw], outer: Urns, depth: int) -> Iterator[Parsed]:
        entries = [_unwrapped(value) for value in values]
        inner = {
            url.encode(): msgspec.json.encode(f"{node.resourceType}/{_id(value, node, url)}")
            for value, node, url in entries
            if url.startswith("urn:")
        }
        urns = outer.new_child(inner)
        for whole, (value, node, url) in zip(values, entries, strict=True):
            is_empty_entry = depth and value is whole and node.resourceType is None and node.id is None
            if node.resourceType == "Bundle":
                yield from self._bundle(node, urns, depth + 1)
            elif not is_empty_entry or _LIKE_FHIR.search(value):
                yield self._resource(bytes(value), node, url, urns)
            elif node.request != _NOTHING:
                yield from _deletion(value, self.line)

    def _bundle(self, node: _Node, urns: Urns, depth: int) -> Iterator[Parsed]:
        if depth > MAX_NESTED_BUNDLES:
            raise Damage(f"over {MAX_NESTED_BUNDLES} Bundles lie inside each other. {COPY_AGAIN}", self.line)
        values = _array(node.entry) or []
        page = Page.of(self.line, len(values), *map(msgspec.json.decode, (node.total, node.link)))
        yield Parsed("Bundle", self.line, page=page)
        yield from self._entries(values, urns, depth)

    def _resource(self, json: bytes, node: _Node, url: str, urns: Urns) -> Parsed:
        position = self._text.find(json, self._position)
        self.line += self._text.count(b"\n", self._position, position)
        self._position = position
        if not is_type_name(node.resourceType):
            if _LIKE_FHIR.search(json):
                raise Damage(NO_TYPE, self.line)
            return Parsed(None, self.line, json=json)
        if b'"urn:' in json:
            json = _URN_REFERENCE.sub(lambda at: at[1] + urns[at[2]] if at[2] in urns else at[0], json)
        if node.id in (None, ""):
            json = msgspec.json.encode({**top_level(json), "id": _id(json, node, url)})
        return Parsed(node.resourceType, self.line, json)


def _unwrapped(value: Raw) -> tuple[Raw, _Node, str]:
    """The resource in an entry, with the entry's `fullUrl`; or the value itself, when it is no entry."""
    node = _object(value)
    if node.resourceType is not None or node.resource == _NOTHING:
        return value, node, ""
    return node.resource, _object(node.resource), node.fullUrl if isinstance(node.fullUrl, str) else ""


def _object(value: Raw) -> _Node:
    """Anything but an object has a type that is no name."""
    return _node(value) if memoryview(value)[0] == ord("{") else _Node(resourceType="")


def _id(json: Raw | bytes, node: _Node, url: str) -> str:
    """With no id of its own, a resource goes by its entry's address, or else by its content."""
    if node.id not in (None, ""):
        return str(node.id)
    last = url.removeprefix("urn:uuid:").partition("/_history/")[0].rstrip("/").rpartition("/")[2]
    return _NOT_IN_AN_ID.sub("-", last) or hashlib.sha256(json).hexdigest()[:32]


def _deletion(entry: Raw, line: int) -> Iterator[Parsed]:
    """A DELETE in a history or an export is a copy that meets no request. Undated, it is the latest."""
    exchange = msgspec.json.decode(entry, type=_Exchange)
    url = str(exchange.request.get("url")).partition("/_history/")[0]
    type, _, id = "/".join(url.split("/")[-2:]).partition("/")
    if exchange.request.get("method") == "DELETE" and id:
        meta = {"lastUpdated": exchange.response.get("lastModified") or _LATEST_YEAR}
        yield Parsed(
            type, line, msgspec.json.encode({"resourceType": type, "id": id, "meta": meta}), is_deletion=True
        )
