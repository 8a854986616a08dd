"""A source that has lost part of its data fails, on the first night too."""

import json

import pytest

from pipeline.errors import CohortError
from pipeline.fhir.files.completeness import listed_in, shortfall
from tests.fhir import concept, tables_of
from tests.files.reading import ndjson
from tests.hapi.faults import outcome
from tests.servers.hospital import FIRST, cohort_from, everyone, flat, hospital


@pytest.mark.parametrize(
    ("kind", "size", "lost", "message"),
    [
        ("Patient", 2, 2, "All of the patients.*no Patient resource"),
        ("Patient", 5, 3, "Most of the patients.*no Patient resource"),
        ("Patient", 20, 5, "Many of the patients.*no Patient resource"),
        ("Encounter", 2, 2, "All of the patients have no Encounter"),
        ("Encounter", 20, 11, "Most of the patients have no Encounter"),
    ],
)
def test_missing_patients_or_encounters(kind, size, lost, message):
    people = list(hospital(size).values())
    kept = [each for n, own in enumerate(people) for each in own if n >= lost or each["resourceType"] != kind]
    with pytest.raises(CohortError, match=message):
        tables_of(kept)


@pytest.mark.parametrize("typo", ["2071-01-07", "2026-01-07"])
def test_one_misdated_stay_does_not_hide_a_new_laboratory_code(typo):
    people = hospital(45)
    for n in range(25, 45):
        people[f"p{n}"][3]["code"] = concept("NEW")
    people["p0"] = json.loads(json.dumps(people["p0"]).replace(f"{FIRST:%Y-%m-%d}", typo))
    with pytest.raises(CohortError, match="latest admissions has a usable result for WBC_G_L"):
        tables_of(flat(people))


class Export:
    """Six patients, with the Observations in two files."""

    def __init__(self, folder, counts, names):
        resources, self.folder, self.listed = flat(hospital(6)), folder, {"output": [], "error": []}
        for kind in ("Patient", "Encounter", "Condition", "Observation"):
            own = [each for each in resources if each["resourceType"] == kind]
            for number, part in enumerate([own[:30], own[30:]] if kind == "Observation" else [own]):
                self.add("output", f"{kind}.{number}.ndjson", part, counts, names)

    def add(self, key, name, resources, counts=False, names=True):
        (self.folder / name).write_bytes(ndjson(*resources))
        url = f"https://files.example.org/{name if names else len(self.listed[key])}?sig=PLANTED"
        self.listed[key].append(
            {"type": resources[0]["resourceType"], "url": url} | ({"count": len(resources)} if counts else {})
        )
        (self.folder / "manifest.json").write_text(
            json.dumps({"transactionTime": "2024-01-01"} | self.listed, indent=1)
        )


@pytest.mark.parametrize("counts", [True, False], ids=["counted", "not counted"])
@pytest.mark.parametrize("names", [True, False], ids=["same names", "renamed"])
def test_a_saved_export_is_held_to_its_manifest(tmp_path, counts, names):
    Export(tmp_path, counts, names)
    assert cohort_from(tmp_path) == everyone(6)
    (tmp_path / "Observation.1.ndjson").unlink()
    with pytest.raises(CohortError, match=r"not whole: its manifest lists .*Observations") as failure:
        cohort_from(tmp_path)
    assert "PLANTED" not in str(failure.value)


def test_a_file_cut_at_the_end_of_a_line_is_seen_by_its_count(tmp_path):
    Export(tmp_path, counts=True, names=True)
    path = tmp_path / "Observation.1.ndjson"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(CohortError, match="lists 60 Observations, and the files hold 59"):
        cohort_from(tmp_path)


@pytest.mark.parametrize(
    ("issue", "message"),
    [
        (("fatal", "exception"), "reported an error"),
        (("warning", "suppressed"), "withholds"),
        (None, "manifest lists"),
    ],
)
def test_a_saved_exports_error_file(tmp_path, issue, message):
    export = Export(tmp_path, counts=False, names=True)
    export.add("error", "notices.ndjson", [outcome("information", "informational")])
    assert cohort_from(tmp_path) == everyone(6)
    export.add("error", "errors.ndjson", [outcome(*issue or ("error", "exception"))])
    if issue is None:
        (tmp_path / "errors.ndjson").unlink()
    with pytest.raises(CohortError, match=message):
        cohort_from(tmp_path)


@pytest.mark.parametrize(
    ("manifest", "lacking"),
    [
        ({}, None),
        ({"link": [{"relation": "next", "url": "https://example.org/2"}]}, "a further page"),
        ({"request": "https://example.org/$export?_since=2024-01-01T00:00:00Z"}, "only what changed"),
        ({"deleted": [{"type": "Bundle", "url": "gone.ndjson"}]}, "a file of deletions"),
        ({"error": [{"message": "failed"}]}, "1 files of OperationOutcomes"),
        ({"output": [{"type": "Patient", "url": f"{name}.ndjson", "count": 2} for name in "ab"]}, "2 files"),
    ],
)
def test_what_else_a_manifest_says_is_lacking(manifest, lacking):
    whole = {"output": [{"type": "Patient", "url": "a.ndjson", "count": 2}]}
    saved_twice = [("a.ndjson", {"Patient": 2}), ("a (1).ndjson", {"Patient": 2})]
    found = shortfall(listed_in(json.dumps(whole | manifest).encode()), saved_twice, ["Patient"])
    assert found.startswith(lacking) if lacking else found is None
