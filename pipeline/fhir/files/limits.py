"""What a file may hold, and the fault that it has when it does not keep to that."""

MIB = 2**20
MAX_VALUE_BYTES = 512 * MIB
"""Of one line, or of one JSON document that spans lines."""
MAX_NESTED_BUNDLES = 16
MAX_UNPACKED_RATIO = 500
"""FHIR packs 10 to 60 times."""
FREELY_UNPACKED_BYTES = 16 * MIB

COPY_AGAIN = "Export or copy the file again, or move it out of the source."
TOO_LONG = (
    f"one JSON value is over the limit of {MAX_VALUE_BYTES // MIB} MiB. "
    "Export NDJSON with one resource a line, or smaller Bundles."
)
NO_TYPE = f"this JSON is no FHIR resource: it has no valid resourceType at its top. {COPY_AGAIN}"
CHANGED = "it changed while it was being read. Run again once the export has finished."
TOO_PACKED = (
    f"it unpacks to over {MAX_UNPACKED_RATIO} times its size, which is the limit. "
    "If it really is FHIR, unpack it first."
)


def max_unpacked_bytes(stored_bytes: int) -> int:
    return FREELY_UNPACKED_BYTES + MAX_UNPACKED_RATIO * stored_bytes


class Damage(Exception):
    """Why a file cannot be read, with the remedy. It quotes nothing from the file."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason, line)
        self.reason, self.line = reason, line
