"""Suggestions as lines of TOML."""

import textwrap
from collections.abc import Iterator

import tomlkit

from pipeline.tasks.doctor.findings import Suggestion, grouped, printable


def site_lines(suggestions: list[Suggestion]) -> str:
    """As in the file that `init` writes, `##` explains and `#` switches a line off."""
    tables = grouped((each.table, each) for each in suggestions)
    return "\n\n".join("\n".join(_table(name, tables[name])) for name in sorted(tables))


def _table(name: str, suggestions: list[Suggestion]) -> Iterator[str]:
    """One with nothing switched on is switched off itself, so that pasting it a second time does no harm."""
    off = "" if any(each.is_sure for each in suggestions) else "# "
    yield f"{off}[{name}]"
    for key, entries in sorted(grouped((each.key, each) for each in suggestions).items()):
        if isinstance(entries[0].value, list):
            yield f"{off}{key} = ["
            yield from (f"    {line}" for each in entries for line in _entry(each, ""))
            yield f"{off}]"
        else:
            yield from _entry(entries[0], f"{key} = ")


def _entry(suggestion: Suggestion, start: str) -> Iterator[str]:
    yield from (
        f"## {line}"
        for line in textwrap.wrap(
            printable(suggestion.why), 100, break_on_hyphens=False, break_long_words=False
        )
    )
    value = suggestion.value
    text = " ".join(f"{literal(each)}," for each in value) if isinstance(value, list) else literal(value)
    yield f"{'' if suggestion.is_sure else '# '}{start}{text}"


def literal(value: object) -> str:
    """None stands for a number that only the operator knows."""
    if isinstance(value, str):
        escaped = (
            each if each.isprintable() and each not in '"\\' else f"\\U{ord(each):08x}" for each in value
        )
        return f'"{"".join(escaped)}"'
    return "FACTOR" if value is None else tomlkit.item(value).as_string()
