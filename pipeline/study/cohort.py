"""The one definition of a cohort that the engine runs. Every kind of study file expands to it."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Literal, NamedTuple

from pipeline.study.definition import Index, Input, Outcome, Selected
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
    candidate: Literal["patient", "stay", "moment"]
    """What the flow chart counts, and so what a row of `decisions` is."""
    events: dict[str, Event]
    index: Index
    inputs: dict[str, Input]
    criteria: dict[str, Filter]
    """In their order."""
    outcome: Outcome | None
    """None where the label is the diagnosis that the index stay itself was given."""

    @property
    def endings(self) -> dict[str, list[Selected]]:
        """The events that end follow-up, by how they end it."""
        return self.outcome.selected if self.outcome else {}

    @cached_property
    def stages(self) -> dict[str, list[Event]]:
        """The events that each stage of the cohort needs."""
        names = {
            "index": self.index.event,
            "input": [name for each in self.inputs.values() for name in each.event],
            "outcome": [one.event for own in self.endings.values() for one in own],
        }
        return {stage: [self.events[name] for name in dict.fromkeys(own)] for stage, own in names.items()}

    @property
    def first_asset(self) -> str:
        return {"patient": "conditions", "stay": "admissions", "moment": "subjects"}[self.candidate]

    @property
    def samples(self) -> str:
        """The name of the table that has a row for each included moment of prediction."""
        return {"patient": "cohort", "stay": "steps", "moment": "samples"}[self.candidate]

    @property
    def sample_word(self) -> str:
        """What the report calls the samples."""
        return "patients" if self.candidate == "patient" else self.samples
