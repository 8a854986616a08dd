"""The report of `pool`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from pipeline.report import phrases
from pipeline.report.blocks import Block, Finding, Forest, Page, Point, ReportTable, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.pooling.answer import NEXT, Pool, answer, bar, bounds, label, sites_count
from pipeline.report.wording import HIDDEN, NONE, decimal, interval, listed, percent, signed
from pipeline.tables.results import Figure
from pipeline.tables.schema import records
from pipeline.tables.summary import CALIBRATION, LOG_RATIO, MARGIN, UNNAMED

_METHODS = (
    "AUROCs are pooled on the logit scale by a random-effects model (REML), with Knapp and Hartung's interval, "
    "which is never let below the usual normal one. A summary brings its own variance, and a published row takes "
    "Hanley and McNeil's. An AUROC of 1 is first drawn in by half a patient. Calibration is pooled in the same way, "
    "on its own scale. The range for the next hospital is a 95% prediction interval, and the chance that it "
    "falls short of the bar comes from the same distribution. Where the sites give different results of the authors, "
    "that chance comes from the model of the change. Sites are said to differ when Cochran's Q test has p under 0.05.",
    "The change from the authors' AUROC comes from a Bayesian model: Hanley–McNeil variances (a site's own, where "
    "it withheld its counts), a normal effect a site, a Cauchy likelihood, and priors N(0, 0.5²) for the mean and "
    "half-Cauchy(0.1) for the spread. It gives the posterior median and 95% credible interval. The error of the "
    "authors' AUROC is shared by all sites but modelled as each site's own, so that interval is somewhat narrow.",
)
CLASS = "Diagnosis or outcome"
_LEVEL, _OFF_BY = 0.05, 0.2
_SIGNED, _FINE = partial(signed, digits=3), partial(decimal, digits=3)
_FAULTS = {
    "calibration_intercept": (0, phrases.TOO_HIGH, phrases.TOO_LOW),
    "calibration_slope": (1, phrases.TOO_SURE, phrases.TOO_UNSURE),
}
"""By metric: its ideal, and the words for a figure under it and for one over it."""
_BENCHMARK = (
    "For comparison, scores for intensive care changed by −0.037 (−0.052 to −0.027), and 49.5% of studies lost over "
    "0.05 (Rockenschaub et al., BMC Medical Informatics and Decision Making, 2025)."
)
_UNITS = {"samples": "predictions", "steps": "predictions", "episodes": "stays"}
_SOURCES = {"summary": "Its own summary", "published": "A table of results"}


def page(pool: Pool, disclosure: Disclosure) -> Page:
    sections = [
        Section("The answer: will the model hold at the next hospital?", [*answer(pool)]),
        Section("Does it do equally well everywhere?", [*_ranking(pool)]),
        Section("Does it do as well as its authors found?", [*_change(pool)]),
        Section("Can its probabilities be believed?", [*_calibration(pool)]),
        Section("The sites", [_finding(pool), _origins(pool), _figures(pool, disclosure), *_mappings(pool)]),
        Section("Methods and provenance", [*_METHODS, *_provenance(pool)]),
    ]
    model = next((summary.model.name for summary in pool.summaries.values()), "Published results")
    subtitle = f"Pooled from the aggregate figures of {sites_count(len(pool.by_site))}."
    return Page(f"{model} across hospitals", subtitle, sections, pool.notices, dates=_dates(pool))


def _provenance(pool: Pool) -> Iterator[str]:
    if first := next(iter(pool.summaries.values()), None):
        yield (
            f"Every summary is of the study {first.study}, with definition {first.definition_sha256[:12]} and "
            f"model {first.model.sha256[:12]} (the start of each SHA-256)."
        )
    if not all(summary.model.is_verified for summary in pool.summaries.values()):
        yield "Some summaries were made from given scores: the site, not a file's hash, says which model made them."
    if (pool.sites["source"] == "published").any():
        yield "Published rows carry no hashes: that they are of the same model and definition was not checked."


def _ranking(pool: Pool) -> Iterator[Block]:
    pooled = [name for name in pool.classes if pool.figure(name, "auroc").estimate is not None]
    ranges = [f"{label(name)}: {_range(pool, name)}." for name in pooled]
    if differing := [label(name) for name in pooled if _differ(pool, name, "auroc")]:
        yield Finding(
            f"The sites differ by more than chance for {listed(differing)}.", " ".join(ranges), "unsure"
        )
    elif pooled:
        text = " ".join([*ranges, "A real difference can be unseen where sites are few or small."])
        yield Finding("The sites do not differ by more than chance explains.", text)
    else:
        yield Finding(
            "There are no two sites to compare.", "Each site's own figure is drawn below.", "unsure"
        )
    yield from (_forest(pool, *numbered) for numbered in enumerate(pool.classes, 1))
    yield overview(pool)


def _range(pool: Pool, name: str) -> str:
    areas = ((pool.figure(name, "auroc", site).estimate, site) for site in pool.classes[name])
    rising = sorted((area, site) for area, site in areas if area is not None)
    lowest, *_, highest = (f"{decimal(area)} ({site})" for area, site in rising)
    return f"the AUROC runs from {lowest} to {highest}"


def _differ(pool: Pool, name: str, metric: str) -> bool:
    p = pool.figure(name, f"{metric}_q_p_value").estimate
    return p is not None and p < _LEVEL


def _forest(pool: Pool, number: int, name: str) -> Forest:
    least, ahead = bar(pool, name), pool.figure(name, "auroc_next_site")
    point = partial(phrases.auroc_point, bar=least)
    points = [point(pool.marked(site), pool.figure(name, "auroc", site)) for site in pool.classes[name]]
    points.append(point("Pooled", pool.figure(name, "auroc"), strong=True))
    if (unseen := pool.figure(name, "auroc_without_training")).estimate is not None:
        points.append(point("Pooled without those that include training patients", unseen))
    points.append(Point(NEXT, bounds(ahead), None, ahead.lower, ahead.upper, True, least))
    chart = phrases.auroc_chart(f"forest-{number}-{name[:40]}", f"{label(name)}: AUROC by site", points)
    return replace(chart, guide=pool.internal(name), guide_label="The authors' own test")


def overview(pool: Pool, metric: str = "auroc", title: str = "AUROC") -> ReportTable:
    rows = []
    for name in pool.classes:
        mean, ahead, i2 = (pool.figure(name, metric + part) for part in ("", "_next_site", "_i2"))
        differ = "Yes" if _differ(pool, name, metric) else "Not clearly"
        spread = [bounds(ahead), differ, percent(i2.estimate)] if mean.n > 1 else [NONE] * 3
        rows.append([label(name), str(mean.n), interval(mean), *spread])
    of_spread = [NEXT, "Do the sites differ?", "Variation beyond chance (I²)"]
    header = [CLASS, "Sites", "Pooled (95% interval)", *of_spread]
    denominator = f"the sites that gave their {title}"
    return ReportTable(f"pooled-{metric}", f"Pooled {title}", header, rows, denominator=denominator)


def _change(pool: Pool) -> Iterator[Block]:
    if pool.sites["internal_auroc"].isna().all():
        text = "A table can give their result as internal_auroc, internal_cases and internal_controls."
        yield Finding("That is not known, since no file gives the authors' own AUROC.", text, "unsure")
        return
    rows = []
    for name in pool.classes:
        mean, worse, better = (
            pool.figure(name, metric) for metric in ("auroc_change", "share_worse", "share_better")
        )
        yield _change_in_words(label(name), mean, worse)
        shares = (f"{share.count} of {share.n}" if share.n else NONE for share in (worse, better))
        spread = interval(pool.figure(name, "auroc_change_spread"), _FINE)
        rows.append([label(name), interval(mean, _SIGNED), spread, *shares])
    sides = (f"Sites that {verb} over {MARGIN}" for verb in ("lost", "gained"))
    header = [CLASS, "Mean change", "Typical distance of a site from it", *sides]
    denominator = "the sites for which both AUROCs are known"
    title = "The sites' AUROC less that of the authors' test"
    yield ReportTable("change", title, header, rows, _BENCHMARK, denominator=denominator)


def _change_in_words(name: str, mean: Figure, worse: Figure) -> Finding:
    text = f"{worse.count} of {sites_count(worse.n)} lost more than {MARGIN}." if worse.n else ""
    if mean.lower is None or mean.upper is None:
        return Finding(f"{name}: too few sites to tell.", text, "unsure")
    text = f"On average the AUROC changes by {interval(mean, _SIGNED)}, and {text}"
    if mean.upper < 0:
        return Finding(f"{name}: it does worse than in its authors' test.", text, "bad")
    verdict = "it does better than in" if mean.lower > 0 else "no clear change from"
    return Finding(f"{name}: {verdict} its authors' test.", text)


def _calibration(pool: Pool) -> Iterator[Block]:
    if pool.sites[list(CALIBRATION)].isna().all(axis=None):
        yield Finding("That is not known.", "No site gave its calibration.", "unsure")
        return
    yield _faults(pool)
    yield (
        "A slope of 1 and an intercept of 0 are ideal. A slope under 1 means that the model is too sure, and an "
        "intercept under 0 that its probabilities are too high."
    )
    yield from (overview(pool, metric, metric.replace("_", " ")) for metric in CALIBRATION)
    if pool.sites[LOG_RATIO].notna().any():
        yield overview(pool, "observed_expected", "observed over predicted")


def _faults(pool: Pool) -> Finding:
    """As at one site, a fault must be sure, and of a size that matters."""
    faulty: dict[str, list[str]] = {}
    pooled = [key for key in product(pool.classes, _FAULTS) if pool.figure(*key).lower is not None]
    if not pooled:
        return Finding(
            "Too few sites gave their calibration to pool it.", "Their own figures are below.", "unsure"
        )
    for name, metric in pooled:
        figure, (ideal, under, over) = pool.figure(name, metric), _FAULTS[metric]
        lower, estimate, upper = (value or 0 for value in (figure.lower, figure.estimate, figure.upper))
        if abs(estimate - ideal) > _OFF_BY and not lower <= ideal <= upper:
            words = phrases.REVERSED if upper < 0 < ideal else under if upper < ideal else over
            faulty.setdefault(words, []).append(label(name))
    faults = listed([words.format(listed(names)) for words, names in faulty.items()])
    differing = list(dict.fromkeys(label(name) for name, metric in pooled if _differ(pool, name, metric)))
    text = f"How far they are off differs between the sites for {listed(differing)}. " if differing else ""
    text += "Each hospital should check the probabilities on its own patients."
    headline = f"On average, {faults}." if faults else "On average they show no large bias."
    return Finding(headline, text, "unsure" if faults or differing else "plain")


def _dates(pool: Pool) -> str:
    """When the sites' data end."""
    ends = [site["data_end"] for site in pool.by_site.values()]
    if not (known := [end for end in ends if end]):
        return "No site says when its data end."
    first, last = f"{min(known):%B %Y}", f"{max(known):%B %Y}"
    when = f"in {last}" if first == last else f"between {first} and {last}"
    unknown = len(ends) - len(known)
    but = f"; for {sites_count(unknown)} that is not known" if unknown else ""
    return f"The sites' data end {when}{but}."


def _finding(pool: Pool) -> Finding:
    headline = f"The figures come from {sites_count(len(pool.by_site))}"
    text = "No site says that the model was trained on its patients."
    if pool.training:
        headline += f", and the model was trained on patients of {len(pool.training)} of them"
        text = f"For an answer that rests on new patients alone, pool again without {listed(pool.training)}."
    if any(name.startswith(UNNAMED) for name in pool.by_site):
        text += ' To name a site, rename its file, or have it set site = "..." in its study file.'
    return Finding(f"{headline}.", text, "unsure" if pool.training else "plain")


def _origins(pool: Pool) -> ReportTable:
    read, rows = {name: summary.as_of for name, summary in pool.summaries.items()}, []
    for name, site in pool.by_site.items():
        months = (f"{day:%B %Y}" if day else NONE for day in (site["data_end"], read.get(name)))
        rows.append([pool.marked(name), _SOURCES[site["source"]], *months])
    header = ["Site", "From", "Its data end", "They were read"]
    return ReportTable("site_dates", "Where the figures come from", header, rows, labels=4, denominator=None)


def _figures(pool: Pool, disclosure: Disclosure) -> ReportTable:
    metrics, rows = ["auroc", *(metric for metric in CALIBRATION if pool.sites[metric].notna().any())], []
    for site in records(pool.sites):
        counts = (_count(site, key, disclosure) for key in ("cases", "controls"))
        figures = (interval(pool.figure(site["class"], metric, site["site"])) for metric in metrics)
        rows.append([pool.marked(site["site"]), label(site["class"]), *counts, *figures])
    titles = ("AUROC" if metric == "auroc" else label(metric) for metric in metrics)
    header = ["Site", CLASS, "With it", "Without it", *titles]
    are_rounded = any(summary.counts == "rounded" for summary in pool.summaries.values())
    note = "Some sites rounded their counts." if are_rounded else ""
    units = list(dict.fromkeys(_UNITS.get(unit, unit) for unit in pool.sites["unit"]))
    denominator = f"the {listed(units, 'or')} on which each site judged the model"
    return ReportTable("sites", "Each site's own figures", header, rows, note, 2, denominator=denominator)


def _count(site: dict[str, Any], key: str, disclosure: Disclosure) -> str:
    """Those of a summary pass the boundary again, since format 1 has exact ones. Published ones are public."""
    if site[key] is None:
        return f"≤{site['min_count'] + 2:.0f}" if site["cases"] or site["controls"] else HIDDEN
    return disclosure.rounded(site[key]) if site["source"] == "summary" else f"{site[key]:,.0f}"


def _mappings(pool: Pool) -> Iterator[Block]:
    known = {name: summary.mapping for name, summary in pool.summaries.items() if summary.mapping}
    rows: list[list[str]] = []
    for key in sorted({key for mapping in known.values() for key in mapping}):
        sites: dict[str, list[str]] = {}
        for name, mapping in known.items():
            sites.setdefault(mapping.get(key, "not set"), []).append(name)
        if len(sites) > 1:
            rows += ([key, value, ", ".join(names)] for value, names in sites.items())
    if rows:
        note = "The sites share one definition, but these settings can make their cohorts differ."
        title = "Where sites find stays or diagnoses differently"
        yield ReportTable(
            "mappings", title, ["Setting", "Value", "Sites"], rows, note, labels=3, denominator=None
        )
    elif len(known) > 1:
        yield "The sites that say how they find stays and diagnoses all do so in the same way."
    if known and len(known) < len(pool.summaries):
        yield "Summaries of a table, and those of format 1, do not say how stays and diagnoses were found."
