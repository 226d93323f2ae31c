"""What all parsers share: the size limits, the bad record as a value, and text decoding."""

import codecs

import msgspec

MAX_RECORD_BYTES = 4 * 2**20
"""A longer record is malformed. An LSF job on 100,000 slots needs about half of this."""

HOLE = bytes(8)
"""So many NULs in a row stand for bytes that are missing. Fewer are left to the parsers."""

MAX_EXPANSION = 500
"""Real logs shrink 10 to 100 times. A compressed file that grows by more than this is refused."""


def expands_too_far(packed_bytes: int, unpacked_bytes: int, free_bytes: int = 64 * 2**20) -> bool:
    """Whether so few bytes have given too many. The first `free_bytes` are always allowed."""
    return unpacked_bytes > max(free_bytes, packed_bytes * MAX_EXPANSION)


class Malformed(msgspec.Struct, frozen=True, kw_only=True):
    """Bytes that are no record. `offset` counts from the start of the data that was parsed."""

    offset: int
    raw: bytes
    reason: str


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("finishd-latin-1", _as_latin_1)


def decode(raw: bytes) -> str:
    """Read UTF-8, and any byte that is not UTF-8 as Latin-1. Never fails."""
    return raw.decode("utf-8", "finishd-latin-1")
