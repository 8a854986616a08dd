"""The tables that the cohort rules of a diagnosis study write."""

from dataclasses import replace

from pipeline.study.base import Study
from pipeline.tables.extracted import CONDITIONS, PATIENT_ID, extra_columns, labs_table
from pipeline.tables.schema import COUNT, FLAG, INSTANT, NUMBER, TEXT, Column, Table

GROUP = Column("group", TEXT, "`target` or `differential`")
ENCOUNTER_ID = Column("encounter_id", TEXT, "The index stay")
DIAGNOSIS = Column("diagnosis", TEXT, "The study's label")
ADMITTED_AT = Column("admitted_at", INSTANT, "Admission, in UTC")
AGE = Column("age", NUMBER, "Years at admission, with their fraction")

RECORDS = Table(
    "records",
    "Each matching Condition with its patient, once for every stay that it belongs to",
    (
        PATIENT_ID,
        *(
            column
            for column in CONDITIONS.columns
            if column.name not in ("subject", "encounter", "keys", "malformed")
        ),
        Column("link", TEXT, "How the stay was found: `reference` or `recorded date`; else `void` or `none`"),
        Column("is_dangling", FLAG, "`Condition.encounter` names no Encounter of this patient"),
        Column("is_in_part", FLAG, "The link leads to a part of the stay, such as a ward's contact"),
        Column("encounter_id", TEXT, "The stay"),
        Column("is_inpatient", FLAG, "Of the stay"),
        Column("admitted", TEXT, "The stay's admission, as written"),
        Column(
            "is_stay_unclear", FLAG, "The linked Encounter, or one at the top of the stay, is not understood"
        ),
    ),
    key=("condition_id", "label", "encounter_id"),
)

DECISIONS = Table(
    "decisions",
    "The verdict on each candidate",
    (
        PATIENT_ID,
        GROUP,
        Column("excluded_at", TEXT, "The first step that failed; null when included"),
        Column("reason", TEXT, "Why, in words that hold no date or value of the patient"),
        Column("encounters", COUNT, "Stays with one of the patient's records"),
        Column("inpatient_encounters", COUNT, "Those that are inpatient stays"),
        ENCOUNTER_ID,
        DIAGNOSIS,
        Column("admitted", TEXT, "Admission, as written"),
        ADMITTED_AT,
        AGE,
    ),
    key=("patient_id",),
)

ATTRITION = Table(
    "attrition",
    "How many candidates each criterion leaves, in the order of the criteria",
    (
        Column("step", TEXT, "`candidate`, then each criterion"),
        Column(
            "group", TEXT, "`target` or `differential` for patients; else `stays`, or `samples` for moments"
        ),
        Column("remaining", COUNT, "Candidates after the criterion"),
        Column("excluded", COUNT, "Candidates that it excluded"),
        Column(
            "encounters",
            COUNT,
            "Their stays; for patients who have no index stay yet, all stays with a record",
        ),
        Column("patients", COUNT, "Their patients"),
    ),
    key=("step", "group"),
)

RULE_EFFECTS = Table(
    "rule_effects",
    "Each rule that goes beyond the Essen paper's one paragraph of filters, and the patients it affected",
    (
        Column("rule", TEXT, "A short name"),
        Column("description", TEXT, "What the rule does"),
        Column("patients", COUNT, "Patients that it affected"),
    ),
    key=("rule",),
)

DATA_QUALITY = Table(
    "data_quality",
    "What was wrong with the data that the study used",
    (
        Column("resource", TEXT, "The type of resource"),
        Column("finding", TEXT, "What was wrong"),
        Column("analyte", TEXT, "For laboratory results"),
        Column("unit", TEXT, "For laboratory results, as written"),
        Column("count", COUNT, "Resources, or patients where the finding says so"),
        Column("patients", COUNT, "The patients whose resources they are, at least; null where not counted"),
    ),
    key=("resource", "finding", "analyte", "unit"),
)


def value_columns(study: Study) -> list[Column]:
    """The analytes and ratios."""
    analytes = [
        Column(name, FLAG, f"{each.title}: any result above zero")
        if each.detected
        else Column(name, NUMBER, f"{each.title}, {each.unit or 'as reported'}")
        for name, each in study.analytes.items()
    ]
    ratios = study.definition.ratios.items()
    return [
        *analytes,
        *(Column(name, NUMBER, f"{each.title}, {each.unit or 'ratio'}") for name, each in ratios),
    ]


def cohort_table(study: Study) -> Table:
    columns = (PATIENT_ID, ENCOUNTER_ID, DIAGNOSIS, GROUP, ADMITTED_AT, AGE)
    table = Table("cohort", "The included patients and their values", columns, key=("patient_id",))
    return table.plus(*value_columns(study), *extra_columns(study))


def analytes_table(study: Study) -> Table:
    description = "The values of everyone who reached the laboratory step, with nulls"
    table = replace(cohort_table(study), name="analytes", description=description)
    return table.plus(Column("missing_analytes", COUNT, "Required analytes with no usable result"))


def lab_results_table(study: Study) -> Table:
    table = replace(
        labs_table(study),
        name="lab_results",
        description="Every result considered, and its verdict",
        is_published=True,
    )
    return table.plus(
        Column("original_unit", TEXT, "The unit that was converted from, else the first one given"),
        Column("value", NUMBER, "In the analyte's unit; null when the unit is unknown"),
        Column("is_usable", FLAG, "The result could have been taken"),
        Column("verdict", TEXT, "`taken`, `passed over`, or why the result is not usable"),
    )
