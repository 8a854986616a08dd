import pytest

from pipeline.errors import CohortError
from pipeline.fhir.rows.patient_lists import Names, PatientList

PEOPLE = [
    Names({"1"}, {"0042"}),
    Names({"42"}, {"7"}),
    Names({"Ab"}, set()),
    Names({"ab"}, set()),
    Names({"c"}, {"X9"}),
]


def listed(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    return [
        min(each.ids)
        for each, out in zip(PEOPLE, PatientList.read(tmp_path / "list.csv").listed(PEOPLE), strict=True)
        if out
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("patient_id\n", []),
        ("patient_id,patient_number\nc,\n,7.0\n", ["42", "c"]),
        ("7.0\n", ["42"]),
        ("Ab\n", ["Ab"]),
        ("Opt-outs\n\nx9\r\n7\r\n", ["42", "c"]),
        ("https://fhir.example.org/Patient/42\n", ["42"]),
        ("Patient number\n42\n", ["1"]),
        ("Withdrawn\nRow;Patient ID;Reason\n1;c;ab\n", ["c"]),
    ],
)
def test_who_is_listed(tmp_path, text, expected):
    assert listed(tmp_path, text) == expected


def test_digits_that_could_be_an_id_or_a_number_are_refused(tmp_path):
    with pytest.raises(CohortError, match="patient_number"):
        listed(tmp_path, "42\n")


def test_an_empty_file_does_not_let_every_opt_out_back_in(tmp_path):
    with pytest.raises(CohortError, match="is empty"):
        listed(tmp_path, "")
