import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pipeline.analyses import summary
from pipeline.report.disclosure import Disclosure
from pipeline.study.load import load_study
from tests.pooling.sites import patients, product_of, write


def read(paths):
    return {name: json.loads(path.read_text()) for name, path in paths.items()}


def counts(content):
    return [(each["cases"], each["controls"]) for each in content["classes"].values()]


def test_a_summary_holds_counts_figures_and_hashes(tmp_path):
    frame, study = patients(), load_study()
    content = read(write(tmp_path, frame, site="North"))["all"]
    assert counts(content) == [(30, 70), (60, 40), (10, 90)]
    assert content["classes"]["APL"]["auroc"]["estimate"] == pytest.approx(
        roc_auc_score(frame["diagnosis"] == "APL", frame["p_APL"]), abs=0.001
    )
    assert content["classes"]["APL"]["internal"] == {"auroc": 0.9619, "cases": 27, "controls": 175}
    assert (content["model"]["sha256"], content["definition_sha256"]) == (
        study.model.sha256,
        study.definition_hash,
    )
    assert (content["site"], content["synthetic"]) == ("North", False)


def test_a_small_class_follows_neither_from_its_group_nor_from_the_others(tmp_path):
    frame = pd.concat([patients((31, 62, 3), site="small"), patients((22, 41, 9), 1, site="large")])
    found = read(write(tmp_path, frame, "site"))
    assert counts(found["small"]) == [(30, 65), (60, 35), (None, None)]
    assert counts(found["large"]) == [(20, 50), (40, 30), (10, 65)]
    assert counts(found["all"]) == [(55, 115), (105, 65), (10, 155)]
    assert [bool(each["auroc"]) for each in found["small"]["classes"].values()] == [True, True, False]


def test_the_check_stops_a_summary_that_was_not_suppressed(monkeypatch):
    monkeypatch.setattr(Disclosure, "count", lambda self, count, patients=None: count)
    frame = pd.concat([patients((31, 62, 3), site="small"), patients((22, 41, 9), 1, site="large")])
    check = product_of(frame, "site").checks["discloses_nothing"]
    assert not check.passed and summary._SAFE["discloses_nothing"].is_blocking
    assert "exact or a small count" in check.finding


def test_any_group_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    groups = ["../up", "a/b", "a b", "Lyon", "lyon", "ALL", "Créteil", "..", "界" * 300, "=1+1"]
    frame = pd.concat([patients((5, 5, 5), seed, site=group) for seed, group in enumerate(groups)])
    paths = write(tmp_path, frame, "site")
    assert sorted(each["group"] for each in read(paths).values()) == sorted([*groups, "all"])
    assert len({name.casefold() for name in paths}) == len(list(tmp_path.rglob("*.json"))) == 11
    assert {"all", "Créteil"} <= set(paths)


def test_no_clinician_is_named(tmp_path):
    frame = pd.concat([patients(seed=seed, doctor=name) for seed, name in enumerate(["Dr A", "Dr B"])])
    column = {"resource": "Encounter", "path": "participant", "names_people": True}
    paths = write(tmp_path, frame, "doctor", columns={"doctor": column})
    assert set(paths) == {"all", "doctor_1", "doctor_2"}
    assert not any("Dr " in path.read_text() for path in paths.values())
