"""Work that spans layers."""

from collections.abc import Sequence
from typing import NamedTuple


class Listing(NamedTuple):
    """A table for the terminal."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
