"""`run`, `demo` and `evaluate` as functions. Each imports its engine when it is called, as the commands do."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pandas as pd

from assets.cli import terminal
from assets.signals import signals_passed_on
from fhir_cohort._results import Place, Results
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.scoring.given import Code, Given

if TYPE_CHECKING:
    from pipeline.run.context import Settings

Model = Place | Code
Names = str | Iterable[str]


def run(
    source: Place,
    out: Place,
    *,
    study: Place | None = None,
    model: Model | None = None,
    full: bool = False,
    by: str | None = None,
    progress: bool = True,
) -> Results:
    """Builds the cohort from a FHIR source, scores it, and publishes the tables and the report in `out`.

    `source` is a server's base URL, the URL of its `$export`, or a file or folder. `study` is a study or site file,
    or a bundled study's name. `model` is a model's file, a function or a fitted estimator. A run that stops, or is
    held back, raises a CohortError and leaves the last published run as it was.
    """
    from pipeline.run.context import Settings

    settings = Settings(
        Path(_text(out)), _text(source), _text(study) if study else None, _model(model), full, by=by
    )
    return _run(settings, progress)


def demo(out: Place | None = None, *, study: Place | None = None, progress: bool = True) -> Results:
    """Runs a study on a synthetic hospital. It needs no server and no network."""
    from pipeline.run.context import Settings, demo_folder

    name = _text(study) if study else None
    return _run(Settings(Path(_text(out or demo_folder(name))), study=name, demo=True), progress)


def evaluate(
    table: pd.DataFrame | Place,
    out: Place,
    *,
    label: str | None = None,
    study: Place | None = None,
    by: str | None = None,
    subgroup: Names = (),
    shareable: Names = (),
    predict: bool = False,
    model: Model | None = None,
    model_name: str | None = None,
    expected_auroc: float | None = None,
    column: Mapping[str, str] | None = None,
    unit: Mapping[str, str] | None = None,
    means: Mapping[str, str] | None = None,
    time: str | None = None,
    horizon: float | None = None,
    competing: int | str | Iterable[int | str] = (),
    points: str | None = None,
    threshold: float | Iterable[float] = (),
    date: str | None = None,
    score: str | None = None,
    higher_is_better: bool = False,
    factor: Names = (),
    progress: bool = True,
) -> Results:
    """Validates a model on a DataFrame, or on a CSV, Excel or Parquet file, and publishes the result in `out`.

    `label` names the column of true diagnoses or outcomes. The probabilities are in columns named like `p_AML`,
    unless `predict`, `model` or `points` gives the scores. `fhir-cohort evaluate --help` explains each argument.
    """
    options = dict(locals())
    from pipeline.study.mapping import TableMapping
    from pipeline.tasks.evaluate import run as task
    from pipeline.tasks.evaluate.request import requested

    options |= {"out": Path(_text(out)), "study": study and _text(study), "model": _model(model)}
    mapping = TableMapping.model_construct(columns=_pairs(column), units=_pairs(unit), means=_pairs(means))
    with signals_passed_on(), _as_file(table) as path, _shown(progress) as report:
        _, remarks = task.evaluate(requested(options | {"table": path}, mapping), report)
    return Results(options["out"] / "latest", remarks)


def _run(settings: "Settings", progress: bool) -> Results:
    # In a notebook, an unused progress bar of a library warns of nothing.
    warnings.filterwarnings("ignore", "IProgress not found", module="tqdm")
    from assets import factory

    with signals_passed_on(), _shown(progress) as report:
        return Results(factory.run(settings, report))


def _shown(progress: bool) -> AbstractContextManager[Progress]:
    return terminal.progress() if progress else nullcontext(silent)


@contextmanager
def _as_file(table: pd.DataFrame | Place) -> Iterator[Path]:
    """A DataFrame passes through a private file, so that it is read and checked as any table is."""
    from pipeline.tables.spreadsheet import write_sheet

    if not isinstance(table, pd.DataFrame):
        yield Path(_text(table))
        return
    levels = [name for name in table.index.names if name and name not in table]
    frame = table.reset_index(levels) if levels else table
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise CohortError(f"The DataFrame has two columns named {name}. Rename or drop one.")
    with TemporaryDirectory() as folder:
        write_sheet(frame, path := Path(folder, "DataFrame.parquet"))
        try:
            yield path
        except CohortError as error:
            raise CohortError(str(error).replace(str(path), "The DataFrame"), error.private) from None


def _text(place: Place) -> str:
    """No shell has expanded `~`. Nor can it pass through Path, which would spoil a URL."""
    return os.path.expanduser(place)  # noqa: PTH111


def _model(model: Model | None) -> Given | None:
    return _text(model) if isinstance(model, str | os.PathLike) else model


def _pairs(given: Mapping[str, str] | None) -> dict[str, str]:
    return {str(name): str(value) for name, value in (given or {}).items()}
