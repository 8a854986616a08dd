"""What one of a study's events can look like: its codes, its values and how long it lasts."""

from pipeline.study.codes import CodeSet
from pipeline.study.events import Event
from pipeline.study.prediction import PredictionStudy
from pipeline.synthetic.any_study.chart import HOUR, Fact, Token
from pipeline.synthetic.any_study.landmarks import Landmarks
from pipeline.synthetic.any_study.scales import Scale, scale_of
from pipeline.synthetic.any_study.traits import Traits

_HOURS = {"Procedure": 2, "MedicationAdministration": 1, "MedicationRequest": 720, "MedicationStatement": 720}
_NOISE = 0.25
"""How much one patient's results vary, as a share of how much patients do."""


class Repertoire:
    def __init__(self, event: Event, study: PredictionStudy, landmarks: Landmarks) -> None:
        self.event, name = event, event.name
        self.codes = _codes(event, study, landmarks.words(name, "code"))
        self.is_stay = _is_stay(event, study)
        """An inpatient stay can be this event."""
        classes = [code for _, code in tokens(event.selectors.get("classes", CodeSet()))]
        self.encounter_class = next(iter([*classes, *study.mapping.stays.inpatient_classes]), None)
        usual = _HOURS.get(event.resource, 96 if self.is_stay else 4)
        self.hours = Scale(usual, 0.6, landmarks.numbers(name, "hours"), (0.1, 1e5))
        self.words = list(event.values) if not (event.measured and event.measured.unit) else []
        if not self.words and study.typed().values.get(name) == "text":
            self.words = [*landmarks.words(name), "other"]
        is_number = event.has_value and not self.words
        self.scale = scale_of(event, landmarks.numbers(name)) if is_number else None

    def fact(self, traits: Traits, start: int, phase: str = "") -> Fact:
        """A patient's values are alike within one `phase`."""
        name, value = self.event.name, None
        code = self.codes[traits.pick(f"{name}: code", [1] * len(self.codes))] if self.codes else None
        end = start + round(self.hours.level(traits, f"{name}: hours") * HOUR) * self.event.lasts
        if self.words:
            weights = [2 * len(self.words), *[1] * (len(self.words) - 1)]
            return Fact(name, start, end, self.words[traits.pick(f"{name}: {phase}value", weights)], code)
        if self.scale:
            value = self.scale.level(traits, f"{name}: {phase}value")
            if traits.random.random() < 0.7:
                value = self.scale.written(self.scale.moved(value, traits.random.gauss(0, _NOISE)))
        return Fact(name, start, end, value, code)

    def as_read(self, value: float | str | None) -> float | str | None:
        """What the study makes of a value, through the site's own words for it."""
        return self.event.values.get(value, value) if isinstance(value, str) else value


def tokens(codes: CodeSet) -> list[Token]:
    """Each exact code once, in a system that is a web address where it has one."""
    ordered = sorted(
        codes.exact, key=lambda each: (each[1], not str(each[0]).startswith("http"), str(each[0]))
    )
    return [(system, code) for code, system in {code: system for system, code in reversed(ordered)}.items()][
        ::-1
    ]


def _codes(event: Event, study: PredictionStudy, named: list[str]) -> list[Token]:
    own, mapping = study.definition.events.get(event.name), study.mapping
    systems = (
        mapping.conditions.icd10_systems,
        mapping.conditions.icd9_systems,
        mapping.medications.atc_systems,
    )
    found = tokens(event.codes)
    for prefixes, known in zip((own.icd10, own.icd9, own.atc), systems, strict=True) if own else ():
        system = next(iter(known), "")
        found += [
            (system, code) for code in (*prefixes, *named) if prefixes and event.codes.matches(system, code)
        ]
    return found or [(None, code) for code in named if event.resource == "RiskAssessment"]


def _is_stay(event: Event, study: PredictionStudy) -> bool:
    stays, selectors = study.mapping.stays, event.selectors
    wanted = {"classes": stays.inpatient_classes, "identifier_systems": stays.inpatient_identifier_systems}
    return event.resource == "Encounter" and all(
        not {code for _, code in selectors[key].exact}.isdisjoint(own)
        for key, own in wanted.items()
        if key in selectors
    )
