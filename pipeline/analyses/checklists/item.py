"""An item of a checklist, and the places in a report that several items point to."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Item:
    number: str
    asks: str
    places: tuple[str, ...] = ()
    """Titles of sections, names of tables or charts, or `method` and a topic. A report may lack any of them."""
    rest: Mapping[str, str | None] = field(default_factory=dict)
    """What the authors must add to those, each with the place that would spare them it."""
    unless: str = ""
    """Why the item does not apply to a report with none of the places. With no reason, the authors must supply it."""


ANSWER = "The answer"
GROUPS = "Is it the same in every group of patients?"
SAMPLE_SIZE = ("sample_size",)
OUTCOME = ("method Outcome", "method Diagnoses")
INPUTS = ("method Inputs", "method Input")
STATISTICS = ("method Statistics", "method Predictions and stays")
UPDATING = ("Would recalibration help?", "recalibration", "updating")
SENSITIVITY = ("Does it depend on who is counted?",)
PERFORMANCE = (
    ANSWER,
    "Can it tell the diagnoses apart?",
    "Are its calls safe?",
    "per-episode",
    "per-step",
    "thresholds",
    "Can its probabilities be believed?",
    "Would acting on it help?",
)
