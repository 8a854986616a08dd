"""An export as a source: downloaded once, read as files, and then deleted. A later run takes up an unfinished one.

Its state has the folder `export` for tonight's, and `kept` for the one that tonight's changes are added to.
"""

import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

import msgspec

from pipeline.disk import discard, private_folder, replacing
from pipeline.errors import CohortError
from pipeline.fhir.bulk import files, job
from pipeline.fhir.files.needs import needs_of
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.reply import HttpError
from pipeline.fhir.outcomes import fewest_warnings, read_outcome
from pipeline.fhir.references import same_base
from pipeline.fhir.search.source import read_by_id
from pipeline.fhir.source import Answer, Extraction, Receipt, Request, Resource, ResourceType, Week
from pipeline.study.base import Study

_READY_HOURS = 12
"""A rerun on the same day reads the same download; the next night does not."""
_PENDING_HOURS = 7 * 24
_LOST = (400, 404, 410, 500)


class _Record(msgspec.Struct):
    """What lets a later run take an export up."""

    request: str
    """A hash of what was asked for, and with which credentials."""
    extraction: str
    """The last that used it."""
    status_url: str
    since: str | None
    changed_at: float
    """When it was started or, once it is ready, when it became so."""
    notes: list[str]
    week: Week | None = None
    """Since the last export that was in full."""
    withheld: tuple[str, ...] = ()
    is_ready: bool = False
    cursor: str | None = None
    """The `_since` of the export that can follow this one."""
    receipts: list[Receipt] = []

    @staticmethod
    def of(folder: Path) -> "_Record | None":
        try:
            return msgspec.json.decode((folder / "record.json").read_bytes(), type=_Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def save(self, folder: Path) -> None:
        with replacing(private_folder(folder) / "record.json") as path:
            path.write_bytes(msgspec.json.encode(self))


class BulkSource:
    def __init__(self, location: str, study: Study, extraction: Extraction) -> None:
        self._study, self._extraction = study, extraction
        self._kick_off = job.kick_off_of(location, study.resource_types)
        self._client = Client(self._kick_off.base, study.connection, study.types_to_read)
        self._request = sha256(ascii((self._kick_off, study.connection.credentials)).encode()).hexdigest()
        self._export, self._kept = extraction.state / "export", extraction.state / "kept"
        self._finished, self._has_reported = extraction.state / "finished", False
        self._files = FileSource(self._export / "files", extraction, needs_of(study))

    @property
    def description(self) -> str:
        return f"Bulk Data export at {self._client.url(self._kick_off.path)}"

    def version(self) -> None:
        return None

    def read(self, request: Request) -> Answer:
        """The first answer carries the export's own receipts and notes."""
        if request.type == "Group":  # no export holds the Group that it is of
            return read_by_id(self._client, request, self._extraction.state)
        record = None if self._has_reported else self.download()
        answer = replace(self._files.read(request), bases=frozenset([same_base(self._client.base)]))
        self._has_reported = True
        if record is None:
            return answer
        notes, withheld = (*record.notes, *answer.notes), record.withheld + answer.withheld
        return replace(answer, receipts=record.receipts + answer.receipts, notes=notes, withheld=withheld)

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        return self._files.sample(type, size)

    def downloaded(self) -> FileSource:
        """The export's files, for the steps that read them ahead of the first read."""
        return self._files

    def finish(self, patients: Collection[str]) -> None:
        """The export holds the whole hospital, so it stays only where the next one will build on it."""
        self._files.forget()
        self._has_reported, record = False, _Record.of(self._export)
        if not (record and record.is_ready):
            return
        self._finished.write_text(self._extraction.id)
        if record.cursor and not self._why_not_kept:
            self._export.rename(self._kept)
        else:
            discard(self._export)
        job.release(self._client, record.status_url)

    def close(self) -> None:
        self._files.close()
        self._client.close()

    def download(self) -> _Record:
        """Brings one whole export to disk, unless it is there."""
        if self._finished.exists() and self._finished.read_text() == self._extraction.id:
            raise CohortError(
                "This extraction's export was deleted after its last read, and a new one would mix two "
                "nights. Materialise all assets."
            )
        try:
            record = self._resumed() or self._completed(self._started(*self._since()))
        except files.UnreliableChanges as reason:
            self._abandon()
            record = self._completed(self._started(None, str(reason)))
        record.extraction = self._extraction.id
        record.save(self._export)
        discard(self._kept)
        return record

    def _resumed(self) -> _Record | None:
        if (record := _Record.of(self._export)) and self._may_take_up(record):
            try:
                return record if record.is_ready else self._completed(record)
            except HttpError as error:  # it failed for the last run too, or has expired since
                if not (isinstance(error, files.DamagedFile) or error.status in _LOST):
                    raise
        self._abandon()
        return None

    def _may_take_up(self, record: _Record) -> bool:
        has_lost_its_base = record.since and not record.is_ready and record.since != self._since()[0]
        if record.request != self._request or has_lost_its_base:
            return False
        hours = _READY_HOURS if record.is_ready else _PENDING_HOURS
        is_stale = time.time() - record.changed_at > hours * 3600 or (
            self._extraction.full and record.is_ready
        )
        return record.extraction == self._extraction.id or not is_stale

    @property
    def _why_not_kept(self) -> str | None:
        """Why no export stays on disk for the next one to build on."""
        if not self._kick_off.is_of_everything:
            return "only an unfiltered export of the whole server can be refreshed by its changes"
        if not self._study.connection.export_changes:
            return "the server is not known to report deletions (connection.export_changes)"
        if self._study.mapping.patients.leaves_some_out:
            return "an export that is kept would hold the patients whom [mapping.patients] leaves out"
        return None

    def _since(self) -> tuple[str | None, str]:
        """Where an export of changes can start from, or else why there can be none."""
        if self._why_not_kept or self._extraction.full:
            return None, self._why_not_kept or "a full read was asked for"
        kept = _Record.of(self._kept)
        if not (kept and kept.request == self._request):
            return None, "there is no earlier export to go on from"
        if kept.week is None or kept.week.then(self._extraction.id).is_over():
            return None, "that is done once a week, to find changes that an import dated back"
        return kept.cursor, ""

    def _started(self, since: str | None, why_in_full: str) -> _Record:
        if not since:
            discard(self._kept)
        status_url, kept = job.start(self._client, self._kick_off, since), _Record.of(self._kept)
        note = f"Only changes since {since} were exported." if since else f"Exported in full: {why_in_full}."
        record = _Record(self._request, self._extraction.id, status_url, since, time.time(), [note])
        record.week = (kept.week if kept and kept.week else Week.starting()).then(self._extraction.id)
        record.withheld = kept.withheld if kept else ()
        record.save(self._export)
        return record

    def _completed(self, record: _Record) -> _Record:
        try:
            self._fetch(
                record, job.await_manifest(self._client, record.status_url, self._extraction.progress)
            )
        except job.ExportFailed:
            self._abandon()
            raise
        record.is_ready, record.changed_at = True, time.time()
        return record

    def _fetch(self, record: _Record, manifest: job.Manifest) -> None:
        data, outcomes, deletions = (self._export / name for name in ("files", "outcomes", "deletions"))
        download = partial(files.download, self._client, manifest, self._extraction.progress)
        if record.since and manifest.deleted is None:
            raise files.UnreliableChanges("the server's manifest has no list of deletions")
        notices, _ = download((manifest.error or []) + (manifest.outcome or []), outcomes)
        if notices - {"OperationOutcome"} or (manifest.error and not notices):
            raise job.ExportFailed("The export lists errors that cannot be read. Ask the server's operator.")
        types, record.receipts = download(manifest.output or [], data)
        if record.since:
            download(manifest.deleted or [], deletions)
            files.carry_over(self._kept / "files", data, deletions)
        elif not types:
            raise job.ExportFailed("The export is empty. Check the Group's members, and the login's rights.")
        elif absent := [type for type in self._kick_off.types if types.isdisjoint((type, "Bundle"))]:
            record.notes.append(f"The export holds no {', '.join(absent)}. Check the rights of the login.")
        for _, _, json in files.resources_in(*sorted(outcomes.iterdir())):
            outcome = read_outcome(json)
            record.withheld = fewest_warnings(record.withheld + outcome.withheld)
            record.notes = list(dict.fromkeys([*record.notes, *outcome.notes]))
        discard(outcomes)
        discard(deletions)
        record.cursor = None if "Bundle" in types else files.cursor(manifest.transaction_time)
        record.notes.append(f"The data is as of {manifest.transaction_time[:35]}.")
        if notices:
            record.notes.append("The server added notices to the export, none of them an error.")

    def _abandon(self) -> None:
        if (record := _Record.of(self._export)) and record.request == self._request:
            job.release(self._client, record.status_url)
        discard(self._export)
