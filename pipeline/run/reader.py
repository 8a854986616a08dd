"""Reads a source in stages, each narrowed by the last, into the flat tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from pipeline.cohort import stops
from pipeline.errors import CohortError
from pipeline.fhir.extras import elements_read
from pipeline.fhir.references import is_identifier, same_base
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import elements_of
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.rows.batches import Batch, Batches, Builder
from pipeline.fhir.rows.conditions import ConditionRows
from pipeline.fhir.rows.doubts import named
from pipeline.fhir.rows.encounters import AdmissionRows, EncounterRows
from pipeline.fhir.rows.foreign import foreign_resources
from pipeline.fhir.rows.labs import LabRows
from pipeline.fhir.rows.malformed import Refusals
from pipeline.fhir.rows.patient_list import PatientList
from pipeline.fhir.rows.patients import People
from pipeline.fhir.rows.roster import roster_of
from pipeline.fhir.source import (
    DIGESTED_AT_ONCE,
    Answer,
    Digest,
    Expectation,
    Request,
    Resource,
    ResourceType,
    Window,
)
from pipeline.run.account import Account
from pipeline.run.context import RunContext
from pipeline.store.parquet import Stored
from pipeline.study.codes import LabelCodes
from pipeline.tables.columns import flattened, in_order, is_among
from pipeline.tables.computed import AssetResult
from pipeline.tables.early_warning import ADMISSIONS
from pipeline.tables.extracted import CONDITIONS, ROSTER, encounters_table, labs_table, owners_of, patients_of
from pipeline.tables.schema import TEXT, Table, records, to_frame

MAX_LINKS = 100
"""The longest chain of merged Patients, or of parent Encounters with no subject, that is followed."""

_RESTRICTED = "Only the patients on the site's list, or in its Group, were studied."


class Read(NamedTuple):
    """Some resources, and how they become the rows of a table."""

    kind: ResourceType
    table: Table
    builder: Callable[[], Builder]
    criteria: dict[str, Any]
    """Fields of `Request`."""


class Reader:
    """The reads of one asset."""

    def __init__(self, context: RunContext, asset: str) -> None:
        self.context, self._source, self._asset = context, context.source, asset
        self.study = study = context.study
        self.account, self._numbers = Account(study, asset), count()
        self._bases = {*map(same_base, study.mapping.own_bases)}
        self._listed = set[str]()

    def read(self, kind: ResourceType, **criteria: Any) -> list[Resource]:
        """Criteria are fields of `Request`. What names another server's patient is set aside."""
        return self._ours(kind, self._ask(kind, **criteria).resources, lambda keys: [])

    def table(self, read: Read) -> pd.DataFrame:
        """The rows, in no order."""
        parts = list[pa.Table]()
        self.stream(read, parts.append)
        return to_frame(pa.concat_tables(parts))

    def stream(self, read: Read, receive: Callable[[pa.Table], None]) -> None:
        """Hands the rows over as they are made, at least once, so that a large answer is never held as resources."""
        kind, table, builder, criteria = read
        receive(table.schema.empty_table())
        batches, refusals = Batches(kind, table, builder, set(self._bases)), Refusals(kind)
        abroad, digested = list[Resource](), list[int]()

        def take(batch: Batch) -> None:
            receive(batch.rows)
            refusals.extend(batch.refusals)
            abroad.extend(batch.abroad)
            digested.append(len(batch.rows))

        def others_of(keys: frozenset[str]) -> list[Resource]:
            return (
                self._source.read(self._request(kind, criteria | {"patients": keys})).resources
                if digested
                else []
            )

        answer = self._ask(kind, digest=Digest(batches.at_home, take), **criteria)
        rest = self._ours(kind, [*answer.resources, *abroad], others_of)
        for start in range(0, len(rest), DIGESTED_AT_ONCE):
            take(batches.of(rest[start : start + DIGESTED_AT_ONCE]))
        refusals.raise_any()

    def _ours(
        self,
        kind: ResourceType,
        resources: list[Resource],
        others_of: Callable[[frozenset[str]], list[Resource]],
    ) -> list[Resource]:
        if "subject" not in elements_of(KINDS[kind].struct):
            return resources
        foreign = foreign_resources(
            kind,
            resources,
            self.study,
            self._bases,
            lambda keys: self._ask("Encounter", patients=keys).resources,
            others_of,
        )
        causes = [
            f"its patient is on {named(base)}, which is not in mapping.own_bases" for base in foreign.values()
        ]
        if not self.study.mapping.own_bases:
            self.account.set_aside.update((kind, cause) for cause in causes)
        elif foreign:
            self.account.notes.append(f"{kind}s of other servers' patients were passed over.")
        return [each for each in resources if each.id not in foreign] if foreign else resources

    def _request(self, kind: ResourceType, criteria: Mapping[str, Any]) -> Request:
        struct = Described if kind == "Encounter" and self.study.encounter_selectors else KINDS[kind].struct
        extra = elements_read(self.study.columns_of(kind).values())
        elements = None if extra is None else tuple(sorted({*elements_of(struct), *extra}))
        return Request(f"{self._asset}-{next(self._numbers)}", kind, elements=elements, **criteria)

    def _ask(self, kind: ResourceType, **criteria: Any) -> Answer:
        request = self._request(kind, criteria)
        if any(each is not None and not each for each in (request.patients, request.keys, request.linked_to)):
            return Answer([])
        answer = self._source.read(request)
        if answer.withheld and not self.study.connection.accept_withheld:
            raise CohortError(
                "The source warns that it withholds resources from this login, so the cohort would lack patients "
                "or results. Ask its operator for access. If what is withheld should be, set accept_withheld = "
                "true under [connection]: the report then says so.",
                answer.withheld,
            )
        self._bases |= answer.bases
        self.account.enter(kind, replace(answer, resources=[]))
        return answer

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
        people = self._people(roster.keys, roster.found)
        self._listed = set(owners_of(people)).union(*roster.missing)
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
        people = self._people(subjects.unique().tolist())
        self.account.stops += filter(None, [stops.patients_missing(people, self.study)])
        return people

    def _people(self, subjects: Iterable[str], known: Iterable[Resource] = ()) -> pd.DataFrame:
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
        listed = self.study.mapping.patients.leave_out
        return people.frame(PatientList.read(listed) if listed else PatientList())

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

    def result(self, **tables: pd.DataFrame | Path) -> AssetResult:
        return self.account.result(self._source.description, Stored(tables))


def _results_in_order(labs: pd.DataFrame) -> pd.DataFrame:
    labs = labs.assign(position=labs["component"].fillna(0))
    return in_order(labs, ["patient_id", "analyte"], ["observation_id", "position"]).drop(columns="position")


def of_people(rows: pd.DataFrame, people: pd.DataFrame | None) -> pd.DataFrame:
    """A source may give more than was asked for."""
    return rows if people is None else rows[patients_of(rows["subject"], people).notna()]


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
