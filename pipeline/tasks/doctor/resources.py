"""Whether the sample's resources are valid FHIR, and whether their references lead anywhere."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pydantic import ValidationError

from pipeline.fhir.references import Identifier, Reference, form_of, key_of
from pipeline.fhir.resources.elements import Identified
from pipeline.study.base import Study
from pipeline.tasks.doctor.findings import MOST_ROWS, Findings, Suggestion, commonest, grouped, share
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


def examine_links(sample: Sample, findings: Findings) -> None:
    encounters = sample.encounters.values()
    subjects = [condition.subject for condition in sample.followed]
    stays = [condition.encounter for condition in sample.followed]
    listed = (encounter.diagnosis[0].condition if encounter.diagnosis else None for encounter in encounters)
    uses = (
        code for encounter in encounters for diagnosis in encounter.diagnosis for code in diagnosis.use.codes
    )
    rows = [
        ("Condition.subject", _forms(subjects), _resolved(subjects, "Patient", sample.patients, findings)),
        ("Condition.encounter", _forms(stays), _resolved(stays, "Encounter", sample.encounters, findings)),
        ("Encounter.diagnosis", _forms(listed), ""),
        ("Encounter.diagnosis.use", commonest(uses), ""),
        ("Encounter.partOf", _forms(encounter.partOf for encounter in encounters), ""),
        ("Observation.subject", _forms(result.subject for result in sample.observations.values()), ""),
    ]
    findings.show("Links", ("element", "found", "lead to a resource"), rows)


def _forms(references: Iterable[Reference | None]) -> str:
    return commonest(map(form_of, references))


def _resolved(
    references: Sequence[Reference | None], type: str, targets: Mapping[str, Identified], findings: Findings
) -> str:
    """The share that lead to one of the targets. Any that do not are a problem."""
    keys = [key_of(reference, type) for reference in references if reference]
    known = {key for id, target in targets.items() for key in target.keys(id)}
    missing = sum(key not in known for key in keys)
    if missing:
        findings.problems.append(
            f"{share(missing, len(keys))} of the Conditions' references to {type}s lead nowhere. Check that the "
            f"source holds all its {type}s, and that the login may read them."
        )
    return share(len(keys) - missing, len(keys))


def examine_patient_numbers(sample: Sample, study: Study, findings: Findings) -> None:
    numbers = (number for patient in sample.patients.values() for number in patient.identifier)
    systems = grouped((number.system, number) for number in numbers if number.system)
    stated = study.mapping.patients.number_system
    if stated and sample.patients and stated not in systems:
        remedy = "They have no identifiers, so remove it."
        if systems:
            remedy = f"Change it to one that they have: {', '.join(list(systems)[: _SYSTEMS_OFFERED * 2])}."
        findings.problems.append(
            f"No Patient in the sample has an identifier in mapping.patients.number_system. {remedy}"
        )
    if not stated and (offered := _hospital_systems(systems)):
        first, *others = offered[:_SYSTEMS_OFFERED]
        why = "If this is your own patient number, `explain` and the chart review will use it."
        if others:
            why += f" Others: {', '.join(others)}"
        findings.suggestions.append(
            Suggestion("mapping.patients", "number_system", first, why, is_sure=False)
        )


def _hospital_systems(systems: Mapping[str, list[Identifier]]) -> list[str]:
    """Those that may be the hospital's. A number from the state or an insurer must not reach a review sheet."""
    types = {
        system: {code for number in numbers for code in _type_codes(number)}
        for system, numbers in systems.items()
        if not _ISSUED_ELSEWHERE.search(system)
    }
    typed = [system for system, codes in types.items() if codes & _PATIENT_NUMBER_TYPES]
    return typed + [system for system, codes in types.items() if not codes]


def _type_codes(number: Identifier) -> list[str]:
    codings = number.type.get("coding") if isinstance(number.type, dict) else None
    if not isinstance(codings, list):
        return []
    return [str(coding.get("code")) for coding in codings if isinstance(coding, dict)]
