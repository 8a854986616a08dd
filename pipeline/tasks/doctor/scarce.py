"""Results that the study needs and that no patient or few have, with the commonest that the source has instead."""

from pipeline.fhir.references import key_of
from pipeline.study.analytes import Analyte
from pipeline.study.base import Study
from pipeline.tasks.doctor.coverage import LATEST, Coverage
from pipeline.tasks.doctor.findings import Findings, commonest
from pipeline.tasks.doctor.labs import sorted_out
from pipeline.tasks.doctor.lookalikes import LocalCode, are_alike
from pipeline.tasks.doctor.remedies import MOST_CODES, remedy, unused
from pipeline.tasks.doctor.results import results_of, values_of
from pipeline.tasks.doctor.sample import Observation, Sample
from pipeline.tasks.doctor.trial import Trial
from pipeline.tasks.doctor.wanted import measurements

_TITLE = "The commonest results that the study does not read"
_FOR_A_MONTH = 10
"""With fewer results, the month in which a code first appears would come close to a patient's date."""


def examine_scarce(
    sample: Sample, study: Study, trial: Trial, coverage: Coverage, findings: Findings
) -> None:
    title = f"How many of the {len(coverage.has):,} {coverage.rows} have a usable result"
    findings.show(title, ("input", "of all", f"of the latest {LATEST}"), coverage.listed())
    wanted, (mapped, local) = measurements(study), sorted_out(sample, study)
    own = {name: [each for _, each in mapped.get(name, ())] for name in wanted}
    absent = [name for name in wanted if not own[name] and name not in trial.found]
    scarce = {name: lack for name, lack in coverage.scarce.items() if name not in absent}
    if never := [name for name in mapped if name not in scarce and trial.never_found(name)]:
        findings.problems.append(unused(never, "Observations"))
    if absent or scarce:
        _show_unread(local, [(wanted[name], own[name]) for name in (*absent, *scarce)], findings)
    needed, table = (
        {name for name in wanted if wanted[name].required or not study.analytes},
        _TITLE if local else None,
    )
    if gone := [name for name in absent if name in needed]:
        advice = remedy(study, gone, "Observation", table, findings)
        findings.problems.append(f"The sample has no result for {', '.join(gone)}. {advice}")
    by_advice: dict[str, list[str]] = {}
    for name in filter(needed.__contains__, scarce):
        advice = _despite_results(wanted[name], own[name], coverage) or remedy(
            study, [name], "Observation", table, findings, are_absent=False
        )
        by_advice.setdefault(advice, []).append(scarce[name])
    findings.problems += [" ".join([*lacks, advice]) for advice, lacks in by_advice.items()]


def _despite_results(analyte: Analyte, own: list[Observation], coverage: Coverage) -> str | None:
    """The cause, where most of the latest patients who lack a usable result do have one under a known code."""
    patients = coverage.latest_without(analyte.name)
    theirs = [each for each in own if key_of(each.subject, "Patient") in patients]
    if 2 * len({patients[key_of(each.subject, "Patient") or ""] for each in theirs}) <= len(
        {*patients.values()}
    ):
        return None
    results = results_of(theirs, analyte)
    if 2 * sum(each.is_known and each.value is not None for each in results) < len(results):
        return 'Its code is known, but its units or values cannot be used. The table "Model inputs" lists the units.'
    return (
        "Its code is known, and most of the latest such patients do have a result, but not one that counts. Those "
        "results lie outside the time that the study looks at, or are withdrawn or have no value. "
        "Check their times and statuses in the source, and time_zone under [mapping]."
    )


def _show_unread(
    local: list[LocalCode], lacking: list[tuple[Analyte, list[Observation]]], findings: Findings
) -> None:
    """After the commonest come rarer ones that would fit, since a new code has had little time to become common."""
    usual = [(analyte, values_of(results_of(own, analyte))) for analyte, own in lacking if analyte.unit]
    rows = []
    for position, code in enumerate(local):
        own = code.observations
        fits = [analyte.name for analyte, values in usual if are_alike(results_of(own, analyte), values)]
        if position < MOST_CODES or fits:
            first = min(filter(None, (each.taken for each in own)), default="")[: len("2024-01")]
            units = commonest((each.valueQuantity.code or each.valueQuantity.unit for each in own), 3)
            month = first if len(own) >= _FOR_A_MONTH else ""
            rows.append((code.token, min(code.names, default=""), len(own), units, month, ", ".join(fits)))
    header = ("code", "name", "results", "units", "first seen", "its unit and values would fit")
    findings.show(_TITLE, header, rows[: 2 * MOST_CODES])
