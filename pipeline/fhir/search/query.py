"""A search as a value: its parameters, how it is narrowed, and its halves."""

import re
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import Window

READ = "read"
"""In place of a parameter: the one resource with this id is read, not searched for."""
PATIENT_PARAMETERS = ("patient", "subject", "subject:identifier")
"""Those that name the patients of a search. Here `subject` stands for the type's own: see `parameter_name`."""
_ANY_ZONE = timedelta(days=1)
"""Servers differ in the zone that they assume for a time with no offset, so a window is widened by this."""
_SPECIAL = re.compile(r"([\\,|$])")
_SIDES = {"lt": "upper", "le": "upper", "gt": "lower", "ge": "lower"}


class Filter(NamedTuple):
    """For a search that is wider than what is wanted. Of what it drops, the id and `lastUpdated` are kept."""

    keeps: Callable[[bytes], bool]
    digest: str


@dataclass(frozen=True)
class Query:
    type: str
    lists: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By parameter: escaped values, of which one must match."""
    bounds: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By parameter and side."""
    elements: tuple[str, ...] | None = None
    filter: Filter | None = None

    @property
    def params(self) -> list[tuple[str, str]]:
        lists = [(parameter_name(self.type, name), ",".join(values)) for name, values in self.lists.items()]
        return lists + [(name, bound) for (name, _), bound in self.bounds.items()]

    @property
    def names_patients(self) -> bool:
        return not self.lists.keys().isdisjoint(PATIENT_PARAMETERS)

    def options(self, page_size: int) -> dict[str, str]:
        """What shapes the pages of its results. A server may refuse these and still answer the search."""
        elements = {"_elements": ",".join(self.elements)} if self.elements else {}
        return {"_count": str(page_size), **elements}

    def where(self, name: str, values: Iterable[str]) -> "Query":
        return replace(self, lists={**self.lists, name: tuple(sorted(values))})

    def bounded(self, name: str, prefix: str, moment: datetime | str) -> "Query":
        """Takes the place of a bound on the same side: HAPI accepts one on each."""
        text = moment if isinstance(moment, str) else instant(moment)
        return replace(self, bounds={**self.bounds, (name, _SIDES[prefix]): prefix + text})

    def during(self, window: Window | None) -> "Query":
        """None stands for the resources that have no date."""
        if window is None:
            return self.where("date:missing", ["true"])
        start, end = (side.replace(microsecond=0) for side in (window[0] - _ANY_ZONE, window[1] + _ANY_ZONE))
        return self.bounded("date", "ge", start).bounded("date", "le", end)

    def updated(self, prefix: str, moment: datetime) -> "Query":
        return self.bounded("_lastUpdated", prefix, moment)

    def latest_first(self) -> "Query":
        return self.where("_sort", ["-_lastUpdated"])

    def by_category(self) -> list["Query"]:
        """A search for each of its categories, since the servers that need one may not take a list."""
        return [self.where("category", [category]) for category in self.lists.get("category", ())] or [self]

    @property
    def divisible(self) -> list[str]:
        """The parameters that have several values, the longest first."""
        names = (name for name, values in self.lists.items() if len(values) > 1)
        return sorted(names, key=lambda name: -sum(map(len, self.lists[name])))

    def halves(self, name: str) -> list["Query"]:
        return [self.where(name, half) for half in halve(self.lists[name], scatter)]


def parameter_name(type: str, parameter: str) -> str:
    """As a server knows it. A type's patient element has a search parameter of the same name."""
    name, colon, modifier = parameter.partition(":")
    return f"{KINDS[type].patient or name}{colon}{modifier}" if name == "subject" else parameter


def instant(moment: datetime) -> str:
    digits = "milliseconds" if moment.microsecond and not moment.microsecond % 1000 else "auto"
    return moment.astimezone(UTC).isoformat(timespec=digits).replace("+00:00", "Z")


def escaped(value: str) -> str:
    return _SPECIAL.sub(r"\\\1", value)


def token(key: str) -> str:
    """An identifier key, whose first bar parts the system from the value."""
    return "|".join(map(escaped, key.split("|", 1)))


def scatter(value: str) -> int:
    """A key that sorts values as if at random, and the same on every night."""
    return zlib.crc32(value.encode(errors="replace"))


def halve(values: Collection[str], position: Callable[[str], int]) -> list[list[str]]:
    """Parts two or more values at the first bit in which their positions differ.

    Halving again and again makes batches that stay the same when other values come or go, so that a new
    patient changes one of last night's searches and not all of them.
    """
    positions = {value: position(value) for value in values}
    bit = (min(positions.values()) ^ max(positions.values())).bit_length() - 1
    if bit < 0:
        return [sorted(values)[::2], sorted(values)[1::2]]
    return [[value for value in values if positions[value] >> bit & 1 == side] for side in (0, 1)]
