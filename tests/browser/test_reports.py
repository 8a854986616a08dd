"""The demos' reports, and a page of very long labels, as Chromium lays them out."""

import re
from functools import cache

import pytest

from pipeline.report.blocks import (
    DATE,
    Finding,
    Flow,
    Forest,
    Lines,
    Page,
    Point,
    ReportTable,
    Section,
    Series,
)
from pipeline.report.page import write_report
from pipeline.run.context import study_of
from pipeline.tasks.settings import Settings
from tests.compute import computed, with_settings

DEMOS = ("acute-leukaemia", "acute-kidney-injury", "kfre")
LONG = "Myocardial infarction, peripheral artery disease or AORTIC PLAQUE " + "W" * 45
APPENDICES = {"Methods and provenance", "Code lists"}
COUNT_NOBODY = {"methods", "provenance", "code_lists", "drift-keys"}
A4 = 688
"""Pixels between the margins."""
A4_HEIGHT = 1001

PAST_THE_EDGE = """() => [...document.querySelectorAll("html, .grid, td, th, p")]
    .filter(each => each.checkVisibility() && !each.closest(".stacked thead"))
    .filter(each => each.scrollWidth > each.clientWidth + 1)
    .map(each => `${each.tagName}: ${each.textContent.trim().slice(0, 60)}`)"""
CHART_TEXTS = """() => [...document.querySelectorAll("svg")].filter(svg => svg.checkVisibility()).flatMap(svg => {
    const frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
    const boxes = texts.map(each => each.getBoundingClientRect());
    const meet = (a, b) => a !== b && Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > a.height / 3;
    return texts.map((text, at) => ({
        words: text.textContent,
        pixels: parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a,
        isCut: boxes[at].left < frame.left - 2 || boxes[at].right > frame.right + 2
            || boxes[at].bottom > frame.bottom + 2,
        overlaps: boxes.some(other => meet(boxes[at], other)),
    }));
})"""


def long_labels(_):
    figure = "−0.0007 (−0.0016 to 0.0002)"
    blocks = [
        Finding(LONG, LONG),
        ReportTable(
            "wide", LONG, [LONG, *["Observed over predicted"] * 9], [[LONG, *[figure] * 9]], denominator=LONG
        ),
        ReportTable("words", LONG, ["Item", "Value"], [[LONG, LONG]], labels=2, denominator=None),
        Forest("forest", LONG, LONG, [Point(LONG), Point(LONG, LONG, 2e5, 1e5, 3e5, True, 1e5)]),
        Lines(
            "lines",
            LONG,
            DATE,
            LONG,
            [Series(LONG, [2001, 2024], [1e6, 2e6])] * 2,
            marks=[(2010, "A new analyser")],
        ),
        Flow("flow", LONG, {LONG: [(LONG, LONG)] * 2, "Others": [(LONG, LONG)] * 3}),
    ]
    return Page(LONG, LONG, [Section(LONG, blocks)], dates="")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    @cache
    def folder(name):
        out = tmp_path_factory.mktemp("report")
        if name == "long labels":
            write_report(out, long_labels, 5)
            return out
        settings = Settings(out, study=name, demo=True)
        computed(with_settings(study_of(settings), "analysis", resamples=100), settings, True)
        return out / "files"

    return folder


def opened(page, folder, width=1280, copy="report"):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((folder / f"{copy}.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    return page


@pytest.mark.parametrize(("media", "width"), [("screen", 390), ("screen", 1280), ("print", A4)])
@pytest.mark.parametrize("name", [*DEMOS, "long labels"])
def test_nothing_runs_off_the_edge_and_every_chart_can_be_read(page, report, name, media, width):
    page.emulate_media(media=media)
    assert opened(page, report(name), width).evaluate(PAST_THE_EDGE) == []
    texts = page.evaluate(CHART_TEXTS)
    assert len(texts) > 20 and min(each["pixels"] for each in texts) >= (11 if media == "screen" else 10)
    assert [each for each in texts if each["isCut"] or each["overlaps"] or "…" in each["words"]] == []


@pytest.mark.parametrize("copy", ["report", "report-internal"])
@pytest.mark.parametrize("name", DEMOS)
def test_a_reader_finds_the_conclusions_and_no_column_name(page, report, name, copy):
    opened(page, report(name), copy=copy)
    assert re.search(r"end in [A-Z][a-z]+ \d{4}", page.inner_text("header"))
    assert page.locator("#section-1 svg:visible [data-target]").count() > 0
    without = page.locator("section:not(:has(h2 + .finding)) h2").all_inner_texts()
    assert set(without) == APPENDICES
    assert (
        set(page.eval_on_selector_all("table:not(:has(.whom))", "all => all.map(each => each.id)"))
        <= COUNT_NOBODY
    )
    page.evaluate(
        "document.getElementById('drift-keys')?.remove()"
    )  # they are to be copied into the site file
    # A setting or a file is named with a dot, as in analysis.expected_auroc, or is a code's system.
    words = re.sub(r"\S+\.\w\S*", "", page.inner_text("body"))
    assert set(re.findall(r"\w+_\w+", words)) == set()


@pytest.mark.parametrize("name", [*DEMOS, "news2"])
def test_the_answer_fits_the_first_sheet(page, report, name):
    page.emulate_media(media="print")
    sheet = opened(page, report(name), A4).locator("#section-1").bounding_box()
    assert sheet["y"] + sheet["height"] <= A4_HEIGHT


def test_paper_has_the_tables_that_a_screen_folds_away(page, report):
    page.goto((report("kfre") / "report.html").as_uri())
    is_shown = "document.getElementById('by_score').checkVisibility()"
    assert not page.evaluate(is_shown)
    page.emulate_media(media="print")
    assert page.evaluate(is_shown)
