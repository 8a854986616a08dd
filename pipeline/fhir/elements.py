"""Elements: resources as rows, with a column of JSON text for each top-level element that a study reads.

Nothing is interpreted here but whose a resource is, so `"value": true` cannot become 1.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from glob import escape
from itertools import accumulate
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.disk import private_folder
from pipeline.errors import CohortError
from pipeline.fhir.extras import elements_read
from pipeline.fhir.matching import patient_of
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import element_names
from pipeline.fhir.rows.malformed import SIGNS
from pipeline.fhir.source import Request, Resource
from pipeline.study.base import Study
from pipeline.tables.database import Database, literal, parquet, quoted

WHOLE = "resource"
"""The column with a resource's whole JSON. It is there only where an extra column's FHIRPath may read any element."""
MAX_NESTING = 100
TOO_DEEP = (
    f"the JSON is nested deeper than the limit of {MAX_NESTING} levels. Correct it, and export it again."
)
NOT_UTF8 = "it is not UTF-8, as FHIR must be. Save it as UTF-8."
USUAL_LINE_BYTES = 2**24
"""The longest that DuckDB is sure to take of a file whose lines have not been measured."""
_LEAST_BUFFER_BYTES = 2**20
_NO_CHARACTER = "\uffff"
"""Stands for bytes that are not UTF-8, for which DuckDB would refuse a whole file."""
_PATIENTS = pa.schema(
    {
        "_subject": pa.string(),
        "patient_key": pa.string(),
        "patient_base": pa.string(),
        "is_patient_odd": pa.bool_(),
    }
)
_USUAL_SUBJECT = r'^\{"reference":"Patient/(?P<key>[A-Za-z0-9_.-]+)"(?:,"display":"[^"\\]*")?\}$'
_SURROGATE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Elements(NamedTuple):
    """The resources that meet a request: the latest copy of each, once, in no order."""

    sql: str
    """A SELECT over Parquet files under the extraction's `state`. It can be run on any connection that may read
    there, until the source is finished. Its columns are:

    - `id`;
    - `patient_key`, the key by which it names its patient, or null. Of an odd reference, a key that was asked for;
    - `patient_base`, the address in an absolute reference to the patient, as `references.base_of` gives it, or null;
    - `is_patient_odd`, for a reference to the patient that does not have the shape of one;
    - each of `columns_of(request.type, request.elements)`, as JSON text, and null where the element is absent or null.
    """
    origins: Callable[[Collection[str]], Mapping[str, str]]
    """By id, where some of them were read: a file and line, or a request. It is slow, and only for errors."""
    resources: Callable[[], list[Resource]]
    """For `Answer.resources`."""


def elements_wanted(study: Study, type: str) -> tuple[str, ...] | None:
    """The top-level elements that a study reads of a type of resource; None for all."""
    extra = elements_read(study.columns_of(type).values())
    return None if extra is None else tuple(sorted({*_always_read(type), *extra}))


def columns_of(type: str, elements: tuple[str, ...] | None) -> list[str]:
    """Those that were asked for, and those that show another version of FHIR."""
    asked = (*_always_read(type), WHOLE) if elements is None else elements
    return sorted({*asked, *SIGNS.get(type, ())} - {"id", "resourceType"})


def _always_read(type: str) -> list[str]:
    kind = KINDS[type]
    return [*element_names(kind.struct), *filter(None, [kind.encounter])]


@contextmanager
def private_errors() -> Iterator[None]:
    """DuckDB's errors quote the data, so they are private."""
    try:
        yield
    except duckdb.Error as error:
        raise CohortError(
            f"The source's resources could not be turned into tables ({type(error).__name__}). Check that there is "
            "memory and disk to spare, and run again.",
            private=[str(error)],
        ) from None


def no_elements(request: Request) -> Elements:
    columns = ["id", *_PATIENTS.names[1:3], *columns_of(request.type, request.elements)]
    texts = ", ".join(f"NULL::VARCHAR AS {quoted(name)}" for name in columns)
    return Elements(
        selected(f"(SELECT {texts}, false AS is_patient_odd LIMIT 0)", request), lambda ids: {}, list
    )


def elements_from(
    resources: Iterable[Resource], request: Request, state: Path, db: Database | None = None
) -> Elements:
    """Of resources that meet the request, each once. They are taken one at a time, and none stays in memory.

    Opening a database takes longer than a small answer does, so a caller may lend one that can reach `state`.
    """
    folder = private_folder(state / "answers")
    lines, origins, rows = (new_file(folder, suffix) for suffix in ("ndjson", "origins", "parquet"))
    longest = 0
    with lines.open("wb") as lines_file, origins.open("wb") as origins_file:
        for resource in resources:
            longest = max(longest, lines_file.write(as_line(bytes(resource.json)) + b"\n"))
            origins_file.write(msgspec.json.encode((resource.id, resource.origin)) + b"\n")

    def all_resources() -> list[Resource]:
        places = map(msgspec.json.decode, origins.read_bytes().splitlines())
        texts = lines.read_bytes().splitlines()
        return [Resource(id, json, origin) for (id, origin), json in zip(places, texts, strict=True)]

    def origins_of(ids: Collection[str]) -> dict[str, str]:
        wanted = set(ids)
        with origins.open("rb") as file:
            return {id: origin for id, origin in map(msgspec.json.decode, file) if id in wanted}

    columns = sorted(
        {*columns_of(request.type, request.elements), *filter(None, [KINDS[request.type].patient])}
    )
    with private_errors(), db.session() if db else closing(Database.open(folder)) as database:
        with rows_writer(rows, pa.schema(dict.fromkeys(["id", *columns], pa.string()))) as writer:
            for batch in database.batches(parsed(database, lines, columns, longest)):
                if (flaws := flaws_in(batch, columns)).null_count < len(batch):
                    raise CohortError(
                        f"One of the source's {request.type}s cannot be read: {flaws.drop_null()[0]}",
                        origins_of(batch["id"].filter(flaws.is_valid()).to_pylist()).values(),
                    )
                writer.write(batch.select(["id", *columns]))
        patients = patients_in(database, parquet(rows), request.type, request.patients)
    keyed = with_patients(parquet(rows), request.type, stored(patients, folder))
    return Elements(selected(keyed, request), origins_of, all_resources)


def as_line(json: bytes) -> bytes:
    """A resource as DuckDB takes it: in Unicode, on one line, and with the last of two elements of one name."""
    try:
        json.decode()
    except UnicodeDecodeError:
        json = json.decode(errors="replace").replace("\ufffd", _NO_CHARACTER).encode()
    return msgspec.json.encode(top_level(whole_characters(json))).replace(b"\n", b" ").replace(b"\r", b" ")


def whole_characters(json: bytes) -> bytes:
    """Half an emoji, where a note was cut short, is still JSON, but parsers refuse it."""
    if b"\\ud" in json or b"\\uD" in json:
        return _SURROGATE.sub(lambda match: rb"\ufffd" if match[1] else match[0], json)
    return json


def parsed(database: Database, ndjson: Path, columns: Collection[str], longest_line: int) -> str:
    """A query of a plain NDJSON file, in its order: `resourceType`, `id`, and these elements as JSON text."""
    if longest_line > USUAL_LINE_BYTES:
        database.make_room(16 * longest_line)
    file = (
        f"{literal(escape(str(ndjson.absolute())))}, hive_partitioning = false, compression = 'uncompressed', "
        f"maximum_object_size = {max(longest_line, _LEAST_BUFFER_BYTES)}"
    )
    if WHOLE not in columns:
        types = ", ".join(f"{quoted(name)}: 'JSON'" for name in columns)
        return f"""
            SELECT COLUMNS(*)::VARCHAR FROM read_ndjson(
                {file}, records = true, columns = {{resourceType: 'VARCHAR', id: 'VARCHAR', {types}}})"""
    paths = literal("$" if name == WHOLE else f"/{name}" for name in ("resourceType", "id", *columns))
    texts = ", ".join(
        f"nullif(parts[{n}]::VARCHAR, 'null') AS {quoted(name)}" for n, name in enumerate(columns, 3)
    )
    return f"""
        SELECT parts[1] ->> '$' AS resourceType, parts[2] ->> '$' AS id, {texts}
        FROM (SELECT json_extract(json, {paths}) AS parts FROM read_ndjson_objects({file}))"""


def flaws_in(rows: pa.Table, columns: Iterable[str]) -> pa.Array:
    """For each row, why one of these elements cannot be read, or null."""
    flaws = pa.chunked_array([pa.nulls(len(rows), pa.string())])
    for name in columns:
        if (texts := rows[name]).null_count == len(rows):
            continue
        is_suspect = pc.or_(
            pc.greater(pc.binary_length(texts), 2 * MAX_NESTING - 1), pc.invert(pc.string_is_ascii(texts))
        )
        suspects = texts.filter(is_suspect).unique()
        reasons = pa.array([_flaw(name, text) for text in suspects.to_pylist()], pa.string())
        if reasons.null_count < len(reasons):
            flaws = pc.coalesce(flaws, pc.take(reasons, pc.index_in(texts, suspects)))
    return flaws.combine_chunks()


def _flaw(column: str, text: str) -> str | None:
    most = MAX_NESTING if column == WHOLE else MAX_NESTING - 1
    if text.count("{") + text.count("[") > most:
        steps = (1 if sign in "[{" else -1 for sign in _STRING.sub("", text) if sign in "[]{}")
        if max(accumulate(steps), default=0) > most:
            return TOO_DEEP
    return NOT_UTF8 if column != WHOLE and _NO_CHARACTER in text else None


def patients_in(database: Database, rows: str, type: str, asked: Collection[str] | None) -> pa.Table:
    """Each distinct reference to a patient among some rows, with what it means."""
    element = KINDS[type].patient
    if element is None:
        return pa.Table.from_pylist([{"is_patient_odd": False}], _PATIENTS)
    subjects = database.arrow(f"SELECT DISTINCT {quoted(element)} FROM {rows}").column(0)
    keys = pc.struct_field(pc.extract_regex(subjects, _USUAL_SUBJECT), "key")
    usual = pa.table([subjects, keys, pa.nulls(len(keys), pa.string()), keys.is_null()], schema=_PATIENTS)
    others = [
        dict(zip(_PATIENTS.names, (subject, *patient_of((subject or "{}").encode(), asked)), strict=True))
        for subject in subjects.filter(keys.is_null()).to_pylist()
    ]
    return pa.concat_tables([usual.filter(keys.is_valid()), pa.Table.from_pylist(others, _PATIENTS)])


def with_patients(rows: str, type: str, patients: str) -> str:
    """For a FROM clause: the rows whose reference is among these of `patients_in`, each with what that means."""
    subject = quoted(element) if (element := KINDS[type].patient) else "NULL"
    return f"(FROM {rows} JOIN {patients} ON {subject} IS NOT DISTINCT FROM _subject)"


def selected(rows: str, request: Request) -> str:
    """The query of `Elements`."""
    columns = ["id", *_PATIENTS.names[1:], *columns_of(request.type, request.elements)]
    return f"SELECT {', '.join(map(quoted, columns))} FROM {rows}"


def new_file(folder: Path, suffix: str = "parquet", prefix: str = "") -> Path:
    """An empty private file. None is ever written over, since a query that was handed out may read it."""
    (path := folder / f"{prefix}{token_hex(8)}.{suffix}").touch(mode=0o600)
    return path


def rows_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    repeated = [name for name in schema.names if name not in ("id", "_hash", "_line", "meta", WHOLE)]
    return pq.ParquetWriter(path, schema, use_dictionary=repeated, write_statistics=False, store_schema=False)


def stored(table: pa.Table, folder: Path) -> str:
    """For a FROM clause on any connection."""
    with rows_writer(path := new_file(folder), table.schema) as writer:
        writer.write(table)
    return parquet(path)
