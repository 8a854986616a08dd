"""Studies that start from a first diagnosis and score each patient once."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from pipeline.study.base import OF_PREDICTION, Definition, Study
from pipeline.study.checking import Types
from pipeline.study.codes import CodeSet, IcdPrefixes
from pipeline.study.cohort import LEFT_OUT, CohortDefinition, Filter
from pipeline.study.definition import Index, Input, hours
from pipeline.study.events import Event, analyte_event
from pipeline.study.in_words import missing_data, period
from pipeline.study.mapping import LabelMapping
from pipeline.study.section import Name, Section, Text, require_known

Group = Literal["target", "differential"]
HISTORY, DIFFERENTIAL_HISTORY = "history", "differential_history"
"""The events that show earlier disease. The second counts for differential patients only."""


class Label(Section):
    title: Text | None = Field(None, examples=["Acute myeloid leukaemia"])
    group: Group = Field(examples=["target"])
    codes: IcdPrefixes = Field(examples=[["C92.0"]])
    gives_way_to: tuple[Name, ...] = Field((), examples=[["APL"]])
    remission: IcdPrefixes = Field((), examples=[["C92.01"]])
    relapse: IcdPrefixes = Field((), examples=[["C92.02"]])


class History(Section):
    """Codes that make nobody a candidate, but show earlier disease."""

    icd10: IcdPrefixes = Field((), examples=[["Z85.6"]])
    icd9: IcdPrefixes = Field((), examples=[["205.0"]])


class Steps(Section):
    """Which rules apply. A step that is off passes everyone."""

    inpatient: bool = True
    initial_diagnosis: bool = True
    single_diagnosis: bool = True
    onset: bool = True
    study_period: bool = True
    adult: bool = True
    labs: bool = True


class DiagnosisDefinition(Definition):
    labels: dict[Name, Label] = Field(
        min_length=1, examples=[{"AML": {"group": "target", "codes": ["C92.0"]}}]
    )
    history: History = History()
    differential_history: History = History()
    steps: Steps = Steps()
    earlier_disease_days: int = Field(15, ge=0, le=36_500)
    onset_days: int = Field(15, ge=0, le=36_500)
    allow_missing_onset: bool = False
    lab_hours_before: float = Field(0, ge=0, le=87_600)
    lab_hours_after: float = Field(72, ge=0, le=87_600)


class DiagnosisStudy(Study):
    kind: Literal["diagnosis"]
    definition: DiagnosisDefinition

    @cached_property
    def cohort(self) -> CohortDefinition:
        """The model is given the first results of the admission, whenever they were issued."""
        rules = self.definition
        window = {
            "from": f"-{hours(rules.lab_hours_before)}",
            "to": hours(rules.lab_hours_after),
            "hindsight": True,
        }
        inputs = {
            name: Input.model_validate(
                {"event": name, "take": "max" if analyte.detected else "first"} | window
            )
            for name, analyte in self.analytes.items()
        }
        for name, ratio in rules.ratios.items():
            formula = (
                f'{ratio.factor!r}::DOUBLE * "{ratio.numerator}"::DOUBLE / "{ratio.denominator}"::DOUBLE'
            )
            inputs[name] = Input(title=ratio.title, formula=formula)
        events = [
            *(self._label_event(name, label) for name, label in rules.labels.items()),
            self._history_event(HISTORY, rules.history),
            self._history_event(DIFFERENTIAL_HISTORY, rules.differential_history),
            *map(analyte_event, self.analytes.values()),
        ]
        by_group = sorted(rules.labels.items(), key=lambda item: item[1].group != "target")
        return CohortDefinition(
            {event.name: event for event in events},
            Index(event=tuple(rules.labels), take="first"),
            inputs,
            self._criteria(),
            outcome=None,
            groups={name: label.group for name, label in by_group},
            traced=tuple(self.analytes),
            names={
                "inputs": "earliest_labs",
                "samples": "cohort",
                "events_arrive": "analytes_arrive",
                "most_samples_scored": "most_patients_scored",
            },
        )

    def _criteria(self) -> dict[str, Filter]:
        rules = self.definition
        criteria = {
            "left_out": LEFT_OUT._replace(failed="on the site's list"),
            "inpatient": Filter(
                "no inpatient stay",
                "with an inpatient stay",
                "Keeps patients with an inpatient stay that has a record; the earliest is the index stay",
            ),
            "initial_diagnosis": Filter(
                "earlier disease, remission or relapse",
                "at their first diagnosis",
                "Keeps initial diagnoses: no remission alone, relapse or history in the index stay, and nothing "
                f"recorded over {rules.earlier_disease_days} days before it",
            ),
            "single_diagnosis": Filter(
                "several diagnoses",
                "with a single diagnosis",
                "Keeps patients whose index stay has one diagnosis",
            ),
            "onset": Filter(
                "onset too far off, or unknown",
                f"with onset within {rules.onset_days} days of admission",
                f"Keeps patients whose earliest onset is within {rules.onset_days} days of admission",
            ),
            "study_period": Filter(
                "outside the period",
                "admitted in the study period",
                f"Keeps admissions{period(rules.start, rules.end) or ' of any date'}",
            ),
            "adult": Filter(
                "younger, or of unknown age",
                f"aged {rules.adult_age} or more",
                f"Keeps patients aged {rules.adult_age} or more on the day of admission",
            ),
            "labs": Filter("a value is missing", "with every laboratory value: included"),
        }
        for name in (name for name, is_on in rules.steps if not is_on and criteria[name].description):
            off = f"Switched off in this study. When on: {criteria[name].description}"
            criteria[name] = criteria[name]._replace(description=off)
        return {
            name: criterion
            for name, criterion in criteria.items()
            if name != "left_out" or self.mapping.patients.leave_out
        }

    @property
    def given_inputs(self) -> Types:
        return {"age": "number"}

    def applies(self, criterion: str) -> bool:
        return bool(getattr(self.definition.steps, criterion, True))

    @property
    def needs_encounters(self) -> bool:
        return self.definition.steps.inpatient

    @property
    def needs_onset(self) -> bool:
        return self.definition.steps.onset and not self.definition.allow_missing_onset

    @property
    def watched_inputs(self) -> list[str]:
        measured = (name for name, analyte in self.analytes.items() if not analyte.detected)
        return list(dict.fromkeys([*self.model.inputs, *measured]))

    @property
    def methods(self) -> dict[str, str]:
        rules = self.definition
        limits = period(rules.start, rules.end) if rules.steps.study_period else ""
        codes = "; ".join(f"{name} {', '.join(label.codes)}" for name, label in rules.labels.items())
        before = f"{rules.lab_hours_before:g} hours before " if rules.lab_hours_before else ""
        applied = (one for name, one in self._criteria().items() if name != "left_out" and self.applies(name))
        kept = [f"The cohort holds patients {', '.join(one.passed.partition(':')[0] for one in applied)}."]
        if rules.steps.initial_diagnosis:
            kept.append(
                f"A record over {rules.earlier_disease_days} days before the stay shows earlier disease."
            )
        if rules.steps.onset:
            kept.append(f"Patients with no known onset are {'excluded' if self.needs_onset else 'included'}.")
        return {
            "Design": "Retrospective validation on routine records in FHIR"
            f"{f', of admissions{limits}' if limits else ''}. Every eligible patient was included, once.",
            "Diagnoses": f"At the earliest stay with one of these ICD-10 codes, or a local code mapped to it: {codes}.",
            "Criteria": " ".join(kept),
            "Inputs": f"For each analyte, the earliest usable result from {before}"
            f"admission to {rules.lab_hours_after:g} hours after it, converted by its unit. "
            f"The model takes {'; '.join(map(self.title_of, self.model.inputs)) or 'none: its scores were supplied'}.",
            **missing_data(self.model, self.title_of),
        }

    def _history_event(self, name: str, history: History) -> Event:
        systems = self.mapping.conditions
        codes = CodeSet.of_prefixes(history.icd10, systems.icd10_systems)
        codes |= CodeSet.of_prefixes(history.icd9, systems.icd9_systems)
        return Event(name, "Condition", codes, lasts=False, is_history=True)

    def _label_event(self, name: str, label: Label) -> Event:
        local = self.mapping.labels.get(name, LabelMapping())
        current, remission, relapse = (
            CodeSet.of_prefixes(getattr(label, state), self.mapping.conditions.icd10_systems)
            | CodeSet.of_tokens(getattr(local, state))
            for state in ("codes", "remission", "relapse")
        )
        codes = current | remission | relapse
        return Event(
            name,
            "Condition",
            codes,
            remission,
            relapse,
            lasts=False,
            title=label.title,
            mapped_under="labels",
        )

    @model_validator(mode="after")
    def _labels_are_known(self, info: ValidationInfo) -> Self:
        labels = self.definition.labels
        require_known("mapping.labels", self.mapping.labels, labels)
        if taken := sorted(labels.keys() & {*self.analytes, HISTORY, DIFFERENTIAL_HISTORY}):
            raise ValueError(
                f"definition.labels.{taken[0]}: that name is taken. Choose another, such as my_{taken[0]}"
            )
        for name, label in labels.items():
            others = [other for other in labels if other != name]
            require_known(f"definition.labels.{name}.gives_way_to", label.gives_way_to, others)
        self.model.require_fit(
            self.numbers, labels, ["patient_id", "encounter_id", *self.columns], self.texts
        )
        self.analysis.require_fit(
            [name for name, analyte in self.analytes.items() if analyte.detected], self.numbers
        )
        self.require_settings_apply(info, *OF_PREDICTION)
        return self
