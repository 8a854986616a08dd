"""How alternatives are written, and how a site file changes them."""

import tomllib

import pytest

from pipeline.errors import CohortError
from pipeline.study.base import Study
from pipeline.study.load import bundled_names, load_study, parse_study


def site(text, base="cha2ds2-vasc"):
    return parse_study(tomllib.loads(f'extends = "{base}"\n{text}'))


@pytest.mark.parametrize("name", bundled_names())
def test_each_bundled_alternative_is_a_valid_study_that_differs(name):
    study = load_study(name)
    assert all(isinstance(variant, Study) for variant in study.variants.values())
    meanings = {(variant.definition_hash, variant.learns_of_outcome) for variant in study.with_variants}
    assert len(meanings) == 1 + len(study.alternatives) > 1


def test_a_site_adds_changes_and_switches_off_alternatives():
    study = site(
        """[alternatives]
        all_followed.enabled = false
        first_strokes.definition.criteria.no_stroke.keep = "NOT (has_thromboembolism OR has_diabetes)"
        recent = { title = "Recent", definition.start = 2022-01-01 }"""
    )
    assert [*study.variants] == ["first_strokes", "no_hindsight", "recent"]
    criterion = study.variants["first_strokes"].definition.criteria["no_stroke"]
    assert "has_diabetes" in criterion.keep and criterion.title.startswith("No earlier stroke")
    assert study.definition_hash == load_study("cha2ds2-vasc").definition_hash


def test_an_alternative_starts_from_the_definition_as_the_site_has_it():
    study = site(
        """definition.events.stroke.icd10 = ["I61"]
        alternatives.more = { title = "More", definition.events.stroke.icd10 = ["G45"] }
        alternatives.only = { title = "Only", definition.events.stroke.icd10 = { replace = ["I63"] } }"""
    )
    codes = {name: variant.definition.events["stroke"].icd10 for name, variant in study.variants.items()}
    assert codes["more"] == ("I63", "I64", "I61", "G45") and codes["only"] == ("I63",)


def test_a_list_of_an_alternative_lies_beside_its_file_and_is_part_of_the_studys_hash(tmp_path):
    (tmp_path / "site.toml").write_text(
        'extends = "cha2ds2-vasc"\nalternatives.x = { title = "X", definition.events.heart_failure.lists = ["a.csv"] }'
    )
    hashes = set()
    for code in ("I51", "I52"):
        (tmp_path / "a.csv").write_text(f"code,system\n{code},icd10\n")
        study = load_study(tmp_path / "site.toml")
        listed = {entry.code for entry in study.variants["x"].definition.events["heart_failure"].lists}
        assert {code, "I50"} <= listed
        hashes.add(study.hash)
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("base", "keys", "words"),
    [
        (
            "lace",
            'definition.outcome.whithin = "7d"',
            "alternatives.x.definition.outcome.whithin: no such key. Did you",
        ),
        ("lace", 'definition.criteria.a = { title = "A", keep = "agee > 1" }', "alternatives.x.*\n.*agee"),
        ("lace", "definition.adult_age = 16", "alternatives.x.*\n.*adult_age does not apply"),
        ("lace", "model.thresholds = [1]", "alternatives.x.model: no such key"),
        ("lace", 'mapping.patients.only = "a.csv"', "alternatives.x.mapping.patients"),
        ("lace", "", "alternatives.x: it changes nothing"),
        ("acute-leukaemia", "definition.onset_days = -1", "alternatives.x.definition.onset_days"),
        ("acute-kidney-injury", "definition.horizon_hours = 1", "alternatives.x.*\n.*at least step_hours"),
    ],
)
def test_a_mistake_names_its_alternative(base, keys, words):
    with pytest.raises(CohortError, match=words):
        site(f'[alternatives.x]\ntitle = "X"\n{keys}', base)


def test_a_site_file_still_loads_when_an_inherited_alternative_no_longer_fits():
    text = 'definition.criteria.No_Stroke = { title = "Other", keep = "age > 1" }\n'
    assert not isinstance(site(text).variants["first_strokes"], Study)
    with pytest.raises(CohortError, match=r"alternatives\.first_strokes.*\n.*that name is taken"):
        site(f"{text}alternatives.first_strokes.enabled = true")


def test_an_extended_file_cannot_read_a_list_outside_its_folder_through_an_alternative(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "base.toml").write_text(
        'extends = "lace"\nalternatives.x = { title = "X", definition.events.hiv.lists = ["../ours.csv"] }'
    )
    (tmp_path / "site.toml").write_text('extends = "theirs/base.toml"')
    with pytest.raises(
        CohortError, match=r"alternatives\.x\.definition\.events\.hiv\.lists, with a file that lies"
    ):
        load_study(tmp_path / "site.toml")


def test_what_departs_from_the_paper_goes_with_its_model_and_its_bar():
    assert "waiting list" in site("analysis.margin = 0.1", "meld-na").analysis.departures
    for text in (
        "analysis.expected_auroc = 0.7",
        'model = { name = "Ours", format = "formula", score = "age" }',
    ):
        assert not site(text, "meld-na").analysis.departures
