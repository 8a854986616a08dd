"""What the product needs to know of a type of resource."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from msgspec import Struct

Token = tuple[str | None, str]
"""A system, and a code in it."""
Referenced = Mapping[str, Any]
"""By key, the decoded resources that others refer to for their code."""


class Occurrence(NamedTuple):
    """Something that a resource says happened. Times are as written."""

    codes: Sequence[Token]
    start: str | None
    known: str | None = None
    """When it became known, if not when it happened."""
    end: str | None = None
    is_open: bool = False
    """It has no end because it is still under way."""
    value: Any = None
    """A number, or a part of an Observation."""
    modifiers: Sequence[str] = ()
    """Of the part of the resource that it comes from."""
    doubt: str | None = None
    lasts: timedelta | None = None
    """Where it has a length and no end."""


class Kind(NamedTuple):
    name: str
    struct: type[Struct]
    """The elements that are read. Nothing else is decoded, or asked of a server."""
    split_by: tuple[str, str] | None = None
    """A date parameter by which a search that is too large can be divided, and the element that it searches."""
    has_code: bool = False
    """All that selects it is in `code`, and a server can search by that."""
    occurrences: Callable[[Any, Referenced], Iterable[Occurrence]] | None = None
    """For a type whose resources are events by themselves, with no stay to give them a time."""
    statuses: tuple[str, ...] = ()
    """Those with which it happened."""
    void_statuses: tuple[str, ...] = ("entered-in-error",)
    refers_to: tuple[str, Callable[[Any], Iterable[str]]] | None = None
    """The type of resource that may hold its code, and the keys of those that one resource refers to."""
    patient: str | None = "subject"
    """The element that refers to its patient."""
