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
from pipeline.tasks.doctor.labs import LocalCode, are_alike, results_by_code, results_of, values_of
from pipeline.tasks.doctor.sample import Observation, Sample, sought_diagnoses, sought_events, sought_results
from pipeline.tasks.doctor.trial import LATEST, Coverage, OutOfTime, Trial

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
    events = study.cohort.events
    offered = {line.table for line in findings.suggestions if line.key == "codes"}
    left = [events[name] for name in names if events[name].site_key not in offered]
    if not left:
        return "The lines below offer a code."
    table = f"[{left[0].site_key}]"
    if len(left) > 1:
        table += " (each name has a table of its own)"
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
    optional = [event for event in left if event.is_declared and event not in study.cohort.stages["index"]]
    if are_absent and optional:
        advice += f" To go on without it, set absent = true under [{optional[0].site_key}]"
        advice += ", and likewise for the others." if optional[1:] else "."
    return advice


_TITLE = "The commonest results that the study does not read"
_FOR_A_MONTH = 10
"""With fewer results, the month in which a code first appears would come close to a patient's date."""


def examine_scarce(
    sample: Sample, study: Study, trial: Trial, coverage: Coverage, findings: Findings
) -> None:
    title = f"How many of the {len(coverage.has):,} {coverage.rows} have a usable result"
    findings.show(title, ("input", "of all", f"of the latest {LATEST}"), coverage.listed())
    wanted, (mapped, local) = sought_results(study), results_by_code(sample, study)
    results = {name: [result for _, result in mapped.get(name, ())] for name in wanted}
    absent = [name for name in wanted if not results[name] and name not in trial.found]
    scarce = {name: lack for name, lack in coverage.scarce.items() if name not in absent}
    if never := [name for name in mapped if name not in scarce and trial.never_found(name)]:
        findings.problems.append(unused(never, "Observations"))
    if absent or scarce:
        _show_unread(local, [(wanted[name], results[name]) for name in (*absent, *scarce)], findings)
    needed = {name for name in wanted if wanted[name].required or study.cohort.events[name].is_declared}
    table = _TITLE if local else None
    if gone := [name for name in absent if name in needed]:
        advice = remedy(study, gone, "Observation", table, findings)
        findings.problems.append(f"The sample has no result for {', '.join(gone)}. {advice}")
    by_advice: dict[str, list[str]] = {}
    for name in filter(needed.__contains__, scarce):
        advice = _despite_results(wanted[name], results[name], coverage) or remedy(
            study, [name], "Observation", table, findings, are_absent=False
        )
        by_advice.setdefault(advice, []).append(scarce[name])
    findings.problems += [" ".join([*lacks, advice]) for advice, lacks in by_advice.items()]


def _despite_results(analyte: Analyte, observations: list[Observation], coverage: Coverage) -> str | None:
    """The cause, where most of the latest patients who lack a usable result do have one under a known code."""
    patients = coverage.latest_without(analyte.name)
    theirs = [result for result in observations if key_of(result.subject, "Patient") in patients]
    having = {patients[str(key_of(result.subject, "Patient"))] for result in theirs}
    if 2 * len(having) <= len({*patients.values()}):
        return None
    results = results_of(theirs, analyte)
    if 2 * sum(result.is_known and result.value is not None for result in results) < len(results):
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
    usual = [
        (analyte, values_of(results_of(results, analyte))) for analyte, results in lacking if analyte.unit
    ]
    rows = []
    for position, code in enumerate(local):
        results = code.observations
        fits = [analyte.name for analyte, values in usual if are_alike(results_of(results, analyte), values)]
        if position < MOST_CODES or fits:
            first = min(filter(None, (result.taken for result in results)), default="")[: len("2024-01")]
            units = commonest(
                (result.valueQuantity.code or result.valueQuantity.unit for result in results), 3
            )
            month = first if len(results) >= _FOR_A_MONTH else ""
            rows.append(
                (code.token, min(code.names, default=""), len(results), units, month, ", ".join(fits))
            )
    header = ("code", "name", "results", "units", "first seen", "its unit and values would fit")
    findings.show(_TITLE, header, rows[: 2 * MOST_CODES])


_SAMPLE, _FOR_EACH_KEY = 2000, 10
_BY_ANOTHER_KEY = (
    " An Encounter must match under every key of an event, and { replace = [] } drops one of the study's."
)


def examine_lacking(sample: Sample, study: Study, trial: Trial, findings: Findings) -> None:
    _diagnoses(sample, study, trial, findings)
    others = (event for event in sought_events(study).values() if _goes_by_codes(event))
    for type, events in grouped(
        (event.resource, event) for event in others if event.name not in trial.found
    ).items():
        if type not in ("Condition", "Observation") and trial.context:
            # The trial run has said why it failed.
            with suppress(CohortError, OutOfTime), trial.context.database(trial.tables) as db:
                _events(type, events, Reader(trial.context, db, "doctor"), trial, findings)


def _goes_by_codes(event: Event) -> bool:
    """What selects Encounters by their facts alone is examined with the stays."""
    return event.is_declared and (event.selection is None or bool(event.selection.codes))


def _diagnoses(sample: Sample, study: Study, trial: Trial, findings: Findings) -> None:
    """Any hospital may lack one of the diagnoses that a model tells apart, so that alone is no problem."""
    codes = {event.name: sample.in_any_system(event.codes) for event in sought_diagnoses(study)}
    seen = {name for name in codes if sample.having(codes[name])} | trial.found
    absent = [name for name in codes if name not in seen]
    if never := [name for name in codes if name in seen and trial.never_found(name)]:
        findings.problems.append(unused(never, "Conditions"))
    if not absent:
        return
    read = study.codes_of([event for event in study.diagnoses.values() if not event.codes.whole_systems])
    unread = [
        condition
        for condition in sample.conditions.values()
        if not any(read.matches(*token) for token in condition.code.tokens)
    ]
    codings = [coding for condition in unread for coding in condition.code.coding if coding.code]
    groups = list(
        grouped((_written((coding.system, str(coding.code))), coding.display) for coding in codings).items()
    )
    rows = [(code, min(filter(None, names), default=""), len(names)) for code, names in groups[:MOST_CODES]]
    title = "The commonest diagnoses that the study does not read"
    findings.show(title, ("code", "name", "codings"), rows)
    if len(absent) == len(codes) or any(name not in study.cohort.groups for name in absent):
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
    codes = {event.name: list(codes_in(event, resources, reader)) for event in events}
    seen = [event.name for event in events if any(_selects(event, tokens) for tokens in codes[event.name])]
    if never := [name for name in seen if trial.never_found(name)]:
        findings.problems.append(unused(never, f"{type}s"))
    absent = [name for name in codes if name not in seen]
    if not absent:
        return
    every_key = dict.fromkeys(EncounterSelectors.model_fields if type == "Encounter" else (), CodeSet())
    selectable = list(
        codes_in(replace(events[0], selection=Selection(EncounterFacts(), {}, every_key)), resources, reader)
    )
    names = dict(pair for resource in resources for pair in _displays(json.loads(bytes(resource.json))))
    most = _FOR_EACH_KEY if every_key else MOST_CODES
    rows = [
        row
        for key in every_key or ["codes"]
        for row in _counted(key, [tokens[key] for tokens in selectable], names)[:most]
    ]
    title = f"The commonest codes of {type}s"
    findings.show(title, ("key in the site file", "code", "name", "found"), rows)
    advice = remedy(reader.study, absent, type, title if rows else None, findings)
    if every_key:
        advice += _BY_ANOTHER_KEY
    findings.problems.append(f"No {type} in the sample has the codes of {', '.join(absent)}. {advice}")


def _counted(key: str, resources: list[list[Token]], names: dict[Token, str]) -> list[tuple[object, ...]]:
    codes = Counter[tuple[str | None, str]](
        (_written(token) if token[0] else token[1], names.get(token, ""))
        for tokens in resources
        for token in tokens
    )
    codes[None, ""] = resources.count([])
    return [(key, *code, count) for code, count in codes.most_common() if count]


def _selects(event: Event, tokens: dict[str, list[Token]]) -> bool:
    wanted = event.selection.codes if event.selection else {"codes": event.codes}
    return all(
        not codes or any(codes.matches(*token) for token in tokens[key]) for key, codes in wanted.items()
    )


def _displays(element: Any) -> Iterator[tuple[Token, str]]:
    """The name of each coding in a resource."""
    if isinstance(element, dict) and all(
        isinstance(element.get(key), str) for key in ("system", "code", "display")
    ):
        yield (element["system"], element["code"]), element["display"]
    for child in (
        element.values() if isinstance(element, dict) else element if isinstance(element, list) else ()
    ):
        yield from _displays(child)


def _written(token: Token) -> str:
    """As the site file takes it."""
    return f"{token[0] or ''}|{token[1]}"
