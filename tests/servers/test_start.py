"""Studies that start from a list of patients or a Group, as Epic, Oracle Health and opt-in consent need."""

import pytest

from pipeline.errors import CohortError
from pipeline.tasks.doctor.examine import examine
from tests.early_warning import histories
from tests.fhir import ref, study_with, write
from tests.servers.hospital import FAST, NUMBERS, cohort_from, everyone, flat, hospital

PEOPLE = flat(hospital(12))


def group(id, *members):
    return {"resourceType": "Group", "id": id, "type": "person", "actual": True, "member": list(members)}


def member(id, kind="Patient", **more):
    return {"entity": ref(kind, id), **more}


def only(folder, text):
    (folder / "list.csv").write_text(text)
    return f'[mapping.patients]\nonly = "{folder / "list.csv"}"\nnumber_system = "{NUMBERS}"'


@pytest.fixture(params=["files", "any server", "a server that needs a patient"])
def source(request, mock, tmp_path):
    def make(resources):
        if request.param == "files":
            return write(tmp_path / "export", resources)
        return mock(resources, *["needs a patient"] * ("needs" in request.param)).url

    return make


@pytest.mark.parametrize(
    "text",
    ["p0\np1\np2", "Patient/p0\nP1\n0002\n", "Consent list\n\nname;Patient Number\nA;0\nB;1\n;\nC;2"],
    ids=["ids", "mixed", "from a spreadsheet"],
)
def test_a_list_gives_its_patients_and_nobody_else(source, text, tmp_path):
    assert cohort_from(source(PEOPLE), only(tmp_path, text), tmp_path / "out") == everyone(3)
    assert not any(b"p11" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


def test_a_group_gives_its_current_members(source):
    former = [member("p5", inactive=True), member("p6", period={"end": "2020-01-01"})]
    groups = [
        group("g", member("p0"), member("inner", "Group"), *former),
        group("inner", member("p1"), member("g", "Group")),
    ]
    assert cohort_from(source(PEOPLE + groups), '[mapping.patients]\ngroup = "g"') == everyone(2)


def test_a_server_that_needs_a_patient_names_the_remedy(mock):
    with pytest.raises(CohortError, match=r"mapping\.patients\.only or mapping\.patients\.group"):
        cohort_from(mock(PEOPLE, "needs a patient").url)


@pytest.mark.parametrize(
    ("text", "message"),
    [("p0\nx\ny", "Most of the patients to start from"), ("patient_id\n", "names nobody"), ("", "is empty")],
)
def test_a_list_that_is_not_of_this_source_stops_the_run(tmp_path, text, message):
    with pytest.raises(CohortError, match=message):
        cohort_from(write(tmp_path / "export", PEOPLE), only(tmp_path, text))


def test_an_entry_that_fits_two_patients_is_refused(tmp_path):
    twin = {"resourceType": "Patient", "id": "0001"}
    with pytest.raises(CohortError, match="fits two patients"):
        cohort_from(write(tmp_path / "export", [*PEOPLE, twin]), only(tmp_path, "0001"))


@pytest.mark.parametrize(
    ("groups", "message"), [([], "does not have the Group"), ([group("g")], "no current patient")]
)
def test_a_missing_or_empty_group_stops_the_run(source, groups, message):
    with pytest.raises(CohortError, match=message):
        cohort_from(source(PEOPLE + groups), '[mapping.patients]\ngroup = "Group/g"')


def test_early_warning_starts_from_a_group_too(source, tmp_path):
    resources = [
        *(each for id in "abc" for each in histories.history(id)),
        group("g", member("a"), member("c")),
    ]
    tables = histories.run(tmp_path, str(source(resources)), mapping={"patients": {"group": "g"}})
    assert list(tables["samples"]["patient_id"].unique()) == ["a", "c"]


def test_doctor_finds_no_problem_once_there_is_a_list(mock, tmp_path):
    url = mock(PEOPLE, "needs a patient").url
    assert any("mapping.patients.only" in each for each in examine(url, study_with(FAST)).problems)
    assert examine(url, study_with(FAST + only(tmp_path, "p0\np1"))).problems == []
