"""Orders, reports, doses and a long list of codes give the same tables from a server as from files."""

import pytest

from pipeline.study.load import load_study
from tests.early_warning.histories import stay, time
from tests.fhir import concept, patient, ref, tables_from, write
from tests.search.hospital import assert_same_tables
from tests.servers.hospital import FAST

SNOMED, CULTURE = "http://snomed.info/sct", concept("600-7", "http://loinc.org")
STUDY = f"""
name = "orders"
title = "Orders"
kind = "prediction"
definition.index = {{ event = "admission", take = "first", after = "24h" }}
definition.outcome = {{ name = "death", events = ["death"], within = "1d", follow_up = "stay" }}

[definition.events]
order = {{ resource = "ServiceRequest", codes = ["600-7"] }}
report = {{ resource = "DiagnosticReport", codes = ["600-7"] }}
listed = {{ resource = "Procedure", lists = [{{ file = "long.csv", system = "snomed" }}] }}
drug = {{ resource = "MedicationAdministration", names = ["vancomycin"], exclude_routes = ["oral"], unit = "g" }}

[definition.inputs]
cultures = {{ event = ["order", "report"], take = "count" }}
procedures = {{ event = "listed", take = "count", from = "admission" }}
grams = {{ event = "drug", take = "sum" }}
{FAST}"""


def hospital():
    def record(type, id, status, **elements):
        return {"resourceType": type, "id": id, "status": status, "subject": ref("Patient", "p"), **elements}

    def dose(route):
        dosage = {"route": {"text": route}, "dose": {"value": 500, "unit": "mg"}}
        given = {
            "medicationReference": ref("Medication", "m"),
            "effectiveDateTime": time(3),
            "dosage": dosage,
        }
        return record("MedicationAdministration", route, "completed", **given)

    in_stay = {"encounter": ref("Encounter", "s"), "performedDateTime": time(0)[:10]}
    return [
        patient("p"),
        stay("s", 0, 100, "p"),
        {"resourceType": "Substance", "id": "v", "code": {"text": "Vancomycin"}},
        {"resourceType": "Medication", "id": "m", "ingredient": [{"itemReference": ref("Substance", "v")}]},
        record("ServiceRequest", "o", "active", intent="order", code=CULTURE, authoredOn=time(1)),
        record("DiagnosticReport", "r", "final", code=CULTURE, effectiveDateTime=time(2)),
        record("Procedure", "in", "completed", code=concept("119999", SNOMED), **in_stay),
        record("Procedure", "out", "completed", code=concept("120000", SNOMED), **in_stay),
        dose("intravenous"),
        dose("oral"),
    ]


@pytest.fixture(params=["mock", "hapi"])
def server(request):
    source = request.getfixturevalue(request.param)
    return source(hospital()).url if request.param == "mock" else source.hold(hospital())


@pytest.mark.server
def test_a_server_gives_the_tables_that_files_do(server, tmp_path):
    (tmp_path / "long.csv").write_text("\n".join(["code", *map(str, range(100_000, 120_000))]))
    (tmp_path / "study.toml").write_text(STUDY)
    study = load_study(tmp_path / "study.toml")
    expected = tables_from(write(tmp_path / "export", hospital()), tmp_path / "files", study)
    assert expected["samples"][["cultures", "procedures", "grams"]].values.tolist() == [[2, 1, 0.5]]
    assert_same_tables(tables_from(server, tmp_path / "server", study), expected)
