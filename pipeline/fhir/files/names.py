"""Names a file in an error. Errors are shared, and some exports name each file after its patient."""

import re
from pathlib import Path

from pipeline.errors import CohortError
from pipeline.fhir.files.formats import head_of
from pipeline.fhir.files.limits import Damage
from pipeline.fhir.files.members import Member, Opener

_HARMLESS = re.compile(
    r"(mimic)?(condition|encounter|observation|patient|bundle|lab|resource|export|data|fhir|page|part)s?"
    r"(ed|icu|labevents)?|(nd)?jsonl?|gz|zip|tar|tgz|bz2|xz|zst|7z|rar|xml|txt",
    re.IGNORECASE,
)
_PART_NUMBER = re.compile(r"(?<![^\W_])(?<!patient[-_ ])\d{1,3}(?![^\W_])", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_PATIENT = re.compile(rb'"subject"\s*:\s*\{\s*"reference"\s*:\s*"[^"]*Patient/([^"/]+)')


def damaged(root: Path, member: Member, damage: Damage) -> CohortError:
    line = f", line {damage.line}" if damage.line else ""
    name = str(root) if Path(member.location) == root else f"{_shareable(member)} in {root}"
    return CohortError(f"Cannot read {name}{line}: {damage.reason}", private=[f"{member.location}{line}"])


def _shareable(member: Member) -> str:
    """The name, with a star for each word that could stand for a patient."""
    if _holds_several_patients(member) and member.name.isprintable():
        return member.name
    is_described = any(_HARMLESS.fullmatch(word) for word in _WORD.findall(member.name.partition(".")[0]))

    def shown(word: re.Match[str]) -> str:
        is_part_number = is_described and _PART_NUMBER.match(member.name, word.start())
        return word[0] if is_part_number or _HARMLESS.fullmatch(word[0]) else "*"

    return "".join(filter(str.isprintable, _WORD.sub(shown, member.name)))


def _holds_several_patients(member: Member) -> bool:
    """More than the two that a merge can leave in one person's file."""
    try:
        with Opener() as opener, opener.open(member) as stream:
            return len(set(_PATIENT.findall(head_of(stream)))) > 2
    except Damage:
        return False
