"""Resources become rows a batch at a time."""

from collections.abc import Iterable
from typing import Any, Protocol

from pipeline.fhir.rows.malformed import Refusals
from pipeline.fhir.source import Resource

Row = dict[str, Any]


class Builder(Protocol):
    def rows(self, resources: list[Resource], refusals: Refusals) -> Iterable[Row]:
        """A resource's rows must not depend on the others in its batch."""
