"""Diagnoses and other events that the source lacks, with the commonest codes that it has instead."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipeline.errors import CohortError
from pipeline.fhir.resources.kind import Token
from pipeline.run.presence import codes_in
from pipeline.run.reader import Reader
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.events import Event
from pipeline.study.mapping import EncounterSelectors
from pipeline.tasks.doctor.findings import Findings, grouped
from pipeline.tasks.doctor.remedies import MOST_CODES, remedy, unused
from pipeline.tasks.doctor.sample import Sample
from pipeline.tasks.doctor.trial import OutOfTime, Trial
from pipeline.tasks.doctor.wanted import declared_events, diagnoses

_SAMPLE, _FOR_EACH_KEY = 2000, 10
_BY_ANOTHER_KEY = (
    " An Encounter must match under every key of an event. To select it by another key, empty the study's own, "
    "as in service_types = { replace = [] }."
)


def examine_lacking(sample: Sample, study: Study, trial: Trial, findings: Findings) -> None:
    _diagnoses(sample, study, trial, findings)
    others = (each for each in declared_events(study).values() if each.name not in trial.found)
    for type, events in grouped((each.resource, each) for each in others).items():
        if type not in ("Condition", "Observation") and trial.context:
            # The trial run has said why it failed.
            with suppress(CohortError, OutOfTime), trial.context.database(trial.tables) as db:
                _events(type, events, Reader(trial.context, db, "doctor"), trial, findings)


def _diagnoses(sample: Sample, study: Study, trial: Trial, findings: Findings) -> None:
    """Any hospital may lack one of the diagnoses that a model tells apart, so that alone is no problem."""
    codes = {name: sample.in_any_system(study.diagnoses[name].codes) for name in diagnoses(study)}
    seen = {name for name, own in codes.items() if sample.having(own)} | trial.found
    absent = [name for name in codes if name not in seen]
    if never := [name for name in codes if name in seen and trial.never_found(name)]:
        findings.problems.append(unused(never, "Conditions"))
    if not absent:
        return
    read = study.codes_of([event for event in study.diagnoses.values() if not event.codes.whole_systems])
    unread = [
        each for each in sample.conditions.values() if not any(read.matches(*one) for one in each.code.tokens)
    ]
    codings = [coding for each in unread for coding in each.code.coding if coding.code]
    groups = list(
        grouped((_written((each.system, str(each.code))), each.display) for each in codings).items()
    )
    rows = [(code, min(filter(None, names), default=""), len(names)) for code, names in groups[:MOST_CODES]]
    title = "The commonest diagnoses that the study does not read"
    findings.show(title, ("code", "name", "codings"), rows)
    if study.target or len(absent) == len(codes):
        lack = "one of the study's codes" if len(absent) == len(codes) else f"a code of {', '.join(absent)}"
        advice = remedy(study, absent, "Condition", title if rows else None, findings)
        if not rows and unread:
            advice = (
                "Its Conditions have no coding, and their text is not read. They must be coded in the source."
            )
        findings.problems.append(f"No Condition in the sample has {lack}. {advice}")


def _events(type: str, events: list[Event], reader: Reader, trial: Trial, findings: Findings) -> None:
    """Of one type of resource. An Encounter has codes under several keys, such as its class and its priority."""
    assert trial.context
    resources = trial.context.source.sample(events[0].resource, _SAMPLE)
    codes = {each.name: list(codes_in(each, resources, reader)) for each in events}
    seen = [each.name for each in events if any(_selects(each, own) for own in codes[each.name])]
    if never := [name for name in seen if trial.never_found(name)]:
        findings.problems.append(unused(never, f"{type}s"))
    absent = [name for name in codes if name not in seen]
    if not absent:
        return
    every_key = dict.fromkeys(EncounterSelectors.model_fields if type == "Encounter" else (), CodeSet())
    found = list(codes_in(replace(events[0], selectors=every_key), resources, reader))
    names = dict(each for resource in resources for each in _displays(json.loads(bytes(resource.json))))
    most = _FOR_EACH_KEY if every_key else MOST_CODES
    rows = [
        row
        for key in every_key or ["codes"]
        for row in _counted(key, [own[key] for own in found], names)[:most]
    ]
    title = f"The commonest codes of {type}s"
    findings.show(title, ("key in the site file", "code", "name", "found"), rows)
    advice = remedy(reader.study, absent, type, title if rows else None, findings) + _BY_ANOTHER_KEY * bool(
        every_key
    )
    findings.problems.append(f"No {type} in the sample has the codes of {', '.join(absent)}. {advice}")


def _counted(key: str, found: list[list[Token]], names: dict[Token, str]) -> list[tuple[object, ...]]:
    codes = Counter[tuple[str | None, str]](
        (_written(token) if token[0] else token[1], names.get(token, "")) for own in found for token in own
    )
    codes[None, ""] = found.count([])
    return [(key, *code, count) for code, count in codes.most_common() if count]


def _selects(event: Event, found: dict[str, list[Token]]) -> bool:
    wanted = event.selectors if event.resource == "Encounter" else {"codes": event.codes}
    return all(not own or any(own.matches(*each) for each in found[key]) for key, own in wanted.items())


def _displays(element: Any) -> Iterator[tuple[Token, str]]:
    """The name of each coding in a resource."""
    if isinstance(element, dict) and all(
        isinstance(element.get(key), str) for key in ("system", "code", "display")
    ):
        yield (element["system"], element["code"]), element["display"]
    for each in (
        element.values() if isinstance(element, dict) else element if isinstance(element, list) else ()
    ):
        yield from _displays(each)


def _written(token: Token) -> str:
    """As the site file takes it."""
    return f"{token[0] or ''}|{token[1]}"
