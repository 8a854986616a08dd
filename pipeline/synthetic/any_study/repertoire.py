"""What one of a study's events can look like: its codes, its values and how long it lasts."""

import json
import math
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import NormalDist, median
from typing import Any

from pipeline.study.codes import CodeSet
from pipeline.study.events import Event
from pipeline.study.expressions import children_of, connect, nodes_of, parse
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic.any_study.chart import HOUR, Fact, Token, Traits
from pipeline.synthetic.resources import LOINC

_STEPS = (-3, -2, -1.3, -0.6, 0, 0.6, 1.3, 2, 3, 4)
_RARE = 0.008
"""The least weight of a band, so that every branch of an expression is taken by someone."""


class Scale:
    """A bell curve, of the logarithm if the middle is positive, cut into bands at the study's own constants."""

    def __init__(
        self,
        middle: float,
        spread: float,
        marks: Sequence[float] = (),
        limits: tuple[float, float] = (-math.inf, math.inf),
        is_whole: bool = False,
    ) -> None:
        self.middle, self._spread, self._limits, self._is_whole = middle, spread, limits, is_whole
        self._is_log, self._marks = middle > 0, marks
        beyond = [self.moved(each, step) for each in marks for step in (-0.7, 0.7)]
        edges = [*(self.moved(middle, step) for step in _STEPS), *marks]
        edges += [min(beyond), max(beyond)] if beyond else []
        inside = sorted({self._inside(each) for each in edges})
        self._bands = list(pairwise(inside)) or [(inside[0], inside[0])]
        self._weights = [max(self._below(high) - self._below(low), _RARE) for low, high in self._bands]
        if limits[0] == 0 and 0 in marks:  # as for a flow of oxygen, of which most patients have none
            self._bands.append((0, 0))
            self._weights.append(3)

    def level(self, traits: Traits, name: str) -> float:
        """A value in the patient's own band. Some lie exactly on a constant, as `=` and `>=` need."""
        low, high = self._bands[traits.pick(name, self._weights)]
        is_exact = low in self._marks and traits.random.random() < 0.1
        return low if is_exact else self.written(traits.random.uniform(low, high))

    def moved(self, value: float, deviations: float) -> float:
        step = self._spread * deviations
        return value * math.exp(step) if self._is_log else value + step

    def written(self, value: float) -> float:
        """To three digits, as a laboratory would give it."""
        return self._inside(float(round(value) if self._is_whole else f"{value:.3g}"))

    @property
    def range(self) -> list[float]:
        """Values from all over the scale and far beyond its usual end, in ascending order."""
        far = [self.moved(self.middle, step) for step in (-8, -5, 5, 6, 8)]
        inner = (each for low, high in self._bands for each in (low, (low + high) / 2, high))
        return sorted({self.written(each) for each in (*far, *inner)})

    def _inside(self, value: float) -> float:
        return min(max(value, self._limits[0]), self._limits[1])

    def _below(self, value: float) -> float:
        if not self._is_log:
            return NormalDist(self.middle, self._spread).cdf(value)
        return NormalDist(0, self._spread).cdf(math.log(value / self.middle)) if value > 0 else 0


def scale_of(event: Event, marks: Sequence[float]) -> Scale:
    """From the table of usual values; failing that from the study's constants; failing that from `possible`."""
    if event.measured is None:  # a probability
        return Scale(0.05, 1.1, marks, (0.001, 0.999))
    unit, possible = event.measured.unit, event.measured.possible
    low, high = possible or (-math.inf, 100 if unit == "%" else math.inf)
    marks, is_bare = [each for each in marks if low <= each <= high], not unit or unit[0] in "1{"
    is_whole = (
        is_bare and 1 < high - low <= 50 and all(float(each).is_integer() for each in (low, high, *marks))
    )
    if (usual := _usual(event)) and low <= usual[0] <= high:
        return Scale(*usual, marks, (low, high), is_whole)
    if min(marks, default=0) < 0 or (possible and low < 0):
        width = max(marks) - min(marks) if len(marks) > 1 else (high - low) / 4 if possible else 4
        return Scale(0, width / 2, marks, (low, high), is_whole)
    positive = [each for each in marks if each > 0]
    floor = low if low > 0 else high / 500
    middle = median(positive) if positive else math.sqrt(floor * high) if possible else 10
    spread = math.log(positive[-1] / positive[0]) / 3 if len(positive) > 1 else 0
    spread = spread or (min(math.log(high / floor) / 10, 0.6) if possible and high > floor else 0.4)
    return Scale(middle, spread, marks, (low, high), is_whole)


def _usual(event: Event) -> tuple[float, float] | None:
    assert event.measured
    for each in _table():
        if any(event.codes.matches(LOINC, code) for code in each["codes"]):
            for unit, middle in each["median"].items():
                if factor := event.measured.factor(unit):
                    return middle * factor, each["spread"]
    return None


@cache
def _table() -> Any:
    return tomllib.loads(Path(__file__).with_name("usual.toml").read_text(encoding="utf-8"))["measurements"]


# The constants that a study's expressions compare each value with. Synthetic values fall on both sides.

Constant = float | str
_KEEP_THE_SCALE = ("least", "greatest", "round", "floor", "ceil", "trunc", "lower", "upper", "trim", "nullif")
_COMPARE = ("least", "greatest", "~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with")


class Landmarks:
    """By owner, which is an event or an input, and by aspect: `value`, `hours`, `code` or `count`."""

    def __init__(self, study: PredictionStudy) -> None:
        own = study.definition
        self._inputs = {name.lower(): each for name, each in own.inputs.items()}
        self._found: dict[tuple[str, str], list[Constant]] = defaultdict(list)
        self.names = set[str]()
        """Every name that some expression reads."""
        self._read(own.index.where, own.index.event)
        for model in study.model.by_key.values():
            self._read(model.score)
            self._read(model.risk)
            self.names.update(model.inputs)
        for criterion in own.criteria.values():
            self._read(criterion.keep)
        for each in own.inputs.values():
            self._read(each.formula or each.where, each.event)
        for one in (one for selected in own.outcome.selected.values() for one in selected):
            self._read(one.where, [one.event])

    def numbers(self, owner: str, aspect: str = "value") -> list[float]:
        return sorted({each for each in self._found[owner, aspect] if isinstance(each, float)})

    def words(self, owner: str, aspect: str = "value") -> list[str]:
        """In the order in which the study names them."""
        return list(dict.fromkeys(each for each in self._found[owner, aspect] if isinstance(each, str)))

    def _read(self, text: str | None, events: Sequence[str] = ()) -> None:
        for node in nodes_of(_tree(text)) if text else ():
            self.names.update(_subjects(node))
            is_comparison = node["class"] in ("COMPARISON", "BETWEEN") or node["type"].startswith("COMPARE_")
            if is_comparison or node.get("function_name") in _COMPARE:
                sides = list(children_of(node))
                constants = [each for each in map(_constant, sides) if each is not None]
                for name in (name for side in sides for name in _subjects(side)):
                    for key in self._owners(name, events):
                        self._found[key] += constants

    def _owners(self, name: str, events: Sequence[str]) -> list[tuple[str, str]]:
        taken = self._inputs.get(name)
        if taken is None:
            is_of_event = name in ("value", "hours", "code")
            return [(each, name) for each in events] if is_of_event else [(name, "value")]
        if taken.formula:
            return [key for each in _subjects(_tree(taken.formula)) for key in self._owners(each, ())]
        aspect = taken.of if taken.needs_value else "count"
        return [(each, aspect) for each in taken.event if taken.take != "sd"]


def unread_by_criteria(study: PredictionStudy) -> set[str]:
    """Of the events, `age` and `sex`: those that have no bearing on who is included."""
    own = study.definition
    names = {name for each in own.criteria.values() for name in parse(each.keep).names}
    events = {*own.index.event}
    for name, each in reversed(own.inputs.items()):
        if name.lower() in names:
            names.update(parse(text).names if (text := each.formula or each.where) else ())
            events.update(each.event)
    events = {event.name for event in study.cohort.with_sources(events)}
    return ({*study.cohort.events} - events) | ({"age", "sex"} - names)


def _tree(text: str) -> Any:
    with connect() as database:
        written = database.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"]).fetchall()[0][0]
    return json.loads(written)["statements"][0]["node"]["select_list"][0]


def _subjects(node: Any) -> list[str]:
    """The names whose own value this is, perhaps rounded or bounded."""
    if node["class"] == "COLUMN_REF":
        return [node["column_names"][-1].lower()]
    if node.get("function_name") in _KEEP_THE_SCALE or node["type"] in ("OPERATOR_COALESCE", "OPERATOR_CAST"):
        return [name for each in children_of(node) for name in _subjects(each)]
    return []


def _constant(node: Any) -> Constant | None:
    if node.get("function_name") == "-" and len(inner := [*children_of(node)]) == 1:
        return -own if isinstance(own := _constant(inner[0]), float) else None
    if node["class"] != "CONSTANT":
        return None
    text = str(node["literal"].get("text", ""))
    if node["literal"]["kind"] == "STRING":
        return text.replace("%", "") or None
    try:
        return float(text)
    except ValueError:  # true, false or null
        return None


_HOURS = {"Procedure": 2, "MedicationAdministration": 1, "MedicationRequest": 720, "MedicationStatement": 720}
_NOISE = 0.25
"""How much one patient's results vary, as a share of how much patients do."""


class Repertoire:
    def __init__(self, event: Event, study: PredictionStudy, landmarks: Landmarks) -> None:
        self.event, name = event, event.name
        self.codes = _codes(event, study, landmarks.words(name, "code"))
        self.is_stay = _is_stay(event, study)
        """An inpatient stay can be this event."""
        classes = [code for _, code in tokens(event.selectors.get("classes", CodeSet()))]
        self.encounter_class = next(iter([*classes, *study.mapping.stays.inpatient_classes]), None)
        usual = _HOURS.get(event.resource, 96 if self.is_stay else 4)
        self.hours = Scale(usual, 0.6, landmarks.numbers(name, "hours"), (0.1, 1e5))
        self.words = list(event.values) if not (event.measured and event.measured.unit) else []
        if not self.words and study.typed().values.get(name) == "text":
            self.words = [*landmarks.words(name), "other"]
        is_number = event.has_value and not self.words
        self.scale = scale_of(event, landmarks.numbers(name)) if is_number else None

    def fact(self, traits: Traits, start: int, phase: str = "") -> Fact:
        """A patient's values are alike within one `phase`."""
        name, value = self.event.name, None
        code = self.codes[traits.pick(f"{name}: code", [1] * len(self.codes))] if self.codes else None
        end = start + round(self.hours.level(traits, f"{name}: hours") * HOUR) * self.event.lasts
        if self.words:
            weights = [2 * len(self.words), *[1] * (len(self.words) - 1)]
            return Fact(name, start, end, self.words[traits.pick(f"{name}: {phase}value", weights)], code)
        if self.scale:
            value = self.scale.level(traits, f"{name}: {phase}value")
            if traits.random.random() < 0.7:
                value = self.scale.written(self.scale.moved(value, traits.random.gauss(0, _NOISE)))
        return Fact(name, start, end, value, code)

    def as_read(self, value: float | str | None) -> float | str | None:
        """What the study makes of a value, through the site's own words for it."""
        return self.event.values.get(value, value) if isinstance(value, str) else value


def tokens(codes: CodeSet) -> list[Token]:
    """Each exact code once, in a system that is a web address where it has one."""
    ordered = sorted(
        codes.exact, key=lambda each: (each[1], not str(each[0]).startswith("http"), str(each[0]))
    )
    return [(system, code) for code, system in {code: system for system, code in reversed(ordered)}.items()][
        ::-1
    ]


def _codes(event: Event, study: PredictionStudy, named: list[str]) -> list[Token]:
    own, mapping = study.definition.events.get(event.name), study.mapping
    systems = (
        mapping.conditions.icd10_systems,
        mapping.conditions.icd9_systems,
        mapping.medications.atc_systems,
    )
    found = tokens(event.codes)
    for prefixes, known in zip((own.icd10, own.icd9, own.atc), systems, strict=True) if own else ():
        system = next(iter(known), "")
        found += [
            (system, code) for code in (*prefixes, *named) if prefixes and event.codes.matches(system, code)
        ]
    return found or [(None, code) for code in named if event.resource == "RiskAssessment"]


def _is_stay(event: Event, study: PredictionStudy) -> bool:
    stays, selectors = study.mapping.stays, event.selectors
    wanted = {"classes": stays.inpatient_classes, "identifier_systems": stays.inpatient_identifier_systems}
    return event.resource == "Encounter" and all(
        not {code for _, code in selectors[key].exact}.isdisjoint(own)
        for key, own in wanted.items()
        if key in selectors
    )
