"""How resources refer to one another, and whether the references lead anywhere."""

import re
from collections.abc import Collection, Mapping, Sequence

from pipeline.fhir.references import Reference, form_of, key_of
from pipeline.fhir.resources.elements import Identified
from pipeline.study.base import Study
from pipeline.tasks.doctor.findings import Findings, Suggestion, commonest, grouped, share
from pipeline.tasks.doctor.sample import Sample

_SYSTEMS_OFFERED = 3
_OWN_TYPES = {"MR", "MRT", "PI", "PT"}
"""HL7's identifier types for a hospital's own number of a patient."""
_ISSUED_ELSEWHERE = re.compile(
    r"//(hl7\.org|fhir\.de|fhir\.nhs\.uk|fhir\.nl|ns\.electronichealth\.net\.au)/"  # HL7's and nations' registers
    r"|oid:(2\.16\.840\.1\.113883\.4|2\.16\.756\.5\.32|1\.2\.250\.1\.213|1\.2\.40\.0\.10\.1\.4)\b"
    r"|(?<![a-z])(ssn|social|passport|licen[sc]e|insur|kvid|kvnr|national|nhs|bsn|ahv|tax)",
    re.IGNORECASE,
)


def examine_links(sample: Sample, study: Study, findings: Findings) -> None:
    conditions, encounters = sample.followed, sample.encounters.values()
    subjects, stays = [each.subject for each in conditions], [each.encounter for each in conditions]
    diagnoses = [diagnosis for each in encounters for diagnosis in each.diagnosis]
    rows = [
        ("Condition.subject", _forms(subjects), _found(subjects, "Patient", sample.patients, findings)),
        ("Condition.encounter", _forms(stays), _found(stays, "Encounter", sample.encounters, findings)),
        (
            "Encounter.diagnosis",
            _forms([each.diagnosis[0].condition if each.diagnosis else None for each in encounters]),
            "",
        ),
        ("Encounter.diagnosis.use", commonest(code for each in diagnoses for code in each.use.codes), ""),
        ("Encounter.partOf", _forms([each.partOf for each in encounters]), ""),
        ("Observation.subject", _forms([each.subject for each in sample.observations.values()]), ""),
    ]
    findings.show("Links", ("element", "found", "lead to a resource"), rows)
    systems = grouped(
        (id.system, each) for each in sample.patients.values() for id in each.identifier if id.system
    )
    wanted = study.mapping.patients.number_system
    if wanted and sample.patients and wanted not in systems:
        findings.problems.append(
            "No Patient in the sample has an identifier in mapping.patients.number_system. "
            + (
                f"Change it to one that they have: {', '.join(list(systems)[: _SYSTEMS_OFFERED * 2])}."
                if systems
                else "They have no identifiers, so remove it."
            )
        )
    if not wanted and (offered := _own_numbers(sample)):
        first, *others = offered[:_SYSTEMS_OFFERED]
        why = "If this is your own patient number, `explain` and the chart review will use it."
        why += f" Others: {', '.join(others)}" if others else ""
        findings.suggestions.append(
            Suggestion("mapping.patients", "number_system", first, why, is_sure=False)
        )


def _own_numbers(sample: Sample) -> list[str]:
    """The systems that may be the hospital's. A number from the state or an insurer must not reach a review sheet."""
    types: dict[str, set[str]] = {}
    for id in (id for each in sample.patients.values() for id in each.identifier if id.system):
        kind = id.type.get("coding") if isinstance(id.type, dict) else None
        codings = (each for each in kind if isinstance(each, dict)) if isinstance(kind, list) else ()
        types.setdefault(str(id.system), set()).update(str(each.get("code")) for each in codings)
    found = [system for system, own in types.items() if not _ISSUED_ELSEWHERE.search(system)]
    typed = [system for system in found if types[system] & _OWN_TYPES]
    return typed + [system for system in found if not types[system]]


def _forms(references: Collection[Reference | None]) -> str:
    return commonest(map(form_of, references))


def _found(
    references: Sequence[Reference | None], kind: str, found: Mapping[str, Identified], findings: Findings
) -> str:
    keys = [key_of(each, kind) for each in references if each]
    known = {key for id, each in found.items() for key in each.keys(id)}
    missing = sum(key not in known for key in keys)
    if missing:
        findings.problems.append(
            f"{share(missing, len(keys))} of the Conditions' references to {kind}s lead nowhere. Check that the "
            f"source holds all its {kind}s, and that the login may read them."
        )
    return share(len(keys) - missing, len(keys))
