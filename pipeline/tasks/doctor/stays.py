"""Which Encounters are inpatient stays, and what their codes say of them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta, tzinfo
from typing import NamedTuple

from pipeline.fhir.references import key_of
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.rows.encounters import EncounterRule
from pipeline.fhir.rows.malformed import Malformed
from pipeline.study.base import Study
from pipeline.study.dates import parse_moment
from pipeline.study.stays import INPATIENT_CLASSES, Code, StayCodes, StayMapping
from pipeline.tasks.doctor.findings import (
    MOST_ROWS,
    Findings,
    Suggestion,
    grouped,
    literal,
    share,
    vocabulary,
    words_of,
)
from pipeline.tasks.doctor.sample import Sample, sought_events

_TABLE, _FACTS = "mapping.stays", "What the Encounters' codes say"
_SHORTEST_STAY, _LONGEST_STAY = timedelta(days=1), timedelta(days=60)
"""An outpatient case can stay open for a quarter of a year."""
_MOSTLY, _NEARLY_ALL = 0.7, 0.9
_FEWEST_TO_JUDGE = 10
_ELEMENTS = {
    "urgency": ("priority", "type", "admitSource", "extension"),
    "arrival": ("admitSource", "extension"),
    "destination": ("dischargeDisposition",),
    "service": ("class", "type", "serviceType", "location"),
}
"""Where a run looks for each fact."""


class Contact(NamedTuple):
    """An Encounter that is not void."""

    encounter: Described
    is_inpatient: bool
    length: timedelta | None

    @property
    def is_top(self) -> bool:
        return self.encounter.partOf is None

    @property
    def lasts(self) -> bool:
        """As long as a stay usually does."""
        return self.length is not None and _SHORTEST_STAY <= self.length <= _LONGEST_STAY

    @property
    def is_short(self) -> bool:
        return self.length is not None and self.length < _SHORTEST_STAY


Groups = Mapping[Code, list[Contact]]


def examine_stays(sample: Sample, study: Study, findings: Findings) -> None:
    """Each step takes the lines before it as pasted, so that one pass gives all that a site file needs."""
    tops = [contact for contact in _contacts(sample, study) if contact.is_top]
    if not tops:
        return
    _show_lengths(tops, study.mapping.stays, findings)
    findings.problems += _misread_classes(tops, study.mapping.stays)
    for propose in (_inpatient_lines, _fact_lines, _planned_lines):
        suggestions = list(propose(_contacts(sample, study), study))
        findings.suggestions += suggestions
        study = _with_pasted(study, suggestions)
    contacts = _contacts(sample, study)
    _show_facts(contacts, study, findings)
    findings.problems += _unseen_services(contacts, study)


def _contacts(sample: Sample, study: Study) -> list[Contact]:
    rule, void = EncounterRule(study), study.mapping.stays.void_statuses
    return [
        Contact(encounter, rule.is_inpatient(encounter), _length(encounter, study.mapping.time_zone))
        for encounter in sample.encounters.values()
        if (encounter.status or "").lower() not in void
    ]


def _length(encounter: Described, zone: tzinfo) -> timedelta | None:
    try:
        start, end = (
            parse_moment(time or "", zone) for time in (encounter.period.start, encounter.period.end)
        )
    except ValueError:
        return None
    return end.instant - start.instant


def _by(element: str, contacts: Sequence[Contact]) -> Groups:
    """By each code that they have in an element, the commonest first."""
    codes = {str(code): code for contact in contacts for code in _codes(contact, element)}
    groups = grouped(
        (token, contact)
        for contact in contacts
        for token in dict.fromkeys(map(str, _codes(contact, element)))
    )
    return {codes[token]: group for token, group in groups.items()}


def _codes(contact: Contact, element: str) -> list[Code]:
    """A location has several names, and the last is the one for people."""
    if element == "location":
        return [code for location in contact.encounter.location for code in location.codes[-1:]]
    return [code for code in contact.encounter.codes(element) if str(code)]


def _with_pasted(study: Study, suggestions: Sequence[Suggestion]) -> Study:
    mapping = study.mapping.stays
    for line in (line for line in suggestions if line.is_sure):
        if isinstance(line.value, list):
            change: dict[str, object] = {line.key: (*getattr(mapping, line.key), *line.value)}
        else:
            fact = line.table.removeprefix(f"{_TABLE}.")
            change = {fact: getattr(mapping, fact) | {line.key: line.value}}
        mapping = mapping.model_copy(update=change)
    return study.model_copy(update={"mapping": study.mapping.model_copy(update={"stays": mapping})})


def _show_lengths(tops: Sequence[Contact], mapping: StayMapping, findings: Findings) -> None:
    def show(title: str, groups: Mapping[str | None, list[Contact]]) -> None:
        rows = [
            (
                name,
                len(group),
                share(sum(contact.is_short for contact in group), len(group)),
                share(sum(contact.lasts for contact in group), len(group)),
                share(sum(contact.is_inpatient for contact in group), len(group)),
            )
            for name, group in list(groups.items())[:MOST_ROWS]
        ]
        header = (title, "Encounters", "last under a day", "last 1 to 60 days", "read as inpatient")
        findings.show(f"Encounters with no partOf, by {title}", header, rows)

    show("class", grouped((contact.encounter.kind.code, contact) for contact in tops))
    has_none = not any(contact.is_inpatient for contact in tops)
    if has_none or mapping.inpatient_types or any(map(_has_local_class, tops)):
        show(
            "type", {f"{code} {code.name or ''}".strip(): group for code, group in _by("type", tops).items()}
        )
    if has_none or mapping.inpatient_identifier_systems:
        show("identifier system", {code.code: group for code, group in _by("identifier", tops).items()})


def _has_local_class(contact: Contact) -> bool:
    return (contact.encounter.kind.code or "").upper() not in (
        *INPATIENT_CLASSES,
        *vocabulary()["standard_classes"],
    )


def _misread_classes(tops: Sequence[Contact], mapping: StayMapping) -> Iterator[str]:
    stays = [contact for contact in tops if contact.is_inpatient]
    if not stays:
        yield (
            "No stay in the sample is read as inpatient. Find your admissions in the tables of Encounters, and add "
            "them to inpatient_classes, inpatient_types or inpatient_identifier_systems under [mapping.stays]. Where "
            "that key is set already, check its spelling."
        )
    for code, group in _by("class", stays).items() if mapping.goes_by_class else ():
        ended = [contact for contact in group if contact.length is not None]
        short = sum(contact.is_short for contact in ended)
        if len(ended) >= _FEWEST_TO_JUDGE and 2 * short > len(ended):
            yield (
                f"The class {code.code} is read as inpatient, but {share(short, len(ended))} of its Encounters last "
                "under a day, so they may be visits. If a type tells the stays from those, give it as "
                "inpatient_types under [mapping.stays]."
            )


def _inpatient_lines(contacts: Sequence[Contact], study: Study) -> Iterator[Suggestion]:
    """A type where a class holds visits too, else a class, and else an identifier system."""
    mapping, tops = study.mapping.stays, [contact for contact in contacts if contact.is_top]
    if not mapping.goes_by_class:
        return
    has_none = not any(contact.is_inpatient for contact in tops)
    suggestions = list(_type_lines(tops))
    if not any(line.is_sure for line in suggestions):
        suggestions += _class_lines(tops, mapping, has_none)
    if has_none and not any(line.is_sure for line in suggestions):
        systems = _by("identifier", tops).items()
        likely = [code.code for code, group in systems if _mostly_last(group) and len(group) < len(tops)]
        why = "No class marks admissions, and most Encounters with such an identifier last 1 to 60 days."
        suggestions += (
            Suggestion(_TABLE, "inpatient_identifier_systems", [system], why, len(likely) == 1)
            for system in likely
        )
    yield from suggestions


def _type_lines(tops: Sequence[Contact]) -> Iterator[Suggestion]:
    """The types that tell stays from the visits of the same local class."""
    local = [contact for contact in tops if _has_local_class(contact)]
    types = _by("type", local)
    likely = {code: "Its name says inpatient" for code in types if _is_named_inpatient(code)}
    lasting = sum(contact.lasts for contact in local)
    for code, group in types.items() if not likely else ():
        classes, members = {contact.encounter.kind.code for contact in group}, set(map(id, group))
        others = [
            contact
            for contact in local
            if contact.encounter.kind.code in classes and id(contact) not in members
        ]
        has_the_stays = (
            _mostly_last(group) and sum(contact.lasts for contact in group) >= _NEARLY_ALL * lasting
        )
        if has_the_stays and others and sum(contact.is_short for contact in others) >= _MOSTLY * len(others):
            likely[code] = "Such Encounters last 1 to 60 days, and the others of their class under a day"
    # The types would take the place of the standard classes too.
    has_standard = any(contact.is_inpatient and not _has_local_class(contact) for contact in tops)
    for code, why in likely.items():
        is_sure = not has_standard and (len(likely) == 1 or _is_named_inpatient(code))
        yield Suggestion(
            _TABLE, "inpatient_types", [str(code)], f"{why}. The class is then ignored.", is_sure
        )


def _class_lines(tops: Sequence[Contact], mapping: StayMapping, has_none: bool) -> Iterator[Suggestion]:
    unread = [
        contact
        for contact in tops
        if _has_local_class(contact) and not mapping.is_inpatient_class(contact.encounter.kind.code)
    ]
    classes = _by("class", unread)
    named = [code for code in classes if _is_named_inpatient(code)]
    lasting = [code for code, group in classes.items() if _mostly_last(group) and code not in named]
    for code in (*named, *lasting):
        group = classes[code]
        short = sum(contact.is_short for contact in group) / len(group)
        if code in named:
            why, is_sure = "Its name says inpatient", short <= 0.5
        else:
            why = "Most such Encounters last 1 to 60 days"
            is_sure = has_none and not named and len(lasting) == 1
        if short > 1 - _NEARLY_ALL:
            why += f", but {short:.0%} last under a day and may be visits"
        yield Suggestion(_TABLE, "inpatient_classes", [code.code], f"{why}.", is_sure)


def _is_named_inpatient(code: Code) -> bool:
    """A type's bare letter can be anything, whereas a class's is HL7 version 2's patient class."""
    names = {words_of(name) for name in vocabulary()["inpatient"]}
    return words_of(code.name) in names or (code.element == "class" and words_of(code.code) in names)


def _mostly_last(contacts: Sequence[Contact]) -> bool:
    return sum(contact.lasts for contact in contacts) >= _MOSTLY * len(contacts)


def _wanted(study: Study) -> dict[str, set[str] | None]:
    """By fact, the values that matter to the study. None is all."""
    selections = [event.selection for event in sought_events(study).values() if event.selection]
    wanted: dict[str, set[str] | None] = {}
    services: set[str] = {service for selection in selections for service in selection.facts.service}
    if {"urgency", "arrival"} & {*study.stay_facts} or "emergency_hours" in study.stay_inputs:
        services.add("emergency")
    if "emergency" in services:
        wanted["arrival"] = {"emergency"}
    if study.cohort.outcome:
        wanted["destination"] = {"died"}
    if services:
        wanted["service"] = services
    return wanted | dict.fromkeys(study.stay_facts)


def _fact_lines(contacts: Sequence[Contact], study: Study) -> Iterator[Suggestion]:
    """For the codes that a run cannot read, and whose names say what they mean."""
    meanings = StayCodes(study.mapping.stays)
    for fact, values in _wanted(study).items():
        stated = getattr(study.mapping.stays, fact)
        for element in _ELEMENTS[fact]:
            for code, group in _by(element, contacts).items():
                if meanings.first(fact, [code]) or str(code) in stated or not _can_tell(fact, code, group):
                    continue
                if fact == "urgency" and meanings.first("arrival", [code]) == "emergency":
                    continue
                value, is_exact = _meaning_by_name(fact, code)
                if value and (values is None or value in values):
                    why = f"Called {code.name or code.code}, in {element}."
                    yield Suggestion(f"{_TABLE}.{fact}", str(code), value, why, is_exact, is_key_quoted=True)


def _can_tell(fact: str, code: Code, group: Sequence[Contact]) -> bool:
    """A type called Emergency is an urgent admission if stays have it, and else a visit to that department."""
    if code.element == "extension" or str(code).startswith("Location/"):
        return False
    has_stays = any(contact.is_inpatient and contact.is_top for contact in group)
    if code.element in ("class", "type") and fact == "service":
        return not has_stays
    return has_stays or code.element != "type"


def _meaning_by_name(fact: str, code: Code) -> tuple[str | None, bool]:
    """With whether the name says that and nothing more."""
    words = words_of(code.name or code.code) - words_of(vocabulary()["stays"]["neutral"])
    names = [
        (words_of(name), value) for value, listed in vocabulary()["stays"][fact].items() for name in listed
    ]
    exact = next((value for name, value in names if name == words), None)
    longest_first = sorted(names, key=lambda pair: -len(pair[0]))
    return exact or next((value for name, value in longest_first if name <= words), None), exact is not None


def _planned_lines(contacts: Sequence[Contact], study: Study) -> Iterator[Suggestion]:
    """Many hospitals mark only their emergencies."""
    mapping = study.mapping.stays
    if "urgency" not in study.stay_facts or mapping.other_admissions:
        return
    stays, rule = (
        [contact for contact in contacts if contact.is_top and contact.is_inpatient],
        EncounterRule(study),
    )
    unknown = [contact for contact in stays if _is_unmarked(contact, rule)]
    sources, meanings = _by("admitSource", stays), StayCodes(mapping)
    # Germany's statistics tell planned admissions in just this way, where the hospital does use N for emergencies.
    german = [code for code in sources if (code.system or "").endswith("/Aufnahmeanlass")]
    if any(code.code == "N" for code in german):
        for code, group in _by("admitSource", unknown).items():
            if (
                code in german
                and meanings.first("arrival", [code]) == "referral"
                and str(code) not in mapping.urgency
            ):
                why = "Referred by a doctor, and not admitted as an emergency (N). An emergency visit still goes first."
                yield Suggestion(f"{_TABLE}.urgency", str(code), "planned", why, is_key_quoted=True)
                unknown = [contact for contact in unknown if contact not in group]
    if unknown:
        why = (
            f"{share(len(unknown), len(stays))} of the admissions have no code for their urgency. Those that came "
            "through the emergency department are urgent. Use this only if all the others are planned: transfers and "
            "direct admissions often are not."
        )
        yield Suggestion(_TABLE, "other_admissions", "planned", why, is_sure=False)


def _is_unmarked(contact: Contact, rule: EncounterRule) -> bool:
    try:
        return rule.row(contact.encounter)["urgency"] is None
    except Malformed:  # the trial run says so
        return False


def _show_facts(contacts: Sequence[Contact], study: Study, findings: Findings) -> None:
    wanted, meanings = _wanted(study), StayCodes(study.mapping.stays)
    rows = []
    for element in dict.fromkeys(element for fact in wanted for element in _ELEMENTS[fact]):
        facts = [fact for fact in wanted if element in _ELEMENTS[fact]]
        for code, group in list(_by(element, contacts).items())[:MOST_ROWS]:
            read = ", ".join(f"{fact} {value}" for fact in facts if (value := meanings.first(fact, [code])))
            # Free text, other extensions and a place that only one patient has can say anything about them.
            patients = {key_of(contact.encounter.subject, "Patient") for contact in group}
            is_impersonal = element != "extension" and (element != "location" or len(patients) > 1)
            if read or (code.code and is_impersonal):
                rows.append((element, literal(str(code)), (code.code and code.name) or "", len(group), read))
    header = ("element", "code", "name", "Encounters", "read as, with the lines below")
    findings.show(_FACTS, header, rows)


def _unseen_services(contacts: Sequence[Contact], study: Study) -> Iterator[str]:
    """An admission's source can tell of an emergency visit, so that service is not looked for."""
    meanings, elements = StayCodes(study.mapping.stays), (*_ELEMENTS["service"], "identifier")
    codes = {
        code for contact in contacts for element in elements for code in contact.encounter.codes(element)
    }
    seen = {"emergency", *meanings.all("service", list(codes))}
    for event in sought_events(study).values():
        if event.selection and (services := event.selection.facts.service) and seen.isdisjoint(services):
            yield (
                f"No Encounter in the sample is known to be in {' or '.join(services).replace('_', ' ')}. If a code "
                f'under "{_FACTS}" means that, add it under [{_TABLE}.service], as in "CODE" = "{services[0]}". If the '
                f"hospital has no such service, set absent = true under [{event.site_key}]."
            )
