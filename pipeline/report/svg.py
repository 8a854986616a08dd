"""The little of SVG that the charts need."""

from dataclasses import dataclass
from html import escape
from math import ceil, floor, isfinite, log10
from typing import Self

from pipeline.report.blocks import IN_PERCENT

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
    values = (f"{value:.1f}" if isinstance(value, float) else value for value in attributes.values())
    written = "".join(
        f' {name.replace("_", "-")}="{value}"' for name, value in zip(attributes, values, strict=True)
    )
    return f"<{tag}{written}>{inside}</{tag}>"


def plain(words: str) -> str:
    """Anyone's text, as markup. XML has no way to write a control character."""
    return escape(
        words if words.isprintable() else "".join(each if each.isprintable() else " " for each in words)
    )


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = INK, **more: object) -> str:
    return element("text", plain(words), x=x, y=y, text_anchor=anchor, fill=fill, **more)


def line(x1: float, y1: float, x2: float, y2: float, stroke: str = FAINT, **more: object) -> str:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **more)


def width_of(words: str, size: float = FONT_SIZE, bold: bool = False) -> float:
    """About the most pixels that the text takes."""
    ems = sum(
        _LETTER_WIDTHS.get(each) or (1 if each > "\u2e7f" else 0.74 if each.isupper() else 0.63)
        for each in words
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
        step = next(s for each in (1, 2, 5, 10) if (s := each * 10.0 ** floor(log10(rough))) >= rough)
        steps = range(ceil(self.low / step - 1e-9), floor(self.high / step + 1e-9) + 1)
        scale, unit = (100, "%") if self.is_share else (1, "")
        return [(self(each * step), f"{scale * each * step:,.10g}{unit}".replace("-", "−")) for each in steps]

    def calendar_ticks(self) -> list[tuple[float, str]]:
        """For fractional years: whole years, or the starts of months."""
        months, width = 12 * (self.high - self.low), self.end - self.start
        of_years = 12 * ceil(months / 12 / (width / 45))
        step = next((each for each in (1, 2, 3, 6) if min(width / 70, 6) * each > months), of_years)
        starts = (
            divmod(each * step, 12)
            for each in range(ceil(12 * self.low / step), floor(12 * self.high / step) + 1)
        )
        return [
            (self(year + month / 12), f"{_MONTHS[month]} " * (step < 12) + str(year))
            for year, month in starts
        ]
