"""What the steps of a cluster do, each with a source of its own as on another machine."""

from contextlib import closing

import pytest
from pandas.testing import assert_frame_equal

from pipeline.fhir.files import cache
from pipeline.run import cohort as cohort_assets
from pipeline.run import shards
from pipeline.run.context import RunContext
from pipeline.run.execute import execute
from pipeline.store.parquet import read_table
from pipeline.tasks.settings import Settings
from tests.bulk.conftest import eager
from tests.fhir import history, study_with, tables_of, write

RESOURCES = history("a") + history("b", "C91.00")


@pytest.fixture(
    params=["files", pytest.param("export", marks=[pytest.mark.server, pytest.mark.xdist_group("hapi")])]
)
def location(request, tmp_path):
    if request.param == "files":
        for number, resource in enumerate(RESOURCES):
            write(tmp_path / "source" / str(number), [resource])
        return str(tmp_path / "source")
    request.getfixturevalue("hapi").hold(RESOURCES)
    return f"{request.getfixturevalue('proxy')(eager).url}/$export"


def test_the_reads_use_what_the_parts_scanned(location, tmp_path, monkeypatch):
    study, expected = study_with(), tables_of(RESOURCES)["cohort"]
    steps = shards.before(cohort_assets.assets(study))
    monkeypatch.setattr("pipeline.fhir.files.shards.SHARD_BYTES", 500)

    def apart(work):
        with closing(RunContext(Settings(tmp_path / "out", location), study)) as night:
            return work(night)

    apart(lambda night: execute(shards.ASSET, steps, night))
    parts = apart(lambda night: shards.parts(night, 2000))
    assert len(parts) > 2
    for part in [*reversed(parts), parts[0]]:
        apart(lambda night, part=part: shards.scan_part(night, *part))
    monkeypatch.delattr(cache, "read_shard")
    for step in steps[1:]:
        apart(lambda night, step=step: execute(step, steps, night))
    cohort = apart(lambda night: read_table(night.work.require("cohort", night.stamp), "cohort"))
    assert_frame_equal(cohort, expected)
