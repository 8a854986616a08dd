"""Reads site summaries, and refuses those that do not belong in one pool."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from pipeline.errors import CohortError
from pipeline.tables.results import ALL
from pipeline.tables.summary import CALIBRATION, FORMAT, LOG_RATIO, POOLED, UNNAMED, VERSION, Summary

MAX_BYTES = 1_000_000
_MOST_NAMED = 8


class Received(NamedTuple):
    path: Path
    summary: Summary


class _Heading(BaseModel):
    format: str
    format_version: int


def read_summary(path: Path) -> Received:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CohortError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a site summary. Is it one?")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        heading = _Heading.model_validate_json(text)
        if heading.format == FORMAT and not 1 <= heading.format_version <= VERSION:
            raise CohortError(
                f"{path} is a summary in format {heading.format_version}, and this fhir-cohort pools formats "
                f"1 to {VERSION}. Upgrade fhir-cohort here."
            )
        return Received(path, Summary.model_validate_json(text))
    except OSError as error:
        raise CohortError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise CohortError(
            f"{path} is not a site summary, or a damaged one ({'.'.join(map(str, first['loc'])) or 'the file'}: "
            f"{first['msg']}). Give the files in a run's summaries/ folder."
        ) from None


def files_in(path: Path) -> list[Path]:
    """A folder stands for the summaries in it."""
    files = sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_dir() else [path]
    if not files:
        raise CohortError(f"{path} holds no .json file. Give a run's summaries/ folder, or the files in it.")
    return files


def without_total(received: list[Received]) -> list[Received]:
    """One run's summaries can only mean its groups. Beside another site's, `all` may be the one meant."""
    parts = [file for file in received if file.summary.grouped_by]
    is_one_run = len({(file.summary.origin, file.summary.site) for file in received}) == 1
    return parts if is_one_run and len(received) - 1 == len(parts) > 1 else received


def require_poolable(received: Sequence[Received]) -> None:
    """Fails with every file that is at fault."""
    same = "Leave it out, or have its site run the same"
    known = {
        old: summary.definition_sha256 for _, summary in received for old in summary.format_1_definitions
    }

    def definition(summary: Summary) -> str:
        return known.get(summary.definition_sha256, summary.definition_sha256)

    faults = [
        *_unlike(received, "model", lambda summary: summary.model.sha256, f"{same} model."),
        *_unlike(received, "cohort definition", definition, f"{same} [definition]."),
        *_unlike(
            received,
            "kind of data",
            lambda summary: "synthetic" if summary.synthetic else "real",
            "Leave it out.",
        ),
        *(fault for pair in combinations(received, 2) if (fault := _overlap(*pair))),
    ]
    if faults:
        more = [f"And {len(faults) - _MOST_NAMED} more."] if len(faults) > _MOST_NAMED else []
        raise CohortError("\n".join(["These summaries cannot be pooled.", *faults[:_MOST_NAMED], *more]))


def _unlike(
    received: Sequence[Received], what: str, read: Callable[[Summary], str], remedy: str
) -> Iterator[str]:
    """The odd ones out are those that differ from the most."""
    values = [read(file.summary) for file in received]
    for usual, _ in Counter(values).most_common(1):
        example = received[values.index(usual)].path
        for file, value in zip(received, values, strict=True):
            if value != usual:
                yield f"- {file.path} is of another {what} ({value[:12]}) than {example} ({usual[:12]}). {remedy}"


def _areas(summary: Summary) -> dict[str, object]:
    """What summaries of the same patients share in any format."""
    later = {LOG_RATIO, "expected_auroc"}
    return {name: figures.model_dump(exclude=later) for name, figures in summary.classes.items()}


def _overlap(one: Received, other: Received) -> str | None:
    first, second = one.summary, other.summary
    named = first.site and second.site
    is_same_site = first.site == second.site if named else first.origin == second.origin
    both = f"- {one.path} and {other.path}"
    if _areas(first) == _areas(second) and any(of_class.auroc for of_class in first.classes.values()):
        return f"{both} hold the same figures, so the same patients would count twice. Leave one out."
    if is_same_site and first.grouped_by != second.grouped_by:
        return (
            f"{both} overlap: they group one site's patients in two ways. Give `all` or its parts, not both."
        )
    if is_same_site and first.group == second.group:
        return (
            f"{both} come from the same site or source. Keep the later one. If they are two hospitals, have each "
            'set its own site = "..." in its study file.'
        )
    return None


def site_rows(received: Sequence[Received]) -> Iterator[dict[str, Any]]:
    for name, (path, summary) in zip(site_names(received), received, strict=True):
        site = {
            "site": name,
            "file": str(path),
            "source": "summary",
            "includes_training": summary.includes_training,
            "data_end": summary.data_end,
            "min_count": summary.min_count,
        }
        for label, of_class in summary.classes.items():
            row = site | dict(of_class) | {"class": label}
            for metric in ("auroc", *CALIBRATION, LOG_RATIO):
                if value := getattr(of_class, metric):
                    row |= {metric: value.estimate, f"{metric}_variance": value.variance}
            yield row | {f"internal_{key}": value for key, value in of_class.internal or ()}


def site_names(received: Sequence[Received]) -> list[str]:
    """Names that occur twice are numbered in the order given. The table `sites` says which file each is."""
    names = [_name(*file) for file in received]
    uses, seen = Counter([POOLED, *names]), Counter[str]()
    for at, name in enumerate(names):
        seen[name] += 1
        names[at] = name if uses[name] == 1 else f"{name} ({seen[name]})"
    return names


def _name(path: Path, summary: Summary) -> str:
    if summary.group != ALL:
        return f"{summary.site}: {summary.group}" if summary.site else summary.group
    is_renamed = not re.fullmatch(rf"{ALL}([\W\d_]|copy)*", path.stem, re.IGNORECASE)  # as in `all (2).json`
    return summary.site or (path.stem if is_renamed else UNNAMED)
