"""Writes any report: both copies of the page, each with a folder of its tables and charts."""

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from pipeline.report import layout
from pipeline.report.blocks import Block, Chart, Finding, Page, ReportTable
from pipeline.report.charts import NARROW, natural_width, svg
from pipeline.report.disclosure import INTERNAL, Disclosure
from pipeline.report.wording import HIDDEN

_FIT_TO_SHARE = "This copy is fit to share."
_UNROUNDED = (
    "Unrounded copy: it protects no patient, so do not share it unless its figures are public already."
)
_HEADER = b"<header>\n"
_OUT_OF_DATE = (
    b'<p class="notice urgent" id="out-of-date">This copy is out of date. The data or the results have changed since '
    b"it was made. New figures are held back until enough patients differ that none of them can be singled out. "
    b"Ask the team that runs the study before you rely on it.</p>\n"
)


def write_report(folder: Path, build: Callable[[Disclosure], Page], min_count: int) -> None:
    """Writes `report.html` and `report/`, which are fit to share unless `min_count` is 1, and
    `report-internal.html` and `report-internal/`, which never are. `build` is called once for each.
    """
    for name, disclosure in (("report", Disclosure(min_count)), ("report-internal", INTERNAL)):
        page, files = build(disclosure), folder / name
        files.with_suffix(".html").write_text(html(page, disclosure, f"{name}/"), encoding="utf-8")
        notices = _notices(page, disclosure)
        files.mkdir(mode=0o700)
        attached = [page.checklists] if page.checklists else []
        if attached:
            checklists = replace(page, sections=attached, facts=(), checklists=None)
            (files / "checklists.html").write_text(html(checklists, disclosure, ""), encoding="utf-8")
        for block in (block for section in (*page.sections, *attached) for block in section.blocks):
            if isinstance(block, ReportTable):
                remarks = {"Whom it counts": block.denominator or "", "Notice": " ".join(notices)}
                layout.write_csv(files / _file_name(block.name, "csv"), block, remarks)
            elif isinstance(block, Chart):
                with (files / _file_name(block.name, "svg")).open("x", encoding="utf-8") as file:
                    file.write(svg(block, notices=notices))


def mark(report: Path, is_out_of_date: bool) -> None:
    """Puts the notice that a written report is out of date at its top, or takes it away. Nothing else changes."""
    unmarked = report.read_bytes().replace(_OUT_OF_DATE, b"")
    report.write_bytes(unmarked.replace(_HEADER, _HEADER + _OUT_OF_DATE, 1) if is_out_of_date else unmarked)


def is_fit_to_share(report: Path) -> bool:
    """Whether a written report says so of itself."""
    return report.exists() and f'<p class="note">{_FIT_TO_SHARE}' in report.read_text(encoding="utf-8")


def html(page: Page, disclosure: Disclosure, files: str) -> str:
    """`files` is the way from the page to the folder of its tables and charts."""
    notices = " ".join([*_notices(page, disclosure), "For research use only."])
    running_head = re.sub(r"[^\w .,:-]", "", notices)  # it goes into a style sheet
    return _template().render(page=page, disclosure=disclosure, files=files, running_head=running_head)


def _drawings(chart: Chart) -> list[str]:
    """A wide chart is drawn again for a phone. The style sheet shows the one that fits."""
    return [svg(chart, width) for width in dict.fromkeys((natural_width(chart), NARROW))]


def _notices(page: Page, disclosure: Disclosure) -> list[str]:
    if disclosure.internal:
        return ["Internal copy: do not share.", *page.notices]
    return list(page.notices) if disclosure.rounds else [_UNROUNDED, *page.notices]


@cache
def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"drawings": _drawings, "layout": layout, "file_name": _file_name}
    environment.globals |= {"hidden": HIDDEN, "fit_to_share": _FIT_TO_SHARE, "unrounded": _UNROUNDED}
    environment.tests |= {
        "finding": lambda block: isinstance(block, Finding),
        "table": lambda block: isinstance(block, ReportTable),
        "hiding": lambda row: any(cell.endswith(HIDDEN) for cell in row),
    }
    return environment.get_template("page.html.jinja")


def markdown(blocks: Sequence[Block], notices: Sequence[str] = ()) -> str:
    """For Dagster's notes, with charts as inline images. Build the blocks with a shared `Disclosure`."""
    return "\n\n".join(_markdown(block) for block in (*notices, *blocks))


def _markdown(block: Block) -> str:
    if isinstance(block, str):
        return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(block.split()))
    if isinstance(block, Finding):
        return f"**{_markdown(block.headline)}** {_markdown(block.text)}"
    if isinstance(block, ReportTable):
        header, *rows = (" | ".join(map(_markdown, row)) for row in (block.header, *block.rows))
        return "\n".join(f"| {row} |" for row in (header, " | ".join(["---"] * len(block.header)), *rows))
    image = b64encode(svg(block).encode()).decode()
    return f"![{_markdown(block.title)}](data:image/svg+xml;base64,{image})"


def _file_name(name: str, suffix: str) -> str:
    return re.sub(r"[^\w-]", "_", name) + f".{suffix}"
