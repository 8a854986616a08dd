"""Whether to keep a cutoff or to change it."""

import numpy as np
import pandas as pd
import pytest

from pipeline.analyses.base import stored_figures
from pipeline.analyses.cutoffs import TABLE, advice, recalibration
from pipeline.analyses.samples import Samples
from tests.validation.patients import Written, figures, patients, study, validate

LOOSE = (
    "[model.cutoffs]\nALL = { confident = 0.7, excluded = 0.1 }\nAML = { confident = 0.7, excluded = 0.1 }"
)


def drawn(size, seed, truth=lambda chance: chance):
    """Patients who have ALL with the chance that `truth` gives for the model's probability."""
    random = np.random.default_rng(seed)
    chance = random.beta(0.8, 0.8, size)
    diagnosis = np.where(random.random(size) < truth(chance), "ALL", "AML")
    return pd.DataFrame({"diagnosis": diagnosis, "p_ALL": chance, "p_AML": 1 - chance, "p_APL": 0.0})


def verdicts(frame, own):
    found = {"recalibration": TABLE.frame(recalibration(Samples(own, frame)))}
    return {key: each.verdict for key, each in advice(own, stored_figures(TABLE, found)).items()}


def test_a_model_whose_probabilities_are_true_keeps_its_cutoffs():
    own = study(LOOSE)
    found = [each for seed in range(10) for each in verdicts(drawn(400, seed), own).values()]
    assert (found.count("keep"), found.count("few")) == (40, 20)


def test_a_cutoff_that_lets_too_many_wrong_calls_through_is_changed():
    found = verdicts(drawn(600, 0, lambda chance: chance**6), study(LOOSE))
    assert (found["ALL", "confident"], found["AML", "excluded"]) == ("change", "change")


def test_a_cutoff_that_holds_back_right_calls_is_changed():
    found = verdicts(drawn(600, 0, lambda chance: chance > 0.5), study(LOOSE))
    assert found["ALL", "confident"] == found["ALL", "excluded"] == "change"


@pytest.fixture(scope="module")
def with_differentials(tmp_path_factory):
    """The model is sure of ALL in many who have aplastic anaemia."""
    others = pd.DataFrame(
        {"diagnosis": "AA", "p_ALL": np.linspace(0.7, 0.9, 150), "p_AML": 0.15, "p_APL": 0.0}
    )
    frame = pd.concat([drawn(400, 1), others], ignore_index=True).assign(sex="female", age=50.0)
    return frame, Written(tmp_path_factory.mktemp("cutoffs"), frame, study(LOOSE))


def test_the_advice_counts_everyone_who_would_be_scored(with_differentials):
    frame, written = with_differentials
    wrong = ((frame["p_ALL"] >= 0.7) & (frame["diagnosis"] != "ALL")).sum()
    missed = ((frame["p_ALL"] <= 0.1) & (frame["diagnosis"] == "ALL")).sum()
    confident, excluded = written.rows("recalibration", "report-internal")[:2]
    assert (int(confident[1]), int(excluded[1])) == (wrong, missed)
    text = written.text("report-internal")
    assert "ALL: change the cutoff for a confident diagnosis, and keep the cutoff for ruling it out." in text
    assert f"wrong diagnoses would go from {wrong} to {confident[2]}," in text
    assert "among all 550 scored patients" in text


def test_the_file_follows_the_advice(with_differentials):
    frame, written = with_differentials
    adopted = study((written.folder / "cutoffs.toml").read_text())
    cutoffs = adopted.model.cutoffs["ALL"]
    assert cutoffs.confident > 0.9 and cutoffs.excluded == 0.1
    assert cutoffs.overall == study().model.cutoffs["ALL"].overall
    promised = figures(written.tables["recalibration"], judged="apparent").loc[("ALL", "confident_ppv")]
    found = figures(validate(adopted, frame)["metrics"]).loc[("ALL", "confident_ppv")]
    assert found[["count", "n"]].tolist() == promised[["count", "n"]].tolist()


def test_the_counts_after_are_of_patients_whom_the_fit_has_not_seen():
    """Cutoffs fitted to noise look right on their own patients."""
    own, frames = study(), [patients({"ALL": 100, "AML": 100}, seed, skill=0) for seed in range(8)]
    table = pd.concat(TABLE.frame(recalibration(Samples(own, each))) for each in frames)
    after = figures(table, judged="out_of_bag", metric="confident_right_among_scored")
    assert after["count"].sum() / after["n"].sum() == pytest.approx(0.5, abs=0.1)


def test_a_model_with_no_cutoffs_is_offered_some(tmp_path):
    own = study('[model]\nname = "Other"\nformat = "scores"\nclasses = ["ALL", "AML", "APL"]')
    written = Written(tmp_path, patients({"ALL": 60, "AML": 60}), own)
    assert "ALL: there are no cutoffs yet." in written.text()
    assert "# new: the model had none" in (tmp_path / "cutoffs.toml").read_text()
