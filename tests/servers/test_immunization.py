"""A type of resource whose patient is not in `subject`."""

import tomllib

import pytest

from pipeline.study.load import parse_study
from tests.early_warning.histories import stay, time
from tests.fhir import concept, patient, ref, tables_from, write
from tests.search.hospital import assert_same_tables
from tests.servers.hospital import FAST, NUMBERS

CVX = "http://hl7.org/fhir/sid/cvx"
STUDY = f"""
name = "vaccinated"
title = "Readmission after vaccination"
kind = "prediction"
definition.events.vaccine = {{ resource = "Immunization", codes = ["{CVX}|140"] }}
definition.index = {{ event = "admission", take = "first" }}
definition.inputs.doses = {{ event = "vaccine", take = "count" }}
definition.outcome = {{ name = "readmission", events = ["admission"], within = "30d", follow_up = "data_end" }}
model = {{ name = "Doses", format = "formula", score = "doses" }}
mapping.complete_until = 2030-01-01
{FAST}"""
REFERENCES = {
    "plain": lambda id: ref("Patient", id),
    "versioned": lambda id: {"reference": f"Patient/{id}/_history/1"},
    "by identifier": lambda id: {"identifier": {"system": NUMBERS, "value": id}},
}


def dose(id, reference, code="140", status="completed"):
    elements = {"patient": reference, "vaccineCode": concept(code, CVX), "occurrenceDateTime": time(-500)}
    return {"resourceType": "Immunization", "id": id, "status": status, **elements}


def hospital(form):
    """Patient n had n doses that count. The last patient's are written in this form."""
    resources = []
    for n, id in enumerate(["p0", "p1", "p2", "p3"]):
        reference = REFERENCES[form if id == "p3" else "plain"](id)
        resources += [
            patient(id, identifier=[{"system": NUMBERS, "value": id}]),
            stay(f"{id}-1", 0, 100, id),
            dose(f"{id}-other", reference, code="03"),
            dose(f"{id}-refused", reference, status="not-done"),
            *(dose(f"{id}-dose{number}", reference) for number in range(n)),
        ]
    return resources


def tables(source, out):
    return tables_from(source, out, parse_study(tomllib.loads(STUDY)))


def assert_as_from_files(url, resources, doses, folder):
    expected = tables(write(folder / "export", resources), folder / "files")
    assert list(expected["samples"]["doses"]) == doses
    assert_same_tables(tables(url, folder / "server"), expected)


@pytest.mark.parametrize(
    ("form", "quirks"),
    [
        ("plain", ()),
        ("versioned", ("plain references only",)),
        ("by identifier", ()),
        ("by identifier", ("no subject:identifier",)),
        ("by identifier", ("identifiers match nothing",)),
    ],
    ids=str,
)
def test_the_mock_gives_the_tables_that_files_do(mock, form, quirks, tmp_path):
    server = mock(hospital(form), *quirks)
    assert_as_from_files(server.url, hospital(form), [0, 1, 2, 3], tmp_path)
    calls = [each.call for each in server.log if each.call.path.endswith("Immunization")]
    assert not any("subject" in call.target for call in calls)


@pytest.mark.parametrize("form", REFERENCES)
def test_a_real_server_gives_them_on_two_nights(server, form, tmp_path):
    resources, late = hospital(form), dose("late", REFERENCES[form]("p0"))
    url = server.hold(resources)
    assert_as_from_files(url, resources, [0, 1, 2, 3], tmp_path)
    server.put(late)
    server.delete("Immunization/p2-dose0")
    resources = [each for each in (*resources, late) if each["id"] != "p2-dose0"]
    assert_as_from_files(url, resources, [1, 1, 1, 3], tmp_path)
