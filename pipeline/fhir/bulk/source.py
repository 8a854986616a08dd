"""An export as a source: downloaded once, read as files, and then deleted. A later run takes up an unfinished one."""

import time
from collections.abc import Collection
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import msgspec

from pipeline.disk import discard, private_folder, replacing
from pipeline.errors import CohortError
from pipeline.fhir.bulk import job
from pipeline.fhir.bulk.files import (
    DamagedFile,
    UnreliableChanges,
    carry_over,
    cursor,
    download,
    resources_under,
)
from pipeline.fhir.files.needs import needs_of
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.reply import HttpError
from pipeline.fhir.outcomes import fewest_warnings, read_outcome
from pipeline.fhir.references import same_base
from pipeline.fhir.search.source import read_by_id
from pipeline.fhir.source import Answer, Extraction, Receipt, Request, Resource, ResourceType, Week
from pipeline.study.base import Study

_HOUR = 3600
_READY_HOURS = 12
"""A rerun on the same day reads the same download; the next night does not."""
_PENDING_HOURS = 7 * 24
_LOST = (400, 404, 410, 500)


class BulkSource:
    def __init__(self, location: str, study: Study, extraction: Extraction) -> None:
        self._kick_off, self._extraction = job.kick_off_of(location, study.resource_types), extraction
        self._client = Client(self._kick_off.base, study.connection, study.types_to_read)
        self._fetcher = Fetcher(
            self._client, self._kick_off, extraction, study.mapping.patients.leaves_some_out
        )
        self._finished = extraction.state / "finished"
        self._files: FileSource | None = None
        self._needs, self._has_reported = needs_of(study), False

    @property
    def description(self) -> str:
        return f"Bulk Data export at {self._client.url(self._kick_off.path)}"

    def version(self) -> None:
        return None

    def read(self, request: Request) -> Answer:
        """The first answer carries the export's own receipts and notes."""
        if request.type == "Group":  # no export holds the Group that it is of
            return read_by_id(self._client, request, self._extraction.state)
        return replace(self._read_export(request), bases=frozenset([same_base(self._client.base)]))

    def _read_export(self, request: Request) -> Answer:
        if self._files and self._has_reported:
            return self._files.read(request)
        if self._finished.exists() and self._finished.read_text() == self._extraction.id:
            raise CohortError(
                "This extraction's export was deleted after its last read, and a new one would mix two "
                "nights. Materialise all assets."
            )
        record = self._fetcher.fetch()
        answer, self._has_reported = self.downloaded().read(request), True
        return replace(
            answer,
            receipts=record.receipts + answer.receipts,
            notes=(*record.notes, *answer.notes),
            withheld=(*record.withheld, *answer.withheld),
        )

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        return self.downloaded().sample(type, size)

    def download(self) -> None:
        self._fetcher.fetch()

    def downloaded(self) -> FileSource:
        """The export's files, for the steps that read them ahead of the first read."""
        self._files = self._files or FileSource(self._fetcher.current.files, self._extraction, self._needs)
        return self._files

    def finish(self, patients: Collection[str]) -> None:
        """The export holds the whole hospital, so it stays only where the next one will build on it."""
        export = self._fetcher.current
        self.downloaded().forget()
        self._files, record = None, export.record()
        if not (record and record.is_ready):
            return
        self._finished.write_text(self._extraction.id)
        if record.cursor and not self._fetcher.why_not_kept:
            export.folder.rename(self._fetcher.kept.folder)
        else:
            discard(export.folder)
        job.release(self._client, record.status_url)

    def close(self) -> None:
        if self._files:
            self._files.close()
        self._client.close()


class Record(msgspec.Struct):
    """What lets a later run take an export up."""

    request: str
    """A hash of what was asked for, and with which credentials."""
    extraction: str
    """The last that used it."""
    status_url: str
    since: str | None
    changed_at: float
    """When it was started or, once it is ready, when it became so."""
    is_ready: bool = False
    cursor: str | None = None
    """The `_since` of the export that can follow this one."""
    receipts: list[Receipt] = []
    notes: list[str] = []
    withheld: list[str] = []
    week: Week | None = None
    """Since the last export that was in full."""

    @property
    def is_stale(self) -> bool:
        return time.time() - self.changed_at > _HOUR * (_READY_HOURS if self.is_ready else _PENDING_HOURS)


class Export:
    """An export on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files, self.outcomes, self.deletions = (
            folder / name for name in ("files", "outcomes", "deletions")
        )

    def record(self) -> Record | None:
        try:
            return msgspec.json.decode((self.folder / "record.json").read_bytes(), type=Record)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def save(self, record: Record) -> None:
        with replacing(private_folder(self.folder) / "record.json") as path:
            path.write_bytes(msgspec.json.encode(record))


class Fetcher:
    """Brings one whole export to disk."""

    def __init__(
        self, client: Client, kick_off: job.KickOff, extraction: Extraction, leaves_some_out: bool
    ) -> None:
        self._leaves_some_out = leaves_some_out
        self._client, self._kick_off, self._extraction = client, kick_off, extraction
        self._request = sha256(ascii((kick_off, client.connection.credentials)).encode()).hexdigest()
        self.current, self.kept = Export(extraction.state / "export"), Export(extraction.state / "kept")

    def fetch(self) -> Record:
        """The record of `current`, whose files are then all the data."""
        try:
            record = self._resumed() or self._completed(self._started(*self._since()))
        except UnreliableChanges as reason:
            self._abandon()
            record = self._completed(self._started(None, str(reason)))
        record.extraction = self._extraction.id
        self.current.save(record)
        discard(self.kept.folder)
        return record

    def _resumed(self) -> Record | None:
        record = self.current.record()
        if record and self._may_take_up(record):
            try:
                return record if record.is_ready else self._completed(record)
            except HttpError as error:  # it failed for the last run too, or has expired since
                if not (isinstance(error, DamagedFile) or error.status in _LOST):
                    raise
        self._abandon()
        return None

    def _may_take_up(self, record: Record) -> bool:
        if record.request != self._request or (
            record.since and not record.is_ready and record.since != self._since()[0]
        ):
            return False
        is_distrusted = self._extraction.full and record.is_ready
        return record.extraction == self._extraction.id or not (record.is_stale or is_distrusted)

    @property
    def why_not_kept(self) -> str | None:
        """Why no export stays on disk for the next one to build on."""
        if not self._kick_off.is_of_everything:
            return "only an unfiltered export of the whole server can be refreshed by its changes"
        if not self._client.connection.export_changes:
            return "the server is not known to report deletions (connection.export_changes)"
        if self._leaves_some_out:
            return "an export that is kept would hold the patients whom [mapping.patients] leaves out"
        return None

    def _since(self) -> tuple[str | None, str]:
        """Where an export of changes can start from, or else why there can be none."""
        if self.why_not_kept:
            return None, self.why_not_kept
        if self._extraction.full:
            return None, "a full read was asked for"
        kept = self.kept.record()
        if not (kept and kept.request == self._request):
            return None, "there is no earlier export to go on from"
        if kept.week is None or kept.week.then(self._extraction.id).is_over():
            return None, "that is done once a week, to find changes that an import dated back"
        return kept.cursor, ""

    def _started(self, since: str | None, why_in_full: str) -> Record:
        if not since:
            discard(self.kept.folder)
        status_url = job.start(self._client, self._kick_off, since)
        note = f"Only changes since {since} were exported." if since else f"Exported in full: {why_in_full}."
        record = Record(self._request, self._extraction.id, status_url, since, time.time(), notes=[note])
        kept = self.kept.record()
        record.week = (kept.week if kept and kept.week else Week.starting()).then(self._extraction.id)
        record.withheld = kept.withheld if kept else []
        self.current.save(record)
        return record

    def _completed(self, record: Record) -> Record:
        try:
            self._download(
                record, job.await_manifest(self._client, record.status_url, self._extraction.progress)
            )
        except job.ExportFailed:
            self._abandon()
            raise
        record.is_ready, record.changed_at = True, time.time()
        return record

    def _download(self, record: Record, manifest: job.Manifest) -> None:
        if record.since and manifest.deleted is None:
            raise UnreliableChanges("the server's manifest has no list of deletions")
        export, client, progress = self.current, self._client, self._extraction.progress
        outcomes = (manifest.error or []) + (manifest.outcome or [])
        notices = download(client, manifest, outcomes, export.outcomes, progress).types
        if set(notices) - {"OperationOutcome"} or (manifest.error and not notices):
            raise job.ExportFailed(
                "The export lists errors that cannot be read. Ask the server's operator about it."
            )
        types, record.receipts = download(client, manifest, manifest.output or [], export.files, progress)
        if record.since:
            download(client, manifest, manifest.deleted or [], export.deletions, progress)
            carry_over(self.kept.files, export.files, export.deletions)
        elif not types:
            raise job.ExportFailed(
                "The export is empty. Check the Group's members, and the rights of the login."
            )
        elif absent := [type for type in self._kick_off.types if type not in types and "Bundle" not in types]:
            record.notes.append(f"The export holds no {', '.join(absent)}. Check the rights of the login.")
        for _, _, json in resources_under(export.outcomes):
            outcome = read_outcome(json)
            record.withheld = list(fewest_warnings([*record.withheld, *outcome.withheld]))
            record.notes = list(dict.fromkeys([*record.notes, *outcome.notes]))
        for folder in (export.outcomes, export.deletions):
            discard(folder)
        record.cursor = None if "Bundle" in types else cursor(manifest.transaction_time)
        record.notes.append(f"The data is as of {manifest.transaction_time[:35]}.")
        if notices:
            record.notes.append("The server added notices to the export, none of them an error.")

    def _abandon(self) -> None:
        if (record := self.current.record()) and record.request == self._request:
            job.release(self._client, record.status_url)
        discard(self.current.folder)
