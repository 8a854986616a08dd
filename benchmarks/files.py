"""From 10 million Observations in NDJSON to the cohort, beside one DuckDB query.

The whole command uses AI-PAL: the file whose absolute path is in FHIR_COHORT_MODEL, or else the download.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import FHIR_COHORT, Comparison, Side, Work, command

OBSERVATIONS = 10_000_000
_KEYS = ["patient_id", "encounter_id", "diagnosis"]


def comparisons(size: float) -> Iterator[Comparison]:
    count = round(OBSERVATIONS * size)
    shuffled = data.export(count, shuffled=True)
    checking = Side("checking the JSON alone, with msgspec", partial(_cached_first, _check_only, shuffled))
    for form, folder, target, more in [
        ("in patient order", data.export(count), 2, []),
        ("shuffled", shuffled, 2, [checking]),
        ("shuffled and gzipped", data.gzipped(shuffled), 1, []),
    ]:
        yield Comparison(
            f"{count:,} Observations, {form}",
            Side("fhir-cohort, files to cohort", partial(_cached_first, to_cohort, folder)),
            [Side("DuckDB", partial(_cached_first, _duckdb, folder), target), *more],
            max_megabytes=1000,
        )
    whole = Side("fhir-cohort run", partial(_cached_first, _whole_command, shuffled))
    yield Comparison(f"{count:,} Observations, shuffled, to the published report", whole, max_megabytes=1000)


def to_cohort(source: Path, out: Path) -> Work:
    from pipeline.fhir.pyrate import import_pyrate
    from pipeline.run.context import RunContext
    from pipeline.run.execute import execute
    from pipeline.run.plan import cohort_plan
    from pipeline.store.parquet import read_table
    from pipeline.study.diagnosis import DiagnosisStudy
    from pipeline.study.load import load_study
    from pipeline.synthetic.demo import demo_study
    from pipeline.tasks.settings import Settings

    import_pyrate()
    demo = demo_study()  # for its stand-in model, which needs no download
    study = load_study().model_copy(update={"model": demo.model})
    assert isinstance(study, DiagnosisStudy)
    analytes = [name for name, each in study.definition.analytes.items() if each.required]

    def work() -> Any:
        assets, context = cohort_plan(study), RunContext(Settings(out, str(source)), study)
        for asset in assets:
            execute(asset, assets, context)
        cohort = read_table(context.work.require("cohort", context.stamp), "cohort")
        return lambda: _in_order(cohort.melt(_KEYS, analytes, "analyte"))

    return work


def _duckdb(source: Path, out: Path) -> Work:
    import duckdb
    import pandas  # noqa: F401  (imported before the clock starts, as on our side)

    query = Path(__file__).with_name("cohort.sql").read_text(encoding="utf-8")
    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    return lambda: partial(_in_order, connection.execute(query, {"folder": str(source)}).df())


def _whole_command(source: Path, out: Path) -> Work:
    return command("run", FHIR_COHORT, "run", "--source", source, "--out", "out").prepare(out)


def _check_only(source: Path, out: Path) -> Work:
    """The least that any reader built on msgspec must do, if a malformed line is to be an error."""
    from pipeline.cores import usable_cores
    from pipeline.fhir.files.workers import Workers

    def work() -> None:
        with closing(Workers()) as workers:
            list(workers.map(_check, [(path,) for path in sorted(source.iterdir())], usable_cores()))

    return work


def _check(path: Path) -> None:
    import msgspec

    from pipeline.fhir.files.blocks import Cutter

    cutter, decoder = Cutter(), msgspec.json.Decoder(msgspec.Raw)
    with path.open("rb") as file:
        while lines := cutter.lines(file):
            decoder.decode_lines(lines)


def _in_order(values: Any) -> Any:
    return values.sort_values(["patient_id", "analyte"], ignore_index=True)


def _cached_first(prepare: Callable[[Path, Path], Work], source: Path, out: Path) -> Work:
    """So that no side pays for filling the operating system's cache."""
    for path in source.iterdir():
        with path.open("rb", 0) as file:
            while file.read(2**20):
                pass
    return prepare(source, out)
