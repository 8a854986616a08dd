"""The code systems and spellings of diagnoses, and their dates."""

import re
from collections import Counter
from datetime import tzinfo

from pipeline.fhir.search.spellings import spellings
from pipeline.study.base import Study
from pipeline.study.codes import MARKS, icd_codes
from pipeline.study.dates import parse_moment
from pipeline.tasks.doctor.findings import (
    MOST_ROWS,
    Findings,
    Suggestion,
    commonest,
    grouped,
    share,
    words_of,
)
from pipeline.tasks.doctor.sample import Coding, Sample, diagnosis_codes, sought_diagnoses

_SHAPES = {"10": re.compile(r"[A-Z]\d[0-9A-Z]{1,5}-?"), "9": re.compile(r"\d{3,5}|[VE]\d{2,4}")}
_NAMED = re.compile(r"(?:icd|cim)[-_ ]?(10|9)", re.IGNORECASE)
_OTHER_CLASSIFICATIONS = re.compile(r"icd[-_ ]?(o|11)|icpc|pcs|alpha-?id", re.IGNORECASE)
_MOSTLY = 0.9


def examine_diagnoses(sample: Sample, study: Study, is_searched: bool, findings: Findings) -> None:
    codings = [
        coding for condition in sample.conditions.values() for coding in condition.code.coding if coding.code
    ]
    systems = grouped((coding.system, str(coding.code)) for coding in codings)
    rows = [_system(system, codes, study, findings) for system, codes in systems.items()]
    findings.show("Diagnosis codes", ("system", "codings", "spelt", "read as"), rows[:MOST_ROWS])
    if diagnosis_codes(study):
        _spellings(codings, sample, study, is_searched, findings)
        _related(codings, study, findings)
    if "onset" in study.cohort.criteria:
        _onsets(sample, study, findings)


def _system(system: str | None, codes: list[str], study: Study, findings: Findings) -> list[object]:
    mapping = study.mapping.conditions
    read_as = (
        "ICD-9" if system in mapping.icd9_systems else "ICD-10" if system in mapping.icd10_systems else ""
    )
    if system and not read_as and (edition := _edition(system, codes)) and diagnosis_codes(study):
        is_named = bool(_NAMED.search(system))
        why = f"Its codes have the shape of ICD-{edition}" + (", and its name says so." if is_named else ".")
        is_sure = is_named or (edition == "10" and not _OTHER_CLASSIFICATIONS.search(system))
        findings.suggestions.append(
            Suggestion("mapping.conditions", f"icd{edition}_systems", [system], why, is_sure)
        )
        findings.problems.append(
            f"Diagnoses in {system} look like ICD-{edition}, and are not read. See the lines below."
        )
    styles = commonest(map(_style, codes)) if read_as or _edition(system or "", codes) else ""
    return [system, len(codes), styles, read_as or ("not read" if system else "ICD-9 or ICD-10")]


def _edition(system: str, codes: list[str]) -> str | None:
    """Digits alone say little, so ICD-9 must be in the system's name."""
    named = _NAMED.search(system)
    edition = named[1] if named else "10"
    shaped = sum(bool(_SHAPES[edition].fullmatch((icd_codes(code) or ("",))[0])) for code in codes)
    return edition if shaped >= _MOSTLY * len(codes) else None


def _style(code: str) -> str:
    styles = {
        "several in one": " " in code,
        "with a mark": code.endswith(MARKS),
        "lower case": code != code.upper(),
        "no dot": "." not in code and len(code) > 3,
    }
    return next((name for name, applies in styles.items() if applies), "plain")


def _spellings(
    codings: list[Coding], sample: Sample, study: Study, is_searched: bool, findings: Findings
) -> None:
    codes = diagnosis_codes(study)
    anywhere, asked = sample.in_any_system(codes), spellings(codes)
    counts = Counter(
        (coding.system, str(coding.code))
        for coding in codings
        if anywhere.matches(coding.system, coding.code)
    )
    rows = [
        (system, commonest(written, MOST_ROWS), len(written))
        for system, written in grouped(counts.elements()).items()
    ]
    findings.show("The study's diagnoses", ("system", "spellings", "codings"), rows)
    if is_searched and (missed := sorted({code for _, code in counts} - asked)):
        why = "Not among the spellings that a server is asked for, which matters if it is too large to read whole."
        findings.suggestions.append(Suggestion("mapping.conditions", "spellings", missed, why, is_sure=False))


def _related(codings: list[Coding], study: Study, findings: Findings) -> None:
    """Codes outside ICD that the study does not read, and whose names hold that of one of its diagnoses.

    A code of SNOMED CT does not match its descendants, so the name of a code that does match counts too.
    """
    mapping = study.mapping.conditions
    read = study.codes_of([event for event in study.diagnoses.values() if not event.codes.whole_systems])
    groups = grouped(
        ((coding.system, str(coding.code)), coding.display) for coding in codings if coding.display
    )
    outside_icd = {
        (system, code): displays
        for (system, code), displays in groups.items()
        if system
        and system not in mapping.icd10_systems + mapping.icd9_systems
        and not _edition(system, [code])
    }
    rows = []
    for event in (event for event in sought_diagnoses(study) if not event.codes.whole_systems):
        matching = (displays[0] for token, displays in outside_icd.items() if event.codes.matches(*token))
        names = list(filter(None, map(_plain, (event.title or event.name, *matching))))
        for (system, code), displays in outside_icd.items():
            if not read.matches(system, code) and any(name <= _plain(displays[0]) for name in names):
                rows.append((event.name, f"{system}|{code}", displays[0], len(displays)))
                why = f"Called {displays[0]}."
                if event.name in study.cohort.groups:
                    why += " If that is remission or relapse, list it under that key instead."
                findings.suggestions.append(
                    Suggestion(event.site_key, "codes", [rows[-1][1]], why, is_sure=False)
                )
    findings.show(
        "Unread codes that look related to a diagnosis", ("diagnosis", "code", "name", "codings"), rows
    )


def _plain(name: str) -> frozenset[str]:
    """Without British spelling, or SNOMED CT's tag in brackets."""
    return words_of(name.lower().replace("ae", "e").partition(" (")[0])


def _onsets(sample: Sample, study: Study, findings: Findings) -> None:
    conditions, zone = sample.followed, study.mapping.time_zone
    rows = [
        ("onset", commonest(_precision(condition.onset, zone) for condition in conditions)),
        ("recordedDate", commonest(_precision(condition.recordedDate, zone) for condition in conditions)),
        (
            "verificationStatus",
            commonest(min(condition.verificationStatus.codes, default=None) for condition in conditions),
        ),
        (
            "category",
            commonest(code for condition in conditions for kind in condition.category for code in kind.codes),
        ),
    ]
    findings.show(
        f"Dates and kinds of {len(conditions)} Conditions", ("element", "found"), rows if conditions else ()
    )
    missing = sum(condition.onset is None for condition in conditions)
    if 2 * missing > len(conditions) and study.needs_onset:
        lack = f"{share(missing, len(conditions))} of the Conditions have no onset"
        findings.problems.append(f"{lack}, which would stop a run. See the lines below.")
        why = f"{lack}. This lets them pass, and changes the definition: pooled sites must agree on it."
        findings.suggestions.append(Suggestion("definition", "allow_missing_onset", True, why))


def _precision(text: str | None, zone: tzinfo) -> str | None:
    try:
        return text and parse_moment(text, zone).precision
    except ValueError:
        return "not a date"
