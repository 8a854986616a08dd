"""Reads site summaries and published results, refuses what does not belong in one pool, and publishes the pool."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, ValidationError

from pipeline.errors import CohortError
from pipeline.metrics.pooling import pooled_metrics
from pipeline.report.page import write_report
from pipeline.report.pooling import page
from pipeline.report.pooling.answer import Pool
from pipeline.store.output import Output
from pipeline.store.parquet import write_table
from pipeline.store.runs import publish
from pipeline.study.analysis import Operation
from pipeline.tables.results import ALL, METRICS
from pipeline.tables.schema import to_frame
from pipeline.tables.spreadsheet import Sheet, read_sheet
from pipeline.tables.summary import CALIBRATION, FORMAT, LOG_RATIO, POOLED, SITES, UNNAMED, VERSION, Summary

MAX_SITES = 1000
_NAMES = ["site", "class"]
_INTERNAL = ["internal_auroc", "internal_cases", "internal_controls"]
MAX_BYTES = 1_000_000
_MOST_NAMED = 8
_SITE = ("site", "hospital", "centre", "center", "study", "cohort", "group", "name")
_AUROC = ("auroc", "auc")
_SUMS = (POOLED, "all", "total", "totals", "sum", "overall", "mean", "average")
_ONLY_CLASS, _TRAINING = "outcome", "includes_training"
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


class Received(NamedTuple):
    path: Path
    summary: Summary


def pool(paths: Sequence[Path], out: Path) -> Pool:
    """A path that ends in `.json` is a summary, and any other file a table."""
    paths = [file for path in paths for file in files_in(path)]
    _require_few(len(paths))
    received = without_total([read_summary(path) for path in paths if path.suffix.lower() == ".json"])
    require_poolable(received)
    named = dict(zip(site_names(received), received, strict=True))
    sites = _sites(named, [path for path in paths if path.suffix.lower() != ".json"])
    pooled = Pool({name: file.summary for name, file in named.items()}, sites, pooled_metrics(sites))
    first = received[0].summary if received else None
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
        min_count = min((summary.min_count for _, summary in received), default=1)
        write_report(folder, partial(page, pooled), min_count)

    with output.locked():
        publish(output, facts, Operation().keep_runs, fill)
    return pooled


def _sites(received: Mapping[str, Received], tables: Sequence[Path]) -> pd.DataFrame:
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


class _Heading(BaseModel):
    format: str
    format_version: int


def read_summary(path: Path) -> Received:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CohortError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a site summary. Is it one?")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        heading = _Heading.model_validate_json(text)
        if heading.format == FORMAT and not 1 <= heading.format_version <= VERSION:
            raise CohortError(
                f"{path} is a summary in format {heading.format_version}, and this fhir-cohort pools formats "
                f"1 to {VERSION}. Upgrade fhir-cohort here."
            )
        return Received(path, Summary.model_validate_json(text))
    except OSError as error:
        raise CohortError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise CohortError(
            f"{path} is not a site summary, or a damaged one ({'.'.join(map(str, first['loc'])) or 'the file'}: "
            f"{first['msg']}). Give the files in a run's summaries/ folder."
        ) from None


def files_in(path: Path) -> list[Path]:
    """A folder stands for the summaries in it."""
    files = sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_dir() else [path]
    if not files:
        raise CohortError(f"{path} holds no .json file. Give a run's summaries/ folder, or the files in it.")
    return files


def without_total(received: list[Received]) -> list[Received]:
    """One run's summaries can only mean its groups. Beside another site's, `all` may be the one meant."""
    parts = [file for file in received if file.summary.grouped_by]
    is_one_run = len({(file.summary.origin, file.summary.site) for file in received}) == 1
    return parts if is_one_run and len(received) - 1 == len(parts) > 1 else received


def require_poolable(received: Sequence[Received]) -> None:
    """Fails with every file that is at fault."""
    same = "Leave it out, or have its site run the same"
    known = {
        old: summary.definition_sha256 for _, summary in received for old in summary.format_1_definitions
    }

    def definition(summary: Summary) -> str:
        return known.get(summary.definition_sha256, summary.definition_sha256)

    def kind_of_data(summary: Summary) -> str:
        return "synthetic" if summary.synthetic else "real"

    faults = [
        *_unlike(received, "model", lambda summary: summary.model.sha256, f"{same} model."),
        *_unlike(received, "cohort definition", definition, f"{same} [definition]."),
        *_unlike(received, "kind of data", kind_of_data, "Leave it out."),
        *(fault for pair in combinations(received, 2) if (fault := _overlap(*pair))),
    ]
    if faults:
        more = [f"And {len(faults) - _MOST_NAMED} more."] if len(faults) > _MOST_NAMED else []
        raise CohortError("\n".join(["These summaries cannot be pooled.", *faults[:_MOST_NAMED], *more]))


def _unlike(
    received: Sequence[Received], what: str, read: Callable[[Summary], str], remedy: str
) -> Iterator[str]:
    """The odd ones out are those that differ from the most."""
    values = [read(file.summary) for file in received]
    for usual, _ in Counter(values).most_common(1):
        example = received[values.index(usual)].path
        for file, value in zip(received, values, strict=True):
            if value != usual:
                yield f"- {file.path} is of another {what} ({value[:12]}) than {example} ({usual[:12]}). {remedy}"


def _areas(summary: Summary) -> dict[str, object]:
    """What summaries of the same patients share in any format."""
    later = {LOG_RATIO, "expected_auroc"}
    return {name: figures.model_dump(exclude=later) for name, figures in summary.classes.items()}


def _overlap(one: Received, other: Received) -> str | None:
    first, second = one.summary, other.summary
    named = first.site and second.site
    is_same_site = first.site == second.site if named else first.origin == second.origin
    both = f"- {one.path} and {other.path}"
    if _areas(first) == _areas(second) and any(of_class.auroc for of_class in first.classes.values()):
        return f"{both} hold the same figures, so the same patients would count twice. Leave one out."
    if is_same_site and first.grouped_by != second.grouped_by:
        return (
            f"{both} overlap: they group one site's patients in two ways. Give `all` or its parts, not both."
        )
    if is_same_site and first.group == second.group:
        return (
            f"{both} come from the same site or source. Keep the later one. If they are two hospitals, have each "
            'set its own site = "..." in its study file.'
        )
    return None


def site_rows(received: Mapping[str, Received]) -> Iterator[dict[str, Any]]:
    for name, (path, summary) in received.items():
        site = {
            "site": name,
            "file": str(path),
            "source": "summary",
            "includes_training": summary.includes_training,
            "data_end": summary.data_end,
            "min_count": summary.min_count,
        }
        for label, of_class in summary.classes.items():
            row = site | dict(of_class) | {"class": label}
            for metric in ("auroc", *CALIBRATION, LOG_RATIO):
                if value := getattr(of_class, metric):
                    row |= {metric: value.estimate, f"{metric}_variance": value.variance}
            yield row | {f"internal_{key}": value for key, value in of_class.internal or ()}


def site_names(received: Sequence[Received]) -> list[str]:
    """Names that occur twice are numbered in the order given. The table `sites` says which file each is."""
    names = [_name(*file) for file in received]
    uses, seen = Counter([POOLED, *names]), Counter[str]()
    for at, name in enumerate(names):
        seen[name] += 1
        names[at] = name if uses[name] == 1 else f"{name} ({seen[name]})"
    return names


def _name(path: Path, summary: Summary) -> str:
    if summary.group != ALL:
        return f"{summary.site}: {summary.group}" if summary.site else summary.group
    is_renamed = not re.fullmatch(rf"{ALL}([\W\d_]|copy)*", path.stem, re.IGNORECASE)  # as in `all (2).json`
    return summary.site or (path.stem if is_renamed else UNNAMED)


def read_published(path: Path, classes: Sequence[str]) -> pd.DataFrame:
    """Rows of the sites table. `classes` are those of the summaries that it is pooled with."""
    sheet = read_sheet(path, [*_SITE, *_AUROC, "class", "cases", "controls", _TRAINING])
    if sheet.frame.empty:
        raise CohortError(f"{path} has no rows. Give a row a site, with its auroc, cases and controls.")
    rows = _results(sheet, next(filter(sheet.find, _AUROC), "auroc"), "")
    if sheet.find("internal_auroc"):
        rows = rows.join(_results(sheet, "internal_auroc", "internal_"))
    rows["class"] = _classes(sheet, classes)
    rows[_TRAINING] = _includes_training(sheet) if sheet.find(_TRAINING) else False
    column = next(filter(sheet.find, _SITE), None)
    rows["site"] = sheet.text(column) if column else [f"{path}, line {line}" for line in rows.index]
    if column:
        names = rows["site"].str.casefold()
        sheet.refuse(column, names.isna(), "no name. Fill it in, or remove the row")
        sheet.refuse(column, names.isin(_SUMS), "a total would count its sites twice. Remove the row")
        is_repeated = rows.assign(site=names).duplicated(_NAMES)
        sheet.refuse(column, is_repeated, "the same site and class again. Keep one")
    return rows.assign(file=str(path), source="published", unit="patients", min_count=None, data_end=None)


def _results(sheet: Sheet, area: str, prefix: str) -> pd.DataFrame:
    values = sheet.numbers(area)
    sheet.refuse(area, ~values.between(0, 1), "not an AUROC. Give a number from 0 to 1, not a percentage")
    columns = {f"{prefix}auroc": values}
    for name in (f"{prefix}cases", f"{prefix}controls"):
        columns[name] = counts = sheet.numbers(name)
        is_count = counts.between(1, 1e12) & (counts % 1 == 0)
        sheet.refuse(name, ~is_count, "not a count. Give a whole number from 1")
    return pd.DataFrame(columns)


def _includes_training(sheet: Sheet) -> "pd.Series[bool]":
    answers = sheet.text(_TRAINING).fillna("no").str.casefold().map(_ANSWERS)
    sheet.refuse(_TRAINING, answers.isna(), "neither yes nor no. Write one of them, or leave it empty")
    return answers.astype(bool)


def _classes(sheet: Sheet, known: Sequence[str]) -> "pd.Series[str] | str":
    if len(known) < 2 and not sheet.find("class"):
        return known[0] if known else _ONLY_CLASS
    written = sheet.text("class")
    sheet.refuse("class", written.isna(), "no class. Fill it in")
    spellings = {_plain(name): name for name in (known or written.value_counts().index[::-1])}
    classes = written.map(_plain).map(spellings)
    sheet.refuse("class", classes.isna(), f"not a class of the other files, which are: {', '.join(known)}")
    return classes


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")
