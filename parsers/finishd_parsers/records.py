"""What all parsers share: the size limits, and the bad record as a value."""

import msgspec

MAX_RECORD_BYTES = 4 * 2**20
"""A longer record is malformed. An LSF job on 100,000 slots needs about half of this."""

HOLE = bytes(8)
"""So many NULs in a row stand for bytes that are missing. Fewer are left to the parsers."""

MAX_EXPANSION = 500
"""Real logs shrink 10 to 100 times. A compressed file that grows by more than this is refused."""

FREE_UNPACKED_BYTES = 64 * 2**20


def expands_too_far(
    packed_bytes: int, unpacked_bytes: int, free_bytes: int = FREE_UNPACKED_BYTES
) -> bool:
    """Whether so few bytes have given too many. The first `free_bytes` are always allowed."""
    return unpacked_bytes > max(free_bytes, packed_bytes * MAX_EXPANSION)


class Malformed(msgspec.Struct, frozen=True, kw_only=True):
    """Bytes that are no record. `offset` counts from the start of the data that was parsed."""

    offset: int
    raw: bytes
    reason: str
