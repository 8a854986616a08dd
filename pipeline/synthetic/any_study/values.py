"""What each of a study's events can look like: how often a patient has it, its codes, its values and its length."""

import json
import math
import tomllib
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.study.base import Study
from pipeline.study.codes import SYSTEMS, CodeSet
from pipeline.study.events import Event
from pipeline.study.expressions import children_of, connect, nodes_of
from pipeline.study.stays import UNKNOWN, StayMapping
from pipeline.synthetic.resources import LOINC

Numbers = NDArray[np.float64]
Coding = tuple[str | None, str]
"""A system and a code."""

_HOURS = {"Procedure": 2, "MedicationAdministration": 1, "MedicationRequest": 720, "MedicationStatement": 720}
_MOST_COUNTED, _CHANGED_SHARE, _NEAR_A_CONSTANT = 30, 0.3, 0.05
_USUAL = tomllib.loads(Path(__file__).with_name("usual.toml").read_text(encoding="utf-8"))["measurements"]
STAY_CODES = {
    "urgency": {"urgent": "EM", "planned": "EL"},
    "arrival": {"referral": "gp", "transfer": "hosp-trans", "other": "nursing"},
    "destination": {"home": "home", "care_facility": "snf", "hospital": "other-hcf", "hospice": "hosp"},
}
"""HL7's code for each value that a fact of a stay can have."""
_SNOMED = "http://snomed.info/sct"
STANDARD_SERVICES: dict[str, dict[str, Coding]] = {
    "emergency": {"classes": (None, "EMER")},
    "intensive_care": {"service_types": (_SNOMED, "309904001")},
    "psychiatry": {"service_types": (_SNOMED, "309958005")},
    "rehabilitation": {"service_types": (_SNOMED, "309940004")},
    "palliative_care": {"service_types": (_SNOMED, "309939001")},
}
"""Those that have a standard code. Any other is written as its name, which the demo's site file maps."""


class EventValues:
    def __init__(self, event: Event, study: Study, constants: "Constants") -> None:
        self.event, name = event, event.name
        self.encounter_codings = _encounter_codings(event)
        """What an Encounter has if it is this event, by key."""
        self.is_stay = _can_be_a_stay(event, self.encounter_codings, study.mapping.stays)
        usual_class = next(iter(study.mapping.stays.inpatient_classes), "")
        self.encounter_class = self.encounter_codings.get("classes", (None, usual_class))[1]
        unnamed = self.encounter_class if event.resource == "Encounter" else name
        self.codings = _codings(event, study, constants.words(name, "code")) or [(None, unnamed)]
        hours = _HOURS.get(event.resource, 96 if self.is_stay else 4)
        self._hours = Scale(hours, 0.6, constants.numbers(name, "hours"), (0.1, 1e5))
        self._words = [] if event.measured and event.measured.unit else list(event.values)
        if not self._words and study.typed().values.get(name) == "text":
            self._words = [*constants.words(name), "other"]
        is_number = event.has_value and not self._words
        self.scale = _scale_of(event, constants.numbers(name)) if is_number else None
        self._chance = _chance_of(event, study)
        self._most = min(int(max([2, *constants.numbers(name, "count")])) + 1, _MOST_COUNTED)

    def draw(self, random: np.random.Generator, size: int) -> dict[str, Any]:
        """For so many patients: the event's `count`, `hours` and `coding`, and its `value` now and `earlier`."""
        weights = np.arange(1, self._most + 1) ** -1.5
        counts = 1 + random.choice(self._most, size, p=weights / weights.sum())
        value, changed = self._values(random, size), self._values(random, size)
        return {
            "count": counts * (random.random(size) < self._chance),
            "hours": self._hours.draw(random, size) * self.event.lasts,
            "coding": random.integers(len(self.codings), size=size),
            "value": value,
            "earlier": np.where(random.random(size) < _CHANGED_SHARE, changed, value),
        }

    def redraw(self, random: np.random.Generator, usual: "pd.Series[Any]", widths: Numbers) -> dict[str, Any]:
        """For a later time, at which each patient's `usual` value has moved by about so many standard deviations."""
        size = len(usual)
        drawn = self.draw(random, size) | {"earlier": usual.to_numpy()}
        drawn["count"] = random.integers(self._most + 1, size=size)
        drawn["hours"] = self._hours.moved(drawn["hours"], random.normal(0, widths)) * self.event.lasts
        if self.scale:  # nothing can be a multiple of zero
            start = np.where(usual == 0, self.scale.middle, usual)
            drawn["value"] = self.scale.moved(start, random.normal(0, widths))
        return drawn

    def as_read(self, values: "pd.Series[Any]", codings: "pd.Series[int]") -> dict[str, Any]:
        """What an expression reads as `value`, through the site's own words for it, and as `code`."""
        value = values.map(self.event.values) if self._words and self.event.values else values
        return {"value": value, "code": np.array([code for _, code in self.codings])[codings]}

    def _values(self, random: np.random.Generator, size: int) -> NDArray[Any]:
        if self._words:
            return draw_words(self._words, random, size)
        return self.scale.draw(random, size) if self.scale else np.full(size, np.nan)


def draw_words(words: list[str], random: np.random.Generator, size: int) -> NDArray[Any]:
    """The first, such as "alert", is the usual one."""
    weights = np.array([2 * len(words)] + [1] * (len(words) - 1))
    return random.choice(words, size, p=weights / weights.sum())


def _chance_of(event: Event, study: Study) -> float:
    """That a patient has the event at all. Nearly everyone has a result whose value the study reads.

    Where an input reads several events, the first is the usual one.
    """
    cohort = study.cohort
    inputs = (taken for taken in cohort.inputs.values() if taken.event)
    read = {taken.event[0] for taken in inputs if taken.needs_value or taken.where}
    behind_derived = (event.derived_from for event in cohort.with_sources(read) + cohort.stages["outcome"])
    read.update(*behind_derived)
    if event.is_required or (event.has_value and event.name in read and not event.lasts):
        return 0.99
    if event.resource == "Condition":
        return min(0.25, 1.5 / len(study.diagnoses))
    return {"Encounter": 0.4, "Patient": 0}.get(event.resource, 0.15)


def exact_codings(codes: CodeSet) -> list[Coding]:
    """Each exact code once, in a system that is a web address where it has one."""
    ranked = sorted(codes.exact, key=lambda pair: (pair[1], str(pair[0])[:4] != "http", str(pair[0])))
    return [next(codings) for _, codings in groupby(ranked, lambda pair: pair[1])]


def _codings(event: Event, study: Study, named: list[str]) -> list[Coding]:
    """A prefix is written as a code, in the site's first system. `named` are the codes that expressions mention."""
    codings, conditions = exact_codings(event.codes), study.mapping.conditions
    families = (conditions.icd10_systems, conditions.icd9_systems, study.mapping.medications.atc_systems)
    for systems in (*families, SYSTEMS["icd10pcs"], SYSTEMS["ops"]):
        system = next(iter(systems), "")
        codes = sorted(prefix for prefix_system, prefix in event.codes.prefixes if prefix_system == system)
        if event.resource == "Condition":
            codes = [f"{code[:3]}.{code[3:]}".rstrip(".") for code in codes]
        codings += [(system, code) for code in (*codes, *named) if event.codes.matches(system, code)]
    if not codings and event.resource == "RiskAssessment":
        return [(None, code) for code in named]
    return codings or [(None, name.strip()) for name in event.names]


def _encounter_codings(event: Event) -> dict[str, Coding]:
    if event.selection is None:
        return {}
    codings = {key: exact_codings(codes)[0] for key, codes in event.selection.codes.items()}
    if services := event.selection.facts.service:
        service = max(services, key=lambda name: name in STANDARD_SERVICES)
        return STANDARD_SERVICES.get(service, {"service_types": (None, service)}) | codings
    return codings


def _can_be_a_stay(event: Event, codings: dict[str, Coding], stays: StayMapping) -> bool:
    if event.selection and event.selection.facts.inpatient is not None:
        return event.selection.facts.inpatient
    of_stays = {"classes": stays.inpatient_classes, "identifier_systems": stays.inpatient_identifier_systems}
    is_like_one = all(codings[key][1] in codes for key, codes in of_stays.items() if key in codings)
    return event.resource == "Encounter" and is_like_one


def stay_facts(wanted: Collection[Event], others: Collection[Event] = ()) -> dict[str, str]:
    """How a stay begins and ends so that it is the `wanted` events and, as far as that allows, no other."""
    facts = {}
    for fact, codes in STAY_CODES.items():
        fitting, selected = (
            [value for event in events if event.selection for value in getattr(event.selection.facts, fact)]
            for events in (wanted, others)
        )
        if fitting or selected:
            fitting = fitting or [value for value in codes if value not in selected]
            facts[fact] = next((value for value in fitting if value in codes), UNKNOWN)
    return facts


class Scale(NamedTuple):
    """A bell curve, of the logarithm if its middle is positive."""

    middle: float
    spread: float
    constants: Sequence[float] = ()
    """What the study compares the value with. A few values lie on or near each, so that every branch is taken."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    is_whole: bool = False

    def draw(self, random: np.random.Generator, size: int) -> Numbers:
        centres, deviations = np.full(size, float(self.middle)), random.normal(size=size)
        if self.constants:
            is_near = random.random(size) < _NEAR_A_CONSTANT
            centres[is_near] = random.choice(self.constants, is_near.sum())
            deviations[is_near & (random.random(size) < 0.1)] = 0
        values = self.moved(centres, deviations)
        if self.limits[0] == 0 and 0 in self.constants:  # most patients have no flow of oxygen, say
            values[random.random(size) < 0.75] = 0
        return values

    def moved(self, values: Numbers, deviations: Numbers) -> Numbers:
        steps = self.spread * deviations
        values = values * np.exp(steps) if self.middle > 0 else values + steps
        return np.clip(np.round(values) if self.is_whole else values, *self.limits)

    def measured(self, value: float, deviations: float) -> float:
        """One value, moved and then written to three digits, as a laboratory would give it."""
        step = self.spread * deviations
        value = value * math.exp(step) if self.middle > 0 else value + step
        low, high = self.limits
        return min(max(float(round(value) if self.is_whole else f"{value:.3g}"), low), high)


def _scale_of(event: Event, constants: Sequence[float]) -> Scale:
    """From the table of usual values; failing that from the study's constants; failing that from `possible`."""
    if event.measured is None:  # a probability
        return Scale(0.05, 1.1, constants, (0.001, 0.999))
    unit, possible = event.measured.unit, event.measured.possible
    low, high = limits = possible or (-math.inf, 100 if unit == "%" else math.inf)
    constants = [constant for constant in constants if low <= constant <= high]
    are_whole = all(float(number).is_integer() for number in (*limits, *constants))
    is_whole = (not unit or unit[0] in "1{") and are_whole and 1 < high - low <= 50
    matching = (usual for usual in _USUAL if any(event.codes.matches(LOINC, code) for code in usual["codes"]))
    for usual in matching:
        for given_unit, middle in usual["median"].items():
            if (factor := event.measured.factor(given_unit)) and low <= middle * factor <= high:
                return Scale(middle * factor, usual["spread"], constants, limits, is_whole)
    if min(constants, default=0) < 0 or (possible and low < 0):
        width = max(constants) - min(constants) if len(constants) > 1 else (high - low) / 4 if possible else 4
        return Scale(0, width / 2, constants, limits, is_whole)
    positive, floor = [constant for constant in constants if constant > 0], low if low > 0 else high / 500
    middle = median(positive) if positive else math.sqrt(floor * high) if possible else 10
    if len(positive) > 1:
        spread = math.log(positive[-1] / positive[0]) / 3
    else:
        spread = min(math.log(high / floor) / 10, 0.6) if possible and high > floor else 0.4
    return Scale(middle, spread, constants, limits, is_whole)


_KEEP_THE_SCALE = ("least", "greatest", "round", "floor", "ceil", "trunc", "lower", "upper", "trim", "nullif")
_COMPARE = ("least", "greatest", "~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with")


class Constants:
    """What a study's expressions compare each event or input with: its `value`, `hours`, `code` or `count`."""

    def __init__(self, study: Study) -> None:
        cohort = study.cohort
        self._inputs = {name.lower(): taken for name, taken in cohort.inputs.items()}
        self._constants = defaultdict[tuple[str, str], list[float | str]](list)
        self.names = set[str]()
        """Every name that some expression or model reads."""
        self._read(cohort.index.where, cohort.index.event)
        for model in study.model.by_key.values():
            self._read(model.score)
            self._read(model.risk)
            self.names.update(model.inputs)
        for criterion in cohort.criteria.values():
            self._read(criterion.keep)
        for taken in cohort.inputs.values():
            self._read(taken.formula or taken.where, taken.event)
        for endings in cohort.endings.values():
            for ending in endings:
                self._read(ending.where, [ending.event])

    def numbers(self, name: str, aspect: str = "value") -> list[float]:
        return sorted({constant for constant in self._constants[name, aspect] if isinstance(constant, float)})

    def words(self, name: str, aspect: str = "value") -> list[str]:
        """In the order in which the study names them."""
        return [word for word in dict.fromkeys(self._constants[name, aspect]) if isinstance(word, str)]

    def _read(self, expression: str | None, events: Sequence[str] = ()) -> None:
        for node in nodes_of(_tree(expression)) if expression else ():
            self.names.update(_subjects(node))
            is_comparison = node["class"] in ("COMPARISON", "BETWEEN") or node["type"].startswith("COMPARE_")
            if is_comparison or node.get("function_name") in _COMPARE:
                sides = list(children_of(node))
                constants = [constant for constant in map(_constant, sides) if constant is not None]
                for name in (name for side in sides for name in _subjects(side)):
                    for key in self._behind(name, events):
                        self._constants[key] += constants

    def _behind(self, name: str, events: Sequence[str]) -> list[tuple[str, str]]:
        """The events, each with its aspect, that a name in an expression stands for."""
        taken = self._inputs.get(name)
        if events and name in ("value", "hours", "code"):
            return [(event, name) for event in events]
        if taken is None:
            return [(name, "value")]
        if taken.formula:
            return [key for subject in _subjects(_tree(taken.formula)) for key in self._behind(subject, ())]
        aspect = taken.of if taken.needs_value else "count"
        return [(event, aspect) for event in taken.event if taken.take != "sd"]


@cache
def _tree(expression: str) -> Any:
    with connect() as database:
        written = database.execute("SELECT json_serialize_sql(?)", [f"SELECT {expression}"]).fetchall()[0][0]
    return json.loads(written)["statements"][0]["node"]["select_list"][0]


def _subjects(node: Any) -> list[str]:
    """The names whose own value this is, perhaps rounded or bounded."""
    if node["class"] == "COLUMN_REF":
        return [node["column_names"][-1].lower()]
    if node.get("function_name") in _KEEP_THE_SCALE or node["type"] in ("OPERATOR_COALESCE", "OPERATOR_CAST"):
        return [name for child in children_of(node) for name in _subjects(child)]
    return []


def _constant(node: Any) -> float | str | None:
    if node.get("function_name") == "-" and len(children := [*children_of(node)]) == 1:
        return -number if isinstance(number := _constant(children[0]), float) else None
    if node["class"] != "CONSTANT":
        return None
    kind, text = node["literal"]["kind"], str(node["literal"].get("text", ""))
    if kind == "STRING":
        return text.replace("%", "") or None
    return float(text) if kind in ("INTEGER", "NUMERIC") else None
