"""Where this very report answers each item of TRIPOD+AI and STROBE, and what is left to the authors."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.report.blocks import Block, Finding, ReportTable, Section


class Item(NamedTuple):
    number: str
    asks: str
    places: tuple[str, ...] = ()
    """Titles of sections, names of tables or charts, or `method` and a topic. A report may lack any of them."""
    rest: str = ""
    """What the authors must add to those."""
    spared_by: str = ""
    """The place that spares them that."""
    unless: str = ""
    """Why the item does not apply to a report with none of the places. With no reason, the authors must supply it."""


ANSWER = "The answer"
GROUPS = "Is it the same in every group of patients?"
SAMPLE_SIZE = ("sample_size",)
OUTCOME = ("method Outcome", "method Diagnoses")
INPUTS = ("method Inputs", "method Input")
STATISTICS = ("method Statistics", "method Alerts")
UPDATING = ("Would recalibration help?", "recalibration", "updating")
SENSITIVITY = ("Would other reasonable choices change the answer?", "Does it depend on who is counted?")
PERFORMANCE = (
    ANSWER,
    "Can it tell patients apart?",
    "Are its calls safe?",
    "per-episode",
    "per-step",
    "workload",
    "Can its probabilities be believed?",
    "Would acting on it help?",
)


_FILLING = "method Missing data"
_MISSING = Item(
    "", "What was done about missing data", (_FILLING, "missingness"), "how the model dealt with it", _FILLING
)
_NO_EFFECT = "no effect of an exposure is estimated"

STROBE = (
    Item("1", "A title and an abstract that name the design"),
    Item("2", "The background"),
    Item("3", "The aims and hypotheses"),
    Item("4", "The design", ("method Design",)),
    Item("5", "The setting, and the dates", ("method Period",), "the setting"),
    Item("6a", "Who was eligible, and how they were found", ("flow", "code_lists")),
    Item("6b", "How patients were matched", unless="nobody is matched"),
    Item("7", "The outcome and the predictors", (*OUTCOME, *INPUTS)),
    Item("8", "Where each variable came from", ("code_lists",), "the methods of measurement"),
    Item("9", "What was done against bias", ("included_excluded", *SENSITIVITY), "the biases that remain"),
    Item("10", "Why the study has this size", SAMPLE_SIZE),
    Item("11", "How numbers were handled and grouped", INPUTS, "the reasons for any bands"),
    Item("12a", "The statistical methods", STATISTICS),
    Item("12b", "How subgroups were examined", (GROUPS,), unless="the report has no subgroups"),
    _MISSING._replace(number="12c"),
    Item("12d", "What was done about loss to follow-up", ("method Outcome",)),
    Item("12e", "Sensitivity analyses", SENSITIVITY, unless="the report has none"),
    Item("13a", "How many patients there were at each stage", ("flow",)),
    Item("13b", "Why patients left at each stage", ("flow",)),
    Item("13c", "A flow chart", ("flow",)),
    Item(
        "14a", "The patients' characteristics", ("table_one", "characteristics"), "any that the tables lack"
    ),
    Item("14b", "Missing values, by variable", ("missingness",)),
    Item("14c", "How long patients were followed, if they were"),
    Item("15", "How many had the outcome", ("table_one",)),
    Item("16a", "The main estimates, with intervals", PERFORMANCE),
    Item(
        "16b", "The bounds of any bands", (GROUPS, "by_score"), unless="no patients are grouped by a number"
    ),
    Item("16c", "Relative risks as absolute ones", unless=_NO_EFFECT),
    Item(
        "17",
        "Other analyses",
        (GROUPS, *SENSITIVITY, "Would another model do better?", "Has anything changed over time?"),
        unless="the report has none",
    ),
    Item("18", "The key results", (ANSWER,), "how they bear on the aims"),
    Item("19", "Limitations", ("method Limits",), "those of this site and its data"),
    Item("20", "What the results mean, beside other evidence"),
    Item("21", "How far they hold elsewhere"),
    Item("22", "Funding, and the funders' role"),
)


_DEVELOPMENT = "the model is validated here, and was developed elsewhere"
_NO_UPDATE = "the report does not update the model"

TRIPOD = (
    Item("1", "A title that names the kind of study, the patients and the outcome"),
    Item("2", "An abstract"),
    Item("3a", "The clinical background, and why this model"),
    Item("3b", "Whom the model is for, who uses it, and at what point of care"),
    Item("3c", "Known inequalities in health between groups"),
    Item("4", "The aims"),
    Item("5a", "Where the data came from", ("method Design",), "why it was chosen, and whom it represents"),
    Item("5b", "The dates of the data", ("method Period",), "when follow-up ended, if there was any"),
    Item("6a", "The setting, and its centres"),
    Item("6b", "Who was eligible", ("flow",)),
    Item("6c", "Treatments given, and how they were dealt with"),
    Item(
        "7",
        "How the data was prepared and checked",
        ("data_quality", "rule_effects", "code_lists"),
        "whether its quality differs between groups",
    ),
    Item("8a", "The outcome, and when it is assessed", OUTCOME, "the reason for choosing it"),
    Item("8b", "Who judged the outcome, if that takes judgement"),
    Item("8c", "Whether they were blind to the inputs"),
    Item("9a", "How candidate predictors were chosen", unless=_DEVELOPMENT),
    Item("9b", "Each predictor, and when it is measured", INPUTS, "any blinding"),
    Item("9c", "Who judged the predictors, if that takes judgement"),
    Item("10", "Why the study has this size", SAMPLE_SIZE),
    _MISSING._replace(number="11"),
    Item("12a", "How the data was split for development", unless=_DEVELOPMENT),
    Item("12b", "How predictors were transformed", unless=_DEVELOPMENT),
    Item("12c", "How the model was built and tuned", unless=_DEVELOPMENT),
    Item("12d", "How differences between centres were handled"),
    Item("12e", "The measures of performance", STATISTICS, "the reasons for choosing them"),
    Item("12f", "How the model was updated", UPDATING, unless=_NO_UPDATE),
    Item(
        "12g",
        "How predictions were computed",
        ("method The model's score", "method The model's risk", "provenance"),
        "the model's formula or code",
        "method The model's score",
    ),
    Item(
        "13",
        "Any correction for class imbalance",
        unless="the model is judged at the local prevalence, with no rebalancing",
    ),
    Item("14", "How fairness was looked into", (GROUPS,), "the reasons for choosing these groups"),
    Item("15", "What the model puts out, and how its thresholds were set", unless=_DEVELOPMENT),
    Item("16", "How setting, criteria, outcome and predictors differ from those of development"),
    Item("17", "Ethical approval, and consent or its waiver"),
    Item("18a", "Funding"),
    Item("18b", "Conflicts of interest"),
    Item("18c", "Where the protocol is"),
    Item("18d", "The study's registration"),
    Item("18e", "Whether the data can be had"),
    Item(
        "18f", "Whether the code can be had", ("provenance",), "the study file, and where to get the software"
    ),
    Item("19", "How patients and the public were involved"),
    Item(
        "20a",
        "The flow of patients",
        ("flow", "included_excluded"),
        "how the table's rows were selected",
        "flow",
    ),
    Item(
        "20b",
        "The patients' characteristics, and missing values",
        ("table_one", "characteristics", "missingness"),
        "the treatments given, and what the tables lack",
    ),
    Item("20c", "These patients beside those of development", ("published patients",)),
    Item("21", "The patients and events in each analysis", (*SAMPLE_SIZE, "patients")),
    Item("22", "The whole model, so that others can use it", unless=_DEVELOPMENT),
    Item(
        "23a",
        "Performance with intervals, in subgroups too",
        (*PERFORMANCE, GROUPS),
        "the performance in subgroups",
        GROUPS,
    ),
    Item("23b", "How performance differs between centres"),
    Item("24", "The updated model, and its performance", UPDATING, unless=_NO_UPDATE),
    Item("25", "What the results mean, for fairness too"),
    Item("26", "Limitations", ("method Limits",), "those of this site and its data"),
    Item("27a", "What to do in practice when inputs are poor or absent"),
    Item("27b", "What users must do, and must know"),
    Item("27c", "What research should follow"),
)


_AUTHORS = "The authors must supply it."
_NOTE = "The items are paraphrased. A journal will want the official form, from {}."


def section(sections: Sequence[Section], has_model: bool) -> Section:
    places = dict(_places(sections))
    tripod: Block = "TRIPOD+AI does not apply, since the study validates no model."
    if has_model:
        tripod = _table("tripod_ai", "TRIPOD+AI", TRIPOD, places, "Collins et al., BMJ 2024;385:e078378")
    source = "von Elm et al., Lancet 2007;370:1453"
    strobe = _table("strobe", "STROBE, for a cohort study", STROBE, places, source)
    return Section("Reporting checklists", [tripod, strobe])


def _places(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    """What an item can point to, and the section that holds it: a title, a table's or chart's name, or a method."""
    for section in sections:
        places = [section.title.split(":")[0]]
        places += (block.name for block in section.blocks if not isinstance(block, str | Finding))
        for table in (block for block in section.blocks if isinstance(block, ReportTable)):
            if table.name == "methods":
                places += (f"method {topic.split(':')[0]}" for topic, _ in table.file_rows or ())
            if table.name == "characteristics" and "Source" in table.header:
                places.append("published patients")
        yield from ((place, section.title) for place in places)


def _table(name: str, title: str, items: Sequence[Item], places: dict[str, str], source: str) -> ReportTable:
    rows = [[item.number, item.asks, _answer(item, places)] for item in items]
    header = ["Item", "What it asks for", "Where it is"]
    return ReportTable(name, title, header, rows, _NOTE.format(source), labels=3, denominator=None)


def _answer(item: Item, places: dict[str, str]) -> str:
    titles = dict.fromkeys(places[place] for place in item.places if place in places)
    if not titles:
        return f"It does not apply: {item.unless}." if item.unless else _AUTHORS
    where = "; ".join(f"“{title}”" for title in titles)
    is_whole = not item.rest or item.spared_by in places
    return f"{where}." if is_whole else f"{where}. The authors must supply {item.rest}."
