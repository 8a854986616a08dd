"""Puts one asset's requests to the source, has the answers judged, and keeps the account of what was not used."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.errors import CohortError
from pipeline.fhir.elements import Elements, elements_wanted, no_elements
from pipeline.fhir.outcomes import unaccepted
from pipeline.fhir.references import same_base
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.kind import Kind, Referenced
from pipeline.fhir.rows.conditions import ConditionRule
from pipeline.fhir.rows.encounters import EncounterRule
from pipeline.fhir.rows.events import EventRule
from pipeline.fhir.rows.foreign import Bases, foreign_references
from pipeline.fhir.rows.judging import Rule, judged, with_extra_columns
from pipeline.fhir.rows.malformed import Malformed, decode, named, refuse
from pipeline.fhir.source import Answer, Expectation, Request, Resource, Window
from pipeline.run.account import Account
from pipeline.run.context import RunContext
from pipeline.study.events import Event
from pipeline.tables.computed import AssetResult
from pipeline.tables.database import Database, literal, quoted
from pipeline.tables.events import Fault

MAX_LINKS = 100
"""The longest chain of merged Patients, of parent Encounters with no subject, or of Medications that is followed."""


class Reader:
    """Its rows have a `patient_key`, as the resource names its patient, and a `patient_id`.

    They are of the patients whom `ask_about` was last given. Until then they are everyone's, with the key as the id.
    """

    def __init__(
        self, context: RunContext, db: Database, asset: str, may_hold_left_out: bool = False
    ) -> None:
        self.context, self.db, self.study = context, db, context.study
        self.account = Account(context.study, asset)
        self.bases = {*map(same_base, context.study.mapping.own_bases)}
        """The addresses that are known to be this hospital's."""
        self._asset, self._may_hold_left_out, self._numbers = asset, may_hold_left_out, count()
        self._owners: dict[str, str] | None = None
        self._speculative = frozenset[str]()
        self._whole_types: dict[str, tuple[Elements, str]] = {}
        """The answers that hold all that the patients have of a type, and so need not be asked for again."""
        self._behind: dict[str, tuple[str, Elements]] = {}

    def ask_about(self, patients: str) -> None:
        """`patients` is a query of some rows of that table. This makes `owners`, with the patient of each `key`."""
        self.db.table("owners", f"SELECT patient_id, unnest(keys) AS key, used_keys FROM ({patients})")
        self._whole_types.clear()
        rows = self.db.arrow("SELECT key, patient_id FROM owners ORDER BY patient_id, key")
        self._owners = dict(zip(rows["key"].to_pylist(), rows["patient_id"].to_pylist(), strict=True))
        # An identifier's key is its system and its value, with a bar between them.
        speculative = """
            SELECT key FROM owners WHERE contains(key, '|') AND split_part(key, '|', 1) NOT IN (
                SELECT split_part(used, '|', 1) FROM (SELECT unnest(used_keys) AS used FROM owners)
                WHERE contains(used, '|'))"""
        self._speculative = frozenset(self.db.values(speculative))

    @property
    def is_about_everyone(self) -> bool:
        return self._owners is None

    def resources(self, type: str, **criteria: Any) -> list[Resource]:
        """For small reads. Criteria are fields of `Request`."""
        return self._ask(type, criteria).resources

    def occurrences(self, wanted: Sequence[Event], windows: Mapping[str, Window] | None = None) -> str:
        """The name of a new view of these events of one type of resource. `windows` is by patient."""
        kind, codes = KINDS[wanted[0].resource], self.study.codes_to_search(wanted)
        criteria: dict[str, Any] = {"codes": codes} if kind.has_code and codes is not None else {}
        # A patient who lacks a required event is lost, so a server's audit looks there first.
        expected = (event.codes for event in wanted if event.is_declared or event.is_required)
        criteria |= self.of_patients(
            Expectation(codes=tuple(expected) if kind.occurrences and kind.has_code else ())
        )
        if windows and self._owners:
            criteria["windows"] = {key: windows[patient_id] for key, patient_id in self._owners.items()}
        if criteria.keys() & {"codes", "windows"}:
            elements, rows = self._elements(kind.name, criteria)
        else:
            if kind.name not in self._whole_types:
                self._whole_types[kind.name] = self._elements(kind.name, criteria)
            elements, rows = self._whole_types[kind.name]
        if kind.occurrences is None:
            return self._judged(ConditionRule(wanted, self.study), elements, rows)
        return self._judged(EventRule(wanted, self.study, self.referenced), elements, rows)

    def encounters(self, expects: Expectation | None = None, **criteria: Any) -> str:
        """The name of a new view of Encounters. One with no subject has no `patient_id`."""
        if "keys" not in criteria and self._owners is not None:
            criteria = self.of_patients(expects)
        return self._judged(EncounterRule(self.study), *self._elements("Encounter", criteria))

    def count_unused(self, type: str, rows: str) -> None:
        """Of the rows of a view that the study needs."""
        why_unused = f"CASE WHEN fault = {literal(Fault.NOT_UNDERSTOOD)} THEN why_unused END AS why_unused"
        self.account.count_needed(self.db, type, f"SELECT resource_id, patient_id, {why_unused} FROM {rows}")

    def names_found(self, rows: str) -> list[str]:
        """Of the events that a table or view has, other than as resources that were withdrawn."""
        return self.db.values(
            f"SELECT DISTINCT name FROM {rows} WHERE fault IS DISTINCT FROM {literal(Fault.WITHDRAWN)}"
        )

    def refuse_malformed(self, view: str, is_needed: str = "true") -> None:
        """Fails on those of a view's rows that are malformed, and meet this condition."""
        type, elements = self._behind[view]
        problems = self.db.rows(
            f"SELECT DISTINCT resource_id, problem FROM {view} WHERE problem IS NOT NULL AND ({is_needed})"
        )
        origins = elements.origins([row["resource_id"] for row in problems]) if problems else {}
        refuse(
            type, [(id, origins.get(id, "the source"), problem) for id, problem in map(dict.values, problems)]
        )

    def referenced(self, kind: Kind, resources: list[Resource]) -> Referenced:
        """The resources that hold these ones' codes, and those that they refer to in turn."""
        known, asked = dict[tuple[str, str], Any](), set[tuple[str, str]]()
        holders = [holder for _, holder in _decoded(kind, resources)]
        for _ in range(MAX_LINKS):
            wanted = {to for holder in holders for to in kind.refers_to(holder)} if kind.refers_to else set()
            if not (wanted := wanted - asked):
                break
            asked, holders = asked | wanted, []
            for type in sorted({type for type, _ in wanted}):
                keys = frozenset(key for its_type, key in wanted if its_type == type)
                for id, holder in _decoded(KINDS[type], self.resources(type, keys=keys)):
                    known |= {(type, key): holder for key in holder.keys(id)}
                    holders.append(holder)
        return known

    def of_patients(
        self, expects: Expectation | None = None, keys: Collection[str] | None = None
    ) -> dict[str, Any]:
        """The criteria of a request about the patients, or about those of their keys."""
        if self._owners is None:
            return {}
        owners = self._owners if keys is None else {key: self._owners[key] for key in keys}
        return {
            "patients": frozenset(owners),
            "speculative": self._speculative.intersection(owners),
            "expects": replace(expects or Expectation(), owners=owners),
        }

    def result(self, **tables: pd.DataFrame | Path) -> AssetResult:
        return self.account.result(self.context.source.description, tables)

    def _ask(self, type: str, criteria: Mapping[str, Any]) -> Answer:
        stage, elements = f"{self._asset}-{next(self._numbers)}", elements_wanted(self.study, type)
        request = Request(
            stage, type, elements=elements, may_hold_left_out=self._may_hold_left_out, **criteria
        )
        if any(keys is not None and not keys for keys in (request.patients, request.keys, request.linked_to)):
            return Answer(no_elements(request))
        answer = self.context.source.read(request)
        if withheld := unaccepted(answer.withheld, self.study.connection.accept_withheld):
            raise CohortError(
                "The source warns that it withholds resources from this login, so the cohort would lack patients "
                "or results. Ask its operator for access. If what is withheld should be, set accept_withheld = "
                "true under [connection], or to a list of Epic's sub-resources: the report then says so.",
                withheld,
            )
        self.bases |= answer.bases
        self.account.enter(type, answer)
        return answer

    def _elements(self, type: str, criteria: Mapping[str, Any]) -> tuple[Elements, str]:
        """The answer, and the name of a view of it with `patient_id`."""
        view, elements = self.db.new_name(), self._ask(type, criteria).elements
        if self._owners is None:
            self.db.view(view, f"SELECT *, patient_key AS patient_id FROM ({elements.sql})")
        else:
            self.db.view(
                view,
                f"""SELECT e.*, o.patient_id FROM ({elements.sql}) e LEFT JOIN owners o ON o.key = e.patient_key
                WHERE o.key IS NOT NULL OR {"keys" in criteria} AND patient_key IS NULL""",
            )
        return elements, view

    def _judged(self, rule: Rule, elements: Elements, element_rows: str) -> str:
        """A view of the judged rows with their extra columns, but for those that name another server's patient."""
        type, view, rows = rule.kind.name, self.db.new_name(), judged(self.db, element_rows, rule)
        if columns := self.study.columns_of(type):
            extra = with_extra_columns(self.db, element_rows, type, columns)
            selected = (
                f"CASE WHEN {f'name = {literal(column.analyte)}' if column.analyte else 'true'} "
                f"THEN x.{quoted(name)} END AS {quoted(name)}"
                for name, column in columns.items()
            )
            rows = f"SELECT r.*, {', '.join(selected)} FROM ({rows}) r LEFT JOIN ({extra}) x ON x._id = r.resource_id"
        if foreign := self._foreign(type, rows):
            self.db.add(f"{view}_foreign", pd.DataFrame(foreign, columns=["patient_key", "patient_base"]))
            rows = f"FROM ({rows}) ANTI JOIN {view}_foreign USING (patient_key, patient_base)"
        self.db.view(view, rows)
        self._behind[view] = type, elements
        return view

    def _foreign(self, type: str, rows: str) -> list[tuple[str, str]]:
        """Pairs of a patient's key and the address under which it means somebody else."""
        home = literal(sorted(self.bases))

        def bases_in(sql: str) -> Bases:
            """Of the patients whom any of these rows names under another address."""
            base = f"CASE WHEN patient_base NOT IN {home} THEN patient_base END"
            counts = self.db.rows(
                f"""SELECT patient_key, {base} AS base, count(DISTINCT resource_id) AS count FROM ({sql})
                WHERE patient_key IN (SELECT patient_key FROM ({rows}) WHERE {base} IS NOT NULL) GROUP BY ALL"""
            )
            return {(row["patient_key"], row["base"]): row["count"] for row in counts}

        def at_stays(keys: frozenset[str]) -> Bases:
            answer = self._ask("Encounter", {"patients": keys})
            return bases_in(f"SELECT *, id AS resource_id FROM ({answer.elements.sql})")

        if not self.db.value(
            f"SELECT count(*) FROM ({rows}) WHERE patient_base IS NOT NULL AND patient_base NOT IN {home}"
        ):
            return []
        counts = bases_in(rows)
        foreign = foreign_references(type, counts, self.study, bool(self.bases), at_stays)
        if foreign and self.study.mapping.own_bases:
            self.account.notes.append(f"{type}s of other servers' patients were passed over.")
        for key, base in foreign if not self.study.mapping.own_bases else ():
            cause = f"its patient is on {named(base)}, which is not in mapping.own_bases"
            self.account.set_aside[type, cause] += counts[key, base]
            self.account.patients[type, cause].add(key)
        return foreign


def _decoded(kind: Kind, resources: list[Resource]) -> Iterator[tuple[str, Any]]:
    """Of a type that refers to another. A malformed one is left for the rules to refuse, or to count as missing."""
    for resource in resources if kind.refers_to else ():
        with suppress(Malformed):
            yield resource.id, decode(resource, kind.struct)


def require_shallow(depth: int, what: str) -> None:
    if depth > MAX_LINKS:
        raise CohortError(
            f"The source has a chain of over {MAX_LINKS} {what}, the limit. Correct it at the source."
        )
