"""The `score` command, and the options that it shares with `evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from assets.cli.options import ModelFile, StudyFile, option
from assets.cli.terminal import progress, say, show_table

if TYPE_CHECKING:
    from pipeline.study.mapping import TableMapping

READING = "Reading the table"
Table = Annotated[Path, typer.Argument(help="A CSV, Excel or Parquet file with one row for each patient.")]
Columns = Annotated[
    list[str] | None,
    option(
        "column", "Your header for one of the study's columns, as in MCHC_g_L=MCHC.", "NAME=HEADER", READING
    ),
]
Units = Annotated[
    list[str] | None, option("unit", "The unit of a column, as in MCHC_g_L=g/dL.", "NAME=UNIT", READING)
]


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
    given, loaded = table_mapping(column, unit), load_study(study)
    with progress() as report:
        facts = task.score(loaded, table, out, model, given, report)
    if loaded.model.stand_in:
        say("This is a stand-in model, trained on synthetic data.", style="yellow")
    _show(loaded.model.name, facts)
    say(f"\nWritten to {out}. For research use only.")


def table_mapping(
    columns: list[str] | None, units: list[str] | None, means: list[str] | None = None
) -> "TableMapping":
    from pipeline.study.mapping import TableMapping

    return TableMapping.model_construct(
        columns=pairs(columns, "--column"), units=pairs(units, "--unit"), means=pairs(means, "--means")
    )


def pairs(given: list[str] | None, hint: str) -> dict[str, str]:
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
