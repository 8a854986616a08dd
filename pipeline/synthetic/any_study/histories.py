"""Draws a patient's stays, visits and index events. Outcomes are added later, once the scores are known."""

from collections.abc import Sequence
from itertools import product

from pipeline.study.definition import Input
from pipeline.study.events import ADMISSION, DISCHARGE
from pipeline.study.prediction import PredictionStudy
from pipeline.study.times import offset
from pipeline.synthetic.any_study.chart import DAY, HOUR, YEAR, Chart, Contact, Fact, Traits, minutes
from pipeline.synthetic.any_study.period import Period
from pipeline.synthetic.any_study.repertoire import Landmarks, Repertoire, Scale
from pipeline.synthetic.any_study.windows import Moment, Windows

_MOST_MOMENTS, _LOST_SHARE = 200, 0.12


class Histories:
    def __init__(self, study: PredictionStudy) -> None:
        self.study, self.period, landmarks = study, Period(study), Landmarks(study)
        own, stages = study.definition, study.cohort.stages
        self.events = {
            name: Repertoire(each, study, landmarks)
            for name, each in study.cohort.events.items()
            if not (each.is_absent or each.derivation)
        }
        unused = (Input(event=(name,), take="any") for name in own.events if name not in study.cohort.used)
        self._index, self._windows = (
            own.index,
            Windows(study, self.events, landmarks, [*own.inputs.values(), *unused]),
        )
        self._derived = [
            (
                {source.name for source in study.cohort.happen_at([name])},
                Windows(study, self.events, landmarks, [*event.derivation.inputs.values()]),
            )
            for name, event in study.cohort.used.items()
            if event.derivation
        ]
        self._after, self._step = minutes(own.index.after), minutes(own.index.repeat)
        self._horizon = minutes(own.outcome.within)
        self.is_by_stay = not {ADMISSION, DISCHARGE}.isdisjoint(own.index.event)
        has_stays = {
            stage: any(self.events[each.name].is_stay for each in events if each.name in self.events)
            for stage, events in stages.items()
        }
        anchors = {
            offset(end).anchor for each in own.inputs.values() for end in (each.start, each.end) if end
        }
        needs_stay = own.outcome.follow_up == "stay" or "stay_days" in landmarks.names
        self._stay_chance = 0.97 if needs_stay or anchors & {ADMISSION, DISCHARGE} else 0.4
        self._stay_chance = 1 if has_stays["index"] else self._stay_chance
        self._contacts = (60, 21, 9, 4, 2, 1, 1, 1) if has_stays["input"] else (88, 12)
        # Stays lie far enough apart that a readmission is there only where it was planted.
        self._gap = round(study.mapping.stays.join_hours * HOUR) + 2 * DAY
        is_readmission = has_stays["outcome"] and own.outcome.follow_up != "stay"
        self._gap += min(self._horizon + self._after, 2 * YEAR) * is_readmission
        days = min(4 * DAY, 8 * self._step or 4 * DAY)
        days += self._after * (own.outcome.follow_up == "stay" or self._step > 0)
        marks = [
            *landmarks.numbers("stay_days"),
            *(each / 24 for each in landmarks.numbers(ADMISSION, "hours")),
        ]
        self._days = Scale(days / DAY, 0.45 if self._step else 0.65, marks, (0.05, 300))
        ages = landmarks.numbers("age")
        self._ages = Scale(64, 0.22, ages, (0, max([98, *(each + 3 for each in ages)])))

    def draw(self, id: str, traits: Traits) -> Chart:
        random, start = traits.random, self.period.draw(traits)
        born = start - round(self._ages.level(traits, "age: years") * YEAR) - DAY
        chart = Chart(id, traits, born, ("female", "male")[traits.pick("sex: value", (1, 1))])
        count = 1 + traits.pick("contacts", self._contacts)
        lengths = [round(self._days.level(traits, f"days of stay {number}") * DAY) for number in range(count)]
        gaps = [self._gap + round(random.expovariate(count / (200 * DAY))) for _ in lengths]
        start -= 0 if self.is_by_stay else sum(lengths[:-1]) + sum(gaps[:-1])
        for number, (length, gap) in enumerate(zip(lengths, gaps, strict=True)):
            is_index = number == count - 1 or (self._index.take != "first" and random.random() < 0.3)
            is_stay = not is_index or traits.has("in hospital", self._stay_chance)
            if start > born and (not number or not self.is_by_stay or start <= self.period.last):
                contact = Contact(start, start + (length if is_stay else HOUR), is_stay)
                self.add(chart, contact, is_index or self.is_by_stay)
            start += length + gap
        if self.study.definition.outcome.follow_up == "last_contact":
            share = random.random() if random.random() < _LOST_SHARE else random.uniform(1.02, 1.3)
            lasting = [each.end for each in chart.facts if self._step and each.event in self._index.event]
            latest = max([*lasting, *(each.end for each in chart.contacts)], default=start)
            chart.last_seen = latest + self._after + round(share * self._horizon) + 2 * HOUR
        chart.close(self.period.end)
        return chart

    def add(self, chart: Chart, contact: Contact, is_index: bool) -> None:
        """Adds a stay or a visit, with what the study's inputs look for around it."""
        chart.contacts.append(contact)
        earlier = len(chart.facts)
        index_at, until = self._index_event(chart, contact) if is_index else (contact.end, contact.end)
        first = index_at + self._after * is_index
        times = range(first, max(until, first + 1), self._step) if self._step else [first]
        for at in times[: min(self._index.max_moments or _MOST_MOMENTS, _MOST_MOMENTS)]:
            self._windows.fill(chart, Moment(at, index_at, contact, is_index, at == first))
        self.surround(chart, contact, chart.facts[earlier:])

    def surround(self, chart: Chart, contact: Contact, facts: Sequence[Fact]) -> None:
        """Adds what the derived events that may happen at these facts look for around them."""
        for fact, (names, windows) in product(facts, self._derived):
            if fact.event in names:
                windows.fill(chart, Moment(fact.start, fact.start, contact, True, True))

    def _index_event(self, chart: Chart, contact: Contact) -> tuple[int, int]:
        """Its time, and until when moments repeat."""
        names = [event.name for event in self.study.cohort.happen_at(self._index.event)]
        name = names[chart.traits.pick("index", [1] * len(names))]
        if name in (ADMISSION, DISCHARGE) or name not in self.events:
            return contact.end if name == DISCHARGE else contact.start, contact.end
        if self.events[name].is_stay:
            contact.marks.append(name)
            return contact.start, contact.end
        at = contact.start + round((contact.end - contact.start) * chart.traits.random.uniform(0.1, 0.4))
        chart.facts.append(fact := self.events[name].fact(chart.traits, at))
        return at, contact.end if contact.is_stay else fact.end
