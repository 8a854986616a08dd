"""Plants outcomes, competing events and censoring events in the charts."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import pandas as pd

from pipeline.study.definition import Selected
from pipeline.study.events import DEATH, DISCHARGE
from pipeline.study.expressions import parse
from pipeline.synthetic.any_study.chart import DAY, HOUR, Chart, Contact, Fact
from pipeline.synthetic.any_study.histories import Histories
from pipeline.synthetic.any_study.risks import Risks
from pipeline.tables.database import query

_OTHER_ENDINGS = {"competing": 0.04, "censored": 0.06}
_CANDIDATES = 4


class Endings:
    def __init__(self, histories: Histories, risks: Risks) -> None:
        self._histories, self._risks, self._events = histories, risks, histories.events
        self._definition = histories.study.definition
        self._selected = {
            kind: [one for one in own if not histories.study.cohort.events[one.event].is_absent]
            for kind, own in self._definition.outcome.selected.items()
        }
        self._decided = dict[str, int]()
        """Of each patient, the time before which every sample has its ending."""
        self.outcomes = 0

    def plant(self, charts: Mapping[str, Chart], samples: pd.DataFrame) -> list[Chart]:
        """Gives each patient at most one more ending. Returns those who may now have other samples after it."""
        changed, done = list[Chart](), set[str]()
        columns = (
            samples[name].tolist() for name in ("patient_id", "_minute", "_span", "_part", "_followed")
        )
        for row, (chance, id, at, span, part, followed) in enumerate(
            zip(self._risks.chances(samples), *columns, strict=True)
        ):
            if id in done or at < self._decided.get(id, at):
                continue
            chart, self._decided[id] = charts[id], at + 1
            random = chart.traits.random
            chances = {"event": chance} | {kind: each * part for kind, each in _OTHER_ENDINGS.items()}
            kind = next(
                (kind for kind, each in chances.items() if self._selected[kind] and random.random() < each),
                None,
            )
            delay = max(1, round(span * random.uniform(0.05, 0.98)))
            if delay >= followed:
                continue
            if kind is None:
                self._reassure(chart, at + delay, samples, row)
            elif self._happen(chart, random.choice(self._selected[kind]), at + delay, samples.iloc[[row]]):
                done.add(id)
                self.outcomes += kind == "event"
                self._decided[id] = at + delay
                chart.close(self._histories.period.end if chart.died is None else chart.died)
                changed += [chart] * (chart.died is None and self._definition.index.take == "every")
        return changed

    def _happen(self, chart: Chart, one: Selected, at: int, sample: pd.DataFrame) -> bool:
        if one.event not in self._events:
            return self._derive(chart, one.event, at)
        own, stay = self._events[one.event], chart.stay_at(at)
        if one.event == DEATH:
            chart.died = at
        elif one.event == DISCHARGE and stay:
            stay.end = at
        elif (fact := self._meeting(chart, one, at, sample, True)) is None:
            return False
        elif own.is_stay and not stay:
            contact = Contact(at, fact.end, True, [one.event] * own.event.is_declared)
            later = [each.start for each in chart.contacts if each.start > at]
            contact.end = max(at + 1, min([contact.end, *(each - DAY for each in later)]))
            self._histories.add(
                chart, contact, self._histories.is_by_stay or one.event in self._definition.index.event
            )
            others = {each.event for kind in self._selected.values() for each in kind} - {one.event}
            contact.marks = [each for each in contact.marks if each not in others]
        elif own.event.is_declared:
            chart.facts.append(replace(fact, end=min(fact.end, stay.end)) if stay and own.is_stay else fact)
        else:
            return False
        return True

    def _derive(self, chart: Chart, name: str, at: int) -> bool:
        """Adds a few candidates with unusual values, and leaves it to the engine whether the event happens."""
        sources = (self._events.get(event.name) for event in self._histories.study.cohort.happen_at([name]))
        facts = [
            source.fact(chart.traits, at + number, f"candidate {number} ")
            for source in sources
            if source and source.event.is_declared
            for number in range(_CANDIDATES)
        ]
        chart.facts += facts
        self._histories.surround(chart, chart.stay_at(at) or Contact(at, at, False), facts)
        return bool(facts)

    def _reassure(self, chart: Chart, at: int, samples: pd.DataFrame, row: int) -> None:
        """Where the outcome is a result beyond some limit, a control is measured too."""
        for one in self._selected["event"]:
            event = self._histories.study.cohort.events[one.event]
            is_measured = one.where and event.has_value and one.event not in self._definition.index.event
            if is_measured and not self._definition.index.repeat:
                chart.facts += filter(None, [self._meeting(chart, one, at, samples.iloc[[row]], False)])

    def _meeting(
        self, chart: Chart, one: Selected, at: int, sample: pd.DataFrame, wanted: bool
    ) -> Fact | None:
        """An event of which `where` is as wanted, and that otherwise is as like the patient's usual ones as can be."""
        own = self._events[one.event]
        usual = own.fact(chart.traits, at)
        if not one.where:
            return usual
        where, level = parse(one.where), usual.value if isinstance(usual.value, float) else 0
        numbers = sorted(own.scale.range, key=lambda each: abs(each - level)) if own.scale else []
        values: list[float | str | None] = [usual.value, *own.words, *numbers]
        ends = [usual.end, *(at + round(each * HOUR) for each in own.hours.range if "hours" in where.names)]
        codes = [usual.code, *(own.codes if "code" in where.names else ())]
        facts = [
            replace(usual, value=value, end=end, code=code)
            for value, end, code in product(values, ends, codes)
        ]
        read = [name for name in sample.columns if name.lower() in where.names]
        rows = (
            sample[read]
            .iloc[[0] * len(facts)]
            .reset_index(drop=True)
            .assign(
                value=pd.Series([own.as_read(each.value) for each in facts]),
                hours=[(each.end - at) / HOUR for each in facts],
                code=pd.Series([each.code[1] if each.code else own.encounter_class for each in facts]),
                _row=range(len(facts)),
            )
        )
        met = query(
            f"SELECT _row FROM rows WHERE coalesce({where.sql}, false) = ? ORDER BY _row", [wanted], rows=rows
        )
        return facts[met["_row"].iloc[0]] if len(met) else None
