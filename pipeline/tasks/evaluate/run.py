"""Evaluates a table, and publishes the result as a run. Its rows enter the one path as samples."""

from dataclasses import replace
from pathlib import Path

from pipeline.analyses import analyses_of, monitoring
from pipeline.analyses.samples import Origin
from pipeline.disk import discard
from pipeline.errors import CohortError
from pipeline.progress import Progress, silent
from pipeline.run import sharing
from pipeline.run.asset import Asset
from pipeline.run.context import GivenTable, RunContext
from pipeline.run.execute import run_all
from pipeline.run.publish import copy_published, joined_facts
from pipeline.run.results import result_assets
from pipeline.scoring.load import load_model
from pipeline.store import runs
from pipeline.study.base import Study
from pipeline.study.load import load_study
from pipeline.tables.computed import AssetResult
from pipeline.tables.predictions import table_predictions
from pipeline.tasks.evaluate.patients import patients, without_copies
from pipeline.tasks.evaluate.provenance import Provenance
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.study import open_table
from pipeline.tasks.settings import Settings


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
