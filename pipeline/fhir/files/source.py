"""Files as a source."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from pipeline.errors import CohortError
from pipeline.fhir.elements import no_elements, private_errors
from pipeline.fhir.files.cache import Cache
from pipeline.fhir.files.completeness import MISSING_PAGE, first_with_missing_successor, shortfall
from pipeline.fhir.files.formats import damaged, is_unrelated
from pipeline.fhir.files.members import NO_TYPE, Damage, Member, files_under, require_unchanged
from pipeline.fhir.files.needs import Need, Needs
from pipeline.fhir.files.parsing import Contents
from pipeline.fhir.files.selection import Selection
from pipeline.fhir.files.shards import NAMED_FOR_A_TYPE, Shard, Summaries, plan
from pipeline.fhir.outcomes import fewest_warnings
from pipeline.fhir.resources import KINDS
from pipeline.fhir.source import (
    Answer,
    Extraction,
    Receipt,
    Request,
    Resource,
    ResourceType,
    discard_elements,
)
from pipeline.study.base import digest


class FileSource:
    """The first read takes what the study needs out of every file that has not given it already.

    A request that goes beyond `needs` is answered too, by a pass of its own over the files that hold its type.
    """

    def __init__(self, path: Path, extraction: Extraction, needs: Needs | None = None) -> None:
        self._root, self._extraction, self._needs = path, extraction, needs or {}
        self._unrelated_files = 0

    @property
    def description(self) -> str:
        return f"files at {self._root.absolute()}"

    def version(self) -> str:
        return digest([(str(file.path.relative_to(self._root)), file.stamp) for file in self._list()])

    def read(self, request: Request) -> Answer:
        return self._answer(request, Need.of(request))

    def sample(self, type: ResourceType, size: int) -> list[Resource]:
        """Up to `size` resources of a type, spread over all the files, and the same ones every time.

        They have the elements that are needed of that type, so that what is kept of the files can often give them.
        """
        request, share = Request("sample", type), min(1, (2 * size + 20) / max(self.count(type), 1))
        need = replace(self._needs.get(type) or Need.of(request), codes=None, patients=None, share=share)
        resources = self._answer(request, need).resources
        return sorted(resources, key=lambda resource: digest(resource.id))[:size]

    def count(self, type: ResourceType) -> int:
        """How many resources of a type the files hold, each copy counted."""
        return sum(contents.types.get(type, 0) for _, contents in _contents_of(self._summaries))

    @property
    def shards(self) -> list[Shard]:
        return self._cache.shards

    def prepare(self, start: int, stop: int) -> None:
        """Reads a range of the shards, so that the first read need not. That one reports any damage."""
        with suppress(CohortError):
            self._cache.up_to_date(self.shards[start:stop])

    def finish(self, patients: Collection[str]) -> None:
        self._cache.keep_only(patients)
        answers = self._cache.answers
        self.close()
        shutil.rmtree(answers)

    def forget(self) -> None:
        """Deletes all that was taken from the files."""
        self.close()
        discard_elements(self._extraction.state)

    def close(self) -> None:
        """A later read starts again from what is on the disk."""
        vars(self).pop("_summaries", None)
        if cache := vars(self).pop("_cache", None):
            cache.close()

    def _list(self) -> list[Member]:
        """The state lies in DIR/work, and DIR may lie inside the source."""
        state = self._extraction.state.absolute()
        files = files_under(
            self._root, [state, *(up.parent for up in state.parents[:2] if up.name == "work")]
        )
        listed = [file for file in files if not is_unrelated(file)]
        self._unrelated_files = len(files) - len(listed)
        return listed

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self._root, plan(self._root, self._list()), self._needs, self._extraction)

    @cached_property
    def _summaries(self) -> Summaries:
        summaries = self._cache.up_to_date(self.shards)
        _require_whole(self._root, _contents_of(summaries))
        return summaries

    @private_errors()
    def _answer(self, request: Request, need: Need) -> Answer:
        type, files = request.type, [contents for _, contents in _contents_of(self._summaries)]
        summaries = {shard: summary for shard, summary in self._summaries.items() if summary.holds(type)}
        members = [member for shard in summaries for member in shard.members]
        for member in members:
            try:
                require_unchanged(member)
            except Damage as damage:
                raise damaged(self._root, member, damage) from None
        if type in self._needs and self._needs[type].covers(need):
            covering = self._cache.with_patients(need, summaries)
            self._summaries.update(covering)
        else:
            covering = self._cache.read_apart(list(summaries), need)
        received = sum(summary.parts[type].count for summary in covering.values())
        size = sum(member.size for member in members)
        receipts = [Receipt(self._method(), self.count(type), received, bytes=size)]
        notes = sorted({note for contents in files for note in contents.notes})
        if passed_over := self._unrelated_files + sum(not contents.types for contents in files):
            notes.append(f"Files that hold no FHIR resource were passed over: {passed_over}.")
        withheld = fewest_warnings(warning for contents in files for warning in contents.withheld)
        if not covering:
            return Answer(no_elements(request), receipts, notes=tuple(notes), withheld=withheld)
        selection = self._selection(request, need, covering)
        if selection.has_ties:
            notes.append(
                f"Some {type}s have copies that differ, with no meta.lastUpdated to tell the latest. "
                "One copy of each was taken, the same one every time."
            )
        contained = (
            selection.count_contained() if any(type in contents.contained_types for contents in files) else 0
        )
        return Answer(
            selection.elements(),
            receipts,
            selection.duplicates,
            tuple(notes),
            withheld=withheld,
            contained=contained,
        )

    def _method(self) -> str:
        """Why an answer is known to be complete."""
        are_parsed = [summary.extraction == self._extraction.id for summary in self._summaries.values()]
        if all(are_parsed):
            return "every file parsed to its end"
        if any(are_parsed):
            return "some files parsed to their end, and the others unchanged since they were"
        return "every file unchanged since it was parsed to its end"

    def _selection(self, request: Request, need: Need, summaries: Summaries) -> Selection:
        """A shard is read again, for any code and patient, if it dropped what may be the later copy of a resource."""
        cache = self._cache
        select = partial(Selection, cache.database, self._root, request, need, cache.answers)
        selection = select(summaries)
        if repeated := selection.repeated_ids():
            if incomplete := selection.shards_lacking_copies(repeated):
                every_row = replace(need, codes=None, patients=None)
                selection = select(summaries | cache.read_apart(incomplete, every_row))
            selection.choose_copies(repeated)
        selection.require_readable()
        return selection


def _contents_of(summaries: Summaries) -> list[tuple[Member, Contents]]:
    return [
        pair
        for shard, summary in summaries.items()
        for pair in zip(shard.members, summary.contents, strict=True)
    ]


def _require_whole(root: Path, files: list[tuple[Member, Contents]]) -> None:
    """Fails on a loss that no file can show by itself. JSON with no resource at all is a log or a manifest."""
    for member, contents in files:
        if contents.first_foreign_line and (contents.types or NAMED_FOR_A_TYPE.match(member.name)):
            raise damaged(root, member, Damage(NO_TYPE, contents.first_foreign_line))
    if not any(contents.types for _, contents in files):
        raise CohortError(
            f"{root} holds no FHIR resources. Give NDJSON or Bundles in JSON, or a folder or zip of them."
        )
    listed = (entry for _, contents in files for entry in contents.listed)
    if missing := shortfall(listed, [(member.name, contents.types) for member, contents in files], KINDS):
        raise CohortError(
            f"The export in {root} is not whole: its manifest lists {missing}. Download the export "
            "again. If its files were joined or filtered on purpose, move the manifest out of the source."
        )
    pages = [(member, page) for member, contents in files for page in contents.pages]
    if (first := first_with_missing_successor([page for _, page in pages])) is not None:
        raise damaged(root, pages[first][0], Damage(MISSING_PAGE, pages[first][1].line))
