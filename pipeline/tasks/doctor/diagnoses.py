"""The code systems and spellings of diagnoses, and their dates."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo

from pipeline.fhir.search.spellings import spellings
from pipeline.study.base import Study
from pipeline.study.codes import MARKS, icd_codes
from pipeline.study.dates import parse_moment
from pipeline.tasks.doctor.findings import MOST_ROWS, Findings, Suggestion, commonest, grouped, share
from pipeline.tasks.doctor.sample import Coding, Sample, study_codes
from pipeline.tasks.doctor.wanted import diagnoses
from pipeline.tasks.doctor.words import words_of

_SHAPES = {"10": re.compile(r"[A-Z]\d[0-9A-Z]{1,5}-?"), "9": re.compile(r"\d{3,5}|[VE]\d{2,4}")}
_NAMED = re.compile(r"(?:icd|cim)[-_ ]?(10|9)", re.IGNORECASE)
_OTHER_CLASSIFICATIONS = re.compile(r"icd[-_ ]?(o|11)|icpc|pcs|alpha-?id", re.IGNORECASE)
_MOSTLY = 0.9


def examine_diagnoses(sample: Sample, study: Study, is_searched: bool, findings: Findings) -> None:
    codings = [coding for each in sample.conditions.values() for coding in each.code.coding if coding.code]
    systems = grouped((each.system, str(each.code)) for each in codings)
    rows = [_system(system, codes, study, findings) for system, codes in systems.items()]
    findings.show("Diagnosis codes", ("system", "codings", "spelt", "read as"), rows[:MOST_ROWS])
    if study_codes(study):
        _spellings(codings, sample, study, is_searched, findings)
        findings.suggestions += _by_title(codings, study)
    if "onset" in study.cohort.criteria:
        _onsets(sample, study, findings)


def _system(system: str | None, codes: list[str], study: Study, findings: Findings) -> list[object]:
    mapping = study.mapping.conditions
    read_as = (
        "ICD-9" if system in mapping.icd9_systems else "ICD-10" if system in mapping.icd10_systems else ""
    )
    if system and not read_as and (edition := _edition(system, codes)) and study_codes(study):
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
    codes = study_codes(study)
    anywhere, asked = sample.in_any_system(codes), spellings(codes)
    found = Counter(
        (each.system, str(each.code)) for each in codings if anywhere.matches(each.system, each.code)
    )
    rows = [
        (system, commonest(own, MOST_ROWS), len(own)) for system, own in grouped(found.elements()).items()
    ]
    findings.show("The study's diagnoses", ("system", "spellings", "codings"), rows)
    if is_searched and (missed := sorted({code for _, code in found} - asked)):
        why = "Not among the spellings that a server is asked for, which matters if it is too large to read whole."
        findings.suggestions.append(Suggestion("mapping.conditions", "spellings", missed, why, is_sure=False))


def _by_title(codings: list[Coding], study: Study) -> Iterator[Suggestion]:
    """Codes outside ICD, such as SNOMED CT's, whose display names one of the diagnoses."""
    mapping, events = study.mapping.conditions, [study.diagnoses[name] for name in diagnoses(study)]
    named = {(each.system, each.code): each.display for each in codings if each.display and each.system}
    anything = study.codes_of([event for event in study.diagnoses.values() if not event.codes.whole_systems])
    for (system, code), display in named.items():
        if system in mapping.icd10_systems + mapping.icd9_systems or _edition(system, [str(code)]):
            continue
        for event in events:
            if event.title and _plain(event.title) <= _plain(display) and not anything.matches(system, code):
                why = f"Called {display}."
                if event.name in study.cohort.groups:
                    why += " If that is remission or relapse, list it under that key instead."
                yield Suggestion(event.site_key, "codes", [f"{system}|{code}"], why, is_sure=False)


def _plain(name: str) -> frozenset[str]:
    return words_of(name.lower().replace("ae", "e"))


def _onsets(sample: Sample, study: Study, findings: Findings) -> None:
    conditions, zone = sample.followed, study.mapping.time_zone
    rows = [
        ("onset", commonest(_precision(each.onset, zone) for each in conditions)),
        ("recordedDate", commonest(_precision(each.recordedDate, zone) for each in conditions)),
        (
            "verificationStatus",
            commonest(min(each.verificationStatus.codes, default=None) for each in conditions),
        ),
        ("category", commonest(code for each in conditions for kind in each.category for code in kind.codes)),
    ]
    findings.show(
        f"Dates and kinds of {len(conditions)} Conditions", ("element", "found"), rows if conditions else ()
    )
    missing = sum(each.onset is None for each in conditions)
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
