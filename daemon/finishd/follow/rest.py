"""Whether the writer of a rotated file has given it up, so that its last piece is all there is."""

import os
import time

import msgspec

from finishd.follow.opened import Signature, recently, signature

LINGER_S = 300
"""How long after its last write a rotated file may still get the rest of a record."""
_GLANCE_S = 10


class Rest(msgspec.Struct):
    """A file's time alone proves nothing: a clock may jump, and a file server has its own.

    So even a file that looks old is watched for a moment, and one that was seen to be fresh or to
    change is timed by the monotonic clock.
    """

    _ends: dict[int, tuple[Signature, float]] = {}
    _earlier: dict[int, tuple[Signature, float]] = {}

    def begin(self) -> None:
        """Start a pass, and forget the files that the last one did not look at."""
        self._earlier, self._ends = self._ends or self._earlier, {}

    def over(self, status: os.stat_result) -> bool:
        return self._left_s(status) <= 0

    def over_soon(self, status: os.stat_result) -> bool:
        return self._left_s(status) <= _GLANCE_S

    def _left_s(self, status: os.stat_result) -> float:
        now = time.monotonic()
        seen = self._ends.get(status.st_ino) or self._earlier.get(status.st_ino)
        if seen is None or seen[0] != signature(status):
            fresh = seen is not None or recently(status.st_mtime_ns, LINGER_S)
            seen = signature(status), now + (LINGER_S if fresh else _GLANCE_S)
        self._ends[status.st_ino] = seen
        return seen[1] - now
