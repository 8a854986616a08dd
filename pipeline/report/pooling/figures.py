"""The sections on the pooled figures: how well the model ranks, how that changed, and its calibration."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pipeline.report import phrases
from pipeline.report.blocks import Block, Finding, Forest, Point, ReportTable
from pipeline.report.pooling.answer import NEXT, bar
from pipeline.report.pooling.results import Pool, bounds, label, sites_count
from pipeline.report.wording import NONE, decimal, interval, listed, percent, signed
from pipeline.tables.results import Figure
from pipeline.tables.summary import CALIBRATION, LOG_RATIO, MARGIN

CLASS = "Diagnosis or outcome"
_LEVEL = 0.05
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


def ranking(pool: Pool) -> Iterator[Block]:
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
    lowest, *_, highest = sorted((area, site) for area, site in areas if area is not None)
    return "the AUROC runs from {} to {}".format(
        *(f"{decimal(area)} ({site})" for area, site in (lowest, highest))
    )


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
        spread = [
            bounds(ahead),
            "Yes" if _differ(pool, name, metric) else "Not clearly",
            percent(i2.estimate),
        ]
        rows.append([label(name), str(mean.n), interval(mean), *(spread if mean.n > 1 else [NONE] * 3)])
    header = [
        CLASS,
        "Sites",
        "Pooled (95% interval)",
        NEXT,
        "Do the sites differ?",
        "Variation beyond chance (I²)",
    ]
    return ReportTable(
        f"pooled-{metric}", f"Pooled {title}", header, rows, denominator=f"the sites that gave their {title}"
    )


def change(pool: Pool) -> Iterator[Block]:
    if pool.sites["internal_auroc"].isna().all():
        text = "A table can give their result as internal_auroc, internal_cases and internal_controls."
        yield Finding("That is not known, since no file gives the authors' own AUROC.", text, "unsure")
        return
    rows = []
    for name in pool.classes:
        mean, worse, better = (
            pool.figure(name, metric) for metric in ("auroc_change", "share_worse", "share_better")
        )
        yield _change(label(name), mean, worse)
        shares = (f"{share.count} of {share.n}" if share.n else NONE for share in (worse, better))
        spread = interval(pool.figure(name, "auroc_change_spread"), _FINE)
        rows.append([label(name), interval(mean, _SIGNED), spread, *shares])
    sides = (f"Sites that {verb} over {MARGIN}" for verb in ("lost", "gained"))
    header = [CLASS, "Mean change", "Typical distance of a site from it", *sides]
    denominator = "the sites for which both AUROCs are known"
    yield ReportTable(
        "change",
        "The sites' AUROC less that of the authors' test",
        header,
        rows,
        _BENCHMARK,
        denominator=denominator,
    )


def _change(name: str, mean: Figure, worse: Figure) -> Finding:
    text = f"{worse.count} of {sites_count(worse.n)} lost more than {MARGIN}." if worse.n else ""
    if mean.lower is None or mean.upper is None:
        return Finding(f"{name}: too few sites to tell.", text, "unsure")
    text = f"On average the AUROC changes by {interval(mean, _SIGNED)}, and {text}"
    if mean.upper < 0:
        return Finding(f"{name}: it does worse than in its authors' test.", text, "bad")
    verdict = "it does better than in" if mean.lower > 0 else "no clear change from"
    return Finding(f"{name}: {verdict} its authors' test.", text)


def calibration(pool: Pool) -> Iterator[Block]:
    if pool.sites[list(CALIBRATION)].isna().all(axis=None):
        yield Finding("That is not known.", "No site gave its calibration.", "unsure")
        return
    yield _calibration(pool)
    yield (
        "A slope of 1 and an intercept of 0 are ideal. A slope under 1 means that the model is too sure, and an "
        "intercept under 0 that its probabilities are too high."
    )
    yield from (overview(pool, metric, metric.replace("_", " ")) for metric in CALIBRATION)
    if pool.sites[LOG_RATIO].notna().any():
        yield overview(pool, "observed_expected", "observed over predicted")


def _calibration(pool: Pool) -> Finding:
    faults, is_pooled = list[str](), False
    for metric, (ideal, under, over) in _FAULTS.items():
        names: dict[str, list[str]] = {phrases.REVERSED: [], under: [], over: []}
        for name in pool.classes:
            figure = pool.figure(name, metric)
            if figure.lower is not None and figure.upper is not None:
                is_pooled = True
                if figure.upper < ideal:
                    names[phrases.REVERSED if figure.upper < 0 < ideal else under].append(label(name))
                elif figure.lower > ideal:
                    names[over].append(label(name))
        faults += (words.format(listed(faulty)) for words, faulty in names.items() if faulty)
    if not is_pooled:
        return Finding(
            "Too few sites gave their calibration to pool it.", "Their own figures are below.", "unsure"
        )
    differing = [
        label(name) for name in pool.classes if any(_differ(pool, name, metric) for metric in CALIBRATION)
    ]
    text = f"How far they are off differs between the sites for {listed(differing)}. " if differing else ""
    headline = f"On average, {listed(faults)}." if faults else "On average they show no clear bias."
    text += "Each hospital should check the probabilities on its own patients."
    return Finding(headline, text, "unsure" if faults or differing else "plain")
