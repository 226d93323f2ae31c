"""Whether finishd can get at jobs' logs at all. One user's files prove nothing about that."""

import threading
from collections import OrderedDict
from typing import Literal

from finishd.triage.combine import READ_AS_OWNER, Reading

_USERS_REMEMBERED = 20
_USERS_TO_DOUBT_THE_MOUNTS = 5


class Reach:
    """Remembers what came of the last read for each of the latest users."""

    def __init__(self) -> None:
        self._last: OrderedDict[str | None, Literal["read", "closed", "unread"]] = OrderedDict()
        self._lock = threading.Lock()

    def note(self, user: str | None, reading: Reading, *, recent: bool) -> None:
        """The logs of old jobs may well be gone."""
        if not (recent or reading.verdict or reading.closed_to_us):
            return
        with self._lock:
            self._last.pop(user, None)
            self._last[user] = (
                "read" if reading.verdict else "closed" if reading.closed_to_us else "unread"
            )
            if len(self._last) > _USERS_REMEMBERED:
                self._last.popitem(last=False)

    def problem(self) -> str | None:
        with self._lock:
            last = list(self._last.values())
        if last.count("closed") > last.count("read"):
            return f"most job logs cannot be read with finishd's own rights; {READ_AS_OWNER}"
        if len(last) >= _USERS_TO_DOUBT_THE_MOUNTS and "read" not in last:
            return (
                f"the job logs of the last {len(last)} users cannot be read; `finishd explain` "
                "says why, and workers can read them on a host that mounts users' folders"
            )
        return None
