"""What long work shows on a terminal, and in a log."""

import io
from queue import Queue

from rich.console import Console

from assets.cli import terminal
from pipeline.progress import STEPS, counted, logged


def test_a_loop_reports_what_it_has_finished():
    reports = []
    assert list(counted(lambda *report: reports.append(report), "Reading", ["a", "b"], "files")) == ["a", "b"]
    assert reports == [("Reading", done, 2, "files") for done in range(3)]


def test_a_log_gets_no_line_for_quick_work():
    lines = []
    with logged(lines.append, seconds=60) as progress:
        list(counted(progress, "Reading", range(1000), "files"))
    assert lines == []


def test_a_log_is_told_of_work_that_reports_once_and_then_waits():
    lines = Queue()
    with logged(lines.put, seconds=0.001) as progress:
        progress("Reading", 1200, 4000, "files")
        assert lines.get(timeout=60) == "Reading (1,200 of 4,000 files done)"
        progress("Waiting for another run")
        assert lines.get(timeout=60) == "Waiting for another run"
    assert lines.empty()


def test_a_terminal_shows_a_bar_for_the_steps_and_one_for_the_work_inside(monkeypatch):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, force_interactive=True, width=100, _environ={})
    monkeypatch.setattr(terminal, "_console", lambda stderr: console)
    with terminal.progress() as progress:
        progress("Conditions", 2, 31, STEPS)
        progress("Reading [red]Conditions", 12, 40, "searches")
    step, inside = screen.getvalue().rstrip().split("\n")[-3:-1]
    assert "Conditions" in step and "2 of 31 steps" in step
    assert "Reading [red]Conditions" in inside and "12 of 40 searches" in inside
