"""Fetches the files of a manifest. A file has its final name only once it is known to be whole."""

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

import msgspec

from pipeline.disk import private_folder, replacing
from pipeline.fhir.bulk.job import File, Manifest, Spoiled
from pipeline.fhir.bulk.lines import resources_in
from pipeline.fhir.files.limits import Damage
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.failures import HttpError
from pipeline.fhir.outcomes import said_in
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import Receipt
from pipeline.progress import Progress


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
