"""Asks the Python rules about each distinct resource once, and joins their answers back to every row.

Resources that say the same still differ in their patient, their times, their Encounter and their identifier. So a rule
is shown a resource without its patient, and with a placeholder such as `@issued` for each of the others. Where it
answers with a placeholder, each row gets its own value back.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import structs

from pipeline.fhir.elements import WHOLE
from pipeline.fhir.extras import elements_read, extra_values
from pipeline.fhir.references import Identifier, Reference
from pipeline.fhir.resources.elements import Period, Time
from pipeline.fhir.resources.kind import Kind
from pipeline.fhir.rows.malformed import SIGNS
from pipeline.fhir.source import Resource
from pipeline.study.base import Study
from pipeline.study.mapping import ExtraColumn
from pipeline.tables.database import Database, Row, literal, quoted
from pipeline.tables.schema import NUMBER, TEXT
from pipeline.tables.times import with_times

_PLAIN = r'([^"\\]+)'
_PATTERNS: dict[Any, dict[str, tuple[str, str]]] = {
    Time | None: {"": ('^"', '"$')},
    Period: {".start": ('"start":"', '"'), ".end": ('"end":"', '"')},
    Reference | None: {"": ('"reference":"Encounter/', '"')},
    tuple[Identifier, ...]: {"": ('"value":"', '"')},
}
"""By the type of an element, what stands before and after each of its values that differs from row to row."""


class _Placeholder(NamedTuple):
    element: str
    name: str
    before: str
    after: str

    @property
    def _pattern(self) -> str:
        value = r"([\w.-]+)" if self.before.endswith("/") else _PLAIN
        return literal(f"{self.before}{value}{self.after}")

    @property
    def value(self) -> str:
        """As SQL."""
        if self.before.startswith("^"):
            return f"{quoted(self.element)} ->> '$'"
        return f"regexp_extract({quoted(self.element)}, {self._pattern}, 1)"

    def put_in(self, json: str) -> str:
        if self.before.startswith("^"):  # as a pattern, it would take several times as long
            return f"""CASE WHEN starts_with({json}, '"') AND {json} != '""' THEN '"{self.name}"' ELSE {json} END"""
        return f"regexp_replace({json}, {self._pattern}, {literal(self.before + self.name + self.after)})"


class Rule(ABC):
    """What each resource of one type says, as rows."""

    schema: pa.Schema
    """Of its answers."""
    as_written: tuple[str, ...]
    """The columns of its answers that may hold a placeholder."""
    dates: tuple[str, ...]
    """Those of them that `with_times` is to read."""
    needs_reference = "false"
    """As SQL: the rows that get the element which refers to their Encounter, as `reference`."""

    def __init__(self, kind: Kind, study: Study) -> None:
        self.kind, self.study, self.shown_whole = kind, study, kind.shown_whole
        self.struct: type[Any] = kind.struct

    @abstractmethod
    def answers(self, resource: Resource) -> list[Row]:
        """A malformed resource that may be needed gets a `problem`. Whether that matters shows later."""

    def all_answers(self, resources: list[Resource]) -> Iterable[list[Row]]:
        return map(self.answers, resources)

    @abstractmethod
    def checked(self, db: Database, rows: str) -> str:
        """A query of the judged rows as they are used. A date that is none is a `problem`."""


def judged(db: Database, elements: str, rule: Rule) -> str:
    """A query of the view `elements`, with a row for each answer of the rule, beside the resource's id and patient."""
    kind, fields = rule.kind, structs.fields(rule.struct)
    placeholders = [
        _Placeholder(field.encode_name, f"@{field.encode_name}{suffix}", *around)
        for field in fields
        if field.encode_name not in (kind.patient, *rule.shown_whole)
        for suffix, around in _PATTERNS.get(field.type, {}).items()
    ]
    names = [*(field.encode_name for field in fields), *SIGNS.get(kind.name, ())]
    shown = {name: quoted(name) for name in names}
    for placeholder in placeholders:
        shown[placeholder.element] = placeholder.put_in(shown[placeholder.element])
    if kind.patient:  # a result's `focus` can be judged only beside its patient
        is_needed = "is_patient_odd" + (" OR focus IS NOT NULL" if "focus" in shown else "")
        shown[kind.patient] = f"CASE WHEN {is_needed} THEN {quoted(kind.patient)} END"
    both = (
        f"{quoted(name)} AS {quoted('$' + name)}, {sql} AS {quoted('?' + name)}"
        for name, sql in shown.items()
    )
    db.view(
        source := db.new_name(),
        f"""SELECT id AS resource_id, patient_id, patient_key, patient_base,
            {kind.encounter or "NULL::VARCHAR"} AS reference, {", ".join(both)} FROM {elements}""",
    )
    rows, answers = db.judged(
        source,
        [f"?{name}" for name in shown],
        lambda batch: rule.all_answers([_resource(shown, row) for row in batch]),
        rule.schema,
    )
    restored = (
        f"{_restored(name, rule.schema.field(name).type, placeholders)} AS {quoted(name)}"
        for name in rule.as_written
    )
    written = ", ".join(map(quoted, rule.as_written))
    # Reading the dates keeps the rows in a table. With just the number of their answer, it is half as wide.
    narrow = f"""
        SELECT resource_id, patient_id, patient_key, patient_base, _answer, {written},
            CASE WHEN {rule.needs_reference} THEN reference END AS reference
        FROM (SELECT * REPLACE ({", ".join(restored)}) FROM ({rows}))"""
    timed = with_times(db, narrow, rule.study.mapping.time_zone, *rule.dates)
    return rule.checked(
        db, f"FROM ({timed}) JOIN (SELECT * EXCLUDE ({written}) FROM ({answers})) USING (_answer)"
    )


def _restored(column: str, type: pa.DataType, placeholders: list[_Placeholder]) -> str:
    placeholders = [placeholder._replace(element=f"${placeholder.element}") for placeholder in placeholders]
    if pa.types.is_list(type):  # of keys, in which an identifier's value follows its system
        for identifier in (placeholder for placeholder in placeholders if placeholder.name == "@identifier"):
            return f"list_transform({quoted(column)}, lambda key: replace(key, '@identifier', {identifier.value}))"
    cases = " ".join(
        f"WHEN {literal(placeholder.name)} THEN {placeholder.value}" for placeholder in placeholders
    )
    return f"CASE {quoted(column)} {cases} ELSE {quoted(column)} END" if cases else quoted(column)


def _resource(names: Iterable[str], values: Sequence[str | None]) -> Resource:
    elements = (f'"{name}":{value}' for name, value in zip(names, values, strict=True) if value is not None)
    return Resource("", f"{{{','.join(elements)}}}".encode(), "")


def with_extra_columns(db: Database, elements: str, type: str, columns: Mapping[str, ExtraColumn]) -> str:
    """A query of `id` and these columns of the study's, for each row of the view `elements`."""
    read = elements_read(columns.values())
    answers = pa.schema(
        (name, NUMBER if column.type == "number" else TEXT) for name, column in columns.items()
    )
    source, names = db.new_name(), [WHOLE] if read is None else list(dict.fromkeys(read))
    texts = {name: "to_json(id)::VARCHAR" if name == "id" else quoted(name) for name in names}
    db.view(
        source,
        f"SELECT id AS _id, {', '.join(f'{sql} AS _{name}' for name, sql in texts.items())} FROM {elements}",
    )

    def evaluate(batch: list[Sequence[Any]]) -> Iterator[list[Row]]:
        resources = [
            Resource("", row[0].encode(), "")
            if read is None
            else _resource(["resourceType", *names], [f'"{type}"', *row])
            for row in batch
        ]
        return ([values] for values in extra_values(columns, resources))

    rows, _ = db.judged(source, [f"_{name}" for name in names], evaluate, answers)
    return f"SELECT _id, {', '.join(map(quoted, columns))} FROM ({rows})"
