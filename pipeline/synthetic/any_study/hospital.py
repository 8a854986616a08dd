"""Lays each profile out in time: the patient's episodes, the events that the inputs look for, and the outcome.

An episode is a stay or a visit with an index event. Times are whole minutes since 1970, in UTC.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, timedelta
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.study.base import Study
from pipeline.study.definition import Input, Selected
from pipeline.study.events import ADMISSION, DEATH, DISCHARGE, Event
from pipeline.study.times import Offset, length, offset
from pipeline.synthetic.any_study.profiles import Profile, Profiles, Risks, reads_earlier_value
from pipeline.synthetic.any_study.records import Contact, History, Occurrence, Writer
from pipeline.synthetic.any_study.values import STAY_CODES
from pipeline.synthetic.resources import Resource

HOUR, DAY, YEAR = 60, 1440, 525_960
_EPOCH, _USUAL_END = date(1970, 1, 1), date(2025, 1, 1)
_OTHER_RISKS = {"competing": 0.04, "censored": 0.06}
_MOST_EPISODES, _LOST_SHARE = 6, 0.12
_NOISE = 0.06
"""How much one patient's results vary, as a share of how much patients do."""


def resources(study: Study, size: int | None = None) -> Iterator[Resource]:
    """Of `size` patients whom the study includes, and some whom it excludes. `analysis.seed` decides everything.

    Nothing changes with time, so a drift alarm on them is a false one, as happens by chance.
    """
    hospital = Hospital(study)
    histories = hospital.histories(size or (600 if study.cohort.index.repeat else 1500))
    writer = Writer(study, hospital.profiles.events)
    return (resource for history in histories for resource in writer.resources(history))


class Period:
    """Patients come from `first` to `last`, and nothing happens after `end`."""

    def __init__(self, study: Study) -> None:
        definition, index, complete = study.definition, study.cohort.index, study.mapping.complete_until
        horizon = 0 if study.outcome.ends_at_discharge else _minutes(study.outcome.horizon)
        followed = horizon - min(horizon // 10, 90 * DAY)  # the end of the data censors the last few
        followed += _minutes(length(index.after)) + 30 * DAY
        self._start, self._stop = (
            _start_of(day) if day else None for day in (definition.start, definition.end)
        )
        self.end = max(_start_of(_USUAL_END), self._start + YEAR + followed if self._start else 0)
        self.end = min(self.end, _start_of(complete or date.max))
        self.last = min(self.end - followed, self._stop or self.end)
        self.first = max(self.last - 4 * YEAR, self._start or self.last - 4 * YEAR)
        if self.last <= self.first:
            self.last = min(self.end, self._stop + DAY if self._stop else self.end)
        self.run_in = YEAR if index.take == "every" else 0
        """Histories begin this much earlier, since a hospital's very first patients have had no earlier stay."""

    def draw(self, random: Random) -> int:
        """A few lie outside the study's own dates, if it has any."""
        chance, away = random.random(), random.randint(20 * DAY, 50 * DAY)
        if self._start and chance < 0.02:
            return self._start - away
        if self._stop and self._stop + 60 * DAY < self.end and chance > 0.98:
            return self._stop + away
        return round(random.uniform(self.first - self.run_in, self.last))


class Window(NamedTuple):
    """What an input looks for of one event."""

    event: str
    taken: Input
    start: Offset | None
    end: Offset
    is_earlier: bool


class Ending(NamedTuple):
    kind: str
    event: str
    profile: Profile
    """As it is when the event happens."""


class Hospital:
    def __init__(self, study: Study) -> None:
        self._study, self._cohort, self._index = study, study.cohort, study.cohort.index
        self._random, self._period = Random(study.analysis.seed), Period(study)
        self.profiles = Profiles(study, np.random.default_rng(study.analysis.seed))
        self._after, self._step = (
            _minutes(length(text or "0h")) for text in (self._index.after, self._index.repeat)
        )
        self._horizon = _minutes(study.outcome.horizon)
        self._between_stays = round(study.mapping.stays.join_hours * HOUR) + 2 * HOUR
        unread = [name for name in self._cohort.events if name not in self._cohort.used]
        declared = (
            Input(event=(name,), take="any") for name in unread if self._cohort.events[name].is_declared
        )
        self._windows = self._windows_of([*self._cohort.inputs.values(), *declared])
        self._windows_of_derived = {
            name: self._windows_of(event.derivation.inputs.values(), event.derivation.at)
            for name, event in self._cohort.events.items()
            if event.derivation
        }
        self._has_outcomes = False

    def histories(self, size: int) -> list[History]:
        """All patients get their first episode, then those who come again get their second, and so on."""
        risks, histories, starts = Risks(self._study), list[History](), dict[Any, int]()
        profiles = self.profiles.choose(size, risks).assign(episodes_before=0)
        for number, (age, sex) in enumerate(zip(profiles["age"], profiles["sex"], strict=True)):
            starts[number] = self._period.draw(self._random)
            # Ids differ between studies, so that a changed study is not taken for a hospital that has lost data.
            id = f"syn-{self._study.hash[:6]}-{number + 1:05}"
            histories.append(History(id, starts[number] - round(age * YEAR) - DAY, sex))
        for _ in range(_MOST_EPISODES):
            returning = {}
            for number, profile, risk, endings in self._with_prospects(profiles, risks):
                if again := self._episode(histories[number], profile, starts[number], risk, endings):
                    starts[number], returning[number] = again
            if not returning:
                break
            profiles = pd.DataFrame.from_dict(returning, "index")
            profiles["episodes_before"] += 1
        if not self._has_outcomes:
            raise CohortError(
                "No synthetic patient could be given the outcome, so there is no demo of this study. Check that "
                "definition.outcome has an event that is not `absent`, and a `where` that a `possible` value can meet."
            )
        for history in histories:
            history.close(min(self._period.end, history.died or self._period.end))
        return histories

    def _with_prospects(
        self, profiles: pd.DataFrame, risks: Risks
    ) -> Iterator[tuple[Any, Profile, float | None, list[Ending]]]:
        """Each profile with its number, its risk if its next episode is a sample, and the endings that it can have."""
        inputs = self.profiles.inputs(profiles)
        is_sample = self.profiles.first_failed(profiles, inputs).isna()
        if self._index.take == "last":
            is_sample &= profiles["episodes_before"] >= profiles["episodes_planned"]
        selected: list[tuple[str, Selected]] = [
            (kind, ending) for kind, endings in self._cohort.endings.items() for ending in endings
        ]
        possible = [self.profiles.with_ending(ending, profiles, inputs) for _, ending in selected]
        rows = zip(profiles.to_dict("index").items(), risks.of(inputs), is_sample, strict=True)
        for (number, profile), risk, counts in rows:
            endings = [
                Ending(kind, ending.event, by_number[number])
                for (kind, ending), by_number in zip(selected, possible, strict=True)
                if number in by_number
            ]
            yield number, profile, risk if counts else None, endings

    def _episode(
        self, history: History, profile: Profile, start: int, risk: float | None, endings: list[Ending]
    ) -> tuple[int, Profile] | None:
        """Adds one, and what follows it. Returns when the patient comes again, and with which profile."""
        contact, index_at, until = self._add_index_event(history, profile, start)
        moment = index_at + self._after
        self._fill(history, profile, self._windows, contact, moment, index_at)
        if self._step:
            until = min(until, moment + self._step * (self._index.max_moments or 200))
            self._repeat_results(history, profile, moment, until)
        last_moment = max(moment, until - self._step) if self._step else moment
        followed_until = last_moment + self._horizon
        if self._study.outcome.ends_at_discharge:
            followed_until = min(followed_until, contact.end)
        if self._cohort.outcome and self._cohort.outcome.follow_up == "last_contact":
            share = (
                self._random.random()
                if self._random.random() < _LOST_SHARE
                else self._random.uniform(1.02, 1.3)
            )
            history.last_seen = max(contact.end, last_moment) + round(share * self._horizon) + 2 * HOUR
            followed_until = min(followed_until, history.last_seen)
        if risk is not None and (drawn := self._draw_ending(risk, endings, moment, last_moment, contact)):
            at, ending = drawn
            if at < followed_until and (readmission := self._add_ending(history, ending, at, contact)):
                return readmission
        is_done = risk is not None and self._index.take != "every"
        if is_done or history.died or profile["episodes_before"] >= profile["episodes_planned"]:
            return None
        # Episodes lie far enough apart that a readmission is there only where it was drawn.
        again = max(contact.end, followed_until if risk is not None else 0) + self._between_stays
        again += round(self._random.expovariate(1 / (45 * DAY)))
        return (again, profile) if again <= self._period.last else None

    def _add_index_event(self, history: History, profile: Profile, start: int) -> tuple[Contact, int, int]:
        """Returns its stay or visit, its time, and until when moments repeat."""
        name, events, is_stay = profile["index"], self.profiles.events, self.profiles.are_inpatients
        contact = Contact(start, start + (round(profile["stay_hours"] * HOUR) if is_stay else HOUR), is_stay)
        history.contacts.append(contact)
        if is_stay:
            stays = [
                values.event for values in events.values() if values.is_stay and values.event.is_declared
            ]
            contact.events = [event.name for event in stays if profile[f"{event.name}.count"]]
            contact.facts = {fact: profile[fact] for fact in self.profiles.stay_facts}
            for event in stays:
                contact.facts |= _facts_for(event, event.name in contact.events)
        if name in events and events[name].is_stay:
            return contact, contact.end if name == DISCHARGE else contact.start, contact.end
        at = contact.start + round((contact.end - contact.start) * self._random.uniform(0.1, 0.4))
        occurrence = self._add(history, profile, name, at, contact)
        return contact, at, contact.end if is_stay else occurrence.end

    def _draw_ending(
        self, risk: float, endings: list[Ending], first: int, last: int, contact: Contact
    ) -> tuple[int, Ending] | None:
        """What happens first after the `first` moment, and when. Each kind of ending has a constant hazard."""
        end = contact.end if self._study.outcome.ends_at_discharge else math.inf
        moments = range(first, last + 1, self._step or 1)
        window = max(1, sum(min(self._horizon, end - moment) for moment in moments) / len(moments))
        drawn = []
        for kind, chance in {"event": risk, **_OTHER_RISKS}.items():
            if possible := [ending for ending in endings if ending.kind == kind]:
                # The other endings are as common in a whole stay with many moments as after a single one.
                hazard = -math.log1p(-chance) / (window if kind == "event" else window + last - first)
                drawn.append(
                    (first + 1 + round(self._random.expovariate(hazard)), self._random.choice(possible))
                )
        return min(drawn, key=lambda pair: pair[0], default=None)

    def _add_ending(
        self, history: History, ending: Ending, at: int, contact: Contact
    ) -> tuple[int, Profile] | None:
        """A readmission that is an episode itself is returned instead, with its start."""
        self._has_outcomes |= ending.kind == "event"
        values, is_in_stay = self.profiles.events.get(ending.event), contact.is_stay and at < contact.end
        if ending.event == DEATH:
            history.died = at
        elif ending.event == DISCHARGE and is_in_stay:
            contact.end = at
        elif not (values and values.is_stay) or (is_in_stay and values.event.is_declared):
            self._add(history, ending.profile, ending.event, at, contact)
        elif self.profiles.are_inpatients:
            others = {other.event for endings in self._cohort.endings.values() for other in endings}
            others -= {ending.event, ADMISSION, DISCHARGE}
            profile = ending.profile | {f"{name}.count": 0 for name in others}
            return max(at, contact.end + self._between_stays), profile
        else:
            self._add(history, ending.profile, ending.event, at, contact)
        return None

    def _windows_of(self, inputs: Iterable[Input], candidates: Collection[str] = ()) -> list[Window]:
        """One of each that differs in what must be put into it. `candidates` are those of a derived event."""
        windows = {}
        for taken in inputs:
            start, end = offset(taken.start) if taken.start else None, offset(taken.end)
            for name in taken.event:
                if candidates or name not in self.profiles.once_an_episode:
                    window = Window(name, taken, start, end, reads_earlier_value(taken, candidates))
                    windows[
                        name, start, end, window.is_earlier, taken.delay, taken.active, _wanted(taken)
                    ] = window
        return list(windows.values())

    def _fill(
        self,
        history: History,
        profile: Profile,
        windows: list[Window],
        contact: Contact,
        moment: int,
        index_at: int,
    ) -> None:
        """Puts the patient's events into the windows. Narrow ones go first, since theirs count for wider ones too."""
        anchors = {
            None: moment,
            "index": index_at,
            ADMISSION: contact.start,
            DISCHARGE: min(contact.end, moment),
        }
        is_derived = windows is not self._windows
        spans = [
            (*_span(window, anchors, history.born, is_derived), window)
            for window in windows
            if profile[f"{window.event}.count"]
        ]
        for first, last, window in sorted(spans, key=lambda span: span[1] - span[0]):
            inside = [
                occurrence
                for occurrence in history.occurrences
                if window.event in (occurrence.event, *occurrence.derived)
                and occurrence.is_earlier == window.is_earlier
                and first <= occurrence.start <= last
            ]
            wanted = _wanted(window.taken) or profile[f"{window.event}.count"]
            earliest = max(first, last - 2 * YEAR)
            if (
                window.taken.needs_value
            ):  # results are recent, and taken in the stay if the window reaches into it
                earliest = max(first, contact.start if contact.start < last else last - 30 * DAY)
            while len(inside) < wanted and earliest <= last:
                at, noise = self._random.randint(earliest, last), _NOISE if inside else 0
                inside.append(
                    self._add(history, profile, window.event, at, contact, window.is_earlier, noise)
                )
            if window.taken.active and inside:
                inside[-1].end = max(inside[-1].end, moment + (self._step or DAY))

    def _repeat_results(self, history: History, profile: Profile, start: int, end: int) -> None:
        """A new result at about every other moment."""
        read = (window.event for window in self._windows if window.taken.needs_value)
        for name in dict.fromkeys(self._cohort.happen_at([name])[0].name for name in read):
            if profile[f"{name}.count"]:
                for at in range(start + self._step, end, 2 * self._step):
                    taken_at = at - self._random.randrange(self._step)
                    self._add(history, profile, name, taken_at, history.contacts[-1], noise=_NOISE)

    def _add(
        self,
        history: History,
        profile: Profile,
        name: str,
        at: int,
        contact: Contact,
        is_earlier: bool = False,
        noise: float = 0,
    ) -> Occurrence:
        """Adds one occurrence of an event. For a derived event, that is a candidate with what it needs around it."""
        if derivation := self._cohort.events[name].derivation:
            source = derivation.at[0]  # the profile's value comes from this one
            if not derivation.value:
                source = self._random.choice(
                    [one for one in derivation.at if profile[f"{one}.count"]] or [source]
                )
            candidate = self._add(history, profile, source, at, contact, is_earlier)
            candidate.derived.append(name)
            windows = [
                window._replace(is_earlier=window.is_earlier or is_earlier)
                for window in self._windows_of_derived[name]
            ]
            self._fill(history, profile, windows, contact, at, at)
            return candidate
        values, value = self.profiles.events[name], profile[f"{name}.{'earlier' if is_earlier else 'value'}"]
        if values.scale:
            value = values.scale.measured(value, self._random.gauss(0, noise))
        coding = values.codings[profile[f"{name}.coding"]] if values.codings else None
        end = at + round(profile[f"{name}.hours"] * HOUR)
        if values.is_stay and contact.is_stay and contact.start <= at < contact.end:
            end = min(end, contact.end)
        history.occurrences.append(Occurrence(name, at, end, value, coding, is_earlier))
        return history.occurrences[-1]


def _facts_for(event: Event, is_wanted: bool) -> dict[str, str]:
    """How a stay begins and ends so that it is this event, or is not. Its urgency is among the event's codes."""
    return {
        fact: value
        for fact in ("arrival", "destination")
        if event.selection and (selected := getattr(event.selection.facts, fact))
        for value in reversed(STAY_CODES[fact])
        if (value in selected) == is_wanted
    }


def _wanted(taken: Input) -> int | None:
    """How many occurrences an input needs. None stands for as many as the patient has."""
    return {"count": None, "days": None, "sum": None, "sd": 2}.get(str(taken.take), 1)


def _span(window: Window, anchors: Mapping[str | None, int], born: int, looks_ahead: bool) -> tuple[int, int]:
    taken = window.taken
    last = anchors[window.end.anchor] + _minutes(window.end.shift) - bool(taken.before)
    if not (looks_ahead or taken.hindsight):
        last = min(last, anchors[None] - _minutes(length(taken.delay)))
    first = anchors[window.start.anchor] + _minutes(window.start.shift) if window.start else born
    return max(first, born), last


def _minutes(time: timedelta) -> int:
    return time // timedelta(minutes=1)


def _start_of(day: date) -> int:
    return (day - _EPOCH).days * DAY


def day_of(time: int) -> date:
    return _EPOCH + timedelta(minutes=time)
