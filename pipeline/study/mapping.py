"""How one hospital codes its data, and the extra columns that it reads. Nothing here changes what a study means."""

from collections.abc import Iterable
from datetime import date
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveFloat, model_validator

from pipeline.study.analytes import AnalyteMapping
from pipeline.study.code_lists import CodeLists
from pipeline.study.codes import Code, CodeSet, Words
from pipeline.study.section import FilePath, Name, Section, Text
from pipeline.study.stays import EncounterSelectors, StayMapping


class LabelMapping(Section):
    """Exact codes outside ICD-10, written `system|code`."""

    codes: tuple[Text, ...] = Field((), examples=[["http://snomed.info/sct|91861009"]])
    remission: tuple[Text, ...] = Field((), examples=[["http://snomed.info/sct|91860005"]])
    relapse: tuple[Text, ...] = Field((), examples=[["https://hospital.example.org/dx|AML-R"]])


class ConditionMapping(Section):
    icd10_systems: tuple[Text, ...] = Field((), examples=[["http://hl7.org/fhir/sid/icd-10"]])
    icd9_systems: tuple[Text, ...] = Field((), examples=[["http://hl7.org/fhir/sid/icd-9-cm"]])
    spellings: tuple[Text, ...] = Field((), examples=[["C92.00 Z11"]])
    """Further spellings to ask a server for."""
    ignored_statuses: tuple[Text, ...] = Field((), examples=[["refuted"]])
    confirmed_statuses: tuple[Text, ...] = Field((), examples=[["confirmed"]])
    """A verification status that is in neither list is not understood."""
    certainty_extension: Text | None = Field(None, examples=["https://hospital.example.org/certainty"])
    ignored_certainties: tuple[Text, ...] = Field((), examples=[["A", "V"]])
    past_certainties: tuple[Text, ...] = Field((), examples=[["Z"]])
    confirmed_certainties: tuple[Text, ...] = Field((), examples=[["G"]])
    categories: tuple[Text, ...] = Field((), examples=[["encounter-diagnosis"]])
    """When set, a record needs one of these in `Condition.category`."""
    diagnosis_uses: tuple[Text, ...] = Field((), examples=[["DD"]])
    """When set, a record needs an Encounter that lists it with one of these in `diagnosis.use`."""

    def icd(self, icd10: Iterable[str], icd9: Iterable[str] = ()) -> CodeSet:
        """These prefixes, in the site's systems."""
        return CodeSet.of_prefixes(icd10, self.icd10_systems) | CodeSet.of_prefixes(icd9, self.icd9_systems)


class PatientMapping(Section):
    number_system: Text | None = Field(None, examples=["https://hospital.example.org/patient-number"])
    leave_out: FilePath | None = Field(None, examples=["opt-outs.csv"])
    only: FilePath | None = Field(None, examples=["consented.csv"])
    """Start from the patients on this list, and study nobody else."""
    group: Text | None = Field(
        None, pattern=r"^(Group/)?[A-Za-z0-9][A-Za-z0-9.-]*$", examples=["haematology"]
    )
    """Start from the members of this Group, and study nobody else."""

    @property
    def leaves_some_out(self) -> bool:
        return self.leave_out is not None or self.is_restricted

    @property
    def is_restricted(self) -> bool:
        return bool(self.only or self.group)

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.only and self.group:
            raise ValueError("only and group each say who is studied. Keep one of the two")
        return self


class LabMapping(Section):
    loinc_systems: tuple[Text, ...] = Field((), examples=[["http://loinc.org"]])
    unusable_statuses: tuple[Text, ...] = Field((), examples=[["entered-in-error"]])
    usable_statuses: tuple[Text, ...] = Field((), examples=[["final"]])
    """A status that is in neither list is not understood."""
    max_unconvertible_share: float = Field(0.2, ge=0, le=1)
    min_results_to_judge: int = Field(20, ge=1)
    latest_admissions: int = Field(20, ge=0)
    """The run stops when none of this many latest admissions has a result for an analyte; 0 turns that off."""


class ProcedureMapping(Section):
    """The site's own names for these systems, beside the usual ones."""

    icd10pcs_systems: tuple[Text, ...] = Field((), examples=[["https://hospital.example.org/pcs"]])
    icd9_systems: tuple[Text, ...] = Field((), examples=[["https://hospital.example.org/icd9-procedures"]])
    ops_systems: tuple[Text, ...] = Field((), examples=[["https://hospital.example.org/ops"]])


class MedicationMapping(Section):
    atc_systems: tuple[Text, ...] = Field((), examples=[["http://www.whocc.no/atc"]])


class EventMapping(EncounterSelectors, AnalyteMapping):
    values: dict[Text, float | Text] = Field({}, examples=[{"alert": 0, "unresponsive": 3}])
    """The study's value for each local code, word or boolean."""
    codes: tuple[Code, ...] = Field((), examples=[["https://lab.example.org/codes|HB"]])
    lists: CodeLists = Field((), examples=[["codes/local.csv"]])
    names: tuple[Words, ...] = Field((), examples=[["Eliquis"]])
    exclude_names: tuple[Words, ...] = Field((), examples=[["eye drops"]])
    exclude_routes: tuple[Words, ...] = Field((), examples=[["ophthalmic"]])
    complete: bool = False
    """Its codes and names find every such event, although the source has records in other code systems."""
    replaced: tuple[Text, ...] = Field((), examples=[["codes"]])
    """The keys that were written as `{ replace = [...] }`, and so stand in place of the event's own."""
    absent: bool = False
    """The source has nothing of this kind, and the study goes on without it."""


class TableMapping(Section):
    """How a table given to `score` or `evaluate` differs from the study's columns."""

    columns: dict[Name, Text] = Field({}, examples=[{"MCHC_g_L": "MCHC"}])
    units: dict[Name, Text] = Field({}, examples=[{"MCHC_g_L": "g/dL"}])
    means: dict[Text, Text] = Field({}, examples=[{"LAM": "AML"}])
    """The label that a value in the column of diagnoses stands for."""


class Mapping(Section):
    time_zone: ZoneInfo = Field(ZoneInfo("UTC"), examples=["Europe/Berlin"])
    own_bases: tuple[Text, ...] = Field((), examples=[["https://fhir.example.org/fhir"]])
    """The addresses under which absolute references name this hospital's patients."""
    cleared_modifiers: tuple[Text, ...] = Field((), examples=[["https://hospital.example.org/fhir/reviewed"]])
    """Modifier extensions, by URL, that leave a resource fit to use."""
    max_not_understood_share: float = Field(0.2, ge=0, le=1)
    conditions: ConditionMapping = ConditionMapping()
    stays: StayMapping = StayMapping()
    patients: PatientMapping = PatientMapping()
    labs: LabMapping = LabMapping()
    procedures: ProcedureMapping = ProcedureMapping()
    medications: MedicationMapping = MedicationMapping()
    events: dict[Name, EventMapping] = Field({}, examples=[{"haemoglobin": {"codes": ["HB"]}}])
    deaths: Literal["all", "in_hospital"] | None = Field(None, examples=["in_hospital"])
    """Which deaths the source learns of."""
    outcomes: Literal["all"] | None = Field(None, examples=["all"])
    """The source learns of the study's outcome wherever it happens."""
    complete_until: date | None = Field(None, examples=[date(2025, 12, 31)])
    """The data is complete up to the start of this day."""
    table: TableMapping = TableMapping()
    labels: dict[Name, LabelMapping] = {}
    analytes: dict[Name, AnalyteMapping] = {}
    unit_sets: dict[Name, dict[Text, PositiveFloat]] = Field({}, examples=[{"counts": {"/nL": 1}}])


class ExtraColumn(Section):
    """One of `[columns]`, which is taken from a resource by FHIRPath."""

    resource: Literal["Patient", "Encounter", "Observation"] = Field(examples=["Patient"])
    """The Patient, the index stay, or the chosen result of `analyte`."""
    title: Text | None = Field(None, examples=["Ward"])
    path: Text = Field(examples=["gender"])
    analyte: Name | None = Field(None, examples=["WBC_G_L"])
    type: Literal["text", "number"] = "text"
    names_people: bool | None = Field(None, examples=[False])
    """False clears the column, so that shared outputs show its values. Else they are numbered."""

    @model_validator(mode="after")
    def _names_its_analyte(self) -> Self:
        if (self.resource == "Observation") != (self.analyte is not None):
            raise ValueError('`analyte` goes with resource = "Observation", and only with it')
        return self
