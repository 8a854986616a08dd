"""What the product needs to know of a type of resource."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from msgspec import Struct

Token = tuple[str | None, str]
"""A system, and a code in it."""
Referenced = Mapping[tuple[str, str], Any]
"""By type and key, the decoded resources that others refer to for their code."""
NO_ORDER = ("proposal", "option")
"""The intents of a request with which nothing has been ordered."""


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
    """A number, a part of an Observation, or the quantities that state a dose and its rate."""
    words: Sequence[str] = ()
    """The texts and displays that go with its codes."""
    route: Sequence[str] = ()
    """Of a drug: the codes and words of its route."""
    modifiers: Sequence[str] = ()
    """Of the part of the resource that it comes from."""
    why_unused: str | None = None
    lasts: timedelta | None = None
    """Where it has a length and no end."""
    leaves_its_stay: bool = False
    """The Encounter that it refers to says nothing of its time, as with a prescription to take home."""
    is_only_reported: bool = False
    """`start` is when it was issued or asserted, since the resource does not say when it took place."""
    horizon: tuple[float, float] | None = None
    """Of a risk: the fewest and the most days that it can be meant to cover."""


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
    refers_to: Callable[[Any], Iterable[tuple[str, str]]] | None = None
    """Gives the type and the key of each resource that may hold the code of one of these."""
    patient: str | None = "subject"
    """The element that refers to its patient."""
    encounter: str | None = None
    """The element that refers to the Encounter by which an event's time is narrowed. No rule is shown it."""
    shown_whole: tuple[str, ...] = ()
    """The dates that its rule computes with. For the others it is shown placeholders."""
