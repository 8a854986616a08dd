"""Resources become rows a batch at a time, in whichever process has read them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from pipeline.fhir.rows.foreign import named_abroad
from pipeline.fhir.rows.malformed import Refusals
from pipeline.fhir.source import Resource
from pipeline.tables.schema import Table

Row = dict[str, Any]


class Builder(Protocol):
    def rows(self, resources: list[Resource], refusals: Refusals) -> Iterable[Row]:
        """A resource's rows must not depend on the others in its batch."""


class Batch(NamedTuple):
    rows: pa.Table
    refusals: Refusals
    abroad: list[Resource]
    """They have no rows yet, because only the whole answer shows whether their patient is this hospital's."""


@dataclass
class Batches:
    """It pickles for as long as it has not been used."""

    type: str
    table: Table
    new_builder: Callable[[], Builder]
    home: Collection[str]
    """The addresses that are known to be this hospital's."""

    @cached_property
    def _builder(self) -> Builder:
        return self.new_builder()

    def at_home(self, resources: list[Resource]) -> Batch:
        abroad = named_abroad(resources, self.home)
        batch = self.of([each for each in resources if each.id not in abroad] if abroad else resources)
        return batch._replace(abroad=[each for each in resources if each.id in abroad])

    def of(self, resources: list[Resource]) -> Batch:
        refusals = Refusals(self.type)
        return Batch(self.table.of_rows(self._builder.rows(resources, refusals)), refusals, [])
