import pytest

from pipeline.fhir.bulk.files import UnreliableChanges, carry_over, cursor, resources_in
from tests.fhir import encounter, patient, write


def carried(folder, earlier, changed, deleted):
    entries = [{"request": {"method": "DELETE", "url": each}} for each in deleted]
    parts = {
        "earlier": earlier,
        "changed": changed,
        "deleted": [{"resourceType": "Bundle", "entry": entries}],
    }
    carry_over(*(write(folder / name, resources) for name, resources in parts.items()))
    return [f"{kind}/{id}" for kind, id, _ in resources_in(folder / "changed" / "earlier.ndjson")]


def test_what_is_changed_or_deleted_is_not_carried_over(tmp_path):
    earlier = [*map(patient, "abcd"), encounter("a")]
    deleted = ["Patient/b", "https://fhir.invalid/Patient/c/_history/2"]
    assert carried(tmp_path, earlier, [patient("a")], deleted) == ["Patient/d", "Encounter/a"]


@pytest.mark.parametrize("deleted", ["Patient/a", "b", "Patient?identifier=https://fhir.invalid/id|1"])
def test_a_doubtful_deletion_calls_for_a_full_export(tmp_path, deleted):
    with pytest.raises(UnreliableChanges):
        carried(tmp_path, [patient("b")], [patient("a")], [deleted])


@pytest.mark.parametrize(
    ("time", "since"),
    [("2024-03-01T12:00:00.5+02:00", "2024-03-01T09:00:00Z"), ("2024-03-01T12:00:00", None), ("today", None)],
)
def test_the_cursor_overlaps_and_needs_an_offset(time, since):
    assert cursor(time) == since
