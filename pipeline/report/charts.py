"""Draws charts as SVG, directly: a plotting library would take longer than all the statistics together.

A chart is laid out for a width, so that its text is as large on a phone as on paper. Labels wrap, and are never cut.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import chain, cycle, pairwise
from math import ceil, floor, isfinite, log10
from typing import Self

from pipeline.report.blocks import DATE, IN_PERCENT, Chart, Flow, Forest, Lines, Point, Series

INK, GREY, FAINT, RED = "#1c2530", "#66707c", "#e3e7eb", "#a3231b"
FONT_SIZE, LINE_HEIGHT = 12, 15
_LETTER_WIDTHS = {
    letter: width
    for letters, width in {" .,:;'ijl|I/": 0.33, "()[]-frt": 0.42, "mwMW%@≤≥<>=+−…": 0.97}.items()
    for letter in letters
}
"""In ems, of DejaVu Sans, which is the widest font that a reader is likely to have."""
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
COLOURS = ("#0b62a4", "#c8500a", "#00815f", "#a3478a", "#8a6d00", "#3a9fd1")


def element(tag: str, inside: str = "", /, **attributes: object) -> str:
    """`inside` is markup. No attribute holds a user's text. Underscores in their names stand for hyphens."""
    values = {key: f"{value:.1f}" if isinstance(value, float) else value for key, value in attributes.items()}
    written = "".join(f' {key.replace("_", "-")}="{value}"' for key, value in values.items())
    return f"<{tag}{written}>{inside}</{tag}>"


def plain(words: str) -> str:
    """Anyone's text, as markup. XML has no way to write a control character."""
    return escape("".join(letter if letter.isprintable() else " " for letter in words))


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = INK, **more: object) -> str:
    return element("text", plain(words), x=x, y=y, text_anchor=anchor, fill=fill, **more)


def line(x1: float, y1: float, x2: float, y2: float, stroke: str = FAINT, **more: object) -> str:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **more)


def width_of(words: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    """About the most pixels that the text takes."""
    ems = sum(
        _LETTER_WIDTHS.get(letter) or (1 if letter > "\u2e7f" else 0.74 if letter.isupper() else 0.63)
        for letter in words
    )
    return ems * size * (1.15 if bold else 1)


def wrapped(words: str, width: float, size: float = FONT_SIZE, bold: bool = False) -> list[str]:
    """The lines of a text. Nothing is cut off: a word that is wider than a line goes on in the next."""
    rows: list[str] = []
    for word in words.split():
        if rows and width_of(f"{rows[-1]} {word}", size, bold) <= width:
            rows[-1] += f" {word}"
            continue
        rows.append("")
        for letter in word:
            if rows[-1] and width_of(rows[-1] + letter, size, bold) > width:
                rows.append("")
            rows[-1] += letter
    return rows


def paragraph(
    x: float, y: float, rows: list[str], anchor: str = "start", fill: str = INK, **more: object
) -> str:
    """`y` is the baseline of the first line."""
    return "".join(text(x, y + LINE_HEIGHT * at, row, anchor, fill, **more) for at, row in enumerate(rows))


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto positions from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    is_share: bool = False

    @classmethod
    def over(
        cls, values: list[float], fixed: tuple[float, float] | None, start: float, end: float, title: str = ""
    ) -> Self:
        finite = [value for value in values if isfinite(value)] or [0, 1]
        low, high = fixed or (min(finite), max(finite))
        margin = 0.5 if high <= low else 0 if fixed else (high - low) / 25
        return cls(low - margin, high + margin, start, end, title.endswith(IN_PERCENT))

    def __call__(self, value: float) -> float:
        inside = min(max(value, self.low), self.high)
        return float(self.start + (inside - self.low) / (self.high - self.low) * (self.end - self.start))

    def ticks(self, room: float = 45) -> list[tuple[float, str]]:
        """The positions and labels of round values, at least `room` pixels apart."""
        rough = (self.high - self.low) / min(abs(self.end - self.start) / room, 10)
        step = next(s for digit in (1, 2, 5, 10) if (s := digit * 10.0 ** floor(log10(rough))) >= rough)
        steps = range(ceil(self.low / step - 1e-9), floor(self.high / step + 1e-9) + 1)
        scale, unit = (100, "%") if self.is_share else (1, "")
        return [
            (self(multiple * step), f"{scale * multiple * step:,.10g}{unit}".replace("-", "−"))
            for multiple in steps
        ]

    def calendar_ticks(self) -> list[tuple[float, str]]:
        """For fractional years: whole years, or the starts of months."""
        months, width = 12 * (self.high - self.low), self.end - self.start
        of_years = 12 * ceil(months / 12 / (width / 45))
        step = next((length for length in (1, 2, 3, 6) if min(width / 70, 6) * length > months), of_years)
        starts = (
            divmod(multiple * step, 12)
            for multiple in range(ceil(12 * self.low / step), floor(12 * self.high / step) + 1)
        )
        return [
            (self(year + month / 12), f"{_MONTHS[month]} {year}" if step < 12 else str(year))
            for year, month in starts
        ]


WIDE, NARROW = 740, 360
Pen = dict[str, str]
"""The attributes of a line. No two differ in colour alone, so that they can be told apart in grey print."""
_PENS = [
    {"stroke": colour, "stroke_width": "2", "stroke_dasharray": dashes}
    for colour, dashes in zip(COLOURS, ("none", "9 3", "2 2", "9 2 2 2", "15 3", "5 2 2 2 2 2"), strict=True)
]
_GUIDE = {"stroke": GREY, "stroke_dasharray": "4 4"}
_TARGET = {"stroke": RED, "stroke_width": "3", "stroke_dasharray": "5 2"}
"""The pens of the lines that others are read against."""
_HALO = {"stroke": "white", "stroke_width": "3", "paint_order": "stroke"}
Drawing = tuple[float, list[str]]
"""Height and elements."""


def natural_width(chart: Chart) -> int:
    return NARROW if isinstance(chart, Lines) and not chart.wide else WIDE


def svg(chart: Chart, width: int | None = None, notices: Sequence[str] = ()) -> str:
    """Under its title, with the notices at its foot."""
    width = width or natural_width(chart)
    if isinstance(chart, Lines):
        height, parts = _lines(chart, width)
    else:
        height, parts = _forest(chart, width) if isinstance(chart, Forest) else _flow(chart, width)
    title = wrapped(chart.title, width, 12.5, bold=True)
    foot = [row for notice in notices for row in wrapped(notice, width, 11)]
    top = LINE_HEIGHT * len(title) + 6
    parts.append(paragraph(0, height + 12, foot, fill=GREY, font_size=11))
    height += top + LINE_HEIGHT * len(foot) + 4
    return element(
        "svg",
        element("title", plain(chart.title))
        + element("rect", width=width, height=height, fill="white")
        + paragraph(0, 14, title, font_size=12.5, font_weight=600)
        + element("g", "".join(parts), transform=f"translate(0 {top})"),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height:.0f}",
        width=width,
        role="img",
        font_family="system-ui, sans-serif",
        font_size=FONT_SIZE,
    )


def _lines(chart: Lines, width: int) -> Drawing:
    y_title = wrapped(chart.y_label.removesuffix(IN_PERCENT), width)
    top = LINE_HEIGHT * len(y_title) + 12
    bottom = top + 200
    heights = [value for series in chart.series for value in chain(series.y, *series.band or ())]
    y = Axis.over(heights, chart.y_range, bottom, top, chart.y_label)
    left = 8 + max([28, *(width_of(label) for _, label in y.ticks(24))])
    across = [value for series in chart.series for value in series.x]
    x = Axis.over(across, chart.x_range, left, width - 20, chart.x_label)
    height, parts = _x_axis(x, top, bottom, chart.x_label, width)
    parts.append(paragraph(0, 12, y_title, fill=GREY))
    for at, label in y.ticks(24):
        parts += [line(x.start, at, x.end, at), text(x.start - 6, at + 4, label, "end", GREY)]
    parts += _marks(chart.marks, x, top, bottom)  # under the series, so that no label hides a point
    pens, keys = cycle(_PENS), []
    for series in chart.series:
        pen = _GUIDE if series.style == "guide" else next(pens)
        parts += _series(series, x, y, pen)
        keys.append((series.label, pen))
    height, legend = _legend(keys, height, width)
    return height, parts + legend


def _marks(marks: Iterable[tuple[float, str]], x: Axis, top: float, bottom: float) -> Iterator[str]:
    baseline = top + 12
    for value, label in marks:
        at = x(value)
        side, gap, room = ("end", -5, at - x.start) if 2 * at > x.start + x.end else ("start", 5, x.end - at)
        rows = wrapped(label, room - 5)
        yield line(at, top, at, bottom, **_GUIDE) + paragraph(at + gap, baseline, rows, side, **_HALO)
        baseline += LINE_HEIGHT * len(rows)


def _legend(keys: Iterable[tuple[str, Pen]], top: float, width: int) -> Drawing:
    """Of labels, each with its pen. They share a line as far as they fit."""
    parts, left, baseline, bottom = [], float(width), top, top
    for label, pen in keys:
        if not (rows := wrapped(label, width - 24)):  # a series with no label has no key
            continue
        length = 24 + max(map(width_of, rows))
        if left + length > width:
            left, baseline = 0, bottom + 14
        parts.append(line(left, baseline - 4, left + 21, baseline - 4, **pen))
        parts.append(paragraph(left + 24, baseline, rows))
        left, bottom = left + length + 14, max(bottom, baseline + LINE_HEIGHT * (len(rows) - 1) + 3)
    return bottom, parts


def _series(series: Series, x: Axis, y: Axis, pen: Pen) -> Iterator[str]:
    colour = pen["stroke"]

    def placed(values: Sequence[float]) -> list[tuple[float, float]]:
        return [(x(a), y(b)) for a, b in zip(series.x, values, strict=True) if isfinite(a) and isfinite(b)]

    def path(points: list[tuple[float, float]]) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in points)

    lower, upper = map(placed, series.band) if series.band else ([], [])
    if series.style == "dots":
        for low, high in zip(lower, upper, strict=False):
            yield line(*low, *high, colour, opacity="0.45")
        yield from (element("circle", cx=a, cy=b, r=3, fill=colour) for a, b in placed(series.y))
    elif series.band:
        yield element("polygon", points=path(lower + upper[::-1]), fill=colour, opacity="0.15")
    for stretch in _within(series, y):
        yield element("polyline", points=path([(x(a), y(b)) for a, b in stretch]), fill="none", **pen)


def _within(series: Series, y: Axis) -> list[list[tuple[float, float]]]:
    """The stretches of a line inside the axis. Beyond it, the line is not drawn along the edge, as if it lay there."""
    points = [(a, b) for a, b in zip(series.x, series.y, strict=True) if isfinite(a) and isfinite(b)]
    stretches: list[list[tuple[float, float]]] = []

    def entering(point: tuple[float, float], towards: tuple[float, float]) -> tuple[float, float]:
        (a, b), (next_a, next_b) = point, towards
        edge = min(max(b, y.low), y.high)
        return point if edge == b else (a + (next_a - a) * (edge - b) / (next_b - b), edge)

    for start, end in pairwise(points):
        if max(start[1], end[1]) >= y.low and min(start[1], end[1]) <= y.high:
            if not stretches or stretches[-1][-1] != start:
                stretches.append([entering(start, end)])
            stretches[-1].append(entering(end, start))
    return stretches


def _x_axis(x: Axis, top: float, bottom: float, title: str, width: int) -> Drawing:
    parts = [line(x.start, bottom, x.end, bottom, GREY)]
    room = 12 + max([30, *(width_of(label) for _, label in x.ticks())])
    for at, label in x.calendar_ticks() if title == DATE else x.ticks(room):
        half = width_of(label) / 2
        middle = min(max(at, half), width - half)
        parts.append(line(at, top, at, bottom) + text(middle, bottom + 16, label, "middle", GREY))
    centre = (x.start + x.end) / 2
    rows = wrapped(title.removesuffix(IN_PERCENT), 2 * min(centre, width - centre))
    parts.append(paragraph(centre, bottom + 33, rows, "middle"))
    return bottom + 23 + LINE_HEIGHT * len(rows), parts


def _forest(chart: Forest, width: int) -> Drawing:
    """A wide one has each row's label and text to either side of its mark, and a narrow one has them above it."""
    marks = [(point.estimate, point.lower, point.upper, point.target) for point in chart.points]
    values = [value for value in chain([chart.guide], *marks) if value is not None]
    start, end = _between_the_texts(chart) if width == WIDE else (16, width - 20)
    x = Axis.over(values, chart.x_range, start, end, chart.x_label)
    rows, bottom = [], 0.0
    for point in chart.points:
        top, (bottom, words) = bottom, (_beside if width == WIDE else _above)(point, x, bottom, width)
        top = top if width == WIDE else bottom - 18
        rows += [*_point(point, x, top, bottom), *words]
    height, parts = _x_axis(x, 0, bottom + 4, chart.x_label, width)
    has_target = any(point.target is not None for point in chart.points)
    keys = [("The bar to pass", _TARGET)] if has_target else []
    if chart.guide is not None:
        parts.append(line(x(chart.guide), 0, x(chart.guide), bottom + 4, **_GUIDE))
        keys.append((chart.guide_label, _GUIDE))
    height, legend = _legend(keys, height, width)
    return height, parts + rows + legend


def _between_the_texts(chart: Forest) -> tuple[float, float]:
    rows = [point for point in chart.points if not _is_heading(point)]
    left = max((width_of(point.label, bold=point.strong) for point in rows), default=0)
    right = max((width_of(point.text, bold=point.strong) for point in rows), default=0)
    return min(left + 30, 250), WIDE - min(right + 20, 200)


def _is_heading(point: Point) -> bool:
    return point.estimate is None and not point.text


def _weight(point: Point) -> int:
    return 600 if point.strong or _is_heading(point) else 400


def _beside(point: Point, x: Axis, top: float, width: int) -> Drawing:
    weight, left = _weight(point), 0 if _is_heading(point) else 10
    label = wrapped(point.label, x.start - 20 if left else width, bold=weight > 400)
    value = wrapped(point.text, width - x.end - 14, bold=weight > 400)
    parts = [
        paragraph(left, top + 15, label, font_weight=weight, **_HALO),
        paragraph(x.end + 14, top + 15, value, font_weight=weight),
    ]
    return top + 7 + LINE_HEIGHT * max(len(label), len(value), 1), parts


def _above(point: Point, x: Axis, top: float, width: int) -> Drawing:
    weight = _weight(point)
    rows = wrapped(point.label, width, bold=weight > 400)
    value = wrapped(point.text, width, bold=weight > 400)
    shared = bool(rows and value) and width_of(f"{rows[-1]}  {value[0]}", bold=weight > 400) < width
    value_at = top + 15 + LINE_HEIGHT * (len(rows) - shared)
    parts = [
        paragraph(0, top + 15, rows, font_weight=weight, **_HALO),
        paragraph(width, value_at, value, "end", font_weight=weight, **_HALO),
    ]
    has_mark = any(value is not None for value in (point.estimate, point.lower, point.target))
    bottom = top + LINE_HEIGHT * (len(rows) + len(value) - shared) + (22 if has_mark else 6)
    tie = line(0, bottom + 1, width, bottom + 1)  # it ties a mark to the label above it
    return bottom, [*parts, tie]


def _point(point: Point, x: Axis, top: float, bottom: float) -> Iterator[str]:
    colour, y = COLOURS[0] if point.strong else GREY, (top + bottom) / 2
    if point.estimate is not None:
        yield element("circle", cx=x(point.estimate), cy=y, r=5 if point.strong else 3.5, fill=colour)
    if point.lower is not None and point.upper is not None:
        yield line(x(point.lower), y, x(point.upper), y, colour, stroke_width=2)
    if point.target is not None:
        at = x(point.target)
        yield line(at, top, at, bottom, data_target=point.target, **_TARGET)


def _flow(chart: Flow, width: int) -> Drawing:
    """A wide one has its columns side by side, and a narrow one has them one under another."""
    parts, bottom = [], 0.0
    step = width / len(chart.columns) if width == WIDE and chart.columns else 0
    room = min(step - 20, 680) if step else width - 2
    for column, (title, boxes) in enumerate(chart.columns.items()):
        left, top, heading = column * step + 1, 0 if step else bottom, wrapped(title, room, bold=True)
        parts.append(paragraph(left, top + 16, heading, font_weight=600))
        top += LINE_HEIGHT * len(heading) + 8
        for row, (words, lost) in enumerate(boxes):
            if row:
                reason = [row for cause in lost.splitlines() for row in wrapped(cause, room - 36)]
                gap = 11 + LINE_HEIGHT * max(len(reason), 1)
                arrow = f"M{left + 22:.0f} {top:.0f}v{gap - 1}m-4 -6l4 6l4 -6"
                parts.append(element("path", d=arrow, stroke=GREY, fill="none"))
                parts.append(paragraph(left + 36, top + 17, reason, fill=GREY))
                top += gap
            rows = wrapped(words, room - 20)
            height = 11 + LINE_HEIGHT * len(rows)
            parts.append(element("rect", x=left, y=top, width=room, height=height, rx=4, fill=FAINT))
            parts.append(paragraph(left + 10, top + 17, rows))
            top += height
        bottom = max(bottom, top + 6)
    return bottom, parts
