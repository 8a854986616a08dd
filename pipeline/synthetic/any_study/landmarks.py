"""The constants that a study's expressions compare each value with. Synthetic values fall on both sides."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pipeline.study.expressions import children_of, connect, nodes_of, parse
from pipeline.study.prediction import PredictionStudy

Constant = float | str
_KEEP_THE_SCALE = ("least", "greatest", "round", "floor", "ceil", "trunc", "lower", "upper", "trim", "nullif")
_COMPARE = ("least", "greatest", "~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with")


class Landmarks:
    """By owner, which is an event or an input, and by aspect: `value`, `hours`, `code` or `count`."""

    def __init__(self, study: PredictionStudy) -> None:
        own = study.definition
        self._inputs = {name.lower(): each for name, each in own.inputs.items()}
        self._found: dict[tuple[str, str], list[Constant]] = defaultdict(list)
        self.names = set[str]()
        """Every name that some expression reads."""
        self._read(own.index.where, own.index.event)
        for model in study.model.by_key.values():
            self._read(model.score)
            self._read(model.risk)
            self.names.update(model.inputs)
        for criterion in own.criteria.values():
            self._read(criterion.keep)
        for each in own.inputs.values():
            self._read(each.formula or each.where, each.event)
        for one in (one for selected in own.outcome.selected.values() for one in selected):
            self._read(one.where, [one.event])

    def numbers(self, owner: str, aspect: str = "value") -> list[float]:
        return sorted({each for each in self._found[owner, aspect] if isinstance(each, float)})

    def words(self, owner: str, aspect: str = "value") -> list[str]:
        """In the order in which the study names them."""
        return list(dict.fromkeys(each for each in self._found[owner, aspect] if isinstance(each, str)))

    def _read(self, text: str | None, events: Sequence[str] = ()) -> None:
        for node in nodes_of(_tree(text)) if text else ():
            self.names.update(_subjects(node))
            is_comparison = node["class"] in ("COMPARISON", "BETWEEN") or node["type"].startswith("COMPARE_")
            if is_comparison or node.get("function_name") in _COMPARE:
                sides = list(children_of(node))
                constants = [each for each in map(_constant, sides) if each is not None]
                for name in (name for side in sides for name in _subjects(side)):
                    for key in self._owners(name, events):
                        self._found[key] += constants

    def _owners(self, name: str, events: Sequence[str]) -> list[tuple[str, str]]:
        taken = self._inputs.get(name)
        if taken is None:
            is_of_event = name in ("value", "hours", "code")
            return [(each, name) for each in events] if is_of_event else [(name, "value")]
        if taken.formula:
            return [key for each in _subjects(_tree(taken.formula)) for key in self._owners(each, ())]
        aspect = taken.of if taken.needs_value else "count"
        return [(each, aspect) for each in taken.event if taken.take != "sd"]


def unread_by_criteria(study: PredictionStudy) -> set[str]:
    """Of the events, `age` and `sex`: those that have no bearing on who is included."""
    own = study.definition
    names = {name for each in own.criteria.values() for name in parse(each.keep).names}
    events = {*own.index.event}
    for name, each in reversed(own.inputs.items()):
        if name.lower() in names:
            names.update(parse(text).names if (text := each.formula or each.where) else ())
            events.update(each.event)
    events = {event.name for event in study.cohort.with_sources(events)}
    return ({*study.cohort.events} - events) | ({"age", "sex"} - names)


def _tree(text: str) -> Any:
    with connect() as database:
        written = database.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"]).fetchall()[0][0]
    return json.loads(written)["statements"][0]["node"]["select_list"][0]


def _subjects(node: Any) -> list[str]:
    """The names whose own value this is, perhaps rounded or bounded."""
    if node["class"] == "COLUMN_REF":
        return [node["column_names"][-1].lower()]
    if node.get("function_name") in _KEEP_THE_SCALE or node["type"] in ("OPERATOR_COALESCE", "OPERATOR_CAST"):
        return [name for each in children_of(node) for name in _subjects(each)]
    return []


def _constant(node: Any) -> Constant | None:
    if node.get("function_name") == "-" and len(inner := [*children_of(node)]) == 1:
        return -own if isinstance(own := _constant(inner[0]), float) else None
    if node["class"] != "CONSTANT":
        return None
    text = str(node["literal"].get("text", ""))
    if node["literal"]["kind"] == "STRING":
        return text.replace("%", "") or None
    try:
        return float(text)
    except ValueError:  # true, false or null
        return None
