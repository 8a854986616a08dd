"""The prediction task: what a study's model is judged on, as data that every analysis reads alike.

A class is an outcome. A task has either one outcome, which follows the time of prediction, or a class for each
diagnosis, which is judged against the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

WITHOUT, CENSORED = "no outcome", "censored"
NO_EVENT = ("horizon", "discharge", "competing")
"""The ways in which follow-up ends with no outcome."""


def probability_name(label: str) -> str:
    return f"p_{label}"


class Target(NamedTuple):
    """One outcome, or one class."""

    name: str
    value: str
    """What its cases have in the column of the truth."""
    score: str
    """The column by which the model ranks samples. Where it has no score of its own, that of the risk."""
    title: str
    """As it stands in a sentence: "kidney failure"."""
    definition: str
    """As in "readmission within 30 days"."""
    words: str
    """As in "patients with AML", or "patients with the outcome"."""
    heading: str
    """Of its cases in Table 1."""
    suffix: str = ""
    """Of the files and columns of which each outcome has its own."""

    @property
    def risk(self) -> str:
        """The column of its probability."""
        return probability_name(self.name)


class Task(NamedTuple):
    outcomes: list[Target]
    truth: str
    """The column that says what each sample turned out to have."""
    noun: str
    """What the report calls that."""
    headings: tuple[str, str]
    """In Table 1: of the patients with none of the outcomes, and of those who are neither cases nor controls."""
    categories: Mapping[str, str]
    """By value of the truth, the group in which its samples are described and learnt from. Any other is its own."""
    censored: str | None = None
    """The truth of a sample whose follow-up ended early."""
    horizon: timedelta = timedelta(0)
    """How long a sample is followed."""
    ends_at_discharge: bool = False
    may_be_censored: bool = False
    makes_calls: bool = False
    """Whether the model is judged by its calls and their cutoffs, and not at thresholds."""

    @classmethod
    def of_classes(cls, classes: Sequence[str], others: Iterable[str] = ()) -> "Task":
        """`others` are the further diagnoses that a patient can have."""
        targets = [
            Target(name, name, probability_name(name), title, title, name, name, f"_{name}")
            for name, title in ((name, name.replace("_", " ")) for name in classes)
        ]
        categories = {name: name for name in (*classes, *others)}
        headings = "other diagnoses", "differential diagnoses"
        return cls(targets, "diagnosis", "diagnosis", headings, categories, makes_calls=True)

    @classmethod
    def of_outcome(cls, name: str, title: str, definition: str, **follow_up: Any) -> "Task":
        target = Target(name, "event", "score", title, definition, "the outcome", "with the outcome")
        categories = dict.fromkeys(NO_EVENT, WITHOUT) | {"event": name}
        headings = "without the outcome", "outcome not known"
        return cls([target], "ended_by", "outcome", headings, categories, CENSORED, **follow_up)

    @property
    def names(self) -> list[str]:
        return [outcome.name for outcome in self.outcomes]

    @property
    def scores(self) -> list[str]:
        return [outcome.score for outcome in self.outcomes]
