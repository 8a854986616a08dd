import numpy as np
import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.scoring.load import load_model
from pipeline.scoring.predict import predict
from tests.scoring.examples import AIPAL, CLASSES


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_the_authors_probabilities_for_all_patients(aipal_model, published):
    found = load_model(AIPAL, aipal_model).probabilities(published)
    assert found.shape == (1410, 3)
    np.testing.assert_allclose(found, published[CLASSES], rtol=0, atol=1e-6)


@pytest.mark.parametrize("change", [lambda data: data[:500_000], lambda data: data + b"\0", lambda data: b""])
def test_no_other_file_passes_as_the_published_one(aipal_model, tmp_path, change):
    (tmp_path / "model.rds").write_bytes(change(aipal_model.read_bytes()))
    with pytest.raises(CohortError, match=r"model\.rds is not AI-PAL"):
        load_model(AIPAL, tmp_path / "model.rds")


def test_a_missing_file(tmp_path):
    with pytest.raises(CohortError, match=r"absent\.rds cannot be read.*--model"):
        load_model(AIPAL, tmp_path / "absent.rds")


def test_the_training_range_is_the_training_splits(published):
    train = published[published["split"] == "train"]
    expected = {name: (train[name].min(), train[name].max()) for name in AIPAL.model.inputs}
    assert AIPAL.model.training_range == {
        name: pytest.approx(each, abs=0.01) for name, each in expected.items()
    }


@pytest.fixture
def test_split(aipal, published):
    """The patients of the authors' test split who are scored."""
    test = published[published["split"] == "test"]
    return test[predict(AIPAL, aipal, test)["refusal"].isna()]


def test_false_alarms_on_the_test_split(aipal, test_split):
    flagged = predict(AIPAL, aipal, test_split)["is_out_of_distribution"]
    assert (flagged.sum(), len(flagged)) == (5, 195)


# Cell counts vary so widely in leukaemia that one patient's tenfold error often looks like another's true value.
# Percent of planted errors that are refused or flagged under that input's name: ten times, and a tenth.
CAUGHT = {
    "Fibrinogen_g_L": (95, 57),
    "MCV_fL": (100, 100),
    "Monocytes_percent": (32, 0),
    "LDH_UI_L": (14, 86),
    "PT_percent": (100, 100),
    "MCHC_g_L": (100, 100),
    "Lymphocytes_G_L": (20, 0),
    "age": (100, 100),
    "Monocytes_G_L": (9, 0),
    "Platelets_G_L": (47, 5),
}


@pytest.mark.parametrize(("way", "factor", "passed", "flagged"), [(0, 10, 855, 194), (1, 0.1, 1254, 472)])
def test_planted_tenfold_errors(aipal, test_split, way, factor, passed, flagged):
    def planted(name):
        rows = test_split[test_split[name] > 0]
        found = predict(AIPAL, aipal, rows.assign(**{name: rows[name] * factor}))
        said = found["refusal"].fillna(found["out_of_distribution_inputs"])
        return found.assign(input=name, is_caught=said.str.contains(name))

    found = pd.concat(map(planted, AIPAL.model.inputs))
    percent = (100 * found.groupby("input")["is_caught"].mean()).round()
    assert percent.to_dict() == {name: both[way] for name, both in CAUGHT.items()}
    scored = found[found["refusal"].isna()]
    assert (len(found), len(scored), scored["is_caught"].sum()) == (1840, passed, flagged)
