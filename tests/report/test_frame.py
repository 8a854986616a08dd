"""What every kind of report shares."""

import csv
from base64 import b64decode
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.analyses import curves
from pipeline.metrics.curves import joined_bins
from pipeline.report.blocks import Finding, Flow, Forest, Lines, Page, Point, ReportTable, Section, Series
from pipeline.report.charts import Axis, svg
from pipeline.report.page import markdown, write_report
from pipeline.report.wording import decimal, measured, percent
from pipeline.tables.results import Figure

NASTY = '=1+1<script>alert("x")</script> & | ![a](http://example.org) \x00'
NAN = float("nan")
BLOCKS = [
    NASTY,
    Finding(NASTY, NASTY),
    ReportTable("../table", NASTY, [NASTY], [[NASTY]], NASTY, denominator=NASTY),
    Lines("lines", NASTY, NASTY, NASTY, [Series(NASTY, [1, 2], [NAN, 3])], NASTY, marks=[(1, NASTY)]),
    Lines("empty", "", "", "", []),
    Forest("forest", NASTY, NASTY, [Point(NASTY), Point(NASTY, NASTY, 1, 1, 1)]),
    Flow("flow", NASTY, {NASTY: [(NASTY, NASTY)] * 2}),
]


def test_text_stays_text_in_the_page_the_charts_and_the_tables(tmp_path):
    write_report(tmp_path, lambda _: Page(NASTY, NASTY, [Section(NASTY, BLOCKS)], [NASTY], dates=NASTY), 5)
    assert "<script" not in (tmp_path / "report.html").read_text()
    charts = list(tmp_path.glob("report/*.svg"))
    assert len(charts) == 4
    for path in charts:
        assert not [each for each in ElementTree.parse(path).iter() if "script" in each.tag]
        assert "nan" not in path.read_text()
    with (tmp_path / "report" / "___table.csv").open(encoding="utf-8-sig") as file:
        assert [row[0] for row in csv.reader(file)] == [f"'{NASTY}"] * 2


def test_a_note_has_no_link_but_its_own_image():
    text, image = markdown(BLOCKS[:4]).rsplit("](data:image/svg+xml;base64,", 1)
    assert "](" not in text and "<script>" not in text
    assert b64decode(image.removesuffix(")")).startswith(b"<svg")


def test_each_copy_has_its_own_charts(tmp_path):
    def build(disclosure):
        return Page(
            "",
            "",
            [Section("", [Flow("flow", "", {"": [(f"{disclosure.rounded(3)} patients", "")]})])],
            dates="",
        )

    write_report(tmp_path, build, 5)
    for copy, words in (("report", "≤7 patients"), ("report-internal", "3 patients")):
        assert (
            words in (tmp_path / f"{copy}.html").read_text()
            and words in (tmp_path / copy / "flow.svg").read_text()
        )


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=12))
def test_joined_bins_hold_everyone_and_no_small_count(pairs):
    series = list(zip(*pairs, strict=True))
    bins = joined_bins(5, *series)
    is_possible = any(map(sum, series)) and not any(0 < sum(each) < 5 for each in series)
    assert bool(bins) == is_possible
    for each in series if bins else ():
        sums = [sum(each[part]) for part in bins]
        assert sum(sums) == sum(each) and not any(0 < count < 5 for count in sums)


def test_numbers_never_round_to_a_false_certainty():
    assert [percent(each) for each in (0, 0.001, 0.999, 1, None)] == ["0%", "<1%", ">99%", "100%", "–"]
    assert [decimal(-0.001), decimal(-0.5), measured(1234.5), measured(0.04321)] == [
        "0.00",
        "−0.50",
        "1,230",
        "0.0432",
    ]


@pytest.mark.parametrize(
    ("span", "labels"),
    [
        ((2020.2, 2020.45), ["Apr 2020", "May 2020", "Jun 2020"]),
        ((2020.2, 2021.7), ["Jul 2020", "Jan 2021", "Jul 2021"]),
        ((2019.9, 2022.6), ["2020", "2021", "2022"]),
        ((2015.1, 2024.9), ["2016", "2018", "2020", "2022", "2024"]),
    ],
)
def test_dates_are_labelled_by_the_calendar(span, labels):
    assert [label for _, label in Axis(*span, 0, 360).calendar_ticks()] == labels


def drawn(*series, **options):
    return list(ElementTree.fromstring(svg(Lines("", "", "", "", series, **options))).iter())


def lines_of(elements):
    return [each for each in elements if each.tag.endswith("polyline")]


def test_no_two_lines_differ_in_colour_alone():
    styles = ["line"] * 6 + ["guide"]
    lines = lines_of(drawn(*(Series(style, [0, 1], [0, 1], style) for style in styles)))
    assert len({line.get("stroke-dasharray") for line in lines}) == 7


def test_a_line_leaves_the_chart_and_does_not_run_along_its_edge():
    falling = Series("", [0, 1, 2, 3], [1, -1, -1, 1])
    left, right = (line.get("points").split() for line in lines_of(drawn(falling, y_range=(0, 1))))
    (half,) = lines_of(drawn(Series("", [0, 0.5, 2.5, 3], [1, 0, 0, 1]), y_range=(0, 1)))
    assert left + right == half.get("points").split()


def test_a_label_is_drawn_under_the_points():
    elements = drawn(Series("", [0, 1], [1, 1], "dots"), marks=[(0.5, "A change")])
    order = [each.text or each.tag.rpartition("}")[2] for each in elements]
    assert order.index("A change") < order.index("circle")


def test_a_curve_keeps_its_pen_in_a_chart_that_lacks_the_one_before_it():
    def point(sensitivity, ppv):
        return {"sensitivity": Figure(sensitivity), "specificity": Figure(0.5), "ppv": Figure(ppv)}

    models = {"A": [point(0.9, None)], "B": [point(0.9, 0.2), point(0.5, 0.4)]}
    roc, precision = (lines_of(ElementTree.fromstring(svg(chart)).iter()) for chart in curves.charts(models))
    assert [line.get("stroke") for line in precision] == [roc[1].get("stroke")] != [roc[0].get("stroke")]
    assert ["There is no curve for" in chart.note for chart in curves.charts(models)] == [False, True]
