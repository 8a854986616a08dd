"""Whole runs on a university hospital's export, beside one DuckDB scan of the same files.

A scan gives no samples. So once its clock has stopped, DuckDB finds each stay's outcome, and ours must agree.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.files import cached_first
from benchmarks.harness import FHIR_COHORT, Comparison, Side, Work, command
from benchmarks.hospital import LACE, hospital

STAYS, OBSERVATIONS = 200_000, 20_000_000
_CODED = "STRUCT(coding STRUCT(code VARCHAR)[])"
_RESOURCES = f"""
CREATE VIEW resources AS FROM read_json('{{}}/*', format = 'newline_delimited', filename = true, columns = {{{{
    id: 'VARCHAR', status: 'VARCHAR', code: '{_CODED}', subject: 'STRUCT(reference VARCHAR)',
    effectiveDateTime: 'VARCHAR', valueQuantity: 'STRUCT(value DOUBLE, code VARCHAR)', priority: '{_CODED}',
    period: 'STRUCT(start TIMESTAMPTZ, "end" TIMESTAMPTZ)', deceasedDateTime: 'TIMESTAMPTZ'}}}})
"""
_SCAN = """
SELECT max(status), max(code.coding[1].code), max(subject.reference), max(effectiveDateTime), max(valueQuantity.value)
FROM resources
"""
_STAYS = """
WITH stays AS (
    SELECT id, subject.reference AS patient, period.start, period."end" AS ended, priority.coding[1].code AS priority
    FROM resources WHERE filename LIKE '%/Encounter.%' AND id LIKE 'stay-%')
"""
_READMISSIONS = f"""{_STAYS}, deaths AS (
    SELECT 'Patient/' || id AS patient, deceasedDateTime AS died FROM resources WHERE filename LIKE '%/Patient.%')
SELECT id, CASE
    WHEN least(lead(start) OVER next, died) <= ended + INTERVAL 720 HOUR
    THEN CASE WHEN coalesce(lead(priority) OVER next, 'EM') = 'EM' THEN true END
    ELSE false END
FROM stays JOIN deaths USING (patient) WINDOW next AS (PARTITION BY patient ORDER BY start)
-- The hospital's records thin out at their end, so the last stays have no outcome that is plain to see.
QUALIFY ended + INTERVAL 720 HOUR <= quantile_disc(start, 0.99) OVER ()
"""
_INJURIES = f"""{_STAYS}, results AS (
    SELECT subject.reference AS patient, effectiveDateTime::TIMESTAMPTZ AS taken, valueQuantity.value
    FROM resources WHERE filename LIKE '%/Observation.%' AND code.coding[1].code = '2160-0'
), judged AS (
    SELECT patient, taken,
        round(value - min(value) OVER recent, 3) >= 0.3
        OR round(value / min(value) OVER week, 6) >= 1.5
        AS is_injured
    FROM results WINDOW own AS (PARTITION BY patient ORDER BY taken),
        recent AS (own RANGE BETWEEN INTERVAL 48 HOUR PRECEDING AND INTERVAL 1 SECOND PRECEDING),
        week AS (own RANGE BETWEEN INTERVAL 168 HOUR PRECEDING AND INTERVAL 1 SECOND PRECEDING))
SELECT id, coalesce(bool_or(is_injured), false) FROM stays JOIN judged USING (patient)
WHERE taken BETWEEN start AND ended GROUP BY id
"""
_STUDIES = {
    "lace": (LACE, _READMISSIONS, 22),
    "acute-kidney-injury": ("acute-kidney-injury", _INJURIES, 60),
}


def comparisons(size: float) -> Iterator[Comparison]:
    stays, observations = round(STAYS * size), round(OBSERVATIONS * size)
    source = hospital(stays, observations)
    for name, (study, query, seconds) in _STUDIES.items():
        ours, title = partial(_run, study, _outcomes), f"{name}, {stays:,} stays"
        peer = [Side("one DuckDB scan", partial(cached_first, partial(_scan, query), source))]
        for night, nights in (("first night", 1), ("next night, files unchanged", 2)):
            side = Side("fhir-cohort run", partial(cached_first, partial(ours, nights), source))
            yield Comparison(
                f"{title}, {night}", side, peer, _agree, seconds * size, max_megabytes=4000, runs=1
            )


def _run(study: object, result: object, nights: int, source: Path, folder: Path) -> Work:
    arguments = ["run", "--study", study, "--source", source, "--out", "out"]
    work = command("run", "env", "-u", "FHIR_COHORT_MODEL", FHIR_COHORT, *arguments, result=result).prepare(
        folder
    )
    for _ in range(nights - 1):
        work()
    return work


def _outcomes(folder: Path) -> dict[str, bool | None]:
    import pyarrow.parquet as pq

    samples = pq.read_table(
        folder / "out" / "latest" / "samples.parquet", columns=["encounter_id", "outcome"]
    )
    stays = samples.group_by("encounter_id").aggregate([("outcome", "any")]).to_pydict()
    return dict(zip(stays["encounter_id"], stays["outcome_any"], strict=True))


def _scan(query: str, source: Path, folder: Path) -> Work:
    import duckdb

    database = duckdb.connect(config={"preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false").execute(_RESOURCES.format(source))

    def work() -> Work:
        database.execute(_SCAN).fetchall()
        return lambda: dict(database.execute(query).fetchall())

    return work


def _agree(ours: dict[str, bool | None], theirs: dict[str, bool | None]) -> None:
    """The study leaves out some stays, such as those of children, and in LACE those in obstetrics or psychiatry."""
    shared = ours.keys() & theirs.keys()
    differing = sorted(stay for stay in shared if ours[stay] != theirs[stay])
    assert len(shared) > 0.9 * max(len(theirs), 0.9 * len(ours)) and not differing, (
        f"{len(differing)} of {len(shared)} differ: {differing[:5]}"
    )
