"""A prediction study as a whole."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from pipeline.study.base import Definition, Study, with_default
from pipeline.study.checking import ALWAYS, OF_MOMENT, Types, names_read
from pipeline.study.cohort import FOLLOW_UP_CRITERIA, CohortDefinition, follow_up_criteria
from pipeline.study.definition import Criterion, EventDefinition, Index, Outcome, SampleInput
from pipeline.study.events import ADMISSION, BUILT_IN, DEATH, Event, event_of
from pipeline.study.section import Name, require_known
from pipeline.study.stays import STAY_INPUTS

COLUMNS = (
    *("patient_id", "encounter_id", "at", "index_at", "first_at", "admitted_at", "discharged_at"),
    *("excluded_at", "reason", "ended_by", "days", "outcome", "score", "value", "hours", "code"),
    *("ended_at", "lasts_until", "step", "confident_call", "overall_call", "out_of_distribution_inputs"),
    *("refusal", "is_out_of_distribution", "samples", "born_at", "followed_until", "maybe_dead_at"),
    "is_undated",
)
"""Names that no input can have."""
_UNUSED = (
    *("definition.analytes", "definition.ratios", "definition.adult_age"),
    *("mapping.labels", "model.cutoffs", "model.call_order"),
)


class PredictionDefinition(Definition):
    events: dict[Name, EventDefinition] = {}
    index: Index
    inputs: dict[Name, SampleInput] = Field({}, examples=[{"stays": {"event": "admission", "take": "count"}}])
    criteria: dict[Name, Criterion] = {}
    outcome: Outcome


class PredictionStudy(Study):
    kind: Literal["prediction"]
    definition: PredictionDefinition

    @cached_property
    def cohort(self) -> CohortDefinition:
        stated = self.definition
        leaves_out, has_period = bool(self.mapping.patients.leave_out), bool(stated.start or stated.end)
        criteria = follow_up_criteria(stated.criteria, stated.index, leaves_out, has_period)
        return CohortDefinition(self._events(), stated.index, dict(stated.inputs), criteria, stated.outcome)

    @cached_property
    def given_inputs(self) -> Types:
        """With the facts of the stay and the calendar that the study names, and does not define itself."""
        named = names_read(self.cohort, self.model) | {*self.analysis.subgroups, self.analysis.by}
        named.update(name for model in self.model.by_key.values() for name in model.inputs)
        named -= {name.lower() for name in (*self.definition.inputs, *self.columns)}
        return ALWAYS | {name: type for name, type in (STAY_INPUTS | OF_MOMENT).items() if name in named}

    def _events(self) -> dict[str, Event]:
        stated, local = self.definition, self.mapping.events
        timed = {*stated.index.event, *(name for event in stated.events.values() for name in event.at)}
        words = frozenset(re.findall(r"'([^']*)'", stated.model_dump_json() + self.model.model_dump_json()))
        built_in = {
            name: replace(event, is_absent=name in local and local[name].absent)
            for name, event in BUILT_IN.items()
        }
        return built_in | {
            name: replace(event_of(name, event, self.mapping), words=words, needs_day=name in timed)
            for name, event in stated.events.items()
        }

    @model_validator(mode="before")
    @classmethod
    def _model_predicts_the_outcome(cls, settings: dict[str, Any]) -> dict[str, Any]:
        settings = with_default(settings, "analysis", characteristics=True)
        try:
            classes = {"classes": [settings["definition"]["outcome"]["name"]]}
            model = classes | settings.get("model", {"name": "No model", "format": "none"})
            compared = {key: classes | spec for key, spec in model.get("compare", {}).items()}
            return settings | {"model": model | ({"compare": compared} if compared else {})}
        except (AttributeError, KeyError, TypeError):  # the mistake is reported with its own key
            return {"model": {"name": "No model", "format": "none", "classes": ["outcome"]}} | settings

    @model_validator(mode="after")
    def _names_are_free(self) -> Self:
        definition = self.definition
        mapped = (
            name
            for name, local in self.mapping.events.items()
            if name != ADMISSION or local.model_fields_set != {"absent"}
        )
        require_known("mapping.events", mapped, definition.events)
        predicted = (f"p_{definition.outcome.name}", f"excluded_{definition.outcome.name}")
        tables: dict[str, tuple[Collection[str], Collection[str]]] = {
            "events": (definition.events, BUILT_IN),
            "inputs": (definition.inputs, (*ALWAYS, *COLUMNS, *predicted)),
            "criteria": (definition.criteria, ("candidate", *FOLLOW_UP_CRITERIA)),
        }
        for name, event in definition.events.items():
            tables[f"events.{name}.inputs"] = event.inputs, (*ALWAYS, *COLUMNS)
        for table, (names, reserved) in tables.items():
            for name, count in Counter(given.lower() for given in (*reserved, *names)).items():
                if count > 1:
                    raise ValueError(
                        f"definition.{table}.{name}: that name is taken. Choose another, such as my_{name}"
                    )
        return self

    @model_validator(mode="after")
    def _parts_fit(self, info: ValidationInfo) -> Self:
        numbers, definition, outcome = self.numbers, self.definition, self.definition.outcome
        if DEATH in definition.index.event:
            raise ValueError(
                'definition.index.event: nobody is a sample once dead. Example: event = "admission"'
            )
        if isinstance(outcome.where, dict):
            require_known("definition.outcome.where", outcome.where, [one.event for one in outcome.events])
        if outcome.undated and not any(one.event in self.diagnoses for one in outcome.events):
            raise ValueError(
                "definition.outcome.undated applies only to an outcome that is a Condition. Remove it"
            )
        used = self.cohort.used
        if idle := [name for name, event in definition.events.items() if event.required and name not in used]:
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
        self.require_settings_apply(info, *_UNUSED)
        return self

    def _has_several_a_key(self, join_on: Collection[str]) -> bool:
        index = self.definition.index
        is_one_a_stay = "encounter_id" in join_on and index.event in (
            ("admission",),
            ("discharge",),
        )
        return index.take == "every" and not is_one_a_stay
