"""How a table is fitted to the page."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.report.blocks import Grid
from pipeline.report.charts import width_of
from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import HIDDEN, NONE

_PHONE, _PAPER = 358, 760
"""The room for a table, in pixels at the font size that the widths are worked out for."""
_PADDING, _LABEL_WIDTH = 10, 100
_FEWEST_GATHERED, _LONG = 3, 14


def pieces(cell: str) -> tuple[str, str]:
    """A figure and its brackets. A line may break between the two."""
    figure, bracket, rest = cell.partition(" (")
    return figure, bracket.strip() + rest


def is_unbroken(piece: str) -> bool:
    """Numbers stay on one line, and words may wrap."""
    return not any(word.isalpha() and word not in ("to", "of") for word in piece.strip("()").split())


def classes(grid: Grid) -> str:
    """`stacked` is too wide for a phone, which shows each row as a card. `crowded` is too wide for paper too."""
    columns = enumerate(zip(grid.header, *grid.rows, strict=False))
    width = sum(_PADDING + _least_width(head, cells, at < grid.labels) for at, (head, *cells) in columns)
    found = {"stacked": width > _PHONE, "crowded": width > _PAPER, "long": len(grid.rows) > _LONG}
    return " ".join(["grid", *(name for name, applies in found.items() if applies)])


def _least_width(head: str, cells: Sequence[str], is_label: bool) -> float:
    widths = [width_of(word, bold=True) for word in head.split()]
    for piece in {piece for cell in cells for piece in ([cell] if is_label else pieces(cell))}:
        if is_label or not is_unbroken(piece):
            widths += [min(width_of(piece), _LABEL_WIDTH), *map(width_of, piece.split())]
        else:
            widths.append(width_of(piece))
    return max(widths, default=0)


def gathered(grid: Grid, disclosure: Disclosure) -> Grid:
    """Rows that have nothing but small counts become one sentence of the note, where there are several."""
    small = disclosure.written(0)

    def is_empty(row: Sequence[str]) -> bool:
        return small in row[grid.labels :] and {*row[grid.labels :]} <= {small, HIDDEN, NONE}

    empty = [", ".join(filter(None, row[: grid.labels])) for row in grid.rows if is_empty(row)]
    has_continued_rows = not all(row[0] for row in grid.rows)
    if not disclosure.rounds or len(empty) < _FEWEST_GATHERED or has_continued_rows:
        return grid
    withheld = " or withheld" * any(HIDDEN in row for row in grid.rows if is_empty(row))
    note = f"Every count is {small}{withheld} for: {'; '.join(empty)}. {grid.note}"
    return replace(grid, rows=[row for row in grid.rows if not is_empty(row)], note=note.strip())
