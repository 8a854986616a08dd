"""The figures of a study with classes, as the report reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.analyses.base import Results
from pipeline.analyses.participants import table_one
from pipeline.report.wording import estimate, listed, percent
from pipeline.tables.results import ALL, METRICS, Figure
from pipeline.tables.schema import Table

_MOST_LISTED = 5


@dataclass(frozen=True)
class View:
    """The figures of one analysis, by class and metric."""

    figures: Mapping[tuple[str, str], Figure]

    def __getitem__(self, name: tuple[str, str]) -> Figure:
        return self.figures.get(name, Figure())


class ClassResults:
    def __init__(self, results: Results) -> None:
        study = self.study = results.study
        self.base, self.rows, self.count = results, results.rows, results.count
        self.disclosure, self.is_judged = results.disclosure, results.is_judged
        self.classes, self.settings = study.model.classes, study.analysis
        self._views: dict[str, dict[tuple[Any, ...], View]] = {}
        self.main = self.views(METRICS)[()]
        declared = (*self.classes, *study.labels("target"), *study.differentials)
        self.coverage = {
            name: figure
            for (_, metric), figure in self.main.figures.items()
            if (name := metric.removeprefix("scored_in_")) != metric and (figure.n or name in declared)
        }
        """By diagnosis, the share who were scored."""
        self.targets = [name for name in self.coverage if name not in study.differentials]
        self.differentials = study.differentials if self.main[ALL, "differential"].count else []
        self.total = self.main[self.classes[0], "prevalence"].n
        self.target_words = (
            listed(self.targets, "or") if len(self.targets) <= _MOST_LISTED else "a target diagnosis"
        )
        people = table_one.patients(results) if results.rows(table_one.TABLE) else self.total
        unit = "rows" if people < self.total else "patients"  # a table can repeat a patient
        self.whom = f"the {self.count(self.total)} scored {unit}"
        """Those of the main analysis."""
        self.everyone = self.whom
        """All who would be scored in use."""
        if self.differentials:
            self.whom += f" with {self.target_words}"
            scored = self.count(self.main[ALL, "scored"].count)
            self.everyone = f"all {scored} scored {unit}, with the differential diagnoses"

    @property
    def judged(self) -> list[str]:
        """The classes that have enough patients for a verdict."""
        return [name for name in self.classes if self.base.verdicts[name] != "few"]

    def views(self, table: Table) -> dict[tuple[Any, ...], View]:
        """By the values of the table's further keys. Of `metrics`, those of everyone."""
        if table.name not in self._views:
            found: dict[tuple[Any, ...], dict[tuple[str, str], Figure]] = {}
            for row in (row for row in self.rows(table) if row["group"] == ALL):
                keys = tuple(row[name] for name in table.key[len(METRICS.key) :])
                found.setdefault(keys, {})[row["class"], row["metric"]] = row["figure"]
            self._views[table.name] = {keys: View(figures) for keys, figures in found.items()}
        return self._views[table.name]

    def cell(self, share: Figure) -> str:
        """`12 (30%)`."""
        is_known = share.count and (share.estimate is not None or share.at_least is not None)
        return self.count(share.count) + f" ({estimate(share, percent)})" * bool(is_known)
