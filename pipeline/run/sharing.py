"""When a new shared report and new summaries are released. Two releases that differ by a patient would describe them.

Each run keeps a fingerprint of every patient behind its shared files. Until enough of those differ, the files and
their fingerprints are copied from the run before, and the report says whether it is out of date. Only another
analysis releases new files sooner.
"""

import hashlib
import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.analyses.samples import is_live
from pipeline.cores import in_parallel, pieces
from pipeline.report.blocks import Page
from pipeline.report.page import mark
from pipeline.run import review
from pipeline.run.comparison import RULES_VERSION
from pipeline.run.context import RunContext
from pipeline.store import runs
from pipeline.store.parquet import read_table
from pipeline.study.base import Study, digest
from pipeline.tables.collection import Tables
from pipeline.tables.schema import COUNT, FLAG, TEXT, Column, Table

BASIS = Table(
    "shared_basis",
    "A fingerprint of each patient as they were when the shared report and the summaries were made",
    (
        Column("patient_id", TEXT, "Null for a row of a table that names no patients"),
        Column("is_member", FLAG, "Of their samples; else of the verdicts on them as a candidate"),
        Column("is_judged", FLAG, "Of those of their samples that the model's main figures rest on"),
        Column("fingerprint", COUNT, "A hash"),
    ),
)
_FILES = ("report.html", "report", "summaries", f"{BASIS.name}.parquet")
_NOT_THE_ANALYSIS: dict[str, Any] = {
    "connection": True,
    "operation": True,
    "mapping": True,
    "review": True,
    "monitoring": {"acknowledged"},
    "model": {"file"},
}
"""Settings whose edit releases nothing. They can bear on a single patient, whose fingerprint then shows it."""


def basis(context: RunContext, tables: Tables) -> pd.DataFrame:
    if (table := context.origin.table) is not None:
        return _fingerprints(context.study, Tables({"table": table}), ["table"], is_member=True)
    members = [name for name in ("samples", "predictions") if name in tables]
    candidates = Tables({"decisions": tables.select("decisions", ["patient_id", "excluded_at"])})
    parts = (
        _fingerprints(context.study, tables, members, True, hides_days=True),
        _fingerprints(context.study, candidates, ["decisions"], False),
    )
    return pd.concat(parts, ignore_index=True)


def _fingerprints(
    study: Study, tables: Tables, names: list[str], is_member: bool, hides_days: bool = False
) -> pd.DataFrame:
    """The tables have the same rows. The ids of resources say nothing, and a reload of the server may change them."""
    first = tables.select(names[0], ["patient_id", "ended_by", tables.columns(names[0])[0]])
    hashes = np.zeros(len(first), np.uint64)
    is_judged = np.full(len(first), is_member)
    for name in names:
        columns = (column for column in tables.columns(name) if not column.endswith(("_id", "_ids")))
        for part in tables.in_parts(name, columns):
            is_judged &= _can_be_judged(study, part)
            if hides_days and "days" in part and "ended_by" in first:
                # Whoever is still being followed gains a day each night, and has not changed.
                part["days"] = part["days"].mask(first["ended_by"] == "censored")
            for of_column in in_parallel(_hashed, (values for _, values in part.items())):
                hashes += of_column
    ids = first.get("patient_id", pd.Series(None, first.index, "str"))
    keys = {"patient_id": ids, "is_member": is_member, "is_judged": is_judged}
    rows = pd.DataFrame(keys | {"fingerprint": hashes.view(np.int64)})
    named = rows.groupby(list(keys), as_index=False)[["fingerprint"]].sum()
    return pd.concat([named, rows[rows["patient_id"].isna()]], ignore_index=True)


def _can_be_judged(study: Study, samples: pd.DataFrame) -> NDArray[np.bool_]:
    """As far as these columns tell: a sample needs its label and its score, no differential diagnosis, and a
    date before the model went live.
    """
    task = study.task
    is_complete = samples.filter([task.truth, *task.scores]).notna().all(axis="columns")
    is_differential = samples.filter(["diagnosis"]).isin(study.differentials).any(axis="columns")
    is_judged = (is_complete & ~is_differential).to_numpy(bool)
    return is_judged & ~is_live(study, samples) if "at" in samples else is_judged


def _hashed(values: "pd.Series[Any]") -> NDArray[np.uint64]:
    """One patient must not change the others' hashes. Their range can add a column that is null for the rest, so a
    null adds nothing. Their null can turn a column of counts into floats, so counts are hashed as floats.
    """
    if values.dtype.kind in "fi":  # in pieces that stay in the processor's cache
        numbers, hashes = values.to_numpy(float, na_value=np.nan), np.empty(len(values), np.uint64)
        for rows in pieces(len(values)):
            with np.errstate(over="ignore"):  # a number beyond 1e299 is hashed as infinite
                hashes[rows] = pd.util.hash_array(numbers[rows].round(9))
    else:
        codes, distinct = pd.factorize(
            values.astype("str") if values.dtype == object else values, use_na_sentinel=False
        )
        hashes = np.asarray(pd.util.hash_pandas_object(pd.Series(distinct), index=False), np.uint64)[codes]
    hashes += np.uint64(1)  # the hash of 0 is 0
    hashes *= np.uint64(int(digest(str(values.name))[:16], 16) | 1)
    hashes[values.isna().to_numpy()] = 0
    return hashes


def state(context: RunContext, verdicts: Mapping[str, str], report: Page) -> dict[str, Any]:
    """For the manifest. `analysis` and `content` stay with the shared files, and `reasons` are always the run's own."""
    study, origin = context.study, context.origin
    specs = (spec for spec in study.model.compare.values() if spec.file and spec.format != "scores")
    models = [hashlib.sha256(Path(str(spec.file)).read_bytes()).hexdigest() for spec in specs]
    if origin.model and study.model.format != "scores":  # a file of scores changes with every new patient
        models.append(str(origin.model.sha256))
    software = [version("fhir-cohort"), RULES_VERSION]
    reasons = {
        "a verdict or an alarm": dict(verdicts),
        "the chart review": review.verdicts_of(context.output) if origin.table is None else {},
        "the study": [study.hash, origin.by, sorted(report.notices)],
        "the model": models,
        "the version of fhir-cohort": software,
    }
    return {
        "as_of": origin.day.isoformat(),
        "carried_forward": False,
        "out_of_date": False,
        "analysis": digest(
            [study.model_dump(mode="json", exclude=_NOT_THE_ANALYSIS), origin.by, models, software]
        ),
        "content": digest(repr([report.sections, report.notices, report.dates])),
        "reasons": {name: digest(value) for name, value in reasons.items()},
    }


def settled(previous: Path | None, facts: dict[str, Any], new: pd.DataFrame, study: Study) -> dict[str, Any]:
    """The new run's manifest, which says whether the shared files are to be carried forward."""
    earlier, least = runs.manifest(previous) if previous else {}, study.analysis.min_count
    released, current = earlier.get("shared", {}), facts["shared"]
    if previous is None or least == 1 or released.get("analysis") != current["analysis"]:
        return facts
    differing = _patients_who_differ(read_table(previous, BASIS.name), new)
    if differing >= least:
        return facts
    is_out_of_date = differing > 0 or released["content"] != current["content"]
    kept = {"carried_forward": True, "out_of_date": is_out_of_date, "reasons": current["reasons"]}
    return facts | {"shared": released | kept, "summaries": earlier.get("summaries", {})}


def _patients_who_differ(old: pd.DataFrame, new: pd.DataFrame) -> int:
    """Among the judged; or if those are the same, among the rest of the cohort; or else among the candidates.

    Any number of new patients who have no part in the figures must not release what one patient did to them.
    """
    for is_member, is_judged in ((True, True), (True, False), (False, False)):
        before, after = (
            rows[(rows["is_member"] == is_member) & (rows["is_judged"] == is_judged)] for rows in (old, new)
        )
        if differing := _differing(before, after):
            return differing
    return 0


def _differing(old: pd.DataFrame, new: pd.DataFrame) -> int:
    """How many patients entered, left or changed."""
    counts = [rows.value_counts(["patient_id", "fingerprint"], dropna=False) for rows in (old, new)]
    change = counts[1].sub(counts[0], fill_value=0).rename("rows").reset_index().query("rows != 0")
    unnamed = change.loc[change["patient_id"].isna(), "rows"]
    # With no id, a row that left and one that entered may be one patient who changed.
    return change["patient_id"].nunique() + int(
        max(unnamed.clip(lower=0).sum(), -unnamed.clip(upper=0).sum())
    )


def carry_forward(previous: Path, folder: Path, is_out_of_date: bool) -> None:
    """Puts the earlier run's shared files in the place of the new ones."""
    for source, target in ((previous / name, folder / name) for name in _FILES):
        if target.is_dir():
            shutil.rmtree(target)
        if source.is_dir():
            shutil.copytree(source, target, copy_function=shutil.copyfile)
        elif source.exists():
            shutil.copyfile(source, target)
    if (folder / "report.html").exists():
        mark(folder / "report.html", is_out_of_date)


def notice(facts: Mapping[str, Any], study: Study) -> str:
    shared = facts["shared"]
    state = " They are out of date, and report.html says so." if shared.get("out_of_date") else ""
    return (
        f"The shared report and the summaries were carried forward from {shared['as_of']}, since fewer than "
        f"{study.analysis.min_count} patients differ.{state} The internal report and the tables are current."
    )
