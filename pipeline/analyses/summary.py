"""Writes `summaries/<group>.json`: what a site sends to `pool`. It is made of figures that passed the boundary."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from math import log
from operator import attrgetter
from pathlib import Path
from typing import Any

from pipeline.analyses import cohort
from pipeline.analyses.base import Analysis, figure_rows, stored_rows
from pipeline.analyses.episodes import counted
from pipeline.analyses.samples import MISSING, Row, Samples, repeated_rows
from pipeline.disk import private_folder
from pipeline.metrics.episodes import PER_EPISODE, PER_STEP
from pipeline.report.disclosure import Disclosure, Level
from pipeline.scoring.load import load_model
from pipeline.study.base import Study, digest
from pipeline.study.load import bundled_names, load_study
from pipeline.tables import summary as schema
from pipeline.tables.computed import AssetResult, blocking, fails_with
from pipeline.tables.results import ALL, METRICS, WITHHELD, Figure, Z
from pipeline.tables.summary import CALIBRATION, LOG_RATIO, ClassSummary, Estimate, ModelIdentity, Summary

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
    if study.has_model or study.has_episodes:
        rounds = study.analysis.min_count > 1
        shared = "Counts and figures with no patient's row, to read and then send to whoever pools the sites"
        description = shared if rounds else "Exact counts and figures for `pool`, which protect no patient"
        needs, checks = (METRICS.name, cohort.DATES.name), _SAFE if rounds else {}
        yield Analysis(
            "site_summary", description, (), _compute, needs=needs, reads_samples=False, checks=checks
        )


def _units(samples: Samples) -> dict[str, schema.Unit]:
    """What each class of `metrics` counts."""
    study, units = samples.study, dict[str, schema.Unit]()
    if study.has_model:
        table = samples.origin.table
        is_once = study.cohort.is_once and (table is None or not repeated_rows(table))
        units |= dict.fromkeys(study.model.classes, "patients" if is_once else "samples")
    if study.has_episodes:
        units |= {counted(study, PER_STEP): "steps", counted(study, PER_EPISODE): "episodes"}
    return units


def _logit_scale(area: float | None) -> float:
    """`pool` weighs a site by the variance of its AUROC's logit. That is what is rounded, so that the weight stays."""
    return (area * (1 - area)) ** 2 if area else 0


def _digest(samples: Samples) -> Iterator[Row]:
    """A row a group of `metrics`, with its figures under their class and metric.

    One group gets none if, beside the others, it would give away a few patients.
    """
    study, by, units = samples.study, samples.origin.by, _units(samples)
    groups, sizes = dict[str, dict[str, Figure]](), dict[str, Figure]()
    for row in (row for row in figure_rows(METRICS, samples.tables) if row["class"] in units):
        group, figures = row["group"], groups.setdefault(row["group"], {})
        if row["metric"] in ("auroc", *_VARIANCES, *CALIBRATION, _RATIO):
            figures[f"{row['class']}: {row['metric']}"] = row["figure"]
        elif row["metric"] in ("observed", "prevalence") and group != ALL:
            sizes[group] = max([sizes.get(group) or row["figure"], row["figure"]], key=attrgetter("fewest"))
    if (cover := Disclosure(study.analysis.min_count).cover([*sizes.values()])) is not None:
        del groups[[*sizes][cover]]
    for group, figures in groups.items():
        areas = [figures[f"{name}: auroc"] for name in units]
        for name, area in zip(units, areas, strict=True):
            variance = next(figures.pop(key) for kind in _VARIANCES if (key := f"{name}: {kind}") in figures)
            on_logit = variance.estimate and variance.estimate / (_logit_scale(area.estimate) or 1)
            figures[f"{name}: variance"] = replace(variance, estimate=on_logit)
        is_private = group not in (ALL, MISSING) and study.names_people(str(by))
        level = Level(str(by), group, areas[0].n, max(area.fewest for area in areas), is_private)
        yield {"group": level} | figures


def _compute(samples: Samples) -> AssetResult:
    study, origin, disclosure = samples.study, samples.origin, Disclosure(samples.study.analysis.min_count)
    exact, synthetic = list(_digest(samples)), origin.is_synthetic or study.model.stand_in
    released, units = disclosure.release(exact), _units(samples).items()
    dates = disclosure.release(stored_rows(cohort.DATES, samples.tables))
    every_group, summaries = samples.tables[METRICS.name]["group"].unique(), {}
    model, earlier = _identity(study, origin.model.sha256 if origin.model else None), format_1_hashes(study)
    for level, row in zip((row["group"] for row in exact), released, strict=True):
        if not row["group"]:
            continue
        places = study.site, *(every_group if level.name == ALL else [level.name])
        summaries[level.name] = Summary(
            format=schema.FORMAT,
            format_version=schema.VERSION,
            about=(_SYNTHETIC if synthetic else "") + (_ABOUT if disclosure.rounds else _UNROUNDED),
            as_of=origin.day,
            data_end=next((dated["data_end"] for dated in dates if dated["patients"]), None),
            study=study.name,
            site=study.site,
            group=row["group"],
            grouped_by=None if level.name == ALL else origin.by,
            includes_training=any(map(study.model.was_trained_at, places)),
            origin=_hash(origin.source or _as_in_format_2(released[0]))[:16],
            synthetic=synthetic,
            model=model,
            definition_sha256=study.definition_hash,
            format_1_definitions=earlier,
            mapping=_local_mapping(study) if origin.table is None else {},
            min_count=disclosure.min_count,
            counts="rounded" if disclosure.rounds else "exact",
            classes={name: _class(study, name, unit, row, disclosure) for name, unit in units},
        )
    names = _file_names([summary.group for summary in summaries.values()])

    def write(folder: Path) -> None:
        for summary in summaries.values():
            path = private_folder(folder / "summaries") / names[summary.group]
            path.write_text(summary.model_dump_json(indent=2) + "\n", encoding="utf-8")

    leak = fails_with(_leak(summaries.values(), disclosure))
    facts = {"summaries": {names[summary.group]: group for group, summary in summaries.items()}}
    return AssetResult({}, dict.fromkeys(_SAFE, leak) if disclosure.rounds else {}, facts, write_files=write)


def _as_in_format_2(row: Row) -> str:
    """A table is known by its figures, so these must stay the ones by which earlier summaries know it."""
    return repr({key: value for key, value in row.items() if not key.endswith(_RATIO)})


def _class(study: Study, name: str, unit: schema.Unit, row: Row, disclosure: Disclosure) -> ClassSummary:
    area, variance = row[f"{name}: auroc"], row[f"{name}: variance"]
    fields: dict[str, Any] = {"unit": unit, "internal": _internal(study, name)}
    fields["expected_auroc"] = study.expected_auroc(name) if name in study.model.classes else None
    if area.reason == WITHHELD:
        reason = f"withheld: under {disclosure.min_count} cases or controls"
        return ClassSummary(**fields, no_auroc_because=reason)
    for key, count in (("cases", area.count), ("controls", area.rest)):
        fields[key] = count or None if disclosure.rounds else count
    if area.estimate is None or variance.estimate is None:
        return ClassSummary(**fields, no_auroc_because=area.reason or variance.reason)
    for key in CALIBRATION:
        figure = row.get(f"{name}: {key}", Figure())
        if None not in (figure.estimate, figure.lower, figure.upper):
            fields[key] = _estimate(figure.estimate, figure.upper - figure.lower)
    if (ratio := row.get(f"{name}: {_RATIO}", Figure())).estimate and ratio.lower and ratio.upper:
        fields[LOG_RATIO] = _estimate(round(log(ratio.estimate), 4), log(ratio.upper / ratio.lower))
    spread = float(f"{variance.estimate * _logit_scale(area.estimate):.4g}")
    return ClassSummary(**fields, auroc=schema.Area(estimate=area.estimate, variance=spread))


def _estimate(value: float, width: float) -> Estimate:
    """From the width of its 95% interval."""
    return Estimate(estimate=value, variance=float(f"{(width / 2 / Z) ** 2:.4g}"))


def _leak(summaries: Collection[Summary], disclosure: Disclosure) -> str | None:
    """A second look at the finished files, since they leave the hospital."""
    parts = (part for summary in summaries for part in summary.classes.values())
    counts = (count for part in parts for count in (part.cases, part.controls) if count is not None)
    if any(count % 5 or count < disclosure.min_count + 3 for count in counts):
        return "The site summary is not fit to share: it holds an exact or a small count. Please report this fault."
    return None


def _identity(study: Study, sha256: str | None) -> ModelIdentity:
    """A file of scores differs from site to site, so its model is known by name."""
    spec = study.model
    if spec.format == "scores":
        sha256, declared = None, _hash(spec.name)
    elif spec.format == "logistic":
        plain = study.model_copy(update={"model": spec.model_copy(update={"recalibration": {}})})
        declared = load_model(plain).sha256
    else:
        declared = spec.sha256 or _hash(spec.name)
    known_by = (sha256 or declared).lower()
    if spec.recalibration:  # that makes it another model, which pools only with the same
        known_by = _hash(f"{known_by} {sorted(spec.recalibration.items())}")
    return ModelIdentity(name=spec.name, sha256=known_by, is_verified=bool(sha256))


def _internal(study: Study, name: str) -> schema.Internal | None:
    published, area = study.analysis.published, study.analysis.claimed_auroc(study.model, name)
    patients = published.cohorts[published.internal].patients if published else {}
    cases = patients.get(name, 0)
    controls = sum(patients.values()) - cases
    if not (area and cases and controls):
        return None
    return schema.Internal(auroc=area, cases=cases, controls=controls)


def _file_names(groups: list[str]) -> dict[str, str]:
    """A name that any file system takes, and that no other group has, even where case is ignored."""
    composed = {group: unicodedata.normalize("NFC", group) for group in groups}
    plain = {group: re.sub(r"[^\w-]+", "_", name).strip("_-")[:50] for group, name in composed.items()}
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
    alike = [version for version in alike if version.definition_hash == study.definition_hash]
    return sorted({*map(_in_format_1, alike)})


def _in_format_1(study: Study) -> str:
    written = study.definition.model_dump(mode="json")
    if isinstance(outcome := written.get("outcome"), dict):
        outcome.pop("title", None)
        if outcome.get("icd9") == []:
            del outcome["icd9"]
    return digest(written)


def _local_mapping(study: Study) -> dict[str, str]:
    """How the site finds stays and diagnoses, by key of the study file. That changes who is in the cohort."""
    written = study.mapping.model_dump(mode="json", include={"stays", "conditions", "labels", "events"})
    return dict(_flattened("mapping", written))


def _flattened(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _flattened(f"{key}.{name}", part)
    elif value not in (None, [], False):
        yield key, ", ".join(sorted(map(str, value))) if isinstance(value, list) else str(value)
