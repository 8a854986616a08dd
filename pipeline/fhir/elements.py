"""Elements: resources as rows, with a column of JSON text for each top-level element that a study reads.

Nothing is interpreted here but whose a resource is, so `"value": true` cannot become 1.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing
from glob import escape
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

import msgspec
import pyarrow as pa

from pipeline.disk import discard, private_folder
from pipeline.fhir.extras import elements_read
from pipeline.fhir.matching import patient_of
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import elements_of
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.source import Request, Resource
from pipeline.fhir.versions import SIGNS
from pipeline.study.base import Study
from pipeline.tables.database import Database, Row, literal, parquet, quoted

WHOLE = "resource"
"""The column with a resource's whole JSON. It is there only where an extra column's FHIRPath may read any element."""
_ANSWERS = "answers"
_PATIENT = pa.schema({"patient_key": pa.string(), "patient_base": pa.string(), "is_patient_odd": pa.bool_()})
_SURROGATE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)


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
    struct = Described if type == "Encounter" and study.encounter_selectors else KINDS[type].struct
    extra = elements_read(study.columns_of(type).values())
    return None if extra is None else tuple(sorted({*elements_of(struct), *extra}))


def no_elements(type: str, elements: tuple[str, ...] | None) -> Elements:
    """The answer to a request that is not worth making."""
    texts = ("id", "patient_key", "patient_base", *columns_of(type, elements))
    columns = ", ".join(f"NULL::VARCHAR AS {quoted(name)}" for name in texts)
    return Elements(f"SELECT {columns}, false AS is_patient_odd WHERE false", lambda ids: {}, list)


def columns_of(type: str, elements: tuple[str, ...] | None) -> list[str]:
    """Those that were asked for, and those that show another version of FHIR."""
    struct = Described if type == "Encounter" else KINDS[type].struct
    asked = (*elements_of(struct), WHOLE) if elements is None else elements
    return sorted({*asked, *SIGNS.get(type, ())} - {"id"})


def elements_from(resources: Iterable[Resource], request: Request, state: Path) -> Elements:
    """Of resources that meet the request, each once. They are taken one at a time, and none stays in memory."""
    stem = private_folder(state / _ANSWERS) / token_hex(8)
    lines, origins, rows = (stem.with_suffix(suffix) for suffix in (".ndjson", ".origins", ".parquet"))
    longest = 0
    with lines.open("wb") as lines_file, origins.open("wb") as origins_file:
        for resource in resources:
            longest = max(longest, lines_file.write(as_line(bytes(resource.json))))
            origins_file.write(msgspec.json.encode((resource.id, resource.origin)) + b"\n")
    columns, patient = columns_of(request.type, request.elements), KINDS[request.type].patient
    selected = ", ".join(
        f"json::VARCHAR AS {WHOLE}"
        if name == WHOLE
        else f"nullif(parts[{number}]::VARCHAR, 'null') AS {quoted(name)}"
        for number, name in enumerate([*columns, "_patient"], 2)
    )
    paths = literal(f"/{name}" for name in ("id", *columns, patient or "_patient"))

    def whose(subject: str | None) -> Iterator[Row]:
        yield dict(zip(_PATIENT.names, patient_of((subject or "{}").encode(), request.patients), strict=True))

    with closing(Database.open(stem.parent)) as database:
        database.table(
            "parsed",
            f"""SELECT parts[1] ->> '$' AS id, {selected} FROM (
                SELECT json, json_extract(json, {paths}) AS parts FROM read_ndjson_objects(
                    {literal(escape(str(lines.absolute())))}, hive_partitioning = false,
                    maximum_object_size = {max(2 * longest, 2**20)}))""",
        )
        judged = database.judged("parsed", ["_patient"], whose, _PATIENT)
        database.execute(f"COPY (SELECT * EXCLUDE (_patient) FROM ({judged})) TO {literal(rows.absolute())}")

    def all_resources() -> list[Resource]:
        places = map(msgspec.json.decode, origins.read_bytes().splitlines())
        return [
            Resource(id, json, origin)
            for (id, origin), json in zip(places, lines.read_bytes().splitlines(), strict=True)
        ]

    def origins_of(ids: Collection[str]) -> dict[str, str]:
        wanted = set(ids)
        with origins.open("rb") as file:
            return {id: origin for id, origin in map(msgspec.json.decode, file) if id in wanted}

    return Elements(f"SELECT * FROM {parquet(rows)}", origins_of, all_resources)


def discard_answers(state: Path) -> None:
    discard(state / _ANSWERS)


def as_line(json: bytes) -> bytes:
    """JSON on one line, as DuckDB takes it: with a replacement character for whatever is no Unicode."""
    if b"\\ud" in json or b"\\uD" in json:  # half an emoji, where a note was cut short, is still JSON
        json = _SURROGATE.sub(lambda at: rb"\ufffd" if at[1] else at[0], json)
    if not json.isascii():
        json = json.decode(errors="replace").encode()
    return json.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"
