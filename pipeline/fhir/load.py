"""Loads NDJSON into a test server. What is loaded is tagged, which tells it from a hospital's own data."""

import gzip
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from pipeline.errors import CohortError
from pipeline.fhir.http.client import Client
from pipeline.fhir.search.bundle import HEADERS, decode_page, instant_in
from pipeline.progress import Progress, silent

TAG_SYSTEM, TAG_CODE = "urn:fhir-cohort", "test-data"
TAG = f"{TAG_SYSTEM}|{TAG_CODE}"
TRANSACTION_SIZE = 500

_SUFFIXES = (".ndjson", ".ndjson.gz", ".jsonl", ".jsonl.gz")
Entry = dict[str, Any]


class _Head(msgspec.Struct, rename="camel", gc=False):
    resource_type: str | None = None
    id: str | None = None
    meta: dict[str, Any] = {}
    link: msgspec.Raw = msgspec.Raw()

    @property
    def turn(self) -> int:
        """A reference is indexed only if its target is there. So: Patients, linked Patients, the rest."""
        return 2 if self.resource_type != "Patient" else 1 if self.link else 0


class _Answer(msgspec.Struct):
    response: dict[str, Any] = {}


class _Answers(msgspec.Struct):
    entry: list[_Answer] = []


def holds_other_data(client: Client, types: Iterable[str] = ("Patient",)) -> bool:
    def count(type: str, **criteria: str) -> int | None:
        return decode_page(client.get(type, {**criteria, "_summary": "count"}, HEADERS)).total

    def is_ours(type: str) -> bool:
        if not decode_page(client.get(type, {"_count": "1"}, HEADERS)).entries:
            return True
        is_tag_searched = count(type, _tag=f"{TAG}-none") == 0
        return is_tag_searched and count(type) == count(type, _tag=TAG)

    return not all(map(is_ours, types))


def load(path: Path, client: Client, progress: Progress = silent) -> int:
    """Writes each resource under its own id, and gives their number. Every line is checked first."""
    files = sorted(file for file in (path, *path.rglob("*")) if file.name.lower().endswith(_SUFFIXES))
    turns = _latest_copies(files)
    if not turns:
        raise CohortError(f"{path} holds no FHIR resources. Give a folder of .ndjson or .ndjson.gz files.")
    done, total = 0, len(turns)
    for turn in range(3):
        chosen = (line for place, line in _lines(files) if turns.get(place) == turn)
        for sent in _transact(client, map(_put, chosen)):
            done += sent
            progress("Loading", done, total, "resources")
    return total


def _transact(client: Client, entries: Iterator[Entry]) -> Iterator[int]:
    """Sends transactions, and yields the size of each. The first goes alone, since it creates the tag."""

    def send(batch: list[Entry]) -> int:
        bundle = msgspec.json.encode({"resourceType": "Bundle", "type": "transaction", "entry": batch})
        headers = {"Content-Type": "application/fhir+json", "Prefer": "return=minimal"}
        _require_all_written(client.request("POST", "", headers, bundle).body, batch)
        return len(batch)

    batches = iter(lambda: list(islice(entries, TRANSACTION_SIZE)), [])
    yield from map(send, islice(batches, 1))
    width = client.connection.concurrency
    with ThreadPoolExecutor(width) as pool:
        for wave in iter(lambda: list(islice(batches, 4 * width)), []):
            yield from pool.map(send, wave)


def _require_all_written(reply: bytes, batch: list[Entry]) -> None:
    """Some servers run a transaction as a batch, and report a rejected entry inside a 200."""
    try:
        answers = msgspec.json.decode(reply, type=_Answers).entry if reply else None
    except msgspec.DecodeError:
        answers = []
    if answers is None:  # an empty reply, which `return=minimal` allows
        return
    statuses = [str(answer.response.get("status", "none")).strip()[:3] for answer in answers]
    statuses += ["none"] * (len(batch) - len(statuses))
    rejected = Counter(
        f"{entry['request']['url'].partition('/')[0]} with status {status}"
        for entry, status in zip(batch, statuses, strict=False)
        if not status.startswith("2")
    )
    if rejected:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in rejected.most_common(5))
        raise CohortError(
            f"The server rejected {rejected.total():,} of the {len(batch):,} resources of a transaction ({kinds}), "
            "so it holds only part of the data. Its log says why. Correct them, and load again."
        )


def _lines(files: list[Path]) -> Iterator[tuple[tuple[Path, int], bytes]]:
    for path in files:
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                lines = chain([file.readline().removeprefix(b"\xef\xbb\xbf")], file)
                yield from (((path, number), line) for number, line in enumerate(lines, 1) if line.strip())
        except (OSError, EOFError, zlib.error):
            raise CohortError(f"{path} cannot be read to its end. Export or copy it again.") from None


def _latest_copies(files: list[Path]) -> dict[tuple[Path, int], int]:
    """The turn of each line to load. A line with no `resourceType`, as in an export's log, is not FHIR."""
    latest: dict[tuple[str, str], tuple[float, tuple[Path, int], int]] = {}
    for place, line in _lines(files):
        try:
            head = msgspec.json.decode(line, type=_Head)
        except (msgspec.DecodeError, RecursionError):
            raise CohortError(f"{place[0]}, line {place[1]}, is not a resource. Export it again.") from None
        if head.resource_type in (None, "OperationOutcome"):
            continue
        if not (head.resource_type and head.id):
            raise CohortError(f"{place[0]}, line {place[1]}, has no id to be loaded under. Give it one.")
        updated = instant_in(head.meta.get("lastUpdated"))
        copy = (updated.timestamp() if updated else 0, place, head.turn)
        latest[head.resource_type, head.id] = max(copy, latest.get((head.resource_type, head.id), copy))
    return {place: turn for _, place, turn in latest.values()}


def _put(line: bytes) -> Entry:
    """Elements are passed on unparsed, so that decimals keep their digits."""
    head = msgspec.json.decode(line, type=_Head)
    meta = {name: value for name, value in head.meta.items() if name not in ("versionId", "lastUpdated")}
    meta["tag"] = [*meta.get("tag", ()), {"system": TAG_SYSTEM, "code": TAG_CODE}]
    resource = {**msgspec.json.decode(line, type=dict[str, msgspec.Raw]), "meta": meta}
    return {"resource": resource, "request": {"method": "PUT", "url": f"{head.resource_type}/{head.id}"}}
