"""Chart review: a stable sample of the cohort as a spreadsheet, and the verdicts read back from it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pipeline.disk import read_json, write_json
from pipeline.errors import CohortError
from pipeline.metrics.shares import share
from pipeline.run.asset import Asset
from pipeline.run.context import RunContext
from pipeline.store import runs
from pipeline.store.output import Output
from pipeline.study.base import Study
from pipeline.tables.collection import Tables
from pipeline.tables.computed import AssetResult
from pipeline.tables.database import Database
from pipeline.tables.published import CHART_REVIEW
from pipeline.tables.spreadsheet import read_sheet, write_sheet

SHEET = "chart-review.xlsx"
_NEEDS = ("samples", "decisions", "patients")
_YES = ("yes", "y", "true", "1", "1.0", "x", "confirmed", "ja", "j", "wahr", "oui")
_NO = ("no", "n", "false", "0", "0.0", "not confirmed", "nein", "falsch", "non")


def asset(study: Study) -> Asset:
    description = (
        f"A stable {study.review.share:.0%} sample of the cohort for chart review, and the share confirmed"
    )
    return Asset("chart_review", description, (CHART_REVIEW,), _NEEDS, _compute)


def _digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def _reviewable(db: Database) -> pd.DataFrame:
    """A row a patient. An outcome stands for the diagnosis: their first sample with it, else their first."""
    cases = """
        SELECT patient_id, CASE WHEN bool_or(outcome) THEN 'outcome' ELSE 'no outcome' END AS diagnosis,
            coalesce(min("at") FILTER (outcome), min("at"))::DATE::VARCHAR AS admitted
        FROM samples WHERE outcome IS NOT NULL GROUP BY patient_id"""
    if "diagnosis" in db.columns("FROM decisions"):  # a rule has settled it
        cases = "SELECT patient_id, diagnosis, admitted FROM decisions WHERE excluded_at IS NULL"
    return db.frame(
        f"SELECT c.*, numbers[1] AS number FROM ({cases}) c JOIN patients USING (patient_id) ORDER BY patient_id"
    )


def sample(patients: pd.DataFrame, fraction: float, seed: int) -> pd.DataFrame:
    """Each patient is drawn by their own id alone, so that nobody's arrival moves another in or out."""
    is_drawn = [int(_digest(seed, id)[:8], 16) < fraction * 16**8 for id in patients["patient_id"].tolist()]
    return patients[pd.Series(is_drawn, patients.index, bool)]


def _cases(patients: pd.DataFrame) -> list[str]:
    """A verdict holds for one diagnosis of one patient. It is kept under a hash, so that no id stays behind."""
    return [_digest(*case) for case in zip(patients["patient_id"], patients["diagnosis"], strict=True)]


def verdicts_of(output: Output) -> dict[str, bool]:
    path = output.root / "chart-review.json"
    return read_json(path) if path.exists() else {}


def _result(drawn: pd.DataFrame, verdicts: Mapping[str, bool]) -> pd.DataFrame:
    given = [verdicts[case] for case in _cases(drawn) if case in verdicts]
    counts = {"sampled": len(drawn), "reviewed": len(given), "confirmed": sum(given)}
    return CHART_REVIEW.frame([vars(share(sum(given), len(given))) | counts])


def _compute(context: RunContext, tables: Tables) -> AssetResult:
    study, verdicts = context.study, verdicts_of(context.output)
    with context.database(tables) as db:
        drawn = sample(_reviewable(db), study.review.share, study.analysis.seed)
    sheet = pd.DataFrame(
        {
            "patient_number": drawn["number"].tolist(),
            "patient_id": drawn["patient_id"].tolist(),
            "admitted": [time[:10] for time in drawn["admitted"]],
            "diagnosis": drawn["diagnosis"].tolist(),
            "confirmed": [
                {True: "yes", False: "no", None: None}[verdicts.get(case)] for case in _cases(drawn)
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
    with runs.opened(run, *_NEEDS) as (db, _):
        drawn = sample(_reviewable(db), facts["review_share"], facts["seed"])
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
