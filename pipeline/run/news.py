"""Whether a published run changed the result. It is kept in the manifest, so that any run can say it later."""

from collections.abc import Mapping
from typing import Any

from pipeline.report.disclosure import Disclosure
from pipeline.report.wording import listed
from pipeline.run.comparison import Comparison

KEY = "since_previous_run"
_KINDS = ("entered", "left", "changed")


def since(earlier: Mapping[str, Any], facts: Mapping[str, Any], compared: Comparison) -> dict[str, Any]:
    """For the manifest: the parts of the result that differ, and how many patients entered, left and changed."""
    was, now = earlier.get("shared", {}).get("reasons", {}), facts["shared"]["reasons"]
    kinds = compared.changes.drop_duplicates(["patient_id", "change"])["change"].tolist()
    differs = [*compared.differs, *(name for name in now if was.get(name, now[name]) != now[name])]
    return {"differs": differs} | {kind: kinds.count(kind) for kind in _KINDS}


def headline(facts: Mapping[str, Any]) -> str:
    """One word on a manifest, for a list of runs."""
    if "previous_run" not in facts:
        return "first"
    if KEY not in facts:
        return "published"
    return "changed" if facts[KEY]["differs"] else "unchanged"


def sentence(facts: Mapping[str, Any], disclosure: Disclosure) -> str:
    if "previous_run" not in facts:
        return "This is the first published result, so there is nothing to compare it with."
    if KEY not in facts:
        return "An earlier version published this run. What changed in the cohort is in its changes.parquet."
    if not facts[KEY]["differs"]:
        return "The published result has not changed: the cohort, the figures and the verdicts are the same."
    counts = listed([f"{disclosure.rounded(facts[KEY][kind])} {kind}" for kind in _KINDS])
    has_moved = any(facts[KEY][kind] for kind in _KINDS)
    members = f" In the cohort, {counts}. Those are counts of patients." if has_moved else ""
    return f"The published result has changed. What differs: {listed(facts[KEY]['differs'])}.{members}"
