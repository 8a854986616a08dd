"""Whether the sample's resources are valid FHIR, and whether their references lead anywhere."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import ValidationError

from pipeline.fhir.references import Reference, form_of, key_of
from pipeline.fhir.resources.elements import Identified
from pipeline.tasks.doctor.findings import MOST_ROWS, Findings, commonest, grouped, share_of
from pipeline.tasks.doctor.sample import Sample

_VALIDATED, _SYSTEMS_OFFERED = 100, 3
_PATIENT_NUMBER_TYPES = {"MR", "MRT", "PI", "PT"}
"""HL7's identifier types for a hospital's own number of a patient."""
_ISSUED_ELSEWHERE = re.compile(
    r"//(hl7\.org|fhir\.de|fhir\.nhs\.uk|fhir\.nl|ns\.electronichealth\.net\.au)/"  # HL7's and nations' registers
    r"|oid:(2\.16\.840\.1\.113883\.4|2\.16\.756\.5\.32|1\.2\.250\.1\.213|1\.2\.40\.0\.10\.1\.4)\b"
    r"|(?<![a-z])(ssn|social|passport|licen[sc]e|insur|kvid|kvnr|national|nhs|bsn|ahv|tax)",
    re.IGNORECASE,
)


def examine_validity(sample: Sample, findings: Findings) -> None:
    rows = []
    for type, resources in sample.raw.items():
        verdicts = [_faults(type, resource.json) for resource in list(resources.values())[:_VALIDATED]]
        counts = Counter(fault for faults in verdicts for fault in sorted(faults)).most_common(3)
        named = "; ".join(f"{fault} ({count})" for fault, count in counts)
        rows.append((type, len(resources), f"{verdicts.count(set())} of {len(verdicts)}", named))
    findings.show("The sample", ("type", "resources", "valid under fhir.resources", "commonest faults"), rows)
    for (name, fault), count in sample.unreadable.most_common(MOST_ROWS):
        findings.problems.append(
            f"{name}s that cannot be read: {count}. {fault}. A run fails if it needs one, "
            "so have them corrected in the source."
        )


def _faults(type: str, json: bytes) -> set[str]:
    """Elements and kinds of error. The validator's own messages quote values."""
    from fhir.resources.R4B import get_fhir_model_class

    try:
        get_fhir_model_class(type).model_validate_json(json)
    except ValidationError as error:
        return {f"{_element(mistake['loc'])}: {mistake['type']}" for mistake in error.errors()}
    except Exception:  # on an odd shape, its validators raise whatever they run into
        return {"cannot be validated"}
    return set()


def _element(location: tuple[int | str, ...]) -> str:
    names = (part for part in location if isinstance(part, str) and re.fullmatch(r"_?[A-Za-z]+", part))
    return ".".join(names) or "(resource)"


def examine_references(sample: Sample, findings: Findings) -> None:
    encounters = sample.encounters.values()
    references = {
        "Condition.subject": (subjects := [condition.subject for condition in sample.followed]),
        "Condition.encounter": (stays := [condition.encounter for condition in sample.followed]),
        "Encounter.diagnosis": [
            stay.diagnosis[0].condition if stay.diagnosis else None for stay in encounters
        ],
        "Encounter.partOf": [encounter.partOf for encounter in encounters],
        "Observation.subject": [result.subject for result in sample.observations.values()],
    }
    resolved = {
        "Condition.subject": _resolved(subjects, "Patient", sample.patients, findings),
        "Condition.encounter": _resolved(stays, "Encounter", sample.encounters, findings),
    }
    rows = [(name, commonest(map(form_of, references[name])), resolved.get(name, "")) for name in references]
    uses = (
        code for encounter in encounters for diagnosis in encounter.diagnosis for code in diagnosis.use.codes
    )
    rows.append(("Encounter.diagnosis.use", commonest(uses), ""))
    findings.show("Links", ("element", "found", "lead to a resource"), rows)


def _resolved(
    references: Sequence[Reference | None], type: str, targets: Mapping[str, Identified], findings: Findings
) -> str:
    """The share that lead to one of the targets. Any that do not are a problem."""
    known = {key for id, target in targets.items() for key in target.keys(id)}
    if any(dangle := [key_of(reference, type) not in known for reference in references if reference]):
        findings.problems.append(
            f"{share_of(dangle)} of the Conditions' references to {type}s lead nowhere. Check that the source holds "
            f"all its {type}s, and that the login may read them."
        )
    return share_of(not flag for flag in dangle)


def examine_patient_numbers(sample: Sample, findings: Findings) -> None:
    numbers = (number for patient in sample.patients.values() for number in patient.identifier)
    systems = grouped((number.system, number.type) for number in numbers if number.system)
    stated = sample.study.mapping.patients.number_system
    if stated and sample.patients and stated not in systems:
        choice = f"Change it to one that they have: {', '.join(list(systems)[: _SYSTEMS_OFFERED * 2])}."
        findings.problems.append(
            "No Patient in the sample has an identifier in mapping.patients.number_system. "
            + (choice if systems else "They have no identifiers, so remove it.")
        )
    # A number from the state or an insurer must not reach a review sheet.
    types = {system: _codes_of(systems[system]) for system in systems if not _ISSUED_ELSEWHERE.search(system)}
    offered = [system for system in types if types[system] & _PATIENT_NUMBER_TYPES]
    offered += [system for system in types if not types[system]]
    if offered and not stated:
        why = "If this is your own patient number, `explain` and the chart review will use it."
        why += f" Others: {', '.join(offered[1:_SYSTEMS_OFFERED])}" if offered[1:] else ""
        findings.suggest("mapping.patients", "number_system", offered[0], why, is_sure=False)


def _codes_of(concepts: list[object]) -> set[str]:
    """Of identifiers' types, which a run does not read, so that they may have any shape."""
    lists = (concept.get("coding") for concept in concepts if isinstance(concept, dict))
    codings = (coding for listed in lists if isinstance(listed, list) for coding in listed)
    return {str(coding.get("code")) for coding in codings if isinstance(coding, dict)}
