"""DuckDB, which does the bulk of the work, within a limit of memory and inside the folders that it is given.

Its errors quote the data, so they must never become the message of a `CohortError`.

In SQL an instant is a plain TIMESTAMP in UTC, because arithmetic on a TIMESTAMPTZ goes through a calendar and is slow.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta
from glob import escape
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb.sqltypes import TIMESTAMP

from pipeline.cores import usable_cores
from pipeline.study.expressions import connect
from pipeline.tables.schema import COUNT, DAY, FLAG, INSTANT, NUMBER, TEXT, TEXTS, Table, to_arrow, to_frame


def query(sql: str, parameters: Sequence[object] = (), **tables: pd.DataFrame) -> pd.DataFrame:
    with connect() as database:
        for name, frame in tables.items():
            database.register(name, to_arrow(frame))
        return to_frame(database.sql(sql, params=list(parameters)).to_arrow_table())


def tidied(number: str) -> str:
    """As SQL: to 12 significant digits, so that 1.4 - 1.1 reaches 0.3. What is not finite is null."""
    digits = f"11 - floor(log10(abs({number})))::INT"
    return f"CASE WHEN {number} = 0 THEN 0 WHEN isfinite({number}) THEN round({number}, {digits}) END"


Row = dict[str, Any]
BatchRule = Callable[[list[Sequence[Any]]], Iterable[Iterable[Mapping[str, Any]]]]
"""Given some rows, it gives any number of answers for each."""
MEGABYTES_A_THREAD = 200
"""Beyond that, and twice that with one thread, DuckDB spills to its temporary folder."""
MOST_ROOM = 10**9
"""The bytes that large work is given on top of that."""
ROWS_AT_ONCE = 2**16
_JUDGED_AT_ONCE = 20_000
_SQL_TYPES = {TEXT: "VARCHAR", TEXTS: "VARCHAR[]", NUMBER: "DOUBLE", COUNT: "BIGINT", FLAG: "BOOLEAN"}
_SQL_TYPES |= {DAY: "DATE", INSTANT: "TIMESTAMP"}


def quoted(name: str) -> str:
    """The name of a column."""
    return '"' + name.replace('"', '""') + '"'


def literal(value: str | float | date | timedelta | Path | Iterable[str] | None) -> str:
    """A value as SQL. Several texts become a list."""
    match value:
        case None:
            return "NULL"
        case str() | Path():
            return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
        case datetime():
            return f"make_timestamp({round(value.timestamp() * 1e6)})"
        case date():
            return f"DATE '{value}'"
        case timedelta():
            return f"to_microseconds({value // timedelta(microseconds=1)})"
        case int() | float():
            return repr(value)
    return f"[{', '.join(map(literal, value))}]::VARCHAR[]"


def parquet(*paths: Path) -> str:
    """Files of one schema, for a FROM clause. DuckDB would take `[1]` in a path for a pattern, and `a=b` as data."""
    return (
        f"read_parquet({literal(escape(str(path.absolute())) for path in paths)}, hive_partitioning = false)"
    )


def as_table(table: Table, *queries: str) -> str:
    """The rows of these queries, with just the table's columns. One that a query lacks is null."""
    empty = ", ".join(f"NULL::{_SQL_TYPES[column.type]} AS {quoted(column.name)}" for column in table.columns)
    together = " UNION ALL BY NAME ".join(f"({sql})" for sql in (f"SELECT {empty} WHERE false", *queries))
    return f"SELECT {', '.join(map(quoted, table.names))} FROM ({together})"


class Database:
    """A connection, whose tables and views are its own."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection, self._numbers = connection, count()

    @classmethod
    def open(cls, scratch: Path, *readable: Path, threads: int | None = None) -> "Database":
        """It can reach no file but those under these folders, and no network."""
        threads = threads or usable_cores()
        connection = duckdb.connect(
            config={
                "threads": threads,
                "memory_limit": f"{MEGABYTES_A_THREAD * max(threads, 2)}MB",
                "temp_directory": str(scratch / f"duckdb-{token_hex(4)}"),
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "ieee_floating_point_ops": False,  # or the root of -1 is NaN, which is above every number
            }
        )
        names = [str(folder.absolute()) for folder in (scratch, *readable)]
        folders = literal([*names, *map(escape, names)])
        connection.execute(
            f"""SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false;
            SET allowed_directories = {folders}; SET enable_external_access = false"""
        )
        return cls(connection)

    @contextmanager
    def session(self) -> Iterator["Database"]:
        """Another connection within the same limit of memory. Its tables go when the block ends."""
        with closing(Database(self._connection.cursor())) as session:
            session.execute("SET enable_progress_bar = false")
            yield session

    def close(self) -> None:
        self._connection.close()

    def make_room(self, extra_bytes: int = MOST_ROOM) -> None:
        """Sets the limit of memory to so much more than the usual one."""
        threads = self.value("SELECT current_setting('threads')")
        self.execute(f"SET memory_limit = '{MEGABYTES_A_THREAD * max(threads, 2) + extra_bytes // 10**6}MB'")

    def execute(self, sql: str) -> None:
        self._connection.execute(sql)

    def table(self, name: str, sql: str) -> None:
        """Computes a query now, and keeps its rows under this name."""
        self.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS {sql}")

    def view(self, name: str, sql: str) -> None:
        """Names a query, which is computed wherever it is used."""
        self.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS {sql}")

    def add(self, name: str, rows: Path | pd.DataFrame | pa.Table) -> None:
        """Makes a Parquet file, or rows in memory, a view of this name."""
        self.view(
            name, self._source(to_arrow(rows) if isinstance(rows, pd.DataFrame) else rows, self.new_name())
        )

    def _source(self, rows: Path | pa.Table, name: str) -> str:
        """A query of the rows, with plain instants. Those in memory are registered under this name."""
        if isinstance(rows, Path):
            name, schema = parquet(rows), pq.read_schema(rows)
        else:
            schema = rows.schema
            self._connection.register(name, rows)
        instants = [quoted(field.name) for field in schema if field.type == INSTANT]
        plain = ", ".join(f"make_timestamp(epoch_us({column})) AS {column}" for column in instants)
        return f"SELECT * {f'REPLACE ({plain})' if plain else ''} FROM {name}"

    def new_name(self) -> str:
        """For a table that nothing else refers to."""
        return f"_{next(self._numbers)}"

    def columns(self, sql: str) -> list[str]:
        return list(self._connection.sql(sql).columns)

    def arrow(self, sql: str) -> pa.Table:
        return _in_utc(self._connection.sql(sql).to_arrow_table())

    def batches(self, sql: str, rows: int = ROWS_AT_ONCE) -> Iterator[pa.Table]:
        """The rows in order. The connection can do nothing else until they have all been taken."""
        for batch in self._connection.sql(sql).to_arrow_reader(rows):
            yield _in_utc(pa.Table.from_batches([batch]))

    def frame(self, sql: str) -> pd.DataFrame:
        return to_frame(self.arrow(sql))

    def rows(self, sql: str) -> list[Row]:
        names, rows = self._fetch(sql)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def value(self, sql: str) -> Any:
        """The first column of the first row, or None."""
        return next(iter(self.values(sql)), None)

    def values(self, sql: str) -> list[Any]:
        """The first column."""
        return [row[0] for row in self._fetch(sql)[1]]

    def _fetch(self, sql: str) -> tuple[list[str], Sequence[Sequence[Any]]]:
        """The names of the columns, and the rows. By way of Arrow the query would be prepared twice."""
        result = self._connection.execute(sql)
        columns, rows = result.description, result.fetchall()
        names = [name for name, *_ in columns]
        if not any(type == TIMESTAMP for _, type, *_ in columns):
            return names, rows
        return names, [
            [value.replace(tzinfo=UTC) if isinstance(value, datetime) else value for value in row]
            for row in rows
        ]

    def judged(
        self, source: str, columns: Sequence[str], rule: BatchRule, answers: pa.Schema
    ) -> tuple[str, str]:
        """A query of the rows of the table or view `source`, each with what a Python rule says of these columns;
        and one of the answers alone. In both, `_answer` is the number of the answer.

        The rule is asked once for each distinct combination of their values. A row is there as often as the rule
        gives an answer for it, and so not at all if it gives none.
        """
        keys = list(map(quoted, columns))
        lookup = self.lookup(f"SELECT {', '.join(keys)} FROM {source}", rule, answers)
        same = " AND ".join(f"s.{key} IS NOT DISTINCT FROM a.{key}" for key in keys)
        added = ", ".join(["a.rowid AS _answer", *(f"a.{quoted(name)}" for name in answers.names)])
        return (
            f"SELECT s.*, {added} FROM {source} s JOIN {lookup} a ON {same}",
            f"SELECT {added} FROM {lookup} a",
        )

    def lookup(self, sql: str, rule: BatchRule, answers: pa.Schema) -> str:
        """The name of a new table of the distinct rows of a query, each beside every answer that the rule gives."""
        distinct, lookup = self.new_name(), self.new_name()
        self.table(distinct, f"SELECT DISTINCT * FROM ({sql})")
        numbered = pa.struct([("_number", COUNT), *answers])
        for start in count(0, _JUDGED_AT_ONCE):
            in_batch = f"rowid >= {start} AND rowid < {start + _JUDGED_AT_ONCE}"
            _, batch = self._fetch(f"SELECT rowid, * FROM {distinct} WHERE {in_batch}")
            rows = [
                {"_number": row[0], **answer}
                for row, all_answers in zip(batch, rule([row[1:] for row in batch]), strict=True)
                for answer in all_answers
            ]
            source = self._source(pa.Table.from_struct_array(pa.array(rows, numbered)), "_answers")
            answered = f"""
                SELECT d.* EXCLUDE (_number), a.* EXCLUDE (_number)
                FROM (SELECT rowid AS _number, * FROM {distinct} WHERE {in_batch}) d
                JOIN ({source}) a USING (_number)"""
            if start:
                self.execute(f"INSERT INTO {lookup} {answered}")
            else:
                self.table(lookup, answered)
            if len(batch) < _JUDGED_AT_ONCE:
                break
        return lookup


def _in_utc(rows: pa.Table) -> pa.Table:
    fields = (
        field.with_type(INSTANT) if pa.types.is_timestamp(field.type) else field for field in rows.schema
    )
    return rows.cast(pa.schema(fields))
