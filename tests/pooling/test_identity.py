"""Which sites belong in one pool."""

import json
from pathlib import Path

import pytest

from pipeline.analyses.summary import format_1_hashes
from pipeline.errors import CohortError
from pipeline.study.load import load_study, parse_study
from pipeline.tasks.pooling import pool
from tests.pooling.sites import patients, write

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "format-1" / "latest" / "summaries" / "all.json"


def hash_of(**definition):
    return parse_study({"extends": "acute-leukaemia", "definition": definition}).definition_hash


def test_the_hash_follows_the_meaning():
    codes = list(load_study().definition.labels["AML"].codes)
    same = [
        hash_of(labels={"AML": {"title": "Akute myeloische Leukämie"}}),
        hash_of(analytes={"MCV_fL": {"title": "Volume"}}),
        hash_of(adult_age=18, allow_missing_onset=False),
        hash_of(labels={"AML": {"codes": {"replace": codes[::-1]}}}),
    ]
    other = [
        hash_of(adult_age=16),
        hash_of(labels={"AML": {"codes": ["C92.5"]}}),
        hash_of(steps={"onset": False}),
    ]
    assert set(same) == {hash_of()} and len({hash_of(), *other}) == 4


def test_a_summary_of_format_1_pools_with_a_new_one_of_the_same_definition(tmp_path):
    old = json.loads(FORMAT_1.read_text())
    assert old["format_version"] == 1

    def new(name, **definition):
        options = {
            "sha256": old["model"]["sha256"],
            "site": name,
            "definition": definition,
        }
        return write(tmp_path / name, patients(), **options)["all"]

    renamed = new("renamed", labels={"AML": {"title": "LAM"}})
    assert pool([FORMAT_1, renamed], tmp_path / "out").figure("AML", "auroc").n == 2
    with pytest.raises(CohortError, match="another cohort definition"):
        pool([FORMAT_1, new("edited", onset_days=30)], tmp_path / "out")


def test_the_bundled_early_warning_study_has_the_hash_that_format_1_gave_it():
    assert format_1_hashes(load_study("acute-kidney-injury")) == [
        "ee9b06856647f74f66ff3f1142ea3ac7a865721f060409ae10ae69f409eef6c2"
    ]


def test_the_pooled_report_shows_where_sites_map_differently(tmp_path):
    local = {"stays": {"inpatient_classes": ["SS"]}, "labels": {"AML": {"codes": ["local|1"]}}}
    paths = [
        write(tmp_path / name, patients(seed=seed), site=name, mapping=mapping)["all"]
        for seed, (name, mapping) in enumerate({"North": local, "South": {}, "West": {}}.items())
    ]
    pool(paths, tmp_path / "out")
    assert (tmp_path / "out/latest/report/mappings.csv").read_text(encoding="utf-8-sig").splitlines()[1:] == [
        "mapping.labels.AML.codes,local|1,North",
        'mapping.labels.AML.codes,not set,"South, West"',
        'mapping.stays.inpatient_classes,"ACUTE, IMP, NONAC, SS",North',
        'mapping.stays.inpatient_classes,"ACUTE, IMP, NONAC","South, West"',
    ]
