"""Which Encounters are inpatient stays."""

from collections.abc import Callable, Mapping
from datetime import timedelta, tzinfo
from typing import Any

from pipeline.fhir.rows.encounters import EncounterRule
from pipeline.study.base import Study
from pipeline.study.dates import parse_moment
from pipeline.tasks.doctor.findings import MOST_ROWS, Findings, Suggestion, grouped, share
from pipeline.tasks.doctor.sample import Encounter, Sample
from pipeline.tasks.doctor.words import vocabulary, words_of

# An outpatient case can stay open for a quarter of a year.
_STAY = (timedelta(days=1), timedelta(days=60))
_MOSTLY = 0.7


def examine_stays(sample: Sample, study: Study, findings: Findings) -> None:
    mapping, zone = study.mapping.stays, study.mapping.time_zone
    rule = EncounterRule(study)
    stays = [each for each in sample.encounters.values() if each.partOf is None]
    classes = grouped((each.kind.code if each.kind else None, each) for each in stays)
    systems = grouped(
        (system, each) for each in stays for system in {id.system for id in each.identifier} if system
    )

    def show(by: str, groups: Mapping[Any, list[Encounter]]) -> None:
        rows = [
            (
                key,
                len(own),
                share(_lasting(own, zone), len(own)),
                share(sum(rule.is_inpatient(each) for each in own), len(own)),
            )
            for key, own in list(groups.items())[:MOST_ROWS]
        ]
        findings.show(
            f"Encounters with no partOf, by {by}",
            (by, "Encounters", "last 1 to 60 days", "read as inpatient"),
            rows,
        )

    def are_stays(own: list[Encounter]) -> bool:
        return _lasting(own, zone) >= _MOSTLY * len(own) and not any(rule.is_inpatient(each) for each in own)

    show("class", classes)
    has_none = bool(stays) and not any(rule.is_inpatient(each) for each in stays)
    if has_none:
        findings.problems.append(
            "No stay in the sample is read as inpatient. Find your admissions in the tables of Encounters, and add "
            "their class to inpatient_classes, or their identifier system to inpatient_identifier_systems, under "
            "[mapping.stays]. Where that key is set already, check its spelling."
        )
    if has_none or mapping.inpatient_identifier_systems:
        show("identifier system", systems)
    if mapping.inpatient_identifier_systems:
        return
    suggestions = _classes(classes, study, are_stays, has_none)
    if has_none and not any(each.is_sure for each in suggestions):
        likely = [system for system, own in systems.items() if are_stays(own) and len(own) < len(stays)]
        why = "No class marks admissions, and most Encounters with such an identifier last 1 to 60 days."
        key = "inpatient_identifier_systems"
        suggestions += [Suggestion("mapping.stays", key, [each], why, len(likely) == 1) for each in likely]
    findings.suggestions += suggestions


def _classes(
    classes: dict[str | None, list[Encounter]],
    study: Study,
    are_stays: Callable[[list[Encounter]], bool],
    has_none: bool,
) -> list[Suggestion]:
    known = {
        each.upper() for each in (*vocabulary()["standard_classes"], *study.mapping.stays.inpatient_classes)
    }
    local = {code: own for code, own in classes.items() if code and code.upper() not in known}
    names = {words_of(each) for each in vocabulary()["inpatient"]}
    named = [
        code
        for code, own in local.items()
        if names & {words_of(code), words_of(own[0].kind.display if own[0].kind else None)}
    ]
    lasting = [code for code, own in local.items() if are_stays(own) and code not in named]
    is_the_one = has_none and not named and len(lasting) == 1
    reasons = [
        (named, "Its name says inpatient.", True),
        (lasting, "Most such Encounters last 1 to 60 days.", is_the_one),
    ]
    return [
        Suggestion("mapping.stays", "inpatient_classes", [code], why, is_sure)
        for codes, why, is_sure in reasons
        for code in codes
    ]


def _lasting(encounters: list[Encounter], zone: tzinfo) -> int:
    return sum(_STAY[0] <= _length(each, zone) <= _STAY[1] for each in encounters)


def _length(encounter: Encounter, zone: tzinfo) -> timedelta:
    try:
        start, end = (
            parse_moment(each or "", zone) for each in (encounter.period.start, encounter.period.end)
        )
    except ValueError:
        return timedelta(0)
    return end.instant - start.instant
