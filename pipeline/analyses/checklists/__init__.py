"""Where this very report answers each item of TRIPOD+AI and STROBE, and what is left to the authors."""

from collections.abc import Iterator, Sequence

from pipeline.analyses.checklists.item import Item
from pipeline.analyses.checklists.strobe import STROBE
from pipeline.analyses.checklists.tripod import TRIPOD
from pipeline.report.blocks import Block, Finding, Grid, Section

_AUTHORS = "The authors must supply it."
_NOTE = "The items are paraphrased. A journal will want the official form, from {}."


def section(sections: Sequence[Section], has_model: bool) -> Section:
    places = dict(_places(sections))
    tripod: Block = (
        _grid("tripod_ai", "TRIPOD+AI", TRIPOD, places, "Collins et al., BMJ 2024;385:e078378")
        if has_model
        else "TRIPOD+AI does not apply, since the study validates no model."
    )
    strobe = _grid(
        "strobe", "STROBE, for a cohort study", STROBE, places, "von Elm et al., Lancet 2007;370:1453"
    )
    return Section("Reporting checklists", [tripod, strobe], is_appendix=True)


def _places(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    """What an item can point to, and the section that holds it: a title, a table's or chart's name, or a method."""
    for each in sections:
        yield each.title.split(":")[0], each.title
        for block in (block for block in each.blocks if not isinstance(block, str | Finding)):
            yield block.name, each.title
            if isinstance(block, Grid) and block.name == "methods":
                yield from ((f"method {row[0].split(':')[0]}", each.title) for row in block.rows)
            if isinstance(block, Grid) and block.name == "characteristics" and _has_published(block):
                yield "published patients", each.title


def _has_published(grid: Grid) -> bool:
    return any(row[1] == "published" for row in grid.rows)


def _grid(name: str, title: str, items: Sequence[Item], places: dict[str, str], source: str) -> Grid:
    rows = [[item.number, item.asks, _answer(item, places)] for item in items]
    return Grid(
        name,
        title,
        ["Item", "What it asks for", "Where it is"],
        rows,
        _NOTE.format(source),
        labels=3,
        whom=None,
        folded=True,
    )


def _answer(item: Item, places: dict[str, str]) -> str:
    found = dict.fromkeys(places[each] for each in item.places if each in places)
    if not found:
        return f"It does not apply: {item.unless}." if item.unless else _AUTHORS
    rest = [words for words, place in item.rest.items() if place not in places]
    return (
        "; ".join(f"“{title}”" for title in found)
        + "."
        + f" The authors must supply {', and '.join(rest)}." * bool(rest)
    )
