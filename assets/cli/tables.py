"""The commands that work on tables and summaries: `score`, `evaluate` and `pool`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from assets.cli.options import By, ModelFile, Out, StudyFile, is_typed, option
from assets.cli.terminal import progress, say, show_reports, show_table
from pipeline.errors import CohortError

if TYPE_CHECKING:
    from pipeline.study.mapping import TableMapping

_READING, _OUTCOME, _TREND = "Reading the table", "Predicting an outcome", "Following the model over time"
Text = str | None
Texts = list[str] | None
Table = Annotated[Path, typer.Argument(help="A CSV, Excel or Parquet file with one row for each patient.")]
Columns = Annotated[
    Texts, option("column", "Your header for a study's column, as in MCHC_g_L=MCHC.", "NAME=HEADER", _READING)
]
Units = Annotated[Texts, option("unit", "The unit of a column, as in MCHC_g_L=g/dL.", "NAME=UNIT", _READING)]
_SUMMARIES = "Site summaries (.json), folders of them, or tables of published auroc, cases and controls."


def score(
    table: Table,
    out: Annotated[Path, option("out", "The file to write: .csv, .xlsx or .parquet.", "FILE")],
    study: StudyFile = None,
    model: ModelFile = None,
    column: Columns = None,
    unit: Units = None,
) -> None:
    """Add the model's probabilities and calls to a table, or the reasons why it gives none."""
    from pipeline.study.load import load_study
    from pipeline.tables.spreadsheet.write import SUFFIXES
    from pipeline.tasks import score as task

    if out.suffix.lower() not in SUFFIXES:
        raise typer.BadParameter(f"end the file's name with {', '.join(SUFFIXES)}.", param_hint="--out")
    given, loaded = _mapping(column, unit), load_study(study)
    with progress() as report:
        facts = task.score(loaded, table, out, model, given, report)
    if loaded.model.stand_in:
        say("This is a stand-in model, trained on synthetic data.", style="yellow")
    _show(loaded.model.name, facts)
    say(f"\nWritten to {out}. For research use only.")


def evaluate(
    context: typer.Context,
    table: Table,
    out: Out,
    label: Annotated[Text, option("label", "The column of true diagnoses or outcomes.", "COLUMN")] = None,
    study: Annotated[
        Text, option("study", "A study's file or name. Without one, the table's columns decide.", "FILE|NAME")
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
        Text, option("model-name", "Whose the probabilities are, if not the study's model's.", "NAME")
    ] = None,
    expected_auroc: Annotated[
        float | None, option("expected-auroc", "The AUROC to expect where none is published.", "NUMBER")
    ] = None,
    column: Columns = None,
    unit: Units = None,
    means: Annotated[
        Texts, option("means", "The class for one of your labels, as in LAM=AML.", "VALUE=LABEL", _READING)
    ] = None,
    time: Annotated[
        Text,
        option("time", "The column of follow-up times. A --label of 0 is then censored.", "COLUMN", _OUTCOME),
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
    predict = predict or is_typed(context, "model")
    from pipeline.tasks.evaluate.request import requested

    try:
        request = requested(locals(), _mapping(column, unit, means))
    except CohortError as mistake:
        context.fail(str(mistake))
    from assets.cli.closing import show_files, show_verdicts
    from pipeline.tasks.evaluate import run

    with progress() as report:
        evaluated, remarks = run.evaluate(request, report)
    latest = out / "latest"
    if label:
        show_verdicts(latest, evaluated)
    say("\n".join(["", *remarks]))
    show_files(latest, evaluated)


def pool(
    summaries: Annotated[list[Path], typer.Argument(metavar="SUMMARY", help=_SUMMARIES)], out: Out
) -> None:
    """Combine the results of several hospitals. It needs no data of single patients."""
    from pipeline.report.pooling import overview
    from pipeline.report.pooling.answer import finding
    from pipeline.tasks import pooling

    pooled = pooling.pool(summaries, out)
    for notice in pooled.notices:
        say(notice, style="yellow")
    for answer in (finding(pooled, name) for name in pooled.classes):
        say(f"{answer.headline} {answer.text}")
    table = overview(pooled)
    show_table(table.title, table.header, table.rows)
    show_reports(out / "latest")


def _mapping(columns: Texts, units: Texts, means: Texts = None) -> "TableMapping":
    from pipeline.study.mapping import TableMapping

    return TableMapping.model_construct(
        columns=_pairs(columns, "--column"), units=_pairs(units, "--unit"), means=_pairs(means, "--means")
    )


def _pairs(given: Texts, hint: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, _, value in (map(str.strip, pair.partition("=")) for pair in given or ()):
        if not (name and value) or values.setdefault(name, value) != value:
            raise typer.BadParameter("write NAME=VALUE, with each name once.", param_hint=hint)
    return values


def _show(model: str, facts: Mapping[str, Any]) -> None:
    say(f"{model} scored {facts['scored']:,} of {facts['scored'] + facts['refused']:,} rows.")
    if facts["out_of_distribution"]:
        say(f"Scored, but flagged for an input outside the training data: {facts['out_of_distribution']:,}.")
    if facts.get("unmatched_scores"):
        say(f"Scores that match no row of the table: {facts['unmatched_scores']:,}.")
    if facts["refusals"]:
        rows = [(f"{count:,}", reason) for reason, count in facts["refusals"].items()]
        show_table(
            f"Refused: {facts['refused']:,}. A row can have several reasons.", ("Rows", "Reason"), rows
        )
    if any("looks like" in reason for reason in facts["refusals"]):
        say("\nIf a whole column is in another unit, say so with --unit NAME=UNIT.")
