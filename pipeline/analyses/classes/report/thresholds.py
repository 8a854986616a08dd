"""Whether other cutoffs would do better."""

from collections.abc import Iterator
from itertools import product

from pipeline.analyses.classes.advice import advice
from pipeline.analyses.classes.report.calls import HEADINGS
from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import (
    APPARENT,
    KINDS,
    OPERATING_POINTS,
    OUT_OF_BAG,
    PRESENT,
    RECALIBRATION,
)
from pipeline.report.blocks import Block, Finding, Grid, Section
from pipeline.report.wording import HIDDEN, NONE, estimate, exactly, interval, percent
from pipeline.tables.results import WITHHELD, Figure

_CHOSEN = (
    "These cutoffs are for illustration, and are not advised. They were chosen on these same patients, so new patients "
    "may fare worse."
)
_HOW = (
    "New cutoffs were fitted to local patients, to make confident diagnoses and rulings-out as sure as they can be. "
    "Each patient was then judged by cutoffs that were fitted without them, so the counts after are estimates. A "
    "present cutoff of 0.9 accepts one wrong call for nine right ones. A change is advised only where it clearly "
    "gains at the present cutoff's rate. If you weigh a wrong call otherwise, decide from the counts."
)
_FILE = (
    "The file cutoffs.toml follows this advice. Its cutoffs are for the model's present probabilities, so do not "
    "adopt them together with a recalibration."
)
_FOR = {"confident": "for a confident diagnosis", "excluded": "for ruling it out"}
_ADVICE = {"keep": "Keep", "change": "Change", "unset": "None is set"}


def verdicts(results: ClassResults) -> Iterator[tuple[str, str]]:
    for (name, kind), found in advice(results.study, results.rows(RECALIBRATION)).items():
        yield _key(name, kind), found.verdict


def _key(name: str, kind: str) -> str:
    return f"{kind} cutoff of {name}"


def section(results: ClassResults) -> Section:
    blocks, points = list(_advice(results)), list(_operating_points(results))
    if points and not blocks:
        text = "The table shows what other cutoffs would find. For advice, set analysis.recalibration = true."
        blocks = [Finding("No other cutoff was tested against the present ones.", text)]
    return Section("Would other cutoffs do better?", [*blocks, *points])


def _advice(results: ClassResults) -> Iterator[Block]:
    if not results.views(RECALIBRATION):
        return
    yield from (_finding(results, name) for name in results.classes)
    if calls := [each for each in product(results.classes, KINDS) if _verdict(results, *each) != "few"]:
        yield _HOW
        yield _FILE
        yield from (_cutoffs(results, calls), _counts(results, calls))


def _verdict(results: ClassResults, name: str, kind: str) -> str:
    return results.base.verdicts[_key(name, kind)]


def _finding(results: ClassResults, name: str) -> Finding:
    found = {kind: _verdict(results, name, kind) for kind in KINDS}
    if "few" in found.values():
        least = results.settings.min_cases
        text = f"New ones would take at least {least} patients with {name} and {least} without."
        return Finding(f"{name}: keep the cutoffs, as there are too few patients to fit new ones.", text)
    parts = [
        f"there is no cutoff {_FOR[kind]} yet" if verdict == "unset" else f"{verdict} the cutoff {_FOR[kind]}"
        for kind, verdict in found.items()
    ]
    both = {"keep": "keep both cutoffs", "change": "change both cutoffs", "unset": "there are no cutoffs yet"}
    headline = both[found["confident"]] if len(set(found.values())) == 1 else ", and ".join(parts)
    text = " ".join([*(_effect(results, name, kind) for kind in KINDS), f"That is among {results.everyone}."])
    return Finding(f"{name}: {headline}.", text, "unsure" if "change" in found.values() else "plain")


def _effect(results: ClassResults, name: str, kind: str) -> str:
    before, after = _before_and_after(results, name, kind)
    present, fitted = _values(results, name, kind)
    right, wrong = (
        f"stay at {results.count(old)}"
        if old == new
        else f"go from {results.count(old)} to {results.count(new)}"
        for old, new in ((before.count, after.count), (before.rest, after.rest))
    )
    instead = f" instead of {present}" * (present != NONE)
    effect = (
        f"If it were confident from {fitted}{instead}, wrong diagnoses would {wrong}, and right ones {right}"
        if kind == "confident"
        else f"If it ruled {name} out up to {fitted}{instead}, missed cases would {wrong}, and patients rightly "
        f"cleared {right}"
    )
    return effect + (": no clear gain." if _verdict(results, name, kind) == "keep" else ".")


def _before_and_after(results: ClassResults, name: str, kind: str) -> tuple[Figure, Figure]:
    views, key = results.views(RECALIBRATION), (name, f"{kind}_right_among_scored")
    return views[PRESENT,][key], views[OUT_OF_BAG,][key]


def _values(results: ClassResults, name: str, kind: str) -> tuple[str, str]:
    present = getattr(results.study.model.cutoffs.get(name), kind, None)
    fitted = results.views(RECALIBRATION)[APPARENT,][name, f"{kind}_cutoff_rounded"]
    return exactly(present), estimate(fitted, exactly)


def _cutoffs(results: ClassResults, calls: list[tuple[str, str]]) -> Grid:
    rows = [
        [
            HEADINGS[kind].format(name) + (", at or above" if kind == "confident" else ", at or below"),
            _ADVICE[_verdict(results, name, kind)],
            *_values(results, name, kind),
        ]
        for name, kind in calls
    ]
    header = ["Call", "Advice", "Before", "After"]
    note = "After is the new cutoff, whether it is advised or not."
    whom = f"{results.whom}, to whom the new ones were fitted"
    return Grid("cutoffs", "The present and the new cutoffs", header, rows, note, labels=2, whom=whom)


def _counts(results: ClassResults, calls: list[tuple[str, str]]) -> Grid:
    rows = []
    for name, kind in calls:
        before, after = _before_and_after(results, name, kind)
        counts = before.rest, after.rest, before.count, after.count
        rows.append([HEADINGS[kind].format(name), *map(results.count, counts)])
    header = ["Call", "Wrong before", "Wrong after", "Right before", "Right after"]
    note = "A wrong ruling-out is a missed case. recalibration.parquet has the calls by true diagnosis."
    title = "Calls with the present and the new cutoffs"
    return Grid("recalibration", title, header, rows, note, whom=results.everyone)


def _operating_points(results: ClassResults) -> Iterator[Grid]:
    rows = [
        [name, *_operating_point(view, name, fixed, target)]
        for name in results.classes
        for (fixed, target), view in results.views(OPERATING_POINTS).items()
        if results.main[name, "auroc"].estimate is not None
    ]
    if rows:
        header = ["Diagnosis", "Required", "In words", "Cutoff", "Sensitivity"]
        title = "What one cutoff finds at a required specificity or PPV"
        yield Grid(
            "operating_points",
            title,
            header,
            rows,
            _CHOSEN,
            labels=3,
            whom=results.whom,
            folded=bool(results.views(RECALIBRATION)),
        )


def _operating_point(view: View, name: str, fixed: str, target: float) -> list[str]:
    threshold, found = view[name, "threshold_rounded"], view[name, "sensitivity"]
    required = f"{'PPV' if fixed == 'ppv' else 'Specificity'}\N{NO-BREAK SPACE}{100 * target:g}%"
    if threshold.estimate is None:
        return [required, "No cutoff reaches that and still finds a case.", NONE, NONE]
    cost = f"flags at most {100 - 100 * target:g} of 100 without"
    cost = f"at least {100 * target:g} of 100 flagged have it" if fixed == "ppv" else cost
    words = f"Of 100 patients with {name} it finds {estimate(found, percent).removesuffix('%')}, and {cost}."
    return [
        required,
        HIDDEN if found.reason == WITHHELD else words,
        exactly(threshold.estimate),
        interval(found, percent),
    ]
