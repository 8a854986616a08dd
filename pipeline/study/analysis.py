"""What a study asks for beyond its cohort: its analyses, its monitoring, and how it runs night after night."""

from datetime import date
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveInt, model_validator

from pipeline.study.model import ModelSpec
from pipeline.study.section import Name, Section, Text, require_known

Period = Literal["year", "quarter", "month"]


class Monitoring(Section):
    enabled: bool = True
    score: Name | None = Field(None, examples=["dice"])
    """A numeric column to follow, in place of the Brier score."""
    higher_is_better: bool | None = Field(None, examples=[True])
    """Of `score`. Unless set, a change in it is called neither better nor worse."""
    smoothing: float = Field(0.03, gt=0, le=0.2)
    """The newest patient's weight in the moving average."""
    period: Period | None = Field(None, examples=["quarter"])
    """Unless set, the longest of which the data spans three."""
    factors: tuple[Text, ...] = Field((), examples=[["analyser", "ward"]])
    impersonal_factors: tuple[Text, ...] = Field((), examples=[["scanner"]])
    """Columns of a table given to `evaluate` that name no person, so that shared outputs may show them."""
    false_alarms_per_year: float = Field(0.02, gt=0, le=0.2)
    """For all streams together."""
    baseline_from: date | None = Field(None, examples=[date(2024, 1, 1)])
    """The search for drift ignores earlier admissions."""
    acknowledged: tuple[Text, ...] = Field((), examples=[["input-MCV_fL-2021-apr"]])
    """The keys of alarms that have been dealt with."""
    update_years: int = Field(2, ge=0, le=100)
    """How often the backtest updates the model; 0 leaves the backtest out."""


class Alerting(Section):
    ppv: float = Field(0.33, gt=0, lt=1)
    """The share of alerting steps that should be right."""
    threshold: float | None = Field(None, ge=0, le=1, examples=[0.2])
    """The score from which the model alerts, where that is given instead of chosen to reach `ppv`."""


# How a study runs night after night. Nothing here changes a result.


class Operation(Section):
    hour: int = Field(2, ge=0, le=23)
    minute: int = Field(0, ge=0, le=59)
    time_zone: ZoneInfo | None = Field(None, examples=["Europe/Berlin"])
    """The schedule's time zone, when it is not the data's."""
    keep_runs: int = Field(30, ge=1)
    max_shrink: float = Field(0.1, ge=0, le=1)
    """A cohort that loses more than this share overnight waits for the operator."""
    fresh_hours: int = Field(26, ge=1)


Share = Annotated[float, Field(gt=0, le=1)]

CLEARED_BY_NAME = ("site", "sex")
"""The columns whose values are taken to name nobody."""


class Alternative(Section):
    """Another reasonable choice: some keys of the definition, which it changes as a site file would."""

    title: Text = Field(examples=["Only patients aged 65 or more"])
    enabled: bool = True
    definition: dict[str, Any] = Field({}, examples=[{"start": date(2020, 1, 1)}])
    mapping: dict[Literal["events", "analytes", "labels", "outcomes"], Any] = Field(
        {}, examples=[{"outcomes": "all"}]
    )
    """The local codes of what it adds, and whether the source is taken to learn of every outcome."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if self.enabled and not (self.definition or self.mapping):
            raise ValueError(
                "it changes nothing. Give it a key of the definition, as in definition.start = 2020-01-01"
            )
        return self


class PublishedCohort(Section):
    title: Text = Field(examples=["Test patients"])
    auroc: dict[Name, tuple[Share, Share, Share]] = Field(examples=[{"AML": [0.88, 0.83, 0.93]}])
    """By class: the estimate, then the bounds of its 95% interval."""
    patients: dict[Name, PositiveInt] = Field({}, examples=[{"AML": 107}])


class Published(Section):
    model: Text = Field(examples=["AI-PAL"])
    """The name of the model that these figures belong to. No other is judged by them."""
    credit: Text = Field(examples=["Alcazer et al., Lancet Digital Health 2024"])
    internal: Name = Field(examples=["test"])
    """The cohort on which the authors tested it: the performance that a hospital expects."""
    cohorts: dict[Name, PublishedCohort] = Field(
        examples=[{"test": {"title": "Test patients", "auroc": {"AML": [0.88, 0.83, 0.93]}}}]
    )
    patients: dict[Name, PositiveInt] = Field({}, examples=[{"AML": 745}])
    """By class, those whom `quartiles` describes."""
    quartiles: dict[Name, dict[Name, tuple[float, float, float]]] = Field(
        {}, examples=[{"age": {"AML": [51, 64, 73]}}]
    )
    """By input and class: lower quartile, median and upper quartile."""

    @model_validator(mode="after")
    def _internal_is_known(self) -> Self:
        require_known("internal", [self.internal], self.cohorts)
        return self


class Analysis(Section):
    seed: int = Field(0, ge=0)
    resamples: int = Field(2000, ge=100, le=100_000)
    min_count: int = Field(5, ge=1)
    """Shared outputs withhold figures of fewer patients, and give one bound for counts up to two more."""
    shareable: tuple[Text, ...] = Field((), examples=[["ward"]])
    """Text columns that name no person, so that shared outputs may show their values."""
    min_cases: int = Field(20, ge=2)
    """A class with fewer cases, or fewer controls, is too small to judge."""
    expected_auroc: float | None = Field(None, gt=0.5, lt=1, examples=[0.85])
    """For a class with no published figure."""
    margin: float = Field(0.05, ge=0.001, lt=0.5)
    """A model holds when its AUROC is surely no further than this below the expected one."""
    min_sensitivity: float | None = Field(None, gt=0, lt=1, examples=[0.7])
    """A bar at the model's first threshold, like the next two. Where stays are scored repeatedly, it is per stay."""
    min_ppv: float | None = Field(None, gt=0, lt=1, examples=[0.2])
    max_alert_rate: float | None = Field(None, gt=0, lt=1, examples=[0.1])
    """The share of the predictions that may be alerts."""
    published: Published | None = None
    departures: str = Field("", examples=["The bar comes from outpatients, and these are inpatients."])
    """How the study departs from the paper that sets its bar. It stands beside the verdict."""
    live_since: date | None = Field(None, examples=[date(2024, 1, 1)])
    """The day from which staff acted on the model. Only the time before it is judged."""

    characteristics: bool = False
    with_differentials: bool = False
    missing_analytes: int = Field(0, ge=0)
    """Also judge the cohort together with the patients who lack up to this many analytes."""
    differentials_with: tuple[Name, ...] = Field((), examples=[["blasts_detected"]])
    recalibration: bool = False
    recalibration_resamples: int = Field(1000, ge=100, le=100_000)
    net_benefit: bool = False
    specificities: tuple[Share, ...] = Field((), examples=[[0.9]])
    ppvs: tuple[Share, ...] = Field((), examples=[[0.9]])
    local_models: bool = False
    subgroups: tuple[Text, ...] = Field((), examples=[["sex", "age"]])
    bands: dict[Text, tuple[float, ...]] = Field({}, examples=[{"age": [40, 65]}])
    """Where a numeric subgroup column is cut, when not at its median."""
    by: Text | None = Field(None, examples=["hospital"])
    """Every main figure, and a site summary, for each value of this column."""

    @property
    def groupings(self) -> tuple[str, ...]:
        """The columns whose groups are set against each other."""
        return tuple(dict.fromkeys(filter(None, [self.by, *self.subgroups])))

    @property
    def bars(self) -> dict[str, float]:
        """Those that are set, by their key."""
        keys = ("min_sensitivity", "min_ppv", "max_alert_rate")
        return {key: bar for key in keys if (bar := getattr(self, key)) is not None}

    def published_beside(self, model: ModelSpec) -> Published | None:
        """What a report shows. Beside a stand-in it is an illustration."""
        return self.published if self.published and (model.stand_in or self.is_published(model)) else None

    def is_published(self, model: ModelSpec) -> bool:
        return self.published is not None and self.published.model == model.name and not model.stand_in

    def claimed_auroc(self, model: ModelSpec, name: str) -> float | None:
        """What the authors of this very model found for a class."""
        if self.published and self.is_published(model):
            return self.published.cohorts[self.published.internal].auroc.get(name, [None])[0]
        return None
