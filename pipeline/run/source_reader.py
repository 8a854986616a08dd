"""Puts one asset's requests to the source, sets aside what is not this hospital's, and keeps the account."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from pipeline.errors import CohortError
from pipeline.fhir.elements import no_elements
from pipeline.fhir.extras import elements_read
from pipeline.fhir.references import same_base
from pipeline.fhir.resources import KINDS
from pipeline.fhir.resources.elements import elements_of
from pipeline.fhir.resources.encounter import Described
from pipeline.fhir.rows.batches import Builder
from pipeline.fhir.rows.doubts import named
from pipeline.fhir.rows.foreign import foreign_resources
from pipeline.fhir.rows.malformed import Refusals, Remains
from pipeline.fhir.source import (
    Answer,
    Request,
    Resource,
    ResourceType,
)
from pipeline.run.account import Account
from pipeline.run.context import RunContext
from pipeline.store.parquet import Stored
from pipeline.tables.computed import AssetResult
from pipeline.tables.schema import Table, to_frame

_AT_ONCE = 20_000


class Read(NamedTuple):
    """Some resources, and how they become the rows of a table."""

    kind: ResourceType
    table: Table
    builder: Callable[[], Builder]
    criteria: dict[str, Any]
    """Fields of `Request`."""


class SourceReader:
    """The reads of one asset."""

    def __init__(self, context: RunContext, asset: str) -> None:
        self.context, self._source, self._asset = context, context.source, asset
        self.study = study = context.study
        self.account, self._numbers = Account(study, asset), count()
        self._bases = {*map(same_base, study.mapping.own_bases)}

    def read(self, kind: ResourceType, **criteria: Any) -> list[Resource]:
        """Criteria are fields of `Request`. What names another server's patient is set aside."""
        answer = self._ask(kind, **criteria)
        origins = answer.elements.origins([each.id for each in answer.resources])
        resources = [each._replace(origin=origins[each.id]) for each in answer.resources]
        return self._ours(kind, resources, lambda keys: [])

    def table(self, read: Read) -> pd.DataFrame:
        """The rows, in no order."""
        parts = list[pa.Table]()
        self.stream(read, parts.append)
        return to_frame(pa.concat_tables(parts))

    def stream(self, read: Read, receive: Callable[[pa.Table], None]) -> None:
        """Hands the rows over as they are made, at least once, so that a large answer is never held as resources."""
        kind, table, builder, criteria = read
        receive(table.schema.empty_table())
        resources, rows, refusals = self.read(kind, **criteria), builder(), Refusals(kind)
        for start in range(0, len(resources), _AT_ONCE):
            receive(table.of_rows(rows.rows(resources[start : start + _AT_ONCE], refusals)))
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
        if not self.study.mapping.own_bases:
            for resource in (each for each in resources if each.id in foreign):
                cause = f"its patient is on {named(foreign[resource.id])}, which is not in mapping.own_bases"
                self.account.set_aside[kind, cause] += 1
                self.account.patients[kind, cause].add(str(Remains(resource).subject))
        elif foreign:
            self.account.notes.append(f"{kind}s of other servers' patients were passed over.")
        return [each for each in resources if each.id not in foreign] if foreign else resources

    def _request(self, kind: ResourceType, criteria: Mapping[str, Any]) -> Request:
        struct = Described if kind == "Encounter" and self.study.encounter_selectors else KINDS[kind].struct
        extra = elements_read(self.study.columns_of(kind).values())
        elements = None if extra is None else tuple(sorted({*elements_of(struct), *extra}))
        stage, is_first = f"{self._asset}-{next(self._numbers)}", self._asset == self.study.cohort.first_asset
        may_hold_left_out = is_first and self.study.mapping.patients.leave_out is not None
        return Request(stage, kind, elements=elements, may_hold_left_out=may_hold_left_out, **criteria)

    def _ask(self, kind: ResourceType, **criteria: Any) -> Answer:
        request = self._request(kind, criteria)
        if any(each is not None and not each for each in (request.patients, request.keys, request.linked_to)):
            return Answer(no_elements(request))
        answer = self._source.read(request)
        if answer.withheld and not self.study.connection.accept_withheld:
            raise CohortError(
                "The source warns that it withholds resources from this login, so the cohort would lack patients "
                "or results. Ask its operator for access. If what is withheld should be, set accept_withheld = "
                "true under [connection]: the report then says so.",
                answer.withheld,
            )
        self._bases |= answer.bases
        self.account.enter(kind, replace(answer))
        return answer

    def result(self, **tables: pd.DataFrame | Path) -> AssetResult:
        return self.account.result(self._source.description, Stored(tables))
