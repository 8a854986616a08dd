"""Reads a study's events from a source, for the patients and times that a stage needs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial, reduce
from operator import or_
from typing import Any

import pandas as pd
import pyarrow as pa

from pipeline.cohort import stops
from pipeline.errors import CohortError
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.resources.kind import Kind, Referenced, Token
from pipeline.fhir.rows.encounters import AdmissionRows
from pipeline.fhir.rows.events import EventRows
from pipeline.fhir.rows.malformed import Malformed, Refusals, decode
from pipeline.fhir.search.proof import Unsearchable
from pipeline.fhir.source import Expectation, Resource, Window
from pipeline.run.reader import MAX_LINKS, Reader, subjects_of
from pipeline.run.source_reader import Read
from pipeline.study.events import ADMISSION, DISCHARGE, Event
from pipeline.tables.columns import tally
from pipeline.tables.extracted import owners_of
from pipeline.tables.prediction import EVENTS

_GLANCE, _SAMPLE, _OWN_PATIENTS, _REFERRING = 100, 20_000, 50, 2_000


class EventReader(Reader):
    found: frozenset[str] = frozenset()
    """The names of the events that have been counted."""

    def stream_events(
        self,
        events: Iterable[Event],
        of: pd.DataFrame | None,
        receive: Callable[[pa.Table], None],
        windows: Mapping[str, Window] | None = None,
    ) -> None:
        """Those that need no stay to be dated. With `of` None they are everyone's, under their subject's key.

        `windows` is by patient, and applies to Observations.
        """
        by_type = defaultdict(list)
        receive(EVENTS.schema.empty_table())
        for each in events:
            if KINDS[each.resource].occurrences:
                by_type[each.resource].append(each)
        for type, own in by_type.items():
            kind, owners, within = (
                KINDS[type],
                None if of is None else owners_of(of),
                windows if type == "Observation" else None,
            )
            criteria: dict[str, Any] = (
                {"codes": reduce(or_, (each.codes for each in own))} if kind.has_code else {}
            )
            if of is not None and owners is not None:
                criteria |= subjects_of(
                    of, Expectation(codes=tuple(each.codes for each in own if kind.has_code))
                )
                criteria |= (
                    {"windows": {key: within[owner] for key, owner in owners.items()}} if within else {}
                )
            builder = partial(EventRows, kind, own, self.study, owners, within)
            if kind.refers_to:  # what they refer to must be read before any of them can be judged
                found, refusals = self.read(type, **criteria), Refusals(type)
                receive(EVENTS.of_rows(builder(self._referenced(kind, found)).rows(found, refusals)))
                refusals.raise_any()
            else:
                self.stream(Read(type, EVENTS, partial(builder, {}), criteria), receive)

    def counted(self, parts: Iterable[pd.DataFrame], wanted: Sequence[Event]) -> Iterator[pd.DataFrame]:
        """Passes parts of the events on, and counts what cannot be used, by type and by event."""
        tallies = []
        for events in parts:
            for type in {each.resource for each in wanted if each.is_declared} - {"Encounter"}:
                own = events.loc[events["resource"] == type, ["resource_id", "doubt", "patient_id"]]
                self.account.count_doubts(type, own, "resource_id")
            tallies.append(tally(events, stops.EVENT_KINDS))
            yield events
        kinds = pd.concat(tallies, ignore_index=True)
        self.account.stops += filter(
            None, [stops.unusable_events(kinds, self.study), stops.mixed_units(kinds, self.study)]
        )
        self.found |= set(kinds["name"])

    def require_present(self, wanted: Iterable[Event], found: Iterable[str], of: pd.DataFrame | None) -> None:
        """An event that the source could not have would count as one that did not happen."""
        names = self.found.union(found)
        for event in (each for each in wanted if each.is_declared and each.name not in names):
            if event.is_absent:
                self.account.caveats.append(
                    f"The source has no {event.name}, so that is absent for everyone."
                )
            elif lacking := self._lacking(event, of):
                raise CohortError(
                    f"The source has {lacking}, so {event.name} would be absent for everyone. Add this hospital's "
                    f"codes under [mapping.events.{event.name}] or its systems under [mapping], or if it has no such "
                    "data set absent = true there. `fhir-cohort doctor` lists the systems that it has."
                )
            else:
                self.account.notes.append(f"The event {event.name} was found for nobody. Check its codes.")

    def require_stays(self, of: pd.DataFrame) -> None:
        """For when none of these patients has an inpatient stay, which would make every count of stays zero."""
        cohort = self.study.cohort
        read = {each.name for stage in ("input", "outcome") for each in cohort.stages[stage]}
        if read.isdisjoint({ADMISSION, DISCHARGE}) or cohort.events[ADMISSION].is_absent:
            return
        if not any(any(AdmissionRows(self.study).rows(each)) for each in self._samples("Encounter", of)):
            raise CohortError(
                "No Encounter of the source is recognised as an inpatient stay, so nobody would ever be admitted. Add "
                "its classes to mapping.stays.inpatient_classes (`fhir-cohort doctor` lists them), or if it has no "
                "such stays set absent = true under [mapping.events.admission]."
            )

    def codes_in(self, event: Event, resources: list[Resource]) -> Iterator[dict[str, list[Token]]]:
        """What each resource could be selected by, under each of the event's keys."""
        kind = KINDS[event.resource]
        referenced = self._referenced(kind, resources[:_REFERRING])
        for resource in resources:
            with suppress(Malformed):
                decoded: Any = decode(resource, Described if event.selectors else kind.struct)
                if kind.name == "Encounter":
                    yield {key: decoded.tokens(key) for key in event.selectors}
                elif kind.occurrences:
                    yield {
                        "codes": [
                            code for each in kind.occurrences(decoded, referenced) for code in each.codes
                        ]
                    }
                else:
                    yield {"codes": decoded.code.tokens}

    def _lacking(self, event: Event, of: pd.DataFrame | None) -> str | None:
        """Judged on a sample of the source, and on some of the study's own patients."""
        has_type = False
        for resources in self._samples(event.resource, of):
            has_type |= bool(resources)
            if any(_is_in_its_systems(event, each) for each in self.codes_in(event, resources)):
                return None
        return f"no {event.resource} in any of the event's systems" if has_type else f"no {event.resource}s"

    @cached_property
    def _sample(self) -> Callable[[str, int], list[Resource]]:
        return cache(self._source.sample)

    def _samples(self, type: str, of: pd.DataFrame | None) -> Iterator[list[Resource]]:
        yield from (self._sample(type, size) for size in (_GLANCE, _SAMPLE))
        if of is not None:
            with suppress(Unsearchable):
                yield self.read(type, **subjects_of(of.head(_OWN_PATIENTS)))

    def _referenced(self, kind: Kind, resources: list[Resource]) -> Referenced:
        """The resources that hold these ones' codes, and those that they refer to in turn."""
        known, asked, holders = dict[str, Any](), set[str](), [*_decoded(kind, resources).values()]
        for _ in range(MAX_LINKS):
            if not kind.refers_to or not (
                keys := {key for each in holders for key in kind.refers_to[1](each)} - asked
            ):
                break
            kind, asked = KINDS[kind.refers_to[0]], asked | keys
            found = _decoded(kind, self.read(kind.name, keys=frozenset(keys)))
            known |= {key: each for id, each in found.items() for key in each.keys(id)}
            holders = [*found.values()]
        return known


def _decoded(kind: Kind, resources: Iterable[Resource]) -> dict[str, Any]:
    """A malformed resource is left for the rows to refuse, or to count as missing."""
    decoded = {}
    for each in resources if kind.refers_to else ():
        with suppress(Malformed):
            decoded[each.id] = decode(each, kind.struct)
    return decoded


def _is_in_its_systems(event: Event, found: Mapping[str, list[Token]]) -> bool:
    """An identifier's system is its whole selector, so that must match."""
    wanted = event.selectors if event.resource == "Encounter" else {"codes": event.codes}
    return all(
        not codes
        or any(
            (codes if key == "identifier_systems" else codes.systems).matches(*each) for each in found[key]
        )
        for key, codes in wanted.items()
    )
