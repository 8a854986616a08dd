"""Evaluates a table, and publishes the result as a run. Its rows enter the one path as samples."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from pipeline.analyses import analyses_of, monitoring
from pipeline.analyses.samples import Origin, has_classes, judged_columns
from pipeline.disk import discard
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.report.disclosure import INTERNAL, Disclosure
from pipeline.report.provenance import notices
from pipeline.run import sharing
from pipeline.run.asset import Asset
from pipeline.run.context import GivenTable, RunContext
from pipeline.run.execute import run_all
from pipeline.run.publish import copy_published, joined_facts
from pipeline.run.results import result_assets
from pipeline.scoring.load import load_model
from pipeline.scoring.model import Model
from pipeline.scoring.predict import model_facts
from pipeline.store import runs
from pipeline.study.base import Study
from pipeline.study.load import load_study
from pipeline.tables.cohort import table_predictions
from pipeline.tables.computed import AssetResult
from pipeline.tasks.evaluate.patients import patients, without_copies
from pipeline.tasks.evaluate.request import UNNAMED, Request
from pipeline.tasks.evaluate.study import open_table
from pipeline.tasks.settings import Settings

_CAVEATS = {
    "without_diagnosis": "Rows with no diagnosis or outcome, which are left out",
    "without_probability": "Rows with no probability, which are left out",
    "without_date": "Rows with no date, which are left out of the part on time",
    "copies": "Rows that repeat an earlier row of the same patient_id in every column read, which are left out",
    "repeated_patients": "Other rows that repeat a patient_id; counts are of rows, but intervals are by patient",
    "unmatched_scores": "Scores that match no row of the table",
}


@dataclass(frozen=True)
class Provenance:
    study: Study
    request: Request
    frame: pd.DataFrame
    model: Model | None
    """None when the probabilities are the table's."""
    rows: int
    """With the copies, which `frame` lacks."""

    @cached_property
    def table_sha256(self) -> str:
        with self.request.table.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def counts(self) -> dict[str, int]:
        frame, model = self.frame, self.model
        label, probabilities = judged_columns(self.study)
        judged = [label, *probabilities]
        repeats = int(frame.filter(["patient_id"]).dropna().duplicated().sum())
        return {
            "rows": self.rows,
            "copies": self.rows - len(frame),
            "usable": len(frame.dropna(subset=judged if self.request.label else [self.request.score])),
            "without_diagnosis": int(frame.filter([label]).isna().to_numpy().sum()),
            "without_probability": int(frame.filter(probabilities).isna().any(axis=1).sum()),
            "without_date": int(frame.filter(["at"]).isna().to_numpy().sum()),
            "repeated_patients": repeats if has_classes(self.study) else 0,
            "unmatched_scores": model.unmatched(frame) if model and model.unmatched else 0,
        }

    def facts(self) -> dict[str, object]:
        study = self.study
        return {
            "source": {"table": self.request.table.name, "sha256": self.table_sha256},
            "study_hash": study.hash,
            "definition_hash": study.definition_hash,
            "seed": study.analysis.seed,
            "model": model_facts(self.model) if self.model else {"name": study.model.name, "sha256": None},
            "counts": self.counts,
        }

    def particulars(self, disclosure: Disclosure) -> dict[str, str]:
        """The table's hash is internal: whoever knows all but one of its rows could find that one by trying."""
        return {
            **({"Probabilities": self._probabilities} if self.request.label else {}),
            **({"Model, SHA-256": self.model.sha256} if self.model else {}),
            **({"Table, SHA-256": self.table_sha256} if disclosure.internal else {}),
            **self._caveats(disclosure),
        }

    def remarks(self) -> list[str]:
        caveats = [f"{what}: {count}." for what, count in self._caveats(INTERNAL).items()]
        return [
            *([f"Probabilities: {self._probabilities}"] if self.request.label else []),
            *caveats,
            *notices(self.study),
        ]

    @property
    def _probabilities(self) -> str:
        spec = self.study.model
        if self.model:
            return f"Computed by {spec.name}, with no guards on its inputs."
        if spec.format == "none" or spec.name == UNNAMED:
            return "Read from the table."
        return f"Read from the table, and taken to be those of {spec.name} without a check."

    def _caveats(self, disclosure: Disclosure) -> dict[str, str]:
        released = {what: disclosure.count(self.counts[key]) for key, what in _CAVEATS.items()}
        return {what: disclosure.written(count) for what, count in released.items() if count}


def evaluate(request: Request, progress: Progress = silent) -> tuple[Study, list[str]]:
    """Returns the study that the table was judged as, and remarks for the console."""
    progress(f"Reading {request.table.name}", 0, None)
    request = replace(request, by=request.by or load_study(request.study).analysis.by)
    study, table = open_table(request)
    model = load_model(study, request.model, progress) if request.predict else None
    rows = patients(study, table, request, model)
    read = Provenance(study, request, without_copies(study, rows), model, len(rows))
    origin = Origin(model, table=read.frame, by=request.by, progress=progress)
    context = RunContext(Settings(request.out), study, progress, GivenTable(origin, read.particulars))
    output, assets = context.output, _predictions(read)
    assets += result_assets(
        study, assets, analyses_of(study) if request.label else list(monitoring.analyses(study))
    )
    with output.locked():
        last = runs.latest(output)
        if last and runs.manifest(last)["counts"]["usable"] and not read.counts["usable"]:
            raise CohortError(
                f"{request.table} has no row that can be judged, and the last run in {output.root} had. "
                "That run stands. Check the table, or give --out another folder."
            )
        written = run_all(assets, context)
        facts = joined_facts([read.facts(), *written.facts.values()])
        checks = (check for step in facts.pop("steps").values() for check in step["checks"].values())
        facts, settle = sharing.settled(last, facts, written[sharing.BASIS.name], study)

        def fill(folder: Path) -> None:
            copy_published(assets, context, folder)
            settle(folder)

        runs.publish(output, facts, study.operation.keep_runs, fill)
        discard(context.work.root)
    return study, [*read.remarks(), *(check["finding"] for check in checks if check["finding"])]


def _predictions(read: Provenance) -> list[Asset]:
    table, rows = table_predictions(read.study), read.frame.assign(line=read.frame.index)
    asset = Asset(table.name, table.description, (table,), (), lambda *_: AssetResult({table.name: rows}))
    return [asset] if read.model else []
