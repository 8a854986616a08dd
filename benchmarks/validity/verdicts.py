"""Runs the product on a hospital, and sets what it says against the truth."""

import re
from collections.abc import Callable, Mapping, Sequence
from html import unescape
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import fhir_cohort
from benchmarks.validity.export import YEAR, Dialect, Export
from benchmarks.validity.hospitals import (
    START,
    Discharges,
    Fibrillation,
    Hospital,
    KidneyClinic,
    LiverUnit,
    Wards,
)
from pipeline.errors import CohortError
from pipeline.synthetic.resources import write_ndjson
from pipeline.tasks.pooling import pool


class Run(NamedTuple):
    results: fhir_cohort.Results
    truth: pd.DataFrame

    def figure(self, metric: str, table: str = "metrics", ending: str = "") -> pd.Series:
        rows = self.results[table]
        return rows[(rows["metric"] == metric) & rows["class"].str.endswith(ending)].iloc[0]

    def findings(self) -> list[tuple[str, str]]:
        """The tone and the headline of each box of the report."""
        page = unescape(self.results.report.read_text(encoding="utf-8"))
        return re.findall(r'<p class="finding (\w+)"><strong>(.*?)</strong>', page)


class Judgement(NamedTuple):
    truth: str
    said: str
    is_right: bool


Check = Callable[[Run], Judgement]


class Case(NamedTuple):
    hospital: Hospital | None
    """None stands for the leukaemia demo."""
    checks: Sequence[Check]
    settings: str = ""
    """Further lines of the site file."""
    dialects: Mapping[str, Sequence[str]] = {}
    """The choices, where the complication needs certain ones."""
    sites: int = 1
    """With more, so many such hospitals are pooled."""

    def judged(self, seed: Sequence[int], folder: Path) -> list[Judgement]:
        try:
            run = self._run(seed, folder)
        except CohortError as error:
            return [Judgement("a result", str(error), False)]
        return [check(run) for check in self.checks]

    def _run(self, seed: Sequence[int], folder: Path) -> Run:
        if self.hospital is None:
            return Run(fhir_cohort.demo(folder, progress=False), pd.DataFrame())
        runs = [
            self._run_site(self.hospital, [*seed, site], folder / str(site)) for site in range(self.sites)
        ]
        if self.sites == 1:
            return runs[0]
        pool([run.results.folder / "summaries" for run in runs], folder / "pooled")
        return Run(fhir_cohort.open_results(folder / "pooled"), pd.concat(run.truth for run in runs))

    def _run_site(self, hospital: Hospital, seed: Sequence[int], folder: Path) -> Run:
        export = Export(Dialect.drawn(Random(str(seed)), **self.dialects), START, hospital.years * YEAR)
        truth = hospital.write(export, np.random.default_rng(seed))
        write_ndjson(export.resources, folder / "export")
        (folder / "site.toml").write_text(
            f"# {export.dialect}\n{hospital.site}{self.settings}", encoding="utf-8"
        )
        results = fhir_cohort.run(
            folder / "export", folder / "out", study=folder / "site.toml", progress=False
        )
        return Run(results, truth)


def _estimate(metric: str, of_truth: Callable[[pd.DataFrame], float], table: str = "metrics") -> Check:
    def check(run: Run) -> Judgement:
        truth, (estimate, lower, upper) = (
            of_truth(run.truth),
            run.figure(metric, table)[["estimate", "lower", "upper"]],
        )
        said = f"{estimate:.3f} ({lower:.3f} to {upper:.3f})"
        return Judgement(f"{metric} {truth:.3f}", said, bool(lower <= truth <= upper))

    return check


AUROC = _estimate("auroc", lambda truth: roc_auc_score(truth["outcome"], truth["score"]))
RISK = _estimate("observed", lambda truth: truth["outcome"].mean())
RATIO, _RATIO_IF_ALL_FOLLOWED = (
    _estimate("observed_expected", lambda truth: truth["outcome"].sum() / truth["risk"].sum(), table)
    for table in ("metrics", "alternatives")
)


def verdict(*right: str) -> Check:
    def check(run: Run) -> Judgement:
        said = run.results.manifest["verdicts"][run.figure("auroc")["class"]]
        return Judgement(" or ".join(right), said, said in right)

    return check


def says(words: str, is_wanted: bool = True) -> Check:
    """In a headline of the report."""

    def check(run: Run) -> Judgement:
        said = [headline for _, headline in run.findings() if words in headline]
        truth = f"{'says' if is_wanted else 'does not say'} “{words}”"
        return Judgement(truth, said[0] if said else "it is not said", bool(said) == is_wanted)

    return check


def _keeps_the_risks(run: Run) -> Judgement:
    is_advised = (run.results.folder / "recalibration.toml").exists()
    return Judgement("no recalibration", "a recalibration file" if is_advised else "none", not is_advised)


def _chance_is_given(run: Run) -> Judgement:
    area, chance = (run.figure(metric, ending="per episode") for metric in ("auroc", "auroc_by_chance"))
    said = f"{area['estimate']:.3f} per stay, beside {chance['estimate']:.3f} by chance"
    return Judgement("chance", said, bool(area["lower"] <= chance["estimate"] <= area["upper"]))


def _advice_is_recent(run: Run) -> Judgement:
    scored = run.results["samples"].merge(run.results["predictions"].dropna(subset="p_AML")[["patient_id"]])
    since, used = (
        (scored["at"] >= "2021-03-01").sum(),
        run.figure("since_last_change", "recalibration")["count"],
    )
    return Judgement(f"advice from the {since} patients since the change", f"from {used:.0f}", used == since)


HOLDS, FALLS_SHORT = verdict("holds"), verdict("fails", "worse")
_RANKED = {"link": ["by reference", "by the stay's list"], "main": ["rank", "use"]}
_OLD_STROKES = Fibrillation(slope=0.08, coded_again=0.25)
_FEW_ATTEND = Fibrillation(risk=0.037, attending=1 / 3)
CASES = {
    "A clean hospital for LACE": Case(Discharges(years=2), [AUROC, RISK, HOLDS]),
    "A clean hospital for LACE, which codes days after discharge": Case(
        Discharges(years=2),
        [AUROC, RISK, HOLDS],
        dialects={"recorded": ["days later"], "link": _RANKED["link"]},
    ),
    "A clean hospital for CHA2DS2-VASc": Case(Fibrillation(), [AUROC, RISK, HOLDS]),
    "A clean hospital for KFRE": Case(KidneyClinic(), [AUROC, RATIO, HOLDS]),
    # The last contact understates follow-up here, so the true ratio is asked only of the alternative.
    "A clean hospital for KFRE, which is still enrolling": Case(
        KidneyClinic(is_still_enrolling=True), [AUROC, _RATIO_IF_ALL_FOLLOWED, HOLDS]
    ),
    "A clean hospital for NEWS2": Case(Wards(), [AUROC, RISK, HOLDS]),
    "A clean hospital for MELD-Na": Case(LiverUnit(), [AUROC, RISK, HOLDS]),
    "The stroke unit lists old illnesses with their onset": Case(
        Fibrillation(slope=0.08, coded=0.6), [AUROC, FALLS_SHORT]
    ),
    "An old stroke is coded again, and diagnoses are ranked": Case(
        _OLD_STROKES, [AUROC, RISK, FALLS_SHORT], dialects=_RANKED
    ),
    "An old stroke is coded again, and they are not": Case(
        _OLD_STROKES,
        [says("it hangs on the choice “Only patients with no earlier stroke”")],
        dialects={"main": ["unmarked"]},
    ),
    "A third attend a clinic, and the site says that every stroke comes here": Case(
        _FEW_ATTEND, [AUROC, RISK], 'mapping.outcomes = "all"'
    ),
    "A third attend a clinic, and the site does not say so": Case(
        _FEW_ATTEND, [says("is not firm"), says("within 1 year was", False)]
    ),
    "Mild kidney cases have results, but few Encounters": Case(
        KidneyClinic(mild_cases_visit=False), [AUROC, RATIO, HOLDS]
    ),
    "Half start dialysis elsewhere": Case(KidneyClinic(elsewhere=0.5), [_keeps_the_risks]),
    "Anticoagulants start sooner at higher scores": Case(
        Fibrillation(15_000, risk=0.1, treated=0.7), [AUROC, RISK, HOLDS]
    ),
    "8% of stays end in a transfer": Case(Discharges(years=2, transfers=0.08), [AUROC, RISK, HOLDS]),
    "30% of stays are deliveries": Case(
        Discharges(years=2, deliveries=0.3, slope=0.06), [AUROC, RISK, verdict("fails")]
    ),
    "As many go to intensive care as planned as deteriorate": Case(Wards(planned=0.08), [AUROC, RISK, HOLDS]),
    "KFRE is right, in a clinic with eGFR 10 to 25": Case(
        KidneyClinic(egfr=(10, 25), albumin_spread=1.3), [AUROC, verdict("alike")]
    ),
    "The true log hazard is 0.67 of KFRE's": Case(
        KidneyClinic(egfr=(2, 59), albumin_spread=3, slope=0.67), [AUROC, verdict("miscalibrated", "worse")]
    ),
    "From year three, treatment halves the risk of those flagged": Case(
        KidneyClinic(8000, treated_from=2),
        [AUROC, RATIO, HOLDS, _keeps_the_risks],
        'analysis.live_since = 2017-01-01\nmapping.outcomes = "all"',
    ),
    "The model is each patient's true risk": Case(
        KidneyClinic(12_000, dying=1e-6), [HOLDS, says("No group clearly differs")]
    ),
    "Five pooled sites, with risks three times too high": Case(
        KidneyClinic(3000, hazard=0.22), [RATIO, says("times too high"), says("should hold", False)], sites=5
    ),
    "Five pooled sites, with right risks": Case(KidneyClinic(2500), [RATIO, says("should hold")], sites=5),
    "A score of pure noise, every 4 hours": Case(Wards(warning=0), [_chance_is_given, verdict("fails")]),
    "O/E is 0.97, in 9,000 patients": Case(
        KidneyClinic(9000, egfr=(5, 35), dying=0.02), [RATIO, says("No large bias"), says("too high", False)]
    ),
    "The leukaemia demo, whose analyser changed": Case(None, [_advice_is_recent]),
}
