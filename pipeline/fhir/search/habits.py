"""What trying has shown of a server. It is kept for a week, and then found out afresh."""

import msgspec


class Habits(msgspec.Struct):
    refused: set[str] = set()
    """Options of a search, written `name=value`."""
    page_size: int | None = None
    """The largest `_count` that it takes, where it refused ours; 0 if it takes none."""
    url_length: int | None = None
    longest: dict[str, int] = {}
    """By "Type parameter": the most values in a list with which a search still finds every match."""
    ways: dict[str, str] = {}
    """By "Type criterion": how it is asked for, where the usual way fails."""
    reasons: dict[str, str] = {}
    """By the keys of `longest` and `ways`: a sentence for the operator."""
    precautions: set[str] = set()
    """The keys of `ways` that were changed although nothing that the study needs was seen to be lost."""
    unaffordable: set[str] = set()
    """The types for which such a precaution could not be carried out."""
    systems: set[str] = set()
    """As "Type system": the identifier systems by which resources were seen to name their patient."""
    bases: set[str] = set()
    """The addresses that the server gives itself."""
    estimates: bool = False
    """Its counts are not exact."""
    is_slow: bool = False
    """It takes too long to count by `_lastUpdated`."""

    @property
    def counts_by_stamp(self) -> bool:
        return not (self.is_slow or self.estimates)
