"""A study: the tables of its file, and what follows from them."""

import hashlib
import json
from collections.abc import Collection, Iterator
from datetime import date
from functools import cached_property, reduce
from operator import or_
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationError, ValidationInfo, model_validator

from pipeline.errors import CohortError
from pipeline.study.analysis import CLEARED_BY_NAME, Alerting, Alternative, Analysis, Monitoring, Operation
from pipeline.study.analytes import Analyte, AnalyteDefinition, Ratio, joined_units
from pipeline.study.checking import Typed, Types, typed
from pipeline.study.codes import CodeSet
from pipeline.study.cohort import CohortDefinition
from pipeline.study.connection import Connection
from pipeline.study.events import DEATH, DERIVED, Event
from pipeline.study.expressions import parse
from pipeline.study.in_words import capitalised, missing_data
from pipeline.study.mapping import ExtraColumn, Mapping
from pipeline.study.model import ModelSettings
from pipeline.study.section import Name, Section, Text, merged, require_known, resolved
from pipeline.study.stays import STAY_FACTS, STAY_INPUTS, Selection
from pipeline.study.task import Target, Task


class Definition(Section):
    """What a study means. Hospitals whose definitions hash alike can pool their results.

    Each kind of study file has its own keys here. Its methods are called only while the file is loaded.
    """

    analytes: dict[Name, AnalyteDefinition] = {}
    ratios: dict[Name, Ratio] = {}
    adult_age: int = Field(18, ge=0)
    start: date | None = Field(None, examples=[date(2015, 1, 1)])
    end: date | None = Field(None, examples=[date(2024, 12, 31)])

    unused: ClassVar[tuple[str, ...]] = (
        *("mapping.events", "mapping.deaths", "mapping.outcomes", "mapping.complete_until"),
        *("model.score", "model.risk", "model.thresholds"),
    )
    """The settings that a file of this kind cannot have."""

    @classmethod
    def add_defaults(cls, settings: dict[str, Any]) -> None:
        """To the file's other tables, before they are validated."""

    def check(self, study: "Study") -> None:
        """Raises ValueError where the file's other tables do not fit this one."""
        raise NotImplementedError

    def expand(self, study: "Study") -> CohortDefinition:
        raise NotImplementedError

    def describe(self, study: "Study") -> dict[str, str]:
        """In words, by topic, for the methods of a report."""
        raise NotImplementedError


_TITLES = {"age": "Age, years", "stay_days": "Days in hospital so far"}
_TITLES["emergency_hours"] = "Hours in the emergency department before admission"
_OF_CLASSES = (
    *("with_differentials", "missing_analytes", "differentials_with", "recalibration"),
    *("recalibration_resamples", "net_benefit", "specificities", "ppvs"),
)
_OF_A_MODEL = ("expected_auroc", "margin", "published", "departures")


class Review(Section):
    share: float = Field(0.1, gt=0, le=1)


class Study(Section):
    """Code asks what a study has: classes or an outcome, repeats, a model. It never asks its kind."""

    name: str = Field(pattern=r"^[a-z][a-z0-9-]*$", examples=["acute-leukaemia"])
    title: Text = Field(examples=["AI-PAL on acute leukaemia"])
    kind: str
    site: Text | None = Field(None, examples=["Example University Hospital"])
    definition: Definition
    mapping: Mapping = Mapping()
    columns: dict[Name, ExtraColumn] = {}
    model: ModelSettings
    analysis: Analysis = Analysis()
    connection: Connection = Connection()
    operation: Operation = Operation()
    monitoring: Monitoring = Monitoring()
    alerting: Alerting = Alerting()
    review: Review = Review()
    alternatives: dict[Name, Alternative] = {}
    _in_words: dict[str, str] = {}

    @cached_property
    def cohort(self) -> CohortDefinition:
        return self.definition.expand(self)

    @cached_property
    def variants(self) -> dict[str, "Study | ValidationError"]:
        """The study as each alternative that is switched on changes it, or why that is no valid study."""
        variants: dict[str, Study | ValidationError] = {}
        for name, alternative in self.alternatives.items():
            if alternative.enabled:
                settings = self.model_dump(exclude={"alternatives"}, exclude_unset=True, by_alias=True)
                changed = merged(settings, alternative.model_dump(include={"definition", "mapping"}))
                try:
                    variants[name] = self.model_validate(resolved(changed), context={"is_variant": True})
                except ValidationError as error:
                    variants[name] = error
        return variants

    @property
    def with_variants(self) -> list["Study"]:
        """All that a source is read for."""
        return [self, *(variant for variant in self.variants.values() if isinstance(variant, Study))]

    def __copy__(self) -> Self:
        """`model_copy` goes on to change some settings, so the variants are worked out anew."""
        copy = super().__copy__()
        vars(copy).pop("variants", None)
        return copy

    def typed(self, coded: Collection[str] = ()) -> Typed:
        """`coded` are the events that the source turned out to write as codes. Raises ValueError."""
        return typed(self.cohort, self.model, self._column_types, coded) if coded else self._as_stated

    @cached_property
    def _as_stated(self) -> Typed:
        return typed(self.cohort, self.model, self._column_types, ())

    @property
    def _column_types(self) -> Types:
        return {name: column.type for name, column in self.columns.items()}

    @cached_property
    def types(self) -> Types:
        """Of each input that a sample has, as far as the study file shows."""
        return self.typed().inputs

    def title_of(self, name: str) -> str:
        """The label of an input, a column, an event or the outcome: the study file's `title`, or the name as words."""
        places = (self.cohort.inputs, self.columns, self.cohort.events)
        stated = (place[name].title for place in places if name in place and name not in self.cohort.groups)
        usual = (_TITLES | {outcome.name: outcome.title for outcome in self.task.outcomes}).get(name, name)
        return next(filter(None, stated), None) or capitalised(usual.replace("_", " "))

    @property
    def methods(self) -> dict[str, str]:
        """The definition in words, by topic, for the report."""
        return self._in_words | missing_data(self.model, self.title_of)

    @property
    def task(self) -> Task:
        return self.cohort.task

    @property
    def outcome(self) -> Target:
        """The first, which is the only one where samples are followed up."""
        return self.task.outcomes[0]

    def labels(self, group: str) -> tuple[str, ...]:
        """The `target` or the `differential` diagnoses of a study with classes."""
        return tuple(name for name, flow in self.cohort.groups.items() if flow == group)

    def label_title(self, name: str) -> str | None:
        return self.cohort.events[name].title if name in self.cohort.groups else None

    @cached_property
    def measurements(self) -> dict[str, str]:
        """The title, with its unit, of each column that holds a number."""
        valued = {name: analyte for name, analyte in self.definition.analytes.items() if not analyte.detected}
        defined: dict[str, AnalyteDefinition | Ratio] = {**valued, **self.definition.ratios}
        titles = {"age": _TITLES["age"]}
        for name, quantity in defined.items():
            unit = f", {quantity.unit.replace('10*', '10^')}" if quantity.unit else ""
            titles[name] = quantity.title + unit
        return titles | {name: self.title_of(name) for name in self.number_columns}

    @property
    def number_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.type == "number"]

    @property
    def differentials(self) -> list[str]:
        """The diagnoses that the main analysis leaves out."""
        return [name for name in self.labels("differential") if name not in self.model.classes]

    def applies(self, criterion: str) -> bool:
        """False for one that is switched off, and so passes everyone."""
        return criterion not in self.cohort.criteria or self.cohort.criteria[criterion].is_on

    @property
    def needs_encounters(self) -> bool:
        """Patients with none would be lost, so a source in which most have none is not whole."""
        outcome = self.cohort.outcome
        return self.applies("inpatient") and not (outcome and outcome.follow_up == "data_end")

    @property
    def has_model(self) -> bool:
        return self.model.format != "none"

    @property
    def gives_risk(self) -> bool:
        return self.has_model and (self.model.format != "formula" or self.model.risk is not None)

    @property
    def score_is_risk(self) -> bool:
        """Whether the model's score is a probability, and not points."""
        return self.gives_risk and self.model.score is None

    @property
    def is_scored(self) -> bool:
        """By its model, or by local baselines."""
        return self.has_model or self.analysis.local_models

    @property
    def is_monitored(self) -> bool:
        """Whether it has scores or inputs that monitoring can follow."""
        return self.is_scored or bool(self.cohort.watched)

    @property
    def has_episodes(self) -> bool:
        """Each stay is scored again and again, and followed to its end."""
        return self.is_scored and self.cohort.index.repeat is not None and not self.task.may_be_censored

    @property
    def has_one_known_outcome(self) -> bool:
        """Each patient has one sample, which is never censored. So methods that take no weights apply."""
        return self.cohort.is_once and not self.task.may_be_censored

    @property
    def alert_threshold(self) -> float | None:
        """None where it is to be chosen on the local patients."""
        given = self.alerting.threshold
        return next(iter(self.model.thresholds), None) if given is None else given

    @cached_property
    def model_inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.model.inputs, *filter(self.model.reads, self.types)]))

    @cached_property
    def numbers(self) -> list[str]:
        """The columns of a sample that a model can take as numbers."""
        inputs = (name for name, type in self.types.items() if type != "text")
        return [name for name in (*inputs, *self.number_columns) if name not in self.cohort.hidden]

    @property
    def texts(self) -> list[str]:
        """The columns of a sample that a model can take as text."""
        return [name for name, type in (self._column_types | self.types).items() if type == "text"]

    @property
    def watched_inputs(self) -> list[str]:
        """Those that monitoring follows."""
        return list(dict.fromkeys([*self.model_inputs, *self.cohort.watched] or self.types))

    @property
    def described_inputs(self) -> list[str]:
        """Those whose missing values the report counts."""
        major = (name for name in self.types if name not in self.cohort.minor)
        return list(dict.fromkeys([*major, *self.watched_inputs]))

    @property
    def hindsight(self) -> list[str]:
        """The model's inputs that see past the moment, themselves or through others. A diagnosis has no set time."""
        if self.cohort.outcome is None:
            return []
        seeing = set[str]()
        for name, taken in self.cohort.inputs.items():
            read = (name for text in (taken.formula, taken.where) if text for name in parse(text).names)
            if taken.hindsight or not seeing.isdisjoint(read):
                seeing.add(name.lower())
        return [name for name in self.model_inputs if name.lower() in seeing]

    @property
    def behind_formulas(self) -> list[str]:
        """The inputs that the model reads only through formula inputs, which may pass over a missing one."""
        read = {name.lower() for name in self.model_inputs}
        for name, taken in reversed(self.cohort.inputs.items()):
            read.update(parse(taken.formula).names if taken.formula and name.lower() in read else ())
        return [name for name in self.types if name.lower() in read and name not in self.model_inputs]

    def expected_auroc(self, name: str) -> float | None:
        """What a class or the outcome is held to. With nothing claimed there is no verdict."""
        return self.analysis.claimed_auroc(self.model, name) or self.analysis.expected_auroc

    @cached_property
    def analytes(self) -> dict[str, Analyte]:
        analytes = {}
        for name, defined in self.definition.analytes.items():
            key, mapped = f"mapping.analytes.{name}", self.mapping.analytes.get(name)
            if not (mapped and mapped.codes):
                raise ValueError(f'{key}.codes is missing. Example: codes = ["6690-2"]')
            units = joined_units(key, defined.unit, mapped, self.mapping.unit_sets)
            codes = CodeSet.of_tokens(mapped.codes, self.mapping.labs.loinc_systems)
            analytes[name] = Analyte(name=name, codes=codes, units=units, **dict(defined))
        return analytes

    @property
    def live_analytes(self) -> list[str]:
        """Those whose results count only from when the laboratory issued them."""
        live = {name for taken in self.cohort.inputs.values() if not taken.hindsight for name in taken.event}
        return [name for name in self.analytes if name in live]

    @cached_property
    def diagnoses(self) -> dict[str, Event]:
        """The events that are Conditions."""
        return {name: event for name, event in self.cohort.events.items() if event.resource == "Condition"}

    @cached_property
    def encounter_selections(self) -> dict[str, Selection]:
        """Of the study's own events that are Encounters."""
        return {name: event.selection for name, event in self.cohort.events.items() if event.selection}

    @property
    def stay_inputs(self) -> list[str]:
        """The facts of its stay that a sample has."""
        return [name for name in self.cohort.given if name in STAY_INPUTS]

    @property
    def stay_facts(self) -> list[str]:
        """Those that the study reads, as inputs or through its events."""
        used = [event.selection.facts for event in self.cohort.used.values() if event.selection]
        return [
            name
            for name in STAY_FACTS
            if name in self.stay_inputs or any(getattr(facts, name) for facts in used)
        ]

    @property
    def learns_of_outcome(self) -> bool:
        """The source learns of the outcome wherever it happens, so nobody is lost to follow-up."""
        names = {selected.event for selected in self.cohort.endings.get("event", ())}
        return self.mapping.outcomes == "all" or (names == {DEATH} and self.mapping.deaths == "all")

    @property
    def resource_types(self) -> tuple[str, ...]:
        """The types of patients' resources that the study and its alternatives read."""
        events = (event for study in self.with_variants for event in study.cohort.events.values())
        types = {"Encounter", "Patient", *(event.resource for event in events)} - {DERIVED}
        if any(type.startswith("Medication") for type in types):
            types.add("Medication")
        return tuple(sorted(types))

    @property
    def types_to_read(self) -> tuple[str, ...]:
        """What a login must be allowed to read."""
        return (*self.resource_types, "Group") if self.mapping.patients.group else self.resource_types

    @cached_property
    def definition_hash(self) -> str:
        """Follows the meaning: titles, the order of codes and keys left at their defaults do not change it."""
        return digest(meaning(self.definition.model_dump(mode="json", exclude_defaults=True)))

    @cached_property
    def hash(self) -> str:
        """Of every setting that can change a result."""
        exclude = {"connection", "operation"}
        return digest([study.model_dump(mode="json", exclude=exclude) for study in self.with_variants])

    def codes_of(self, events: Collection[Event]) -> CodeSet:
        """What to ask a source for, to find these events of one type of resource."""
        is_coded = any(event.resource == "Condition" for event in events)
        spellings = frozenset(self.mapping.conditions.spellings if is_coded else ())
        return reduce(or_, (event.codes for event in events), CodeSet(extra_spellings=spellings))

    def codes_to_search(self, events: Collection[Event]) -> CodeSet | None:
        """As `codes_of`. None where codes cannot find them all, so that the source must give every such resource."""
        codes = self.codes_of(events)
        # A server's search is exact, and only the prefixes of diagnoses can be spelled out for it.
        has_prefixes = any(event.codes.prefixes and event.resource != "Condition" for event in events)
        is_wider = any(event.names or event.sorts for event in events)
        return None if codes.whole_systems or has_prefixes or is_wider else codes

    def names_people(self, column: str) -> bool:
        """Whether a text column's values may: those of any user's column that nobody has cleared."""
        stated = self.columns.get(column)
        if stated and stated.names_people is not None:
            return stated.names_people
        cleared = (*CLEARED_BY_NAME, *self.analysis.shareable, *self.monitoring.impersonal_factors)
        is_built_in = stated is None and column in ("diagnosis", *self.types) and column != "date"
        return not is_built_in and column.casefold() not in map(str.casefold, cleared)

    def grouped_by(self, column: str) -> Self:
        """With `analysis.by` as the command line gives it."""
        if column not in (known := [*self.columns, *self.types]):
            raise CohortError(
                f"--by names {column}. Define it under [columns], or choose from {', '.join(known)}."
            )
        return self.model_copy(update={"analysis": self.analysis.model_copy(update={"by": column})})

    def columns_of(self, resource: str) -> dict[str, ExtraColumn]:
        return {name: column for name, column in self.columns.items() if column.resource == resource}

    @model_validator(mode="after")
    def _is_whole(self, info: ValidationInfo) -> Self:
        definition = self.definition
        if (definition.end or date.max) < (definition.start or date.min):
            raise ValueError("definition.end lies before definition.start. Example: end = 2024-12-31")
        require_known("mapping.analytes", self.mapping.analytes, definition.analytes)
        numbers = ["age", *self.analytes, *self.number_columns]
        for name, ratio in definition.ratios.items():
            require_known(f"definition.ratios.{name}", [ratio.numerator, ratio.denominator], numbers)
        for name, column in self.columns_of("Observation").items():
            require_known(f"columns.{name}.analyte", [str(column.analyte)], self.analytes)
        definition.check(self)
        if self.model.compare and not (self.has_model or self.task.makes_calls):
            raise ValueError("model.compare needs a main model: give one its name and format under [model]")
        # The settings of the analyses are meant for the main study.
        is_variant = (info.context or {}).get("is_variant")
        for setting in (*definition.unused, *(() if is_variant else self._idle_settings())):
            table, _, key = setting.partition(".")
            sections = self.model.by_key.values() if table == "model" else [getattr(self, table)]
            if any(key in section.model_fields_set for section in sections):
                raise ValueError(f"{setting} does not apply to this study. Remove it")
        self._require_analyses_fit()
        self._in_words = definition.describe(self)
        return self

    def _idle_settings(self) -> Iterator[str]:
        """Those that no analysis of this study reads. No setting is accepted and ignored."""
        if not self.has_episodes:
            yield from ("alerting.ppv", "alerting.threshold")
        # With no model, a study of classes still serves a table that brings its own scores.
        if self.task.makes_calls:
            return
        yield from (f"analysis.{key}" for key in _OF_CLASSES)
        if self.task.may_be_censored:
            yield "analysis.local_models"
        if not self.has_model:
            yield from (f"analysis.{key}" for key in _OF_A_MODEL)
        if not self.gives_risk:
            yield "monitoring.update_years"
        if not self.is_scored:
            yield "analysis.min_cases"
        if not self.is_monitored:
            yield from (f"monitoring.{key}" for key in Monitoring.model_fields if key != "enabled")

    def _require_analyses_fit(self) -> None:
        analysis, monitoring, columns = self.analysis, self.monitoring, [*self.types, *self.columns]
        if analysis.bars and (self.task.makes_calls or not self.has_model):
            raise ValueError(
                f"analysis.{min(analysis.bars)} applies only to a model of an outcome. Remove it"
            )
        flags = [name for name, analyte in self.analytes.items() if analyte.detected]
        require_known("analysis.differentials_with", analysis.differentials_with, flags)
        require_known("analysis.bands", analysis.bands, [*analysis.subgroups, *self.numbers])
        # With classes, these may be columns of a table that is given to `evaluate`.
        if not self.task.makes_calls:
            require_known("analysis.subgroups", analysis.subgroups, columns)
            require_known("analysis.by", filter(None, [analysis.by]), columns)
            require_known("analysis.shareable", analysis.shareable, columns)
        require_known("monitoring.score", filter(None, [monitoring.score]), self.numbers)
        require_known(
            "monitoring.factors",
            monitoring.factors,
            ["diagnosis", *columns] if self.task.makes_calls else columns,
        )


_SETS = (
    *("codes", "icd10", "icd9", "remission", "relapse", "gives_way_to"),
    *("names", "exclude_names", "exclude_routes"),
)
"""The keys of a definition whose order means nothing."""


def digest(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def meaning(settings: Any, key: str = "") -> Any:
    """Without titles, and with lists of codes in one order."""
    if isinstance(settings, dict):
        kept = {name: value for name, value in settings.items() if name != "title" or isinstance(value, dict)}
        return {name: meaning(value, name) for name, value in kept.items()}
    return sorted(set(settings)) if key in _SETS and isinstance(settings, list) else settings
