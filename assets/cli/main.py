"""The `fhir-cohort` command."""

import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from assets.cli import starting, stored, tables
from assets.cli.run import demo, run, ui
from assets.cli.terminal import complain
from pipeline.errors import CohortError

app = typer.Typer(
    epilog="To see what it does, run `fhir-cohort demo`. For a command's options, run `fhir-cohort COMMAND --help`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["--help", "-h"]},
)

_SERVER = "--source https://fhir.example.org/fhir --study site.toml"
_COMMANDS: dict[str, dict[Callable[..., None], str]] = {
    "Starting out": {
        demo: "--study lace",
        starting.studies: "",
        starting.init: "site.toml --study lace",
        starting.doctor: _SERVER,
        starting.load: "--synthetic --server http://127.0.0.1:8080/fhir",
    },
    "Running a study on FHIR data": {run: f"{_SERVER} --out results", ui: "--demo"},
    "Working on an output folder": {
        stored.explain: "12345 --out results",
        stored.review: "filled-review.xlsx --out results",
        stored.accept: "--out results",
        stored.runs: "--out results",
        stored.pin: "latest --out results",
    },
    "Working on tables and summaries": {
        tables.score: "patients.csv --out scored.csv",
        tables.evaluate: "scored.csv --label diagnosis --out evaluation",
        tables.pool: "north.json south.json --out pooled",
    },
}
"""By section of the help: each command, with an example of its arguments."""

for section, examples in _COMMANDS.items():
    for command, example in examples.items():
        epilog = f"Example: fhir-cohort {command.__name__} {example}" if example else None
        app.command(rich_help_panel=section, epilog=epilog)(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"fhir-cohort {version('fhir-cohort')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", help="Show the version and exit.", metavar=" ", callback=_show_version, is_eager=True
)


@app.callback()
def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    """Finds out whether a published clinical model works on your hospital's patients."""


def main() -> None:
    os.umask(0o077)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin from the moment that it is loaded
    gc.set_threshold(100_000)  # importing pandas and Dagster would otherwise start hundreds of collections
    try:
        app()
    except CohortError as error:
        complain(str(error))
        sys.exit(1)
    except Exception as error:  # its text could quote a patient's data
        from pipeline.run.execute import describe_unexpected

        path = f" The path: {error.filename}" if isinstance(error, OSError) and error.filename else ""
        complain(describe_unexpected(error) + path)
        sys.exit(1)
