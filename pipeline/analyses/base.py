"""What an analysis is: its tables, its computation and its part of the report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import tomlkit

from pipeline.analyses.samples import Row, Samples
from pipeline.report.blocks import Block, Finding, Section, Tone
from pipeline.report.disclosure import INTERNAL, Disclosure
from pipeline.report.phrases import notices
from pipeline.report.wording import COARSE, HIDDEN, NONE, as_threshold, estimate, listed, percent, quoted
from pipeline.study.base import Study
from pipeline.study.in_words import capitalised, samples_noun
from pipeline.tables.cohort import ATTRITION
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult, CheckSpec
from pipeline.tables.results import ALL, METRICS, WITHHELD, Figure
from pipeline.tables.schema import Table, records

Digest = Callable[[Tables], Iterable[Row]]
"""Gives rows of totals, and never a row of one patient. `Disclosure.release` says what their values may be."""
_MOST_LISTED = 5


class Figures(dict[tuple[str, str], Figure]):
    """By class and metric. One that was not computed is an empty figure."""

    def __missing__(self, key: tuple[str, str]) -> Figure:
        return Figure()


class FiguresByKey(dict[tuple[Any, ...], Figures]):
    """The figures of everyone, by the values of the keys that a table has beyond group, class and metric."""

    def __init__(self, table: Table, rows: Iterable[Row]) -> None:
        for row in (row for row in rows if row["group"] == ALL):
            keys = tuple(row[name] for name in table.key[len(METRICS.key) :])
            self.setdefault(keys, Figures())[row["class"], row["metric"]] = row["figure"]

    def __missing__(self, key: tuple[Any, ...]) -> Figures:
        return Figures()


def stored_rows(table: Table, tables: Tables) -> list[Row]:
    """Empty for a table that the run does not have."""
    return records(tables[table.name]) if table.name in tables else []


def figure_rows(table: Table, tables: Tables) -> list[Row]:
    """The digest of a table of figures: the keys of each row, and its `figure`."""
    rows = stored_rows(table, tables)
    return [{key: row[key] for key in table.key} | {"figure": Figure.of(row)} for row in rows]


def stored_figures(table: Table, tables: Tables) -> FiguresByKey:
    return FiguresByKey(table, figure_rows(table, tables))


def advice_file(
    samples: Samples, name: str, heading: Sequence[str], **model: object
) -> Callable[[Path], Any]:
    """Writes these settings of the model as a site file takes them, under the notices and the heading."""
    lines = *notices(samples.study, samples.origin.is_synthetic), *heading
    text = "".join(f"# {line}\n" for line in lines) + tomlkit.dumps({"model": model})
    return lambda folder: (folder / name).write_text(text, encoding="utf-8")


class Results:
    """All that one copy of a report may know of a run: digests of its tables that have passed the boundary."""

    def __init__(
        self, study: Study, rows: Callable[[str], list[Row]], disclosure: Disclosure, verdicts: dict[str, str]
    ) -> None:
        self.study, self.disclosure, self.count = study, disclosure, disclosure.written
        self.verdicts = verdicts
        """They are reached on the exact figures, so that both copies of a report agree."""
        self.task, self._rows = study.task, rows
        self.outcomes = self.task.names
        self.has_several = len(self.outcomes) > 1
        self._released: dict[str, list[Row]] = {}

    @classmethod
    def exact(
        cls, study: Study, tables: Tables, analyses: Sequence["Analysis"], more: Mapping[str, Digest] = {}
    ) -> "Results":
        digests: dict[str, Digest] = {
            table.name: partial(figure_rows, table)
            for analysis in analyses
            for table in analysis.tables
            if "metric" in table.key
        }
        for given in (more, *(analysis.digests for analysis in analyses)):
            digests |= given

        @cache
        def rows(name: str) -> list[Row]:
            return list(digests[name](tables)) if name in digests else []

        results = cls(study, rows, INTERNAL, {})
        for analysis in analyses:  # one may read, and overrule, the verdicts of those before it
            results.verdicts |= dict(analysis.verdicts(results))
        return results

    def shared(self) -> "Results":
        return Results(self.study, self._rows, Disclosure(self.study.analysis.min_count), self.verdicts)

    def rows(self, digest: Table | str) -> list[Row]:
        """Empty for one that the run does not have."""
        name = digest if isinstance(digest, str) else digest.name
        if name not in self._released:
            self._released[name] = self.disclosure.release(self._rows(name))
        return self._released[name]

    def figures(self, table: Table) -> FiguresByKey:
        return FiguresByKey(table, self.rows(table))

    @cached_property
    def main(self) -> Figures:
        """The figures of `metrics`."""
        return self.figures(METRICS)[()]

    def risk(self, name: str) -> Figure:
        """The share of the samples with an outcome."""
        return self.main[name, "observed"]

    def risk_is_firm(self, name: str) -> bool:
        """False where it hangs on how patients are followed. Then nothing is concluded from the level of the risk."""
        return f"risk of {name} hangs on" not in self.verdicts

    @property
    def has_figures(self) -> bool:
        """False where the main analysis has no patients, or too few for this copy to count them."""
        return bool(self.risk(self.outcomes[0]).n)

    @property
    def is_censored(self) -> bool:
        """Whether some follow-up ended early, so that the figures are weighted."""
        return self.has_figures and not self.risk(self.outcomes[0]).is_share

    @property
    def judged(self) -> list[str]:
        """The outcomes that have enough patients for a verdict."""
        return [name for name in self.outcomes if self.verdicts.get(name, "few") != "few"]

    # How the report speaks of the outcomes. Each of several goes by its name, and a single one needs none.

    def title(self, name: str) -> str:
        """Of an input or a column, with its unit."""
        return self.study.measurements.get(name) or self.study.title_of(name)

    def titles(self, names: Iterable[str], last: str = "and") -> str:
        return listed([quoted(self.study.title_of(name)) for name in names], last)

    def named(self, name: str) -> str:
        """As in "patients with AML", or "patients with the outcome"."""
        return self.task.outcomes[self.outcomes.index(name)].words

    def naming(self, lead: str, names: Sequence[str], last: str = "and") -> str:
        """The end of a phrase, as in " for ALL and AML". It is empty for a single outcome."""
        return lead + listed(names, last) if self.has_several else ""

    def about(self, name: str, sentence: str) -> str:
        """A headline, as in "AML: the model holds.", or "The model holds."."""
        return f"{self.study.title_of(name)}: {sentence}" if self.has_several else capitalised(sentence)

    def finding(self, name: str, headline: str, text: str = "", tone: Tone = "plain") -> Finding:
        return Finding(self.about(name, headline), text, tone)

    # Whom it counts.

    @property
    def is_run(self) -> bool:
        """False for a table, which has no candidates and no criteria."""
        return bool(self.rows(ATTRITION))

    @cached_property
    def patients(self) -> Figure:
        """Its `n` are the patients of the main analysis, from the first row of Table 1."""
        return next((row["figure"] for row in self.rows("table_one")), Figure())

    @cached_property
    def unit(self) -> str:
        """What the report calls the samples."""
        if self.is_run:
            return "patients" if self.study.cohort.is_once else samples_noun(self.study.cohort)
        # A table can repeat a patient, whatever the study is.
        return "patients" if self.risk(self.outcomes[0]).exact.n <= self.patients.exact.n else "predictions"

    def score(self, value: float | None) -> str:
        """A threshold of the main model."""
        return as_threshold(value, self.study.score_is_risk)

    @cached_property
    def diagnoses(self) -> dict[str, Figure]:
        """The share who were scored, of each diagnosis that the study or its patients have."""
        declared = (*self.outcomes, *self.study.labels("target"), *self.study.differentials)
        return {
            name: figure
            for (_, metric), figure in self.main.items()
            if (name := metric.removeprefix("scored_in_")) != metric and (figure.n or name in declared)
        }

    @property
    def targets(self) -> list[str]:
        return [name for name in self.diagnoses if name not in self.study.differentials]

    @property
    def differentials(self) -> list[str]:
        """None unless some scored patients have one."""
        return self.study.differentials if self.main[ALL, "differential"].count else []

    @property
    def patients_in_words(self) -> str:
        """Those of the main analysis, as in "545 scored patients with ALL, AML or APL"."""
        size = self.count(self.patients.n)
        if not self.study.has_model:
            return f"{size} patients of the cohort"
        if not self.differentials:
            return f"{size} scored patients"
        targets = listed(self.targets, "or") if len(self.targets) <= _MOST_LISTED else "a target diagnosis"
        return f"{size} scored patients with {targets}"

    @property
    def denominator(self) -> str:
        """The samples of the main analysis."""
        patients = f"the {self.patients_in_words}"
        return patients if self.unit == "patients" else f"the {self.unit} of {patients}"

    @property
    def all_scored(self) -> str:
        """The samples that would be scored in use."""
        if not self.differentials:
            return self.denominator
        size = self.count(self.main[ALL, "scored"].count)
        return f"all {size} scored {self.unit}, with the differential diagnoses"

    def cell(self, share: Figure) -> str:
        """`12 (30%)`, as one part of a whole. A rough percentage is left out, since the parts would not add up."""
        is_fine = share.count and share.is_plain and share.reason != COARSE
        return self.count(share.count) + (f" ({estimate(share, percent)})" if is_fine else "")

    def out_of(self, share: Figure, noun: str = "") -> str:
        """`38 of 111 stays (34%)`, or only the mark of a share that cannot be given."""
        if (percentage := estimate(share, percent)) in (NONE, HIDDEN):
            return percentage
        return f"{self.part(share)} of {self.count(share.n)} {noun}".strip() + f" ({percentage})"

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

    def place(self, row: Row) -> float:
        """For sorting values. Numbered ones go by their number, since the alphabet would hint at the names."""
        return int(row["level"].split()[-1]) if row["is_private"] and not self.disclosure.internal else 0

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
    judges: bool = True
    """It is given only the samples from before the model went live."""
    checks: Mapping[str, CheckSpec] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, rows: Callable[[Samples], Iterable[Row]], **more: Any) -> "Analysis":
        """The usual analysis, which writes one table of these rows."""

        def compute(samples: Samples) -> AssetResult:
            return AssetResult({table.name: table.frame(samples.by_patient(rows(samples)))})

        return cls.writing([table], compute, **more)

    @classmethod
    def writing(
        cls, tables: list[Table], compute: Callable[[Samples], AssetResult], **more: Any
    ) -> "Analysis":
        """One that is named after the first of its tables."""
        return cls(tables[0].name, tables[0].description, tuple(tables), compute, **more)
