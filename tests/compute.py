"""Computes a study's assets, with no Dagster."""

import tempfile
from pathlib import Path

from pipeline.analyses.samples import Origin
from pipeline.disk import private_folder
from pipeline.run import cohort
from pipeline.run.asset import Asset
from pipeline.run.context import GivenTable, RunContext
from pipeline.run.execute import run_all
from pipeline.run.plan import plan
from pipeline.run.publish import copy_published
from pipeline.run.results import result_assets
from pipeline.synthetic.resources import write_ndjson
from pipeline.tables.computed import AssetResult
from pipeline.tasks.settings import Settings

_SCRATCH = tempfile.TemporaryDirectory(prefix="fhir-cohort-tests-")


class _WithoutModel(RunContext):
    """A cohort needs none, so none is downloaded."""

    class model:
        sha256 = None


def cohort_of(study, resources):
    """The tables up to the samples and `data_quality`."""
    folder = Path(tempfile.mkdtemp(dir=_SCRATCH.name))
    write_ndjson(resources, private_folder(folder / "source"))
    (folder / "source" / "none.ndjson").touch()
    return run_all(
        cohort.assets(study), _WithoutModel(Settings(folder / "out", str(folder / "source")), study)
    )


def computed(study, settings, also=()):
    """As `cohort_of`, with the tables of the assets in `also`. True adds all, and writes the run to `files`."""
    first, context = cohort.assets(study), RunContext(settings, study)
    assets = [*first, *(each for each in plan(study)[len(first) : -1] if also is True or each.name in also)]
    tables = run_all(assets, context)
    if also is True:
        copy_published(assets, context, private_folder(settings.out / "files"))
    return tables


def analysed(study, frame, analyses, given=None, to=None, **origin):
    """The analyses of a table that already holds its predictions, and of `given` tables. `to` gets the run's files."""
    table = GivenTable(Origin(table=frame, **origin), lambda disclosure: {})
    context = RunContext(Settings(Path(tempfile.mkdtemp(dir=_SCRATCH.name))), study, table=table)
    tables = {
        table.name: table
        for each in (plan(study) if given else ())
        for table in each.tables
        if table.name in given
    }
    assets = [Asset("given", "", tuple(tables.values()), (), lambda *_: AssetResult(given))]
    assets += result_assets(study, assets, list(analyses))
    written = run_all(assets, context)
    if to:
        copy_published(assets, context, to)
    return written


def with_settings(study, section, **settings):
    return study.model_copy(update={section: getattr(study, section).model_copy(update=settings)})
