"""Which sites were pooled, and what each gave."""

from collections.abc import Iterator
from typing import Any

from pipeline.report.blocks import Block, Finding, ReportTable
from pipeline.report.disclosure import Disclosure
from pipeline.report.pooling.figures import CLASS
from pipeline.report.pooling.results import Pool, label, sites_count
from pipeline.report.wording import HIDDEN, NONE, interval, listed
from pipeline.tables.schema import records
from pipeline.tables.summary import CALIBRATION, UNNAMED

_UNITS = {"samples": "predictions", "steps": "predictions", "episodes": "stays"}
_SOURCES = {"summary": "Its own summary", "published": "A table of results"}


def blocks(pool: Pool, disclosure: Disclosure) -> list[Block]:
    return [_finding(pool), _origins(pool), _figures(pool, disclosure), *_mappings(pool)]


def dates(pool: Pool) -> str:
    """When the sites' data end."""
    ends = list({row["site"]: row["data_end"] for row in records(pool.sites)}.values())
    if not (known := [end for end in ends if end]):
        return "No site says when its data end."
    first, last = f"{min(known):%B %Y}", f"{max(known):%B %Y}"
    when = f"in {last}" if first == last else f"between {first} and {last}"
    unknown = len(ends) - len(known)
    return f"The sites' data end {when}" + (
        f"; for {sites_count(unknown)} that is not known." if unknown else "."
    )


def _finding(pool: Pool) -> Finding:
    names, words = list(pool.sites["site"].unique()), []
    headline = f"The figures come from {sites_count(len(names))}"
    if pool.training:
        headline += f", and the model was trained on patients of {len(pool.training)} of them"
        words.append(
            f"For an answer that rests on new patients alone, pool again without {listed(pool.training)}."
        )
    else:
        words.append("No site says that the model was trained on its patients.")
    if any(name.startswith(UNNAMED) for name in names):
        words.append('To name a site, rename its file, or have it set site = "..." in its study file.')
    return Finding(f"{headline}.", " ".join(words), "unsure" if pool.training else "plain")


def _origins(pool: Pool) -> ReportTable:
    read = {name: summary.as_of for name, summary in zip(pool.names, pool.summaries, strict=True)}
    rows = {
        row["site"]: [
            pool.marked(row["site"]),
            _SOURCES[row["source"]],
            *(f"{day:%B %Y}" if day else NONE for day in (row["data_end"], read.get(row["site"]))),
        ]
        for row in records(pool.sites)
    }
    header = ["Site", "From", "Its data end", "They were read"]
    return ReportTable(
        "site_dates", "Where the figures come from", header, list(rows.values()), labels=4, denominator=None
    )


def _figures(pool: Pool, disclosure: Disclosure) -> ReportTable:
    metrics, rows = ["auroc", *(metric for metric in CALIBRATION if pool.sites[metric].notna().any())], []
    for site in records(pool.sites):
        counts = (_count(site, key, disclosure) for key in ("cases", "controls"))
        figures = (interval(pool.figure(site["class"], metric, site["site"])) for metric in metrics)
        rows.append([pool.marked(site["site"]), label(site["class"]), *counts, *figures])
    titles = ("AUROC" if metric == "auroc" else label(metric) for metric in metrics)
    header = ["Site", CLASS, "With it", "Without it", *titles]
    note = (
        "Some sites rounded their counts."
        if any(summary.counts == "rounded" for summary in pool.summaries)
        else ""
    )
    units = list(dict.fromkeys(_UNITS.get(unit, unit) for unit in pool.sites["unit"]))
    denominator = f"the {listed(units, 'or')} on which each site judged the model"
    return ReportTable("sites", "Each site's own figures", header, rows, note, 2, denominator=denominator)


def _count(site: dict[str, Any], key: str, disclosure: Disclosure) -> str:
    """Those of a summary pass the boundary again, since format 1 has exact ones. Published ones are public."""
    if site[key] is None:
        return f"≤{site['min_count'] + 2:.0f}" if site["cases"] or site["controls"] else HIDDEN
    return disclosure.rounded(site[key]) if site["source"] == "summary" else f"{site[key]:,.0f}"


def _mappings(pool: Pool) -> Iterator[Block]:
    known = {
        name: mapping.mapping
        for name, mapping in zip(pool.names, pool.summaries, strict=True)
        if mapping.mapping
    }
    rows: list[list[str]] = []
    for key in sorted({key for mapping in known.values() for key in mapping}):
        sites: dict[str, list[str]] = {}
        for name, mapping in known.items():
            sites.setdefault(mapping.get(key, "not set"), []).append(name)
        if len(sites) > 1:
            rows += ([key, value, ", ".join(names)] for value, names in sites.items())
    if rows:
        note = "The sites share one definition, but these settings can make their cohorts differ."
        title = "Where sites find stays or diagnoses differently"
        yield ReportTable(
            "mappings", title, ["Setting", "Value", "Sites"], rows, note, labels=3, denominator=None
        )
    elif len(known) > 1:
        yield "The sites that say how they find stays and diagnoses all do so in the same way."
    if known and len(known) < len(pool.summaries):
        yield "Summaries of a table, and those of format 1, do not say how stays and diagnoses were found."
