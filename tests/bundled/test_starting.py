"""From the list of studies to a site file."""

import re
import tomllib

import pytest
from typer.testing import CliRunner

from assets.cli.main import app
from pipeline.errors import CohortError
from pipeline.study.load import bundled_names, load_study
from pipeline.study.template import site_file
from tests.compute import cohort_of

SCORES = ("lace", "meld-na", "news2", "cha2ds2-vasc", "kfre")


def test_the_list_names_every_study_with_its_published_figure():
    lines = {
        words[0]: words
        for line in CliRunner().invoke(app, ["studies"]).output.splitlines()
        if (words := line.split())
    }
    assert lines.keys() >= {*bundled_names()}
    assert [lines[name][-1] for name in SCORES] == ["0.684", "0.862", "0.873", "0.644", "0.9"]


@pytest.mark.parametrize("name", SCORES)
def test_the_site_file_offers_every_event_and_what_the_outcome_needs(tmp_path, name):
    path = tmp_path / "site.toml"
    assert CliRunner().invoke(app, ["init", str(path), "--study", name]).exit_code == 0
    offered = tomllib.loads(re.sub(r"(?m)^# ", "", path.read_text(encoding="utf-8")))["mapping"]
    events = load_study(path).definition.events
    assert list(offered["events"]) == [
        name for name in events if events[name].resource not in ("Encounter", "derived", None)
    ]
    assert all(offered["events"].values())
    assert ("deaths" in offered) == (name in ("lace", "meld-na"))
    assert ("complete_until" in offered) == (name in ("lace", "meld-na"))


def test_the_site_file_shows_the_unit_and_the_codes_that_the_study_has():
    assert "## Sodium: Observation, in mmol/L. The study has codes 2951-2, 2947-0.\n" in site_file("meld-na")


def test_a_run_asks_which_deaths_the_source_has():
    with pytest.raises(CohortError, match='deaths = "all"'):
        cohort_of(load_study("lace"), [])
