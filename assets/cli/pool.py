"""The `pool` command."""

from pathlib import Path
from typing import Annotated

import typer

from assets.cli.options import Out
from assets.cli.terminal import say, show_reports, show_table

_HELP = (
    "Site summaries (.json), folders of them, or tables of published results with auroc, cases and controls."
)


def pool(summaries: Annotated[list[Path], typer.Argument(metavar="SUMMARY", help=_HELP)], out: Out) -> None:
    """Combine the results of several hospitals. It needs no data of single patients."""
    from pipeline.report.pooling import overview
    from pipeline.report.pooling.answer import finding
    from pipeline.tasks import pooling

    pooled = pooling.pool(summaries, out)
    for notice in pooled.notices:
        say(notice, style="yellow")
    for answer in (finding(pooled, name) for name in pooled.classes):
        say(f"{answer.headline} {answer.text}")
    grid = overview(pooled)
    show_table(grid.title, grid.header, grid.rows)
    show_reports(out / "latest")
