"""The one interface behind which servers, exports and files stand."""

import shutil
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import msgspec

from pipeline.progress import Progress, silent
from pipeline.study.codes import CodeSet

if TYPE_CHECKING:
    from pipeline.fhir.elements import Elements

ResourceType = str
"""A key of `pipeline.fhir.resources.KINDS`."""
CONTAINERS: dict[str, str] = {"Condition": "Encounter", "Observation": "DiagnosticReport"}
"""Where servers put a type's resources when they do not give them ids of their own."""
Window = tuple[datetime, datetime]


@dataclass(frozen=True)
class Request:
    """Resources of one type that meet every criterion that is not None. An empty set matches nothing.

    Keys are those of `pipeline.fhir.references`: an id, or an identifier.
    """

    stage: str
    """Names this read among those of one extraction, the same from night to night."""
    type: ResourceType
    codes: CodeSet | None = None
    """A coding of `code`, or of a component's `code`, matches."""
    patients: frozenset[str] | None = None
    """Its reference to the patient has one of these keys."""
    speculative: frozenset[str] = frozenset()
    """Identifier keys in `patients` of a system that no reference has been seen to use. A source that pays for
    each key, as a server does, leaves them out until it sees such a reference."""
    keys: frozenset[str] | None = None
    """The resource itself has one of these keys."""
    linked_to: frozenset[str] | None = None
    """A Patient whose `link.other` has one of these keys."""
    classes: frozenset[str] | None = None
    """An Encounter with one of these class codes."""
    windows: Mapping[str, Window] | None = None
    """For each key in `patients`, the times that matter. An Observation with no effective time is wanted too,
    since `issued` may place it. A source may return results outside the window: the caller cuts exactly."""
    elements: tuple[str, ...] | None = None
    """The top-level elements that the caller reads, under their JSON names; None for all."""
    may_hold_left_out: bool = False
    """The site's list to leave out has not been applied yet, so a source keeps nothing of the answer on disk."""
    expects: "Expectation | None" = None

    @property
    def is_across_patients(self) -> bool:
        return self.patients is None and self.keys is None and self.linked_to is None


@dataclass(frozen=True)
class Expectation:
    """What the caller has reason to expect. It narrows nothing: a server's audit looks there first."""

    owners: Mapping[str, str] = field(default_factory=dict)
    """The person behind each key in `patients`."""
    codes: tuple[CodeSet, ...] = ()
    """A patient who has no resource with one of these is dropped."""
    keys: frozenset[str] = frozenset()
    """Resources that others refer to."""


class Resource(NamedTuple):
    """The latest copy of a resource. References to `urn:` entries of its Bundle are already resolved."""

    id: str
    json: bytes
    origin: str
    """Where it was read (a file, or a request), for the operator's private file. `Elements.origins` has the line."""


class Receipt(NamedTuple):
    """Why one query or file is known to be complete. It is shared, so it holds no id, URL or file name."""

    method: str
    expected: int
    received: int
    requests: int = 0
    bytes: int = 0


class Audit(NamedTuple):
    """How the question that was put to a server was checked. It is shared, like a receipt."""

    resource: str
    method: str
    could_miss: str


@dataclass(frozen=True)
class Answer:
    """Everything that a request matches, each resource once. The caller applies every filter again."""

    elements: "Elements"
    receipts: list[Receipt] = field(default_factory=list)
    duplicates: int = 0
    """Further copies of these resources that were dropped."""
    notes: tuple[str, ...] = ()
    """What the operator should know, such as why everything was read in full. Fit to share."""
    audits: tuple[Audit, ...] = ()
    withheld: tuple[str, ...] = ()
    """The source's own warnings that it leaves resources out. Private."""
    contained: int = 0
    """Resources that meet the request, but lie inside other resources and are not in `elements`."""
    bases: frozenset[str] = frozenset()
    """The addresses that the source is known to have, as `references.same_base` gives them."""

    @cached_property
    def resources(self) -> list[Resource]:
        """In the order of their ids. They are all held in memory, so this is for small reads."""
        return self.elements.resources()


@dataclass(frozen=True)
class Extraction:
    """What a source is told when it is opened."""

    id: str
    state: Path
    """A private folder that is the source's own, kept between nights."""
    full: bool = False
    """Trust nothing that an earlier extraction left in `state`."""
    progress: Progress = silent


def discard_elements(state: Path) -> None:
    """Deletes the elements that sources keep anywhere under this folder.

    It needs no open source, since it must also work after a failure to open one.
    """
    for folder in [*state.rglob("answers*/"), *state.rglob("shards/")]:
        shutil.rmtree(folder, ignore_errors=True)


class Source(Protocol):
    @property
    def description(self) -> str:
        """For the manifest: the kind of source and where it is, without credentials."""

    def version(self) -> str | None:
        """A value that changes whenever the data does, where the source can tell cheaply."""

    def read(self, request: Request) -> Answer:
        """The whole answer, or a CohortError."""

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        """Up to `size` resources of a type, from all over the source. It may give fewer than it has."""

    def finish(self, patients: Collection[str]) -> None:
        """The extraction has made its last read, and the patients with these keys take part in the study.

        Drops from `state` whatever it did not use, and all but hashes of everyone else.
        """

    def close(self) -> None:
        """Let go of connections."""


_WEEK_SECONDS = 6.5 * 24 * 3600  # the seventh night, even when it starts a little early
_WEEK_RUNS = 7


class Week(msgspec.Struct, frozen=True):
    """The time after which what was kept from earlier nights must be read again.

    An import can keep its sender's `lastUpdated`, and then no count by that stamp shows the change. The week ends by
    our clock, by the server's, or after seven runs, so that no wrong clock can prolong it.
    """

    began: float
    began_at_server: float | None = None
    extractions: tuple[str, ...] = ()

    @classmethod
    def starting(cls, at_server: datetime | None = None) -> "Week":
        return cls(time.time(), at_server.timestamp() if at_server else None)

    def then(self, extraction: str) -> "Week":
        return msgspec.structs.replace(
            self, extractions=tuple(dict.fromkeys([*self.extractions, extraction]))
        )

    def is_over(self, at_server: datetime | None = None) -> bool:
        spans = [time.time() - self.began]
        if at_server and self.began_at_server:
            spans.append(at_server.timestamp() - self.began_at_server)
        return max(spans) >= _WEEK_SECONDS or len(self.extractions) > _WEEK_RUNS
