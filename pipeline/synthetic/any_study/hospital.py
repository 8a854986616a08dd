"""Lays each profile out in time: the patient's episodes, the events that the inputs look for, and the outcome.

An episode is a stay or a visit with an index event. Times are whole minutes since 1970, in UTC.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from datetime import date, timedelta
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.errors import CohortError
from pipeline.study.base import Study
from pipeline.study.definition import Input, length, offset
from pipeline.study.events import ADMISSION, DEATH, DISCHARGE
from pipeline.synthetic.any_study.profiles import Ending, Profile, Profiles, reads_earlier_value
from pipeline.synthetic.any_study.records import EPOCH, Contact, History, Occurrence, Writer
from pipeline.synthetic.any_study.values import stay_facts
from pipeline.synthetic.resources import Resource

HOUR, DAY, YEAR = 60, 1440, 525_960
_USUAL_END = date(2025, 1, 1)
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
        index, dates = study.cohort.index, study.definition
        horizon = 0 if study.task.ends_at_discharge else _minutes(study.task.horizon)
        followed = horizon - min(horizon // 10, 90 * DAY)  # the end of the data censors the last few
        followed += _minutes(length(index.after)) + 30 * DAY
        self._start, self._stop = _start_of(dates.start or date.min), _start_of(dates.end or date.max)
        self._has_start = bool(dates.start)
        self.end = max(_start_of(_USUAL_END), self._start + YEAR + followed)
        self.end = min(self.end, _start_of(study.mapping.complete_until or date.max))
        self.last = min(self.end - followed, self._stop)
        self.first = max(self.last - 4 * YEAR, self._start)
        if self.last <= self.first:
            self.last = min(self.end, self._stop + DAY)
        self.run_in = YEAR if index.take == "every" else 0
        """Histories begin this much earlier, since a hospital's very first patients have had no earlier stay."""

    def draw(self, random: Random) -> int:
        """A few lie outside the study's own dates, if it has any."""
        chance, away = random.random(), random.randint(20 * DAY, 50 * DAY)
        if self._has_start and chance < 0.02:
            return self._start - away
        if self._stop + 60 * DAY < self.end and chance > 0.98:
            return self._stop + away
        return round(random.uniform(self.first - self.run_in, self.last))


class Window(NamedTuple):
    """What an input looks for of one event."""

    event: str
    taken: Input
    is_earlier: bool
    wanted: int | None
    """How many occurrences it needs. None stands for as many as the patient has."""


class Episode(NamedTuple):
    history: History
    profile: Profile
    contact: Contact


class Hospital:
    def __init__(self, study: Study) -> None:
        self._study, self._cohort, self._index = study, study.cohort, study.cohort.index
        self._random, self._period = Random(study.analysis.seed), Period(study)
        self.profiles = Profiles(study, np.random.default_rng(study.analysis.seed))
        self._step = _minutes(length(self._index.repeat or "0h"))
        self._horizon = _minutes(study.task.horizon)
        self._between_stays = round(study.mapping.stays.join_hours * HOUR) + 2 * HOUR
        events = self._cohort.events.values()
        unread = (event for event in events if event.is_declared and event.name not in self._cohort.used)
        self._windows = self._windows_of(
            [*self._cohort.inputs.values(), *(Input(event=(event.name,), take="any") for event in unread)]
        )
        self._windows_of_derived = {
            event.name: self._windows_of(event.derivation.inputs.values(), event.derivation.at)
            for event in events
            if event.derivation
        }
        self._has_outcomes = False

    def histories(self, size: int) -> list[History]:
        """All patients get their first episode, then those who come again get their second, and so on."""
        profiles, histories = self.profiles.choose(size).assign(episodes_before=0), []
        profiles["start"] = [self._period.draw(self._random) for _ in profiles.index]
        for number, (start, age, sex) in enumerate(profiles[["start", "age", "sex"]].to_numpy(), 1):
            # Ids differ between studies, so that a changed study is not taken for a hospital that has lost data.
            id = f"syn-{self._study.hash[:6]}-{number:05}"
            histories.append(History(id, start - round(age * YEAR) - DAY, sex, self._period.end))
        for _ in range(_MOST_EPISODES):
            returning: dict[Any, Profile] = {}
            for number, profile, risk, endings in self.profiles.prospects(profiles):
                if again := self._add_episode(histories[number], profile, risk, endings):
                    returning[number] = again | {"episodes_before": again["episodes_before"] + 1}
            if not returning:
                break
            profiles = pd.DataFrame.from_dict(returning, "index")
        if not self._has_outcomes:
            raise CohortError(
                "No synthetic patient could be given the outcome, so there is no demo of this study. Check that "
                "definition.outcome has an event that is not `absent`, and a `where` that a `possible` value can meet."
            )
        return histories

    def _add_episode(
        self, history: History, profile: Profile, risk: float | None, endings: list[Ending]
    ) -> Profile | None:
        """Adds one at the profile's `start`, and what follows it. Returns the profile for the next, if any."""
        episode = Episode(history, profile, contact := self._index_contact(profile))
        history.contacts.append(contact)
        index_at, until = self._add_index_event(episode)
        moment = last_moment = index_at + _minutes(length(self._index.after))
        self._fill(episode, self._windows, moment, index_at)
        if self._step:
            until = min(until, moment + self._step * (self._index.max_moments or 200))
            self._repeat_results(episode, moment, until)
            last_moment = max(moment, until - self._step)
        followed_until = last_moment + self._horizon
        if self._study.task.ends_at_discharge:
            followed_until = min(followed_until, contact.end)
        if self._cohort.outcome and self._cohort.outcome.follow_up == "last_contact":
            is_lost = self._random.random() < _LOST_SHARE
            share = self._random.random() if is_lost else self._random.uniform(1.02, 1.3)
            history.last_seen = max(contact.end, last_moment) + round(share * self._horizon) + 2 * HOUR
            followed_until = min(followed_until, history.last_seen)
        if risk is not None and (drawn := self._draw_ending(risk, endings, moment, last_moment, contact)):
            at, ending = drawn
            if at < followed_until and (readmitted := self._add_ending(episode, ending, at)):
                return readmitted
        is_done = risk is not None and self._index.take != "every"
        if is_done or history.has_died or profile["episodes_before"] >= profile["episodes_planned"]:
            return None
        # Episodes lie far enough apart that a readmission is there only where it was drawn.
        again = max(contact.end, followed_until if risk is not None else 0) + self._between_stays
        again += round(self._random.expovariate(1 / (45 * DAY)))
        return profile | {"start": again} if again <= self._period.last else None

    def _index_contact(self, profile: Profile) -> Contact:
        start = profile["start"]
        if not self.profiles.are_inpatients:
            return Contact(start, start + HOUR)
        stays = [values.event for values in self.profiles.events.values() if values.is_stay]
        wanted = [event for event in stays if profile[f"{event.name}.count"]]
        facts = {fact: profile[fact] for fact in self.profiles.stay_facts} | stay_facts(wanted, stays)
        end = start + round(profile["stay_hours"] * HOUR)
        return Contact(start, end, True, [event.name for event in wanted], facts)

    def _add_index_event(self, episode: Episode) -> tuple[int, int]:
        """Returns its time, and until when moments repeat."""
        name, contact = episode.profile["index"], episode.contact
        if name in contact.events:
            return contact.end if name == DISCHARGE else contact.start, contact.end
        at = contact.start + round((contact.end - contact.start) * self._random.uniform(0.1, 0.4))
        occurrence = self._add(episode, name, at)
        return at, contact.end if contact.is_stay else occurrence.end

    def _draw_ending(
        self, risk: float, endings: list[Ending], first: int, last: int, contact: Contact
    ) -> tuple[int, Ending] | None:
        """What happens first after the `first` moment, and when. Each kind of ending has a constant hazard."""
        end = contact.end if self._study.task.ends_at_discharge else math.inf
        moments = range(first, last + 1, self._step or 1)
        window = max(1, sum(min(self._horizon, end - moment) for moment in moments) / len(moments))
        drawn = []
        for kind, chance in {"event": risk, **_OTHER_RISKS}.items():
            if possible := [ending for ending in endings if ending.kind == kind]:
                # The other endings are as common in a whole stay with many moments as after a single one.
                hazard = -math.log1p(-chance) / (window if kind == "event" else window + last - first)
                at = first + 1 + round(self._random.expovariate(hazard))
                drawn.append((at, self._random.choice(possible)))
        return min(drawn, key=lambda pair: pair[0], default=None)

    def _add_ending(self, episode: Episode, ending: Ending, at: int) -> Profile | None:
        """A readmission that is an episode itself is not added. Its profile is returned instead."""
        self._has_outcomes |= ending.kind == "event"
        (history, _, contact), values = episode, self.profiles.events.get(ending.event)
        is_in_stay = contact.is_stay and at < contact.end
        if ending.event == DEATH:
            history.end, history.has_died = min(at, history.end), at <= history.end
        elif ending.event == DISCHARGE and is_in_stay:
            contact.end = at
        elif contact.is_stay and values and values.is_stay and not (is_in_stay and values.event.is_declared):
            others = {other.event for endings in self._cohort.endings.values() for other in endings}
            absent = {f"{name}.count": 0 for name in others - {ending.event, ADMISSION, DISCHARGE}}
            return ending.profile | absent | {"start": max(at, contact.end + self._between_stays)}
        else:
            self._add(episode._replace(profile=ending.profile), ending.event, at)
        return None

    def _windows_of(self, inputs: Iterable[Input], candidates: Collection[str] = ()) -> list[Window]:
        """One of each that differs in what must be put into it. `candidates` are those of a derived event."""
        windows = {}
        for taken in inputs:
            is_earlier = reads_earlier_value(taken, candidates)
            wanted = {"count": None, "days": None, "sum": None, "sd": 2}.get(str(taken.take), 1)
            for name in taken.event:
                if candidates or name not in self.profiles.once_an_episode:
                    key = name, taken.start, taken.end, is_earlier, taken.delay, taken.active, wanted
                    windows[key] = Window(name, taken, is_earlier, wanted)
        return list(windows.values())

    def _fill(self, episode: Episode, windows: list[Window], moment: int, index_at: int) -> None:
        """Puts the patient's events into the windows. Narrow ones go first, since theirs count for wider ones too."""
        history, profile, contact = episode
        anchors = {None: moment, "index": index_at, ADMISSION: contact.start}
        anchors[DISCHARGE] = min(contact.end, moment)

        def time_at(bound: str) -> int:
            return anchors[offset(bound).anchor] + _minutes(offset(bound).shift)

        def span(taken: Input) -> tuple[int, int]:
            last = time_at(taken.end) - bool(taken.before)
            if windows is self._windows and not taken.hindsight:  # a derived event may look ahead too
                last = min(last, moment - _minutes(length(taken.delay)))
            return max(time_at(taken.start), history.born) if taken.start else history.born, last

        spans = [(*span(window.taken), window) for window in windows if profile[f"{window.event}.count"]]
        for first, last, (name, taken, is_earlier, wanted) in sorted(
            spans, key=lambda span: span[1] - span[0]
        ):
            inside = [
                other
                for other in history.occurrences
                if name in other.events and other.is_earlier == is_earlier and first <= other.start <= last
            ]
            earliest = max(first, last - 2 * YEAR)
            if taken.needs_value:  # results are recent, and taken in the stay if the window reaches into it
                earliest = max(first, contact.start if contact.start < last else last - 30 * DAY)
            while len(inside) < (wanted or profile[f"{name}.count"]) and earliest <= last:
                at = self._random.randint(earliest, last)
                inside.append(self._add(episode, name, at, is_earlier, _NOISE if inside else 0))
            if taken.active and inside:
                inside[-1].end = max(inside[-1].end, moment + (self._step or DAY))

    def _repeat_results(self, episode: Episode, start: int, end: int) -> None:
        """A new result at about every other moment."""
        read = (window.event for window in self._windows if window.taken.needs_value)
        for name in dict.fromkeys(self._cohort.happen_at([name])[0].name for name in read):
            if episode.profile[f"{name}.count"]:
                for at in range(start + self._step, end, 2 * self._step):
                    self._add(episode, name, at - self._random.randrange(self._step), noise=_NOISE)

    def _add(
        self, episode: Episode, name: str, at: int, is_earlier: bool = False, noise: float = 0
    ) -> Occurrence:
        """Adds one occurrence of an event. For a derived event, that is a candidate with what it needs around it."""
        history, profile, contact = episode
        if derivation := self._cohort.events[name].derivation:
            had = [source for source in derivation.at if profile[f"{source}.count"]] or derivation.at[:1]
            # The profile's value comes from the first.
            source = derivation.at[0] if derivation.value else self._random.choice(had)
            candidate = self._add(episode, source, at, is_earlier)
            candidate.events.append(name)
            windows = self._windows_of_derived[name]
            earlier = [window._replace(is_earlier=True) for window in windows]
            self._fill(episode, earlier if is_earlier else windows, at, at)
            return candidate
        values, value = self.profiles.events[name], profile[f"{name}.{'earlier' if is_earlier else 'value'}"]
        if values.scale:
            value = values.scale.measured(value, self._random.gauss(0, noise))
        end = at + round(profile[f"{name}.hours"] * HOUR)
        if values.is_stay and contact.is_stay and contact.start <= at < contact.end:
            end = min(end, contact.end)
        coding = values.codings[profile[f"{name}.coding"]]
        history.occurrences.append(occurrence := Occurrence([name], at, end, value, coding, is_earlier))
        return occurrence


def _minutes(time: timedelta) -> int:
    return time // timedelta(minutes=1)


def _start_of(day: date) -> int:
    return _minutes(day - EPOCH.date())
