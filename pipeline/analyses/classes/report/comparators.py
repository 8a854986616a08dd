"""The model against others."""

from collections.abc import Iterator, Mapping

from pipeline.analyses.classes.report.results import ClassResults, View
from pipeline.analyses.classes.tables import COMPARED_MODELS, LOCAL_MODELS
from pipeline.report.blocks import Block, Finding, Grid, Section
from pipeline.report.wording import decimal, estimate, interval, listed, p_value, signed
from pipeline.tables.results import ALL

_LOCAL = {"logistic": "Local logistic regression", "boosted": "Local boosted trees"}
_HOW = (
    "The local models were fitted to these patients alone, on the same inputs. Each patient was scored by a fit "
    "that had not seen them."
)


def section(results: ClassResults) -> Section:
    compare, blocks = results.study.model.compare, list[Block]()
    named = {f"{compare[key].name} ({key})": view for (key,), view in results.views(COMPARED_MODELS).items()}
    local = {_LOCAL[key]: view for (key,), view in results.views(LOCAL_MODELS).items()}
    if named or local:
        blocks.append(_finding(results, named | local))
    if named:
        note, whom = " ".join(_coverage(results, named)), f"those of {results.whom} whom both models scored"
        blocks.append(
            _grid(results, "compared_models", "Other models, on the same patients", named, note, whom)
        )
    if local:
        blocks.append(
            _grid(results, "local_models", "Models fitted to local patients", local, _HOW, results.whom)
        )
    return Section("Would another model do better?", blocks)


def _finding(results: ClassResults, models: Mapping[str, View]) -> Finding:
    compared, better = [], {}
    for name in results.judged:
        gains = {
            model: gain
            for model, view in models.items()
            if (gain := view[name, "auroc_difference"].exact).lower is not None
        }
        compared += [name] * bool(gains)
        if clear := [model for model, gain in gains.items() if (gain.lower or 0) > 0]:
            best = max(clear, key=lambda model: gains[model].estimate or 0)
            theirs, ours = (decimal(models[best][name, each].estimate) for each in ("auroc", "main_auroc"))
            better[name] = f"{best}: an AUROC of {theirs} for {name}, against this model's {ours}."
    if better:
        text = " ".join([*better.values(), "The comparison does not show why."])
        return Finding(f"Another model does better for {listed(list(better))}.", text, "unsure")
    if not compared:
        return Finding(
            "There are too few patients to tell.", "The figures below are only a rough guide.", "unsure"
        )
    text = "A small gain could be unseen, and a model fitted to more patients might do better."
    return Finding(f"No other model does clearly better for {listed(compared, 'or')}.", text)


def _coverage(results: ClassResults, models: Mapping[str, View]) -> Iterator[str]:
    for name, view in models.items():
        both = view[ALL, "scored"]
        yield f"{name} scored {results.count(both.count)} patients, and not {results.count(both.rest)} others."
        if (ALL, "unmatched_rows") in view.figures:
            yield f"{results.count(view[ALL, 'unmatched_rows'].count)} rows of its file match no patient."


def _grid(
    results: ClassResults, name: str, title: str, models: Mapping[str, View], note: str, whom: str
) -> Grid:
    rows = [
        [
            each,
            model,
            *(interval(view[each, metric]) for metric in ("auroc", "main_auroc")),
            interval(view[each, "auroc_difference"], signed),
            estimate(view[each, "delong_p"], p_value),
        ]
        for each in results.classes
        for model, view in models.items()
        if (each, "auroc") in view.figures
    ]
    header = [
        "Diagnosis",
        "Other model",
        "Its AUROC",
        f"AUROC of {results.study.model.name}",
        "Difference",
        "p",
    ]
    return Grid(name, title, header, rows, f"{note} p is from DeLong's paired test.", labels=2, whom=whom)
