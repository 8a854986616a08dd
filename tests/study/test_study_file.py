import re
import tomllib

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.search.spellings import spellings
from pipeline.run.plan import plan
from pipeline.study.load import bundled_names, load_study, parse_study
from pipeline.study.template import site_file
from tests.cli import fhir_cohort


def load(tmp_path, text):
    path = tmp_path / "site.toml"
    path.write_text(f'extends = "acute-leukaemia"\n{text}')
    return load_study(path)


def test_lists_add_and_scalars_replace(tmp_path):
    study = load(tmp_path, '[definition]\nonset_days = 3\n[mapping.stays]\ninpatient_classes = ["SS"]')
    assert study.definition.onset_days == 3
    assert study.mapping.stays.inpatient_classes == ("IMP", "ACUTE", "NONAC", "SS")


def test_a_range_is_replaced_whole(tmp_path):
    assert load(tmp_path, "[definition.analytes.MCV_fL]\npossible = [50, 150]").analytes[
        "MCV_fL"
    ].possible == (50, 150)


@pytest.mark.parametrize(
    ("text", "same_definition", "same_results"),
    [
        ("[definition]\nallow_missing_onset = true", False, False),
        ('[mapping.analytes.MCV_fL]\ncodes = ["mcv"]', True, False),
        ("[connection]\nconcurrency = 1\n[operation]\nhour = 5", True, True),
        ("[definition]\nlab_hours_after = 72.0", True, True),
    ],
)
def test_what_each_hash_follows(tmp_path, text, same_definition, same_results):
    site, bundled = load(tmp_path, text), load_study()
    assert (site.definition_hash == bundled.definition_hash, site.hash == bundled.hash) == (
        same_definition,
        same_results,
    )


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[definition]\nonset_day = 3", "definition.onset_day"),
        ("[definition]\nonset_days = -1", "definition.onset_days"),
        ("[definition]\nstart = '1.1.2015'", "definition.start"),
        ('[definition.labels.AML]\ncodes = ["92"]', "definition.labels.AML.codes"),
        ('[mapping]\ntime_zone = "Berlin"', "mapping.time_zone"),
        ('[mapping.stays]\ninpatient_classes = "SS"', "mapping.stays.inpatient_classes"),
        ("[mapping.analytes.MCV_fL]\nunits = { x = 0 }", "mapping.analytes.MCV_fL.units"),
        ('[columns.ward]\npath = "x"', "columns.ward.resource"),
        ("[operation]\nhour = 24", "operation.hour"),
        ("[mappings]", "mappings"),
        ("mapping = 3", "mapping"),
        ("columns = 3", "columns"),
    ],
)
def test_a_mistake_names_its_key_and_shows_an_example(tmp_path, text, key):
    with pytest.raises(CohortError, match=f"- {re.escape(key)}") as failure:
        load(tmp_path, text)
    example = str(failure.value).partition("A valid example:")[2]
    assert tomllib.loads(example)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[mapping.analytes.LDH]\ncodes = ["x"]', "Valid names: .*LDH_UI_L"),
        ('[mapping.analytes.MCHC_g_L]\nunits = { "G/DL" = 1 }', "second factor"),
        ('[columns.age]\nresource = "Patient"\npath = "gender"', "columns.age"),
        ('[columns.status]\nresource = "Encounter"\npath = "status"', "columns.status"),
        ("[definition\n", "not valid TOML.*line 2"),
    ],
)
def test_other_mistakes(tmp_path, text, words):
    with pytest.raises(CohortError, match=words):
        plan(load(tmp_path, text))


@pytest.mark.parametrize("base", bundled_names())
def test_the_site_file_changes_nothing_until_its_examples_are_switched_on(tmp_path, base):
    path = tmp_path / "site.toml"
    path.write_text(site_file(base))
    assert load_study(path).hash == load_study(base).hash
    path.write_text(re.sub(r"(?m)^# ", "", site_file(base)))
    assert load_study(path).mapping.patients.leave_out == tmp_path / "leave-out.csv"


@pytest.mark.subprocess
def test_init_overwrites_nothing(tmp_path):
    path = tmp_path / "site.toml"
    assert fhir_cohort("init", path).returncode == 0
    path.write_text("mine")
    assert (fhir_cohort("init", path).returncode, path.read_text()) == (1, "mine")


def test_a_server_is_asked_for_every_usual_spelling_and_each_matches():
    study = load_study()
    codes = study.codes_of(study.diagnoses.values())
    assert {"C92.0", "C9200", "c92.01", "C92.00†", "C83.1A", "205.00", "20500"} <= spellings(codes)
    assert all(codes.matches(None, each) for each in spellings(codes))


@pytest.mark.parametrize("base", bundled_names())
def test_the_methods_say_what_fills_a_missing_number_or_text(base):
    model = {"name": "Ours", "format": "onnx", "classes": list(load_study(base).model.classes)}
    model |= {"inputs": ["age", "sex"], "fill": {"age": 60, "sex": "female"}}
    methods = parse_study({"extends": base, "model": model}).methods
    assert "60 for “Age, years”; female for “Sex”" in methods["Missing data"]
