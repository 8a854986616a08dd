"""Evaluates a table, and publishes the result as a run. Its rows enter the one path as samples."""

import hashlib
from dataclasses import replace
from typing import Any

import pandas as pd

from pipeline.analyses import analyses_of, monitoring
from pipeline.analyses.samples import Origin, repeated_rows
from pipeline.disk import discard
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.report.disclosure import INTERNAL, Disclosure
from pipeline.report.phrases import notices
from pipeline.run.asset import Asset
from pipeline.run.context import GivenTable, RunContext, Settings
from pipeline.run.execute import run_all
from pipeline.run.publish import assembled
from pipeline.run.results import result_assets
from pipeline.scoring.load import load_model
from pipeline.scoring.model import Model
from pipeline.scoring.predict import model_facts
from pipeline.store import runs
from pipeline.study.base import Study
from pipeline.study.load import load_study
from pipeline.tables.cohort import table_predictions
from pipeline.tables.computed import AssetResult
from pipeline.tasks.evaluate.patients import patients
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.study import TableStudy, open_table

_CAVEATS = {
    "without_diagnosis": "Rows with no diagnosis or outcome, which are left out",
    "without_probability": "Rows with no probability, which are left out",
    "without_date": "Rows with no date, which are left out of the part on time",
    "copies": "Rows that repeat an earlier row of the same patient_id in every column read, which are left out",
    "repeated_patients": "Other rows that repeat a patient_id; counts are of rows, but intervals are by patient",
    "unmatched_scores": "Scores that match no row of the table",
}


def evaluate(request: Request, progress: Progress = silent) -> tuple[Study, list[str]]:
    """Returns the study that the table was judged as, and remarks for the console."""
    progress(f"Reading {request.table.name}", 0, None)
    request = replace(request, by=request.by or load_study(request.study).analysis.by)
    study, table = open_table(request)
    model = load_model(study, request.model, progress) if request.predict else None
    frame = rows = patients(study, table, request, model)
    # A patient's row that is there twice says nothing new, unless a patient can have an outcome twice.
    if study.cohort.is_once and repeated_rows(rows):
        frame = rows[~(rows.duplicated() & rows["patient_id"].notna())]
    counts = {"rows": len(rows), "copies": len(rows) - len(frame), **_counts(study, request, frame, model)}
    with request.table.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    stated = study.remarks if isinstance(study, TableStudy) else {}
    whose = {"Probabilities": _whose_probabilities(study, model), **stated} if request.label else {}

    def particulars(disclosure: Disclosure) -> dict[str, str]:
        """The table's hash is internal: whoever knows all but one of its rows could find that one by trying."""
        hashes = {"Model, SHA-256": model and model.sha256, "Table, SHA-256": disclosure.internal and sha256}
        return whose | {what: text for what, text in hashes.items() if text} | _caveats(counts, disclosure)

    facts = {
        "source": {"table": request.table.name, "sha256": sha256},
        "model": model_facts(model) if model else {"name": study.model.name, "sha256": None},
        "counts": counts,
    }
    given = GivenTable(Origin(model, table=frame, by=request.by, progress=progress), particulars)
    assets = [_predictions(study, frame)] if model else []
    assets += result_assets(
        study, assets, analyses_of(study) if request.label else [*monitoring.analyses(study)]
    )
    findings = _publish(RunContext(Settings(request.out), study, progress, given), assets, facts)
    remarks = [f"{what}: {text}" for what, text in whose.items()]
    remarks += (f"{what}: {count}." for what, count in _caveats(counts, INTERNAL).items())
    return study, [*remarks, *notices(study), *findings]


def _counts(study: Study, request: Request, frame: pd.DataFrame, model: Model | None) -> dict[str, int]:
    task = study.task
    needed = [task.truth, *task.scores] if request.label else [request.score]
    return {
        "usable": len(frame.dropna(subset=needed)),
        "without_diagnosis": int(frame.filter([task.truth]).isna().to_numpy().sum()),
        "without_probability": int(frame.filter(task.scores).isna().any(axis=1).sum()),
        "without_date": int(frame.filter(["at"]).isna().to_numpy().sum()),
        "repeated_patients": repeated_rows(frame) if study.cohort.is_once else 0,
        "unmatched_scores": model.unmatched(frame) if model and model.unmatched else 0,
    }


def _caveats(counts: dict[str, int], disclosure: Disclosure) -> dict[str, str]:
    released = {what: disclosure.count(counts[key]) for key, what in _CAVEATS.items()}
    return {what: disclosure.written(count) for what, count in released.items() if count}


def _whose_probabilities(study: Study, model: Model | None) -> str:
    spec = study.model
    if model:
        return f"Computed by {spec.name}, with no guards on its inputs."
    if spec.format == "scores" and not spec.file:
        return "Read from the table."
    return f"Read from the table, and taken to be those of {spec.name} without a check."


def _predictions(study: Study, frame: pd.DataFrame) -> Asset:
    table, rows = table_predictions(study), frame.assign(line=frame.index)
    return Asset(table.name, table.description, (table,), (), lambda *_: AssetResult({table.name: rows}))


def _publish(context: RunContext, assets: list[Asset], facts: dict[str, Any]) -> list[str]:
    """Computes the assets and publishes them. Returns the findings of their checks."""
    output = context.output
    with output.locked():
        last = runs.latest(output)
        if last and runs.manifest(last)["counts"]["usable"] and not facts["counts"]["usable"]:
            raise CohortError(
                f"{facts['source']['table']} has no row that can be judged, and the last run in {output.root} had. "
                "That run stands. Check the table, or give --out another folder."
            )
        facts, fill = assembled(assets, context, run_all(assets, context), facts)
        checks = (check for step in facts.pop("steps").values() for check in step["checks"].values())
        runs.publish(output, facts, context.study.operation.keep_runs, fill)
        discard(context.work.root)
    return [check["finding"] for check in checks if check["finding"]]
