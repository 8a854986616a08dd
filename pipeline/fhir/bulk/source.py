"""An export as a source: downloaded once, read as files, and then deleted."""

from collections.abc import Collection
from dataclasses import replace

from pipeline.disk import discard
from pipeline.errors import CohortError
from pipeline.fhir.bulk.fetcher import Fetcher
from pipeline.fhir.bulk.job import kick_off_of, release
from pipeline.fhir.files.needs import needs_of
from pipeline.fhir.files.source import FileSource
from pipeline.fhir.http.client import Client
from pipeline.fhir.references import same_base
from pipeline.fhir.search.source import read_by_id
from pipeline.fhir.source import Answer, Extraction, Request, Resource, ResourceType
from pipeline.study.base import Study


class BulkSource:
    def __init__(self, location: str, study: Study, extraction: Extraction) -> None:
        self._kick_off, self._extraction = kick_off_of(location, study.resource_types), extraction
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
        release(self._client, record.status_url)

    def close(self) -> None:
        if self._files:
            self._files.close()
        self._client.close()
