"""A hospital that changes at random between nights. Each night's tables equal those of a full run."""

import random
from copy import deepcopy
from datetime import datetime, timedelta

import pytest

from pipeline.fhir.search import refresh
from tests.fhir import PANEL, concept, condition, encounter, history, ref, result, study_with, tables_from
from tests.search.hospital import assert_same_tables

CODES = ["C92.00", "C91.00", "C92.40", "D46.9", "C92.02", "I10.0"]


class Hospital:
    """Each public method is something that happens to one."""

    def __init__(self, seed):
        self.random, self.resources, self.admitted = random.Random(seed), {}, {}
        self.hours, self.erased, self.serial = 72, [], iter(range(10**6))
        for _ in range(14):
            self.new_patient(None)

    def _add(self, *resources):
        self.resources |= {f"{each['resourceType']}/{each['id']}": each for each in resources}

    def _own(self, patient, type):
        """One of the patient's resources; a dummy when there is none."""
        subject = ref("Patient", patient)
        found = [
            each
            for key, each in self.resources.items()
            if key.startswith(type) and each["subject"] == subject
        ]
        return self.random.choice(found or [{}])

    def _someone(self):
        return self.random.choice(sorted(self.admitted))

    def _near_admission(self, patient):
        return (self.admitted[patient] + timedelta(hours=self.random.randrange(-30, 110))).isoformat()

    def new_patient(self, _):
        name = f"p{next(self.serial)}x"
        self.admitted[name] = datetime.fromisoformat("2020-01-01T09:00Z") + timedelta(
            self.random.randrange(60)
        )
        self._add(*history(name, self.random.choice(CODES[:4]), self.admitted[name].isoformat()))

    def late_result(self, patient):
        at = self._near_admission(patient)
        time = self.random.choice([{"at": at}, {"at": None, "issued": at}])
        self._add(result(f"o{next(self.serial)}", self.random.choice(list(PANEL)), of=patient, **time))

    def corrected_result(self, patient):
        chosen = self._own(patient, "Observation")
        chosen.get("valueQuantity", {})["value"] = self.random.randrange(45, 150)
        chosen["status"] = self.random.choice(["corrected", "entered-in-error"])

    def redated_result(self, patient):
        self._own(patient, "Observation")["effectiveDateTime"] = self._near_admission(patient)

    def result_of_another_patient(self, patient):
        self._own(patient, "Observation")["subject"] = ref("Patient", self._someone())

    def withdrawn_diagnosis(self, patient):
        self._own(patient, "Condition")["verificationStatus"] = concept("entered-in-error")

    def recoded_diagnosis(self, patient):
        self._own(patient, "Condition")["code"] = concept(self.random.choice(CODES))

    def old_diagnosis_entered_late(self, patient):
        name = f"old{next(self.serial)}"
        self._add(
            encounter(name, patient, "2016-03-01T08:00:00Z"),
            condition(name, patient, stay=name, onset="2016-03-01"),
        )

    def moved_admission(self, patient):
        self._own(patient, "Encounter")["period"] = {"start": self._near_admission(patient)}

    def corrected_birth_date(self, patient):
        self.resources[f"Patient/{patient}"]["birthDate"] = f"{self.random.randrange(1980, 2015)}-01-01"

    def deleted_resource(self, patient):
        type = self.random.choice(["Observation", "Condition", "Encounter"])
        self.resources.pop(f"{type}/{self._own(patient, type).get('id')}", None)

    def deleted_patient_resource(self, patient):
        del self.admitted[patient], self.resources[f"Patient/{patient}"]

    def erased_patient(self, patient):
        if not any(patient in str(each.get("link")) for each in self.resources.values()):
            self.resources = {key: each for key, each in self.resources.items() if patient not in str(each)}
            del self.admitted[patient]
            self.erased.append(patient)

    def merged_patient(self, patient):
        del self.admitted[patient]
        self.resources[f"Patient/{patient}"]["link"] = [
            {"type": "replaced-by", "other": ref("Patient", self._someone())}
        ]

    def edited_study(self, _):
        self.hours = self.random.choice([24, 48, 96])


EVENTS = [event for name, event in vars(Hospital).items() if not name.startswith("_")]


@pytest.mark.parametrize(("seed", "small_server", "overlap_minutes"), [(0, 1000, 10), (1, 0, 0)])
def test_every_night_equals_a_full_run(hapi, tmp_path, monkeypatch, seed, small_server, overlap_minutes):
    monkeypatch.setattr(refresh, "SMALL_SERVER", small_server)
    hospital, stored, cohorts = Hospital(seed), {}, set()
    hapi.clear()
    events = hospital.random.sample(EVENTS, len(EVENTS)) + hospital.random.choices(EVENTS, k=9)
    for night in range(len(events) // 3 + 1):
        if written := [each for key, each in hospital.resources.items() if stored.get(key) != each]:
            hapi.put(*written)
        hapi.delete(*stored.keys() - hospital.resources.keys())
        stored = deepcopy(hospital.resources)

        study = study_with(
            f"[definition]\nlab_hours_after = {hospital.hours}\n"
            f"[connection.search]\noverlap_minutes = {overlap_minutes}\npatients_per_search = 8"
        )
        tables = tables_from(hapi.url, tmp_path / "nightly", study)
        assert_same_tables(tables, tables_from(hapi.url, tmp_path / f"full-{night}", study))
        cohorts.add(tables["cohort"].to_csv())
        state = b"".join(path.read_bytes() for path in (tmp_path / "nightly/work/source").glob("*/*"))
        assert state and not [patient for patient in hospital.erased if patient.encode() in state]

        for event in events[3 * night : 3 * night + 3]:
            event(hospital, hospital.random.choice(sorted(hospital.admitted)))
    assert len(cohorts) > 5
