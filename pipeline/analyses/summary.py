"""Writes `summaries/<group>.json`: what a site sends to `pool`. It is made of figures that passed the boundary."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from math import log
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

from pipeline.analyses import cohort
from pipeline.analyses.base import Analysis, figure_rows, stored_rows
from pipeline.analyses.episodes import counted
from pipeline.analyses.samples import MISSING, Row, Samples, has_classes, has_scores
from pipeline.disk import private_folder
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP
from pipeline.report.disclosure import Disclosure, Level
from pipeline.scoring.load import load_model
from pipeline.study.base import Study, digest
from pipeline.study.load import bundled_names, load_study
from pipeline.tables.computed import AssetResult, blocking, fails_with
from pipeline.tables.results import ALL, METRICS, WITHHELD, Figure, Z
from pipeline.tables.summary import (
    CALIBRATION,
    FORMAT,
    LOG_RATIO,
    VERSION,
    Area,
    ClassSummary,
    Estimate,
    Internal,
    ModelIdentity,
    Summary,
    Unit,
)

_SAFE = blocking(discloses_nothing="Every count of the summary is rounded, and none is small")
_ABOUT = (
    "One site's figures for `fhir-cohort pool`, with no row of any patient. Counts are rounded to the nearest 5, and "
    "are null up to min_count + 2. A class with fewer than min_count cases or controls is withheld."
)
_UNROUNDED = (
    "One site's figures for `fhir-cohort pool`. With min_count = 1 its counts are exact and nothing is withheld, so it "
    "protects no patient."
)
_SYNTHETIC = "SYNTHETIC: from a synthetic hospital or a stand-in model, and no evidence about any real one. "
_RATIO = "observed_expected"
_VARIANCES = ("auroc_delong_variance", "auroc_bootstrap_variance")


def analyses(study: Study) -> Iterator[Analysis]:
    if has_scores(study) or study.has_episodes:
        rounds = study.analysis.min_count > 1
        description = (
            "Counts and figures with no patient's row, to read and then send to whoever pools the sites"
            if rounds
            else "Exact counts and figures for `pool`, which protect no patient"
        )
        yield Analysis(
            "site_summary",
            description,
            (),
            _compute,
            needs=(METRICS.name, cohort.DATES.name),
            reads_samples=False,
            checks=_SAFE if rounds else {},
        )


def _units(study: Study) -> dict[str, Unit]:
    """What each class of `metrics` counts."""
    units = dict[str, Unit]()
    if has_scores(study):
        units |= dict.fromkeys(
            study.model.classes, "patients" if has_classes(study) or study.cohort.is_once else "samples"
        )
    if study.has_episodes:
        units |= {counted(study, PER_STEP): "steps", counted(study, PER_EPISODE): "episodes"}
    return units


def _logit_scale(area: float | None) -> float:
    """`pool` weighs a site by the variance of its AUROC's logit. That is what is rounded, so that the weight stays."""
    return (area * (1 - area)) ** 2 if area else 0


def _covering_group(study: Study, metrics: Iterable[Row]) -> str | None:
    """The group that gets no summary because, beside the others, it would give away a few patients."""
    rows = (row for row in metrics if row["group"] != ALL and row["metric"] in ("observed", "prevalence"))
    sizes = {
        group: max((row["figure"] for row in of_group), key=attrgetter("fewest"))
        for group, of_group in groupby(rows, itemgetter("group"))
    }
    cover = Disclosure(study.analysis.min_count).cover(list(sizes.values()))
    return None if cover is None else list(sizes)[cover]


def _digest(samples: Samples) -> Iterator[Row]:
    """A row a group of `metrics`, with its figures under their class and metric."""
    study, by, units = samples.study, samples.origin.by, _units(samples.study)
    wanted = ("auroc", *_VARIANCES, *CALIBRATION, _RATIO)
    rows = [row for row in figure_rows(METRICS, samples.tables) if row["class"] in units]
    places = {group: place for place, group in enumerate(dict.fromkeys(row["group"] for row in rows))}
    rows.sort(key=lambda row: places[row["group"]])
    covering = _covering_group(study, rows)
    for group, of_group in groupby((row for row in rows if row["group"] != covering), itemgetter("group")):
        figures = {
            f"{row['class']}: {row['metric']}": row["figure"] for row in of_group if row["metric"] in wanted
        }
        areas = [figures[f"{name}: auroc"] for name in units]
        for name, area in zip(units, areas, strict=True):
            variance = next(
                figures.pop(key) for metric in _VARIANCES if (key := f"{name}: {metric}") in figures
            )
            on_logit = variance.estimate and variance.estimate / (_logit_scale(area.estimate) or 1)
            figures[f"{name}: variance"] = replace(variance, estimate=on_logit)
        is_private = group not in (ALL, MISSING) and study.names_people(str(by))
        level = Level(str(by), group, areas[0].n, max(area.fewest for area in areas), is_private)
        yield {"group": level} | figures


def _compute(samples: Samples) -> AssetResult:
    study, origin, disclosure = samples.study, samples.origin, Disclosure(samples.study.analysis.min_count)
    exact, synthetic = list(_digest(samples)), origin.is_synthetic or study.model.stand_in
    released = disclosure.release(exact)
    dates = disclosure.release(stored_rows(cohort.DATES, samples.tables))
    trained = set(filter(study.model.was_trained_at, samples.tables[METRICS.name]["group"].unique()))
    trained |= {ALL} if trained else set()
    common = {
        "format": FORMAT,
        "format_version": VERSION,
        "about": (_SYNTHETIC if synthetic else "") + (_ABOUT if disclosure.rounds else _UNROUNDED),
        "as_of": origin.day,
        "data_end": next((row["data_end"] for row in dates if row["patients"]), None),
        "study": study.name,
        "site": study.site,
        "origin": _hash(origin.source or _as_in_format_2(released[0]))[:16],
        "synthetic": synthetic,
        "model": _identity(study, origin.model.sha256 if origin.model else None),
        "definition_sha256": study.definition_hash,
        "format_1_definitions": format_1_hashes(study),
        "mapping": _local_mapping(study) if origin.table is None else {},
        "min_count": disclosure.min_count,
        "counts": "rounded" if disclosure.rounds else "exact",
    }
    summaries = {
        before["group"].name: Summary.model_validate(
            common
            | {"group": row["group"], "grouped_by": None if before["group"].name == ALL else origin.by}
            | {"includes_training": before["group"].name in trained or study.model.was_trained_at(study.site)}
            | {
                "classes": {
                    name: _class(study, name, unit, row, disclosure) for name, unit in _units(study).items()
                }
            }
        )
        for before, row in zip(exact, released, strict=True)
        if row["group"]
    }
    names = file_names([summary.group for summary in summaries.values()])
    return AssetResult(
        {},
        dict.fromkeys(_SAFE, fails_with(_leak(summaries.values(), disclosure))) if disclosure.rounds else {},
        {"summaries": {names[summary.group]: group for group, summary in summaries.items()}},
        write_files=lambda folder: _write(folder, summaries.values(), names),
    )


def _as_in_format_2(row: Row) -> str:
    """A table is known by its figures, so these must stay the ones by which earlier summaries know it."""
    return repr({key: value for key, value in row.items() if not key.endswith(_RATIO)})


def _class(
    study: Study, name: str, unit: Unit, row: Mapping[str, Any], disclosure: Disclosure
) -> ClassSummary:
    figures: dict[str, Figure] = {
        metric: row.get(f"{name}: {metric}", Figure())
        for metric in ("auroc", "variance", *CALIBRATION, _RATIO)
    }
    area, variance = figures["auroc"], figures["variance"]
    fields: dict[str, Any] = {"unit": unit, "internal": _internal(study, name)}
    fields["expected_auroc"] = study.expected_auroc(name) if name in study.model.classes else None
    if area.reason == WITHHELD:
        return ClassSummary(
            **fields, no_auroc_because=f"withheld: under {disclosure.min_count} cases or controls"
        )
    for key, count in (("cases", area.count), ("controls", area.rest)):
        fields[key] = count or None if disclosure.rounds else count
    if area.estimate is None or variance.estimate is None:
        return ClassSummary(**fields, no_auroc_because=area.reason or variance.reason)
    for key in CALIBRATION:
        figure = figures[key]
        if figure.estimate is not None and figure.lower is not None and figure.upper is not None:
            fields[key] = Estimate(
                estimate=figure.estimate,
                variance=float(f"{((figure.upper - figure.lower) / 2 / Z) ** 2:.4g}"),
            )
    if (ratio := figures[_RATIO]).estimate and ratio.lower and ratio.upper:
        error = log(ratio.upper / ratio.lower) / 2 / Z
        fields[LOG_RATIO] = Estimate(
            estimate=round(log(ratio.estimate), 4), variance=float(f"{error**2:.4g}")
        )
    spread = float(f"{variance.estimate * _logit_scale(area.estimate):.4g}")
    return ClassSummary(**fields, auroc=Area(estimate=area.estimate, variance=spread))


def _leak(summaries: Collection[Summary], disclosure: Disclosure) -> str | None:
    """A second look at the finished files, since they leave the hospital."""
    counts = (
        count
        for summary in summaries
        for part in summary.classes.values()
        for count in (part.cases, part.controls)
    )
    if any(count % 5 or count < disclosure.min_count + 3 for count in counts if count is not None):
        return "The site summary is not fit to share: it holds an exact or a small count. Please report this fault."
    return None


def _identity(study: Study, sha256: str | None) -> ModelIdentity:
    """A file of scores differs from site to site, so its model is known by name."""
    spec = study.model
    if spec.recalibration:  # that makes it another model, which pools only with the same
        plain = _identity(
            study.model_copy(update={"model": spec.model_copy(update={"recalibration": {}})}), sha256
        )
        return plain.model_copy(
            update={"sha256": _hash(f"{plain.sha256} {sorted(spec.recalibration.items())}")}
        )
    if spec.format == "scores":
        return ModelIdentity(name=spec.name, sha256=_hash(spec.name), is_verified=False)
    declared = load_model(study).sha256 if spec.format == "logistic" else spec.sha256 or _hash(spec.name)
    return ModelIdentity(name=spec.name, sha256=(sha256 or declared).lower(), is_verified=bool(sha256))


def _internal(study: Study, name: str) -> Internal | None:
    published, area = study.analysis.published, study.analysis.claimed_auroc(study.model, name)
    patients = published.cohorts[published.internal].patients if published else {}
    cases = patients.get(name, 0)
    controls = sum(patients.values()) - cases
    return Internal(auroc=area, cases=cases, controls=controls) if area and cases and controls else None


def _write(folder: Path, summaries: Collection[Summary], names: Mapping[str, str]) -> None:
    for summary in summaries:
        path = private_folder(folder / "summaries") / names[summary.group]
        path.write_text(summary.model_dump_json(indent=2) + "\n", encoding="utf-8")


def file_names(groups: list[str]) -> dict[str, str]:
    """A name that any file system takes, and that no other group has, even where case is ignored."""
    plain = {
        group: re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", group)).strip("_-")[:50]
        for group in groups
    }
    uses = Counter(name.casefold() for name in plain.values())
    return {
        group: f"{name}.json"
        if group == ALL or (name and uses[name.casefold()] == 1)
        else f"{name}.{_hash(group)[:12]}.json".lstrip(".")
        for group, name in plain.items()
    }


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def format_1_hashes(study: Study) -> list[str]:
    """The hashes that summaries of format 1 have for this definition.

    They were of every key, titles and defaults too. So they are given for the definition as it is written here, and
    as the bundled study of the same meaning writes it.
    """
    alike = [study, *(load_study(name) for name in bundled_names() if name == study.name)]
    return sorted(
        {_in_format_1(version) for version in alike if version.definition_hash == study.definition_hash}
    )


def _in_format_1(study: Study) -> str:
    written = study.definition.model_dump(mode="json")
    if isinstance(outcome := written.get("outcome"), dict):
        outcome.pop("title", None)
        if outcome.get("icd9") == []:
            del outcome["icd9"]
    return digest(written)


def _local_mapping(study: Study) -> dict[str, str]:
    """How the site finds stays and diagnoses, by key of the study file. That changes who is in the cohort."""
    settings = {}

    def enter(key: str, value: object) -> None:
        if isinstance(value, dict):
            for name, part in value.items():
                enter(f"{key}.{name}", part)
        elif value not in (None, [], False):
            settings[key] = ", ".join(sorted(map(str, value))) if isinstance(value, list) else str(value)

    enter(
        "mapping", study.mapping.model_dump(mode="json", include={"stays", "conditions", "labels", "events"})
    )
    return settings
