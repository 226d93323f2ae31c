"""How long to pause after failures in a row."""

from typing import NamedTuple


class Backoff(NamedTuple):
    first_s: float
    longest_s: float

    def pause_s(self, failures: int) -> float:
        """Nothing before a failure, `first_s` after one, and twice as long after each further."""
        if failures < 1:
            return 0
        # The power is capped so that it cannot overflow in a long outage.
        return min(self.first_s * 2.0 ** min(failures - 1, 60), self.longest_s)
