"""Scores the rows of a table, with no FHIR."""

from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.disk import replacing
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.scoring.given import Given
from pipeline.scoring.load import load_model
from pipeline.scoring.predict import guarded_columns, predict, prediction_facts
from pipeline.scoring.table import PatientTable
from pipeline.study.base import Study
from pipeline.study.mapping import TableMapping
from pipeline.tables.spreadsheet import write_sheet
from pipeline.tables.spreadsheet.sheet import name_key, retyped


def score(
    study: Study,
    path: Path,
    out: Path,
    given_model: Given | None,
    given: TableMapping,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Writes the table's columns and the predictions to `out`. Returns the counts of what was scored."""
    file = Path(given_model) if isinstance(given_model, Path | str) else None
    spec = study.model
    inputs = [read for read in (path, file, spec.file) if read and read.exists()]
    if out.exists() and any(map(out.samefile, inputs)):
        raise CohortError(f"--out would overwrite {out}, which is being read. Give it another name.")
    if spec.format == "none":
        raise CohortError("The study names no model. Describe yours under [model] in a study file.")
    progress(f"Reading {path.name}", 0, None)
    needs, raw = [*study.model_inputs, *spec.needs], study.behind_formulas
    table = PatientTable.read(path, study, given, [*needs, *raw])
    table.require_read([*needs, *raw, *guarded_columns(study, spec), *study.analytes])
    table.require([*needs, "age"] if spec.min_age is not None else needs)
    frame = table.columns([*guarded_columns(study, spec), *needs])
    model = load_model(study, given_model, progress)
    progress(f"Scoring with {spec.name}", 0, None)
    predictions = predict(study, model, frame)
    progress(f"Writing {out.name}", 0, None)
    measured = [table.header(name) for name in guarded_columns(study, spec) if table.has(name)]
    _write(_beside(retyped(table.sheet, measured, others=out.suffix.lower() != ".csv"), predictions), out)
    return prediction_facts(model, frame, predictions)


def _beside(kept: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """A column of the input with a prediction column's name is kept as `input_<name>`."""
    new = {name_key(name) for name in predictions}
    taken, names = new | {name_key(name) for name in kept}, {}
    for header in (str(name) for name in kept if name_key(name) in new):
        names[header] = header
        while name_key(names[header]) in taken:
            names[header] = f"input_{names[header]}"
        taken.add(name_key(names[header]))
    return pd.concat([kept.rename(columns=names), predictions], axis=1)


def _write(frame: pd.DataFrame, out: Path) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as partial:
            write_sheet(frame, partial)
    except OSError as error:
        raise CohortError(f"{out} cannot be written: {error.strerror}. Give --out another path.") from None
