"""The site file that `init` writes."""

import textwrap
from pathlib import Path

from pipeline.errors import CohortError
from pipeline.study.definition import EventDefinition
from pipeline.study.load import BUNDLED, DEFAULT, bundled_names, load_study

_WIDTH, _MOST_CODES_SHOWN = 115, 4


def site_file(base: str) -> str:
    """Every table is commented out, header included, so that the lines from `doctor` can be pasted at the end."""
    if base not in bundled_names():
        raise CohortError(f"--study names no bundled study. Bundled: {', '.join(bundled_names())}.")
    study = load_study(base)
    mapping, outcome = ["mapping"], study.cohort.outcome
    if outcome and outcome.counts_later_deaths:
        mapping.append("deaths")
    if outcome and outcome.follow_up == "data_end":
        mapping.append("data-end")
    stated: dict[str, EventDefinition] = dict(study.definition).get("events", {})
    events = (_event(name, event, bool(study.cohort.events[name].values)) for name, event in stated.items())
    texts = [_part("head"), "".join(map(_part, mapping)), _part(study.kind), *events, _part("tail")]
    return "\n".join(texts).replace("{base}", base)


def write_site_file(path: Path, base: str | None) -> None:
    text = site_file(base or DEFAULT)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise CohortError(f"{path} already exists, and was left as it is. Give another name.") from None


def _part(name: str) -> str:
    return (BUNDLED / f"_site-{name}.toml").read_text(encoding="utf-8")


def _event(name: str, event: EventDefinition, has_values: bool) -> str:
    """What the study looks for, and the keys under which a site adds to that."""
    if event.resource in (None, "Encounter"):
        return ""
    selecting = {key: getattr(event, key) for key in ("codes", "icd10", "icd9", "atc", "names")}
    selecting["listed codes"] = tuple(listed.code for listed in event.lists)
    sought = "; ".join(f"{key} {_shortened(codes)}" for key, codes in selecting.items() if codes)
    if event.whole_systems:
        sought = "any code in its systems, or in the system of a code that you add"
    unit = f", in {event.unit}" if event.unit and event.unit != "1" else ""
    about = f"{event.title or name}: {event.resource}{unit}. The study has {sought}."
    lines = [f"[mapping.events.{name}]", 'codes = ["YOUR-SYSTEM|YOUR-CODE"]']
    if event.unit:
        lines.append('units = { "YOUR-UNIT" = 1 }')
    if has_values:
        lines.append('values = { "YOUR-ANSWER" = 0 }')
    comment = textwrap.wrap(about, _WIDTH, break_on_hyphens=False, break_long_words=False)
    return "".join([*(f"## {line}\n" for line in comment), *(f"# {line}\n" for line in lines)])


def _shortened(codes: tuple[str, ...]) -> str:
    more = len(codes) - _MOST_CODES_SHOWN
    return ", ".join(codes[:_MOST_CODES_SHOWN]) + (f" and {more} more" if more > 0 else "")
