"""The options that several commands take. Every option has an environment variable."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, help: str, metavar: str = " ", section: str | None = None) -> Any:
    """A flag takes the blank `metavar`, or its help would ask for a value."""
    variable = "FHIR_COHORT_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=help, metavar=metavar, rich_help_panel=section)


def is_typed(context: typer.Context, name: str) -> bool:
    """An environment variable may have been set for another command."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


SOURCE = option("source", "A FHIR server's base URL or $export URL, or a file or folder.", "URL|PATH")
Source = Annotated[str, SOURCE]
Out = Annotated[Path, option("out", "The folder of the results.", "DIR")]
_STUDY = "A study or site file, or a bundled study's name. The default is acute-leukaemia."
StudyFile = Annotated[str | None, option("study", _STUDY, "FILE|NAME")]
_MODEL = "The model's file, or a Python function or fitted estimator."
ModelFile = Annotated[Path | None, option("model", _MODEL, "PATH|MODULE:NAME")]
Full = Annotated[bool, option("full", "Read everything again, not only what has changed.")]
_BY = "Give figures and a site summary for each value of this column, such as a hospital."
By = Annotated[str | None, option("by", _BY, "COLUMN")]
