"""The codes by which a run selected its records: the study's own, as the site has added to or replaced them."""

import re
from collections import defaultdict
from collections.abc import Iterator

from pipeline.report.blocks import Grid
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.events import Event

_ICD = re.compile(r"(.{3})(.+)")
_ICD9 = re.compile(r"(E\d{3}|[^E]..)(.+)")
_LABELS = {"history": "Earlier disease", "differential_history": "Earlier disease, in differential patients"}


def grids(study: Study) -> Iterator[Grid]:
    families = _families(study)
    rows = [
        [title, resource, *row]
        for title, resource, codes in _lists(study)
        for row in ([("", codes)] if isinstance(codes, str) else _by_system(codes, families))
    ]
    used = {row[2].removesuffix(" prefix") for row in rows}
    systems = "".join(
        f" {name} stands for {', '.join(uris)}, or no system."
        for name, uris in families.items()
        if name in used
    )
    note = f"The site's mappings are included. A prefix selects every code that starts with it.{systems}"
    yield Grid(
        "code_lists",
        "The codes that select records",
        ["What", "Resource", "System", "Codes"],
        rows,
        note,
        labels=4,
        whom=None,
        folded=True,
    )


def _families(study: Study) -> dict[str, tuple[str, ...]]:
    mapping = study.mapping
    families = {
        "ICD-10": mapping.conditions.icd10_systems,
        "ICD-9": mapping.conditions.icd9_systems,
        "LOINC": mapping.labs.loinc_systems,
        "ATC": mapping.medications.atc_systems,
    }
    return {name: systems for name, systems in families.items() if systems}


def _lists(study: Study) -> Iterator[tuple[str, str, CodeSet | str]]:
    """Each list's title, the resource in which it is looked for, and its codes or else some words."""
    stays, cohort = study.mapping.stays, study.cohort
    key, values = (
        ("identifier systems", stays.inpatient_identifier_systems)
        if stays.inpatient_identifier_systems
        else ("classes", stays.inpatient_classes)
    )
    yield "Inpatient stay", f"Encounter, by {key}", ", ".join(values)
    for name, event in cohort.used.items():
        title = _LABELS[name] if event.is_history else study.title_of(name)
        if event.derivation:
            yield (
                title,
                "Derived",
                f"from {', '.join(map(study.title_of, dict.fromkeys(event.derived_from)))}",
            )
        else:
            yield from _of_event(title, event)


def _of_event(title: str, event: Event) -> Iterator[tuple[str, str, CodeSet | str]]:
    if event.is_absent:
        yield title, event.resource, "none: the site states that its source has no such records"
    elif event.is_declared and not (event.codes or event.selectors):
        yield title, event.resource, "any"
    else:
        yield title, event.resource, event.codes
        yield f"{title}: in remission", event.resource, event.remission
        yield f"{title}: in relapse", event.resource, event.relapse
        for key, codes in event.selectors.items():
            yield title, f"Encounter, by {key.replace('_', ' ')}", codes
        if event.values:
            yield title, "Its value", ", ".join(f"{code} = {value}" for code, value in event.values.items())


def _by_system(codes: CodeSet, families: dict[str, tuple[str, ...]]) -> Iterator[tuple[str, str]]:
    by_system: dict[str, list[str]] = defaultdict(list)
    for pairs, kind in ((codes.prefixes, " prefix"), (codes.exact, "")):
        systems_of: dict[str, set[str | None]] = defaultdict(set)
        for system, code in pairs:
            systems_of[code].add(system)
        for code, systems in sorted(systems_of.items()):
            whole = [name for name, uris in families.items() if systems >= {*uris, ""}]
            rest = systems - {system for name in whole for system in (*families[name], "")}
            for name in (
                *whole,
                *sorted("any system" if system is None else system or "no system" for system in rest),
            ):
                form = {"ICD-10": _ICD, "ICD-9": _ICD9}.get(name) if kind else None
                parts = form.fullmatch(code) if form else None
                by_system[name + kind].append(".".join(parts.groups()) if parts else code)
    return ((name, ", ".join(written)) for name, written in by_system.items())
