"""Studies that start from a first diagnosis and score each patient once."""

from typing import Literal

from pydantic import Field

from pipeline.study.base import Definition, Study
from pipeline.study.codes import CodeSet, IcdPrefixes
from pipeline.study.cohort import LEFT_OUT, CohortDefinition, Filter
from pipeline.study.definition import Index, Input, hours
from pipeline.study.events import Event, analyte_event
from pipeline.study.in_words import period
from pipeline.study.mapping import LabelMapping, Mapping
from pipeline.study.section import Name, Section, Text, require_free, require_known
from pipeline.study.task import Task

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

    def check(self, study: Study) -> None:
        require_known("mapping.labels", study.mapping.labels, self.labels)
        require_free("definition.labels", self.labels, [*self.analytes, HISTORY, DIFFERENTIAL_HISTORY, "all"])
        for name, label in self.labels.items():
            others = [other for other in self.labels if other != name]
            require_known(f"definition.labels.{name}.gives_way_to", label.gives_way_to, others)
        keys = ["patient_id", "encounter_id", *study.columns]
        study.model.require_fit(study.numbers, self.labels, keys, study.texts)

    def expand(self, study: Study) -> CohortDefinition:
        events = [_label_event(name, label, study.mapping) for name, label in self.labels.items()]
        for name, history in (HISTORY, self.history), (DIFFERENTIAL_HISTORY, self.differential_history):
            codes = study.mapping.conditions.icd(history.icd10, history.icd9)
            events.append(Event(name, "Condition", codes, lasts=False, is_history=True))
        events += map(analyte_event, study.analytes.values())
        left_out = LEFT_OUT._replace(failed="on the site's list")
        by_group = sorted(self.labels.items(), key=lambda item: item[1].group != "target")
        valued = tuple(name for name, analyte in self.analytes.items() if not analyte.detected)
        return CohortDefinition(
            {event.name: event for event in events},
            Index(event=tuple(self.labels), take="first"),
            self._inputs(),
            ({"left_out": left_out} if study.mapping.patients.leave_out else {}) | self._criteria(),
            Task.of_classes(study.model.classes, (name for name, _ in by_group)),
            groups={name: label.group for name, label in by_group},
            traced=tuple(self.analytes),
            names={
                "inputs": "earliest_labs",
                "samples": "cohort",
                "events_arrive": "analytes_arrive",
                "most_samples_scored": "most_patients_scored",
                "baselines": "local_models",
                "baseline_logistic": "logistic",
                "baseline_boosted": "boosted",
                **{f"compare_{key}": key for key in study.model.compare},
            },
            given={"age": "number"},
            watched=valued,
            baseline_inputs=study.model.inputs or ("age", *valued, *self.ratios, *study.number_columns),
            needs_onset=self.steps.onset and not self.allow_missing_onset,
        )

    def _inputs(self) -> dict[str, Input]:
        """The model is given the first results of the admission, whenever they were issued."""
        inputs, window = {}, {"from": f"-{hours(self.lab_hours_before)}", "to": hours(self.lab_hours_after)}
        for name, analyte in self.analytes.items():
            take = "max" if analyte.detected else "first"
            inputs[name] = Input.model_validate({"event": name, "take": take, "hindsight": True, **window})
        for name, ratio in self.ratios.items():
            quotient = f'"{ratio.numerator}"::DOUBLE / "{ratio.denominator}"::DOUBLE'
            inputs[name] = Input(title=ratio.title, formula=f"{ratio.factor!r}::DOUBLE * {quotient}")
        return inputs

    def _criteria(self) -> dict[str, Filter]:
        criteria = {
            "inpatient": Filter(
                "no inpatient stay",
                "with an inpatient stay",
                "Keeps patients with an inpatient stay that has a record; the earliest is the index stay",
            ),
            "initial_diagnosis": Filter(
                "earlier disease, remission or relapse",
                "at their first diagnosis",
                "Keeps initial diagnoses: no remission alone, relapse or history in the index stay, and nothing "
                f"recorded over {self.earlier_disease_days} days before it",
            ),
            "single_diagnosis": Filter(
                "several diagnoses",
                "with a single diagnosis",
                "Keeps patients whose index stay has one diagnosis",
            ),
            "onset": Filter(
                "onset too far off, or unknown",
                f"with onset within {self.onset_days} days of admission",
                f"Keeps patients whose earliest onset is within {self.onset_days} days of admission",
            ),
            "study_period": Filter(
                "outside the period",
                "admitted in the study period",
                f"Keeps admissions{period(self.start, self.end) or ' of any date'}",
            ),
            "adult": Filter(
                "younger, or of unknown age",
                f"aged {self.adult_age} or more",
                f"Keeps patients aged {self.adult_age} or more on the day of admission",
            ),
            "labs": Filter("a value is missing", "with every laboratory value: included"),
        }
        for name in (name for name, is_on in self.steps if not is_on):
            when_on = criteria[name].description
            description = when_on and f"Switched off in this study. When on: {when_on}"
            criteria[name] = criteria[name]._replace(description=description, is_on=False)
        return criteria

    def describe(self, study: Study) -> dict[str, str]:
        limits = period(self.start, self.end) if self.steps.study_period else ""
        codes = "; ".join(f"{name} {', '.join(label.codes)}" for name, label in self.labels.items())
        before = f"{self.lab_hours_before:g} hours before " if self.lab_hours_before else ""
        inputs = "; ".join(map(study.title_of, study.model.inputs))
        takes = f" The model takes {inputs or 'none: its scores were supplied'}." if study.has_model else ""
        passed = (one.passed.partition(":")[0] for one in self._criteria().values() if one.is_on)
        kept = [f"The cohort holds patients {', '.join(passed)}."]
        if self.steps.initial_diagnosis:
            kept.append(
                f"A record over {self.earlier_disease_days} days before the stay shows earlier disease."
            )
        if self.steps.onset:
            kept.append(
                f"Patients with no known onset are {'included' if self.allow_missing_onset else 'excluded'}."
            )
        return {
            "Design": "Retrospective validation on routine records in FHIR"
            f"{f', of admissions{limits}' if limits else ''}. Every eligible patient was included, once.",
            "Diagnoses": f"At the earliest stay with one of these ICD-10 codes, or a local code mapped to it: {codes}.",
            "Criteria": " ".join(kept),
            "Inputs": f"For each analyte, the earliest usable result from {before}"
            f"admission to {self.lab_hours_after:g} hours after it, converted by its unit.{takes}",
        }


def _label_event(name: str, label: Label, mapping: Mapping) -> Event:
    local = mapping.labels.get(name, LabelMapping())
    current, remission, relapse = (
        mapping.conditions.icd(getattr(label, state)) | CodeSet.of_tokens(getattr(local, state))
        for state in ("codes", "remission", "relapse")
    )
    codes = current | remission | relapse
    return Event(
        name, "Condition", codes, remission, relapse, lasts=False, title=label.title, mapped_under="labels"
    )
