"""The tables from the candidates to the predictions. Every study has them, under the same key columns."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import pyarrow as pa

from pipeline.study.base import Study
from pipeline.study.checking import Types
from pipeline.study.expressions import Type
from pipeline.study.model import ModelSpec
from pipeline.study.task import probability_name
from pipeline.tables.extracted import PATIENT_ID, extra_columns
from pipeline.tables.schema import COUNT, FLAG, INSTANT, NUMBER, TEXT, Column, Table

KEY = ("patient_id", "at")
"""What names a candidate, and so a sample."""
ONE_FLOW = "samples"
"""The `group` of everyone in a study whose flow chart has one flow."""

_STAY = Column("encounter_id", TEXT, "The stay in which the index event happened, if any")
_AT = Column("at", INSTANT, "The moment of prediction, in UTC")
_STEP = Column("step", COUNT, "Which of its index event's moments it is, from 1")
_GROUP = Column(
    "group", TEXT, "The flow that counts it: `target` or `differential` with classes, else `samples`"
)
_DIAGNOSIS = Column("diagnosis", TEXT, "The study's label")
_ADMITTED_AT = Column("admitted_at", INSTANT, "Admission, in UTC")
_TYPES: dict[Type, pa.DataType] = {"number": NUMBER, "count": COUNT, "flag": FLAG, "text": TEXT}
_ENDING = (
    Column("ended_by", TEXT, "`event`, `competing`, `censored`, `discharge` or `horizon`"),
    Column("days", NUMBER, "From the moment to that end"),
    Column("outcome", FLAG, "The outcome happened within the horizon; null when censored"),
)
_UNDATED = Column(
    "is_undated", FLAG, "The outcome is a diagnosis with no onset, so `days` only bounds its time"
)

_DECISIONS = Table(
    "decisions",
    "The verdict on each candidate",
    (
        PATIENT_ID,
        _STAY,
        _AT,
        _GROUP,
        Column("index_at", INSTANT, "The time of the index event"),
        Column("first_at", INSTANT, "The first moment that this index event gives"),
        _ADMITTED_AT,
        Column("discharged_at", INSTANT, "Of the stay, also where that is after the moment"),
        Column("excluded_at", TEXT, "The first step that failed; null when included"),
        Column("reason", TEXT, "Why, in words that hold no date or value of the patient"),
    ),
    key=KEY,
)
_SETTLED_BY_RULES = (
    Column("encounters", COUNT, "Stays with one of the patient's records"),
    Column("inpatient_encounters", COUNT, "Those that are inpatient stays"),
    _DIAGNOSIS,
    Column("admitted", TEXT, "Admission, as written"),
    Column("age", NUMBER, "Years at admission, with their fraction"),
)

ATTRITION = Table(
    "attrition",
    "How many candidates each criterion leaves, in the order of the criteria",
    (
        Column("step", TEXT, "`candidate`, then each criterion"),
        Column("group", TEXT, "`target` or `differential` in a study with classes; else `samples`"),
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
        Column("analyte", TEXT, "The event, for results and the like"),
        Column("unit", TEXT, "Their unit, as written"),
        Column("count", COUNT, "Resources, or patients where the finding says so"),
        Column("patients", COUNT, "The patients whose resources they are, at least; null where not counted"),
    ),
    key=("resource", "finding", "analyte", "unit"),
)


def sample_columns(study: Study) -> tuple[Column, ...]:
    """Those that say which sample a row is about."""
    return (PATIENT_ID, _STAY, _AT, _STEP) if study.cohort.index.repeat else (PATIENT_ID, _STAY, _AT)


def decisions_table(study: Study) -> Table:
    table = _DECISIONS.plus(*sample_columns(study)[3:])
    return table.plus(*_SETTLED_BY_RULES) if "inpatient" in study.cohort.criteria else table


def verdicts_so_far(study: Study, name: str) -> Table:
    description = "Each candidate, with the verdict so far"
    return replace(decisions_table(study), name=name, description=description, is_published=False)


def range_names(name: str) -> tuple[str, str]:
    """The columns with the ends of an input's range. They are there only if the source makes some input a range."""
    return f"{name} at least", f"{name} at most"


def ranged_among(schema: pa.Schema) -> Types:
    """The inputs of a table that have such columns."""
    kinds = {arrow: kind for kind, arrow in _TYPES.items()}
    return {
        column.name: kinds[column.type] for column in schema if range_names(column.name)[0] in schema.names
    }


def _input_columns(study: Study, types: Types, ranged: Collection[str]) -> Iterator[Column]:
    for name, type in types.items():
        yield Column(name, _TYPES[type], study.measurements.get(name) or study.title_of(name))
    for name in ranged:
        lowest, highest = range_names(name)
        yield Column(
            lowest, NUMBER, f"Where {name} is a range, or is null for not being understood: its lower end"
        )
        yield Column(highest, NUMBER, "Its upper end")


def inputs_table(study: Study, types: Types, ranged: Collection[str] = ()) -> Table:
    description = "The inputs of every candidate that reached them, before any criterion on them"
    table = Table("inputs", description, (PATIENT_ID, _AT, *_input_columns(study, types, ranged)), key=KEY)
    return table.plus(*extra_columns(study))


def samples_table(study: Study, types: Types, ranged: Collection[str] = ()) -> Table:
    inputs, outcome = _input_columns(study, types, ranged), study.cohort.outcome
    if outcome is None:
        columns = [_DIAGNOSIS, _GROUP, _ADMITTED_AT, *inputs]
    else:
        columns = [*inputs, *_ENDING, *([_UNDATED] if outcome.undated == "counts" else [])]
    description = "The included moments of prediction, with their inputs and their outcome or class"
    return Table("samples", description, sample_columns(study), key=KEY).plus(*columns, *extra_columns(study))


def cohort_table(study: Study) -> Table:
    """Of a study with classes, where a sample is a patient at their admission."""
    columns = tuple(column for column in samples_table(study, study.types).columns if column != _AT)
    return Table("cohort", "The included patients and their values", columns, key=("patient_id",))


REASON_SEPARATOR = "; "


def prediction_columns(model: ModelSpec) -> list[Column]:
    """All but `refusal` and `is_out_of_distribution` are null for a patient who is refused."""
    return [
        *(Column(probability_name(name), NUMBER, f"The probability of {name}") for name in model.classes),
        Column("refusal", TEXT, "Every reason why there is no prediction; null when scored"),
        Column("is_out_of_distribution", FLAG, "Scored, with an input outside the training data's range"),
        Column("out_of_distribution_inputs", TEXT, "Those inputs"),
        Column("confident_call", TEXT, "The class at or above its confident cutoff, if any"),
        Column("overall_call", TEXT, "The confident class, else the first at its overall cutoff, if any"),
        *(Column(f"excluded_{name}", FLAG, f"{name} is confidently excluded") for name in model.classes),
    ]


def _predicted(study: Study) -> list[Column]:
    own = (outcome.score for outcome in study.task.outcomes if outcome.score != outcome.risk)
    scores = (Column(name, NUMBER, "On the model's own scale") for name in own)
    return [*scores, *prediction_columns(study.model)]


def predictions_table(study: Study) -> Table:
    columns = (*sample_columns(study), *_predicted(study))
    return Table("predictions", "The model's verdict on each sample", columns)


def table_predictions(study: Study) -> Table:
    columns = (
        Column("line", COUNT, "The row's line in the table"),
        *_predicted(study),
    )
    return Table("predictions", "The model's verdict on each row of a table", columns, key=("line",))
