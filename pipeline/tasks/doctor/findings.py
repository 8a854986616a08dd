"""What `doctor` has to say, and the words by which it knows local codes. It never says a patient's id or value."""

import re
import textwrap
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tomlkit

K = TypeVar("K")
V = TypeVar("V")
MOST_ROWS = 12


class Listing(NamedTuple):
    title: str
    header: Sequence[str]
    rows: list[Sequence[object]]


class Suggestion(NamedTuple):
    """An entry for the site file. A list in `value` adds to others of the same key."""

    table: str
    key: str
    value: object
    why: str
    is_sure: bool = True
    """Else it is written as a comment, for someone who knows the data to decide."""
    is_key_quoted: bool = False
    """The key is a code or a unit from the source, and not the name of a setting."""


@dataclass
class Findings:
    listings: list[Listing] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    suggestions: list[Suggestion] = field(default_factory=list)

    def show(self, title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if shown := [[printable(cell) for cell in row] for row in rows]:
            self.listings.append(Listing(title, header, list(shown)))


def printable(cell: object) -> str:
    """A source's text on one line, with nothing that a terminal would obey."""
    text = "(none)" if cell is None else str(cell)
    return "".join(letter if letter.isprintable() else " " for letter in text[:400])


def share(part: int, whole: int) -> str:
    """Never 0% of some, nor 100% of not quite all."""
    if not whole:
        return ""
    return f"{100 * part // whole if part in (0, whole) else min(max(round(100 * part / whole), 1), 99)}%"


def commonest(values: Iterable[str | None], most: int = 6) -> str:
    counts = Counter(values)
    shown = [
        f"{value or '(none)'} {share(count, counts.total())}" for value, count in counts.most_common(most)
    ]
    return ", ".join(shown + ["..."] * (len(counts) > most)) or "(none)"


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The largest group first."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), str(group[0]))))


def site_lines(suggestions: list[Suggestion]) -> str:
    """As in the file that `init` writes, `##` explains and `#` switches a line off."""
    tables = grouped((line.table, line) for line in suggestions)
    return "\n\n".join("\n".join(_table(name, tables[name])) for name in sorted(tables))


def _table(name: str, suggestions: list[Suggestion]) -> Iterator[str]:
    """One with nothing switched on is switched off itself, so that pasting it a second time does no harm."""
    off = "" if any(entry.is_sure for entry in suggestions) else "# "
    yield f"{off}[{name}]"
    for key, entries in sorted(grouped((entry.key, entry) for entry in suggestions).items()):
        if isinstance(entries[0].value, list):
            yield f"{off}{key} = ["
            yield from (f"    {line}" for entry in entries for line in _entry(entry, ""))
            yield f"{off}]"
        else:
            yield from _entry(entries[0], f"{literal(key) if entries[0].is_key_quoted else key} = ")


def _entry(suggestion: Suggestion, start: str) -> Iterator[str]:
    yield from (
        f"## {line}"
        for line in textwrap.wrap(
            printable(suggestion.why), 100, break_on_hyphens=False, break_long_words=False
        )
    )
    value = suggestion.value
    text = " ".join(f"{literal(item)}," for item in value) if isinstance(value, list) else literal(value)
    yield f"{'' if suggestion.is_sure else '# '}{start}{text}"


def literal(value: object) -> str:
    """None stands for a number that only the operator knows."""
    if isinstance(value, str):
        escaped = (
            letter if letter.isprintable() and letter not in '"\\' else f"\\U{ord(letter):08x}"
            for letter in value
        )
        return f'"{"".join(escaped)}"'
    return "FACTOR" if value is None else tomlkit.item(value).as_string()


def words_of(*texts: str | None) -> frozenset[str]:
    """Names are compared as sets of words, without case or accents."""
    plain = unicodedata.normalize("NFKD", " ".join(filter(None, texts)).casefold())
    letters = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return frozenset(re.findall(r"[a-z]+|\d+", letters))


@cache
def vocabulary() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))
