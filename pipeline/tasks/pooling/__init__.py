"""Combines site summaries and published results, and publishes the pooled figures with their report."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from pipeline.errors import CohortError
from pipeline.metrics.pooling import pooled_metrics
from pipeline.report.page import write_report
from pipeline.report.pooling import page
from pipeline.report.pooling.results import Pool
from pipeline.store.output import Output
from pipeline.store.parquet import write_table
from pipeline.store.runs import publish
from pipeline.study.analysis import Operation
from pipeline.tables.results import METRICS
from pipeline.tables.schema import to_frame
from pipeline.tables.summary import SITES
from pipeline.tasks.pooling.published import read_published
from pipeline.tasks.pooling.summaries import (
    Received,
    files_in,
    read_summary,
    require_poolable,
    site_names,
    site_rows,
    without_total,
)

MAX_SITES = 1000
_NAMES = ["site", "class"]
_INTERNAL = ["internal_auroc", "internal_cases", "internal_controls"]


def pool(paths: Sequence[Path], out: Path) -> Pool:
    """A path that ends in `.json` is a summary, and any other file a table."""
    paths = [file for path in paths for file in files_in(path)]
    _require_few(len(paths))
    received = without_total([read_summary(path) for path in paths if path.suffix.lower() == ".json"])
    require_poolable(received)
    sites = _sites(received, [path for path in paths if path.suffix.lower() != ".json"])
    pooled = Pool([file.summary for file in received], sites, pooled_metrics(sites), site_names(received))
    first = pooled.summaries[0] if received else None
    facts = {
        "source": [str(path) for path in paths],
        "model": first and first.model.model_dump(),
        "definition_sha256": first and first.definition_sha256,
        "synthetic": pooled.is_synthetic,
        "counts": {"sites": sites["site"].nunique()},
    }
    output = Output.claim(out, first.study if first else "published-results", "pool")

    def fill(folder: Path) -> None:
        write_table(folder, SITES, sites)
        write_table(folder, METRICS, pooled.metrics)
        write_report(
            folder, partial(page, pooled), min((summary.min_count for summary in pooled.summaries), default=1)
        )

    with output.locked():
        publish(output, facts, Operation().keep_runs, fill)
    return pooled


def _sites(received: Sequence[Received], tables: Sequence[Path]) -> pd.DataFrame:
    """A published row with no internal result of its own is held against that of the summaries."""
    sites = SITES.frame(site_rows(received))
    internal = sites.groupby("class")[_INTERNAL].first()
    for path in tables:
        rows = read_published(path, sites["class"].unique().tolist())
        rows = rows if _INTERNAL[0] in rows else rows.join(internal, on="class")
        sites = pd.concat([sites, rows], ignore_index=True)
    sites[_NAMES] = sites[_NAMES].replace(r"[\x00-\x1f\x7f-\x9f]+", " ", regex=True)  # they reach a terminal
    again = sites[sites.assign(site=sites["site"].str.casefold()).duplicated(_NAMES, keep=False)]
    if len(again):
        files = " and ".join(again["file"].unique())
        raise CohortError(f"{again['site'].iloc[0]} is given twice, in {files}. Keep it in one place.")
    _require_few(sites["site"].nunique())
    if sites["auroc"].isna().all():
        reasons = "; ".join(sites["no_auroc_because"].dropna().unique())
        raise CohortError(f"No summary has an AUROC to pool ({reasons}). Add sites that have one.")
    return to_frame(SITES.conform(sites))


def _require_few(sites: int) -> None:
    if sites > MAX_SITES:
        raise CohortError(
            f"There are {sites:,} sites, and the limit is {MAX_SITES:,}. Is a row a patient, not a site?"
        )
