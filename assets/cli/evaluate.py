"""The `evaluate` command."""

from typing import Annotated

import typer

from assets.cli.options import By, ModelFile, Out, option
from assets.cli.score import READING, Columns, Table, Units, table_mapping
from assets.cli.terminal import progress, say

_OUTCOME = "Predicting an outcome"
_TREND = "Following the model over time"
Text = str | None
Texts = list[str] | None


def evaluate(
    context: typer.Context,
    table: Table,
    out: Out,
    label: Annotated[Text, option("label", "The column of true diagnoses or outcomes.", "COLUMN")] = None,
    study: Annotated[
        Text,
        option(
            "study",
            "A study file, or a bundled study's name. Without one, the table's columns decide.",
            "FILE|NAME",
        ),
    ] = None,
    by: By = None,
    subgroup: Annotated[
        Texts, option("subgroup", "Give the AUROC for each value of this column.", "COLUMN")
    ] = None,
    shareable: Annotated[
        Texts,
        option("shareable", "This column names no person, so shared files may show its values.", "COLUMN"),
    ] = None,
    predict: Annotated[
        bool, option("predict", "Score the rows with the study's model, with no guards on its inputs.")
    ] = False,
    model: ModelFile = None,
    model_name: Annotated[
        Text,
        option(
            "model-name", "The model that gave the table's probabilities, if it is not the study's.", "NAME"
        ),
    ] = None,
    expected_auroc: Annotated[
        float | None, option("expected-auroc", "The AUROC to expect where none is published.", "NUMBER")
    ] = None,
    column: Columns = None,
    unit: Units = None,
    means: Annotated[
        Texts,
        option(
            "means", "The class that one of your diagnoses stands for, as in LAM=AML.", "VALUE=LABEL", READING
        ),
    ] = None,
    time: Annotated[
        Text,
        option(
            "time",
            "The column of follow-up times. --label then says how it ended, with 0 for censored.",
            "COLUMN",
            _OUTCOME,
        ),
    ] = None,
    horizon: Annotated[
        float | None,
        option("horizon", "How far ahead the model predicts, in the unit of --time.", "NUMBER", _OUTCOME),
    ] = None,
    competing: Annotated[
        Texts, option("competing", "A value of --label that stands for a competing event.", "VALUE", _OUTCOME)
    ] = None,
    points: Annotated[
        Text, option("points", "The column of a score that is not a probability.", "COLUMN", _OUTCOME)
    ] = None,
    threshold: Annotated[
        list[float] | None,
        option("threshold", "Count a score as positive from this value up.", "NUMBER", _OUTCOME),
    ] = None,
    date: Annotated[Text, option("date", "The column of dates.", "COLUMN", _TREND)] = None,
    score: Annotated[
        Text, option("score", "Follow this column in place of the Brier score.", "COLUMN", _TREND)
    ] = None,
    higher_is_better: Annotated[
        bool, option("higher-is-better", "A higher --score is the better one, as with Dice.", section=_TREND)
    ] = False,
    factor: Annotated[
        Texts, option("factor", "A column that may explain a change, such as the scanner.", "COLUMN", _TREND)
    ] = None,
) -> None:
    """Validate a model on a table, with no FHIR, and write the report.

    The table needs a column of true diagnoses or outcomes. It also needs a column of probabilities for each class,
    named like p_AML, unless --predict or --points gives the scores.
    """
    source = context.get_parameter_source("model")
    predict = predict or (source is not None and source.name == "COMMANDLINE")
    from pipeline.tasks.evaluate.request import Request, mistake_in

    request = Request(
        table=table,
        out=out,
        label=label,
        study=study,
        by=by,
        subgroups=tuple(subgroup or ()),
        shareable=tuple(shareable or ()),
        mapping=table_mapping(column, unit, means),
        predict=predict,
        model=model,
        model_name=(model_name or "").strip() or None,
        expected_auroc=expected_auroc,
        date=date,
        score=score,
        higher_is_better=higher_is_better,
        factors=tuple(factor or ()),
        time=time,
        horizon=horizon,
        competing=tuple(competing or ()),
        points=points,
        thresholds=tuple(threshold or ()),
    )
    if mistake := mistake_in(request):
        context.fail(mistake)
    from assets.cli.closing import show_files, show_verdicts
    from pipeline.tasks.evaluate import run

    with progress() as report:
        evaluated, remarks = run.evaluate(request, report)
    latest = out / "latest"
    if label:
        show_verdicts(latest, evaluated)
    say("\n".join(["", *remarks]))
    show_files(latest, evaluated)
