"""Puts events into the windows in which a study's inputs look for them."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from pipeline.study.definition import Input
from pipeline.study.prediction import PredictionStudy
from pipeline.study.times import Offset, offset
from pipeline.synthetic.any_study.chart import DAY, YEAR, Chart, Contact, minutes
from pipeline.synthetic.any_study.repertoire import Landmarks, Repertoire

_MOST_COUNTED = 30


class Moment(NamedTuple):
    at: int
    index_at: int
    contact: Contact
    is_index: bool
    """False at the end of an earlier stay, which gives no sample."""
    is_first: bool


class _Wish(NamedTuple):
    """What one input looks for of one event."""

    own: Repertoire
    taken: Input
    start: Offset | None
    end: Offset
    delay: int
    chance: float
    """That a patient has the event at all."""
    counts: list[float]
    """The weights of having it once, twice and so on."""


class Windows:
    def __init__(
        self,
        study: PredictionStudy,
        events: Mapping[str, Repertoire],
        landmarks: Landmarks,
        inputs: Sequence[Input],
    ) -> None:
        self._index = study.definition.index
        self._step, self._wishes = minutes(self._index.repeat), list[_Wish]()
        diagnoses = max(len(study.diagnoses), 1)
        looked_for = ((taken, event) for taken in inputs for event in study.cohort.happen_at(taken.event))
        for taken, event in looked_for:
            if (own := events.get(event.name)) is None:
                continue
            is_measured = event.name not in taken.event or any(
                each.needs_value and event.name in each.event for each in inputs
            )
            chance = {"Condition": min(0.25, 1.5 / diagnoses), "Encounter": 0.35}.get(event.resource, 0.15)
            if event.is_required or (event.has_value and (is_measured or taken.where)):
                chance = 0.99
            most = min(int(max([2, *landmarks.numbers(event.name, "count")])) + 1, _MOST_COUNTED)
            counts = [1 / number**1.5 for number in range(1, most + 1)]
            if taken.take not in ("count", "days"):
                counts = [1] if taken.take in ("first", "last", "any") else [0, 2, 1]
            if event.is_declared:
                start, end = offset(taken.start) if taken.start else None, offset(taken.end)
                self._wishes.append(_Wish(own, taken, start, end, minutes(taken.delay), chance, counts))

    def fill(self, chart: Chart, moment: Moment) -> None:
        """Narrow windows go first, since what they get counts for the wider ones too."""
        spans = [(span, wish) for wish in self._wishes if (span := self._span(wish, moment, chart.born))]
        for (low, high), wish in sorted(spans, key=lambda each: each[0][1] - each[0][0]):
            name, contact = wish.own.event.name, moment.contact
            if name in self._index.event and not moment.is_index:
                continue
            if not wish.own.is_stay:
                if chart.traits.has(f"{name}: present", wish.chance):
                    self._add(chart, moment, wish, low, high)
            elif contact.is_stay and moment.is_first and name not in contact.marks:
                contact.marks += [name] * chart.traits.has(f"{name}: stay", 0.5, anew=True)

    def _span(self, wish: _Wish, moment: Moment, born: int) -> tuple[int, int] | None:
        contact, taken = moment.contact, wish.taken
        anchors = {None: moment.at, "index": moment.index_at}
        if contact.is_stay:
            discharge = contact.end if taken.hindsight else min(contact.end, moment.at)
            anchors |= {"admission": contact.start, "discharge": discharge}
        if wish.end.anchor not in anchors or (wish.start and wish.start.anchor not in anchors):
            return None
        high = anchors[wish.end.anchor] + wish.end.shift // timedelta(minutes=1) - bool(taken.before)
        high = high if taken.hindsight else min(high, moment.at - wish.delay)
        low = anchors[wish.start.anchor] + wish.start.shift // timedelta(minutes=1) if wish.start else born
        return (max(low, born), high) if max(low, born) <= high else None

    def _add(self, chart: Chart, moment: Moment, wish: _Wish, low: int, high: int) -> None:
        traits, own, name = chart.traits, wish.own, wish.own.event.name
        wanted = 1 + traits.pick(f"{name}: number for {wish.taken.take}", wish.counts)
        if not moment.is_first and own.event.has_value:  # a new result at about every other moment
            wanted, low = 1, max(low, high - 2 * self._step + 1)
        elif own.event.has_value and wish.taken.needs_value and moment.contact.start < high:
            low = max(low, moment.contact.start)
        found = [each for each in chart.facts if each.event == name and low <= each.start <= high]
        is_earlier = moment.is_first and high < moment.contact.start and own.event.has_value
        phase = "earlier " * (is_earlier and traits.has(f"{name}: has changed", 0.4))
        for _ in range(wanted - len(found)):
            earliest = max(low, high - (30 * DAY if wish.taken.needs_value else 2 * YEAR))
            earliest = earliest if moment.is_first else max(earliest, high - self._step + 1)
            found.append(own.fact(traits, traits.random.randint(earliest, high), phase))
            chart.facts.append(found[-1])
        if wish.taken.active and traits.has(f"{name}: goes on", 0.8):
            found[-1].end = max(found[-1].end, moment.at + (self._step or DAY))
