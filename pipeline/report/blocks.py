"""What a report is made of. All text is plain: it is escaped where it is written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

DATE = "Date"
"""The label of an x axis whose values are fractional years."""
IN_PERCENT = " {shares}"
"""Ends the label of an axis whose values are shares, which are then written as percentages. It is not printed."""
Tone = Literal["good", "bad", "unsure", "plain"]


@dataclass(frozen=True)
class Finding:
    """A conclusion. The headline says it in plain words, and the text gives the figures behind it."""

    headline: str
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class ReportTable:
    """A table, also written as `<name>.csv`."""

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    labels: int = 1
    """How many leading columns hold words, not figures."""
    _: KW_ONLY
    denominator: str | None
    """Whom it counts, as in "the 969 stays that were scored". None for a table that counts nobody."""
    folded: bool = False
    """It is detail, which a screen shows only when asked to. Paper always has it."""
    file_rows: Sequence[Sequence[str]] | None = None
    """The rows of its CSV file, where the page abridges them. Only for a table that counts nobody."""


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "dots", "guide"] = "line"
    """`dots` is a line with its points marked, and `guide` is grey and dashed."""
    band: tuple[Sequence[float], Sequence[float]] | None = None
    """Lower and upper bounds: whiskers on dots, else a shaded band."""


@dataclass(frozen=True)
class Lines:
    """A line chart, also written as `<name>.svg`."""

    name: str
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    note: str = ""
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None
    marks: Sequence[tuple[float, str]] = ()
    """Labelled vertical lines."""
    wide: bool = False
    """Takes the page's width. Other charts stand two in a row."""


@dataclass(frozen=True)
class Point:
    """A row of a forest plot. With no estimate it shows its text alone, and with no text either it is a heading."""

    label: str
    text: str = ""
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    strong: bool = False
    target: float | None = None
    """The bar that it is judged against."""


@dataclass(frozen=True)
class Forest:
    name: str
    title: str
    x_label: str
    points: Sequence[Point]
    note: str = ""
    x_range: tuple[float, float] | None = None
    guide: float | None = None
    guide_label: str = ""


@dataclass(frozen=True)
class Flow:
    """Flow charts side by side. Each box of a column is (its text, a line for each group that left on the way)."""

    name: str
    title: str
    columns: Mapping[str, Sequence[tuple[str, str]]]
    note: str = ""


Chart = Lines | Forest | Flow
Block = str | Finding | ReportTable | Chart
"""A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    """Its first block is a `Finding`: the conclusion, which the rest supports. An appendix has none."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    notices: Sequence[str] = ()
    """What no reader may miss, such as that the data is synthetic. Every table and chart repeats it."""
    _: KW_ONLY
    dates: str
    """A sentence that says when the data end."""
    facts: Sequence[tuple[str, str]] = ()
    """What was tried and on whom, as terms and their values under the title."""
    checklists: Section | None = None
    """It is written to a file of its own, to which the page links."""

    def with_notices(self, notices: Iterable[str]) -> "Page":
        return replace(self, notices=list(dict.fromkeys([*self.notices, *notices])))
