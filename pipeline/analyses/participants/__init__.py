"""Who was studied: when, Table 1, which inputs were missing, and how the excluded patients differ."""

from collections.abc import Iterator
from functools import partial

from pipeline.analyses.base import Analysis, Results
from pipeline.analyses.participants import date_range, described, excluded, missingness, table_one
from pipeline.analyses.participants.people import included
from pipeline.analyses.samples import Samples
from pipeline.report.blocks import Finding, Section
from pipeline.report.wording import sentences
from pipeline.study.base import Study
from pipeline.tables.computed import AssetResult

TITLE = "Who was studied"


def analyses(study: Study) -> Iterator[Analysis]:
    """One asset writes the four tables, so that the samples are read once."""
    yield Analysis(
        "participants",
        "The date range, Table 1, each input's missingness, and the included patients beside the excluded",
        (table_one.TABLE, date_range.TABLE, missingness.TABLE, excluded.TABLE),
        _compute,
        sections=_section,
        digests={
            date_range.TABLE.name: date_range.digest,
            table_one.TABLE.name: partial(described.digest, table_one.TABLE),
            excluded.TABLE.name: partial(described.digest, excluded.TABLE),
        },
        needs=("decisions", "patients", "inputs"),
    )


def _compute(samples: Samples) -> AssetResult:
    people = included(samples)
    found = (
        (table_one.TABLE, table_one.compute(samples, people)),
        (date_range.TABLE, date_range.compute(samples)),
        (missingness.TABLE, missingness.compute(samples)),
        (excluded.TABLE, excluded.compute(samples, people)),
    )
    return AssetResult({table.name: table.frame(rows) for table, rows in found})


def _section(results: Results) -> Iterator[Section]:
    headline, text = table_one.conclusion(results)
    more = date_range.in_words(results) or "", missingness.conclusion(results), excluded.conclusion(results)
    tables = (block for part in (table_one, missingness, excluded) for block in part.blocks(results))
    yield Section(TITLE, [Finding(headline, sentences(text, *more)), *tables])
