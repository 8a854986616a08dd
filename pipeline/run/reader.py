"""Reads a source in stages, each narrowed by the last, into the flat tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import pandas as pd
import pyarrow as pa

from pipeline.cohort import stops
from pipeline.errors import CohortError
from pipeline.fhir.references import is_identifier
from pipeline.fhir.rows.conditions import ConditionRows
from pipeline.fhir.rows.encounters import AdmissionRows, EncounterRows
from pipeline.fhir.rows.labs import LabRows
from pipeline.fhir.rows.malformed import Refusals
from pipeline.fhir.rows.patient_list import PatientList
from pipeline.fhir.rows.patients import People
from pipeline.fhir.rows.roster import roster_of
from pipeline.fhir.source import (
    Expectation,
    Resource,
    Window,
)
from pipeline.run.source_reader import Read, SourceReader
from pipeline.study.base import Study
from pipeline.study.codes import LabelCodes
from pipeline.tables.columns import flattened, in_order, is_among
from pipeline.tables.early_warning import ADMISSIONS
from pipeline.tables.extracted import (
    CONDITIONS,
    LEFT_OUT,
    ROSTER,
    encounters_table,
    labs_table,
    owners_of,
    patients_of,
    patients_table,
)
from pipeline.tables.schema import TEXT, records

MAX_LINKS = 100
"""The longest chain of merged Patients, or of parent Encounters with no subject, that is followed."""

_RESTRICTED = "Only the patients on the site's list, or in its Group, were studied."


class Reader(SourceReader):
    _listed: frozenset[str] = frozenset()
    _left_out_of_start: Mapping[str, str] = {}

    @cached_property
    def start(self) -> pd.DataFrame | None:
        """The people that the study starts from; None when that is everyone."""
        if not self.study.mapping.patients.is_restricted:
            return None
        roster = roster_of(
            self.study,
            lambda keys: self.read("Patient", keys=keys),
            lambda keys: self.read("Group", keys=keys),
        )
        listed = len(roster.missing) + len(roster.found)
        if message := stops.unlisted(len(roster.missing), listed, self.study):
            raise CohortError(message)
        self.account.set_aside.update(
            [("Patient", "on the list to start from, but not in the source")] * len(roster.missing)
        )
        self.account.caveats.append(_RESTRICTED)
        everyone = self._people(roster.keys, roster.found)
        self._left_out_of_start = self._on_list_to_leave_out(everyone)
        people = everyone.frame(set(self._left_out_of_start.values()))
        self._listed = frozenset(owners_of(people)).union(*roster.missing)
        people = with_left_out(people, keys_by_patient(self._left_out_of_start), self.study)
        unused: pd.Series[Any] = pd.Series(
            [[]] * len(people), dtype=object
        )  # a number on the list is no reference by identifier
        return people.assign(used_keys=unused)

    def conditions(self, labels: dict[str, LabelCodes], of: pd.DataFrame | None) -> pd.DataFrame:
        """Of these people, or with None of everyone."""
        return in_order(
            of_people(self.table(self.of_conditions(labels, of)), of), [], ["condition_id", "label"]
        )

    def of_conditions(self, labels: dict[str, LabelCodes], of: pd.DataFrame | None) -> Read:
        codes = self.study.codes_of(labels)
        criteria = {"codes": None if codes.whole_systems else codes} | ({} if of is None else subjects_of(of))
        return Read("Condition", CONDITIONS, partial(ConditionRows, self.study, labels), criteria)

    def admissions(self, of: pd.DataFrame | None) -> pd.DataFrame:
        stays = self.study.mapping.stays
        classes = None if stays.inpatient_identifier_systems else frozenset(stays.inpatient_classes)
        criteria = {"classes": classes} if of is None else subjects_of(of)
        found = self.table(Read("Encounter", ADMISSIONS, partial(AdmissionRows, self.study), criteria))
        return in_order(of_people(found, of), [], ["encounter_id"])

    def patients(self, subjects: "pd.Series[str]") -> pd.DataFrame:
        people = self._people(subjects.unique().tolist()).frame()
        self.account.stops += filter(None, [stops.patients_missing(people, self.study)])
        return people

    def left_out(self, subjects: "pd.Series[str]") -> Mapping[str, str]:
        """Of the people behind these references, those on the list to leave out: their id by each of their keys."""
        if self.start is not None:
            return self._left_out_of_start
        if not self.study.mapping.patients.leave_out:
            return {}
        return self._on_list_to_leave_out(self._people(subjects.dropna().unique().tolist()))

    def _on_list_to_leave_out(self, people: People) -> dict[str, str]:
        path = self.study.mapping.patients.leave_out
        return people.on(PatientList.read(path)) if path else {}

    def _people(self, subjects: Iterable[str], known: Iterable[Resource] = ()) -> People:
        """The people behind these references, following merges both ways."""
        people, asked, searched = People(self.study, subjects, self._bases), set[str](), set[str]()
        people.add(known)
        for depth in count():
            used, found = people.keys()
            if keys := used - asked - found:
                people.add(self.read("Patient", keys=frozenset(keys)))
                asked |= keys
            elif ids := {key for key in used | found if not is_identifier(key)} - searched:
                people.add(self.read("Patient", linked_to=frozenset(ids)))
                searched |= ids
            else:
                break
            _require_shallow(depth // 2, "merged Patients")
        return people

    def encounters(
        self, patients: pd.DataFrame, linked: Mapping[str, str], needs_stay: bool = True
    ) -> pd.DataFrame:
        """Those of the patients, and those with no subject that `linked` (key to patient) or `partOf` names."""
        patients = taking_part(patients)
        criteria = subjects_of(patients, Expectation(keys=frozenset(linked)))
        wanted, asked, found = dict(linked), set[str](), list[pd.DataFrame]()
        builder = partial(EncounterRows, self.study, criteria["expects"].owners, wanted)
        for depth in count():
            rows = self.table(Read("Encounter", encounters_table(self.study), builder, criteria))
            found.append(rows := in_order(rows, [], ["encounter_id"]))
            asked.update(flattened(rows["keys"])[1].to_pylist())
            for row in records(rows.loc[rows["part_of"].notna(), ["part_of", "patient_id"]]):
                wanted.setdefault(row["part_of"], row["patient_id"])
            if not (missing := set(filter(None, wanted)) - asked):
                break
            _require_shallow(depth, "parent Encounters")
            criteria = {"keys": frozenset(missing)}
            asked |= missing
        frame = found[0]
        if len(found) > 1:
            frame = in_order(
                pd.concat(found).drop_duplicates("encounter_id", keep="last"), [], ["encounter_id"]
            )
        if needs_stay:
            self.account.stops += filter(None, [stops.encounters_missing(patients, frame, self.study)])
        return frame

    def labs(self, patients: pd.DataFrame, windows: Mapping[str, Window]) -> Iterator[pd.DataFrame]:
        """In parts of whole patients. `windows` is by patient id."""
        patients = patients[is_among(pa.array(list(windows), TEXT), patients["patient_id"])]
        owners = owners_of(patients)
        by_key = {key: windows[patient_id] for key, patient_id in owners.items()}
        required = Expectation(
            codes=tuple(each.codes for each in self.study.analytes.values() if each.required)
        )
        criteria = {"codes": self.study.lab_codes, "windows": by_key} | subjects_of(patients, required)
        parts, builder = self.context.parts(patients), partial(LabRows, self.study, owners, windows)
        self.stream(
            Read("Observation", labs_table(self.study), builder, criteria), partial(parts.add, "labs")
        )
        return parts.map("Sorting results", lambda part: _results_in_order(part["labs"]))

    def roster(self) -> pd.DataFrame:
        """Empty for a study of everyone."""
        return ROSTER.frame({"key": key} for key in sorted(self._listed))


def _results_in_order(labs: pd.DataFrame) -> pd.DataFrame:
    labs = labs.assign(position=labs["component"].fillna(0))
    return in_order(labs, ["patient_id", "analyte"], ["observation_id", "position"]).drop(columns="position")


def of_people(rows: pd.DataFrame, people: pd.DataFrame | None) -> pd.DataFrame:
    """A source may give more than was asked for."""
    return rows if people is None else rows[patients_of(rows["subject"], people).notna()]


def keys_by_patient(owners: Mapping[str, str]) -> pd.DataFrame:
    """The reverse of `owners_of`."""
    keys = defaultdict(list)
    for key, patient_id in sorted(owners.items()):
        keys[patient_id].append(key)
    return LEFT_OUT.frame({"patient_id": id, "keys": keys[id]} for id in sorted(keys))


def with_left_out(patients: pd.DataFrame, left_out: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Those who are left out get a row that says nothing else of them."""
    if left_out.empty:
        return patients
    blank = {"used_keys": [], "numbers": [], "is_found": True, "is_left_out": True}
    rows = patients_table(study).frame(row | blank for row in records(left_out[["patient_id", "keys"]]))
    return in_order(pd.concat([patients, rows], ignore_index=True), ["patient_id"], [])


def taking_part(patients: pd.DataFrame) -> pd.DataFrame:
    return patients[~patients["is_left_out"]]


def subjects_of(patients: pd.DataFrame, expects: Expectation | None = None) -> dict[str, Any]:
    """The criteria of a request for these patients' resources."""
    owners = owners_of(patients)
    used = {
        key.partition("|")[0] for key in flattened(patients["used_keys"])[1].to_pylist() if is_identifier(key)
    }
    unused = frozenset(key for key in owners if is_identifier(key) and key.partition("|")[0] not in used)
    return {
        "patients": frozenset(owners),
        "speculative": unused,
        "expects": replace(expects or Expectation(), owners=owners),
    }


def _require_shallow(depth: int, what: str) -> None:
    if depth > MAX_LINKS:
        raise CohortError(
            f"The source has a chain of over {MAX_LINKS} {what}, the limit. Correct it at the source."
        )


def refuse_malformed_conditions(conditions: pd.DataFrame, patients: pd.DataFrame) -> None:
    """Fails on those that belong to a patient who takes part."""
    refusals = Refusals("Condition")
    for row in records(of_people(conditions[conditions["malformed"].notna()], taking_part(patients))):
        refusals.add(row["condition_id"], *row["malformed"])
    refusals.raise_any()
