"""The shards' Parquet files between runs: when a shard is read again, and what stays of it after a run.

A shard's name is a hash of its files' paths, sizes, inodes and times, and of the code that reads them. So a changed
file, or a small one that joins or leaves the shard, gives a new shard. One that holds an export's manifest or a warning
of withheld resources is never kept.
"""

import shutil
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from pipeline.cores import usable_cores
from pipeline.disk import private_folder
from pipeline.fhir.elements import new_file, patients_in, private_errors, rows_writer
from pipeline.fhir.files.needs import Need, Needs
from pipeline.fhir.files.shards import File, Part, Shard, Summaries, Summary, direct_path, read_shard
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import Extraction
from pipeline.progress import counted
from pipeline.study.base import digest
from pipeline.tables.database import Database, parquet, quoted

_ANYONE = "*"
"""The key for a reference so odd that it may mean several patients."""


class Cache:
    def __init__(self, root: Path, shards: list[Shard], needs: Needs, extraction: Extraction) -> None:
        """Deletes what is left of files that have changed, and of the answers of a run that failed."""
        self.shards, self._root, self._needs, self._extraction = shards, root, needs, extraction
        state, names = private_folder(extraction.state), {shard.name for shard in shards}
        self._kept = private_folder(state / "shards")
        self.answers = private_folder(state / f"answers-{digest(extraction.id)}")
        self._verified = set[Part]()
        for folder in set(state.glob("answers-*")) - {self.answers}:
            shutil.rmtree(folder, ignore_errors=True)
        for path in self._kept.iterdir():
            if path.name.partition(".")[0] not in names:
                path.unlink(missing_ok=True)

    @cached_property
    def database(self) -> Database:
        return Database.open(self.answers, self._extraction.state)

    def close(self) -> None:
        if database := vars(self).pop("database", None):
            database.close()

    def up_to_date(self, shards: list[Shard]) -> Summaries:
        """Reads those that have changed, or lack some of the study's types, elements or codes."""
        known = self._usable(shards)
        known |= self._read([shard for shard in shards if shard not in known], self._needs, self._kept)
        return {shard: known[shard] for shard in shards}

    def with_patients(self, need: Need, summaries: Summaries) -> Summaries:
        """Reads those again whose part of the need's type has lost rows of one of its patients."""
        lacking = [shard for shard, summary in summaries.items() if summary.parts[need.type].others]
        if lacking and need.patients is not None:
            self.database.add("asked", pa.table({"key": [_ANYONE, *need.patients]}))
            others = (summaries[shard].parts[need.type].others for shard in lacking)
            numbers = self.database.values(f"""
                SELECT DISTINCT file_index FROM {parquet(*(self._path(file) for file in others if file))}
                WHERE _hash IN (SELECT hash(key) FROM asked)""")
            lacking = [lacking[number] for number in sorted(numbers)]
        return summaries | self._read(lacking, self._needs, self._kept)

    def read_apart(self, shards: list[Shard], need: Need) -> Summaries:
        """For one request. Nothing of it is kept."""
        return self._read(shards, {need.type: need}, self.answers)

    @private_errors()
    def keep_only(self, patients: Collection[str]) -> None:
        """Leaves the study's elements and codes of these patients, and hashes."""
        summaries = {  # a warning can quote a patient, and the addresses in a manifest can be signed
            shard: summary
            for shard, summary in self._usable(self.shards).items()
            if not any(file.withheld or file.listed for file in summary.contents)
        }
        narrowed = {type: self._narrowed(need, summaries, patients) for type, need in self._needs.items()}
        kept = set[Path]()
        for shard, summary in summaries.items():
            parts = {type: parts[shard] for type, parts in narrowed.items() if shard in parts}
            if parts != summary.parts:
                replace(summary, parts=parts).save(self._summary_path(shard))
            kept.add(self._summary_path(shard))
            kept.update(self._path(file) for part in parts.values() for file in part.files)
        for path in set(self._kept.iterdir()) - kept:
            path.unlink()

    def _usable(self, shards: list[Shard]) -> Summaries:
        def is_usable(summary: Summary) -> bool:
            is_trusted = summary.extraction == self._extraction.id or not self._extraction.full
            needs = (need for need in self._needs.values() if summary.holds(need.type))
            return is_trusted and all(self._meets(summary.parts.get(need.type), need) for need in needs)

        stored = {shard: Summary.load(self._summary_path(shard)) for shard in shards}
        return {shard: summary for shard, summary in stored.items() if summary and is_usable(summary)}

    def _meets(self, part: Part | None, need: Need) -> bool:
        if part is None or not part.need.covers(need):
            return False
        with suppress(FileNotFoundError):
            if part in self._verified or all(File.of(self._path(file)) == file for file in part.files):
                self._verified.add(part)
        return part in self._verified

    @private_errors()
    def _read(self, shards: list[Shard], needs: Needs, folder: Path) -> Summaries:
        if not shards:
            return {}
        shared, progress = self.database, self._extraction.progress
        cores, weight = usable_cores(), sum(shard.weight for shard in shards) or 1

        def database_for(shard: Shard) -> AbstractContextManager[Database]:
            """A large file gets its share of the cores, since each thread at work on it takes buffers of its own."""
            if (path := direct_path(shard)) is None:
                return shared.session()
            threads = max(1, round(cores * shard.weight / weight))
            return closing(Database.open(self.answers, self._kept, path.parent, threads=threads))

        def read(shard: Shard) -> Summary:
            with database_for(shard) as database:
                summary = read_shard(database, self._root, shard, needs, folder, self._extraction.id)
            if folder == self._kept:
                summary.save(self._summary_path(shard))
            return summary

        threads = ThreadPoolExecutor(cores)
        try:
            summaries = list(
                counted(progress, "Reading files", threads.map(read, shards), "parts", len(shards))
            )
        finally:
            threads.shutdown(cancel_futures=True)
        return dict(zip(shards, summaries, strict=True))

    def _narrowed(self, need: Need, summaries: Summaries, patients: Collection[str]) -> dict[Shard, Part]:
        """The parts of one type, with nothing beyond the need or these patients."""
        type, column = need.type, KINDS[need.type].patient or "id"
        parts = {shard: summary.parts[type] for shard, summary in summaries.items() if summary.holds(type)}
        if not parts:
            return {}
        rows = parquet(*(self._path(part.rows) for part in parts.values()))
        if column == "id":
            query = f"SELECT id AS _subject, id AS patient_key, false AS is_patient_odd FROM {rows}"
            owners = self.database.arrow(query)
        else:
            owners = patients_in(self.database, rows, type, patients)
        others = owners.filter(
            pc.invert(pc.is_in(owners["patient_key"], pa.array(list(patients), pa.string())))
        )
        self.database.add("others", others)
        for shard, part in parts.items():
            rows, dropped = parquet(self._path(part.rows)), None
            if len(others):
                dropped = self.database.arrow(f"""
                    SELECT DISTINCT hash(if(is_patient_odd, '{_ANYONE}', patient_key)) AS _hash
                    FROM others SEMI JOIN {rows} ON {quoted(column)} IS NOT DISTINCT FROM _subject""")
            if dropped or not need.covers(part.need):
                path = new_file(self._kept, prefix=f"{shard.name}.")
                _copy(self._path(part.rows), path, part.need, need, column, others["_subject"])
                parts[shard] = replace(part, need=need, rows=File.of(path))
            if dropped:
                earlier = [pq.ParquetFile(self._path(part.others)).read()] if part.others else []
                hashes = pa.concat_tables([dropped, *earlier]).sort_by("_hash")
                parts[shard] = replace(parts[shard], others=File.of(self._written(hashes, f"{shard.name}.")))
        return parts

    def _written(self, table: pa.Table, prefix: str) -> Path:
        with rows_writer(path := new_file(self._kept, prefix=prefix), table.schema) as writer:
            writer.write(table)
        return path

    def _path(self, file: File) -> Path:
        return self._extraction.state / file.name

    def _summary_path(self, shard: Shard) -> Path:
        return self._kept / f"{shard.name}.summary"


def _copy(source: Path, target: Path, held: Need, need: Need, column: str, others: pa.ChunkedArray) -> None:
    """Without the rows that have one of `others` in that column."""
    with pq.ParquetFile(source) as file:
        schema = file.schema_arrow.empty_table().drop_columns(sorted(held.columns - need.columns)).schema
        with rows_writer(target, schema) as writer:
            for batch in file.iter_batches(columns=schema.names, use_threads=False):
                rows = pa.table(batch.filter(pc.invert(pc.is_in(batch[column], others))))
                writer.write(rows if need.codes == held.codes else need.kept(rows))
