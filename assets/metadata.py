"""What the Dagster UI shows of an asset. People who may not see patients read it, so every count is rounded."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import pandas as pd

from pipeline.analyses.base import figure_rows
from pipeline.report.blocks import Block, ReportTable
from pipeline.report.disclosure import Disclosure, Tally
from pipeline.report.page import markdown
from pipeline.report.phrases import notices
from pipeline.report.wording import decimal, interval, percent
from pipeline.run import comparison, publish, sharing
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.run.execute import Materialised, written_by
from pipeline.store.runs import manifest, require_latest
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.results import ALL, METRICS
from pipeline.tables.schema import Table

Metadata = dict[str, Any]
"""By title. The UI shows plain text at once, and Markdown after a click."""
WITH_FIGURES, EXTRACTION = ("metrics", "report"), "extraction"
"""These assets name the extraction that they were computed from, by which the check `published` goes."""

_LACKING = re.compile(r"(no usable result for|missing:) (.+)")
_PLOTTED = ("auroc", "observed")
_FIGURES: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "auroc": ("AUROC", decimal),
    "observed": ("Observed risk", percent),
    "observed_expected": ("Observed over expected", decimal),
    "brier": ("Brier score", lambda value: decimal(value, 3)),
    "sensitivity": ("Sensitivity", percent),
    "specificity": ("Specificity", percent),
    "ppv": ("Positive predictive value", percent),
}


def of_asset(asset: Asset, assets: Sequence[Asset], done: Materialised, context: RunContext) -> Metadata:
    """Once it is materialised."""
    metadata = _report_path(context.output.root, context.study) if asset.name == "report" else {}
    metadata |= {title: dg.MetadataValue.md(text) for title, text in done.notes.items()}
    if done.kept:
        metadata["source"] = done.kept
    if asset.name == publish.NAME:
        metadata |= of_published_run(require_latest(context.output), context.study)
    if tables := described(asset):
        metadata |= _of_tables(asset, assets, context) | schemas(tables[:1])
    if asset.name in WITH_FIGURES:
        metadata[EXTRACTION] = context.stamp.extraction
    if context.notice:
        metadata["notice"] = context.notice
    return metadata


def described(asset: Asset) -> Sequence[Table]:
    """The one table of the report is bookkeeping, whose size and columns would only hide the answer."""
    return () if asset.name == "report" else asset.tables


def schemas(tables: Sequence[Table]) -> Metadata:
    keys = ("dagster/column_schema", *(f"{table.name}.parquet" for table in tables[1:]))
    return {
        key: dg.TableSchema(
            [dg.TableColumn(column.name, str(column.type), column.description) for column in table.columns]
        )
        for key, table in zip(keys, tables, strict=False)
    }


def _of_tables(asset: Asset, assets: Sequence[Asset], context: RunContext) -> Metadata:
    """A filter's table has every candidate, so its row count is of those that it kept."""
    study, tables = context.study, written_by([asset, *asset.upstream(assets)], context)
    disclosure, by_patient = Disclosure(study.analysis.min_count), _counts_patients(study)
    first, metadata = asset.tables[0].name, Metadata()
    size = Tally(
        tables.row_count(first),
        tables.patient_count(first) if "patient_id" in tables.columns(first) else None,
    )
    if decisions := [table.name for table in asset.tables if "excluded_at" in table.names]:
        kept, removed = _kept_and_removed(decisions[0], asset, tables)
        metadata = _of_filter(kept, removed, disclosure, by_patient)
        size = kept if decisions[0] == first else size
    if asset.reads_source:
        metadata["read"] = _what_was_read(context.stamp.is_full)
    if asset.name == METRICS.name:
        metadata |= _figures(tables, disclosure, notices(study, context.settings.demo))
    if by_patient and size.patients is not None:
        return metadata | {"patients": _count(size.patients, disclosure)}
    rows = _count(0 if disclosure.are_few(size.patients) else size.total, disclosure)
    return metadata | {"dagster/row_count" if isinstance(rows, int) else "rows": rows}


def of_published_run(run: Path, study: Study) -> Metadata:
    facts = manifest(run)
    result = comparison.sentence(facts, Disclosure(study.analysis.min_count))
    if "accepted_by_operator" in facts:
        result = f"The operator accepted this run after it was held back. {result}"
    metadata: Metadata = {"result": result, "run": str(run), **_report_path(run.parents[1], study)}
    if "full_read" in facts:
        metadata["read"] = _what_was_read(facts["full_read"])
    if facts.get("shared", {}).get("carried_forward"):
        metadata["shared files"] = sharing.notice(facts, study)
    if "new_rules" in facts:
        metadata["new rules"] = _new_rules(facts["new_rules"], study)
    return metadata


def _report_path(out: Path, study: Study) -> Metadata:
    """A browser follows no link from a web page to a file, so the UI offers the path to copy."""
    title = "published shared report" if study.analysis.min_count > 1 else "published unrounded report"
    return {title: out.absolute() / "latest" / "report.html"}


def _what_was_read(is_full: bool) -> str:
    if is_full:
        return "Everything was read anew, since a full read was asked for."
    return "What was new or had changed since the last run was read. The check complete says how."


def _counts_patients(study: Study) -> bool:
    """Where a patient can have many candidates, the rows of two assets could differ by one patient's."""
    index = study.cohort.index
    return study.analysis.min_count > 1 and bool(index.repeat or index.take not in ("first", "last"))


def _count(exact: int, disclosure: Disclosure) -> int | str:
    """A number, which the UI plots from run to run, unless only a bound may be shown."""
    rounded = disclosure.count(exact)
    return rounded if rounded or not disclosure.rounds else disclosure.rounded(exact)


def _kept_and_removed(table: str, asset: Asset, tables: Tables) -> tuple[Tally, pd.DataFrame]:
    """By this asset. Its table of decisions also has those whom earlier steps excluded."""
    decisions = tables.select(table, ["patient_id", "excluded_at", "reason"])
    kept, removed = (
        decisions.loc[decisions["excluded_at"].isna(), "patient_id"],
        decisions.dropna(subset="excluded_at"),
    )
    if given := [name for name in asset.needs if name in tables and "excluded_at" in tables.columns(name)]:
        earlier_steps = tables.select(given[0], ["excluded_at"])["excluded_at"].unique()
        removed = removed[~removed["excluded_at"].isin(earlier_steps)]
    return Tally(len(kept), kept.nunique()), removed


def _of_filter(kept: Tally, removed: pd.DataFrame, disclosure: Disclosure, by_patient: bool) -> Metadata:
    if by_patient:
        counts = {
            "patients kept": kept.patients or 0,
            "patients with any removed": removed["patient_id"].nunique(),
        }
    else:
        counts = {"kept": kept.total, "removed": len(removed)}
    metadata: Metadata = {title: _count(count, disclosure) for title, count in counts.items()}
    if reasons := _reasons(removed, disclosure, by_patient):
        metadata["removed because"] = _markdown(reasons)
    return metadata


def _reasons(removed: pd.DataFrame, disclosure: Disclosure, by_patient: bool) -> list[str]:
    """They cover everyone removed. Those that few patients have are pooled, and the order is of the rounded counts."""

    def count(rows: pd.DataFrame) -> int:
        return disclosure.count(rows["patient_id"].nunique() if by_patient else len(rows))

    parts = {reason: _parts_of(reason) for reason in removed["reason"].unique()}
    by_reason = removed.assign(reason=removed["reason"].map(parts)).explode("reason").groupby("reason")
    common = {str(reason): rows for reason, rows in by_reason if count(rows)}
    if not common:
        return []
    ordered = sorted(common, key=lambda reason: -count(common[reason]))
    lines = [f"{reason} ({disclosure.written(count(common[reason]))})" for reason in ordered]
    if len(rest := removed.drop(pd.concat(common.values()).index)):
        lines.append(f"other reasons, each too rare to be shown ({disclosure.written(count(rest))})")
    rounding = "Counts are rounded, and a" if disclosure.rounds else "A"
    return [*lines, f"{rounding} patient can have several reasons."]


def _parts_of(reason: str) -> list[str]:
    """Patients lack values in so many combinations that most of those would be too rare to show."""
    lacking = _LACKING.fullmatch(reason)
    return [f"{lacking[1]} {name}" for name in lacking[2].split(", ")] if lacking else [reason]


def _figures(tables: Tables, disclosure: Disclosure, notices: Sequence[str]) -> Metadata:
    """The main figures of everyone. Those of groups would need the groups' names to be cleared."""
    main = (row for row in figure_rows(METRICS, tables) if row["group"] == ALL and row["metric"] in _FIGURES)
    figures = {(row["metric"], row["class"]): row["figure"] for row in disclosure.release(main)}
    classes, metadata, rows = [*dict.fromkeys(name for _, name in figures)], Metadata(), []
    for metric, (title, form) in _FIGURES.items():
        by_class = {name: figures[metric, name] for name in classes if (metric, name) in figures}
        if by_class:
            rows.append(
                [title, *(interval(by_class[name], form) if name in by_class else "" for name in classes)]
            )
        for name, figure in by_class.items():
            if metric in _PLOTTED and figure.is_plain:
                metadata[title if len(by_class) == 1 else f"{title}, {name}"] = figure.estimate
    return metadata | {"figures": _markdown([*notices, _table(["Figure (95% interval)", *classes], rows)])}


def _new_rules(effects: Mapping[str, Any], study: Study) -> dg.MarkdownMetadataValue:
    """The figures are in the manifest, since one of a few patients is not fit to share."""
    rounded = Disclosure(study.analysis.min_count).rounded
    rows = [
        [step["step"], step["group"], rounded(step["before"] or 0), rounded(step["after"] or 0)]
        for step in effects["flow"]
    ]
    flow: Block = _table(["Asset", "Group", "Remaining before", "Now"], rows)
    if not rows:
        flow = "The flow chart is the same."
    elif _counts_patients(study):
        flow = "The flow chart has changed. Its counts are under new_rules in manifest.json."
    figures = f"Figures that changed: {len(effects['figures'])}. They are under new_rules in manifest.json."
    return _markdown([*effects["causes"], flow, figures])


def _markdown(blocks: Sequence[Block]) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(markdown(blocks))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> ReportTable:
    return ReportTable("", "", header, rows, denominator=None)
