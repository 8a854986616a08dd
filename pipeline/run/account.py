"""The account that an asset gives of its reads: how they are known to be whole, and what could not be used."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from pipeline.fhir.source import Answer
from pipeline.report.disclosure import Disclosure
from pipeline.study.base import Study
from pipeline.tables.collection import Place
from pipeline.tables.computed import UNNAMED, AssetResult, Check, blocking
from pipeline.tables.database import Database

COMPLETE = "complete"
READ_CHECKS = blocking(
    complete="The source could be read, and every query or file gave as many resources as the source says it has",
    understood="Few of the resources that the study needs are missing, or cannot be understood",
)
WITHHELD = (
    "The source said that it withheld some records, and the site accepted that: patients may be missing."
)
CONTAINED = "contained in another resource, where it is not read; have the source give it an id of its own"


class Account:
    def __init__(self, study: Study, asset: str) -> None:
        self._study, self._asset = study, asset
        self._answers: list[tuple[str, Answer]] = []
        self.set_aside = Counter[tuple[str, str]]()
        """By type and cause: needed resources that give no row."""
        self._needed: dict[str, Counter[str | None]] = {}
        """By type: how many of the needed resources are not used for each reason, and under None how many are used."""
        self.patients = defaultdict[tuple[str, str], set[str]](set)
        """By type and cause: whose resources are not used. A cause that quotes the source must be entered here."""
        self._untold: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self.stops: list[str] = []
        self.caveats: list[str] = []
        """What the report must say."""

    def enter(self, type: str, answer: Answer) -> None:
        self._answers.append((type, answer))
        self.set_aside += Counter({(type, CONTAINED): answer.contained})
        if answer.withheld:
            self.caveats.append(WITHHELD)

    def count_needed(self, db: Database, type: str, rows: str) -> None:
        """Of a query of `resource_id`, `patient_id` and `why_unused`. A resource with several rows counts once."""
        counts = self._needed.setdefault(type, Counter())
        unused = db.rows(
            f"""SELECT why_unused, count(*) AS count, list(DISTINCT patient_id) AS patients FROM (
                SELECT min(why_unused) AS why_unused, min(patient_id) AS patient_id FROM ({rows})
                WHERE why_unused IS NOT NULL GROUP BY resource_id
            ) GROUP BY why_unused ORDER BY why_unused"""
        )
        counts[None] += db.value(f"SELECT count(DISTINCT hash(resource_id)) FROM ({rows})")
        for row in unused:
            counts.update({row["why_unused"]: row["count"], None: -row["count"]})
            self.patients[type, row["why_unused"]].update(filter(None, row["patients"]))

    def count_untold(self, type: str, records: str, patients: int) -> None:
        """Of the patients who have records of which an event's codes cannot tell anything."""
        if patients:
            finding = f"patients with {records}"
            self._untold.append(
                {"resource": type, "finding": finding, "count": patients, "patients": patients}
            )
            shared = Disclosure(self._study.analysis.min_count).rounded(patients, patients)
            self.caveats.append(
                f"Some patients ({shared}) have {type} {records}, and may have that unnoticed."
            )

    def result(self, source: str, tables: Mapping[str, Place]) -> AssetResult:
        receipts = [receipt for _, answer in self._answers for receipt in answer.receipts]
        methods = "; ".join(dict.fromkeys(receipt.method for receipt in receipts))
        short = any(receipt.expected != receipt.received for receipt in receipts)
        finding = "Some queries were incomplete. Run again when the source is at rest."
        complete = Check(not short, finding if short else f"Complete: {methods or 'nothing to ask for'}")
        unused, understood = self._unused()
        said = (note for _, answer in self._answers for note in answer.notes)
        notes = list(dict.fromkeys([*said, *self.caveats, *self.notes, *self._sentences(unused)]))
        duplicates = Counter[str]()
        for type, answer in self._answers:
            duplicates[type] += answer.duplicates
        facts: dict[str, Any] = {
            "completeness": [receipt._asdict() for receipt in receipts],
            "audit": [audit._asdict() for _, answer in self._answers for audit in answer.audits],
            "not_understood": [
                {"resource": type, "finding": cause, "count": n, "patients": self._patients_with(type, cause)}
                for (type, cause), n in unused.items()
            ]
            + self._untold,
            "duplicates": duplicates,
            "notes": notes,
            "caveats": list(dict.fromkeys(self.caveats)),
        }
        return AssetResult(
            tables,
            {COMPLETE: complete, "understood": understood},
            {"source": source} | {key: {self._asset: value} for key, value in facts.items()},
            {"source": "\n\n".join(notes)} if notes else {},
        )

    def _unused(self) -> tuple[Counter[tuple[str, str]], Check]:
        unused, stops, mapping = Counter(self.set_aside), list(self.stops), self._study.mapping
        for type, counts in self._needed.items():
            aside = sum(n for (of_type, _), n in unused.items() if of_type == type)
            unused.update({(type, cause): n for cause, n in counts.items() if cause})
            causes = Counter({key: n for key, n in unused.items() if key[0] == type})
            needed = counts.total() + aside
            is_all = 0 < needed == (causes.total() if type == "Condition" else aside)
            is_many = (
                needed >= mapping.labs.min_results_to_judge
                and causes.total() > mapping.max_not_understood_share * needed
            )
            if (is_all and mapping.max_not_understood_share < 1) or is_many:
                stops.append(
                    f"Over {mapping.max_not_understood_share:.0%} of the {type}s that the study needs cannot be used. "
                    f"{' '.join(self._sentences(causes))} Correct the source or the site file; "
                    "mapping.max_not_understood_share sets the limit."
                )
        return unused, Check(not stops, " ".join(stops or self._sentences(unused)))

    def _patients_with(self, type: str, cause: str) -> int | None:
        """None for a cause that holds nothing from the source, and whose patients were not counted."""
        return len(self.patients[type, cause]) if (type, cause) in self.patients else None

    def _sentences(self, unused: Counter[tuple[str, str]]) -> list[str]:
        shared, sentences = Disclosure(self._study.analysis.min_count), []
        for (type, cause), count in unused.most_common(5):
            patients = self._patients_with(type, cause)
            words = UNNAMED if shared.are_few(patients) else cause
            sentences.append(f"{type}s not used ({shared.rounded(count, patients)}): {words}.")
        return list(dict.fromkeys(sentences))
