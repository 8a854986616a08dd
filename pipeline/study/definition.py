"""The parts of a cohort's definition: events, the index, inputs, criteria and the outcome."""

import re
from datetime import timedelta
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from pipeline.study.analytes import Range
from pipeline.study.code_lists import CodeLists
from pipeline.study.codes import Code, IcdPrefixes, Words
from pipeline.study.section import Name, OneOrList, Section, Text
from pipeline.study.stays import EncounterFacts, EncounterKeys, EncounterSelectors
from pipeline.study.task import Task

# Lengths of time, and the ends of windows.

ANCHORS = ("admission", "discharge", "index")
_HOURS = {"min": 1 / 60, "h": 1, "d": 24, "w": 168, "y": 8766}
_LENGTH = rf"(\d{{1,7}}(?:\.\d+)?)\s*({'|'.join(_HOURS)})"
_OFFSET = re.compile(rf"({'|'.join(ANCHORS)})?\s*(?:([-+]?)\s*{_LENGTH})?")
_MOST_YEARS = 200


class Offset(NamedTuple):
    anchor: str | None
    """None stands for the moment of prediction."""
    shift: timedelta


def offset(text: str) -> Offset:
    form = _OFFSET.fullmatch(text.strip().lower().replace("−", "-"))
    if not form or not (form[1] or form[3]) or (form[1] and form[3] and not form[2]):
        raise ValueError(
            f"write an offset such as -72h, or an anchor such as admission-180d. Units: {', '.join(_HOURS)}. "
            f"Anchors: {', '.join(ANCHORS)}"
        )
    hours = float(form[3] or 0) * _HOURS[form[4] or "h"]
    if hours > _MOST_YEARS * _HOURS["y"]:
        raise ValueError(f"that is over {_MOST_YEARS} years, the limit")
    return Offset(form[1], timedelta(hours=-hours if form[2] == "-" else hours))


def length(text: str) -> timedelta:
    if not re.fullmatch(_LENGTH, text.strip().lower()):
        raise ValueError(f"write a number and one of the units {', '.join(_HOURS)}")
    return offset(text).shift


def in_words(text: str) -> str:
    number, unit = re.findall(_LENGTH, text.lower())[0]
    name = {"min": "minute", "h": "hour", "d": "day", "w": "week", "y": "year"}[unit]
    return f"1 {name}" if number == "1" else f"{number} {name}s"


def _checked_length(text: str) -> str:
    length(text)
    return text


def _checked_offset(text: str) -> str:
    offset(text)
    return text


Length = Annotated[str, AfterValidator(_checked_length)]
Bound = Annotated[str, AfterValidator(_checked_offset)]


def hours(number: float) -> str:
    """As a length."""
    return f"{number:.10f}".rstrip("0").rstrip(".") + "h"


# The tables of a definition.

EventResource = Literal[
    "Observation",
    "Condition",
    "DiagnosticReport",
    "Encounter",
    "Immunization",
    "Procedure",
    "MedicationAdministration",
    "MedicationRequest",
    "MedicationStatement",
    "RiskAssessment",
    "ServiceRequest",
]
Take = Literal["first", "last", "min", "max", "mean", "median", "sd", "sum", "count", "days", "any"]
AtcPrefix = Annotated[str, StringConstraints(pattern=r"^[A-Za-z](\d\d([A-Za-z]{1,2}(\d\d)?)?)?$")]

_SHORTEST_REPEAT = timedelta(minutes=15)
_BY_CODE = ("codes", "lists", "names", "exclude_names")
_KEYS_OF = {
    "Observation": (*_BY_CODE, "unit", "possible"),
    "Condition": (*_BY_CODE, "icd10", "icd9", "whole_systems", "main", "by_stay"),
    "Encounter": (*EncounterFacts.model_fields, *EncounterSelectors.model_fields),
    "Procedure": (*_BY_CODE, "whole_systems"),
    "Medication": (*_BY_CODE, "atc", "exclude_routes", "unit", "possible"),
    "RiskAssessment": ("codes", "horizon"),
}


class Index(Section):
    event: OneOrList[Name] = Field(min_length=1, examples=["admission"])
    where: Text | None = Field(None, examples=["value > 2"])
    take: Literal["first", "last", "every", "first_eligible"] = Field(examples=["every"])
    at: Literal["happened", "known"] = "happened"
    after: Length = "0h"
    min_gap: Length | None = Field(None, examples=["7d"])
    repeat: Length | None = Field(None, examples=["6h"])
    max_moments: int | None = Field(None, ge=1, examples=[12])
    """The most that one index event gives by `repeat`."""

    @model_validator(mode="after")
    def _repeat_is_long_enough(self) -> Self:
        if self.repeat and length(self.repeat) < _SHORTEST_REPEAT:
            raise ValueError("repeat must be 15min or longer")
        if self.max_moments and not self.repeat:
            raise ValueError('max_moments limits a repeat. Add one, as in repeat = "6h", or remove it')
        return self


class Input(Section):
    """The events in a window, reduced to one value; or a formula over earlier inputs."""

    title: Text | None = Field(None, examples=["Last haemoglobin"])
    event: OneOrList[Name] = Field((), examples=["haemoglobin"])
    take: Take | None = Field(None, examples=["last"])
    of: Literal["value", "hours", "hours_since"] = "value"
    start: Bound | None = Field(None, alias="from", examples=["admission-180d"])
    to: Bound | None = Field(None, examples=["admission"])
    before: Bound | None = Field(None, examples=["admission"])
    where: Text | None = Field(None, examples=["value < 100"])
    active: bool = False
    hindsight: bool = False
    delay: Length = "0h"
    """The input sees only what was known this long before the moment."""
    formula: Text | None = Field(None, examples=["weight / height ^ 2"])

    @property
    def end(self) -> str:
        return self.to or self.before or "0h"

    @property
    def needs_value(self) -> bool:
        return self.take not in ("count", "days", "any")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.formula:
            if self.model_fields_set - {"formula", "title"}:
                raise ValueError("a formula takes no event, window or other key but title")
            return self
        if not (self.event and self.take):
            raise ValueError("an input needs an event and what to take of it, or else a formula")
        if self.hindsight and length(self.delay):
            raise ValueError("hindsight sees everything, so it takes no delay. Keep one of the two")
        if self.to and self.before:
            raise ValueError("to and before each end the window. Keep one of the two")
        if "of" in self.model_fields_set and not self.needs_value:
            raise ValueError(f'take = "{self.take}" reads no value, so it takes no `of`')
        start, end = self.start and offset(self.start), offset(self.end)
        is_reversed = start and start.anchor == end.anchor and start.shift > end.shift
        if is_reversed or (self.before and start == end):
            raise ValueError('the window is empty. Time before the moment is negative, as in from = "-72h"')
        return self


class SampleInput(Input):
    @model_validator(mode="after")
    def _ends_by_the_moment(self) -> Self:
        end = offset(self.end)
        if end.anchor in (None, "discharge") and end.shift > timedelta(0) and not self.hindsight:
            raise ValueError(
                "the window ends after the moment, which an input cannot see without hindsight = true"
            )
        return self


class EventDefinition(EncounterKeys):
    """Resources of one type, selected by their codes; or with `at`, an event that is derived from others."""

    resource: EventResource | None = Field(None, examples=["Observation"])
    title: Text | None = Field(None, examples=["Haemoglobin"])
    codes: tuple[Code, ...] = Field((), examples=[["718-7"]])
    lists: CodeLists = Field((), examples=[["codes/diabetes.json"]])
    names: tuple[Words, ...] = Field((), examples=[["apixaban"]])
    exclude_names: tuple[Words, ...] = Field((), examples=[["eye drops"]])
    exclude_routes: tuple[Words, ...] = Field((), examples=[["ophthalmic"]])
    icd10: IcdPrefixes = Field((), examples=[["I50"]])
    icd9: IcdPrefixes = Field((), examples=[["428"]])
    whole_systems: bool = False
    """Any code in the systems of its own selects it. Of a Condition, that shows that a stay has been coded."""
    main: Literal[True, "if ranked"] | None = Field(None, examples=[True])
    """Only a stay's main diagnosis counts. Where a stay has none, that is not known; with "if ranked", any counts."""
    by_stay: bool = False
    """A diagnosis is dated by the stay in which it is coded, whatever its onset."""
    atc: tuple[AtcPrefix, ...] = Field((), examples=[["B01AB"]])
    unit: Text | None = Field(None, examples=["g/dL"])
    possible: Range | None = Field(None, examples=[[2, 25]])
    horizon: Length | None = Field(None, examples=["180d"])
    """Chooses among the predictions of a RiskAssessment. By default it is the outcome's."""
    required: bool = False
    """The run stops when none of the latest samples has it, as after a change of code."""
    at: OneOrList[Name] = Field((), examples=["creatinine"])
    """Each of these events is a candidate for a derived one."""
    inputs: dict[Name, Input] = Field({}, examples=[{"lowest": {"event": "creatinine", "take": "min"}}])
    where: Text | None = Field(None, examples=["value - lowest >= 0.3"])
    value: Text | None = Field(None, examples=["value / lowest"])

    @property
    def own_keys(self) -> tuple[str, ...]:
        """Those that apply to its type of resource, or to a derived event."""
        if self.resource is None:
            return ("at", "inputs", "where", "value")
        return next((keys for type, keys in _KEYS_OF.items() if self.resource.startswith(type)), _BY_CODE)

    @model_validator(mode="after")
    def _keys_fit_the_resource(self) -> Self:
        if not (self.resource or self.at):
            raise ValueError(
                'an event needs a resource, as in resource = "Observation", or the events that it is derived '
                'from, as in at = "creatinine"'
            )
        if odd := sorted(self.model_fields_set - {"resource", "title", "required", *self.own_keys}):
            raise ValueError(
                f"{odd[0]} does not apply to {self.resource or 'a derived event'}, which takes "
                f"{', '.join(self.own_keys)}"
            )
        return self


class Criterion(Section):
    title: Text = Field(examples=["Aged 18 or more"])
    keep: Text = Field(examples=["age >= 18"])


class Selected(Section):
    """An event, narrowed by a condition of its own."""

    event: Name = Field(examples=["platelets"])
    where: Text | None = Field(None, examples=["value < 100"])


def _selections(written: object) -> object:
    listed = written if isinstance(written, list | tuple) else [written]
    return [{"event": entry} if isinstance(entry, str) else entry for entry in listed]


Selections = Annotated[tuple[Selected, ...], BeforeValidator(_selections)]


class Outcome(Section):
    name: Name = Field(examples=["readmitted"])
    title: Text | None = Field(None, examples=["urgent readmission"])
    """What the report calls it, as it would stand in a sentence."""
    events: Selections = Field(min_length=1, examples=[["admission", "death"]])
    where: Text | dict[Name, Text] | None = Field(None, examples=["value < 100"])
    """For all of the events, or by event."""
    within: Length = Field(examples=["30d"])
    competing: Selections = Field((), examples=[["transplant"]])
    censor: Selections = Field((), examples=[["anticoagulant"]])
    follow_up: Literal["stay", "last_contact", "data_end"] = Field(examples=["data_end"])
    undated: Literal["counts", "ignored"] | None = Field(None, examples=["ignored"])
    """What a diagnosis with no onset means in the stay that spans the moment."""

    @property
    def selected(self) -> dict[str, list[Selected]]:
        """By how they end a sample. Death competes, unless it is named."""
        events = []
        for one in self.events:
            shared = self.where.get(one.event) if isinstance(self.where, dict) else self.where
            both = f"({one.where}\n) AND ({shared}\n)" if one.where and shared else one.where or shared
            events.append(Selected(event=one.event, where=both))
        is_named = any(one.event == "death" for one in (*self.events, *self.competing, *self.censor))
        competing = [*self.competing] if is_named else [*self.competing, Selected(event="death")]
        return {"event": events, "competing": competing, "censored": [*self.censor]}

    @property
    def task(self) -> Task:
        title, in_stay = self.title or self.name.replace("_", " "), self.follow_up == "stay"
        return Task.of_outcome(
            self.name,
            title,
            f"{title}{' in hospital' if in_stay else ''} within {in_words(self.within)}",
            horizon=length(self.within),
            ends_at_discharge=in_stay,
            may_be_censored=not in_stay or bool(self.censor),
        )

    @property
    def counts_later_deaths(self) -> bool:
        endings = (*self.events, *self.competing)
        return self.follow_up != "stay" and any(one.event == "death" for one in endings)

    @model_validator(mode="after")
    def _has_a_horizon(self) -> Self:
        if not length(self.within):
            raise ValueError("within must be longer than nothing")
        return self
