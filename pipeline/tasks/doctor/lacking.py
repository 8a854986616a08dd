"""Diagnoses and other events that the source lacks, with the commonest codes that it has instead."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipeline.errors import CohortError
from pipeline.fhir.references import key_of
from pipeline.fhir.resources.kind import Token
from pipeline.run.presence import codes_in
from pipeline.run.reader import Reader
from pipeline.study.analytes import Analyte
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.events import Event
from pipeline.study.stays import EncounterFacts, EncounterSelectors, Selection
from pipeline.tasks.doctor.findings import Findings, commonest, grouped
from pipeline.tasks.doctor.labs import LocalCode, are_alike, results_of, sorted_out, values_of
from pipeline.tasks.doctor.sample import Observation, Sample
from pipeline.tasks.doctor.trial import LATEST, Coverage, OutOfTime, Trial
from pipeline.tasks.doctor.wanted import declared_events, diagnoses, measurements

MOST_CODES = 20


def unused(names: Sequence[str], resources: str) -> str:
    return (
        f"The source has {resources} with the codes of {', '.join(names)}, but none that counts for the study's "
        "patients at the times that it looks at. That can be right for a rare event. Otherwise, check their "
        "statuses, dates and subjects."
    )


def remedy(
    study: Study,
    names: Sequence[str],
    type: str,
    title: str | None,
    findings: Findings,
    are_absent: bool = True,
) -> str:
    """`title` is that of the table of the codes that the source has instead, if it has any."""
    offered = {each.table for each in findings.suggestions if each.key == "codes"}
    left = [name for name in names if study.cohort.events[name].site_key not in offered]
    if not left:
        return "The lines below offer a code."
    table = f"[{study.cohort.events[left[0]].site_key}]" + " (each name has a table of its own)" * (
        len(left) > 1
    )
    if title:
        advice = (
            f'If a code under "{title}" is the right one, add it under {table}. If none is, ask whoever runs the '
            "source: the code may be rarer than those, or the data may not reach the source."
        )
    else:
        advice = (
            f"The sample has no {type} with another code, so no code is missing from the site file. Either the "
            f"hospital {'does not record' if are_absent else 'seldom records'} it, or not all its {type}s reach the "
            "source and can be read with this login."
        )
    index = {each.name for each in study.cohort.stages["index"]}
    if are_absent and (
        own := [name for name in left if name in declared_events(study) and name not in index]
    ):
        advice += f" To go on without it, set absent = true under [{study.cohort.events[own[0]].site_key}]"
        advice += ", and likewise for the others." if own[1:] else "."
    return advice


_TITLE = "The commonest results that the study does not read"
_FOR_A_MONTH = 10
"""With fewer results, the month in which a code first appears would come close to a patient's date."""


def examine_scarce(
    sample: Sample, study: Study, trial: Trial, coverage: Coverage, findings: Findings
) -> None:
    title = f"How many of the {len(coverage.has):,} {coverage.rows} have a usable result"
    findings.show(title, ("input", "of all", f"of the latest {LATEST}"), coverage.listed())
    wanted, (mapped, local) = measurements(study), sorted_out(sample, study)
    own = {name: [each for _, each in mapped.get(name, ())] for name in wanted}
    absent = [name for name in wanted if not own[name] and name not in trial.found]
    scarce = {name: lack for name, lack in coverage.scarce.items() if name not in absent}
    if never := [name for name in mapped if name not in scarce and trial.never_found(name)]:
        findings.problems.append(unused(never, "Observations"))
    if absent or scarce:
        _show_unread(local, [(wanted[name], own[name]) for name in (*absent, *scarce)], findings)
    needed = {name for name in wanted if wanted[name].required or not study.analytes}
    table = _TITLE if local else None
    if gone := [name for name in absent if name in needed]:
        advice = remedy(study, gone, "Observation", table, findings)
        findings.problems.append(f"The sample has no result for {', '.join(gone)}. {advice}")
    by_advice: dict[str, list[str]] = {}
    for name in filter(needed.__contains__, scarce):
        advice = _despite_results(wanted[name], own[name], coverage) or remedy(
            study, [name], "Observation", table, findings, are_absent=False
        )
        by_advice.setdefault(advice, []).append(scarce[name])
    findings.problems += [" ".join([*lacks, advice]) for advice, lacks in by_advice.items()]


def _despite_results(analyte: Analyte, own: list[Observation], coverage: Coverage) -> str | None:
    """The cause, where most of the latest patients who lack a usable result do have one under a known code."""
    patients = coverage.latest_without(analyte.name)
    theirs = [each for each in own if key_of(each.subject, "Patient") in patients]
    if 2 * len({patients[key_of(each.subject, "Patient") or ""] for each in theirs}) <= len(
        {*patients.values()}
    ):
        return None
    results = results_of(theirs, analyte)
    if 2 * sum(each.is_known and each.value is not None for each in results) < len(results):
        return 'Its code is known, but its units or values cannot be used. The table "Model inputs" lists the units.'
    return (
        "Its code is known, and most of the latest such patients do have a result, but not one that counts. Those "
        "results lie outside the time that the study looks at, or are withdrawn or have no value. "
        "Check their times and statuses in the source, and time_zone under [mapping]."
    )


def _show_unread(
    local: list[LocalCode], lacking: list[tuple[Analyte, list[Observation]]], findings: Findings
) -> None:
    """After the commonest come rarer ones that would fit, since a new code has had little time to become common."""
    usual = [(analyte, values_of(results_of(own, analyte))) for analyte, own in lacking if analyte.unit]
    rows = []
    for position, code in enumerate(local):
        own = code.observations
        fits = [analyte.name for analyte, values in usual if are_alike(results_of(own, analyte), values)]
        if position < MOST_CODES or fits:
            first = min(filter(None, (each.taken for each in own)), default="")[: len("2024-01")]
            units = commonest((each.valueQuantity.code or each.valueQuantity.unit for each in own), 3)
            month = first if len(own) >= _FOR_A_MONTH else ""
            rows.append((code.token, min(code.names, default=""), len(own), units, month, ", ".join(fits)))
    header = ("code", "name", "results", "units", "first seen", "its unit and values would fit")
    findings.show(_TITLE, header, rows[: 2 * MOST_CODES])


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
    found = list(
        codes_in(replace(events[0], selection=Selection(EncounterFacts(), {}, every_key)), resources, reader)
    )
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
