"""The one definition of a cohort that the engine runs. Every kind of study file expands to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from pipeline.study.definition import Index, Input, Outcome, Selected
from pipeline.study.events import Event
from pipeline.study.expressions import Type
from pipeline.study.task import Task

ALWAYS: dict[str, Type] = {"age": "number", "sex": "text", "stay_days": "number"}
"""The inputs that need no event."""


class Filter(NamedTuple):
    """A criterion, and with it a line of the flow chart and a verdict of `explain`."""

    failed: str
    """In the flow chart, what those who fail it are."""
    passed: str = ""
    description: str = ""
    """Of its asset. With none, the stage that finds out what it asks applies it too."""
    keep: str | None = None
    """An expression over the inputs. With none, it is the Python function of its name."""
    title: str = ""
    """Of an expression, as the study file gives it."""
    is_on: bool = True
    """One that is switched off passes everyone."""


@dataclass(frozen=True)
class CohortDefinition:
    events: dict[str, Event]
    index: Index
    inputs: dict[str, Input]
    criteria: dict[str, Filter]
    """In their order."""
    task: Task
    outcome: Outcome | None = None
    """None where the label is the diagnosis that the index stay itself was given."""
    groups: dict[str, str] = field(default_factory=dict)
    """By index event, the flow of the flow chart that counts its patients. The first that a patient has stands."""
    traced: tuple[str, ...] = ()
    """The inputs whose one result is marked in the table of events."""
    names: dict[str, str] = field(default_factory=dict)
    """What this study's users call an asset, a check or a compared model, by its usual name."""
    given: dict[str, Type] = field(default_factory=ALWAYS.copy)
    """The inputs that a sample has without any event."""
    hidden: tuple[str, ...] = ()
    """The inputs that no model may take."""
    watched: tuple[str, ...] = ()
    """Those that monitoring follows beside the model's."""
    baseline_inputs: tuple[str, ...] = ()
    """Those from which local models learn, if not every number."""
    minor: tuple[str, ...] = ()
    """Those that the report leaves out, unless monitoring follows them."""
    needs_onset: bool = False
    """A candidate whose diagnosis has no onset is excluded."""

    def name_of(self, usual: str) -> str:
        return self.names.get(usual, usual)

    @property
    def is_once(self) -> bool:
        """No patient has more than one sample."""
        return self.index.take != "every" and not self.index.repeat

    @property
    def endings(self) -> dict[str, list[Selected]]:
        """The events that end follow-up, by how they end it."""
        return self.outcome.selected if self.outcome else {}

    def with_sources(self, names: Iterable[str]) -> list[Event]:
        """These events and all that they are derived from, each after its own sources. Raises ValueError."""
        sources, waiting = dict[str, list[str]](), list(names)
        for name in waiting:
            if name not in sources:
                sources[name] = list(self.events[name].derived_from)
                waiting += sources[name]
        try:
            return [self.events[name] for name in TopologicalSorter(sources).static_order()]
        except CycleError as error:
            circle = " needs ".join(reversed(error.args[1]))
            raise ValueError(f"definition.events are derived in a circle: {circle}. Break it") from None

    def happen_at(self, names: Iterable[str]) -> list[Event]:
        """These events, with each one that is derived replaced by those that it happens at."""
        events = [self.events[name] for name in names]
        for event in events:
            events += (self.events[name] for name in (event.derivation.at if event.derivation else ()))
        return [event for event in events if not event.derivation]

    @cached_property
    def stages(self) -> dict[str, list[Event]]:
        """The events that each stage of the cohort needs."""
        history = (name for name, event in self.events.items() if event.is_history)
        return {
            "index": self.with_sources([*self.index.event, *history]),
            "input": self.with_sources(name for taken in self.inputs.values() for name in taken.event),
            "outcome": self.with_sources(one.event for ending in self.endings.values() for one in ending),
        }

    @cached_property
    def used(self) -> dict[str, Event]:
        """The events that some stage needs."""
        return {event.name: event for events in self.stages.values() for event in events}


LEFT_OUT = Filter(
    "on the site's list to leave out",
    "not on the list to leave out",
    "Leaves out the patients on the site's list: research opt-outs and test patients",
)
