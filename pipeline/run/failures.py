"""Turns whatever goes wrong into a message that is fit to share, and keeps the rest private."""

import errno
import os
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import duckdb

from pipeline.errors import CohortError
from pipeline.store.output import Output

T = TypeVar("T")
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class CheckFailed(CohortError):
    """An error that is the finding of one of an asset's checks."""

    def __init__(self, message: str, private: Iterable[str] = (), *, check: str) -> None:
        super().__init__(message, private)
        self.check = check


def guarded(work: Callable[[], T], output: Callable[[], Output]) -> T:
    """Does the work. Any error leaves as a CohortError with no cause attached, as causes can quote data."""
    check = None
    try:
        return work()
    except CohortError as error:
        check = error.check if isinstance(error, CheckFailed) else None
        message, details = str(error), list(error.private)
    except Exception as error:
        message, details = describe_unexpected(error), traceback.format_exception(error)
    if details:
        try:
            message += (
                f"\nDetails, which may name patients, are in {output().note_failure([message, *details])}"
            )
        except (OSError, CohortError):
            message += "\nThe details could not be written to the output folder."
    raise CheckFailed(message, check=check) if check else CohortError(message)


def describe_unexpected(error: Exception) -> str:
    is_full = isinstance(error, duckdb.IOException) and any(
        os.strerror(code) in str(error) for code in _DISK_FULL
    )
    if is_full or (isinstance(error, OSError) and error.errno in _DISK_FULL):
        return "The disk is full. Free some space, or lower operation.keep_runs, and run again. The last run stands."
    if isinstance(error, OSError) and error.errno:
        return (
            f"A file or folder cannot be used ({os.strerror(error.errno)}). Check the paths and their rights."
        )
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        return "The machine ran out of memory. Give it more, or narrow the study, and run again."
    own = [
        each for each in traceback.extract_tb(error.__traceback__) if "pipeline" in Path(each.filename).parts
    ]
    place = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
    return f"An unexpected {type(error).__name__} occurred{place}. This is a fault in fhir-cohort: please report it."
