"""Chart review: a stable sample of the cohort as a spreadsheet, and the verdicts read back from it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.cohort.values import looked_up
from pipeline.disk import read_json, write_json
from pipeline.errors import CohortError
from pipeline.metrics.shares import share
from pipeline.run.asset import Asset, Upstream
from pipeline.run.context import RunContext
from pipeline.store import runs
from pipeline.store.output import Output
from pipeline.store.parquet import Stored
from pipeline.study.base import Study
from pipeline.tables.computed import AssetResult, Frames, selected
from pipeline.tables.review import CHART_REVIEW
from pipeline.tables.spreadsheet import read_sheet, write_sheet

SHEET = "chart-review.xlsx"
_YES = ("yes", "y", "true", "1", "1.0", "x", "confirmed", "ja", "j", "wahr", "oui")
_NO = ("no", "n", "false", "0", "0.0", "not confirmed", "nein", "falsch", "non")


def asset(study: Study) -> Asset:
    description = (
        f"A stable {study.review.share:.0%} sample of the cohort for chart review, and the share confirmed"
    )
    needs = (study.cohort.samples if study.target else "decisions", "patients")
    return Asset("chart_review", description, (CHART_REVIEW,), needs, _compute)


def _digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def _reviewable(tables: Frames) -> pd.DataFrame:
    """Where samples have an outcome, it stands for the diagnosis: of each patient the first with it, else the first."""
    if "decisions" in tables:
        return tables["decisions"]
    samples = selected(
        tables, "samples" if "samples" in tables else "steps", ["patient_id", "at", "outcome"]
    ).dropna()
    first = (
        samples.sort_values("outcome", ascending=False, kind="stable")
        .drop_duplicates("patient_id")
        .sort_index()
    )
    found = first["outcome"].map({True: "outcome", False: "no outcome"})
    return first[["patient_id"]].assign(
        excluded_at=None,
        diagnosis=found,
        admitted=np.datetime_as_string(first["at"].to_numpy("datetime64[us]"), "D"),
    )


def sample(decisions: pd.DataFrame, fraction: float, seed: int) -> pd.DataFrame:
    """Each patient is drawn by their own id alone, so that nobody's arrival moves another in or out."""
    is_drawn = [
        int(_digest(seed, each)[:8], 16) < fraction * 16**8 for each in decisions["patient_id"].tolist()
    ]
    return decisions[decisions["excluded_at"].isna() & pd.Series(is_drawn, decisions.index, bool)]


def _cases(patients: pd.DataFrame) -> list[str]:
    """A verdict holds for one diagnosis of one patient. It is kept under a hash, so that no id stays behind."""
    return [_digest(*each) for each in zip(patients["patient_id"], patients["diagnosis"], strict=True)]


def verdicts_of(output: Output) -> dict[str, bool]:
    path = output.root / "chart-review.json"
    return read_json(path) if path.exists() else {}


def _result(drawn: pd.DataFrame, verdicts: Mapping[str, bool]) -> pd.DataFrame:
    given = [verdicts[case] for case in _cases(drawn) if case in verdicts]
    counts = {"sampled": len(drawn), "reviewed": len(given), "confirmed": sum(given)}
    return CHART_REVIEW.frame([vars(share(sum(given), len(given))) | counts])


def _compute(context: RunContext, tables: Upstream) -> AssetResult:
    study = context.study
    drawn, verdicts = (
        sample(_reviewable(tables), study.review.share, study.analysis.seed),
        verdicts_of(context.output),
    )
    numbers = looked_up(selected(tables, "patients", ["patient_id", "numbers"]), "patient_id", drawn)[
        "numbers"
    ]
    sheet = pd.DataFrame(
        {
            "patient_number": [next(iter(each), None) for each in numbers.tolist()],
            "patient_id": drawn["patient_id"].tolist(),
            "admitted": [each[:10] for each in drawn["admitted"]],
            "diagnosis": drawn["diagnosis"].tolist(),
            "confirmed": [
                {True: "yes", False: "no", None: None}[verdicts.get(each)] for each in _cases(drawn)
            ],
            "comment": context.notice,
        },
        dtype="str",
    )
    return AssetResult(
        {CHART_REVIEW.name: _result(drawn, verdicts)},
        facts={"review_share": study.review.share},
        write_files=lambda folder: write_sheet(sheet, folder / SHEET),
    )


def read_back(path: Path, output: Output) -> tuple[pd.DataFrame, int]:
    """Keeps a filled sheet's verdicts. Returns the result, and how many of them are for nobody now in the sample."""
    run = runs.require_latest(output)
    facts = runs.manifest(run)
    if "review_share" not in facts:
        raise CohortError(
            f"The runs in {output.root} have no chart review. Give --out the folder of a new `fhir-cohort run`."
        )
    name = next(each for each in ("samples", "steps", "decisions") if (run / f"{each}.parquet").exists())
    drawn = sample(_reviewable(Stored.of_folder(run, [name])), facts["review_share"], facts["seed"])
    given, sampled = _given(path, drawn), set(_cases(drawn))
    verdicts = verdicts_of(output) | {case: verdict for case, verdict in given.items() if case in sampled}
    write_json(output.root / "chart-review.json", verdicts)
    return _result(drawn, verdicts), len(given.keys() - sampled)


def _given(path: Path, drawn: pd.DataFrame) -> dict[str, bool]:
    names = ("patient_id", "diagnosis", "confirmed")
    sheet = read_sheet(path, expect=names)
    if lacking := [name for name in names if not sheet.find(name)]:
        raise CohortError(f"{path} has no column {', '.join(lacking)}. Fill in a copy of the run's {SHEET}.")
    rows = pd.DataFrame({name: sheet.text(name) for name in names})
    answer = rows["confirmed"].str.casefold()
    sheet.refuse(
        "confirmed", answer.notna() & ~answer.isin(_YES + _NO), "is neither yes nor no. Write one, or nothing"
    )
    labels = {label.casefold(): label for label in drawn["diagnosis"]}
    rows = rows.assign(diagnosis=rows["diagnosis"].str.casefold().map(labels), confirmed=answer.isin(_YES))[
        answer.notna()
    ]
    disputed = rows.groupby("patient_id")["confirmed"].transform("nunique") > 1
    sheet.refuse(
        "confirmed",
        disputed.reindex(answer.index, fill_value=False),
        "has both yes and no for one patient. Keep one",
    )
    return dict(zip(_cases(rows), rows["confirmed"].tolist(), strict=True))
