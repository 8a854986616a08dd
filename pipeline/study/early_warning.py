"""Early warning: a short way to write a prediction study that scores each stay again and again, until an event."""

from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from pipeline.study.analytes import unit_key
from pipeline.study.base import OF_PREDICTION, Definition, Study, with_default
from pipeline.study.checking import ALWAYS, Types
from pipeline.study.codes import CodeSet, IcdPrefixes
from pipeline.study.cohort import CohortDefinition, follow_up_criteria
from pipeline.study.definition import Criterion, EventDefinition, Index, Input, Selected, hours
from pipeline.study.definition import Outcome as FollowUp
from pipeline.study.events import ADMISSION, BUILT_IN, DEATH, Event, analyte_event, derived_event
from pipeline.study.in_words import missing_data, period
from pipeline.study.mapping import LabelMapping
from pipeline.study.section import Name, Section, Text, require_known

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


class EarlyWarningStudy(Study):
    kind: Literal["early-warning"]
    definition: EarlyWarningDefinition

    @cached_property
    def cohort(self) -> CohortDefinition:
        rules, step = self.definition, hours(self.definition.step_hours)
        index = Index(event=(ADMISSION,), take="every", after=step, repeat=step, max_moments=rules.max_steps)
        ending, checks = self._outcome_event(), self._checks()
        results = (analyte_event(replace(analyte, detected=False)) for analyte in self.analytes.values())
        inputs = {"hours": Input(title="Hours since admission", formula="stay_days * 24")}
        for name in self.analytes:
            inputs |= {f"{name}_{key}": taken for key, taken in self._statistics(name).items()}
        stated = {
            "adult": Criterion(title=f"Aged {rules.adult_age} or more", keep=f"age >= {rules.adult_age}")
        }
        for name, (title, keep, taken) in checks.items():
            inputs[keep.removeprefix("NOT ")] = Input.model_validate(
                taken | {"take": "any", "hindsight": True}
            )
            stated[name] = Criterion(title=title, keep=keep)
        # A code is recorded at discharge. Without an onset it can label only a step that is followed to the end.
        is_once = rules.max_steps == 1 and rules.step_hours + rules.horizon_hours >= 24 * rules.max_stay_days
        outcome = FollowUp(
            name=rules.outcome.label,
            title=rules.outcome.title,
            events=(Selected(event=ending.name),),
            within=hours(rules.horizon_hours),
            follow_up="stay",
            undated="counts" if rules.outcome.type == "icd" and is_once else None,
        )
        leaves_out, has_period = bool(self.mapping.patients.leave_out), bool(rules.start or rules.end)
        events = BUILT_IN | {event.name: event for event in (*results, ending)}
        return CohortDefinition(
            events,
            index,
            inputs,
            follow_up_criteria(stated, index, leaves_out, has_period),
            outcome,
            names={"events_arrive": "analytes_arrive", "most_samples_scored": "most_steps_scored"},
        )

    def _outcome_event(self) -> Event:
        outcome, systems = self.definition.outcome, self.mapping.conditions
        if outcome.type == "death":
            return BUILT_IN[DEATH]
        if outcome.type == "icd":
            codes = CodeSet.of_prefixes(outcome.codes, systems.icd10_systems)
            codes |= CodeSet.of_prefixes(outcome.icd9, systems.icd9_systems)
            codes |= CodeSet.of_tokens(self.mapping.labels.get(outcome.label, LabelMapping()).codes)
            return Event(
                outcome.label, "Condition", codes, lasts=False, title=outcome.title, mapped_under="labels"
            )
        lowest = {"event": outcome.creatinine, "take": "min", "before": "0h", "hindsight": True}
        kdigo = {
            "title": f"Creatinine at KDIGO stage {outcome.stage} or above",
            "at": outcome.creatinine,
            "inputs": {
                "recent": lowest | {"from": "-48h"},
                "baseline": lowest | {"from": "-7d"},
                "rise": {"formula": "round(value - recent, 3)"},
                "ratio": {"formula": "round(value / baseline, 6)"},
                "stage": {"formula": _KDIGO_STAGE},
            },
            "where": f"stage >= {outcome.stage}",
            "value": "stage",
        }
        return derived_event("kdigo", EventDefinition.model_validate(kdigo))

    def _checks(self) -> dict[str, tuple[str, str, dict[str, object]]]:
        """By name, the criteria on a whole stay: a title, the condition, and the input that it reads."""
        rules = self.definition
        ended = {"title": "The stay has ended", "event": ADMISSION, "from": ADMISSION, "to": ADMISSION}
        checks: dict[str, tuple[str, str, dict[str, object]]] = {
            "finished": (
                f"The stay ended within {rules.max_stay_days} days",
                "has_ended",
                {**ended, "where": f"hours <= {24 * rules.max_stay_days}"},
            )
        }
        if rules.outcome.type == "kdigo":
            checks["measured"] = (
                "A creatinine was taken during the stay",
                "has_creatinine",
                {"title": "Creatinine in the stay", "event": rules.outcome.creatinine}
                | {"from": ADMISSION, "to": "discharge"},
            )
            checks["uninjured"] = (
                "No kidney injury in the 48 hours up to admission",
                "NOT injured_on_admission",
                {
                    "title": "Kidney injury on admission",
                    "event": "kdigo",
                    "from": "admission-48h",
                    "to": ADMISSION,
                },
            )
        return checks

    def _statistics(self, name: str) -> dict[str, Input]:
        back, step = hours(self.definition.lookback_hours), hours(self.definition.step_hours)
        last = {"event": name, "take": "last", "from": f"admission-{back}"}
        special = {
            "last": last,
            "lag": last | {"delay": step},
            "diff": {"formula": f'"{name}_last" - "{name}_lag"'},
        }
        unit = f"{self.analytes[name].title}, {(self.analytes[name].unit or 'as reported').replace('10*', '10^')}"
        return {
            key: Input.model_validate(
                special.get(key, {"event": name, "take": key, "from": f"-{back}"})
                | {"title": f"{unit}: {meaning}"}
            )
            for key, meaning in STATISTICS.items()
        }

    @property
    def given_inputs(self) -> Types:
        """A site's own column `sex` stands in the place of the usual one."""
        return {name: kind for name, kind in ALWAYS.items() if name not in self.columns}

    @cached_property
    def numbers(self) -> list[str]:
        """No model gets the inputs of the criteria, which look at the whole stay. `hours` stands for `stay_days`."""
        hidden = {"stay_days", *(name for name, taken in self.cohort.inputs.items() if taken.hindsight)}
        return [name for name in super().numbers if name not in hidden]

    @property
    def watched_inputs(self) -> list[str]:
        return self.model_inputs or ["age", *(f"{name}_last" for name in self.analytes)]

    @property
    def described_inputs(self) -> list[str]:
        """Every analyte gives many statistics, most of which no model reads."""
        return self.watched_inputs

    @property
    def methods(self) -> dict[str, str]:
        rules = self.definition
        limits = period(rules.start, rules.end)
        limit = f", at most {rules.max_steps} a stay," if rules.max_steps else ""
        return {
            "Design": f"Finished inpatient stays of patients aged {rules.adult_age} or more"
            f"{f', admitted{limits},' if limits else ''} had a prediction every "
            f"{rules.step_hours:g} hours{limit} until the outcome, discharge or death.",
            "Outcome": f"It is {rules.outcome.words}.",
            "Inputs": "Each prediction can read the age, the hours since admission and, for each of "
            f"{', '.join(analyte.title for analyte in self.analytes.values())}: "
            "the count, mean, median, SD, minimum and "
            f"maximum of the last {rules.lookback_hours:g} hours, the last value, that of the prediction before, and "
            "their difference. A result counts only from when it was issued.",
            **missing_data(self.model, self.title_of),
        }

    @model_validator(mode="before")
    @classmethod
    def _has_baselines(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return with_default(settings, "analysis", local_models=True)

    @model_validator(mode="after")
    def _creatinine_is_known(self) -> Self:
        outcome = self.definition.outcome
        if outcome.type == "kdigo":
            require_known("definition.outcome.creatinine", [str(outcome.creatinine)], self.analytes)
            creatinine = self.analytes[str(outcome.creatinine)]
            if unit_key(creatinine.unit or "") != "mg/dl" or (creatinine.possible or (0,))[0] <= 0:
                raise ValueError(
                    f'definition.analytes.{creatinine.name} needs unit = "mg/dL" and a possible range above 0, '
                    "as in possible = [0.1, 40], for KDIGO. Other units are converted in mapping.analytes"
                )
        return self

    @model_validator(mode="after")
    def _models_fit(self, info: ValidationInfo) -> Self:
        if self.definition.ratios or self.columns_of("Observation"):
            raise ValueError(
                "an early-warning study has many results of an analyte a stay, so it takes no definition.ratios "
                'and no columns with resource = "Observation". Remove them'
            )
        reserved = (
            *BUILT_IN,
            "kdigo",
            *([self.definition.outcome.label] if self.definition.outcome.codes else []),
        )
        if taken := [name for name in self.analytes if name in reserved]:
            raise ValueError(
                f"definition.analytes.{taken[0]}: that name is taken. Choose another, such as my_{taken[0]}"
            )
        if self.definition.outcome.codes and (label := self.definition.outcome.label) in BUILT_IN:
            raise ValueError(f"definition.outcome.name: {label} is taken. Choose another, such as my_{label}")
        require_known("mapping.labels", self.mapping.labels, self.diagnoses)
        if self.model.format != "none":
            keys = ("patient_id", "encounter_id", "step", "at")
            self.model.require_fit(self.numbers, [self.definition.outcome.label], keys, self.texts)
        elif self.model.compare:
            raise ValueError(
                "model.compare needs a main model: give one its name, format and classes under [model]"
            )
        for model in (self.model, *self.model.compare.values()):
            if model.format == "scores" and not self._names_a_step(set(model.join_on)):
                raise ValueError(
                    f"join_on must tie each score of {model.name} to one step, or a later score would stand at an "
                    'earlier one. Example: join_on = ["encounter_id", "at"]'
                )
        self.analysis.require_fit((), self.numbers)
        self.require_settings_apply(info, *OF_PREDICTION)
        return self

    def _names_a_step(self, keys: set[str]) -> bool:
        is_stay_and_step = "encounter_id" in keys and ("step" in keys or self.definition.max_steps == 1)
        return is_stay_and_step or ("at" in keys and not keys.isdisjoint({"patient_id", "encounter_id"}))
