"""A study's SQL expressions. Study files travel between hospitals, so one can read its row and nothing else.

DuckDB parses the text. Only the listed kinds of node and functions pass, and what is run is written back from that
tree, on a connection that has no access to files or the network.

DuckDB cannot be stopped while it parses or prepares a query, and its memory limit does not cover that work. So the
cost of an expression is bounded beforehand, by its size once it is written out.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Type = Literal["number", "count", "flag", "text"]
SQL_TYPES: dict[Type, str] = {"number": "DOUBLE", "count": "BIGINT", "flag": "BOOLEAN", "text": "VARCHAR"}

MAX_LENGTH, MAX_PARTS, MAX_DEPTH, MAX_TEXT = 10_000, 10_000, 200, 200
FUNCTIONS = (
    *("abs", "ceil", "ceiling", "floor", "round", "trunc", "sign"),
    *("least", "greatest", "nullif", "if", "isfinite"),
    *("exp", "ln", "log", "log2", "log10", "pow", "power", "sqrt", "cbrt", "tanh", "pi"),
    *("lower", "upper", "trim", "length", "left", "right", "contains", "starts_with", "ends_with"),
)
_POWERS = ("^", "**")
_OPERATORS = ("+", "-", "*", "/", "//", "%", *_POWERS, "~~", "!~~", "~~*", "!~~*")
_NODES = (
    "BETWEEN",
    "CASE",
    "CAST",
    "COLUMN_REF",
    "COMPARISON",
    "CONJUNCTION",
    "CONSTANT",
    "FUNCTION",
    "OPERATOR",
    "TYPE",
)
_LOGIC = (
    "COMPARE_IN",
    "COMPARE_NOT_IN",
    "OPERATOR_COALESCE",
    "OPERATOR_IS_NULL",
    "OPERATOR_IS_NOT_NULL",
    "OPERATOR_NOT",
)
_NUMBERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "FLOAT", "REAL", "DOUBLE", "DECIMAL")
_ONLY_ITS_ROW = "An expression can read only the named values of its row"
_TOO_DEEP = (
    f"it is nested over {MAX_DEPTH} deep, the limit, and each term of a sum is one level. Move parts of it into "
    "formula inputs"
)
_TOO_LARGE = (
    f"it would take too much time and memory. Written out, it has over {MAX_PARTS:,} parts, the limit, since "
    "nullif(x, y) repeats x, and CASE x WHEN repeats x for each WHEN. Move x into a formula input"
)
_LEVELS_AT_ONCE = 40
"""DuckDB writes SQL only from a tree of up to about 80 levels."""


class Expression(NamedTuple):
    sql: str
    """Safe to put into a query. An error in a row, such as the logarithm of zero, gives null."""
    names: tuple[str, ...]
    """Those that it reads, in lower case."""
    compared_with_text: frozenset[str]
    constants: tuple[str, ...]
    """The numbers in it, as written."""


_KEYWORD = re.compile(rb"\w+")
_CLOSED_BY = {b"case": b"end", b"(": b")", b"[": b"]", b"{": b"}"}


@dataclass
class _Group:
    """A CASE, or a pair of brackets, whose words are being counted."""

    closed_by: bytes
    words: int = 0
    repeated: int | None = None
    """The words between CASE and its first WHEN."""


def connect() -> "DuckDBPyConnection":
    """A connection of its own to the one database of this process, which holds no table."""
    return _database(os.getpid()).cursor()


@cache
def _database(process: int) -> "DuckDBPyConnection":
    import duckdb

    closed = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
    return duckdb.connect(
        config=dict.fromkeys(closed, False)
        # Otherwise the root of a negative number is NaN, which is greater than every number.
        | {"ieee_floating_point_ops": False, "temp_directory": "", "lock_configuration": True}
    )


@lru_cache(maxsize=1024)
def parse(text: str, of_point: tuple[str, ...] = ()) -> Expression:
    """The SQL reads the names in `of_point`, which are in lower case, from a struct `_point`. Raises ValueError."""
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"it is over {MAX_LENGTH:,} characters, the limit. Move parts of it into formula inputs"
        )
    if _words_written_out(text) > MAX_PARTS:
        raise ValueError(_TOO_LARGE)
    tree = _one_expression(text)
    nodes = list(nodes_of(tree))
    for node in nodes:
        _require_allowed(node)
        _require_one_meaning(node)
    if _parts_written_out(tree) > MAX_PARTS:
        raise ValueError(_TOO_LARGE)
    for node in nodes:
        _mend_arithmetic(node)
    names = tuple(dict.fromkeys(name for node in nodes if (name := _name(node))))
    compared_with_text = frozenset(name for node in nodes for name in _compared_with_text(node))
    constants = tuple(dict.fromkeys(number for node in nodes if (number := _number(node))))
    for node in (node for node in nodes if _name(node) in of_point):
        node["column_names"].insert(0, "_point")
    return Expression(f"TRY({_as_sql(tree)})", names, compared_with_text, constants)


def _call(function: str, argument: str) -> str:
    with connect() as database:
        return str(database.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])


def _select(text: str) -> Any:
    """The tree of a query of it."""
    return json.loads(_call("json_serialize_sql", f"SELECT {text}"))


def _one_expression(text: str) -> Any:
    try:
        parsed = _select(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if parsed["error"] and "max_expression_depth" in parsed["error_message"]:
        raise ValueError(_TOO_DEEP)
    if parsed["error"]:
        raise ValueError(f"it is no SQL expression: {parsed['error_message'].splitlines()[0]}")
    query, *others = (statement["node"] for statement in parsed["statements"])
    columns = query.get("select_list", ())
    is_plain = _frame(query) == _frame(_select("1")["statements"][0]["node"])
    if others or not is_plain or len(columns) != 1 or columns[0].get("alias"):
        raise ValueError(f"it must be one expression, with no FROM, comma or semicolon. {_ONLY_ITS_ROW}")
    return columns[0]


def _words_written_out(text: str) -> int:
    """Counted on the text, since it is the parser that repeats the x of `CASE x WHEN` for each WHEN."""
    import duckdb

    content, previous = text.encode().lower(), b""
    groups = [_Group(b"")]
    for start, kind in duckdb.tokenize(text):
        if kind == duckdb.token_type.comment:
            continue
        keyword = _KEYWORD.match(content, start) if kind == duckdb.token_type.keyword else None
        word, group = keyword[0] if keyword and previous != b"." else content[start : start + 1], groups[-1]
        previous = word
        if word in _CLOSED_BY:
            groups.append(_Group(_CLOSED_BY[word]))
        elif word == group.closed_by:
            groups.pop()
            groups[-1].words += group.words + 1
        elif word == b"when" and group.closed_by == b"end":
            group.repeated = group.words if group.repeated is None else group.repeated
            group.words += group.repeated + 1
        else:
            group.words += 1
    return sum(group.words for group in groups)


def _parts_written_out(node: dict[str, Any], depth: int = 1) -> int:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    parts = sum(_parts_written_out(child, depth + 1) for child in children_of(node))
    return 1 + parts * (2 if node.get("function_name", "").lower() == "nullif" else 1)


def _as_sql(node: dict[str, Any]) -> str:
    """Takes the tree apart: its lower levels are written first, and put in the place of names that stand for them."""
    level, lower = [node], {}
    for _ in range(_LEVELS_AT_ONCE):
        level = [child for parent in level for child in children_of(parent)]
    for child in level:
        if child["class"] not in ("COLUMN_REF", "CONSTANT", "TYPE"):
            name = f"part_{secrets.token_hex(8)}"
            lower[name] = _as_sql(child)
            child.clear()
            child.update({"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": [name]})
    query = _select("1")
    query["statements"][0]["node"]["select_list"] = [node]
    sql = _call("json_deserialize_sql", json.dumps(query))
    for name, part in lower.items():
        sql = sql.replace(name, f"({part})")
    return sql.removeprefix("SELECT ")


def type_of(text: str, row: Mapping[str, Type]) -> Type:
    """What the expression gives on a row with these names. Raises ValueError."""
    import duckdb

    expression, types = parse(text), {name.lower(): kind for name, kind in row.items()}
    for name in expression.names:
        if name not in types:
            nearest = get_close_matches(name, list(row), n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"It can read {', '.join(row)}."
            raise ValueError(f"it names {name}, which is not defined here. {hint} Text goes in single quotes")
        if name in expression.compared_with_text and types[name] != "text":
            raise ValueError(f"it compares {name}, which is no text, with text")
    columns = ", ".join(f'NULL::{SQL_TYPES[kind]} AS "{name}"' for name, kind in types.items())
    try:
        with connect() as database:
            result = str(database.sql(f"SELECT {expression.sql} FROM (SELECT {columns})").types[0])
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        hint = ". Turn true or false into a number with ::INT" if "BOOLEAN" in cause else ""
        raise ValueError(cause.partition(": ")[2].partition(". You might")[0] + hint) from None
    return "flag" if result == "BOOLEAN" else "text" if result == "VARCHAR" else "number"


def _frame(query: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in query.items() if key != "select_list" and "location" not in key}


def nodes_of(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed([*children_of(node)])


def children_of(tree: Any) -> Iterator[dict[str, Any]]:
    for value in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from [value] if isinstance(value, dict) and "class" in value else children_of(value)


def _name(node: Any) -> str | None:
    return str(node["column_names"][-1]).lower() if node.get("class") == "COLUMN_REF" else None


def _number(node: dict[str, Any]) -> str | None:
    is_number = node["class"] == "CONSTANT" and node["literal"]["kind"] in ("INTEGER", "NUMERIC")
    return str(node["literal"]["text"]) if is_number else None


def _compared_with_text(node: dict[str, Any]) -> list[str]:
    if node["class"] != "COMPARISON" and node["type"] not in ("COMPARE_IN", "COMPARE_NOT_IN"):
        return []
    sides = node.get("children") or [node["left"], node["right"]]
    has_text = any(side["class"] == "CONSTANT" and side["literal"]["kind"] == "STRING" for side in sides)
    return list(filter(None, map(_name, sides))) if has_text else []


def _mend_arithmetic(node: dict[str, Any]) -> None:
    """Sums are compared to 10 decimals, since 1.1 + 0.3 is over 1.4 in floating point. A literal with several decimals
    is a DOUBLE, since a product of a few DECIMALs overflows.
    """
    sides = {"COMPARISON": ("left", "right"), "BETWEEN": ("input", "lower", "upper")}.get(node["class"], ())
    for key in (key for key in sides if node[key].get("function_name") in ("+", "-", "*", "/")):
        rounded = _one_expression("round(0, 10)")
        rounded["arguments"][0]["expression"], node[key] = node[key], rounded
    if re.search(r"\.\d\d+$", _number(node) or ""):
        node["literal"]["text"] += "e0"


def _require_allowed(node: dict[str, Any]) -> None:
    kind = node["class"]
    if kind not in _NODES or (kind == "OPERATOR" and node["type"] not in _LOGIC):
        raise ValueError(
            f"it holds a {(node['type'] if kind == 'OPERATOR' else kind).lower()}. {_ONLY_ITS_ROW}"
        )
    if kind == "COLUMN_REF" and len(node["column_names"]) > 1:
        raise ValueError(f"it names {'.'.join(node['column_names'])}. {_ONLY_ITS_ROW}")
    if kind == "CONSTANT" and len(node["literal"].get("text", "")) > MAX_TEXT:
        raise ValueError(
            f"it holds a text or number of over {MAX_TEXT} characters, the limit, which would take too much time "
            "to compare in every row. Shorten it, or list the values with IN"
        )
    if kind == "TYPE" and node["type_name"].upper() not in (*_NUMBERS, "BOOLEAN", "VARCHAR"):
        raise ValueError("it casts to something other than a number, BOOLEAN or VARCHAR")
    if kind == "FUNCTION" and (name := node["function_name"].lower()) not in (*FUNCTIONS, *_OPERATORS):
        if name.removesuffix("-") in _OPERATORS:
            raise ValueError(
                f"SQL reads {name} as one sign. Put what follows in brackets, as in x{name[:-1]}(-2)"
            )
        nearest = get_close_matches(name, [*FUNCTIONS, "coalesce"], n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"It can use coalesce, {', '.join(FUNCTIONS)}."
        raise ValueError(f"it calls {name}, which an expression cannot use. {hint}")


def _require_one_meaning(node: dict[str, Any]) -> None:
    """Refuses what means one thing in a paper and another in SQL."""
    name = node.get("function_name", "").lower()
    arguments = [argument["expression"] for argument in node.get("arguments", ())]
    if name == "log" and len(arguments) == 1:
        raise ValueError(
            "log(x) is the natural logarithm in most papers, and to base 10 in SQL. Write ln(x) or log10(x)"
        )
    if name not in _POWERS:
        return
    base, start = arguments[0], node["query_location"]
    # A base in brackets begins after the whole power does.
    if start < base["query_location"] < start + node["query_location_length"]:
        return
    if base.get("function_name") in _POWERS and base["is_operator"]:
        raise ValueError("a^b^c is a^(b^c) in a paper, and (a^b)^c in SQL. Write one of those two")
    is_negated = base.get("function_name") == "-" and len(base["arguments"]) == 1
    if is_negated or (_number(base) or "").startswith("-"):
        raise ValueError("-x^2 is -(x^2) in a paper, and (-x)^2 in SQL. Write one of those two")
