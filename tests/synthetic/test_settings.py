"""What a demo keeps of a user's study file, and what it replaces."""

from pathlib import Path

import pytest

from pipeline.errors import CohortError
from pipeline.run.context import DEMO_OUT, Settings, demo_folder
from pipeline.study.load import load_study
from pipeline.synthetic.demo import demo_study
from tests.compute import computed

OWN, EXAMPLES = Path(__file__).with_name("studies"), Path(__file__).parents[2] / "docs" / "examples"


def site_file(folder, base, more=""):
    (path := folder / "site.toml").write_text(f"extends = '{base}'\nsite = 'St Elsewhere'\n{more}")
    return str(path)


def test_the_definition_and_the_model_stay_and_the_real_site_goes(tmp_path):
    file = site_file(tmp_path, OWN / "treatment.toml", "[mapping.patients]\ngroup = 'consented'")
    own, shown = load_study(file), demo_study(file)
    assert (shown.definition_hash, shown.model) == (own.definition_hash, own.model)
    assert (shown.site, shown.mapping.patients.group) == ("Synthetic Hospital", None)
    assert "synthetic" in shown.title


@pytest.mark.parametrize("model", ['format = "scores"', 'format = "onnx"\ninputs = ["age"]'])
def test_a_model_that_is_not_at_hand_gives_way_to_a_stand_in(model, tmp_path):
    more = f"[model]\nname = 'Theirs'\nfile = 'missing'\n{model}"
    shown = demo_study(site_file(tmp_path, OWN / "visits.toml", more))
    assert (shown.model.name, shown.model.stand_in) == ("Synthetic stand-in", True)


@pytest.mark.parametrize("base", ["acute-leukaemia", "acute-kidney-injury"])
def test_a_site_file_of_a_bundled_study_has_its_demo_whatever_its_own_stays_are(base, tmp_path):
    more = "name = 'ours'\n[mapping.stays]\ninpatient_identifier_systems = ['https://ours.example.org']"
    shown = demo_study(file := site_file(tmp_path, base, more))
    assert shown.model == demo_study(base).model
    decisions = computed(shown, Settings(tmp_path / "out", study=file, demo=True))["decisions"]
    assert decisions["excluded_at"].isna().mean() > 0.5


def test_a_diagnosis_that_no_hospital_has_is_refused_with_a_remedy():
    with pytest.raises(CohortError, match=r'has no .* kind = "prediction"'):
        demo_study(str(EXAMPLES / "microcytic-anaemia.toml"))


def test_each_study_has_a_default_folder_of_its_own(tmp_path):
    assert demo_folder(None) == DEMO_OUT
    assert demo_folder("acute-kidney-injury") == DEMO_OUT / "acute-kidney-injury"
    assert demo_folder(str(OWN / "ward.toml")) == DEMO_OUT / "ward"
    assert demo_folder(site_file(tmp_path, "acute-kidney-injury")) == DEMO_OUT / "acute-kidney-injury-site"
