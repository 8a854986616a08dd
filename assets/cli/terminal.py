"""What commands print. Text is never read as markup, since users' words pass through it."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock

from rich.console import Console

from pipeline.progress import STEPS, Progress, count_in_words, logged


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str = "", style: str | None = None) -> None:
    _console().print(text, style=style, soft_wrap=True)


def show_reports(latest: Path) -> None:
    from pipeline.report.page import is_fit_to_share

    report = latest / "report.html"
    title = "Report to share, rounded:" if is_fit_to_share(report) else "Unrounded report, do not share:"
    say(
        f"\nReport for your own team, exact:  {latest / 'report-internal.html'}"
        f"\n{title:<34}{report}"
        f"\nTables, for your own team:        {latest}"
    )


def complain(text: str) -> None:
    _console(stderr=True).print(text, style="red", soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Column, Table

    console = _console()
    if not console.is_terminal:
        console.width = 240
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    say(f"\n{title}", style="bold")
    console.print(table)


@contextmanager
def progress() -> Iterator[Progress]:
    """Bars on a terminal, and otherwise a line every few seconds."""
    console = _console(stderr=True)
    lines = logged(partial(print, file=sys.stderr, flush=True))
    with _bars(console) if console.is_interactive else lines as report:
        yield report


@contextmanager
def _bars(console: Console) -> Iterator[Progress]:
    """One bar for the steps of a run, and below it one for the work inside the current step."""
    from rich import progress as bars

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(20),
        bars.TextColumn("{task.fields[count]}", markup=False),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True) as shown:
        tasks: dict[bool, tuple[str, bars.TaskID]] = {
            False: ("", shown.add_task("Starting", total=None, count=""))
        }
        changing = Lock()

        def report(what: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
            is_step = unit == STEPS
            with changing:
                if False in tasks and tasks[False][0] != what:
                    shown.remove_task(tasks.pop(False)[1])
                if is_step not in tasks:
                    tasks[is_step] = what, shown.add_task(what, total=total, count="")
                count = count_in_words(done, total, unit)
                shown.update(tasks[is_step][1], description=what, completed=done, total=total, count=count)

        yield report
