"""Which Encounters are inpatient stays, and what their codes say of them.

The sample's Encounters that are not void are rows of a frame here. `tops` are those with no `partOf`.
"""

from contextlib import suppress
from datetime import timedelta
from itertools import chain

import pandas as pd

from pipeline.fhir.references import key_of
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.rows.encounters import EncounterRule
from pipeline.fhir.rows.malformed import Malformed
from pipeline.study.dates import parse_moment
from pipeline.study.events import DEATH
from pipeline.study.stays import INPATIENT_CLASSES, Code, StayCodes
from pipeline.tasks.doctor.findings import (
    MOST_ROWS,
    WORDS,
    Findings,
    changed,
    grouped,
    literal,
    share_of,
    words_of,
)
from pipeline.tasks.doctor.sample import Sample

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


def examine_stays(sample: Sample, findings: Findings) -> None:
    """Each step takes the lines before it as pasted, so that one pass gives all that a site file needs."""
    stays = _Stays(sample, findings)
    if stays.tops.empty:
        return
    stays.show_lengths()
    stays.note_misread_classes()
    if stays.mapping.goes_by_class:
        stays.suggest_what_is_inpatient()
    stays.suggest_facts()
    if "urgency" in sample.study.stay_facts and not stays.mapping.other_admissions:
        stays.suggest_what_is_planned()
    stays.show_facts()
    stays.note_unseen_services()


class _Stays:
    def __init__(self, sample: Sample, findings: Findings) -> None:
        self._study, self._events, self._findings = sample.study, sample.events.values(), findings
        self.mapping, self._wanted = sample.study.mapping.stays, _wanted_facts(sample)
        void, standard = self.mapping.void_statuses, [*INPATIENT_CLASSES, *WORDS["standard_classes"]]
        encounters = [
            encounter
            for encounter in sample.encounters.values()
            if (encounter.status or "").lower() not in void
        ]
        classes = [encounter.kind.code or "" for encounter in encounters]
        lengths = pd.Series(map(self._length, encounters), dtype="timedelta64[us]")
        self._all = pd.DataFrame(
            {
                "encounter": pd.Series(encounters, dtype=object),
                "class": classes,
                "is_top": [encounter.partOf is None for encounter in encounters],
                "has_local_class": [code.upper() not in standard for code in classes],
                "is_inpatient": list(map(EncounterRule(self._study).is_inpatient, encounters)),
                "has_ended": lengths.notna(),
                "is_short": lengths < _SHORTEST_STAY,
                "lasts": lengths.between(_SHORTEST_STAY, _LONGEST_STAY),
            }
        )

    @property
    def tops(self) -> pd.DataFrame:
        return self._all.loc[self._all.is_top]

    def _length(self, encounter: Described) -> timedelta | None:
        period, zone = encounter.period, self._study.mapping.time_zone
        with suppress(ValueError):
            start, end = (parse_moment(time or "", zone).instant for time in (period.start, period.end))
            return end - start
        return None

    def _paste(self, key: str, value: object) -> None:
        self._study = changed(self._study, _TABLE, **{key: value})
        self.mapping = self._study.mapping.stays

    def _suggest_mark(self, key: str, value: str | None, why: str, is_sure: bool) -> bool:
        """A further value under one of the keys that say what is inpatient."""
        self._findings.suggest(_TABLE, key, [value], why, is_sure)
        if is_sure:
            self._paste(key, (*getattr(self.mapping, key), value))
            self._all["is_inpatient"] = self._all.encounter.map(EncounterRule(self._study).is_inpatient)
        return is_sure

    def _suggest_meaning(self, fact: str, code: Code, value: str, why: str, is_sure: bool = True) -> None:
        self._findings.suggest(f"{_TABLE}.{fact}", literal(str(code)), value, why, is_sure)
        if is_sure:
            self._paste(fact, getattr(self.mapping, fact) | {str(code): value})

    def show_lengths(self) -> None:
        tops, has_none = self.tops, not self.tops.is_inpatient.any()
        classes = grouped(zip(tops["class"], tops.index, strict=True))
        tables = {"class": {code or None: tops.loc[rows] for code, rows in classes.items()}}
        if has_none or self.mapping.inpatient_types or tops.has_local_class.any():
            tables["type"] = {
                f"{code} {code.name or ''}".strip(): rows for code, rows in _by("type", tops).items()
            }
        if has_none or self.mapping.inpatient_identifier_systems:
            tables["identifier system"] = {code.code: rows for code, rows in _by("identifier", tops).items()}
        for title, groups in tables.items():
            header = (title, "Encounters", "last under a day", "last 1 to 60 days", "read as inpatient")
            rows = [
                (name, len(group), *map(share_of, (group.is_short, group.lasts, group.is_inpatient)))
                for name, group in list(groups.items())[:MOST_ROWS]
            ]
            self._findings.show(f"Encounters with no partOf, by {title}", header, rows)

    def note_misread_classes(self) -> None:
        if (stays := self.tops[self.tops.is_inpatient]).empty:
            self._findings.problems.append(
                "No stay in the sample is read as inpatient. Find your admissions in the tables of Encounters, and "
                "add them to inpatient_classes, inpatient_types or inpatient_identifier_systems under "
                "[mapping.stays]. Where that key is set already, check its spelling."
            )
        for code, ended in _by("class", stays[stays.has_ended]).items() if self.mapping.goes_by_class else ():
            if len(ended) >= _FEWEST_TO_JUDGE and ended.is_short.mean() > 0.5:
                self._findings.problems.append(
                    f"The class {code.code} is read as inpatient, but {share_of(ended.is_short)} of its Encounters "
                    "last under a day, so they may be visits. If a type tells the stays from those, give it as "
                    "inpatient_types under [mapping.stays]."
                )

    def suggest_what_is_inpatient(self) -> None:
        """A type where a class holds visits too, else a class, and else an identifier system."""
        tops = self.tops
        if self._suggest_types(tops) or self._suggest_classes(tops) or tops.is_inpatient.any():
            return
        systems = _by("identifier", tops).items()
        lasting = {code.code: rows for code, rows in systems if rows.lasts.mean() >= _MOSTLY}
        likely = [system for system, rows in lasting.items() if len(rows) < len(tops)]
        why = "No class marks admissions, and most Encounters with such an identifier last 1 to 60 days."
        for system in likely:
            self._suggest_mark("inpatient_identifier_systems", system, why, len(likely) == 1)

    def _suggest_types(self, tops: pd.DataFrame) -> bool:
        """Those that tell stays from the visits of the same local class. Says whether one is switched on."""
        types = _by("type", local := tops[tops.has_local_class])
        likely = {code: "Its name says inpatient" for code in types if _is_named_inpatient(code)}
        for code, rows in types.items() if not likely else ():
            others = local[local["class"].isin(rows["class"])].drop(rows.index)
            has_the_stays = rows.lasts.sum() >= _NEARLY_ALL * local.lasts.sum()
            if has_the_stays and rows.lasts.mean() >= _MOSTLY and others.is_short.mean() >= _MOSTLY:
                likely[code] = "Such Encounters last 1 to 60 days, and the others of their class under a day"
        # The types would take the place of the standard classes too.
        has_standard, is_settled = (tops.is_inpatient & ~tops.has_local_class).any(), False
        for code, why in likely.items():
            is_sure = not has_standard and (len(likely) == 1 or _is_named_inpatient(code))
            why += ". The class is then ignored."
            is_settled |= self._suggest_mark("inpatient_types", str(code), why, is_sure)
        return is_settled

    def _suggest_classes(self, tops: pd.DataFrame) -> bool:
        is_read = tops["class"].map(self.mapping.is_inpatient_class)
        classes = _by("class", tops[tops.has_local_class & ~is_read])
        named, is_settled = list(filter(_is_named_inpatient, classes)), False
        lasting = [code for code, rows in classes.items() if rows.lasts.mean() >= _MOSTLY]
        likely = list(dict.fromkeys(named + lasting))
        for code in likely:
            short = float(classes[code].is_short.mean())
            why = "Its name says inpatient" if code in named else "Most such Encounters last 1 to 60 days"
            if short > 1 - _NEARLY_ALL:
                why += f", but {short:.0%} last under a day and may be visits"
            is_sure = short <= 0.5 if code in named else likely == [code] and not tops.is_inpatient.any()
            is_settled |= self._suggest_mark("inpatient_classes", code.code, f"{why}.", is_sure)
        return is_settled

    def suggest_facts(self) -> None:
        """For the codes that a run cannot read, and whose names say what they mean."""
        stated, meanings = self.mapping, StayCodes(self.mapping)
        for fact, values in self._wanted.items():
            for code, rows in chain(*(_by(element, self._all).items() for element in _ELEMENTS[fact])):
                is_emergency = fact == "urgency" and meanings.first("arrival", [code]) == "emergency"
                if is_emergency or meanings.first(fact, [code]) or str(code) in getattr(stated, fact):
                    continue
                value, is_exact = _meaning_by_name(fact, code)
                if value and (values is None or value in values) and _can_tell(fact, code, rows):
                    why = f"Called {code.name or code.code}, in {code.element}."
                    self._suggest_meaning(fact, code, value, why, is_exact)

    def suggest_what_is_planned(self) -> None:
        """Many hospitals mark only their emergencies."""
        stays = self.tops[self.tops.is_inpatient]
        rule, meanings = EncounterRule(self._study), StayCodes(self.mapping)
        unknown = stays.loc[[_is_unmarked(encounter, rule) for encounter in stays.encounter]]
        # Germany's statistics tell planned admissions in just this way, where the hospital uses N for emergencies.
        sources = _by("admitSource", stays)
        german = [code for code in sources if (code.system or "").endswith("/Aufnahmeanlass")]
        marks_emergencies = any(code.code == "N" for code in german)
        for code, rows in _by("admitSource", unknown).items() if marks_emergencies else ():
            is_referral = code in german and meanings.first("arrival", [code]) == "referral"
            if is_referral and str(code) not in self.mapping.urgency:
                why = "Referred by a doctor, and not admitted as an emergency (N). An emergency visit still goes first."
                self._suggest_meaning("urgency", code, "planned", why)
                unknown = unknown.drop(rows.index, errors="ignore")
        if len(unknown):
            why = (
                f"{share_of(stays.index.isin(unknown.index))} of the admissions have no code for their urgency. Those "
                "that came through the emergency department are urgent. Use this only if all the others are planned: "
                "transfers and direct admissions often are not."
            )
            self._findings.suggest(_TABLE, "other_admissions", "planned", why, is_sure=False)

    def show_facts(self) -> None:
        meanings, listed = StayCodes(self.mapping), []
        for element in dict.fromkeys(element for fact in self._wanted for element in _ELEMENTS[fact]):
            facts = [fact for fact in self._wanted if element in _ELEMENTS[fact]]
            for code, rows in list(_by(element, self._all).items())[:MOST_ROWS]:
                values = {fact: meanings.first(fact, [code]) for fact in facts}
                read = ", ".join(f"{fact} {value}" for fact, value in values.items() if value)
                if read or _is_impersonal(element, code, rows):
                    name = (code.code and code.name) or ""
                    listed.append((element, literal(str(code)), name, len(rows), read))
        header = ("element", "code", "name", "Encounters", "read as, with the lines below")
        self._findings.show(_FACTS, header, listed)

    def note_unseen_services(self) -> None:
        """An admission's source can tell of an emergency visit, so that service is not looked for."""
        elements = (*_ELEMENTS["service"], "identifier")
        codes = {code for part in self._all.encounter for element in elements for code in part.codes(element)}
        seen = {"emergency", *StayCodes(self.mapping).all("service", list(codes))}
        for event in self._events:
            if event.selection and (services := event.selection.facts.service) and seen.isdisjoint(services):
                self._findings.problems.append(
                    f"No Encounter in the sample is known to be in {' or '.join(services).replace('_', ' ')}. If a "
                    f'code under "{_FACTS}" means that, add it under [{_TABLE}.service], as in "CODE" = '
                    f'"{services[0]}". If the hospital has no such service, set absent = true under [{event.site_key}].'
                )


def _by(element: str, rows: pd.DataFrame) -> dict[Code, pd.DataFrame]:
    """By each code that they have in an element, the commonest first. A location goes by its name for people."""
    codes, pairs = dict[str, Code](), []
    for row, encounter in rows.encounter.items():
        places = (code for location in encounter.location for code in location.codes[-1:])
        tokens = {str(code): code for code in (places if element == "location" else encounter.codes(element))}
        codes |= tokens
        pairs += [(token, row) for token in tokens if token]
    return {codes[token]: rows.loc[group] for token, group in grouped(pairs).items()}


def _is_impersonal(element: str, code: Code, rows: pd.DataFrame) -> bool:
    """Free text, other extensions and a place that only one patient has can say anything about them."""
    patients = {key_of(encounter.subject, "Patient") for encounter in rows.encounter}
    return bool(code.code) and element != "extension" and (element != "location" or len(patients) > 1)


def _is_named_inpatient(code: Code) -> bool:
    """A type's bare letter can be anything, whereas a class's is HL7 version 2's patient class."""
    names = {words_of(name) for name in WORDS["inpatient"]}
    return words_of(code.name) in names or (code.element == "class" and words_of(code.code) in names)


def _wanted_facts(sample: Sample) -> dict[str, set[str] | None]:
    """By fact, the values that matter to the study. None is all."""
    study, selections = sample.study, [event.selection for event in sample.events.values() if event.selection]
    services: set[str] = {service for selection in selections for service in selection.facts.service}
    if {"urgency", "arrival"} & {*study.stay_facts} or "emergency_hours" in study.stay_inputs:
        services.add("emergency")
    deaths = {"died"} if DEATH in study.cohort.used else set()
    wanted = {"arrival": services & {"emergency"}, "destination": deaths, "service": services}
    return {fact: values for fact, values in wanted.items() if values} | dict.fromkeys(study.stay_facts)


def _can_tell(fact: str, code: Code, rows: pd.DataFrame) -> bool:
    """A type called Emergency is an urgent admission if stays have it, and else a visit to that department."""
    if code.element == "extension" or str(code).startswith("Location/"):
        return False
    has_stays = bool((rows.is_inpatient & rows.is_top).any())
    if code.element in ("class", "type") and fact == "service":
        return not has_stays
    return has_stays or code.element != "type"


def _meaning_by_name(fact: str, code: Code) -> tuple[str | None, bool]:
    """With whether the name says that and nothing more."""
    words = words_of(code.name or code.code) - words_of(WORDS["stays"]["neutral"])
    names = ((words_of(name), value) for value, listed in WORDS["stays"][fact].items() for name in listed)
    within = (pair for pair in names if pair[0] <= words)
    name, value = max(within, key=lambda pair: len(pair[0]), default=(None, None))
    return value, name == words


def _is_unmarked(encounter: Described, rule: EncounterRule) -> bool:
    with suppress(Malformed):  # the trial run says so
        return rule.row(encounter)["urgency"] is None
    return False
