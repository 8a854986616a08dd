"""What was pooled, and the figures that came of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from pipeline.report.wording import decimal, interval
from pipeline.study.in_words import capitalised
from pipeline.tables.results import Figure
from pipeline.tables.schema import records
from pipeline.tables.summary import POOLED, Summary


def label(name: str) -> str:
    """Of a class. The names in a summary are fixed, since they must agree from version to version."""
    for stored, plain in (("_", " "), (" per step", " per prediction"), (" per episode", " per stay")):
        name = name.replace(stored, plain)
    return capitalised(name)


def sites_count(count: int) -> str:
    return "1 site" if count == 1 else f"{count} sites"


def bounds(figure: Figure, form: Callable[[float | None], str] = decimal) -> str:
    return interval(figure) if figure.lower is None else f"{form(figure.lower)} to {form(figure.upper)}"


@dataclass(frozen=True)
class Pool:
    summaries: Sequence[Summary]
    sites: pd.DataFrame
    metrics: pd.DataFrame
    names: Sequence[str] = ()
    """Of the site of each summary."""

    @property
    def is_synthetic(self) -> bool:
        return any(summary.synthetic for summary in self.summaries)

    @property
    def notices(self) -> list[str]:
        return (
            ["Synthetic data or a stand-in model: no evidence about any real model."]
            if self.is_synthetic
            else []
        )

    @cached_property
    def classes(self) -> dict[str, list[str]]:
        """The sites of each."""
        return {
            str(name): of_class.tolist() for name, of_class in self.sites.groupby("class", sort=False)["site"]
        }

    @cached_property
    def training(self) -> list[str]:
        """The sites that include training patients."""
        return list(dict.fromkeys(row["site"] for row in records(self.sites) if row["includes_training"]))

    def marked(self, site: str) -> str:
        return f"{site} (includes training patients)" if site in self.training else site

    def internal(self, name: str) -> float | None:
        """The AUROC of the authors' own test, where the sites agree on it."""
        areas = self.sites.loc[self.sites["class"] == name, "internal_auroc"].dropna().unique().tolist()
        return areas[0] if len(areas) == 1 else None

    def expected(self, name: str) -> float | None:
        """The AUROC that the model is held to: its authors', or else the one that all sites' studies state."""
        sites = self.sites[self.sites["class"] == name]
        areas = sites["internal_auroc"].fillna(sites["expected_auroc"]).dropna().unique().tolist()
        return areas[0] if len(areas) == 1 else None

    def figure(self, name: str, metric: str, group: str = POOLED) -> Figure:
        return self._figures.get((group, name, metric), Figure())

    @cached_property
    def _figures(self) -> dict[tuple[str, str, str], Figure]:
        return {(row["group"], row["class"], row["metric"]): Figure.of(row) for row in records(self.metrics)}
