"""From 10 million Observations in NDJSON to the cohort, beside one DuckDB query.

The whole command uses AI-PAL: the file whose absolute path is in FHIR_COHORT_MODEL, or else the download.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import FHIR_COHORT, Comparison, Deferred, Side, Work, command

OBSERVATIONS = 10_000_000
_EDITED_DAYS = 3
_KEYS = ["patient_id", "encounter_id", "diagnosis"]


def comparisons(size: float) -> Iterator[Comparison | Deferred]:
    count = round(OBSERVATIONS * size)
    shuffled = data.export(count, shuffled=True)

    def first(title: str, folder: Callable[[], Path]) -> Comparison:
        ours = Side("fhir-cohort, files to cohort", partial(cached_first, to_cohort, folder()))
        peer = Side("DuckDB", partial(cached_first, _duckdb, folder()), 1 / 1.9)
        return Comparison(title, ours, [peer], max_megabytes=1000)

    def again(title: str, folder: Callable[[], Path]) -> Comparison:
        ours = Side("fhir-cohort, files to cohort", partial(cached_first, _again, folder()))
        peer = Side("DuckDB", partial(cached_first, partial(_duckdb, onset_days=_EDITED_DAYS), folder()))
        return Comparison(title, ours, [peer])

    for form, folder in (("NDJSON", lambda: shuffled), ("gzip", partial(data.gzipped, shuffled))):
        for night, compare in (("first run", first), ("unchanged, with a criterion edited", again)):
            title = f"{count:,} Observations in {form}, {night}"
            yield Deferred(title, partial(compare, title, folder))
    whole = Side("fhir-cohort run", partial(cached_first, _whole_command, shuffled))
    yield Comparison(f"{count:,} Observations in NDJSON, to the published report", whole, max_megabytes=1000)


def _again(source: Path, out: Path) -> Work:
    """The first run has a process of its own, so that the second finds nothing in memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as other:
        other.submit(_once, source, out).result()
    return to_cohort(source, out, onset_days=_EDITED_DAYS)


def _once(source: Path, out: Path) -> None:
    to_cohort(source, out)()


def to_cohort(source: Path, out: Path, **definition: object) -> Work:
    from pipeline.fhir.extras import import_pyrate
    from pipeline.run import cohort
    from pipeline.run.context import RunContext
    from pipeline.run.execute import run_all
    from pipeline.study.load import load_study
    from pipeline.synthetic.demo import demo_study
    from pipeline.tasks.settings import Settings

    import_pyrate()
    demo = demo_study()  # for its stand-in model, which needs no download
    study = load_study()
    study = study.model_copy(
        update={"model": demo.model, "definition": study.definition.model_copy(update=definition)}
    )
    analytes = [name for name, each in study.definition.analytes.items() if each.required]

    def work() -> Any:
        found = run_all(cohort.assets(study)[:-1], RunContext(Settings(out, str(source)), study))["cohort"]
        return lambda: _in_order(found.melt(_KEYS, analytes, "analyte"))

    return work


def _duckdb(source: Path, out: Path, onset_days: int = 15) -> Work:
    import duckdb
    import pandas  # noqa: F401  (imported before the clock starts, as on our side)

    query = Path(__file__).with_name("cohort.sql").read_text(encoding="utf-8")
    connection = duckdb.connect(config={"preserve_insertion_order": False})
    connection.execute("SET enable_progress_bar = false")
    return lambda: partial(
        _in_order, connection.execute(query, {"folder": str(source), "onset_days": onset_days}).df()
    )


def _whole_command(source: Path, out: Path) -> Work:
    return command("run", FHIR_COHORT, "run", "--source", source, "--out", "out").prepare(out)


def _in_order(values: Any) -> Any:
    return values.sort_values(["patient_id", "analyte"], ignore_index=True)


def cached_first(prepare: Callable[[Path, Path], Work], source: Path, out: Path) -> Work:
    """So that no side pays for filling the operating system's cache."""
    for path in source.iterdir():
        with path.open("rb", 0) as file:
            while file.read(2**20):
                pass
    return prepare(source, out)
