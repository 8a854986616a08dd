"""The years in which a synthetic hospital sees its patients."""

from datetime import date

from pipeline.study.events import ADMISSION, DISCHARGE
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic.any_study.chart import DAY, YEAR, Traits, minutes, start_of

_USUAL_END, _LENGTH = date(2025, 1, 1), 4 * YEAR


class Period:
    """Index events lie from `first` to `last`, and nothing happens after `end`."""

    def __init__(self, study: PredictionStudy) -> None:
        own, complete = study.definition, study.mapping.complete_until
        horizon = 0 if own.outcome.follow_up == "stay" else minutes(own.outcome.within)
        followed = horizon - min(horizon // 10, 90 * DAY)  # the end of the data censors the last few
        followed += minutes(own.index.after) + 30 * DAY
        self._start, self._stop = (start_of(each) if each else None for each in (own.start, own.end))
        self.end = max(start_of(_USUAL_END), self._start + YEAR + followed if self._start else 0)
        self.end = min(self.end, start_of(complete or date.max))
        self.last = min(self.end - followed, self._stop or self.end)
        self.first = max(self.last - _LENGTH, self._start or self.last - _LENGTH)
        if self.last <= self.first:
            self.last = min(self.end, self._stop + DAY if self._stop else self.end)
        is_by_stay = not {ADMISSION, DISCHARGE}.isdisjoint(own.index.event)
        self.run_in = YEAR * (own.index.take != "first" and is_by_stay)
        """Histories begin this much earlier, since a hospital's very first patients have had no earlier stay."""

    @property
    def ends_late(self) -> bool:
        """The study's start and its horizon may carry the end into the future, where no admission can mark it."""
        return self.end > start_of(_USUAL_END)

    def draw(self, traits: Traits) -> int:
        """A few lie outside the study's own dates, if it has any."""
        is_later = self._stop is not None and self._stop + 60 * DAY < self.end
        side = traits.pick("period", (1, 0.02 * (self._start is not None), 0.02 * is_later))
        away = traits.random.randint(20 * DAY, 50 * DAY)
        inside = round(traits.random.uniform(self.first - self.run_in, self.last))
        return (inside, (self._start or 0) - away, (self._stop or 0) + away)[side]
