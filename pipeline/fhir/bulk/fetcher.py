"""Brings one whole export to disk, taking up the one that an earlier run started."""

import hashlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

import msgspec

from pipeline.disk import discard, private_folder, replacing
from pipeline.fhir.bulk import changes, job
from pipeline.fhir.bulk.export import Export, Record
from pipeline.fhir.bulk.job import File, KickOff, Manifest, Spoiled
from pipeline.fhir.bulk.lines import resources_in
from pipeline.fhir.files.limits import Damage
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.outcomes import said_in
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import Extraction, Receipt
from pipeline.fhir.week import Week
from pipeline.progress import Progress

# Fetches the files of a manifest. A file has its final name only once it is known to be whole.


class Unsound(HttpError):
    """A file arrived, but is not what the manifest promised."""


class Fetched(NamedTuple):
    types: Counter[str]
    receipt: Receipt


def download(
    client: Client, manifest: Manifest, files: list[File], folder: Path, progress: Progress
) -> list[Fetched]:
    """Leaves these files in the folder, and no others. Those that are there already are not fetched again."""
    paths = {folder / f"{hashlib.sha256(file.url.encode()).hexdigest()[:20]}.ndjson": file for file in files}
    for stray in set(private_folder(folder).iterdir()) - set(paths):
        stray.unlink()
    pool = ThreadPoolExecutor(client.connection.concurrency)
    try:
        futures = [pool.submit(_fetch, client, manifest, file, path) for path, file in paths.items()]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            progress("Downloading the export", done, len(futures), "files")
    finally:
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def _fetch(client: Client, manifest: Manifest, file: File, path: Path) -> Fetched:
    types, requests, size = Counter[str](), 0, 0
    check = partial(_check, file, types)
    if path.exists():
        check(path)
    else:
        with replacing(path) as unfinished:
            url = urljoin(f"{client.base}/", file.url)
            requests, size = 1, client.download(url, unfinished, manifest.requires_access_token, check).size
    if file.count is None:
        return Fetched(types, Receipt("the manifest's files, each whole", 1, 1, requests, size))
    return Fetched(types, Receipt("the manifest's count", file.count, types.total(), requests, size))


def _check(file: File, types: Counter[str], path: Path) -> None:
    """Counts the file's resources into `types`."""
    types.clear()
    try:
        for kind, _, json in resources_in(path):
            types[kind] += 1
            if kind == "OperationOutcome":
                _require_no_trouble(json)
    except (Damage, ValueError, msgspec.DecodeError, RecursionError):
        raise _unsound(f"is cut short or damaged, after {types.total():,} lines") from None
    if file.count not in (None, types.total()):
        raise _unsound("does not hold as many resources as the manifest says")
    if file.count is None and not types and file.type in KINDS:
        raise _unsound("is empty")
    if file.type in KINDS and set(types) == {"Binary"}:
        raise _unsound("came wrapped in a Binary resource, although NDJSON was asked for")


def _unsound(fault: str) -> Unsound:
    return Unsound(
        f"A file of the export {fault}. Run again; if it persists, ask the server's operator.", may_pass=True
    )


def _require_no_trouble(outcome: bytes) -> None:
    if trouble := said_in(outcome).trouble:
        raise Spoiled(
            f"The export is incomplete: the server {trouble}. Show its message to the server's operator.",
            [outcome[:4000].decode(errors="replace")],
        )


_LOST = (400, 404, 410, 500)


class Fetcher:
    def __init__(
        self, client: Client, kick_off: KickOff, extraction: Extraction, leaves_some_out: bool
    ) -> None:
        self._leaves_some_out = leaves_some_out
        self._client, self._kick_off, self._extraction = client, kick_off, extraction
        self._request = sha256(ascii((kick_off, client.connection.credentials)).encode()).hexdigest()
        self.current, self.kept = Export(extraction.state / "export"), Export(extraction.state / "kept")

    def fetch(self) -> Record:
        """The record of `current`, whose files are then all the data."""
        try:
            record = self._resumed() or self._completed(self._started(*self._since()))
        except changes.Unsure as reason:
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
                if not (isinstance(error, Unsound) or error.status in _LOST):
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
        except job.Spoiled:
            self._abandon()
            raise
        record.is_ready, record.changed_at = True, time.time()
        return record

    def _download(self, record: Record, manifest: job.Manifest) -> None:
        if record.since and manifest.deleted is None:
            raise changes.Unsure("the server's manifest has no list of deletions")
        export, client, progress = self.current, self._client, self._extraction.progress
        outcomes = (manifest.error or []) + (manifest.outcome or [])
        notices = sum(
            (each.types for each in download(client, manifest, outcomes, export.outcomes, progress)),
            Counter(),
        )
        if set(notices) - {"OperationOutcome"} or (manifest.error and not notices):
            raise job.Spoiled(
                "The export lists errors that cannot be read. Ask the server's operator about it."
            )
        fetched = download(client, manifest, manifest.output or [], export.files, progress)
        types = sum((each.types for each in fetched), Counter())
        if record.since:
            download(client, manifest, manifest.deleted or [], export.deletions, progress)
            changes.carry_over(self.kept.files, export.files, export.deletions)
        elif not types:
            raise job.Spoiled("The export is empty. Check the Group's members, and the rights of the login.")
        elif absent := [kind for kind in self._kick_off.types if kind not in types and "Bundle" not in types]:
            record.notes.append(f"The export holds no {', '.join(absent)}. Check the rights of the login.")
        said = (said_in(json) for path in export.outcomes.iterdir() for _, _, json in resources_in(path))
        record.withheld = record.withheld or list(
            islice((each.withheld for each in said if each.withheld), 10)
        )
        for folder in (export.outcomes, export.deletions):
            discard(folder)
        record.cursor = None if "Bundle" in types else changes.cursor(manifest.transaction_time)
        record.receipts = _summed([each.receipt for each in fetched])
        record.notes.append(f"The data is as of {manifest.transaction_time[:35]}.")
        if notices:
            record.notes.append("The server added notices to the export, none of them an error.")

    def _abandon(self) -> None:
        if (record := self.current.record()) and record.request == self._request:
            job.release(self._client, record.status_url)
        discard(self.current.folder)


def _summed(receipts: list[Receipt]) -> list[Receipt]:
    """One for each method, since an export can have thousands of files."""
    methods = sorted({each.method for each in receipts})
    figures = ([each[1:] for each in receipts if each.method == method] for method in methods)
    return [
        Receipt(method, *map(sum, zip(*rows, strict=True)))
        for method, rows in zip(methods, figures, strict=True)
    ]
