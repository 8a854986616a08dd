"""Early warning: a short way to write a prediction study that scores each stay again and again, until an event."""

from dataclasses import replace
from math import inf
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pipeline.study.analytes import unit_key
from pipeline.study.base import Definition, Study
from pipeline.study.codes import CodeSet, IcdPrefixes
from pipeline.study.cohort import ALWAYS, CohortDefinition
from pipeline.study.definition import Criterion, EventDefinition, Index, Input, Selected, hours
from pipeline.study.definition import Outcome as FollowUp
from pipeline.study.events import ADMISSION, BUILT_IN, DEATH, Event, analyte_event, derived_event
from pipeline.study.in_words import period
from pipeline.study.mapping import LabelMapping, Mapping
from pipeline.study.prediction import all_criteria
from pipeline.study.section import Name, Section, Text, require_free, require_known, table_in

STATISTICS = {
    "count": "results in the look-back",
    "mean": "mean in the look-back",
    "median": "median in the look-back",
    "sd": "sample standard deviation in the look-back",
    "min": "minimum in the look-back",
    "max": "maximum in the look-back",
    "last": "last value, carried forward",
    "lag": "last value at the prediction before",
    "diff": "change since the prediction before",
}
_DEFAULT_NAMES = {"kdigo": "AKI", "death": "death", "icd": "diagnosis"}
_TEN_YEARS = 87_600
# Rounded, since KDIGO's 26.5 µmol/L is 0.2998 mg/dL.
_KDIGO_STAGE = """CASE
    WHEN ratio >= 3 OR (round(value, 3) >= 4 AND (rise >= 0.3 OR ratio >= 1.5)) THEN 3
    WHEN ratio >= 2 THEN 2
    WHEN rise >= 0.3 OR ratio >= 1.5 THEN 1
    ELSE 0 END"""
_MOST_STEPS_BACK = 720  # work grows with the steps that see each result


class Outcome(Section):
    type: Literal["kdigo", "death", "icd"] = Field(examples=["death"])
    name: Name | None = Field(None, examples=["sepsis"])
    title: Text | None = Field(None, examples=["hospital-acquired sepsis"])
    """What the report calls it, as it would stand in a sentence."""
    creatinine: Name | None = Field(None, examples=["Creatinine_mg_dL"])
    stage: int = Field(1, ge=1, le=3)
    """The lowest KDIGO stage that counts."""
    codes: IcdPrefixes = Field((), examples=[["A40", "A41"]])
    icd9: IcdPrefixes = Field((), examples=[["038", "995.91"]])
    """Without these, a stay that is coded in ICD-9 has an unknown outcome."""

    @property
    def label(self) -> str:
        """The class that models predict."""
        return self.name or _DEFAULT_NAMES[self.type]

    @property
    def words(self) -> str:
        if self.type == "death":
            return "death in hospital: during the stay, or on the day of discharge"
        if self.type == "icd":
            older = f" or ICD-9 {', '.join(self.icd9)}" if self.icd9 else ""
            return (
                f"a diagnosis of the stay under ICD-10 {', '.join(self.codes)}{older}, at its documented onset. A stay "
                "that is not coded yet, or only in another system, is left out"
            )
        return (
            f"the first blood sample at KDIGO stage {self.stage} or above. Stage 1 is a creatinine 0.3 mg/dL above "
            "the lowest of the 48 hours before, or 1.5 times the lowest of the 7 days before, results from before "
            "admission included. Stage 2 is twice that baseline. Stage 3 is three times, or a rise to 4 mg/dL or "
            "more. Urine output and dialysis are not used"
        )

    def event(self, mapping: Mapping) -> Event:
        if self.type == "death":
            return BUILT_IN[DEATH]
        if self.type == "icd":
            codes = mapping.conditions.icd(self.codes, self.icd9)
            codes |= CodeSet.of_tokens(mapping.labels.get(self.label, LabelMapping()).codes)
            return Event(self.label, "Condition", codes, lasts=False, title=self.title, mapped_under="labels")
        lowest = {"event": self.creatinine, "take": "min", "before": "0h", "hindsight": True}
        kdigo = {
            "title": f"Creatinine at KDIGO stage {self.stage} or above",
            "at": self.creatinine,
            "inputs": {
                "recent": lowest | {"from": "-48h"},
                "baseline": lowest | {"from": "-7d"},
                "rise": {"formula": "round(value - recent, 3)"},
                "ratio": {"formula": "round(value / baseline, 6)"},
                "stage": {"formula": _KDIGO_STAGE},
            },
            "where": f"stage >= {self.stage}",
            "value": "stage",
        }
        return derived_event("kdigo", EventDefinition.model_validate(kdigo))

    @model_validator(mode="after")
    def _codes_go_with_icd(self) -> Self:
        if (self.type == "icd") != bool(self.codes) or (self.icd9 and not self.codes):
            raise ValueError('type = "icd" needs codes, as in codes = ["A41"], and no other type takes them')
        return self


class EarlyWarningDefinition(Definition):
    outcome: Outcome = Field(examples=[{"type": "death"}])
    step_hours: float = Field(6, ge=0.25, le=_TEN_YEARS)
    lookback_hours: float = Field(48, gt=0, le=_TEN_YEARS)
    horizon_hours: float = Field(48, gt=0, le=_TEN_YEARS)
    max_steps: int | None = Field(None, ge=1, examples=[1])
    max_stay_days: int = Field(365, ge=1, le=3650)
    """A longer stay is taken for one whose end was never entered."""

    @model_validator(mode="after")
    def _spans_fit_the_step(self) -> Self:
        if self.horizon_hours < self.step_hours and self.max_steps != 1:
            raise ValueError("horizon_hours must be at least step_hours, or events fall between two steps")
        if min(self.lookback_hours / self.step_hours, self.max_steps or inf) > _MOST_STEPS_BACK:
            raise ValueError(
                f"lookback_hours spans over {_MOST_STEPS_BACK} steps, the limit. Take longer steps"
            )
        return self

    @classmethod
    def add_defaults(cls, settings: dict[str, Any]) -> None:
        settings.setdefault("analysis", {})
        table_in(settings, "analysis").setdefault("local_models", True)

    def check(self, study: Study) -> None:
        outcome = self.outcome
        if outcome.type == "kdigo":
            require_known("definition.outcome.creatinine", [str(outcome.creatinine)], self.analytes)
            creatinine = self.analytes[str(outcome.creatinine)]
            if unit_key(creatinine.unit or "") != "mg/dl" or (creatinine.possible or (0,))[0] <= 0:
                raise ValueError(
                    f'definition.analytes.{outcome.creatinine} needs unit = "mg/dL" and a possible range above 0, '
                    "as in possible = [0.1, 40], for KDIGO. Other units are converted in mapping.analytes"
                )
        if self.ratios or study.columns_of("Observation"):
            raise ValueError(
                "an early-warning study has many results of an analyte a stay, so it takes no definition.ratios "
                'and no columns with resource = "Observation". Remove them'
            )
        diagnoses = [outcome.label] if outcome.codes else []
        require_free("definition.analytes", self.analytes, [*BUILT_IN, "kdigo", *diagnoses])
        if outcome.codes and (label := outcome.label) in BUILT_IN:
            raise ValueError(f"definition.outcome.name: {label} is taken. Choose another, such as my_{label}")
        require_known("mapping.labels", study.mapping.labels, diagnoses)
        if study.has_model:
            keys = ("patient_id", "encounter_id", "step", "at")
            study.model.require_fit(study.numbers, [outcome.label], keys, study.texts)
        for model in study.model.by_key.values():
            if model.format == "scores" and not self._names_a_step(set(model.join_on)):
                raise ValueError(
                    f"join_on must tie each score of {model.name} to one step, or a later score would stand at an "
                    'earlier one. Example: join_on = ["encounter_id", "at"]'
                )

    def _names_a_step(self, keys: set[str]) -> bool:
        is_stay_and_step = "encounter_id" in keys and ("step" in keys or self.max_steps == 1)
        return is_stay_and_step or ("at" in keys and not keys.isdisjoint({"patient_id", "encounter_id"}))

    def expand(self, study: Study) -> CohortDefinition:
        step, ending = hours(self.step_hours), self.outcome.event(study.mapping)
        index = Index(event=(ADMISSION,), take="every", after=step, repeat=step, max_moments=self.max_steps)
        results = (analyte_event(replace(analyte, detected=False)) for analyte in study.analytes.values())
        inputs = {"hours": Input(title="Hours since admission", formula="stay_days * 24")}
        for name in self.analytes:
            inputs |= self._statistics(name)
        criteria, of_whole_stay = self._criteria()
        # A code is recorded at discharge. Without an onset it can label only a step that is followed to the end.
        is_once = self.max_steps == 1 and self.step_hours + self.horizon_hours >= 24 * self.max_stay_days
        outcome = FollowUp(
            name=self.outcome.label,
            title=self.outcome.title,
            events=(Selected(event=ending.name),),
            within=hours(self.horizon_hours),
            follow_up="stay",
            undated="counts" if self.outcome.type == "icd" and is_once else None,
        )
        return CohortDefinition(
            BUILT_IN | {event.name: event for event in (*results, ending)},
            index,
            inputs | of_whole_stay,
            all_criteria(criteria, index, study),
            outcome.task,
            outcome,
            names={"events_arrive": "analytes_arrive", "most_samples_scored": "most_steps_scored"},
            # A site's own column `sex` stands in the place of the usual one.
            given={name: type for name, type in ALWAYS.items() if name not in study.columns},
            hidden=("stay_days", *of_whole_stay),  # `hours` stands for the first
            watched=() if study.model.inputs else ("age", *(f"{name}_last" for name in self.analytes)),
            minor=(*ALWAYS, *inputs, *of_whole_stay),  # no model reads most of an analyte's statistics
        )

    def _criteria(self) -> tuple[dict[str, Criterion], dict[str, Input]]:
        """With the inputs that they read, which look at the whole stay."""

        def any_of(title: str, event: str | None, start: str, end: str, where: str | None = None) -> Input:
            window = {"from": start, "to": end, "hindsight": True}
            return Input.model_validate(
                {"title": title, "event": event, "take": "any", "where": where, **window}
            )

        criteria = {
            "adult": Criterion(title=f"Aged {self.adult_age} or more", keep=f"age >= {self.adult_age}"),
            "finished": Criterion(title=f"The stay ended within {self.max_stay_days} days", keep="has_ended"),
        }
        is_short = f"hours <= {24 * self.max_stay_days}"
        inputs = {"has_ended": any_of("The stay has ended", ADMISSION, ADMISSION, ADMISSION, is_short)}
        if self.outcome.type == "kdigo":
            criteria["measured"] = Criterion(
                title="A creatinine was taken during the stay", keep="has_creatinine"
            )
            inputs["has_creatinine"] = any_of(
                "Creatinine in the stay", self.outcome.creatinine, ADMISSION, "discharge"
            )
            criteria["uninjured"] = Criterion(
                title="No kidney injury in the 48 hours up to admission", keep="NOT injured_on_admission"
            )
            inputs["injured_on_admission"] = any_of(
                "Kidney injury on admission", "kdigo", "admission-48h", ADMISSION
            )
        return criteria, inputs

    def _statistics(self, name: str) -> dict[str, Input]:
        analyte, back = self.analytes[name], hours(self.lookback_hours)
        last = {"event": name, "take": "last", "from": f"admission-{back}"}
        special = {
            "last": last,
            "lag": last | {"delay": hours(self.step_hours)},
            "diff": {"formula": f'"{name}_last" - "{name}_lag"'},
        }
        title = f"{analyte.title}, {(analyte.unit or 'as reported').replace('10*', '10^')}"
        return {
            f"{name}_{key}": Input.model_validate(
                special.get(key, {"event": name, "take": key, "from": f"-{back}"})
                | {"title": f"{title}: {meaning}"}
            )
            for key, meaning in STATISTICS.items()
        }

    def describe(self, study: Study) -> dict[str, str]:
        limits = period(self.start, self.end)
        limit = f", at most {self.max_steps} a stay," if self.max_steps else ""
        return {
            "Design": f"Finished inpatient stays of patients aged {self.adult_age} or more"
            f"{f', admitted{limits},' if limits else ''} had a prediction every "
            f"{self.step_hours:g} hours{limit} until the outcome, discharge or death.",
            "Outcome": f"It is {self.outcome.words}.",
            "Inputs": "Each prediction can read the age, the hours since admission and, for each of "
            f"{', '.join(analyte.title for analyte in self.analytes.values())}: "
            "the count, mean, median, SD, minimum and "
            f"maximum of the last {self.lookback_hours:g} hours, the last value, that of the prediction before, and "
            "their difference. A result counts only from when it was issued.",
        }
