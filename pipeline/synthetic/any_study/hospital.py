"""A whole synthetic hospital for a prediction study: its patients are chosen first, and their outcomes planted then."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple, Protocol

import pandas as pd

from pipeline.errors import CohortError
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic.any_study.chart import DAY, YEAR, Chart, Contact, Leanings, Traits, learned
from pipeline.synthetic.any_study.endings import Endings
from pipeline.synthetic.any_study.histories import Histories
from pipeline.synthetic.any_study.repertoire import unread_by_criteria
from pipeline.synthetic.any_study.risks import CASES, Risks, with_spans
from pipeline.synthetic.any_study.writing import Writer
from pipeline.synthetic.resources import Resource


class Judged(NamedTuple):
    decisions: pd.DataFrame
    """`patient_id` and `excluded_at` of each candidate."""
    samples: pd.DataFrame
    """With `index_at`, `score` and `_risk`, and the moment and the discharge in minutes as `_minute` and `_discharge`.

    No input's name begins with an underscore.
    """


class Engine(Protocol):
    def judge(self, resources: Iterable[Resource]) -> Judged:
        """Of some of a hospital's patients, who may have no outcomes yet."""


EngineOf = Callable[[PredictionStudy], Engine]


# Chooses a hospital's patients: many whom the study includes, and some who fail each of its criteria. No expression
# is solved here. Patients are drawn, the real engine judges them, and the next ones are drawn to be more like those
# who got furthest.

_ROUNDS, _AT_ONCE, _TO_LEARN_FROM = 12, 400, 12
_FEWEST, _MOST, _MOST_FACTS, _FAILING_SHARE = 500, 1500, 20_000, 0.025


class Population:
    def __init__(self, histories: Histories, engine: Engine) -> None:
        self._histories, self._study, self._engine = histories, histories.study, engine
        self._writer, self._steps = Writer(self._study, histories.events), list(self._study.cohort.criteria)
        self._seed, self._drawn, self._leanings = f"{self._study.analysis.seed} 0", 0, Leanings()
        # Ids differ between studies, so that a changed study is not taken for a hospital that has lost data.
        self._prefix = f"syn-{self._study.hash[:6]}"

    def chosen(self) -> tuple[dict[str, Chart], pd.DataFrame]:
        """The patients by id, and the samples of those who are included."""
        included, failing = list[Chart](), {step: list[Chart]() for step in self._steps}
        found, size, furthest = list[pd.DataFrame](), _AT_ONCE, -1
        for _ in range(_ROUNDS):
            explores = not included or any(not failing[name] for name in self._study.definition.criteria)
            charts = [self.draw(is_unusual=explores and each % 4 == 0) for each in range(size)]
            judged, passed = self.judged(charts), list[Chart]()
            reached = self._reached(charts, judged.decisions)
            for chart, step in zip(charts, reached, strict=True):
                if 0 <= step < len(self._steps):
                    failing[self._steps[step]].append(chart)
                elif step >= 0 and not chart.traits.is_unusual:
                    passed.append(chart)
            bar, furthest = max(sorted(reached)[-_TO_LEARN_FROM], min(reached) + 1), max(furthest, *reached)
            self._learn(charts, [each >= bar for each in reached], unread_by_criteria(self._study))
            if not passed:
                continue
            included += passed
            found.append(judged.samples[judged.samples["patient_id"].isin([each.id for each in passed])])
            needed = self._needed(found)
            affordable = _MOST_FACTS * len(included) / (1 + sum(len(each.facts) for each in included))
            lacking = max(min(max(needed, _FEWEST), _MOST, affordable), 2.5 * CASES) - len(included)
            if lacking < 30:
                break
            if len(passed) >= 100 and self._needed(found[-1:]) > 2 * _FEWEST:
                # With sicker patients a rare outcome has enough cases at its true risk.
                risks = found[-1].groupby("patient_id")["_risk"].max().rank(pct=True)
                self._learn(passed, [risks[each.id] > 0.7 for each in passed])
            size = min(max(round(lacking * size / len(passed)), 100), _AT_ONCE)
        if not included:
            raise CohortError(self._nobody(furthest))
        few = round(_FAILING_SHARE * len(included)) + 1
        everyone = [*included, *(chart for own in failing.values() for chart in own[:few])]
        return {each.id: each for each in everyone}, self._joined(found)

    def draw(self, is_unusual: bool = False) -> Chart:
        self._drawn += 1
        traits = Traits(Random(f"{self._seed} {self._drawn}"), self._leanings, is_unusual)
        return self._histories.draw(f"{self._prefix}-{self._drawn:05}", traits)

    def written(self, charts: Iterable[Chart]) -> Iterator[Resource]:
        return (each for chart in charts for each in self._writer.resources(chart))

    def judged(self, charts: Iterable[Chart]) -> Judged:
        return self._engine.judge(self.written(charts))

    def _learn(
        self, charts: Sequence[Chart], passed: Sequence[bool], unrelated: Collection[str] = ()
    ) -> None:
        self._leanings = learned(self._leanings, [each.traits for each in charts], passed, unrelated)

    def _needed(self, samples: Sequence[pd.DataFrame]) -> float:
        """How many patients like these give enough cases."""
        return CASES / max(Risks(self._study, self._joined(samples)).natural_share, 1e-6)

    def _joined(self, samples: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return with_spans(pd.concat(samples), self._study)

    def _reached(self, charts: Sequence[Chart], decisions: pd.DataFrame) -> list[int]:
        """The number of steps that each patient's best candidate passed, or -1 for a patient with none."""
        numbers = {name: number for number, name in enumerate(self._steps)}
        passed = decisions["excluded_at"].map(numbers).astype(float).fillna(len(numbers))
        best = passed.groupby(decisions["patient_id"]).max().to_dict()
        return [int(best.get(each.id, -1)) for each in charts]

    def _nobody(self, furthest: int) -> str:
        what, key = "had an index event", "definition.index"
        if furthest >= 0:
            step = self._steps[min(furthest, len(self._steps) - 1)]
            is_stated = step in self._study.definition.criteria
            what, key = f"passed the step {step}", f"definition.criteria.{step}" if is_stated else "that step"
        return (
            f"None of {self._drawn:,} synthetic patients {what}, so there is no demo of this study. Check that {key} "
            "can be met together with what comes before it, and that the results it reads have a `possible` range."
        )


_PLANTINGS = 4


def resources(study: PredictionStudy, engine: Engine) -> list[Resource]:
    """Nothing in it changes with time, so a drift alarm on it is a false one, as happens by chance."""
    histories = Histories(study)
    population = Population(histories, engine)
    charts, samples = population.chosen()
    endings = Endings(histories, Risks(study, samples))
    changed = endings.plant(charts, samples)
    for _ in range(_PLANTINGS - 1):  # a readmission, say, can be a sample itself
        if changed and len(later := population.judged(changed).samples):
            changed = endings.plant(charts, with_spans(later, study))
    if not endings.outcomes and "event" not in set(samples["ended_by"]):
        raise CohortError(
            "No synthetic patient could be given the outcome, so there is no demo of this study. Check that "
            "definition.outcome has an event that is not `absent`, and a `where` that a `possible` value can meet."
        )
    everyone = list(charts.values())
    if study.definition.outcome.follow_up == "data_end" and not study.mapping.complete_until:
        end, last = histories.period.end, population.draw()  # the data ends with its latest admission
        everyone.append(
            Chart(last.id, last.traits, end - 60 * YEAR, last.sex, [Contact(end, end + DAY, True)])
        )
    return list(population.written(everyone))
