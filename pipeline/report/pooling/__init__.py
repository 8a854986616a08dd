"""The report of `pool`."""

from collections.abc import Iterator

from pipeline.report.blocks import Page, Section
from pipeline.report.disclosure import Disclosure
from pipeline.report.pooling import answer, figures, sites
from pipeline.report.pooling.figures import overview
from pipeline.report.pooling.results import Pool, sites_count

__all__ = ["overview", "page"]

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


def page(pool: Pool, disclosure: Disclosure) -> Page:
    sections = [
        Section("The answer: will the model hold at the next hospital?", [*answer.blocks(pool)]),
        Section("Does it do equally well everywhere?", [*figures.ranking(pool)]),
        Section("Does it do as well as its authors found?", [*figures.change(pool)]),
        Section("Can its probabilities be believed?", [*figures.calibration(pool)]),
        Section("The sites", sites.blocks(pool, disclosure)),
        Section("Methods and provenance", [*_METHODS, *_provenance(pool)], is_appendix=True),
    ]
    model = pool.summaries[0].model.name if pool.summaries else "Published results"
    subtitle = f"Pooled from the aggregate figures of {sites_count(pool.sites['site'].nunique())}."
    return Page(f"{model} across hospitals", subtitle, sections, pool.notices, dates=sites.dates(pool))


def _provenance(pool: Pool) -> Iterator[str]:
    for first in pool.summaries[:1]:
        yield (
            f"Every summary is of the study {first.study}, with definition {first.definition_sha256[:12]} and "
            f"model {first.model.sha256[:12]} (the start of each SHA-256)."
        )
    if not all(summary.model.is_verified for summary in pool.summaries):
        yield "Some summaries were made from given scores: the site, not a file's hash, says which model made them."
    if (pool.sites["source"] == "published").any():
        yield "Published rows carry no hashes: that they are of the same model and definition was not checked."
