"""What `doctor` has to say, and the words by which it knows local codes. It never says a patient's id or value."""

import re
import textwrap
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tomlkit
from pydantic import BaseModel

from pipeline.tasks import Listing

K = TypeVar("K")
V = TypeVar("V")
Model = TypeVar("Model", bound=BaseModel)
MOST_ROWS = 12
WORDS: dict[str, Any] = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))


class Suggestion(NamedTuple):
    """An entry for the site file. A list in `value` adds to others of the same key."""

    table: str
    key: str
    """As TOML, so that a code or a unit from the source is in quotes."""
    value: object
    why: str
    is_sure: bool
    """Else it is written as a comment, for someone who knows the data to decide."""


@dataclass
class Findings:
    listings: list[Listing] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    suggestions: list[Suggestion] = field(default_factory=list)

    def show(self, title: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
        if shown := [[printable(cell) for cell in row] for row in rows]:
            self.listings.append(Listing(title, header, shown))

    def suggest(self, table: str, key: str, value: object, why: str, is_sure: bool = True) -> None:
        self.suggestions.append(Suggestion(table, key, value, why, is_sure))


def printable(cell: object) -> str:
    """A source's text on one line, with nothing that a terminal would obey."""
    text = "(none)" if cell is None else str(cell)
    return "".join(letter if letter.isprintable() else " " for letter in text[:400])


def share_of(flags: Iterable[object]) -> str:
    counts = Counter(map(bool, flags))
    return _percentage(counts[True], counts.total()) if counts else ""


def _percentage(part: int, whole: int) -> str:
    """Never 0% of some, nor 100% of not quite all."""
    return f"{100 * part // whole if part in (0, whole) else min(max(round(100 * part / whole), 1), 99)}%"


def commonest(values: Iterable[str | None], most: int = 6) -> str:
    counts = Counter(values)
    top, total = counts.most_common(most), counts.total()
    shown = ", ".join(f"{value or '(none)'} {_percentage(count, total)}" for value, count in top)
    return f"{shown}, ..." if len(counts) > most else shown or "(none)"


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The largest group first."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), str(group[0]))))


def written(system: str | None, code: str | None) -> str:
    """As the site file takes it."""
    return f"{system or ''}|{code}"


def changed(model: Model, table: str, **values: object) -> Model:
    """A copy of a study, as if its file had these values under `table`."""
    name, _, rest = table.partition(".")
    return model.model_copy(update={name: changed(getattr(model, name), rest, **values)} if name else values)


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
            yield from _entry(entries[0], f"{key} = ")


def _entry(suggestion: Suggestion, start: str) -> Iterator[str]:
    lines = textwrap.wrap(printable(suggestion.why), 100, break_on_hyphens=False, break_long_words=False)
    yield from (f"## {line}" for line in lines)
    value = suggestion.value
    text = " ".join(f"{literal(item)}," for item in value) if isinstance(value, list) else literal(value)
    yield f"{'' if suggestion.is_sure else '# '}{start}{text}"


def literal(value: object) -> str:
    """None stands for a number that only the operator knows."""
    if isinstance(value, str):
        escapes = {
            ord(sign): f"\\U{ord(sign):08x}" for sign in value if sign in '"\\' or not sign.isprintable()
        }
        return f'"{value.translate(escapes)}"'
    return "FACTOR" if value is None else tomlkit.item(value).as_string()


def words_of(*texts: str | None) -> frozenset[str]:
    """Names are compared as sets of words, without case or accents."""
    plain = unicodedata.normalize("NFKD", " ".join(filter(None, texts)).casefold())
    letters = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return frozenset(re.findall(r"[a-z]+|\d+", letters))
