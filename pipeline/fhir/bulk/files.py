"""An export's files on disk: downloading and checking them, and joining an export of changes to the one before it."""

from codecs import BOM_UTF8
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, timedelta
from functools import partial
from hashlib import sha256
from pathlib import Path
from urllib.parse import urljoin

import msgspec

from pipeline.disk import private_folder, replacing
from pipeline.fhir.bulk.job import ExportFailed, File, Manifest
from pipeline.fhir.files.members import Damage, Opener, blocks_of, files_under
from pipeline.fhir.http.client import Client
from pipeline.fhir.http.reply import HttpError
from pipeline.fhir.outcomes import read_outcome
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import Receipt
from pipeline.progress import Progress
from pipeline.study.dates import parse_moment

_OVERLAP = timedelta(hours=1)  # a long transaction commits behind the cursor


class DamagedFile(HttpError):
    """A file arrived, but is not what the manifest promised."""

    def __init__(self, fault: str) -> None:
        message = f"A file of the export {fault}. Run again; if it persists, ask the server's operator."
        super().__init__(message, may_pass=True)


def download(
    client: Client, manifest: Manifest, progress: Progress, files: list[File], folder: Path
) -> tuple[set[str], list[Receipt]]:
    """Leaves these files in the folder, and no others. Those that are there already are not fetched again.

    Gives the types of their resources, and one receipt for each method, since there can be thousands of files.
    """
    paths = {folder / f"{sha256(file.url.encode()).hexdigest()[:20]}.ndjson": file for file in files}
    for stray in set(private_folder(folder).iterdir()) - set(paths):
        stray.unlink()
    types, receipts = set[str](), defaultdict[str, list[Receipt]](list)
    pool = ThreadPoolExecutor(client.connection.concurrency)
    try:
        futures = [pool.submit(_fetch, client, manifest, file, path) for path, file in paths.items()]
        for done, future in enumerate(as_completed(futures), 1):
            in_file, receipt = future.result()
            types.update(in_file)
            receipts[receipt.method].append(receipt)
            progress("Downloading the export", done, len(futures), "files")
    finally:
        pool.shutdown(cancel_futures=True)
    figures = {
        method: zip(*(receipt[1:] for receipt in receipts[method]), strict=True) for method in receipts
    }
    return types, [Receipt(method, *map(sum, figures[method])) for method in sorted(figures)]


def _fetch(client: Client, manifest: Manifest, file: File, path: Path) -> tuple[Counter[str], Receipt]:
    """A file has its final name only once it is known to be whole."""
    types, requests, size = Counter[str](), 0, 0
    check = partial(_check, file, types)
    if path.exists():
        check(path)
    else:
        with replacing(path) as unfinished:
            url = urljoin(f"{client.base}/", file.url)
            requests, size = 1, client.download(url, unfinished, manifest.requires_access_token, check).size
    if file.count is None:
        return types, Receipt("the manifest's files, each whole", 1, 1, requests, size)
    return types, Receipt("the manifest's count", file.count, types.total(), requests, size)


def _check(file: File, types: Counter[str], path: Path) -> None:
    """Counts the file's resources into `types`."""
    types.clear()
    try:
        for type, _, json in resources_in(path):
            types[type] += 1
            if type == "OperationOutcome" and (trouble := read_outcome(json).trouble):
                raise ExportFailed(
                    f"The export is incomplete: the server {trouble}. Show its message to the server's operator.",
                    [json[:4000].decode(errors="replace")],
                )
    except (Damage, ValueError, msgspec.DecodeError, RecursionError):
        raise DamagedFile(f"is cut short or damaged, after {types.total():,} lines") from None
    if file.count not in (None, types.total()):
        raise DamagedFile("does not hold as many resources as the manifest says")
    if file.count is None and not types and file.type in KINDS:
        raise DamagedFile("is empty")
    if file.type in KINDS and set(types) == {"Binary"}:
        raise DamagedFile("came wrapped in a Binary resource, although NDJSON was asked for")


class _Head(msgspec.Struct, gc=False):
    resourceType: str
    id: object = None


_head = msgspec.json.Decoder(_Head).decode


def resources_in(*paths: Path) -> Iterator[tuple[str, str, bytes]]:
    """The type, id and JSON of each line. Raises Damage, ValueError or RecursionError at one that is none."""
    for (member,) in map(files_under, paths):
        with Opener() as opener, opener.open(member) as stream:
            for _, lines in blocks_of(stream, member):
                for line in filter(bytes.strip, (lines[0].removeprefix(BOM_UTF8), *lines[1:])):
                    head = _head(line)
                    yield head.resourceType, str(head.id), line


# An export of changes


class UnreliableChanges(Exception):
    """Why the changes might not give what a full export would."""


def cursor(transaction_time: str) -> str | None:
    """The `_since` of the next export, by the server's clock."""
    try:
        moment = parse_moment(transaction_time, UTC)
    except ValueError:
        return None
    has_offset = any(sign in transaction_time[10:] for sign in "Z+-")
    return f"{moment.instant - _OVERLAP:%Y-%m-%dT%H:%M:%SZ}" if has_offset else None


def carry_over(earlier: Path, changed: Path, deletions: Path) -> None:
    """Adds to the folder `changed` what the earlier export holds that is neither changed nor deleted."""
    fresh = {(type, id) for type, id, _ in resources_in(*changed.iterdir())}
    try:
        deleted = {key for _, _, bundle in resources_in(*deletions.iterdir()) for key in _deleted(bundle)}
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UnreliableChanges("the server's list of deletions cannot be read") from None
    if fresh & deleted:
        raise UnreliableChanges("the server reported a resource as both changed and deleted")
    stale, resources = fresh | deleted, resources_in(*sorted(earlier.iterdir()))
    with replacing(changed / "earlier.ndjson") as path, path.open("wb") as file:
        file.writelines(json + b"\n" for type, id, json in resources if (type, id) not in stale)


def _deleted(bundle: bytes) -> Iterator[tuple[str, str]]:
    for request in (entry["request"] for entry in msgspec.json.decode(bundle).get("entry", [])):
        if request["method"] != "DELETE" or "?" in request["url"]:
            raise ValueError
        *_, type, id = request["url"].partition("/_history")[0].split("/")
        yield type, id
