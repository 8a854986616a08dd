"""A synthetic patient's record, before it is written as FHIR. Times are whole minutes since 1970, in UTC."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from random import Random

import numpy as np

from pipeline.study.times import length

Leanings = dict[str, list[float]]
"""For a trait, a factor on the weight of each of its options."""
_EVEN_SHARE = 0.25


class Traits:
    """One patient's choices. An unusual patient makes some of them with no regard to what is likely."""

    def __init__(self, random: Random, leanings: Leanings, is_unusual: bool) -> None:
        self.random, self.is_unusual, self._leanings = random, is_unusual, leanings
        self.chosen = dict[str, tuple[int, int]]()
        """Of each trait, the option taken and the number of options."""

    def pick(self, name: str, weights: Sequence[float]) -> int:
        """The position of an option, which is the same each time that this patient is asked."""
        if name not in self.chosen:
            if self.is_unusual and self.random.random() < _EVEN_SHARE:
                weights = [float(each > 0) for each in weights]
            elif name in self._leanings:
                weights = [each * factor for each, factor in zip(weights, self._leanings[name], strict=True)]
            self.chosen[name] = self.random.choices(range(len(weights)), weights)[0], len(weights)
        return self.chosen[name][0]

    def has(self, name: str, chance: float, anew: bool = False) -> bool:
        """With `anew` the patient chooses again, as for another stay."""
        if anew:
            self.chosen.pop(name, None)
        return bool(self.pick(name, (1 - chance, chance)))


def learned(
    leanings: Leanings, tried: Sequence[Traits], passed: Sequence[bool], unrelated: Collection[str] = ()
) -> Leanings:
    """Leans each trait towards the options of those who passed, where chance does not explain the difference.

    A trait of an event or an input is named `owner: aspect`. Those of the `unrelated` owners stay as they are.
    """
    rows, found = defaultdict(list), dict(leanings)
    for traits, has_passed in zip(tried, passed, strict=True):
        for name, (option, size) in traits.chosen.items():
            if name.rpartition(":")[0] not in unrelated:
                rows[name, size].append((option, int(has_passed)))
    for (name, size), own in rows.items():
        options, results = np.array(own).T
        count, rate = np.bincount(options, minlength=size), results.mean()
        rates = (np.bincount(options, results, size) + rate) / (count + 1)
        if (count * (rates - rate) ** 2).sum() > rate * (1 - rate) * (size + 4 * size**0.5):
            found[name] = (rates / rate * leanings.get(name, 1.0)).tolist()
    return found


HOUR, DAY, YEAR = 60, 1440, 525_960
Token = tuple[str | None, str]


def minutes(text: str | None) -> int:
    """Of a length of time as a study file writes it."""
    return length(text) // timedelta(minutes=1) if text else 0


def start_of(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY


def day_of(time: int) -> date:
    return date(1970, 1, 1) + timedelta(minutes=time)


@dataclass
class Fact:
    """One occurrence of an event that the study declares."""

    event: str
    start: int
    end: int
    value: float | str | None = None
    code: Token | None = None


@dataclass
class Contact:
    """An inpatient stay, or a visit."""

    start: int
    end: int
    is_stay: bool
    marks: list[str] = field(default_factory=list)
    """The study's Encounter events that this stay is one of, such as an emergency admission."""


@dataclass
class Chart:
    id: str
    traits: Traits
    born: int
    sex: str
    contacts: list[Contact] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    died: int | None = None
    last_seen: int | None = None
    """The end of a last visit, where follow-up goes by it."""

    def stay_at(self, time: int) -> Contact | None:
        return next((each for each in self.contacts if each.is_stay and each.start <= time <= each.end), None)

    def close(self, time: int) -> None:
        """Nothing happens after this time."""
        self.contacts = [each for each in self.contacts if each.start <= time]
        self.facts = [each for each in self.facts if each.start <= time]
        for contact in self.contacts:
            contact.end = min(contact.end, time)
        for fact in self.facts:
            fact.end = min(fact.end, time)
        self.last_seen = self.last_seen and min(self.last_seen, time)
