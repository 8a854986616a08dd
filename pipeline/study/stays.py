"""The plain facts of a stay or a visit: the codes that tell them, and how a study selects Encounters by them."""

import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from glob import escape
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from pipeline.study.codes import CodeSet
from pipeline.study.expressions import Type
from pipeline.study.section import OneOrList, Section, Text

UNKNOWN = "unknown"
Urgency = Literal["urgent", "planned", "unknown"]
Arrival = Literal["emergency", "transfer", "referral", "birth", "other", "unknown"]
Destination = Literal[
    "home",
    "hospital",
    "care_facility",
    "rehabilitation",
    "hospice",
    "against_advice",
    "died",
    "other",
    "unknown",
]
Service = Literal[
    "emergency",
    "intensive_care",
    "obstetrics",
    "psychiatry",
    "rehabilitation",
    "palliative_care",
    "oncology",
    "surgery",
    "medicine",
]
STAY_FACTS = ("urgency", "arrival", "destination")
"""A stay has one value of each, or else it is not known."""
STAY_INPUTS: dict[str, Type] = {
    "urgency": "text",
    "arrival": "text",
    "destination": "text",
    "emergency_hours": "number",
}
"""What a sample's expressions can read of its stay."""
INPATIENT_CLASSES = ("IMP", "ACUTE", "NONAC")


class StayMapping(Section):
    inpatient_classes: tuple[Text, ...] = Field((), examples=[["IMP"]])
    inpatient_types: tuple[Text, ...] = Field((), examples=[["https://hospital.example.org/patient-class|1"]])
    inpatient_identifier_systems: tuple[Text, ...] = Field(
        (), examples=[["https://hospital.example.org/stay"]]
    )
    """When this or the types are set, a stay is inpatient when it has one of them, whatever its class."""
    void_statuses: tuple[Text, ...] = Field((), examples=[["cancelled"]])
    valid_statuses: tuple[Text, ...] = Field((), examples=[["finished"]])
    """A status that is in neither list is not understood."""
    join_hours: float = Field(1, ge=0, le=8760)
    """Inpatient stays that overlap, or follow each other within this many hours, are one stay."""
    urgency: dict[Text, Urgency] = Field({}, examples=[{"https://hospital.example.org/type|1": "urgent"}])
    arrival: dict[Text, Arrival] = Field({}, examples=[{"https://hospital.example.org/from|7": "emergency"}])
    destination: dict[Text, Destination] = Field({}, examples=[{"https://hospital.example.org/to|9": "died"}])
    service: dict[Text, Service | Literal["unknown"]] = Field(
        {}, examples=[{"Location/icu": "intensive_care"}]
    )
    other_admissions: Literal["planned"] | None = Field(None, examples=["planned"])
    """The urgency of the admissions of which nothing else tells it."""

    @property
    def goes_by_class(self) -> bool:
        """Whether an Encounter's class says that it is inpatient."""
        return not (self.inpatient_types or self.inpatient_identifier_systems)

    def is_inpatient_class(self, code: str | None) -> bool:
        return (code or "").upper() in map(str.upper, self.inpatient_classes)


class Code(NamedTuple):
    """A coding in an Encounter."""

    element: str
    system: str | None
    code: str | None
    name: str | None = None

    def __str__(self) -> str:
        """As a site file takes it."""
        return f"{self.system}|{self.code}" if self.system and self.code else self.code or self.name or ""


class _Meaning(NamedTuple):
    system: str
    """A pattern."""
    element: str | None
    value: str


_Meanings = dict[tuple[str, str], list[_Meaning]]
"""By fact and code."""


class StayCodes:
    """What codes say of a stay: the site's own first, and then the usual ones."""

    def __init__(self, mapping: StayMapping) -> None:
        self._local: _Meanings = defaultdict(list)
        for fact in (*STAY_FACTS, "service"):
            for token, value in getattr(mapping, fact).items():
                system, bar, code = token.rpartition("|")
                self._local[fact, _plain(code)].append(_Meaning(escape(system) if bar else "*", None, value))
        self._answers: dict[tuple[str, tuple[Code, ...]], list[str]] = {}

    def all(self, fact: str, codes: Sequence[Code]) -> list[str]:
        """Each value that these codes give the fact."""
        key = fact, tuple(codes)
        if key not in self._answers:
            local = {code: next(_values(self._local, fact, code), None) for code in codes}
            usual = (next(_values(_usual(), fact, code), None) for code in codes if not local[code])
            values = dict.fromkeys([*local.values(), *usual])
            self._answers[key] = [value for value in values if value and value != UNKNOWN]
        return self._answers[key]

    def first(self, fact: str, codes: Sequence[Code]) -> str | None:
        return next(iter(self.all(fact, codes)), None) if codes else None


def _values(meanings: _Meanings, fact: str, code: Code) -> Iterator[str]:
    for written in filter(None, (code.code, code.name)):
        for meaning in meanings.get((fact, _plain(written)), ()):
            if meaning.element in (None, code.element) and fnmatchcase(code.system or "", meaning.system):
                yield meaning.value


def _plain(code: str) -> str:
    return code.strip().casefold().lstrip("0")


@cache
def _usual() -> _Meanings:
    meanings: _Meanings = defaultdict(list)
    text = (Path(__file__).with_name("bundled") / "_stays.toml").read_text(encoding="utf-8")
    for fact, entries in tomllib.loads(text).items():
        for entry in entries:
            systems, element = entry.pop("systems"), entry.pop("element", None)
            for value, codes in entry.items():
                for code in codes:
                    meanings[fact, _plain(code)] += [_Meaning(system, element, value) for system in systems]
    return meanings


class EncounterFacts(Section):
    """An event selects what has one of the values under each key that is given."""

    inpatient: bool | None = Field(None, examples=[True])
    service: OneOrList[Service] = Field((), examples=["intensive_care"])
    urgency: OneOrList[Urgency] = Field((), examples=["urgent"])
    arrival: OneOrList[Arrival] = Field((), examples=["transfer"])
    destination: OneOrList[Destination] = Field((), examples=["hospice"])


class EncounterSelectors(Section):
    """An Encounter is selected if it has one of the codes under each key that is given."""

    classes: tuple[Text, ...] = Field((), examples=[["EMER"]])
    identifier_systems: tuple[Text, ...] = Field((), examples=[["https://hospital.example.org/icu-stay"]])
    priorities: tuple[Text, ...] = Field((), examples=[["EM", "UR"]])
    types: tuple[Text, ...] = Field((), examples=[["http://snomed.info/sct|183452005"]])
    service_types: tuple[Text, ...] = Field((), examples=[["3600"]])
    locations: tuple[Text, ...] = Field((), examples=[["Location/icu"]])


class EncounterKeys(EncounterFacts, EncounterSelectors):
    """All by which a study selects Encounters."""


class Selection(NamedTuple):
    """The stays and visits, or the parts of them, that an event stands for."""

    facts: EncounterFacts
    codes: dict[str, CodeSet]
    """What an Encounter must have beyond those facts, by key."""
    standard_codes: dict[str, CodeSet]
    """The same, with the codes by which standard FHIR says the facts."""

    @property
    def is_whole(self) -> bool:
        """It selects stays and visits as wholes, and never a part of one."""
        return not (self.codes or self.facts.service)


class _Standard(NamedTuple):
    """A fact that has standard codes under one of the keys."""

    fact: str
    value: object
    key: str
    codes: tuple[str, ...]


_INPATIENT = _Standard("inpatient", True, "classes", INPATIENT_CLASSES)
_STANDARD = (
    _Standard("service", ("emergency",), "classes", ("EMER",)),
    _Standard("service", ("intensive_care",), "service_types", ("http://snomed.info/sct|309904001",)),
    _INPATIENT,
    _Standard("urgency", ("urgent",), "priorities", ("EM", "UR")),
    _Standard("urgency", ("planned",), "priorities", ("EL", "R")),
)


def selection_of(
    stated: EncounterKeys, site: EncounterSelectors, replaced: Collection[str], mapping: StayMapping
) -> Selection:
    """A fact and its standard codes stand for each other. So `classes = ["EMER"]` finds an emergency visit however
    it is recorded, and a site can change `service = "emergency"` by giving the event other `classes`.

    `stated` has no codes left under the keys that the site has `replaced`.
    """
    facts = {name: getattr(stated, name) for name in EncounterFacts.model_fields}
    codes = {key: (*getattr(stated, key), *getattr(site, key)) for key in EncounterSelectors.model_fields}
    for standard in _STANDARD:
        is_changed = standard.key in replaced or getattr(site, standard.key)
        if is_changed and facts[standard.fact] == standard.value:
            facts[standard.fact] = EncounterFacts.model_fields[standard.fact].default
            if standard.key not in replaced:
                codes[standard.key] = (*standard.codes, *codes[standard.key])
    codes = {key: tokens for key, tokens in codes.items() if tokens}
    shown = dict(codes)
    for standard in _STANDARD:
        if facts[standard.fact] == standard.value:
            usual = mapping.inpatient_classes if standard is _INPATIENT else standard.codes
            shown.setdefault(standard.key, usual)
        elif facts[standard.fact] in (None, ()) and _stand_for(codes, standard, mapping):
            facts[standard.fact] = standard.value
            if standard is not _INPATIENT:
                del codes[standard.key]
    # Beside other codes, the classes also say which parts of a stay are meant.
    if codes.keys() == {"classes"} and not facts["service"] and _stand_for(codes, _INPATIENT, mapping):
        codes = {}
    return Selection(EncounterFacts(**facts), _code_sets(codes), _code_sets(shown))


def _stand_for(tokens: Mapping[str, Sequence[str]], standard: _Standard, mapping: StayMapping) -> bool:
    """Whether those of its key are a fact's standard codes, with at most others that mean the same to the site."""
    parts = (token.rpartition("|") for token in tokens.get(standard.key, ()))
    codes = [Code("", system or None, code) for system, _, code in parts]
    if standard is _INPATIENT:
        return any(code.code == "IMP" for code in codes) and all(
            code.code in INPATIENT_CLASSES or mapping.is_inpatient_class(code.code) for code in codes
        )
    usual, meanings = {token.rpartition("|")[2] for token in standard.codes}, StayCodes(mapping)
    return usual <= {code.code for code in codes} and all(
        code.code in usual or (meanings.first(standard.fact, [code]),) == standard.value for code in codes
    )


def _code_sets(codes: Mapping[str, Sequence[str]]) -> dict[str, CodeSet]:
    return {key: CodeSet.of_tokens(tokens) for key, tokens in codes.items()}
