"""Keys: one spelling for each way that a reference can name a resource.

A key is either an id, or `system|value` for an identifier. No valid id holds a bar.
"""

from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import msgspec

_FORMS = {"?": "conditional", "#": "contained", "urn:": "urn", "/_history/": "versioned", "://": "absolute"}


class Identifier(msgspec.Struct, gc=False):
    system: str | None = None
    value: str | None = None
    type: Any = None


class Reference(msgspec.Struct, gc=False):
    reference: str | None = None
    identifier: Identifier | None = None
    type: str | None = None


def identifier_key(identifier: Identifier) -> str | None:
    return f"{identifier.system or ''}|{identifier.value}" if identifier.value else None


def is_identifier(key: str) -> bool:
    return "|" in key


@lru_cache(maxsize=2**15)
def literal_key(text: str, resource_type: str) -> str | None:
    """The key in a relative, absolute, versioned or conditional reference; None when it names another type."""
    path, _, query = text.strip().partition("?")
    parts = path.rstrip("/").split("/")
    if query.startswith("identifier="):
        token = unquote(query.removeprefix("identifier="))
        return (token if is_identifier(token) else f"|{token}") if parts[-1] == resource_type else None
    if len(parts) >= 4 and parts[-2] == "_history":
        del parts[-2:]
    if (
        len(parts) == 1
    ):  # a bare id, or a urn that its Bundle did not resolve: exporters use the uuid as the id
        return None if path.startswith("#") else path.removeprefix("urn:uuid:") or None
    return parts[-1] if parts[-2] == resource_type else None


def form_of(reference: Reference | None) -> str | None:
    """How a reference is written."""
    if reference is None or not reference.reference:
        return "by identifier" if reference and reference.identifier else None
    forms = [form for mark, form in _FORMS.items() if mark in reference.reference]
    return ", ".join(forms) or ("relative" if "/" in reference.reference else "bare id")


def base_of(reference: Reference | None) -> str | None:
    """The server that an absolute reference to a Patient names, in the form that `same_base` gives."""
    base, separator, _ = ((reference and reference.reference) or "").partition("?")[0].rpartition("/Patient/")
    return same_base(base) if separator and "://" in base else None


def same_base(url: str) -> str:
    """A base URL without what differs between two spellings of one server: scheme, usual port and case."""
    host, slash, path = url.strip().rstrip("/").lower().rpartition("://")[2].partition("/")
    return host.removesuffix(":443").removesuffix(":80") + slash + path


def key_of(reference: Reference | None, resource_type: str) -> str | None:
    """The key that a reference to a resource of this type gives. The literal goes before the identifier."""
    if reference is None:
        return None
    if reference.reference and not reference.reference.startswith("#"):
        return literal_key(reference.reference, resource_type)
    is_of_type = (reference.type or resource_type).lower().endswith(resource_type.lower())
    return identifier_key(reference.identifier) if reference.identifier and is_of_type else None
