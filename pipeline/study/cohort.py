"""The one definition of a cohort that the engine runs. Every kind of study file expands to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from pipeline.study.definition import Criterion, Index, Input, Outcome, Selected
from pipeline.study.events import Event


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


class Target(NamedTuple):
    """An outcome that follows the moment of prediction, as the analyses need to know it."""

    name: str
    words: str
    """As in "readmitted within 30 days"."""
    horizon: timedelta = timedelta(0)
    ends_at_discharge: bool = False
    may_be_censored: bool = True
    stated_title: str | None = None

    @property
    def title(self) -> str:
        """As it stands in a sentence: "kidney failure"."""
        return self.stated_title or self.name.replace("_", " ")


@dataclass(frozen=True)
class CohortDefinition:
    events: dict[str, Event]
    index: Index
    inputs: dict[str, Input]
    criteria: dict[str, Filter]
    """In their order."""
    outcome: Outcome | None
    """None where the label is the diagnosis that the index stay itself was given."""
    groups: dict[str, str] = field(default_factory=dict)
    """By index event, the flow of the flow chart that counts its patients. The first that a patient has stands."""
    traced: tuple[str, ...] = ()
    """The inputs whose one result is marked in the table of events."""
    names: dict[str, str] = field(default_factory=dict)
    """What this study's users call an asset or a check, by its usual name."""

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
FOLLOW_UP_CRITERIA = {
    "left_out": LEFT_OUT._replace(failed="patients on the site's list to leave out"),
    "study_period": Filter("outside the study period"),
    "at_risk": Filter("dead or no longer followed by then, or not known to be at risk"),
    "first_eligible": Filter(
        "after the patient's first eligible one",
        description="Keeps each patient's first eligible index event",
    ),
    "before_outcome": Filter("after the outcome"),
    "outcome_known": Filter("whose records do not tell the outcome"),
}
"""Those that a study with an outcome can have without stating them."""


def follow_up_criteria(
    stated: dict[str, Criterion], index: Index, leaves_out: bool, has_period: bool
) -> dict[str, Filter]:
    """Every criterion of a study with an outcome, in order."""
    filters = FOLLOW_UP_CRITERIA | {
        name: Filter(
            f"that fail “{criterion.title}”, or lack the data for it",
            description=f"Keeps: {criterion.title}. The condition is {criterion.keep}",
            keep=criterion.keep,
            title=criterion.title,
        )
        for name, criterion in stated.items()
    }
    applies = {
        "left_out": leaves_out,
        "study_period": has_period,
        "at_risk": True,
        **dict.fromkeys(stated, True),
        "first_eligible": index.take == "first_eligible",
        "before_outcome": index.repeat is not None,
        "outcome_known": True,
    }
    return {name: filters[name] for name in applies if applies[name]}
