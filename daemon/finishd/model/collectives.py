"""What the dumps of PyTorch's flight recorder say of a hang."""

from enum import StrEnum

import msgspec


class Finding(StrEnum):
    MISSING = "missing"
    MISMATCH = "mismatch"
    NONE = "none"
    UNDECIDED = "undecided"


class Collectives(msgspec.Struct, frozen=True, kw_only=True):
    """The ranks that the attempt's flight-recorder dumps blame, at most 64, and the dumps' glob."""

    finding: Finding
    ranks: tuple[int, ...]
    dumps: str


ADVICE = {
    Finding.MISSING: "Look at the last lines of that rank, and at its node. If the same place hangs"
    " again, look for code or data that only this rank meets.",
    Finding.MISMATCH: "Have all ranks make the same collective calls, in the same order and with"
    " tensors of the same size. Look for a branch on the rank or on the data.",
}
