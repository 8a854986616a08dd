"""How many patients a precise validation takes at the local prevalence, and how many there are."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pipeline.analyses.base import Analysis, Results, figure_rows
from pipeline.analyses.episodes import counted
from pipeline.analyses.samples import Row, Samples, has_risks, has_scores, outcome_names
from pipeline.metrics import sample_size
from pipeline.metrics.episodes import PER_EPISODE
from pipeline.report.blocks import Finding, ReportTable, Section
from pipeline.report.wording import HIDDEN, NONE, decimal, estimate, listed, measured
from pipeline.study.base import Study
from pipeline.tables.computed import AssetResult
from pipeline.tables.results import ALL, METRICS, Figure, figure_table

TABLE = figure_table(
    "sample_size",
    "The samples that a precise AUROC, O/E and calibration slope take, beside the n that there are",
)
_AIMS = {
    "needed_for_auroc": "AUROC to ±0.05",
    "needed_for_observed_expected": "Observed over predicted to ±0.1",
    "needed_for_calibration_slope": "Calibration slope to ±0.1",
}
_NEEDS = "takes cases, controls and an AUROC between 0.5 and 1"
_WITHIN = {"its ranking": "to within 5 points", "its risks": "to within a tenth"}
_VERDICTS = {"enough": "large enough", "unsure": "perhaps large enough", "too few": "too small"}
_METHOD = (
    "The size of the cohort was not planned: it is what the data holds. The size needed follows Riley et al. (Stat Med "
    "2021;40:4230), for independent patients with a known outcome. For the calibration slope, the model is taken to be "
    "calibrated, with logits that are normal in cases and in controls."
)


class _Case(NamedTuple):
    """A class or the outcome, with what its sizes follow from."""

    name: str
    prevalence: Figure
    auroc: float | None
    is_expected: bool
    exact_auroc: float | None

    @property
    def exact(self) -> "_Case":
        return self._replace(prevalence=self.prevalence.exact, auroc=self.exact_auroc)


def analyses(study: Study) -> Iterator[Analysis]:
    if has_scores(study):
        yield Analysis(
            TABLE.name,
            TABLE.description,
            (TABLE,),
            _compute,
            sections=_section,
            methods={"Sample size": _METHOD},
            needs=(METRICS.name,),
            reads_samples=False,
        )


def _cases(study: Study, metrics: Sequence[Row]) -> Iterator[_Case]:
    """The steps of a stay are far from independent, so with episodes it is stays that are counted."""
    figures = {(row["class"], row["metric"]): row["figure"] for row in metrics if row["group"] == ALL}
    for name in outcome_names(study):
        key = counted(study, PER_EPISODE) if study.has_episodes else name
        expected = study.expected_auroc(name)
        prevalence = figures.get((key, "prevalence")) or figures.get((key, "observed"), Figure())
        seen = figures.get((key, "auroc"), Figure())
        shown, exact = (
            expected or (area and round(area, 2)) for area in (seen.estimate, seen.exact.estimate)
        )
        yield _Case(name, prevalence, shown, expected is not None, exact)


def _needed(study: Study, case: _Case) -> dict[str, int | None]:
    """None where the prevalence is 0 or 1 or only bounded, or the AUROC is not between chance and perfect."""
    share = case.prevalence.estimate if case.prevalence.is_plain else None
    share = share if share and share < 1 else None
    area = case.auroc if case.auroc and 0.5 < case.auroc < 1 else None
    sizes = [sample_size.for_auroc(share, area) if share and area else None]
    if has_risks(study):
        sizes.append(sample_size.for_observed_expected(share) if share else None)
        sizes.append(
            sample_size.for_slope(*sample_size.calibrated_logits(share, area)) if share and area else None
        )
    return dict(zip(_AIMS, sizes, strict=False))


def _compute(samples: Samples) -> AssetResult:
    study, reason = samples.study, f"it {_NEEDS}"
    rows = (
        Figure(size, n=case.prevalence.n, count=case.prevalence.count, reason=None if size else reason).row(
            case.name, metric
        )
        for case in _cases(study, figure_rows(METRICS, samples.tables))
        for metric, size in _needed(study, case).items()
    )
    return AssetResult({TABLE.name: TABLE.frame(rows)})


def _section(results: Results) -> Iterator[Section]:
    """The sizes are worked out again from this copy's own figures: exact ones would give the exact counts back."""
    study = results.study
    cases = list(_cases(study, results.rows(METRICS)))
    word = "stays" if study.has_episodes else results.unit
    needed = [_needed(study, case) for case in cases]
    rows = [
        [f"{word.capitalize()} here", *(results.count(case.prevalence.n) for case in cases)],
        [
            f"Of them, with the {results.noun}",
            *(results.count(case.prevalence.count) for case in cases),
        ],
        ["Share with it", *(estimate(case.prevalence, _percent) for case in cases)],
        ["AUROC assumed", *map(_assumed, cases)],
        *(
            [
                f"Needed: {_AIMS[aim]}",
                *(_size(results, case, aim, sizes[aim]) for case, sizes in zip(cases, needed, strict=True)),
            ]
            for aim in needed[0]
        ),
    ]
    note = (
        f"The {word} that a 95% interval of each width takes at the local prevalence (Riley et al. 2021), and whether "
        "this cohort has that many. A size that the answer gives is from Hanley and McNeil's formula, and can differ."
    )
    if results.disclosure.rounds:
        note += " The sizes follow from the rounded figures, but are judged on the exact ones."
    if not all(case.prevalence.is_share for case in cases):
        note += " Those whose follow-up ended early tell less than others, so with them it takes more."
    if any(cell.endswith("unsure") for row in rows for cell in row):
        note += f" Unsure: there are enough {word}, but fewer patients than that, and a patient's {word} are alike."
    header = ["Figure", *(study.title_of(case.name) for case in cases)]
    everyone = "the stays that got a score" if study.has_episodes else results.denominator
    grid = ReportTable(TABLE.name, "The sample size needed", header, rows, note, denominator=everyone)
    conclusions = (_conclusion(results, case, sizes, word) for case, sizes in zip(cases, needed, strict=True))
    yield Section("Is the cohort large enough?", [*conclusions, grid])


def _by_aim(needed: Mapping[str, int | None]) -> dict[str, int]:
    ranking, *of_risks = needed.values()
    sizes = {"its ranking": ranking, "its risks": max(filter(None, of_risks), default=None)}
    return {aim: size for aim, size in sizes.items() if size}


def _conclusion(results: Results, case: _Case, needed: Mapping[str, int | None], word: str) -> Finding:
    known, exact = _by_aim(needed), _by_aim(_needed(results.study, case.exact))
    if not (exact and (known or results.is_shareable(case.prevalence))):
        return Finding(
            results.about(case.name, "the size needed cannot be given."),
            f"That {_NEEDS}, from enough patients.",
            "unsure",
        )
    aims: dict[str, list[str]] = {}
    for aim, size in exact.items():
        aims.setdefault(_verdict(results, case, size), []).append(aim)
    headline = ", and ".join(
        f"{_VERDICTS[verdict]} to pin down {listed(met)}" for verdict, met in aims.items()
    )
    needs = listed([f"about {measured(size)} to know {aim} {_WITHIN[aim]}" for aim, size in known.items()])
    text = f"It has {results.count(case.prevalence.n)} {word}."
    if needs:
        text += f" It takes {needs}."
    if "unsure" in aims:
        patients = results.count(results.patients.n)
        text += f" But it has only {patients} patients, and a patient's {word} are alike."
    return Finding(
        results.about(case.name, f"the cohort is {headline}."),
        text,
        "plain" if [*aims] == ["enough"] else "unsure",
    )


def _percent(value: float | None) -> str:
    return NONE if value is None else f"{float(f'{100 * value:.2g}'):g}%"


def _assumed(case: _Case) -> str:
    if case.auroc is None:
        return NONE
    return f"{decimal(case.auroc)}, as {'expected' if case.is_expected else 'found here'}"


def _size(results: Results, case: _Case, aim: str, size: int | None) -> str:
    if size is None:
        return HIDDEN if results.disclosure.rounds and not (case.prevalence.is_plain and case.auroc) else NONE
    return f"{measured(size)}: {_verdict(results, case, _needed(results.study, case.exact)[aim] or size)}"


def _verdict(results: Results, case: _Case, size: int) -> str:
    """`size` is the one that the exact figures give."""
    if case.prevalence.exact.n < size:
        return "too few"
    return "enough" if results.patients.exact.n >= size else "unsure"
