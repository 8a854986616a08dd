"""What a model says of each patient."""

from pipeline.study.base import Study
from pipeline.study.model import ModelSpec
from pipeline.tables.cohort import sample_columns
from pipeline.tables.schema import COUNT, FLAG, NUMBER, TEXT, Column, Table

REASON_SEPARATOR = "; "
SCORE = Column("score", NUMBER, "On the model's own scale")


def probability_name(label: str) -> str:
    return f"p_{label}"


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


def predictions_table(study: Study) -> Table:
    columns = (*sample_columns(study), *[SCORE] * bool(study.target), *prediction_columns(study.model))
    return Table("predictions", "The model's verdict on each sample", columns)


def table_predictions(study: Study) -> Table:
    columns = (
        Column("line", COUNT, "The row's line in the table"),
        *[SCORE] * bool(study.target),
        *prediction_columns(study.model),
    )
    return Table("predictions", "The model's verdict on each row of a table", columns, key=("line",))
