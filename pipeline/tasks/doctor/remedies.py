"""What to do about something that the study looks for and the source lacks."""

from collections.abc import Sequence

from pipeline.study.base import Study
from pipeline.tasks.doctor.findings import Findings
from pipeline.tasks.doctor.wanted import declared_events

MOST_CODES = 20


def unused(names: Sequence[str], resources: str) -> str:
    return (
        f"The source has {resources} with the codes of {', '.join(names)}, but none that counts for the study's "
        "patients at the times that it looks at. That can be right for a rare event. Otherwise, check their "
        "statuses, dates and subjects."
    )


def remedy(
    study: Study,
    names: Sequence[str],
    type: str,
    title: str | None,
    findings: Findings,
    are_absent: bool = True,
) -> str:
    """`title` is that of the table of the codes that the source has instead, if it has any."""
    offered = {each.table for each in findings.suggestions if each.key == "codes"}
    left = [name for name in names if study.cohort.events[name].site_key not in offered]
    if not left:
        return "The lines below offer a code."
    table = f"[{study.cohort.events[left[0]].site_key}]" + " (each name has a table of its own)" * (
        len(left) > 1
    )
    if title:
        advice = (
            f'If a code under "{title}" is the right one, add it under {table}. If none is, ask whoever runs the '
            "source: the code may be rarer than those, or the data may not reach the source."
        )
    else:
        advice = (
            f"The sample has no {type} with another code, so no code is missing from the site file. Either the "
            f"hospital {'does not record' if are_absent else 'seldom records'} it, or not all its {type}s reach the "
            "source and can be read with this login."
        )
    index = {each.name for each in study.cohort.stages["index"]}
    if are_absent and (
        own := [name for name in left if name in declared_events(study) and name not in index]
    ):
        advice += f" To go on without it, set absent = true under [{study.cohort.events[own[0]].site_key}]"
        advice += ", and likewise for the others." if own[1:] else "."
    return advice
