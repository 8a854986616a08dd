"""The code systems and spellings of diagnoses, and their dates."""

import re
from datetime import tzinfo

from pipeline.fhir.resources.elements import Coding
from pipeline.fhir.search.spellings import spellings
from pipeline.study.codes import MARKS, icd_codes
from pipeline.study.dates import parse_moment
from pipeline.tasks.doctor.findings import (
    MOST_ROWS,
    Findings,
    commonest,
    grouped,
    share_of,
    words_of,
    written,
)
from pipeline.tasks.doctor.sample import Sample

_SHAPES = {"10": re.compile(r"[A-Z]\d[0-9A-Z]{1,5}-?"), "9": re.compile(r"\d{3,5}|[VE]\d{2,4}")}
_NAMED = re.compile(r"(?:icd|cim)[-_ ]?(10|9)", re.IGNORECASE)
_OTHER_CLASSIFICATIONS = re.compile(r"icd[-_ ]?(o|11)|icpc|pcs|alpha-?id", re.IGNORECASE)
_MOSTLY = 0.9


def examine_diagnoses(sample: Sample, is_searched: bool, findings: Findings) -> None:
    codings = [
        coding for condition in sample.conditions.values() for coding in condition.code.coding if coding.code
    ]
    systems = grouped((coding.system, str(coding.code)) for coding in codings)
    rows = [_system(system, codes, sample, findings) for system, codes in systems.items()]
    findings.show("Diagnosis codes", ("system", "codings", "spelt", "read as"), rows[:MOST_ROWS])
    if sample.diagnosis_codes:
        _spellings(codings, sample, is_searched, findings)
        _related(codings, sample, findings)
    if "onset" in sample.study.cohort.criteria and sample.followed:
        _onsets(sample, findings)


def _system(system: str | None, codes: list[str], sample: Sample, findings: Findings) -> list[object]:
    mapping, edition = sample.study.mapping.conditions, _edition(system or "", codes)
    editions = dict.fromkeys(mapping.icd10_systems, "ICD-10") | dict.fromkeys(mapping.icd9_systems, "ICD-9")
    read_as = editions.get(system or "")
    if system and edition and not read_as and sample.diagnosis_codes:
        is_named = bool(_NAMED.search(system))
        why = f"Its codes have the shape of ICD-{edition}" + (", and its name says so." if is_named else ".")
        is_sure = is_named or (edition == "10" and not _OTHER_CLASSIFICATIONS.search(system))
        findings.suggest("mapping.conditions", f"icd{edition}_systems", [system], why, is_sure)
        findings.problems.append(
            f"Diagnoses in {system} look like ICD-{edition}, and are not read. See the lines below."
        )
    styles = commonest(map(_style, codes)) if read_as or edition else ""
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


def _spellings(codings: list[Coding], sample: Sample, is_searched: bool, findings: Findings) -> None:
    wanted = sample.in_any_system(sample.diagnosis_codes)
    tokens = [
        (coding.system, str(coding.code)) for coding in codings if wanted.matches(coding.system, coding.code)
    ]
    rows = [(system, commonest(codes, MOST_ROWS), len(codes)) for system, codes in grouped(tokens).items()]
    findings.show("The study's diagnoses", ("system", "spellings", "codings"), rows)
    if is_searched and (missed := sorted({code for _, code in tokens} - spellings(sample.diagnosis_codes))):
        why = "Not among the spellings that a server is asked for, which matters if it is too large to read whole."
        findings.suggest("mapping.conditions", "spellings", missed, why, is_sure=False)


def _related(codings: list[Coding], sample: Sample, findings: Findings) -> None:
    """Codes outside ICD that the study does not read, and whose names hold that of one of its diagnoses.

    A code of SNOMED CT does not match its descendants, so the name of a code that does match counts too.
    """
    mapping, rows = sample.study.mapping.conditions, []
    in_icd = (None, "", *mapping.icd10_systems, *mapping.icd9_systems)
    named = grouped(
        ((coding.system, str(coding.code)), coding.display) for coding in codings if coding.display
    )
    others = [token for token in named if token[0] not in in_icd and not _edition(str(token[0]), [token[1]])]
    for event in (event for event in sample.diagnoses if not event.codes.whole_systems):
        matching = (named[token][0] for token in others if event.codes.matches(*token))
        names = list(filter(None, map(_plain, (event.title or event.name, *matching))))
        for token in (token for token in others if not sample.listed_codes.matches(*token)):
            if any(name <= _plain(named[token][0]) for name in names):
                rows.append((event.name, written(*token), named[token][0], len(named[token])))
                why = f"Called {named[token][0]}."
                if event.name in sample.study.cohort.groups:
                    why += " If that is remission or relapse, list it under that key instead."
                findings.suggest(event.site_key, "codes", [written(*token)], why, is_sure=False)
    header = ("diagnosis", "code", "name", "codings")
    findings.show("Unread codes that look related to a diagnosis", header, rows)


def _plain(name: str) -> frozenset[str]:
    """Without British spelling, or SNOMED CT's tag in brackets."""
    return words_of(name.lower().replace("ae", "e").partition(" (")[0])


def _onsets(sample: Sample, findings: Findings) -> None:
    conditions, zone = sample.followed, sample.study.mapping.time_zone
    statuses = (min(condition.verificationStatus.codes, default=None) for condition in conditions)
    categories = (category for condition in conditions for category in condition.category)
    rows = {
        "onset": commonest(_precision(condition.onset, zone) for condition in conditions),
        "recordedDate": commonest(_precision(condition.recordedDate, zone) for condition in conditions),
        "verificationStatus": commonest(statuses),
        "category": commonest(code for category in categories for code in category.codes),
    }
    findings.show(f"Dates and kinds of {len(conditions)} Conditions", ("element", "found"), rows.items())
    missing = [condition.onset is None for condition in conditions]
    if 2 * sum(missing) > len(conditions) and sample.study.cohort.needs_onset:
        lack = f"{share_of(missing)} of the Conditions have no onset"
        findings.problems.append(f"{lack}, which would stop a run. See the lines below.")
        why = f"{lack}. This lets them pass, and changes the definition: pooled sites must agree on it."
        findings.suggest("definition", "allow_missing_onset", True, why)


def _precision(text: str | None, zone: tzinfo) -> str | None:
    try:
        return text and parse_moment(text, zone).precision
    except ValueError:
        return "not a date"
