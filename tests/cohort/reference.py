"""The rules again, as plainly as they can be put, on histories whose times are whole days from one origin."""

from dataclasses import dataclass

LABELS = {"C92.4": "APL", "C92.0": "AML", "C91.0": "ALL", "C92.1": "CML", "D46.9": "MDS", "D61.9": "AA"}
TARGETS = {"APL", "AML", "ALL"}
GIVES_WAY = {"AML": {"APL"}, "AA": {"CML", "MDS"}}
PERIOD_STARTS, TURNS_18 = -16, {"adult": -999, "teenager": 1}


@dataclass(frozen=True)
class Visit:
    start: int
    days: int
    kind: str
    status: str
    parent: int | None
    """The position of an earlier visit; any other is dangling."""


@dataclass(frozen=True)
class Diagnosis:
    code: str
    visit: int | None
    recorded: int | None
    onset: int | None
    refuted: bool


@dataclass(frozen=True)
class Result:
    hour: int
    value: int
    status: str


def verdict(age, visits, diagnoses, results):
    """(excluded_at, index stay, label, LDH), with None for what was not reached."""

    def top(n):
        parent = visits[n].parent
        return top(parent) if parent is not None and parent < n else n

    whole, ends, first = {}, {}, None  # a transfer is part of the stay before it
    for start, n in sorted((visit.start, n) for n, visit in enumerate(visits) if top(n) == n):
        if visits[n].kind == "IMP" and visits[n].status != "cancelled":
            first = first if first is not None and start <= ends[first] else n
            whole[n], ends[first] = first, max(ends.get(first, start), start + visits[n].days)

    def stay(diagnosis):
        if diagnosis.visit is not None and diagnosis.visit < len(visits):
            linked = (diagnosis.visit, top(diagnosis.visit))
            return (
                None
                if any(visits[n].status == "cancelled" for n in linked)
                else whole.get(linked[1], linked[1])
            )
        around = [
            (visit.start, n)
            for n, visit in enumerate(visits)
            if top(n) == n and visit.status != "cancelled" and diagnosis.recorded is not None
            if whole.get(n, n) == n
            and visit.start <= diagnosis.recorded <= ends.get(n, visit.start + visit.days)
        ]
        inpatient = [each for each in around if visits[each[1]].kind == "IMP"]
        return min(inpatient)[1] if inpatient else max(around)[1] if around else None

    diagnoses = [each for each in diagnoses if not each.refuted]
    records = [each for each in diagnoses if each.code[:5] in LABELS]
    records = [each for each in records if LABELS[each.code[:5]] in TARGETS] or records
    history = [each for each in diagnoses if each.code == "Z85.6"]
    if not records:
        return None
    stays = [(visits[n].start, n) for n in map(stay, records) if n is not None and visits[n].kind == "IMP"]
    if not stays:
        return "inpatient", None, None, None
    admitted, index = min(stays)
    current = [each for each in records if stay(each) == index and each.code[5:] not in ("1", "2")]
    days = [each.recorded for each in records + history if each.recorded is not None]
    days += [visits[stay(each)].start for each in records + history if stay(each) is not None]
    tainted = any(
        stay(each) == index for each in history + [each for each in records if each.code[5:] == "2"]
    )
    if not current or tainted or min(days) < admitted - 15:
        return "initial_diagnosis", index, None, None
    labels = {LABELS[each.code[:5]] for each in current}
    labels = [label for label in labels if not GIVES_WAY.get(label, set()) & labels]
    if len(labels) != 1:
        return "single_diagnosis", index, None, None
    onsets = [each.onset for each in records if each.onset is not None]
    if not onsets or abs(min(onsets) - admitted) > 15:
        return "onset", index, labels[0], None
    if admitted < PERIOD_STARTS:
        return "study_period", index, labels[0], None
    if admitted < TURNS_18[age]:
        return "adult", index, labels[0], None
    usable = [
        (each.hour, ["corrected", "final", "preliminary"].index(each.status), -each.value)
        for each in results
        if each.status != "cancelled" and each.value >= 10 and 0 <= each.hour - 24 * admitted <= 72
    ]
    return (None, index, labels[0], -min(usable)[2]) if usable else ("labs", index, labels[0], None)
