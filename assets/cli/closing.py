"""The summary that closes a run. It is read by whoever owns the output folder, so it hides no count."""

from functools import partial
from pathlib import Path
from typing import Any

from assets.cli.terminal import say, show_reports, show_table
from pipeline.analyses import analyses_of, page
from pipeline.analyses.base import Results
from pipeline.report.blocks import Finding, ReportTable
from pipeline.report.disclosure import INTERNAL
from pipeline.report.wording import as_words, refusal_in_words
from pipeline.run import comparison, sharing
from pipeline.run.context import DEMO_NOTICE, Settings, study_of
from pipeline.store.parquet import read_table
from pipeline.store.runs import manifest, remarks
from pipeline.study.base import Study
from pipeline.tables.collection import Tables

_MAIN_FIGURES = ("auroc", "brier")


def show_closing(latest: Path, settings: Settings) -> None:
    facts = manifest(latest)
    if settings.demo:
        say(f"\n{DEMO_NOTICE}", "yellow")
    _show_attrition(latest)
    study = study_of(settings)
    show_verdicts(latest, study)
    _show_new_rules(facts.get("new_rules"))
    say(f"\n{comparison.sentence(facts, INTERNAL)}")
    for remark in remarks(facts, partial(refusal_in_words, study)):
        say(remark, "yellow")
    show_files(latest, study)


def show_files(latest: Path, study: Study) -> None:
    if (facts := manifest(latest))["shared"]["carried_forward"]:
        say(f"\n{sharing.notice(facts, study)}", "yellow")
    if facts.get("summaries") == {}:
        few = f"no class has {study.analysis.min_count} cases and as many controls"
        why = few if study.has_model else "the study names no model"
        say(f"\nThere is no site summary: {why}.")
    show_reports(latest)


def _show_attrition(latest: Path) -> None:
    attrition = read_table(latest, "attrition")
    rows: dict[str, list[str]] = {}
    for step, left, out in attrition[["step", "remaining", "excluded"]].itertuples(index=False):
        rows.setdefault(step, [step]).append(f"{left:,} (-{out:,})" if out else f"{left:,}")
    show_table("Attrition", ["step", *attrition["group"].unique()], rows.values())


def show_verdicts(latest: Path, study: Study) -> None:
    analyses = analyses_of(study)
    names = [path.stem for path in latest.glob("*.parquet")]
    results = Results.exact(study, Tables.of_folder(latest, names), analyses, page.digests(study))
    blocks = [block for analysis in analyses for block in analysis.closing(results)]
    for block in as_words(blocks, study.model.classes):
        if isinstance(block, ReportTable):
            show_table(block.title, block.header, block.rows)
        elif isinstance(block, Finding):
            say(f"\n{block.headline}", "bold")
            say(block.text)
        else:
            say(f"\n{block}")


def _show_new_rules(new_rules: dict[str, Any] | None) -> None:
    if new_rules is None:
        return
    say("\n" + " ".join(new_rules["causes"]), "yellow")
    flow, figures = new_rules["flow"], new_rules["figures"]
    main = [figure for figure in figures if figure["metric"] in _MAIN_FIGURES] or figures[:10]
    for title, keys, changes in (
        ("What changed in the flow chart", ["step", "group"], flow),
        ("What changed in the figures (all are in manifest.json)", ["group", "class", "figure"], main),
    ):
        rows = [
            [f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row.values()] for row in changes
        ]
        if rows:
            show_table(title, [*keys, "before", "now"], rows)
    if not (flow or main):
        say("The flow chart and the figures are the same as before.")
