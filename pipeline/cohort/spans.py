"""The span of time in which each stage needs a patient's results, so that no more of them are read."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from pipeline.cohort.windows import bound
from pipeline.study.base import Study
from pipeline.study.cohort import CohortDefinition
from pipeline.study.definition import offset
from pipeline.study.events import DERIVED, Event
from pipeline.tables.database import Database, literal
from pipeline.tables.times import local_day

_ALWAYS = timedelta(days=365_000)
_CUT = ("Observation", DERIVED)
"""Other events are few, and are read whole."""


class Margins(NamedTuple):
    """How far beyond the span an event is needed, by the events that are derived from it."""

    before: timedelta = timedelta(0)
    after: timedelta = timedelta(0)

    def holds(self, first: str, last: str) -> str:
        """Whether what lies from `first` to `last` reaches into the `span_start` and `span_end` of its row."""
        return (
            f"{last} >= span_start - {literal(self.before)} AND {first} <= span_end + {literal(self.after)}"
        )


def new_events(cohort: CohortDefinition, stage: str) -> list[Event]:
    """Those that a stage reads or derives: each is made once, for the first stage that needs it."""
    order = list(cohort.stages)
    earlier = {event.name for name in order[: order.index(stage)] for event in cohort.stages[name]}
    return [
        event
        for event in cohort.stages[stage]
        if event.name not in earlier and event.resource not in ("Encounter", "Patient")
    ]


def margins(cohort: CohortDefinition) -> dict[str, Margins]:
    """A window that has no start, or is anchored to the stay, may reach anywhere."""
    needed = dict.fromkeys(cohort.used, Margins())
    for event in reversed(cohort.with_sources(cohort.used)):
        for name, before, after in reaches(event):
            before, after = (
                min(so_far + reach, _ALWAYS)
                for so_far, reach in zip(needed[event.name], (before, after), strict=True)
            )
            needed[name] = Margins(max(needed[name].before, before), max(needed[name].after, after))
    return needed


def reaches(event: Event) -> Iterator[tuple[str, timedelta, timedelta]]:
    """Each event that it is derived from, with how far before and after its own time it looks at that."""
    if event.derivation is None:
        return
    yield from ((name, timedelta(0), timedelta(0)) for name in event.derivation.at)
    for taken in event.derivation.inputs.values():
        start, end = offset(taken.start) if taken.start else None, offset(taken.end)
        before = -start.shift if start and start.anchor in (None, "index") else _ALWAYS
        after = _ALWAYS if end.anchor == "discharge" else end.shift
        yield from ((name, before, after) for name in taken.event)


def find_spans(db: Database, moments: str, stage: str, study: Study) -> None:
    """Makes `spans`, with the `span_start` and `span_end` of each patient who has one of these moments."""
    cohort, starts, ends = study.cohort, ['"at"'], ['"at"']
    cut = {event.name for event in new_events(cohort, stage) if event.resource in _CUT}
    for taken in cohort.inputs.values() if stage == "input" else ():
        if not cut.isdisjoint(event.name for event in cohort.with_sources(taken.event)):
            starts.append(
                bound(taken.start, taken.hindsight) if taken.start else f'"at" - {literal(_ALWAYS)}'
            )
            ends.append(bound(taken.end, taken.hindsight))
    if not cut.isdisjoint(event.name for event in cohort.stages["outcome"]):
        starts.append("index_at")
        ends.append(f'"at" + {literal(study.task.horizon)}')
    if cut and cohort.outcome and cohort.outcome.follow_up == "last_contact":
        ends.append(f'"at" + {literal(_ALWAYS)}')  # any later result is a contact
    first = f"least({', '.join(starts)})"
    db.table(
        "spans",
        f"""SELECT patient_id, min({first}) AS span_start, max(greatest({", ".join(ends)})) AS span_end,
            -- A result with only the date of an admission counts as taken then, so that day is asked for too.
            min({local_day("admitted_at", study.mapping.time_zone)}) FILTER ({first} <= admitted_at) AS admitted_on
        FROM {moments} GROUP BY patient_id""",
    )
