"""A hospital's own export, against a count made straight from its JSON."""

import gzip
import json
from datetime import datetime, timedelta

from tests.early_warning.histories import run

ADMISSION = "http://mimic.mit.edu/fhir/mimic/identifier/encounter-hosp"


def test_mortality_in_mimic(tmp_path, reference_data):
    folder = reference_data / "real-fhir" / "mimic-demo"
    patients, stays = (
        [
            json.loads(line)
            for line in gzip.decompress((folder / f"Mimic{kind}.ndjson.gz").read_bytes()).splitlines()
        ]
        for kind in ("Patient", "Encounter")
    )
    died = {f"Patient/{each['id']}": each.get("deceasedDateTime", "9999")[:10] for each in patients}
    expected = {
        each["id"]: died[each["subject"]["reference"]] <= each["period"]["end"][:10]
        for each in stays
        if datetime.fromisoformat(each["period"]["end"]) - datetime.fromisoformat(each["period"]["start"])
        > timedelta(hours=24)
    }
    definition = {"step_hours": 24, "max_steps": 1, "horizon_hours": 8760, "outcome": {"type": "death"}}
    mapping = {
        "time_zone": "America/New_York",
        "stays": {"inpatient_identifier_systems": [ADMISSION]},
        "labs": {"latest_admissions": 0},  # the export has no Observations
    }
    tables = run(tmp_path, str(folder), whole=True, definition=definition, mapping=mapping)
    found = dict(zip(tables["samples"]["encounter_id"], tables["samples"]["outcome"], strict=True))
    joined = set(tables["stays"]["joined_ids"].explode().dropna())
    assert (len(joined), sum(found.values())) == (3, 14)  # two follow within the hour
    (lengthened,) = found.keys() - expected.keys()  # under a day, until the stay that follows is joined to it
    assert not found.pop(lengthened)
    assert found == {stay: has_died for stay, has_died in expected.items() if stay not in joined}
