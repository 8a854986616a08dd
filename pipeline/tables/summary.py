"""The site summary, which is all that leaves a hospital and holds no row of a patient, and the tables of `pool`."""

from datetime import date
from typing import Literal

from pydantic import Field

from pipeline.study.section import Section, Text
from pipeline.tables.schema import COUNT, DAY, FLAG, NUMBER, TEXT, Column, Table

FORMAT: Literal["fhir-cohort site summary"] = "fhir-cohort site summary"
VERSION = 3
CALIBRATION = ("calibration_slope", "calibration_intercept")
LOG_RATIO = "log_observed_expected"

Unit = Literal["patients", "samples", "steps", "episodes"]


class Estimate(Section):
    estimate: float = Field(ge=-1e6, le=1e6)
    variance: float = Field(ge=0, le=1e30)


class Area(Estimate):
    estimate: float = Field(ge=0, le=1)
    variance: float = Field(ge=0, le=1)


class Internal(Section):
    """The model's result on its authors' own test set."""

    auroc: float = Field(ge=0, le=1)
    cases: int = Field(ge=1, le=10**12)
    controls: int = Field(ge=1, le=10**12)


class ClassSummary(Section):
    unit: Unit = "patients"
    cases: int | None = Field(None, ge=0, le=10**12)
    controls: int | None = Field(None, ge=0, le=10**12)
    """Either is null when it is too small to share."""
    auroc: Area | None = None
    calibration_slope: Estimate | None = None
    calibration_intercept: Estimate | None = None
    log_observed_expected: Estimate | None = None
    """Formats 1 and 2 lack it, and `expected_auroc`."""
    expected_auroc: float | None = Field(None, gt=0, lt=1)
    """What the study holds the model to."""
    no_auroc_because: str | None = None
    internal: Internal | None = None


class ModelIdentity(Section):
    name: Text
    sha256: str
    is_verified: bool
    """False where the site was given scores, and only says which model made them."""


class Summary(Section):
    format: Literal["fhir-cohort site summary"]
    format_version: int
    about: str
    as_of: date | None = None
    """When its data was read. Format 1 does not say."""
    data_end: date | None = None
    """The first day of the month in which its data end, where that is known."""
    study: Text
    site: Text | None
    group: str
    grouped_by: str | None
    includes_training: bool = False
    """The model was trained on some of these patients."""
    origin: str
    """Alike in summaries of the same data, so that `pool` notices patients who would count twice."""
    synthetic: bool
    model: ModelIdentity
    definition_sha256: str
    format_1_definitions: list[str] = []
    """The hashes by which summaries of format 1 know the same definition."""
    mapping: dict[str, str] = {}
    """How the site finds stays and diagnoses. Empty for a table, and in format 1."""
    min_count: int = Field(ge=1)
    counts: Literal["exact", "rounded", "withheld"]
    classes: dict[str, ClassSummary]


POOLED = "pooled"
"""The group of the figures that combine the sites."""
UNNAMED = "Unnamed site"
MARGIN = 0.05
"""A change in AUROC that is larger than this matters."""

SITES = Table(
    "sites",
    "What each site gave, for each class",
    (
        Column("site", TEXT, "Its name in the report, and its `group` in the metrics"),
        Column("class", TEXT, "The class, judged against the rest"),
        Column("file", TEXT, "Where it was read"),
        Column("source", TEXT, "`summary`, or `published` for a row of a table"),
        Column("includes_training", FLAG, "The model was trained on some of its patients"),
        Column(
            "data_end", DAY, "The first day of the month in which its data end; null where that is not known"
        ),
        Column("unit", TEXT, "What cases and controls count: `patients`, `samples`, `steps` or `episodes`"),
        Column("cases", COUNT, "Null when withheld"),
        Column("controls", COUNT, "Null when withheld"),
        Column("min_count", COUNT, "The site's: beside an AUROC, a withheld count is this or up to two more"),
        *(
            column
            for name in ("auroc", *CALIBRATION, LOG_RATIO)
            for column in (Column(name, NUMBER, "As given"), Column(f"{name}_variance", NUMBER, "As given"))
        ),
        Column("no_auroc_because", TEXT, "Why the site gave none"),
        Column("expected_auroc", NUMBER, "What the site's study holds the model to"),
        Column("internal_auroc", NUMBER, "The model's, on its authors' own test set"),
        Column("internal_cases", COUNT, "Of that test set"),
        Column("internal_controls", COUNT, "Of that test set"),
    ),
    key=("site", "class"),
)
