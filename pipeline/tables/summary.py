"""The site summary: all that leaves a hospital for `pool`. No field of it can hold a row of a patient."""

from datetime import date
from typing import Literal

from pydantic import Field

from pipeline.study.section import Section, Text

FORMAT: Literal["fhir-cohort site summary"] = "fhir-cohort site summary"
VERSION = 2
CALIBRATION = ("calibration_slope", "calibration_intercept")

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
