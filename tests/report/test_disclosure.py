"""The boundary, and that shared outputs depend on nothing else."""

import json
import re
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.analyses import analyses_of
from pipeline.metrics.shares import agreement, share
from pipeline.report.disclosure import INTERNAL, Disclosure, Level
from pipeline.report.layout import parts
from pipeline.report.wording import interval, percent
from pipeline.tables.cohort import ATTRITION
from pipeline.tables.results import Figure
from tests.compute import analysed, with_settings
from tests.validation.patients import Written, patients, study

SHARED = Disclosure(5)
DOCTOR = '[columns.doctor]\nresource = "Encounter"\npath = "serviceType.text"'


def test_counts_round_as_opensafely_rounds_them():
    assert [SHARED.rounded(each) for each in (0, 1, 7, 8, 12, 13, 91, 1003)] == (
        ["≤7", "≤7", "≤7", "10", "10", "15", "90", "1,005"]
    )
    assert [Disclosure(10).rounded(each) for each in (12, 13, 17, 18)] == ["≤12", "15", "15", "20"]
    assert [Disclosure(4).rounded(each) for each in (6, 7)] == ["≤6", "10"]
    assert [Disclosure(1).rounded(each) for each in (0, 3)] == ["0", "3"]


@pytest.mark.parametrize(
    ("count", "n", "text"),
    [
        (91, 428, "21% (17% to 25%)"),  # 90 of 430
        (12, 38, "≈25% (14% to 40%)"),  # 10 of 40, and not 32%
        (0, 104, "≤7%"),
        (101, 104, "≥93%"),
        (104, 104, "≥93%"),
        (6, 13, "*"),
        (0, 0, "*"),
    ],
)
def test_a_share_is_taken_from_the_rounded_counts(count, n, text):
    assert interval(SHARED.figure(share(count, n)), percent) == text


@given(st.integers(0, 60), st.integers(0, 60), st.integers(-4, 4), st.integers(-4, 4))
def test_shares_whose_counts_round_alike_are_released_alike(count, rest, more, others):
    pairs = (count, rest), (max(count + more, 0), max(rest + others, 0))
    rounded = {(SHARED.count(a), SHARED.count(b), SHARED.count(a + b)) for a, b in pairs}
    released = {SHARED.figure(share(a, a + b)) for a, b in pairs}
    assert len(released) == len(rounded)


def test_f1_follows_from_the_rounded_counts():
    truth, called = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [12, 9, 9, 50], axis=1).astype(bool)
    assert SHARED.figure(agreement(truth, called)["f1"], "f1").estimate == pytest.approx(20 / (20 + 20))


def test_many_samples_of_a_few_patients_are_withheld():
    steps = Figure(0.2, 0.1, 0.4, 200, 40, is_share=True, fewest_patients=2)
    assert interval(SHARED.figure(steps)) == "*" != interval(INTERNAL.figure(steps))


@given(st.integers(5, 60), st.integers(5, 200), st.floats(0.5, 1))
def test_the_digits_of_an_auroc_give_no_count_back(cases, controls, about):
    """Even to a reader who knows how it is rounded."""

    def released(cases, controls, value):
        return SHARED.figure(Figure(value, n=cases + controls, count=cases), "auroc").estimate

    def alike(count):
        return [each for each in range(5, count + 5) if SHARED.count(each) == SHARED.count(count)]

    exact = round(about * cases * controls) / (cases * controls)
    shown = released(cases, controls, exact)
    candidates = [
        (a, b)
        for a, b in product(alike(cases), alike(controls))
        if any(released(a, b, (round(shown * a * b) + off) / (a * b)) == shown for off in (-1, 0, 1))
    ]
    assert abs(shown - exact) <= max(0.001, 4 / (cases * controls))
    assert len({a for a, _ in candidates}) > 1 and len({b for _, b in candidates}) > 1


@given(st.integers(0, 4), st.integers(1, 300), st.booleans(), st.booleans())
def test_any_number_of_samples_of_a_few_patients_looks_like_none(few, each, is_share, is_the_rest):
    def released(patients):
        count = 2000 - patients * each if is_the_rest else patients * each
        exact = replace(share(count, 2000), is_share=is_share, fewest_patients=patients, patients=100)
        figure = SHARED.figure(exact)
        return figure, SHARED.written(figure.count), SHARED.written(figure.rest), interval(figure)

    assert released(few) == released(0) and released(few)[1:] == ("*", "*", "*")


def test_levels_are_named_numbered_or_dropped():
    levels = [
        Level("ward", "Annex", 9, 4, True),
        Level("ward", "North", 20, 9, True),
        Level("ward", "South", 50, 9, True),
        Level("sex", "other", 7, 5),
        Level("sex", "female", 8, 5),
    ]
    rows = [{"level": each} for each in levels]
    assert [row["level"] for row in SHARED.release(rows)] == [None, "ward 2", "ward 1", None, "female"]
    assert [row["level"] for row in INTERNAL.release(rows)] == [each.name for each in levels]


def files(folder, *names):
    paths = (path for name in names for path in (folder / name, *(folder / name).glob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 100), st.lists(st.integers(0, 7), min_size=6, max_size=6), st.integers(-2, 2))
def test_cohorts_with_equal_rounded_values_give_identical_shared_outputs(seed, small, off):
    """They differ in every small count, in their exclusions, and in the names of their doctors."""
    own, found = (
        with_settings(
            study(DOCTOR, subgroups=["doctor"], bands={}, resamples=100), "monitoring", enabled=False
        ),
        [],
    )
    for refused, rare, lost, more, names in ((*small[:3], 0, "AB"), (*small[3:], off, "XY")):
        frame = patients({"ALL": 40, "AML": 60, "CML": 20, "AA": 20}, seed)
        frame = frame.assign(doctor=[f"Dr {names[0]}"] * 70 + [f"Dr {names[1]}"] * 70, refusal=None)
        frame["doctor"] = frame["doctor"].sample(frac=1, random_state=0).to_numpy()
        # 140 patients, and up to 2 more, round alike.
        extra = patients({"MDS": refused % 3}, seed).assign(p_ALL=np.nan, refusal=f"reason {rare}")
        frame = frame.reindex(range(140 + len(extra))).fillna(extra.set_axis(range(140, 140 + len(extra))))
        steps = [("candidate", 130 + lost % 3, 0), ("inpatient", 130, lost), ("labs", 100, 30 + more)]
        flow = ATTRITION.frame(
            {"step": step, "group": "target", "remaining": left, "excluded": out, "encounters": 150 + more}
            for step, left, out in steps
        )
        with TemporaryDirectory() as folder:
            analysed(own, frame, analyses_of(own), {"attrition": flow}, Path(folder))
            found.append(
                [
                    files(Path(folder), "report.html", "report", "summaries"),
                    files(Path(folder), "report-internal.html"),
                ]
            )
    assert len(found[0][0]) > 25 and found[0][0] == found[1][0]
    assert found[0][1] != found[1][1]


def test_every_count_in_the_shared_tables_is_rounded(tmp_path):
    written = Written(tmp_path, patients())
    names = ("patients", "called", "confident", "excluded", "recalibration")
    cells = [
        cell for name in names for row in written.rows(name) for cell in row[1:] if re.match(r"[\d≤]", cell)
    ]
    counts = [cell.split()[0] for cell in cells]
    assert len(counts) > 100 and all(each == "≤7" or (int(each) % 5 == 0 < int(each) - 5) for each in counts)
    exact = written.rows("called", "report-internal")[1][2].split()[0]
    assert written.rows("called")[1][2].split()[0] == SHARED.rounded(int(exact)) != "≤7"


@pytest.mark.parametrize("sizes", [(13, 18), (48, 53), (101, 118)])
def test_shared_percentages_of_one_whole_come_near_to_a_hundred_or_are_left_out(tmp_path, sizes):
    frame = patients({"ALL": sum(sizes), "AML": 60})
    frame["sex"] = np.repeat(["female", "male", "male"], [*sizes, 60])
    cells = [row[2] for row in Written(tmp_path, frame).rows("table_one") if row[0].startswith("Sex")]
    shares = [int(share) for cell in cells for share in re.findall(r"(\d+)%", cell)]
    assert len(cells) == 2 and (95 <= sum(shares) <= 105 if sum(sizes) >= 100 else not shares)


def test_a_rough_share_keeps_its_number_and_its_mark_in_a_csv_file():
    cells = parts(interval(SHARED.figure(share(12, 38)), percent))
    assert (float(cells["value"]), cells["note"]) == (0.25, "≈25% (14% to 40%)")


def test_a_class_of_three_has_no_figure_and_no_curve(tmp_path):
    written = Written(tmp_path, patients({"ALL": 60, "AML": 90, "APL": 3}))
    assert written.rows("discrimination")[2] == ["APL", "≤7", *"*****"]
    assert written.rows("characteristics")[2][4] == "*"
    assert ">APL<" not in (tmp_path / "report" / "roc.svg").read_text()
    assert "In 3 patients with APL" in written.text("report-internal")


def test_a_class_of_none_looks_like_one_of_four(tmp_path):
    texts = [
        Written(tmp_path / str(n), patients({"ALL": 60, "AML": 92 - n, "APL": n})).text() for n in (0, 4)
    ]
    assert len({re.search(r"APL: [^.]*\.[^.]*\.[^.]*\.", text)[0] for text in texts}) == 1


def test_nothing_of_a_report_is_a_number_that_is_not_one(tmp_path):
    for number, counts in enumerate(
        ({"ALL": 5, "AML": 6}, {"ALL": 9, "AML": 31, "APL": 3, "AA": 12}, {"AA": 9})
    ):
        shared = Written(tmp_path / str(number), patients(counts)).shared()
        assert not re.search(r"\b(nan|None|inf)\b", json.dumps(shared))


def test_a_weighted_share_of_a_small_count_is_given_roughly():
    def shown(missed):
        figure = Figure(1 - missed / 31, 0.62 - missed / 1000, 0.91, 31, 31 - missed)
        return interval(SHARED.figure(figure, "sensitivity"), percent)

    assert [shown(each) for each in (4, 5, 6, 7)] == ["*", *["≈80% (60% to 100%)"] * 3]


def test_a_weighted_share_is_as_rough_where_it_is_another_groups_rest():
    weighted = Figure(0.8812, 0.75, 0.95, 50, 44, fewest_patients=6)
    shown = {interval(SHARED.figure(weighted, key), percent) for key in ("y ppv", "y ppv_of_the_rest")}
    assert shown == {"≈90% (70% to 100%)"}
