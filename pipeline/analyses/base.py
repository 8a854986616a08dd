"""What an analysis is: its tables, its computation and its part of the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeVar

from pipeline.analyses.samples import Row, Samples
from pipeline.report.blocks import Block, Section
from pipeline.report.disclosure import INTERNAL, Disclosure
from pipeline.report.wording import HIDDEN
from pipeline.study.base import Study
from pipeline.tables.cohort import ATTRITION
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, CheckSpec
from pipeline.tables.results import METRICS, WITHHELD, Figure
from pipeline.tables.schema import Table, records

View = TypeVar("View")
Digest = Callable[[Tables], Iterable[Row]]
"""Gives rows of totals, and never a row of one patient. `Disclosure.release` says what their values may be."""


def stored_rows(table: Table, tables: Tables) -> list[Row]:
    """Empty for a table that the run does not have."""
    return records(tables[table.name]) if table.name in tables else []


def figure_rows(table: Table, tables: Tables) -> list[Row]:
    """The digest of a table of figures: the keys of each row, and its `figure`."""
    rows = stored_rows(table, tables)
    return [{key: row[key] for key in table.key} | {"figure": Figure.of(row)} for row in rows]


class Results:
    """All that one copy of a report may know of a run: digests of its tables that have passed the boundary."""

    def __init__(
        self,
        study: Study,
        rows: Callable[[str], list[Row]],
        disclosure: Disclosure,
        verdicts: Mapping[str, str],
    ) -> None:
        self.study, self.disclosure, self.count = study, disclosure, disclosure.written
        self.verdicts = verdicts
        """They are reached on the exact figures, so that both copies of a report agree."""
        self._rows = rows
        self._released: dict[str, list[Row]] = {}
        self._once: dict[Any, Any] = {}

    @classmethod
    def exact(
        cls,
        study: Study,
        tables: Tables,
        analyses: Sequence["Analysis"],
        more: Mapping[str, Digest] | None = None,
    ) -> "Results":
        digests: dict[str, Digest] = {
            table.name: partial(figure_rows, table)
            for each in analyses
            for table in each.tables
            if "metric" in table.key
        }
        for own in (more or {}, *(each.digests for each in analyses)):
            digests |= own

        @cache
        def rows(name: str) -> list[Row]:
            return list(digests[name](tables)) if name in digests else []

        verdicts: dict[str, str] = {}
        results = cls(study, rows, INTERNAL, verdicts)
        verdicts |= (pair for each in analyses for pair in each.verdicts(results))
        return results

    def shared(self) -> "Results":
        return Results(self.study, self._rows, Disclosure(self.study.analysis.min_count), self.verdicts)

    def rows(self, digest: Table | str) -> list[Row]:
        """Empty for one that the run does not have."""
        name = digest if isinstance(digest, str) else digest.name
        if name not in self._released:
            self._released[name] = self.disclosure.release(self._rows(name))
        return self._released[name]

    def once(self, build: Callable[["Results"], View]) -> View:
        """What several sections share, or what is dear to build."""
        if build not in self._once:
            self._once[build] = build(self)
        found: View = self._once[build]
        return found

    @property
    def outcome(self) -> str:
        return self.study.outcome.words

    @property
    def unit(self) -> str:
        """What the report calls the samples."""
        study = self.study
        if not self.rows(ATTRITION):  # a table can repeat a patient, whatever the study is
            sizes = (row for row in self.rows(METRICS) if row["metric"] in ("observed", "prevalence"))
            rows, patients = (
                next((row["figure"].n for row in own), None) for own in (sizes, self.rows("table_one"))
            )
            return "patients" if rows and rows == patients else "predictions" if study.target else "rows"
        if study.cohort.is_once:
            return "patients"
        return "predictions" if study.is_scored else "moments"

    def part(self, figure: Figure) -> str:
        """A figure's count, to stand before "of" and its n."""
        if figure.count and figure.reason == WITHHELD:
            return HIDDEN
        is_nearly_all = self.disclosure.rounds and figure.count and not figure.rest
        return f"all but {self.count(0)}" if is_nearly_all else self.count(figure.count)

    @property
    def counts_patients(self) -> bool:
        """Whether a table that overlaps with others must count patients in place of samples.

        The samples that two such tables differ by could all be one patient's.
        """
        return self.disclosure.rounds and self.unit != "patients"

    def level(self, row: Row) -> str:
        """A row's value of a column. One that is numbered has the column's name in it, which is written as words."""
        is_numbered = row["is_private"] and not self.disclosure.internal
        return str(row["level"]).replace("_", " ") if is_numbered else str(row["level"])

    def is_judged(self, figure: Figure) -> bool:
        return figure.exact.fewest >= self.study.analysis.min_cases and self.is_shareable(figure)

    def is_shareable(self, figure: Figure) -> bool:
        """Whether it rests on enough patients for a conclusion that both copies can state."""
        return figure.exact.fewest >= self.study.analysis.min_count


def _nothing(results: Results) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Analysis:
    name: str
    """Of its asset."""
    description: str
    tables: tuple[Table, ...]
    compute: Callable[[Samples], AssetResult]
    sections: Callable[[Results], Iterable[Section]] = _nothing
    answer: Callable[[Results], Iterable[Block]] = _nothing
    """What it adds to the top of the report."""
    closing: Callable[[Results], Iterable[Block]] = _nothing
    """What it prints at the end of a command."""
    verdicts: Callable[[Results], Iterable[tuple[str, str]]] = _nothing
    """Its conclusions, each a key and a word. They are kept in the manifest."""
    digests: Mapping[str, Digest] = field(default_factory=dict)
    """By name, what the report reads. A table of figures needs none, and no other table reaches the report."""
    methods: Mapping[str, str] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    """Tables other than the samples and their predictions, which it is given as far as the run has them."""
    reads_samples: bool = True
    checks: Mapping[str, CheckSpec] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, rows: Callable[[Samples], Iterable[Row]], **more: Any) -> "Analysis":
        """The usual analysis, which writes one table and is named after it."""

        def compute(samples: Samples) -> AssetResult:
            return AssetResult({table.name: table.frame(samples.by_patient(rows(samples)))})

        return cls(table.name, table.description, (table,), compute, **more)
