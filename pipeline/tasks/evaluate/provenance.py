"""What an evaluation rests on, as the manifest, the report and the console tell it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from pipeline.report.disclosure import INTERNAL, Disclosure
from pipeline.report.provenance import notices
from pipeline.scoring.model import Model
from pipeline.scoring.predict import model_facts
from pipeline.study.base import Study
from pipeline.tables.predictions import probability_name
from pipeline.tasks.evaluate.request import UNNAMED, Request

_CAVEATS = {
    "without_diagnosis": "Rows with no diagnosis or outcome, which are left out",
    "without_probability": "Rows with no probability, which are left out",
    "without_date": "Rows with no date, which are left out of the part on time",
    "copies": "Rows that repeat an earlier row of the same patient_id in every column read, which are left out",
    "repeated_patients": "Other rows that repeat a patient_id; counts are of rows, but intervals are by patient",
    "unmatched_scores": "Scores that match no row of the table",
}


@dataclass(frozen=True)
class Provenance:
    study: Study
    request: Request
    frame: pd.DataFrame
    model: Model | None
    """None when the probabilities are the table's."""
    rows: int
    """With the copies, which `frame` lacks."""

    @cached_property
    def table_sha256(self) -> str:
        with self.request.table.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def counts(self) -> dict[str, int]:
        frame, model = self.frame, self.model
        target, classes = self.study.target, self.study.model.classes
        label, probabilities = (
            ("ended_by", ["score"]) if target else ("diagnosis", [*map(probability_name, classes)])
        )
        judged = [label, *probabilities]
        return {
            "rows": self.rows,
            "copies": self.rows - len(frame),
            "usable": len(frame.dropna(subset=judged if self.request.label else [self.request.score])),
            "without_diagnosis": int(frame.filter([label]).isna().to_numpy().sum()),
            "without_probability": int(frame.filter(probabilities).isna().any(axis=1).sum()),
            "without_date": int(frame.filter(["at"]).isna().to_numpy().sum()),
            "repeated_patients": 0
            if target
            else int(frame.filter(["patient_id"]).dropna().duplicated().sum()),
            "unmatched_scores": model.unmatched(frame) if model and model.unmatched else 0,
        }

    def facts(self) -> dict[str, object]:
        study = self.study
        return {
            "source": {"table": self.request.table.name, "sha256": self.table_sha256},
            "study_hash": study.hash,
            "definition_hash": study.definition_hash,
            "seed": study.analysis.seed,
            "model": model_facts(self.model) if self.model else {"name": study.model.name, "sha256": None},
            "counts": self.counts,
        }

    def particulars(self, disclosure: Disclosure) -> dict[str, str]:
        """The table's hash is internal: whoever knows all but one of its rows could find that one by trying."""
        return {
            **({"Probabilities": self._probabilities} if self.request.label else {}),
            **({"Model, SHA-256": self.model.sha256} if self.model else {}),
            **({"Table, SHA-256": self.table_sha256} if disclosure.internal else {}),
            **self._caveats(disclosure),
        }

    def remarks(self) -> list[str]:
        caveats = [f"{what}: {count}." for what, count in self._caveats(INTERNAL).items()]
        return [
            *([f"Probabilities: {self._probabilities}"] if self.request.label else []),
            *caveats,
            *notices(self.study),
        ]

    @property
    def _probabilities(self) -> str:
        spec = self.study.model
        if self.model:
            return f"Computed by {spec.name}, with no guards on its inputs."
        if spec.format == "none" or spec.name == UNNAMED:
            return "Read from the table."
        return f"Read from the table, and taken to be those of {spec.name} without a check."

    def _caveats(self, disclosure: Disclosure) -> dict[str, str]:
        released = {what: disclosure.count(self.counts[key]) for key, what in _CAVEATS.items()}
        return {what: disclosure.written(count) for what, count in released.items() if count}
