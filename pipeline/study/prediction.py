"""Prediction studies, whose files state the events, the index, the inputs, the criteria and the outcome."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from pipeline.study.base import Definition, Study
from pipeline.study.checking import OF_MOMENT, expressions
from pipeline.study.cohort import ALWAYS, LEFT_OUT, CohortDefinition, Filter
from pipeline.study.definition import (
    Criterion,
    EventDefinition,
    Index,
    Input,
    Outcome,
    SampleInput,
    in_words,
    length,
    offset,
)
from pipeline.study.events import ADMISSION, BUILT_IN, DEATH, Derivation, Event, event_of
from pipeline.study.in_words import capitalised, period, with_titles
from pipeline.study.section import Name, require_free, require_known, table_in
from pipeline.study.stays import STAY_INPUTS

_COLUMNS = (
    *("patient_id", "encounter_id", "at", "index_at", "first_at", "admitted_at", "discharged_at"),
    *("excluded_at", "reason", "ended_by", "days", "outcome", "score", "value", "hours", "code"),
    *("ended_at", "lasts_until", "step", "confident_call", "overall_call", "out_of_distribution_inputs"),
    *("refusal", "is_out_of_distribution", "samples", "born_at", "followed_until", "maybe_dead_at"),
    "is_undated",
)
"""Names that no input can have."""
_FIRST_CRITERIA = {
    "left_out": LEFT_OUT._replace(failed="patients on the site's list to leave out"),
    "study_period": Filter("outside the study period"),
    "at_risk": Filter("dead or no longer followed by then, or not known to be at risk"),
}
_LAST_CRITERIA = {
    "first_eligible": Filter(
        "after the patient's first eligible one",
        description="Keeps each patient's first eligible index event",
    ),
    "before_outcome": Filter("after the outcome"),
    "outcome_known": Filter("whose records do not tell the outcome"),
}


def all_criteria(stated: dict[str, Criterion], index: Index, study: Study) -> dict[str, Filter]:
    """Those of a study with an outcome, in order. Some it has without stating them."""
    criteria = dict(_FIRST_CRITERIA)
    for name, criterion in stated.items():
        failed = f"that fail “{criterion.title}”, or lack the data for it"
        description = f"Keeps: {criterion.title}. The condition is {criterion.keep}"
        criteria[name] = Filter(failed, description=description, keep=criterion.keep, title=criterion.title)
    applies = {
        "left_out": study.mapping.patients.leave_out,
        "study_period": study.definition.start or study.definition.end,
        "first_eligible": index.take == "first_eligible",
        "before_outcome": index.repeat,
    }
    return {name: one for name, one in (criteria | _LAST_CRITERIA).items() if applies.get(name, True)}


class PredictionDefinition(Definition):
    events: dict[Name, EventDefinition] = {}
    index: Index
    inputs: dict[Name, SampleInput] = Field({}, examples=[{"stays": {"event": "admission", "take": "count"}}])
    criteria: dict[Name, Criterion] = {}
    outcome: Outcome

    unused: ClassVar[tuple[str, ...]] = (
        *("definition.analytes", "definition.ratios", "definition.adult_age"),
        *("mapping.labels", "model.cutoffs", "model.call_order"),
    )

    @classmethod
    def add_defaults(cls, settings: dict[str, Any]) -> None:
        settings.setdefault("analysis", {})
        table_in(settings, "analysis").setdefault("characteristics", True)
        settings.setdefault("model", {"name": "No model", "format": "none"})
        outcome = table_in(settings, "definition.outcome").get("name", "outcome")
        for key in ("model", *(f"model.compare.{key}" for key in table_in(settings, "model.compare"))):
            table_in(settings, key).setdefault("classes", [outcome])

    def expand(self, study: Study) -> CohortDefinition:
        criteria = all_criteria(self.criteria, self.index, study)
        events, outcome = self._events(study), self.outcome
        cohort = CohortDefinition(events, self.index, dict(self.inputs), criteria, outcome.task, outcome)
        # A sample is given the facts of its stay and the calendar that the study names, and does not define itself.
        named = {*study.analysis.groupings}
        named.update(name for expression, _ in expressions(cohort, study.model) for name in expression.names)
        named.update(name for model in study.model.by_key.values() for name in model.inputs)
        named -= {name.lower() for name in (*self.inputs, *study.columns)}
        given = {name: type for name, type in (STAY_INPUTS | OF_MOMENT).items() if name in named}
        return replace(cohort, given=ALWAYS | given)

    def _events(self, study: Study) -> dict[str, Event]:
        local = study.mapping.events
        timed = {*self.index.event, *(name for event in self.events.values() for name in event.at)}
        words = frozenset(re.findall(r"'([^']*)'", self.model_dump_json() + study.model.model_dump_json()))
        built_in = {
            name: replace(event, is_absent=name in local and local[name].absent)
            for name, event in BUILT_IN.items()
        }
        return built_in | {
            name: replace(
                event_of(name, event, study.mapping),
                words=words,
                needs_day=name in timed and event.resource == "Observation",
            )
            for name, event in self.events.items()
        }

    def check(self, study: Study) -> None:
        self._check_names(study)
        numbers, outcome, analysis = study.numbers, self.outcome, study.analysis
        if DEATH in self.index.event:
            raise ValueError(
                'definition.index.event: nobody is a sample once dead. Example: event = "admission"'
            )
        if isinstance(outcome.where, dict):
            require_known("definition.outcome.where", outcome.where, [one.event for one in outcome.events])
        happen_at = study.cohort.happen_at(one.event for one in outcome.events)
        if outcome.undated and not any(event.name in study.diagnoses for event in happen_at):
            raise ValueError(
                "definition.outcome.undated applies only to an outcome that is a Condition. Remove it"
            )
        for name, event in self.events.items():
            if event.required and name not in study.cohort.used:
                raise ValueError(
                    f"definition.events.{name}.required applies to an event that the study uses. Remove it"
                )
        study.model.require_fit(numbers, [outcome.name], ("patient_id", "encounter_id", "at"), study.texts)
        for key, model in study.model.by_key.items():
            require_known(f"{key}.fill", model.fill, [*filter(model.reads, [*numbers, *study.texts])])
            if model.format == "scores" and not self._names_a_sample(model.join_on):
                raise ValueError(
                    f"{key}.join_on must tie each score to one sample, or a later score would stand at an earlier "
                    'one. Example: join_on = ["patient_id", "at"]'
                )
        require_known(
            "analysis.bands", analysis.bands, [name for name in analysis.subgroups if name in numbers]
        )

    def _check_names(self, study: Study) -> None:
        for name, local in study.mapping.events.items():
            if name != ADMISSION or local.model_fields_set != {"absent"}:
                require_known("mapping.events", [name], self.events)
        predicted = (f"p_{self.outcome.name}", f"excluded_{self.outcome.name}")
        tables: dict[str, tuple[Collection[str], Collection[str]]] = {
            "events": (self.events, BUILT_IN),
            "inputs": (self.inputs, (*ALWAYS, *_COLUMNS, *predicted)),
            "criteria": (self.criteria, ("candidate", *_FIRST_CRITERIA, *_LAST_CRITERIA)),
        }
        for name, event in self.events.items():
            tables[f"events.{name}.inputs"] = event.inputs, (*ALWAYS, *_COLUMNS)
        for table, (names, reserved) in tables.items():
            uses = Counter(name.lower() for name in (*reserved, *names))  # SQL ignores the case of a name
            require_free(f"definition.{table}", uses, [name for name in uses if uses[name] > 1])

    def _names_a_sample(self, keys: Collection[str]) -> bool:
        is_one_a_stay = "encounter_id" in keys and self.index.event in (("admission",), ("discharge",))
        return "at" in keys or (not self.index.repeat and (self.index.take != "every" or is_one_a_stay))

    def describe(self, study: Study) -> dict[str, str]:
        index, limits = self.index, period(self.start, self.end)
        words = _Words(
            study, {name: study.title_of(name) for name in (*self.inputs, "stay_days", "emergency_hours")}
        )
        which = "each" if index.take == "every" else f"each patient's {index.take.replace('_', ' ')}"
        when = f"{in_words(index.after)} after" if length(index.after) else "at"
        again = f", and again every {in_words(index.repeat)}" if index.repeat else ""
        methods = {
            "Design": f"A retrospective cohort from routine records in FHIR{limits and f', of index events{limits}'}.",
            "Time of prediction": f"It is {when} {which} {words.event(index.event, index.where)}{again}.",
            "Outcome": " ".join(words.outcome(self.outcome)),
        }
        for name, event in study.cohort.used.items():
            if event.derivation:
                methods[f"Event: {study.title_of(name)}"] = " ".join(words.derived(event.derivation))
        for name, taken in self.inputs.items():
            methods[f"Input: {words.titles[name]}"] = words.input(taken, _NOW)
        formulas = {f"Criterion: {one.title}": one.keep for one in self.criteria.values()}
        formulas |= {f"The model's {key}": getattr(study.model, key) for key in ("score", "risk")}
        return methods | {topic: with_titles(text, words.titles) for topic, text in formulas.items() if text}


# The definition in words.

_TAKES = {
    "first": "The first {} of",
    "last": "The last {} of",
    "min": "The lowest {} of",
    "max": "The highest {} of",
    "mean": "The mean {} of",
    "median": "The median {} of",
    "sd": "The standard deviation of the {} of",
    "sum": "The total {} of",
    "count": "The number of records of",
    "days": "The number of days with",
    "any": "Whether there is any",
}
_MEASURES = {"value": "value", "hours": "length in hours", "hours_since": "age in hours"}
_FOLLOW_UP = {
    "stay": "Follow-up ends at discharge, which counts as no outcome.",
    "last_contact": "Follow-up ends at the patient's last contact, which counts as censoring. A contact is a stay or "
    "a visit, or a sample, dose or procedure among the study's events.",
    "data_end": "Follow-up ends with the data, which counts as censoring.",
}
_UNDATED = {"counts": "counts as the outcome", "ignored": "is ignored", None: "leaves the outcome unknown"}
_NOW = "the time of prediction"


class _Words(NamedTuple):
    study: Study
    titles: Mapping[str, str]
    """Of the inputs that the expressions can read."""

    def event(self, names: Iterable[str], where: str | None) -> str:
        condition = f" where {with_titles(' '.join(where.split()), self.titles)}" if where else ""
        return " or ".join(f"“{self.study.title_of(name)}”" for name in names) + condition

    def input(self, taken: Input, now: str) -> str:
        if taken.formula:
            return with_titles(taken.formula, self.titles)
        what = _TAKES[str(taken.take)].format(_MEASURES[taken.of])
        start = f"from {_bound(taken.start, now)}" if taken.start else "at any time"
        words = [f"{what} {self.event(taken.event, taken.where)}"]
        if taken.active:
            words.append("still under way")
        words.append(f"{start} {'until just before' if taken.before else 'up to'} {_bound(taken.end, now)}")
        if taken.hindsight:
            words.append("even if it was only recorded later")
        if length(taken.delay):
            words.append(f"as known {in_words(taken.delay)} earlier")
        return ", ".join(words) + "."

    def derived(self, derivation: Derivation) -> Iterator[str]:
        inputs = derivation.inputs
        titles = {name: taken.title or capitalised(name.replace("_", " ")) for name, taken in inputs.items()}
        words = _Words(self.study, titles)
        yield f"It happens at each {words.event(derivation.at, derivation.where)}."
        if derivation.value:
            yield f"Its value is {with_titles(derivation.value, titles)}."
        yield from (f"“{titles[name]}”: {words.input(inputs[name], 'that time')}" for name in inputs)

    def outcome(self, outcome: Outcome) -> Iterator[str]:
        events, competing, censoring = (
            " or ".join(self.event([one.event], one.where) for one in ending)
            for ending in outcome.selected.values()
        )
        yield f"It is {self.study.outcome.definition}: the first {events} after {_NOW}."
        if competing:
            yield f"Where {competing} comes first, that counts as no outcome."
        if censoring:
            yield f"Where {censoring} comes first and is no outcome, follow-up is censored."
        if any(one.event in self.study.diagnoses for one in outcome.events):
            yield f"A diagnosis with no onset, in the stay that spans {_NOW}, {_UNDATED[outcome.undated]}."
        is_never_lost = self.study.learns_of_outcome and outcome.follow_up == "last_contact"
        yield _FOLLOW_UP["data_end" if is_never_lost else outcome.follow_up]


def _bound(text: str, now: str) -> str:
    """`-90d` is "90 days before the time of prediction"."""
    anchor, shift = offset(text)
    point = {None: now, "index": "the index event"}.get(anchor, str(anchor))
    return (
        f"{in_words(text)} {'before' if shift.total_seconds() < 0 else 'after'} {point}" if shift else point
    )
