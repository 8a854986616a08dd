"""Tells an event that nobody had from one that the source could not have, which would count as not happening."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pipeline.errors import CohortError
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.kind import Token
from pipeline.fhir.rows.encounters import EncounterRule
from pipeline.fhir.rows.malformed import Malformed, decode
from pipeline.fhir.search.plan import Unsearchable
from pipeline.fhir.source import Resource
from pipeline.run.reader import Reader
from pipeline.study.events import ADMISSION, DISCHARGE, Event

_FIRST_LOOK, _SAMPLE, _OWN_PATIENTS, _REFERRING = 100, 20_000, 50, 2_000


class Presence:
    """It judges on a sample of the source, and on some of the patients whom the reader asks about."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._sample = reader, cache(reader.context.source.sample)

    def require(self, wanted: Iterable[Event], present: Collection[str]) -> None:
        account = self._reader.account
        for event in (event for event in wanted if event.is_declared and event.name not in present):
            if event.is_absent:
                account.caveats.append(f"The source has no {event.name}, so that is absent for everyone.")
            elif lacking := self._lacking(event):
                is_service = event.selection and event.selection.facts.service
                codes_key = "mapping.stays.service" if is_service else event.site_key
                raise CohortError(
                    f"The source has {lacking}, so {event.name} would be absent for everyone. Add this hospital's "
                    f"codes under [{codes_key}] or its systems under [mapping], or if it has no such data set "
                    f"absent = true under [{event.site_key}]. `fhir-cohort doctor` lists the systems that it has."
                )
            else:
                account.notes.append(f"The event {event.name} was found for nobody. Check its codes.")

    def require_stays(self) -> None:
        """For when none of the patients has an inpatient stay, which would make every count of stays zero."""
        cohort, rule = self._reader.study.cohort, EncounterRule(self._reader.study)
        read = {event.name for stage in ("input", "outcome") for event in cohort.stages[stage]}
        if read.isdisjoint({ADMISSION, DISCHARGE}) or cohort.events[ADMISSION].is_absent:
            return
        rows = (
            row
            for resources in self._samples("Encounter")
            for resource in resources
            for row in rule.answers(resource)
        )
        if not any(row.get("problem") or (row["is_inpatient"] and not row["is_void"]) for row in rows):
            raise CohortError(
                "No Encounter of the source is recognised as an inpatient stay, so nobody would ever be admitted. Set "
                "mapping.stays.inpatient_classes or inpatient_types (`fhir-cohort doctor` lists them), or if it has no "
                "such stays set absent = true under [mapping.events.admission]."
            )

    def _lacking(self, event: Event) -> str | None:
        has_type = False
        for resources in self._samples(event.resource):
            has_type |= bool(resources)
            if any(_is_in_its_systems(event, codes) for codes in codes_in(event, resources, self._reader)):
                return None
        return f"no {event.resource} in any of the event's systems" if has_type else f"no {event.resource}s"

    def _samples(self, type: str) -> Iterator[list[Resource]]:
        yield from (self._sample(type, size) for size in (_FIRST_LOOK, _SAMPLE))
        if not self._reader.is_about_everyone:
            some = f"SELECT DISTINCT patient_id FROM owners ORDER BY ALL LIMIT {_OWN_PATIENTS}"
            keys = self._reader.db.values(f"SELECT key FROM owners WHERE patient_id IN ({some})")
            with suppress(Unsearchable):
                yield self._reader.resources(type, **self._reader.of_patients(keys=keys))


def codes_in(event: Event, resources: list[Resource], reader: Reader) -> Iterator[dict[str, list[Token]]]:
    """What each resource could be selected by, under each of the event's keys."""
    kind = KINDS[event.resource]
    referenced = reader.referenced(kind, resources[:_REFERRING])
    for resource in resources:
        with suppress(Malformed):
            decoded: Any = decode(resource, kind.struct)
            if event.selection:
                yield {key: decoded.tokens(key) for key in event.selection.standard_codes}
            elif kind.occurrences:
                occurrences = kind.occurrences(decoded, referenced)
                yield {"codes": [code for occurrence in occurrences for code in occurrence.codes]}
            else:
                yield {"codes": decoded.code.tokens}


def _is_in_its_systems(event: Event, tokens: Mapping[str, list[Token]]) -> bool:
    """An identifier's system is its whole selector, so that must match."""
    wanted = event.selection.standard_codes if event.selection else {"codes": event.codes}
    return all(
        not codes
        or any(
            (codes if key == "identifier_systems" else codes.systems).matches(*token) for token in tokens[key]
        )
        for key, codes in wanted.items()
    )
