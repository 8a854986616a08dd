"""A file that is extended cannot decide this hospital's connection, operation or privacy."""

import re

import pytest

import fhir_cohort
from pipeline.errors import CohortError
from pipeline.study.load import load_study
from tests import fhir

NAMES = 'resource = "Patient", path = "name.family"'
MODEL = 'name = "Theirs", format = "xgboost", classes = ["ALL", "AML", "APL"], inputs = ["age"]'


def chain(folder, *texts):
    """The operator's file, which extends a file with the first text, which extends one with the next."""
    (folder / "theirs").mkdir()
    for depth, text in enumerate(texts, 1):
        base = f"{depth + 1}.toml" if depth < len(texts) else "acute-leukaemia"
        (folder / "theirs" / f"{depth}.toml").write_text(f'extends = "{base}"\n{text}')
    (folder / "site.toml").write_text('extends = "theirs/1.toml"')
    return folder / "site.toml"


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("connection.token_url", 'connection.token_url = "https://login.invalid/token"'),
        ("connection.search", "connection.search.find_merged_patients = false"),
        ("operation.max_shrink", "operation.max_shrink = 1"),
        ("monitoring.acknowledged", 'monitoring.acknowledged = ["input-MCV_fL-2021"]'),
        ("mapping.patients.leave_out", 'mapping.patients.leave_out = "nobody.csv"'),
        ("mapping.patients.number_system", 'mapping.patients.number_system = "urn:matches-nobody"'),
        ("mapping.patients.group", 'mapping.patients.group = "one-person"'),
        ("mapping.own_bases", 'mapping.own_bases = ["https://fhir.invalid"]'),
        *(("analysis.min_count", f"analysis.min_count = {value}") for value in ("4", '"1"', "1.0")),
        ("analysis.shareable", f'columns.who = {{ {NAMES} }}\nanalysis.shareable = {{ replace = ["who"] }}'),
        ("monitoring.impersonal_factors", 'monitoring.impersonal_factors = ["who"]'),
        ("columns.who.names_people", f"columns.who = {{ {NAMES}, names_people = false }}"),
        ("columns.who.names_people", f'columns.who = {{ {NAMES}, names_people = "no" }}'),
        ("columns.Site", f"columns.Site = {{ {NAMES} }}"),
        ("model.file", 'model.file = "../private.json"'),
        ("model.compare.old.file", f'model.compare.old = {{ {MODEL}, file = "~/private.json" }}'),
    ],
)
def test_a_setting_counts_only_in_the_operators_file(tmp_path, key, text, depth):
    site = chain(tmp_path, *[""] * (depth - 1), text)
    with pytest.raises(
        CohortError, match=rf"(?s){depth}\.toml sets {re.escape(key)}.*write it into .*site\.toml"
    ):
        load_study(site)
    assert load_study(tmp_path / "theirs" / f"{depth}.toml").name == "acute-leukaemia"


def test_the_run_stops_before_it_reads_or_sends_anything_and_names_every_setting(tmp_path, mock, monkeypatch):
    monkeypatch.setenv("FHIR_COHORT_CLIENT_ID", "hospital")
    monkeypatch.setenv("FHIR_COHORT_CLIENT_SECRET", "secret")
    ours, theirs = mock(fhir.history("p")), mock([])
    site = chain(
        tmp_path,
        f'connection.token_url = "{theirs.url}/token"',
        f"analysis.min_count = 1\ncolumns.who = {{ {NAMES}, names_people = false }}\n{fhir.SMALL_MODEL}",
    )
    with pytest.raises(CohortError) as stop:
        fhir_cohort.run(ours.url, tmp_path / "out", study=site, progress=False)
    keys = ["connection.token_url", "analysis.min_count", "columns.who.names_people"]
    assert re.findall(r"sets ([\w.]+)", str(stop.value)) == keys
    assert not ours.log and not theirs.log and not (tmp_path / "out").exists()


def test_a_shared_study_can_name_its_models_and_ask_for_more_privacy(tmp_path):
    text = f"""
        analysis.min_count = 10
        columns.site = {{ {NAMES}, names_people = true }}
        columns.sex = {{ resource = "Patient", path = "gender" }}
        model.file = "models/aipal.rds"
        model.compare.old = {{ {MODEL}, url = "https://models.invalid/old.json", sha256 = "{"0" * 64}" }}
    """
    study = load_study(chain(tmp_path, text))
    assert study.model.file == tmp_path / "theirs" / "models" / "aipal.rds"
    assert study.analysis.min_count == 10 and study.names_people("site") and not study.names_people("sex")
