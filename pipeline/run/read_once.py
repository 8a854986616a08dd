"""Asks a server once for what a study and its alternatives need. Files need none of this: their elements are kept.

Each request of the main study is widened by the codes and the time that the alternatives add, and its answer is kept
until the last read. An alternative is served from those answers, and the server is asked only about other patients.
"""

import pickle
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from pipeline.cohort.spans import margins
from pipeline.disk import discard, private_folder
from pipeline.fhir.elements import Elements, new_file, private_errors, rows_writer
from pipeline.fhir.files.needs import Need
from pipeline.fhir.source import Answer, Extraction, Request, Resource, Source
from pipeline.study.base import Study
from pipeline.study.codes import CodeSet
from pipeline.study.definition import length, offset
from pipeline.tables.database import Database, parquet

_ALL_TIME = timedelta(days=200 * 366)
"""Longer than any window that a study can state."""
_NEVER = datetime(2900, 1, 1, tzinfo=UTC)
"""A window that ends later is open."""


class ReadOnce:
    def __init__(self, source: Source, study: Study, extraction: Extraction) -> None:
        self._source, self._study, self._state = source, study, extraction.state
        self.alternative: str | None = None
        """The one that is asking, once the main study has been read."""
        # The answers are on disk, since the alternatives may be worked out in another process.
        self._folder = extraction.state / f"answers-{extraction.id}"
        for outdated in set(extraction.state.glob("answers-*")) - {self._folder}:
            discard(outdated)

    @property
    def description(self) -> str:
        return self._source.description

    def version(self) -> str | None:
        return self._source.version()

    def sample(self, type: str, size: int) -> list[Resource]:
        return self._source.sample(type, size)

    def finish(self, patients: Collection[str]) -> None:
        self._source.finish(patients)
        discard(self._folder)

    def close(self) -> None:
        self._source.close()

    def read(self, request: Request) -> Answer:
        if self.alternative:
            request = replace(request, stage=f"{self.alternative}-{request.stage}")
        if request.keys is not None or request.linked_to is not None:  # these only follow up references
            return self._source.read(request)
        files, rest = self._kept_for(request) if self.alternative else ([], request)
        answer = None
        if rest:
            asked = _widened(rest, self._study)
            answer = self._source.read(asked)
            files.append(self._copy(answer.elements.sql))
            files[-1].with_suffix(".request").write_bytes(pickle.dumps(replace(asked, expects=None)))
            if rest is request and asked.codes == request.codes:
                return answer
        # A malformed resource with another study's code must not stop this one.
        rows = self._copy(f"SELECT DISTINCT ON (id) * FROM {parquet(*files)}", request)
        origins = answer.elements.origins if answer else lambda ids: {}
        elements = Elements(
            f"SELECT * FROM {parquet(rows)}", origins, lambda: self._source.read(request).resources
        )
        return replace(answer, elements=elements) if answer else Answer(elements)

    def _kept_for(self, request: Request) -> tuple[list[Path], Request | None]:
        """The kept answers that serve some of a request, and the request for the rest, if anything is left."""
        files, left = [], set(request.patients or ())
        for path in sorted(self._folder.glob("*.request")):
            kept: Request = pickle.loads(path.read_bytes())
            if kept.type != request.type or not _has_all_kinds(kept, request):
                continue
            if kept.patients is None:
                return [path.with_suffix(".parquet")], None
            if served := {key for key in left & kept.patients if _has_all_times(kept, request, key)}:
                files.append(path.with_suffix(".parquet"))
                left -= served
        if not files:
            return [], request
        windows = request.windows and {key: request.windows[key] for key in left}
        rest = replace(
            request, patients=frozenset(left), speculative=request.speculative & left, windows=windows
        )
        if request.expects:
            owners = {key: owner for key, owner in request.expects.owners.items() if key in left}
            rest = replace(rest, expects=replace(request.expects, owners=owners, keys=frozenset()))
        return files, rest if left else None

    @private_errors()
    def _copy(self, sql: str, only: Request | None = None) -> Path:
        """A file with the rows of a query, or with those that have one of a request's codes."""
        path = new_file(private_folder(self._folder))
        with (
            closing(Database.open(self._folder, self._state)) as db,
            rows_writer(path, db.arrow(f"FROM ({sql}) LIMIT 0").schema) as writer,
        ):
            for rows in db.batches(sql):
                writer.write(_with_codes(rows, only) if only else rows)
        return path


def _with_codes(rows: pa.Table, request: Request) -> pa.Table:
    return Need(request.type, frozenset(rows.column_names), request.codes).kept(rows)


def _has_all_kinds(kept: Request, request: Request) -> bool:
    has_classes = kept.classes is None or (request.classes is not None and kept.classes >= request.classes)
    return has_classes and Need.of(kept).covers(Need.of(request))


def _has_all_times(kept: Request, request: Request, key: str) -> bool:
    if kept.windows is None or request.windows is None:
        return kept.windows is None
    (first, last), (start, end) = kept.windows[key], request.windows[key]
    return first <= start and min(end, _NEVER) <= last


def _widened(request: Request, study: Study) -> Request:
    """A guess at what the alternatives will ask. Where it falls short, they ask for themselves."""
    variants = study.with_variants[1:]
    known = {(event.codes, event.names) for event in study.cohort.used.values()}
    added = [
        event
        for variant in variants
        for event in variant.cohort.used.values()
        if event.resource == request.type
        and (event.codes, event.names) not in known
        and (event in variant.cohort.stages["index"]) == (request.patients is None)
    ]
    if added and request.codes is not None:
        more: CodeSet | None = study.codes_to_search(added)
        request = replace(request, codes=None if more is None else request.codes | more)
    if request.windows is None:
        return request
    main, (before, after) = _reach(study), (timedelta(0), timedelta(0))
    for (anchor, is_after), reach in (item for variant in variants for item in _reach(variant).items()):
        further = reach - main.get((anchor, is_after), -_ALL_TIME)
        before, after = (before, max(after, further)) if is_after else (max(before, further), after)
    if not (before or after):
        return request
    if before >= _ALL_TIME / 2:
        return replace(request, windows=None)
    if before:  # a window that reaches an admission takes in the whole of that day
        before += timedelta(days=1)
    windows = {
        key: (start - before, min(end, _NEVER) + after) for key, (start, end) in request.windows.items()
    }
    return replace(request, windows=windows)


def _reach(study: Study) -> dict[tuple[str | None, bool], timedelta]:
    """How far a study reads results from each anchor of its windows: backwards, and with True forwards."""
    reach: dict[tuple[str | None, bool], timedelta] = {}
    for anchor, is_after, distance in _window_ends(study):
        reach[anchor, is_after] = max(distance, reach.get((anchor, is_after), distance))
    return reach


def _window_ends(study: Study) -> Iterator[tuple[str | None, bool, timedelta]]:
    cohort, wait = study.cohort, length(study.cohort.index.after)
    before, after = map(max, zip(*margins(cohort).values(), strict=True))
    yield from ((None, False, before - wait), (None, True, after + wait))
    for taken in cohort.inputs.values():
        if any(event.resource == "Observation" for event in cohort.with_sources(taken.event)):
            start, end = offset(taken.start) if taken.start else (None, -_ALL_TIME), offset(taken.end)
            yield start[0], False, before - start[1] - (timedelta(0) if start[0] else wait)
            if end.anchor in (None, "discharge") or end.shift > timedelta(0):
                yield end.anchor, True, after + end.shift + wait
    if any(event.resource == "Observation" for event in cohort.stages["outcome"]):
        yield None, True, after + wait + study.task.horizon
    if cohort.outcome and cohort.outcome.follow_up == "last_contact":
        yield None, True, _ALL_TIME
