"""The prediction task: what a study's model is judged on, as data that every analysis reads alike.

A class is an outcome. A task has either one outcome, which follows the time of prediction, or a class for each
diagnosis, which is judged against the rest.
"""

from datetime import timedelta
from typing import NamedTuple

from pipeline.study.base import Study
from pipeline.tables.cohort import probability_name


class Outcome(NamedTuple):
    name: str
    value: str
    """What its cases have in the column of the truth."""
    score: str
    """The column by which the model ranks samples. Where it has no score of its own, that of the risk."""
    words: str
    """As in "patients with AML", or "patients with the outcome"."""
    definition: str
    """As in "readmission within 30 days"."""
    heading: str
    """Of its cases in Table 1."""
    suffix: str = ""
    """Of the file of its subgroups."""

    @property
    def risk(self) -> str:
        """The column of its probability."""
        return probability_name(self.name)


class Task(NamedTuple):
    outcomes: list[Outcome]
    truth: str
    """The column that says what each sample turned out to have."""
    noun: str
    """What the report calls that."""
    headings: tuple[str, str]
    """In Table 1: of the patients with none of the outcomes, and of those who are neither cases nor controls."""
    horizon: timedelta | None = None
    """How long a sample is followed. None where the truth is known at once."""
    ends_at_discharge: bool = False
    may_be_censored: bool = False
    censored: str | None = None
    """The truth of a sample whose follow-up ended early."""
    has_scores: bool = True
    """Whether there is a main model to judge. Without one, a study only describes its cohort."""
    has_risks: bool = True
    """Whether that model gives probabilities, and not only points."""
    score_is_risk: bool = True
    makes_calls: bool = False
    """Whether it is judged by its calls and their cutoffs, and not at thresholds."""

    @property
    def names(self) -> list[str]:
        return [outcome.name for outcome in self.outcomes]

    @property
    def scores(self) -> list[str]:
        return [outcome.score for outcome in self.outcomes]


def task_of(study: Study) -> Task:
    if (target := study.target) is None:
        classes = [
            Outcome(name, name, probability_name(name), name, name.replace("_", " "), name, f"_{name}")
            for name in study.model.classes
        ]
        headings = "other diagnoses", "differential diagnoses"
        return Task(classes, "diagnosis", "diagnosis", headings, makes_calls=True)
    return Task(
        [Outcome(target.name, "event", "score", "the outcome", target.words, "with the outcome")],
        truth="ended_by",
        noun="outcome",
        headings=("without the outcome", "outcome not known"),
        horizon=target.horizon,
        ends_at_discharge=target.ends_at_discharge,
        may_be_censored=target.may_be_censored,
        censored="censored",
        has_scores=study.has_model,
        has_risks=study.gives_risk,
        score_is_risk=study.score_is_risk,
    )
