"""The settings of a run, and what its assets share: the study, the output folder, the source and the model."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from pipeline.analyses.samples import Origin, Samples
from pipeline.errors import CohortError
from pipeline.fhir.open import is_export, is_url, open_source
from pipeline.fhir.source import Extraction, Source
from pipeline.progress import Progress, silent
from pipeline.report.disclosure import Disclosure
from pipeline.run.read_once import ReadOnce
from pipeline.scoring.given import Given
from pipeline.scoring.load import load_model
from pipeline.scoring.model import Model
from pipeline.store.output import Output, new_id
from pipeline.store.parquet import Writer, writing
from pipeline.store.work import Stamp, Work
from pipeline.study.base import Study
from pipeline.study.load import DEFAULT, bundled_names, load_study
from pipeline.synthetic import demo
from pipeline.tables.collection import Tables
from pipeline.tables.database import MOST_ROOM, Database
from pipeline.tables.schema import Table

DEMO_OUT = Path("fhir-cohort-demo")
DEMO_NOTICE = "Synthetic data, with made-up outcomes: these figures are no evidence about any model."
_BYTES_A_ROW = 4000
_STAND_IN_NOTICE = "Synthetic data, scored by a stand-in model: these figures say nothing of any real model."


@dataclass(frozen=True)
class Settings:
    """What to run, on what, and where to."""

    out: Path
    source: str | None = field(default=None, repr=False)
    """A server's base URL, the URL of its `$export`, or a path."""
    study: str | None = None
    """A study file, or a bundled study's name."""
    model: Given | None = None
    """A model's file, `module:name`, a function or a fitted estimator."""
    full: bool = False
    demo: bool = False
    """Read a synthetic hospital instead of a source."""
    by: str | None = None
    """In place of the study's `analysis.by`."""

    @property
    def kind(self) -> Literal["real", "demo"]:
        return "demo" if self.demo else "real"


def study_of(settings: Settings) -> Study:
    study = demo.demo_study(settings.study) if settings.demo else load_study(settings.study)
    return study.grouped_by(settings.by) if settings.by else study


def demo_folder(study: str | None) -> Path:
    """Where a demo's results go unless the user says otherwise. A site file does not share its base study's."""
    if study is None or study == DEFAULT:
        return DEMO_OUT
    name = load_study(study).name
    return DEMO_OUT / (f"{name}-{Path(study).stem}" if name in bundled_names() and name != study else name)


class GivenTable(NamedTuple):
    """A user's table, which stands in the place of a source."""

    origin: Origin
    particulars: Callable[[Disclosure], dict[str, str]]


class RunContext:
    """One study, with its folder, source, database and model, which are opened when an asset first asks."""

    def __init__(
        self, settings: Settings, study: Study, progress: Progress = silent, table: GivenTable | None = None
    ) -> None:
        self.settings, self.study, self.progress, self._table = settings, study, progress, table
        self._source: Source | None = None
        self._database: Database | None = None
        self._lock: AbstractContextManager[object] | None = None
        self.samples: Samples | None = None
        """As the first analysis read them. The others need not read them again."""
        self.has_begun = False
        """False while it goes on with an extraction that an earlier run began."""

    @cached_property
    def output(self) -> Output:
        if not (self.settings.source or self.settings.demo or self._table):
            raise CohortError(
                "No source is set. Give --source, or set FHIR_COHORT_SOURCE, to a URL or a path."
            )
        return Output.claim(
            self.settings.out, self.study.name, "evaluate" if self._table else self.settings.kind
        )

    @cached_property
    def work(self) -> Work:
        return Work(self.output)

    @property
    def notice(self) -> str | None:
        """What every file of the run must say of itself."""
        if not self.settings.demo:
            return None
        return _STAND_IN_NOTICE if self.study.model.stand_in else DEMO_NOTICE

    @cached_property
    def model(self) -> Model:
        return load_model(self.study, None if self.settings.demo else self.settings.model, self.progress)

    @property
    def source(self) -> Source:
        return self._source or self._open(self.stamp.extraction, self.stamp.is_full)

    @property
    def origin(self) -> Origin:
        if self._table:
            return self._table.origin
        read_at, settings = datetime.fromtimestamp(self.stamp.started, UTC), self.settings
        return Origin(
            self.model,
            settings.demo,
            settings.source,
            read_at,
            by=self.study.analysis.by,
            progress=self.progress,
        )

    @contextmanager
    def database(self, tables: Tables) -> Iterator[Database]:
        """A connection of its own, with a view of each of these tables. It can read nothing outside the folder."""
        root = self.output.root
        self._database = self._database or Database.open(self.work.scratch(), root, root.resolve())
        with self._database.session() as db:
            # Spilling would double the time of a whole hospital, and a small study should stay small.
            db.make_room(min(MOST_ROOM, _BYTES_A_ROW * max(map(tables.row_count, tables), default=0)))
            for name, place in tables.places.items():
                db.add(name, place)
            yield db

    def of_variant(self, name: str, variant: Study) -> "RunContext":
        """The same run, for the study as an alternative changes it. It shares this one's source and database."""
        if isinstance(self.source, ReadOnce):
            self.source.alternative = name
        with self.database(Tables()):  # so that it is open, and is closed with this context
            context = copy(self)
        context.study = variant
        return context

    def writing(self, table: Table) -> AbstractContextManager[Writer]:
        """For a table that an asset gives as a file, since it need not fit in memory."""
        return writing(self.work.scratch(), table, self.notice)

    def write(self, db: Database, table: Table, sql: str) -> Path:
        with self.writing(table) as writer:
            writer.add(db, sql)
        return writer.path

    def particulars(self, disclosure: Disclosure) -> dict[str, str]:
        """What the report says of where its data and its model came from."""
        if self._table:
            return self._table.particulars(disclosure)
        data = "A synthetic hospital" if self.settings.demo else "FHIR R4 records"
        return {"Model, SHA-256": self.model.sha256 or "none", "Data": data}

    def begin(self) -> None:
        """Starts a new extraction."""
        self.close()
        work, settings_hash, extraction = self.work, self._settings_hash, new_id()
        source_version = None if self._table else self._open(extraction, self.settings.full).version()
        work.begin(Stamp(extraction, time.time(), settings_hash, source_version, self.settings.full))
        self.has_begun = True

    @property
    def stamp(self) -> Stamp:
        """The extraction under way, which must have been started with these settings."""
        stamp = self.work.stamp
        if stamp is None:
            raise CohortError("Nothing has been extracted yet. Materialise the first asset, or all of them.")
        if stamp.settings != self._settings_hash:
            raise CohortError(
                "The study, the model or the source has changed since the extraction. Materialise all assets."
            )
        return stamp

    def lock(self) -> None:
        """Keeps other runs out of the folder, until the block of this context ends."""
        self._lock = self._lock or self.output.locked(self.progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock or nullcontext():
            self.close()

    def close(self) -> None:
        """Closes the source and the database. They are opened again if an asset asks for them."""
        for opened in (self._source, self._database):
            if opened:
                opened.close()
        self._source = self._database = self.samples = None

    def _open(self, extraction: str, is_full: bool) -> Source:
        location = self.settings.source
        if self.settings.demo or not location:
            location = str(demo.hospital(self.study, self.work.folder("demo")))
        state = self.work.source_state(location)
        settings = Extraction(extraction, state, is_full, self.progress)
        self._source = open_source(location, self.study, settings)
        if self.study.variants and is_url(location) and not is_export(location):
            self._source = ReadOnce(self._source, self.study, settings)
        return self._source

    @cached_property
    def _settings_hash(self) -> str:
        """Loads the model too, so that a missing one fails the run before it troubles the server."""
        if self._table:
            return self.study.hash
        digest = hashlib.sha256(f"{self.study.hash} {self.model.sha256} {self.settings.source}".encode())
        for key, section in self.study:
            for path in _paths(section) if key != "connection" else ():
                digest.update(path.read_bytes() if path.is_file() else b"")
        return digest.hexdigest()


def _paths(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel | dict | tuple):
        for part in value if isinstance(value, tuple) else dict(value).values():
            yield from _paths(part)
