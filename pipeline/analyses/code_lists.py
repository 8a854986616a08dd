"""What a run selected its records by: the study's own codes and names, as the site has added to or replaced them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from pipeline.report.blocks import ReportTable
from pipeline.study.base import Study
from pipeline.study.codes import SYSTEMS, CodeSet, family_of
from pipeline.study.events import Event, site_families
from pipeline.study.stays import StayMapping

_DOTTED = {"ICD-10": re.compile(r"(.{3})(.+)"), "ICD-9": re.compile(r"(E\d{3}|[^E]..)(.+)")}
_FAMILIES = {"icd10": "ICD-10", "icd9": "ICD-9", "atc": "ATC", "icd10pcs": "ICD-10-PCS", "ops": "OPS"}
_ADDRESSES = {name: names[0] for names in SYSTEMS.values() for name in names}
_LABELS = {"history": "Earlier disease", "differential_history": "Earlier disease, in differential patients"}
_MAIN = {True: "only a stay's main diagnosis", "if ranked": "only a stay's main diagnosis, where it has one"}
_BY_WORDS = {
    "By name": "names",
    "Not if it has the name": "exclude_names",
    "Not by the route": "exclude_routes",
}
_FLAGS = {True: "yes", False: "no"}
_MOST_PRINTED, _CODES_A_CELL = 100, 500
"""A page prints so many codes of a list. A cell of its CSV file holds so many, which any spreadsheet takes."""

Listed = tuple[str, str, str, Sequence[str]]
"""What is selected, the resource in which it is looked for, the system or the kind of the entries, and those."""


def table(study: Study) -> ReportTable:
    systems = _site_systems(study)
    lists = [listed for listed in (*_of_stays(study.mapping.stays), *_of_events(study, systems)) if listed[3]]
    used = {system.removesuffix(" prefix") for _, _, system, _ in lists}
    note = "The site's mappings are included. A prefix selects every code that starts with it."
    for name in (name for name in systems if name in used):
        note += f" {name} stands for {', '.join(uri or 'no system' for uri in systems[name])}."
    header, title = ["What", "Resource", "System", "Codes"], "The codes that select records"
    rows = []
    for key, of_event in groupby(lists, lambda listed: listed[:2]):
        for at, (_, _, system, entries) in enumerate(of_event):  # the page names an event once
            rows.append([*(("", "") if at else key), system, _printed(system, entries)])
    in_full = [
        [what, resource, system, ", ".join(entries[start : start + _CODES_A_CELL])]
        for what, resource, system, entries in lists
        for start in range(0, len(entries), _CODES_A_CELL)
    ]
    return ReportTable(
        "code_lists", title, header, rows, note, 4, denominator=None, folded=True, file_rows=in_full
    )


def _printed(system: str, entries: Sequence[str]) -> str:
    shown = _in_ranges(entries) if system.endswith(" prefix") else entries
    if len(shown) <= _MOST_PRINTED:
        return ", ".join(shown)
    return f"{len(entries):,} codes, all of which are in code_lists.csv: {', '.join(shown[:10])}, …"


def _in_ranges(prefixes: Sequence[str]) -> list[str]:
    """`C00–C09` stands for those that differ only in a last character that counts up."""
    runs = groupby(enumerate(prefixes), lambda placed: (placed[1][:-1], ord(placed[1][-1]) - placed[0]))
    codes = ([code for _, code in run] for _, run in runs)
    return [f"{run[0]}–{run[-1]}" if len(run) > 2 else ", ".join(run) for run in codes]


def _site_systems(study: Study) -> dict[str, tuple[str, ...]]:
    """By the name that the table gives them. An empty one stands for a coding with no system."""
    mapping, families = study.mapping, site_families(study.mapping)
    systems = {name: families[family] for family, name in _FAMILIES.items() if family != "icd9"}
    systems |= {"ICD-9": (*mapping.conditions.icd9_systems, ""), "LOINC": (*mapping.labs.loinc_systems, "")}
    return {name: uris for name, uris in systems.items() if any(uris)}


def _of_stays(stays: StayMapping) -> Iterator[Listed]:
    if stays.goes_by_class:
        yield "Inpatient stay", "Encounter, by classes", "", stays.inpatient_classes
    yield "Inpatient stay", "Encounter, by types", "", stays.inpatient_types
    yield "Inpatient stay", "Encounter, by identifier systems", "", stays.inpatient_identifier_systems
    for fact in ("urgency", "arrival", "destination", "service"):
        yield f"A stay's {fact}", "Encounter", "The site's codes", _pairs(getattr(stays, fact))
    if stays.other_admissions:
        yield "A stay's urgency", "Encounter", "Where nothing tells it", [stays.other_admissions]


def _pairs(meanings: Mapping[str, object]) -> list[str]:
    return [f"{code} = {value}" for code, value in meanings.items()]


def _of_events(study: Study, systems: Mapping[str, Sequence[str]]) -> Iterator[Listed]:
    for name, event in study.cohort.used.items():
        if event.sorts:  # it only finds the records that the study's own events can or cannot tell about
            continue
        title = _LABELS[name] if event.is_history else study.title_of(name)
        if event.derivation:
            sources = ", ".join(map(study.title_of, dict.fromkeys(event.derived_from)))
            yield title, "Derived", "", [f"from {sources}"]
        elif event.is_absent:
            yield title, event.resource, "", ["none: the site states that its source has no such records"]
        else:
            lists = [listed for listed in _of_event(title, event, systems) if listed[3]]
            yield from lists or ([(title, event.resource, "", ["any"])] if event.is_declared else [])


def _of_event(title: str, event: Event, systems: Mapping[str, Sequence[str]]) -> Iterator[Listed]:
    resource = event.resource
    code_sets = [(title, resource, event.codes)]
    code_sets += (
        (f"{title}: in {state}", resource, getattr(event, state)) for state in ("remission", "relapse")
    )
    if selection := event.selection:
        for fact, value in selection.facts.model_dump(exclude_defaults=True).items():
            values = value if isinstance(value, tuple | list) else [_FLAGS.get(value, value)]
            yield title, f"Encounter, by {_words(fact)}", "", [_words(str(value)) for value in values]
        code_sets += (
            (title, f"Encounter, by {_words(key)}", codes) for key, codes in selection.codes.items()
        )
    for what, place, codes in code_sets:
        yield from ((what, place, system, entries) for system, entries in _by_system(codes, systems).items())
    for kind, key in _BY_WORDS.items():
        yield title, resource, kind, [text.strip() for text in getattr(event, key)]
    if event.main:
        yield title, resource, "Its rank", [_MAIN[event.main]]
    yield title, "Its value", "", _pairs(event.values)


def _words(key: str) -> str:
    return key.replace("_", " ")


def _by_system(codes: CodeSet, systems: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    by_system: dict[str, list[str]] = defaultdict(list)
    for name in _names(codes.whole_systems, systems):
        by_system[name].append("any code")
    for pairs, kind in ((codes.prefixes, " prefix"), (codes.exact, "")):
        systems_of: dict[str, set[str | None]] = defaultdict(set)
        for system, code in pairs:
            if system not in codes.whole_systems:
                systems_of[code].add(system)
        names = {uris: _names(uris, systems) for uris in set(map(frozenset, systems_of.values()))}
        for code, uris in sorted(systems_of.items()):
            for name in names[frozenset(uris)]:
                parts = _DOTTED[name].fullmatch(code) if kind and name in _DOTTED else None
                by_system[name + kind].append(".".join(parts.groups()) if parts else code)
    return by_system


def _names(uris: Iterable[str | None], systems: Mapping[str, Sequence[str]]) -> list[str]:
    """One name for all of a family's systems, and one for a system's address and its OID."""
    uris = set(uris)
    whole = [name for name, members in systems.items() if uris >= set(members)]
    rest = uris - {uri for name in whole for uri in systems[name]}
    rest = {uri for uri in rest if _FAMILIES.get(family_of(uri or "") or "") not in whole}
    others = {"any system" if uri is None else _ADDRESSES.get(uri, uri) or "no system" for uri in rest}
    return [*whole, *sorted(others)]
