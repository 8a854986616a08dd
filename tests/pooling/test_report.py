"""What the pooled report tells its reader."""

import html
import json
import re

import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit

from pipeline.errors import CohortError
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from pipeline.tasks.pooling import pool
from tests.pooling.sites import patients, write
from tests.pooling.test_pool import site, table


def published(folder, areas, internal=(0.85,) * 4, training=("",) * 4):
    rows = (
        f"S{n},{row[0]},2000,2000,{row[1]},500,500,{row[2]}"
        for n, row in enumerate(zip(areas, internal, training, strict=False))
    )
    header = "site,auroc,cases,controls,internal_auroc,internal_cases,internal_controls,includes_training"
    return pool([table(folder, "\n".join([header, *rows]))], folder / "out")


def text(folder):
    page = (folder / "out/latest/report.html").read_text(encoding="utf-8").split("<body>")[1]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def test_the_chance_for_the_next_hospital_follows_from_its_range(tmp_path):
    found = published(tmp_path, [0.78, 0.84, 0.88, 0.91])
    ahead = found.figure("outcome", "auroc_next_site")
    scale = (logit(ahead.upper) - logit(ahead.estimate)) / stats.t.ppf(0.975, 3)
    chance = stats.t.cdf(logit(0.80), 3, logit(ahead.estimate), scale)
    assert found.figure("outcome", "chance_worse_at_next_site").estimate == pytest.approx(chance)
    assert f"the bar to pass is 80%. The chance that it falls short there is {chance:.0%}." in text(tmp_path)
    assert re.search(r"changes by \+0\.\d+ \(−0\.\d+ to \+0\.\d+\)", text(tmp_path))


@pytest.mark.parametrize(
    ("areas", "more", "headline"),
    [
        ([0.86, 0.87, 0.86, 0.87], {}, "the model should hold at the next hospital"),
        ([0.66, 0.67, 0.66, 0.67], {}, "do not expect the model to hold"),
        ([0.86, 0.87], {}, "two sites cannot tell"),
        ([0.86, 0.87, 0.86], {"internal": [0.8, 0.85, 0.9]}, "no verdict"),
        (
            [0.86, 0.87, 0.86, 0.87],
            {"training": ["Yes", "no", "", ""]},
            "the model seems to hold, but training",
        ),
    ],
)
def test_the_headline_is_one_answer(tmp_path, areas, more, headline):
    published(tmp_path, areas, **more)
    assert f"Outcome: {headline}" in text(tmp_path)
    assert text(tmp_path).count("The chance that it") == (len(areas) > 2)


def test_a_mark_of_training_that_is_no_answer_is_refused(tmp_path):
    with pytest.raises(CohortError, match="includes_training, line 3: neither yes nor no"):
        published(tmp_path, [0.8, 0.9], training=["no", "some"])


def test_sites_with_training_patients_are_marked_and_the_others_pooled_alone(tmp_path):
    others = [site(tmp_path, "a", 0), site(tmp_path, "b", 1)]
    alone = pool(others, tmp_path / "out").figure("AML", "auroc")
    found = pool([*others, site(tmp_path, "lyon", 2, signal=3)], tmp_path / "out")
    assert found.figure("AML", "auroc_without_training") == alone != found.figure("AML", "auroc")
    assert found.training == ["lyon"] and "lyon (includes training patients)" in text(tmp_path)


def test_a_total_includes_training_patients_when_one_of_its_groups_does(tmp_path):
    frame = pd.concat([patients(seed=0, site="Lyon"), patients(seed=1, site="Essen")])
    found = {name: json.loads(path.read_text()) for name, path in write(tmp_path, frame, "site").items()}
    assert {name for name, each in found.items() if each["includes_training"]} == {"all", "Lyon"}


def test_the_report_says_when_the_data_end(tmp_path):
    patients(day="2023-06-17").to_csv(tmp_path / "in.csv", index=False)
    evaluate(Request(tmp_path / "in.csv", tmp_path / "dated", "diagnosis", date="day"))
    dated = tmp_path / "dated/latest/summaries/all.json"
    assert json.loads(dated.read_text())["data_end"] == "2023-06-01"
    pool([dated, site(tmp_path, "b", 1)], tmp_path / "out")
    assert "The sites' data end in June 2023; for 1 site that is not known." in text(tmp_path)
