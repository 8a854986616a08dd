"""A prediction study as a whole."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pipeline.study.base import Definition, Study, with_default
from pipeline.study.checking import ALWAYS, Types, input_types, read_as_text
from pipeline.study.codes import CodeSet, LabelCodes
from pipeline.study.cohort import CohortDefinition, Filter, Target
from pipeline.study.definition import Criterion, EventDefinition, Index, Input, Outcome
from pipeline.study.events import ADMISSION, BUILT_IN, DEATH, Event, event_of
from pipeline.study.expressions import parse
from pipeline.study.in_words import described, period
from pipeline.study.section import Name, require_known
from pipeline.study.times import in_words, length

COLUMNS = (
    *("patient_id", "encounter_id", "at", "index_at", "first_at", "admitted_at", "discharged_at"),
    *("excluded_at", "reason", "ended_by", "days", "outcome", "score", "value", "hours", "code"),
    *("ended_at", "lasts_until", "step", "confident_call", "overall_call", "out_of_distribution_inputs"),
    *("refusal", "is_out_of_distribution", "samples", "born_at", "followed_until", "maybe_dead_at"),
)
"""Names that no input can have."""
_UNUSED = (
    *("definition.analytes", "definition.ratios", "definition.adult_age"),
    *("mapping.labels", "model.cutoffs", "model.call_order"),
)
_OWN_CRITERIA = {
    "left_out": Filter("patients on the site's list to leave out"),
    "study_period": Filter("outside the study period"),
    "at_risk": Filter("dead or no longer followed by then, or not known to be at risk"),
    "first_eligible": Filter(
        "after the patient's first eligible one",
        description="Keeps each patient's first eligible index event",
    ),
    "before_outcome": Filter("after the outcome"),
    "outcome_known": Filter("whose records do not tell the outcome"),
}


class PredictionDefinition(Definition):
    events: dict[Name, EventDefinition] = {}
    index: Index
    inputs: dict[Name, Input] = Field({}, examples=[{"stays": {"event": "admission", "take": "count"}}])
    criteria: dict[Name, Criterion] = {}
    outcome: Outcome


class PredictionStudy(Study):
    kind: Literal["prediction"]
    definition: PredictionDefinition

    @cached_property
    def events(self) -> dict[str, Event]:
        own, local = self.definition, self.mapping.events
        timed = {*own.index.event, *(one.event for each in own.outcome.selected.values() for one in each)}
        words = frozenset(re.findall(r"'([^']*)'", own.model_dump_json() + self.model.model_dump_json()))
        built_in = {
            name: replace(each, is_absent=name in local and local[name].absent)
            for name, each in BUILT_IN.items()
        }
        return built_in | {
            name: replace(event_of(name, each, self.mapping), words=words, needs_day=name in timed)
            for name, each in own.events.items()
        }

    @cached_property
    def cohort(self) -> CohortDefinition:
        own = self.definition
        stated = {
            name: Filter(
                f"that fail “{each.title}”, or lack the data for it",
                "",
                f"Keeps: {each.title}",
                each.keep,
                each.title,
            )
            for name, each in own.criteria.items()
        }
        order = [
            *["left_out"] * bool(self.mapping.patients.leave_out),
            *["study_period"] * bool(own.start or own.end),
            "at_risk",
            *stated,
            *["first_eligible"] * (own.index.take == "first_eligible"),
            *["before_outcome"] * bool(own.index.repeat),
            "outcome_known",
        ]
        criteria = {name: (_OWN_CRITERIA | stated)[name] for name in order}
        return CohortDefinition("moment", self.events, own.index, own.inputs, criteria, own.outcome)

    @property
    def target(self) -> Target:
        own = self.definition.outcome
        in_stay = own.follow_up == "stay"
        words = f"{own.title or own.name.replace('_', ' ')}{' in hospital' * in_stay} within {in_words(own.within)}"
        return Target(
            own.name, words, length(own.within), in_stay, not in_stay or bool(own.censor), own.title
        )

    @property
    def methods(self) -> dict[str, str]:
        limits = period(self.definition.start, self.definition.end)
        return described(self.cohort, self.target, self.model, self.title_of, limits)

    @property
    def encounter_selectors(self) -> dict[str, dict[str, CodeSet]]:
        own = (self.events[name] for name in self.definition.events)
        return {each.name: each.selectors for each in own if each.resource == "Encounter"}

    @cached_property
    def label_codes(self) -> dict[str, LabelCodes]:
        return {
            name: LabelCodes(each.codes) for name, each in self.events.items() if each.resource == "Condition"
        }

    @property
    def resource_types(self) -> tuple[str, ...]:
        types = {each.resource for each in self.events.values()}
        return tuple(
            sorted(types | ({"Medication"} if any("Medication" in each for each in types) else set()))
        )

    def value_types(self, coded: Collection[str] = ()) -> Types:
        """Of each event that has a value. `coded` are those that the source turned out to write as codes."""
        texts = {*coded, *self._read_as_text}
        valued = (each for each in self.events.values() if each.has_value)
        return {each.name: each.type or ("text" if each.name in texts else "number") for each in valued}

    def input_types(self, coded: Collection[str] = ()) -> Types:
        """Raises ValueError if an expression does not fit the types."""
        return input_types(self.cohort, self.model, self.events, self.value_types(coded))

    @cached_property
    def types(self) -> Types:
        """Of each input, as far as the study file shows."""
        return self.input_types()

    @property
    def hindsight(self) -> list[str]:
        seeing = set[str]()
        for name, each in self.definition.inputs.items():
            read = (name for text in (each.formula, each.where) if text for name in parse(text).names)
            if each.hindsight or not seeing.isdisjoint(read):
                seeing.add(name.lower())
        return [name for name in self.model_inputs if name.lower() in seeing]

    @property
    def behind_formulas(self) -> list[str]:
        read = {name.lower() for name in self.model_inputs}
        for name, each in reversed(self.definition.inputs.items()):
            read.update(parse(each.formula).names if each.formula and name.lower() in read else ())
        return [name for name in self.types if name.lower() in read and name not in self.model_inputs]

    @cached_property
    def _read_as_text(self) -> set[str]:
        return read_as_text(self.cohort, self.model)

    @model_validator(mode="before")
    @classmethod
    def _model_predicts_the_outcome(cls, settings: dict[str, Any]) -> dict[str, Any]:
        settings = with_default(settings, "analysis", characteristics=True)
        try:
            own = {"classes": [settings["definition"]["outcome"]["name"]]}
            model = own | settings.get("model", {"name": "No model", "format": "none"})
            compared = {key: own | each for key, each in model.get("compare", {}).items()}
            return settings | {"model": model | ({"compare": compared} if compared else {})}
        except (AttributeError, KeyError, TypeError):  # the mistake is reported with its own key
            return {"model": {"name": "No model", "format": "none", "classes": ["outcome"]}} | settings

    @model_validator(mode="after")
    def _names_are_free(self) -> Self:
        definition = self.definition
        mapped = (
            name
            for name, each in self.mapping.events.items()
            if name != ADMISSION or each.model_fields_set != {"absent"}
        )
        require_known("mapping.events", mapped, definition.events)
        predicted = (f"p_{definition.outcome.name}", f"excluded_{definition.outcome.name}")
        taken = {
            "events": BUILT_IN,
            "inputs": (*ALWAYS, *COLUMNS, *predicted),
            "criteria": ("candidate", *_OWN_CRITERIA),
        }
        for table, reserved in taken.items():
            for name, count in Counter(
                each.lower() for each in (*reserved, *getattr(definition, table))
            ).items():
                if count > 1:
                    raise ValueError(
                        f"definition.{table}.{name}: that name is taken. Choose another, such as my_{name}"
                    )
        return self

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        numbers, definition, outcome = self.numbers, self.definition, self.definition.outcome
        if DEATH in definition.index.event:
            raise ValueError(
                'definition.index.event: nobody is a sample once dead. Example: event = "admission"'
            )
        if isinstance(outcome.where, dict):
            require_known("definition.outcome.where", outcome.where, [each.event for each in outcome.events])
        if outcome.undated and not any(each.event in self.label_codes for each in outcome.events):
            raise ValueError(
                "definition.outcome.undated applies only to an outcome that is a Condition. Remove it"
            )
        used = {each.name for own in self.cohort.stages.values() for each in own}
        if idle := [name for name, each in definition.events.items() if each.required and name not in used]:
            raise ValueError(
                f"definition.events.{idle[0]}.required applies to an event that the study uses. Remove it"
            )
        if self.columns_of("Observation"):
            raise ValueError(
                'a column with resource = "Observation" needs an analyte. Make it an input instead'
            )
        if self.model.compare and not self.has_model:
            raise ValueError("model.compare needs a main model: give one its name and format under [model]")
        self.model.require_fit(numbers, [outcome.name], ("patient_id", "encounter_id", "at"), self.texts)
        for key, model in self.model.by_key.items():
            require_known(f"{key}.fill", model.fill, [*filter(model.reads, [*numbers, *self.texts])])
            has_several = definition.index.repeat or self._has_several_a_key(model.join_on)
            if model.format == "scores" and "at" not in model.join_on and has_several:
                raise ValueError(
                    f"{key}.join_on must tie each score to one sample, or a later score would stand at an earlier "
                    'one. Example: join_on = ["patient_id", "at"]'
                )
        require_known(
            "analysis.bands",
            self.analysis.bands,
            [name for name in self.analysis.subgroups if name in numbers],
        )
        self.require_settings_apply(*_UNUSED)
        return self

    def _has_several_a_key(self, join_on: Collection[str]) -> bool:
        index = self.definition.index
        is_one_a_stay = "encounter_id" in join_on and index.event in (
            ("admission",),
            ("discharge",),
        )
        return index.take == "every" and not is_one_a_stay
