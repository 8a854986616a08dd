"""Whether a sample is valid FHIR, by fhir.resources and by what a run decodes."""

import re
from collections import Counter

from pydantic import ValidationError

from pipeline.tasks.doctor.findings import MOST_ROWS, Findings
from pipeline.tasks.doctor.sample import Sample

_VALIDATED = 100


def examine_validity(sample: Sample, findings: Findings) -> None:
    rows = []
    for kind, resources in sample.raw.items():
        faults = [_faults(kind, each.json) for each in list(resources.values())[:_VALIDATED]]
        commonest = Counter(fault for each in faults for fault in sorted(each)).most_common(3)
        named = "; ".join(f"{fault} ({count})" for fault, count in commonest)
        rows.append((kind, len(resources), f"{faults.count(set())} of {len(faults)}", named))
    findings.show("The sample", ("type", "resources", "valid under fhir.resources", "commonest faults"), rows)
    for (type, fault), count in sample.unreadable.most_common(MOST_ROWS):
        findings.problems.append(
            f"{type}s that cannot be read: {count}. {fault}. A run fails if it needs one, "
            "so have them corrected in the source."
        )


def _faults(kind: str, json: bytes) -> set[str]:
    """Elements and kinds of error. The validator's own messages quote values."""
    from fhir.resources.R4B import get_fhir_model_class

    try:
        get_fhir_model_class(kind).model_validate_json(json)
    except ValidationError as error:
        return {f"{_element(each['loc'])}: {each['type']}" for each in error.errors()}
    except Exception:  # on an odd shape, its validators raise whatever they run into
        return {"cannot be validated"}
    return set()


def _element(location: tuple[int | str, ...]) -> str:
    return (
        ".".join(part for part in location if isinstance(part, str) and re.fullmatch(r"_?[A-Za-z]+", part))
        or "(resource)"
    )
