"""An event's definition and its local mapping, joined."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, NamedTuple

from pipeline.study.analytes import Analyte, joined_units
from pipeline.study.codes import SYSTEMS, CodeSet, as_words
from pipeline.study.definition import EventDefinition, Input, length
from pipeline.study.expressions import Type, parse
from pipeline.study.mapping import EventMapping, Mapping
from pipeline.study.stays import Selection, selection_of

DERIVED = "derived"
"""What stands for the type of resource of an event that is derived from others."""
_LIKE_ICD_OR_ATC = re.compile(r"[A-Za-z]\d\d|\d{3}(\.|\d{0,2}$)")
MAY_BE_UNTOLD = (
    *("Condition", "Procedure", "Immunization"),
    *("MedicationAdministration", "MedicationRequest", "MedicationStatement"),
)
"""A record of these in another code system may be one of the study's events. Of results, most are something else."""


class Derivation(NamedTuple):
    """Each event in `at` is a candidate, has these inputs, and becomes the derived event if `where` holds."""

    at: tuple[str, ...]
    inputs: dict[str, Input]
    where: str | None
    value: str | None

    @property
    def reads_length(self) -> bool:
        """Whether it reads the `hours` of its candidate."""
        texts = self.where, self.value, *(taken.formula for taken in self.inputs.values())
        return any("hours" in parse(text).names for text in texts if text)


@dataclass(frozen=True)
class Event:
    name: str
    resource: str
    codes: CodeSet = field(default_factory=CodeSet)
    remission: CodeSet = field(default_factory=CodeSet)
    relapse: CodeSet = field(default_factory=CodeSet)
    """Of a Condition: those among its codes that say the disease is past."""
    selection: Selection | None = None
    """Of an Encounter."""
    names: tuple[str, ...] = ()
    exclude_names: tuple[str, ...] = ()
    exclude_routes: tuple[str, ...] = ()
    """These three are as `as_words` gives them."""
    main: bool | str | None = None
    by_stay: bool = False
    sorts: Literal["told", "untold"] | None = None
    """It is none of the study's, but finds the records of which those can tell something, or the others."""
    is_complete: bool = False
    """The site has confirmed that there is no such event among those."""
    measured: Analyte | None = None
    """Of an Observation or a dose: how its numbers are converted."""
    values: dict[str, float | str] = field(default_factory=dict)
    """The study's value for each local code or word, in lower case."""
    type: Type | None = None
    """Of its value, where the study or the site file shows it."""
    has_value: bool = False
    lasts: bool = True
    words: frozenset[str] = frozenset()
    """The texts in the study's expressions. Of a result's several codes, one of these is its value."""
    needs_day: bool = True
    """True for one that gives a moment. Otherwise a month or a year can be placed too, as a range."""
    horizon: timedelta | None = None
    """Of a RiskAssessment, where it is stated."""
    is_absent: bool = False
    is_required: bool = False
    is_declared: bool = False
    """It stands under `definition.events`, so the site must map it or call it absent."""
    is_history: bool = False
    """A Condition that only shows earlier disease, so the site's categories and uses are not asked of it."""
    derivation: Derivation | None = None
    title: str | None = None
    mapped_under: str = "events"
    """The table under `[mapping]` in which a site gives its codes."""

    def selecting(
        self, codes: Sequence[tuple[str | None, str]], words: Sequence[str], route: Sequence[str] = ()
    ) -> str | None:
        """The code by which it selects a record, or "" if that is by name. None if it does not select it.

        One that finds the untold gives the record's system. A RiskAssessment with no codes takes all.
        """
        texts = [*words, *(code for _, code in codes)]
        if self.sorts:  # a code with no system is in the study's only if it looks so
            codes = [(system, code) for system, code in codes if system or self._is_usual(code)]
        code = next((code for system, code in codes if self.codes.matches(system, code)), None)
        takes_all = self.resource == "RiskAssessment" and not (self.codes or self.names)
        if code is None and (takes_all or _names_any(self.names, texts)):
            code = ""
        if self.sorts == "untold":
            return None if code is not None else next((system for system, _ in codes if system), "")
        is_excluded = _names_any(self.exclude_names, texts) or _names_any(self.exclude_routes, route)
        return None if is_excluded else code

    def _is_usual(self, code: str) -> bool:
        return None in self.codes.whole_systems or bool(_LIKE_ICD_OR_ATC.match(code))

    @property
    def site_key(self) -> str:
        return f"mapping.{self.mapped_under}.{self.name}"

    @property
    def derived_from(self) -> Iterator[str]:
        if self.derivation:
            yield from self.derivation.at
            yield from (name for taken in self.derivation.inputs.values() for name in taken.event)


def _names_any(names: Sequence[str], texts: Sequence[str]) -> bool:
    return bool(names) and any(name in words for words in map(as_words, texts) for name in names)


ADMISSION, DISCHARGE, DEATH = "admission", "discharge", "death"
BUILT_IN = {
    ADMISSION: Event(ADMISSION, "Encounter"),
    DISCHARGE: Event(DISCHARGE, "Encounter", lasts=False),
    DEATH: Event(DEATH, "Patient", lasts=False),
}


def event_of(name: str, defined: EventDefinition, mapping: Mapping) -> Event:
    """Raises ValueError."""
    if defined.resource is None:
        if name in mapping.events:
            raise ValueError(
                f"mapping.events.{name}: a derived event has no codes. Map those that it is made of"
            )
        return derived_event(name, defined)
    local, is_observed = mapping.events.get(name, EventMapping()), defined.resource == "Observation"
    allowed = {
        "absent",
        "replaced",
        *defined.own_keys,
        *(("units", "unit_sets") if "unit" in defined.own_keys else ()),
        *(("values",) if is_observed else ()),
        *(("complete",) if defined.resource in MAY_BE_UNTOLD else ()),
    }
    if odd := sorted(local.model_fields_set - allowed):
        raise ValueError(f"mapping.events.{name}.{odd[0]} does not apply to {defined.resource}. Remove it")
    if (local.units or local.unit_sets) and not defined.unit:
        raise ValueError(
            f'mapping.events.{name}.units needs a unit to convert to, as in unit = "g/dL" in the event'
        )
    dropped: dict[str, object] = dict.fromkeys(local.replaced, ())
    if "codes" in local.replaced and "lists" not in local.replaced:
        # The listed codes go too, but for those of a system that has a key of its own, such as icd10.
        dropped["lists"] = tuple(listed for listed in defined.lists if listed.system in defined.own_keys)
    defined = defined.model_copy(update=dropped)
    codes = (
        CodeSet.of_tokens((*defined.codes, *local.codes), mapping.labs.loinc_systems if is_observed else ())
        | mapping.conditions.icd(defined.icd10, defined.icd9)
        | CodeSet.of_prefixes(defined.atc, mapping.medications.atc_systems)
        | CodeSet.of_lists((*defined.lists, *local.lists), site_families(mapping))
    )
    names, exclude_names, exclude_routes = (
        tuple(map(as_words, (*getattr(defined, key), *getattr(local, key))))
        for key in ("names", "exclude_names", "exclude_routes")
    )
    is_measured = is_observed or defined.unit is not None
    if defined.possible and not is_measured:
        raise ValueError(
            f'definition.events.{name}.possible needs the unit of the dose or rate, as in unit = "mg"'
        )
    if defined.whole_systems:
        codes |= codes.systems
    if not (codes or names or defined.resource in ("Encounter", "RiskAssessment")):
        raise ValueError(f'definition.events.{name} selects nothing. Give it codes, as in codes = ["718-7"]')
    kinds: set[Type] = {"text" if isinstance(mapped, str) else "number" for mapped in local.values.values()}
    if defined.unit or defined.possible or defined.resource == "RiskAssessment":
        kinds.add("number")
    selection = None
    if defined.resource == "Encounter":
        selection = selection_of(defined, local, local.replaced, mapping.stays)
        kinds.add("text")  # its value is its own urgency
    if len(kinds) > 1:
        raise ValueError(
            f"mapping.events.{name}.values must be all numbers, or for an event with no unit all text"
        )
    units = joined_units(f"mapping.events.{name}", defined.unit, local, mapping.unit_sets)
    analyte = Analyte(name, name, defined.unit, defined.possible, False, False, codes, units)
    return Event(
        name,
        str(defined.resource),
        codes,
        names=names,
        exclude_names=exclude_names,
        exclude_routes=exclude_routes,
        main=defined.main,
        by_stay=defined.by_stay or defined.main is True,
        is_complete=local.complete,
        selection=selection,
        measured=analyte if is_measured else None,
        values={written.casefold(): value for written, value in local.values.items()},
        type=next(iter(kinds), None),
        has_value=is_measured or bool(kinds),
        lasts=str(defined.resource).startswith(("Encounter", "Procedure", "Medication")),
        horizon=length(defined.horizon) if defined.horizon else None,
        is_absent=local.absent,
        is_required=defined.required,
        is_declared=True,
        title=defined.title,
    )


def site_families(mapping: Mapping) -> dict[str, tuple[str, ...]]:
    """The site's systems for each family of codes in a list. A code of ICD or ATC with no system counts too."""
    return {
        "icd10": (*mapping.conditions.icd10_systems, ""),
        "icd9": (*mapping.conditions.icd9_systems, *SYSTEMS["icd9"], *mapping.procedures.icd9_systems, ""),
        "atc": (*mapping.medications.atc_systems, ""),
        "icd10pcs": (*SYSTEMS["icd10pcs"], *mapping.procedures.icd10pcs_systems),
        "ops": (*SYSTEMS["ops"], *mapping.procedures.ops_systems),
    }


def derived_event(name: str, defined: EventDefinition) -> Event:
    derivation = Derivation(tuple(dict.fromkeys(defined.at)), defined.inputs, defined.where, defined.value)
    return Event(
        name, DERIVED, lasts=False, is_required=defined.required, derivation=derivation, title=defined.title
    )


def analyte_event(analyte: Analyte) -> Event:
    return Event(
        analyte.name,
        "Observation",
        analyte.codes,
        measured=analyte,
        type="number",
        has_value=True,
        lasts=False,
        is_required=analyte.required,
        title=analyte.title,
        mapped_under="analytes",
    )
