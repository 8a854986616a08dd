"""Diagnoses, results and other events that the source lacks, with the commonest codes that it has instead."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipeline.cohort.stops import index_word
from pipeline.errors import CohortError
from pipeline.fhir.references import key_of
from pipeline.fhir.resources.kind import Token
from pipeline.fhir.resources.observation import Observation
from pipeline.run.presence import codes_in
from pipeline.run.reader import Reader
from pipeline.study.analytes import Analyte
from pipeline.study.codes import CodeSet
from pipeline.study.events import Event
from pipeline.study.stays import EncounterFacts, EncounterSelectors, Selection
from pipeline.tasks.doctor.findings import Findings, commonest, grouped, share_of, written
from pipeline.tasks.doctor.labs import LocalCode, are_alike, results_by_code, results_of, values_of
from pipeline.tasks.doctor.sample import Sample, is_coded
from pipeline.tasks.doctor.trial import LATEST, OutOfTime, Trial

_MOST_CODES, _CODES_FOR_EACH_KEY, _SAMPLE = 20, 10, 2000
_FOR_A_MONTH = 10
"""With fewer results, the month in which a code first appears would come close to a patient's date."""


def examine_lacking(sample: Sample, trial: Trial, findings: Findings) -> None:
    _diagnoses(sample, trial, findings)
    others = (
        (event.resource, event)
        for event in sample.events.values()
        if event.is_declared
        and event.name not in trial.events_read
        and event.resource not in ("Condition", "Observation")
        if event.selection is None or event.selection.codes  # facts alone are examined with the stays
    )
    for events in grouped(others).values():
        if trial.context:  # where this fails, the trial run has said why
            with suppress(CohortError, OutOfTime), trial.context.database(trial.tables) as db:
                _events(events, Reader(trial.context, db, "doctor"), sample, trial, findings)
    _results(sample, trial, findings)


def _note_unused(seen: Iterable[str], type: str, trial: Trial, findings: Findings) -> None:
    if names := ", ".join(filter(trial.never_found, seen)):
        findings.problems.append(
            f"The source has {type}s with the codes of {names}, but none that counts for the study's patients at "
            "the times that it looks at. That can be right for a rare event. Otherwise, check their statuses, "
            "dates and subjects."
        )


def _remedy(
    names: Sequence[str], title: str, sample: Sample, findings: Findings, are_absent: bool = True
) -> str:
    """`title` is that of the table of the codes that the source has instead, which is shown if it has any."""
    offered = {line.table for line in findings.suggestions if line.key == "codes"}
    if not (left := [sample.events[name] for name in names if sample.events[name].site_key not in offered]):
        return "The lines below offer a code."
    if any(listing.title == title for listing in findings.listings):
        table = f"[{left[0].site_key}]" + (" (each name has a table of its own)" if left[1:] else "")
        advice = (
            f'If a code under "{title}" is the right one, add it under {table}. If none is, ask whoever runs the '
            "source: the code may be rarer than those, or the data may not reach the source."
        )
    else:
        type, records = left[0].resource, "does not record" if are_absent else "seldom records"
        advice = (
            f"The sample has no {type} with another code, so no code is missing from the site file. Either the "
            f"hospital {records} it, or not all its {type}s reach the source and can be read with this login."
        )
    of_index = sample.study.cohort.stages["index"]
    optional = [event for event in left if event.is_declared and event not in of_index]
    if are_absent and optional:
        advice += f" To go on without it, set absent = true under [{optional[0].site_key}]"
        advice += ", and likewise for the others." if optional[1:] else "."
    return advice


def _diagnoses(sample: Sample, trial: Trial, findings: Findings) -> None:
    """Any hospital may lack one of the diagnoses that a model tells apart, so that alone is no problem."""
    seen = [
        event.name
        for event in sample.diagnoses
        if event.name in trial.events_read or sample.having(event.codes)
    ]
    _note_unused(seen, "Condition", trial, findings)
    if not (absent := [event.name for event in sample.diagnoses if event.name not in seen]):
        return
    concepts = (condition.code for condition in sample.conditions.values())
    unread = [concept for concept in concepts if not is_coded(concept, sample.listed_codes)]
    codings = (coding for concept in unread for coding in concept.coding if coding.code)
    groups = grouped((written(coding.system, coding.code), coding.display) for coding in codings)
    rows = [(code, min(filter(None, names), default=""), len(names)) for code, names in groups.items()]
    title = "The commonest diagnoses that the study does not read"
    findings.show(title, ("code", "name", "codings"), rows[:_MOST_CODES])
    if not seen or any(name not in sample.study.cohort.groups for name in absent):
        lack = f"a code of {', '.join(absent)}" if seen else "one of the study's codes"
        advice = _remedy(absent, title, sample, findings)
        if unread and not rows:
            advice = (
                "Its Conditions have no coding, and their text is not read. They must be coded in the source."
            )
        findings.problems.append(f"No Condition in the sample has {lack}. {advice}")


def _events(events: list[Event], reader: Reader, sample: Sample, trial: Trial, findings: Findings) -> None:
    """Of one type of resource. An Encounter has codes under several keys, such as its class and its priority."""
    type, names = events[0].resource, dict[Any, str]()
    resources = reader.context.source.sample(type, _SAMPLE)
    seen = [event.name for event in events if _selects_any(event, codes_in(event, resources, reader))]
    _note_unused(seen, type, trial, findings)
    if not (absent := [event.name for event in events if event.name not in seen]):
        return

    def note_name(element: dict[str, Any]) -> None:
        if all(isinstance(element.get(key), str) for key in ("system", "code", "display")):
            names[element["system"], element["code"]] = element["display"]

    for resource in resources:
        json.loads(bytes(resource.json), object_hook=note_name)
    event, keys, most = events[0], ["codes"], _MOST_CODES
    if event.selection:
        keys, most = list(EncounterSelectors.model_fields), _CODES_FOR_EACH_KEY
        event = replace(event, selection=Selection(EncounterFacts(), {}, dict.fromkeys(keys, CodeSet())))
    selectable, rows = list(codes_in(event, resources, reader)), []
    for key in keys:
        tokens = Counter(token for codes in selectable for token in codes[key] or [(None, "(none)")])
        for (system, code), count in tokens.most_common(most):
            name = names.get((system, code), "")
            rows.append((key, written(system, code) if system else code, name, count))
    title = f"The commonest codes of {type}s"
    findings.show(title, ("key in the site file", "code", "name", "found"), rows)
    advice = _remedy(absent, title, sample, findings)
    if event.selection:
        advice += " An Encounter must match under every key of an event, and { replace = [] } drops one of the study's."
    findings.problems.append(f"No {type} in the sample has the codes of {', '.join(absent)}. {advice}")


def _selects_any(event: Event, resources: Iterable[dict[str, list[Token]]]) -> bool:
    wanted = event.selection.codes if event.selection else {"codes": event.codes}
    return any(
        all(any(codes.matches(*token) for token in tokens[key]) for key, codes in wanted.items() if codes)
        for tokens in resources
    )


def _results(sample: Sample, trial: Trial, findings: Findings) -> None:
    title = f"How many of the {len(trial.coverage):,} {index_word(sample.study)} have a usable result"
    rows = [
        (name, share_of(has), share_of(has.iloc[-LATEST:]))
        for name, has in trial.coverage.items()
        if len(has)
    ]
    findings.show(title, ("input", "of all", f"of the latest {LATEST}"), rows)
    analytes = sample.analytes
    mapped, local = results_by_code(sample)
    absent = [name for name in analytes if not mapped[name] and name not in trial.events_read]
    scarce = [name for name in trial.scarce if name not in absent]
    seen = (name for name in mapped if mapped[name] and name not in scarce)
    _note_unused(seen, "Observation", trial, findings)
    title = "The commonest results that the study does not read"
    if absent or scarce:
        _show_unread(title, local, [(analytes[name], mapped[name]) for name in absent + scarce], findings)
    needed = {name for name in analytes if analytes[name].required or sample.events[name].is_declared}
    if gone := [name for name in absent if name in needed]:
        advice = _remedy(gone, title, sample, findings)
        findings.problems.append(f"The sample has no result for {', '.join(gone)}. {advice}")
    lacks: dict[str, list[str]] = {}
    for name in (name for name in scarce if name in needed):
        cause = _despite_results(analytes[name], mapped[name], trial)
        advice = cause or _remedy([name], title, sample, findings, are_absent=False)
        lacks.setdefault(advice, []).append(trial.scarce[name])
    findings.problems += [" ".join([*sentences, advice]) for advice, sentences in lacks.items()]


def _despite_results(analyte: Analyte, observations: list[Observation], trial: Trial) -> str | None:
    """The cause, where most of the latest patients who lack a usable result do have one under a known code."""
    patients = trial.latest_without(analyte.name)
    theirs = [result for result in observations if key_of(result.subject, "Patient") in patients]
    having = {patients[str(key_of(result.subject, "Patient"))] for result in theirs}
    if 2 * len(having) <= len(set(patients.values())):
        return None
    results = results_of(theirs, analyte)
    if 2 * sum(result.is_usable for result in results) < len(results):
        return 'Its code is known, but its units or values cannot be used. The table "Model inputs" lists the units.'
    return (
        "Its code is known, and most of the latest such patients do have a result, but not one that counts. Those "
        "results lie outside the time that the study looks at, or are withdrawn or have no value. "
        "Check their times and statuses in the source, and time_zone under [mapping]."
    )


def _show_unread(
    title: str, local: list[LocalCode], lacking: list[tuple[Analyte, list[Observation]]], findings: Findings
) -> None:
    """After the commonest come rarer ones that would fit, since a new code has had little time to become common."""
    usual = [(analyte, values_of(results_of(known, analyte))) for analyte, known in lacking if analyte.unit]
    rows = []
    for position, code in enumerate(local):
        results = code.observations
        fits = [analyte.name for analyte, values in usual if are_alike(results_of(results, analyte), values)]
        if position < _MOST_CODES or fits:
            first = min(filter(None, (result.taken for result in results)), default="")
            month = first[: len("2024-01")] if len(results) >= _FOR_A_MONTH else ""
            quantities = (result.valueQuantity for result in results)
            units = commonest((quantity.code or quantity.unit for quantity in quantities), 3)
            rows.append((code.token, code.name, len(results), units, month, ", ".join(fits)))
    header = ("code", "name", "results", "units", "first seen", "its unit and values would fit")
    findings.show(title, header, rows[: 2 * _MOST_CODES])
