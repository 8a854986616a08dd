"""What each threshold costs and catches, and the study's bars."""

import tomllib

import pytest

from pipeline.analyses import analyses_of
from pipeline.errors import CohortError
from pipeline.metrics.ranking import threshold_for_rate
from pipeline.study.load import parse_study
from pipeline.tasks.settings import Settings
from tests.compute import computed
from tests.fhir import write
from tests.nights import test_few_patients as pulse
from tests.prediction.test_statistics import STUDY, evaluated, followed, table
from tests.prediction.test_validity import cohort, expecting, page, verdicts
from tests.report.reading import table_rows


def test_each_threshold_of_a_repeated_score_has_its_work_and_its_catch_per_stay(tmp_path):
    settings = tomllib.loads(pulse.STUDY)
    settings["model"]["thresholds"] = [100, 120, 140]
    del settings["mapping"]
    courses = {
        "early": (12, [80] * 4 + [110, 110, 130, 130], True),
        "mild": (18, [80] * 7 + [110], True),
        "missed": (10, [80] * 8, True),
        "false": (20, [130] + [80] * 7, False),
        "well": (20, [80] * 8, False),
        "alone": (1, [150] * 8, False),
    }
    resources = [
        resource
        for kind, (size, pulses, dies) in courses.items()
        for n in range(size)
        for resource in pulse.person(f"{kind}{n}", pulses, dies)
    ]
    resources += [resource for n in range(9) for resource in pulse.person(f"none{n}", [80] * 8, True)[:2]]
    computed(parse_study(settings), Settings(tmp_path / "out", str(write(tmp_path / "in", resources))), True)
    exact, shared = (tmp_path / "out" / "files" / name for name in ("report-internal.html", "report.html"))
    assert table_rows(exact, "workload")[:2] == [
        ["100 or more", "94 of 648 (15%)", "31", "30 of 40 (75%)", "3 hours", "3.1"],
        ["120 or more", "52 of 648 (8%)", "17", "12 of 40 (30%)", "9 hours", "4.3"],
    ]
    assert "in stays with no score, which no threshold catches: 9 more." in exact.read_text()
    assert "in stays with no score, which no threshold catches: 10 more." in shared.read_text()
    assert ">72 got no score<" in exact.read_text() and ">648 ward rounds with a score<" in exact.read_text()
    low, _, of_one_patient = table_rows(shared, "workload")
    assert low == ["100 or more", "95 of 650 (15%)", "32", "30 of 40 (≈75%)", "3 hours", "3.2"]
    assert "it flags 95 of 650 ward rounds (15%), or 32 a day." in shared.read_text()
    assert of_one_patient[1:3] == ["*", "–"] and of_one_patient[-1] == "–"


def test_a_single_threshold_is_set_among_others(tmp_path):
    frame = followed(1000, lost=0)
    published = evaluated(tmp_path, frame, thresholds=(0.31,))
    assert set(table(published, "thresholds")["threshold"]) == {0.31}
    rates = table(published, "other_thresholds").query("metric == 'alert_rate'")
    assert rates["count"].tolist() == [(frame["p_y"] >= at).sum() for at in rates["threshold"]]
    exact = [threshold_for_rate(frame["p_y"].to_numpy(), rate) for rate in (0.5, 0.25, 0.1, 0.05)]
    assert [(frame["p_y"] >= at).sum() for at in exact] == [500, 250, 100, 50]
    assert rates["threshold"].tolist() == [round(at, 2) for at in exact] == [0.25, 0.44, 0.62, 0.69]
    assert rates["count"].tolist() == [503, 245, 97, 52]
    flagged, cases = frame["p_y"] >= 0.31, frame["status"] == 1
    rows = {row[0]: row for row in table_rows(published / "report-internal.html", "workload")}
    _, work, a_day, caught, _, for_one = rows["31% or more"]
    assert len(rows) == 5 and work.startswith(f"{flagged.sum()} of 1,000") and a_day == "–"
    assert caught.startswith(f"{(flagged & cases).sum()} of {cases.sum()}")
    assert float(for_one) == pytest.approx(1 / cases[flagged].mean(), abs=0.05)


def test_the_top_of_the_report_has_all_that_a_committee_asks_for(tmp_path):
    about = 'version = "2.1"\nmaker = "Example <Vendor>"\nintended_use = "Prompts a review."\n'
    stated, plain = (parse_study(tomllib.loads(study)) for study in (STUDY + about, STUDY))
    assert stated.definition_hash == plain.definition_hash
    published = evaluated(tmp_path, followed(600), STUDY + about, thresholds=(0.3,), subgroups=("sex",))
    top = page(published).partition("<nav>")[0]
    for words in (
        "Version: 2.1. Maker: Example &lt;Vendor&gt;.",
        "<dd>Prompts a review.</dd>",
        "<dd>600 scored patients.",
        "At 30% or more, it flags",
        "For fairness, patients were grouped by “Sex”.",
        "Not examined: drift over time.",
    ):
        assert words in top


def test_whole_points_are_not_written_as_a_range(tmp_path):
    frame = followed(1000, lost=0)
    frame["points"] = (4 * frame.pop("p_y")).round()
    published = evaluated(tmp_path, frame, points="points")
    assert [row[0] for row in table_rows(published / "report.html", "by_score")][1:3] == ["2", "3 or more"]


@pytest.mark.parametrize(
    ("expected", "bars", "states", "verdict", "words"),
    [
        (0.7, {"min_sensitivity": 0.5, "max_alert_rate": 0.6}, ["met", "met"], "holds", "meets every bar"),
        (0.7, {"min_sensitivity": 0.5, "min_ppv": 0.9}, ["met", "missed"], "fails", "misses a bar"),
        (0.7, {"max_alert_rate": 0.1}, ["missed"], "fails", "should be at most 10%: missed"),
        (0.7, {"max_alert_rate": 0.45}, ["open"], "open", "It is not settled yet"),
        (None, {"min_ppv": 0.3}, ["met"], "holds", "The model holds here."),
    ],
)
def test_the_verdict_covers_the_bars(tmp_path, expected, bars, states, verdict, words):
    lines = "\n".join(f"{key} = {bar}" for key, bar in bars.items())
    study = expecting(expected, lines).replace("expected_auroc = None", "")
    published = evaluated(tmp_path, cohort(1000), study, thresholds=(0.3,))
    reached = verdicts(published)
    assert [reached[key] for key in bars] == states and reached["y"] == verdict and words in page(published)
    assert reached["ranking of y"] == ("holds" if expected else "unclaimed")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"extends": "acute-leukaemia"}, "only to a model of an outcome"),
        ({"extends": "acute-kidney-injury"}, "only to a model of an outcome"),
        (tomllib.loads(STUDY), "the study states none"),
    ],
)
def test_a_bar_that_cannot_apply_is_refused(settings, words):
    with pytest.raises(CohortError, match=f"analysis.min_ppv .*{words}"):
        analyses_of(parse_study(settings | {"analysis": {"min_ppv": 0.2}}))
