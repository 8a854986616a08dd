"""When a new shared report and new summaries are released. Two releases that differ by a patient would describe them.

Each run keeps a fingerprint of every patient behind its shared files. Until enough of those differ, the files and
their fingerprints are copied from the run before.
"""

import hashlib
import shutil
from collections.abc import Callable, Collection, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipeline.cores import in_parallel, pieces
from pipeline.run import review
from pipeline.run.comparison import RULES_VERSION
from pipeline.run.context import RunContext
from pipeline.store import runs
from pipeline.store.parquet import read_table
from pipeline.study.base import Study
from pipeline.study.hashing import digest
from pipeline.tables.computed import Frames, in_parts, names_in, selected
from pipeline.tables.schema import COUNT, FLAG, TEXT, Column, Table

BASIS = Table(
    "shared_basis",
    "A fingerprint of each patient as they were when the shared report and the summaries were made",
    (
        Column("patient_id", TEXT, "Null for a row of a table that names no patients"),
        Column("is_member", FLAG, "Of their samples; else of the verdicts on them as a candidate"),
        Column("fingerprint", COUNT, "A hash"),
    ),
)
_FILES = ("report.html", "report", "summaries", f"{BASIS.name}.parquet")


def basis(context: RunContext, tables: Frames) -> pd.DataFrame:
    if (table := context.origin.table) is not None:
        return _fingerprints({"table": table}, ["table"], is_member=True)
    members = [name for name in (context.study.cohort.samples, "predictions") if name in tables]
    candidates = {"decisions": selected(tables, "decisions", ["patient_id", "excluded_at"])}
    found = (
        _fingerprints(tables, members, True, hides_days=True),
        _fingerprints(candidates, ["decisions"], False),
    )
    return pd.concat(found, ignore_index=True)


def _fingerprints(
    tables: Frames, names: list[str], is_member: bool, hides_days: bool = False
) -> pd.DataFrame:
    """The tables have the same rows. The ids of resources say nothing, and a reload of the server may change them."""
    first = selected(tables, names[0], ["patient_id", "ended_by", names_in(tables, names[0])[0]])
    hashes = np.zeros(len(first), np.uint64)
    for name in names:
        columns = (each for each in names_in(tables, name) if not each.endswith(("_id", "_ids")))
        for part in in_parts(tables, name, columns):
            if hides_days and "days" in part and "ended_by" in first:
                # Whoever is still being followed gains a day each night, and has not changed.
                part["days"] = part["days"].mask(first["ended_by"] == "censored")
            for own in in_parallel(_hashed, (values for _, values in part.items())):
                hashes *= np.uint64(1_000_003)
                hashes += own
    ids = first.get("patient_id", pd.Series(None, first.index, "str"))
    found = pd.DataFrame({"patient_id": ids, "is_member": is_member, "fingerprint": hashes.view(np.int64)})
    named = found.groupby(["patient_id", "is_member"], as_index=False)[["fingerprint"]].sum()
    return pd.concat([named, found[found["patient_id"].isna()]], ignore_index=True)


def _hashed(values: "pd.Series[Any]") -> NDArray[np.uint64]:
    def hashed(own: "pd.Series[Any]") -> NDArray[np.uint64]:
        return np.asarray(pd.util.hash_pandas_object(own, index=False), np.uint64)

    if values.dtype.kind == "f":  # in pieces that stay in the processor's cache
        found = [hashed(values.iloc[rows].round(9)) for rows in pieces(len(values), 2**16)]
        return np.concatenate(found) if found else np.zeros(0, np.uint64)
    codes, distinct = pd.factorize(
        values.astype("str") if values.dtype == object else values, use_na_sentinel=False
    )
    return hashed(pd.Series(distinct))[codes]


def state(context: RunContext, verdicts: Mapping[str, str], notices: Collection[str]) -> dict[str, Any]:
    """For the manifest. A change in any of its `reasons` releases new files at once."""
    study, origin = context.study, context.origin
    specs = (each for each in study.model.compare.values() if each.file and each.format != "scores")
    models = [hashlib.sha256(Path(str(each.file)).read_bytes()).hexdigest() for each in specs]
    if origin.model and study.model.format != "scores":  # a file of scores changes with every new patient
        models.append(str(origin.model.sha256))
    reasons = {
        "a verdict or an alarm": dict(verdicts),
        "the chart review": review.verdicts_of(context.output) if origin.table is None else {},
        "the study": [study.hash, origin.by, sorted(notices)],
        "the model": models,
        "the version of fhir-cohort": [version("fhir-cohort"), RULES_VERSION],
    }
    hashes = {name: digest(each) for name, each in reasons.items()}
    return {"as_of": origin.day.isoformat(), "carried_forward": False, "reasons": hashes}


def settled(
    previous: Path | None,
    facts: dict[str, Any],
    new: pd.DataFrame,
    study: Study,
    opted_out: Collection[str] = (),
) -> tuple[dict[str, Any], Callable[[Path], None]]:
    """The new run's manifest, and what must be done to its folder once its own files are in it."""
    earlier = runs.manifest(previous) if previous else {}
    is_alike = earlier.get("shared", {}).get("reasons") == facts["shared"]["reasons"]
    if not (previous and is_alike and _few_differ(read_table(previous, BASIS.name), new, study, opted_out)):
        return facts, lambda _: None
    kept = {
        "shared": earlier["shared"] | {"carried_forward": True},
        "summaries": earlier.get("summaries", {}),
    }
    return facts | kept, partial(_carry_forward, previous)


def _few_differ(old: pd.DataFrame, new: pd.DataFrame, study: Study, opted_out: Collection[str]) -> bool:
    least = study.analysis.min_count
    (members, who), (candidates, more) = (
        _differing(*(each[each["is_member"] == is_member] for each in (old, new)))
        for is_member in (True, False)
    )
    if set(opted_out) & (who | more) & set(old["patient_id"]):
        return False
    # New candidates who are excluded must not release what one new member did to the figures.
    return least > 1 and (members or candidates) < least


def _differing(old: pd.DataFrame, new: pd.DataFrame) -> tuple[int, set[str]]:
    """How many patients entered, left or changed, and the ids of those that have one."""
    counts = [each.value_counts(["patient_id", "fingerprint"], dropna=False) for each in (old, new)]
    change = counts[1].sub(counts[0], fill_value=0).rename("rows").reset_index().query("rows != 0")
    named, unnamed = set(change["patient_id"].dropna()), change.loc[change["patient_id"].isna(), "rows"]
    # With no id, a row that left and one that entered may be one patient who changed.
    return len(named) + int(max(unnamed.clip(lower=0).sum(), -unnamed.clip(upper=0).sum())), named


def _carry_forward(previous: Path, folder: Path) -> None:
    """Puts the earlier run's shared files in the place of the new ones."""
    for source, target in ((previous / name, folder / name) for name in _FILES):
        if target.is_dir():
            shutil.rmtree(target)
        if source.is_dir():
            shutil.copytree(source, target, copy_function=shutil.copyfile)
        elif source.exists():
            shutil.copyfile(source, target)


def notice(facts: Mapping[str, Any], study: Study) -> str:
    return (
        f"The shared report and the summaries were carried forward from {facts['shared']['as_of']}, since fewer than "
        f"{study.analysis.min_count} patients differ. The internal report and the tables are current."
    )
