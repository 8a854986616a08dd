"""For each analyte: its codes and units, what share converts, and what else might be it."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from statistics import median

from pipeline.study.analytes import Analyte, unit_key
from pipeline.study.base import Study
from pipeline.tasks.doctor.findings import Findings, Suggestion, commonest, grouped, share
from pipeline.tasks.doctor.lookalikes import LocalCode, Lookalike, lookalikes
from pipeline.tasks.doctor.paste import literal
from pipeline.tasks.doctor.results import Result, are_plausible, results_of, values_of
from pipeline.tasks.doctor.sample import Coding, Observation, Sample
from pipeline.tasks.doctor.wanted import measurements
from pipeline.tasks.doctor.words import vocabulary

_MOST_LOOKALIKES = 5


def examine_labs(sample: Sample, study: Study, findings: Findings) -> None:
    if not sample.observations:
        return
    mapped, local = sorted_out(sample, study)
    rows: list[tuple[object, ...]] = []
    others: list[tuple[object, ...]] = []
    for name, analyte in measurements(study).items():
        own = mapped.get(name, [])
        results = results_of((each for _, each in own), analyte)
        usable = sum(each.is_known and each.value is not None for each in results)
        units = commonest(each.unit for each in results)
        rows.append((name, len(own), commonest(code for code, _ in own), units, share(usable, len(results))))
        findings.problems += _unusable(analyte, results, study) if study.analytes else []
        alike = lookalikes(analyte, local, results)[:_MOST_LOOKALIKES]
        others += [_row(name, each) for each in alike]
        findings.suggestions += _suggestions(study.cohort.events[name].site_key, analyte, results, alike)
    findings.show("Model inputs", ("input", "results", "codes", "units", "convert and are possible"), rows)
    findings.show(
        "Unmapped codes that look like an input",
        ("input", "code", "name", "results", "units", "doubt"),
        others,
    )


def sorted_out(
    sample: Sample, study: Study
) -> tuple[dict[str, list[tuple[str | None, Observation]]], list[LocalCode]]:
    """The results of each analyte, with the code that matched; and the codes of all other results."""
    wanted = measurements(study)

    @cache
    def analytes_of(system: str | None, code: str | None) -> list[str]:
        return [name for name, each in wanted.items() if each.codes.matches(system, code)]

    loinc = study.mapping.labs.loinc_systems
    mapped, unmapped = [], []
    for each in sample.results:
        codings = [coding for coding in each.code.coding if coding.code]
        if own := {name: c.code for c in codings for name in analytes_of(c.system, c.code)}:
            mapped += [(name, (code, each)) for name, code in own.items()]
        elif codings and each.status not in study.mapping.labs.unusable_statuses:
            unmapped.append((_token(min(codings, key=lambda coding: coding.system in loinc)), each))
    return grouped(mapped), [
        LocalCode(token, own, any(c.system in loinc for each in own for c in each.code.coding))
        for token, own in grouped(unmapped).items()
    ]


def _token(coding: Coding) -> str:
    return f"{coding.system or ''}|{coding.code}"


def _unusable(analyte: Analyte, results: list[Result], study: Study) -> list[str]:
    """For an event, the trial run says this."""
    bad = [each for each in results if not each.is_known or each.value is None]
    if len(bad) <= study.mapping.labs.max_unconvertible_share * len(results):
        return []
    unit = Counter(each.unit for each in bad).most_common(1)[0][0]
    return [
        f"{share(len(bad), len(results))} of the results for {analyte.name} have an unknown unit or an impossible "
        f"value. {unit_remedy(study, analyte, unit)} For a run to go on without those results, raise "
        "max_unconvertible_share under [mapping.labs] above their share."
    ]


def unit_remedy(study: Study, analyte: Analyte, unit: str | None) -> str:
    """For results in this unit that cannot be used."""
    table, written = f"[{study.cohort.events[analyte.name].site_key}.units]", literal(unit or "")
    if analyte.factor(unit):
        return (
            f"The unit {written} is known, but gives values that no patient can have. Ask the laboratory whether "
            "the results are really in that unit."
        )
    if unit and unit_key(unit) in vocabulary()["inconvertible"]:
        return f"The unit {written} measures another quantity, so such results can only be left out."
    return f"Give the factor to {analyte.unit} under {table}, as in {written} = FACTOR."


def _row(name: str, lookalike: Lookalike) -> tuple[object, ...]:
    code, units = lookalike.code, commonest((each.unit for each in lookalike.results), 3)
    return name, code.token, min(code.names, default=""), len(code.observations), units, lookalike.doubt or ""


def _suggestions(
    table: str, analyte: Analyte, mapped: list[Result], alike: list[Lookalike]
) -> Iterator[Suggestion]:
    offered = [each for each in alike if are_plausible(each.results) or (each.results and not mapped)]
    for each in offered:
        called = f"Called {min(each.code.names, default=each.code.token)}"
        why = f"{called}, but {each.doubt}." if each.doubt else f"{called}; its unit and values fit."
        yield Suggestion(table, "codes", [each.code.token], why, is_sure=not each.doubt)
    sure = mapped + [result for each in offered if not each.doubt for result in each.results]
    unsure = [result for each in offered if each.doubt for result in each.results]
    seen = set(vocabulary()["inconvertible"])
    for results in (sure, unsure):
        unknown = grouped((unit_key(each.unit or ""), each) for each in results if not each.is_known)
        for key in sorted(unknown.keys() - seen):
            own = unknown[key]
            why, is_sure = (
                _about_unit(analyte, own, values_of(mapped)),
                results is sure and are_plausible(own),
            )
            yield Suggestion(f"{table}.units", literal(own[0].unit or ""), own[0].factor, why, is_sure)
        seen.update(unknown)


def _about_unit(analyte: Analyte, results: list[Result], usual: list[float]) -> str:
    if results[0].factor:
        possible = share(len(values_of(results)), len(results))
        return f"To {analyte.unit}, by the units' prefixes; {possible} of the values are then possible."
    why = f"Ask the laboratory whether this converts to {analyte.unit}, and by what factor."
    why = why if results[0].unit else f"For results with no unit. {why}"
    middle = median(each.number for each in results)
    if usual and middle > 0 and 1 / 2 < median(usual) / middle < 2:
        why += " As they stand, the numbers are like those in known units."
    return why
