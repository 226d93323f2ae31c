"""The wall clock of the campaign's cluster. The machine's own clock is never touched."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from tests.support import labs

ZONE = ZoneInfo("Europe/Berlin")
DAYLIGHT_CHANGES = [
    datetime(2030, 10, 27, 1, tzinfo=UTC).timestamp(),
    datetime(2031, 3, 30, 1, tzinfo=UTC).timestamp(),
]

# libfaketime 0.9.10 fails the call behind Python's sleep when the monotonic clock is left real.
_SLEEP = "import select, time\ntime.sleep = lambda s: select.select([], [], [], s) and None\n"


def find_libfaketime():
    for folder in ("lib/*", "lib*", "local/lib"):
        for library in Path("/usr").glob(f"{folder}/faketime/libfaketimeMT.so.1"):
            return library
    return labs.unavailable("libfaketime not found: apt install libfaketime")


class Clock:
    """Processes that start with `env` see a change within two seconds."""

    def __init__(self, folder):
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(_SLEEP)
        self._file = folder / "offset"
        self.env = {
            "LD_PRELOAD": str(find_libfaketime()),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            # With it, threads that wait for Python's interpreter lock spin.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
            "PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH', '')}".rstrip(":"),
        }
        self.set(DAYLIGHT_CHANGES[0] - 7200)

    def now(self):
        return time.time() + self._offset_s

    def set(self, moment):
        self._offset_s = round(moment - time.time())
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset_s:+}\n")
        draft.replace(self._file)

    def jump(self, moment):
        """`set`, and wait until the processes have seen it."""
        self.set(moment)
        time.sleep(2)

    @staticmethod
    def clean_up_after(pid):
        """libfaketime leaves these behind when its process is killed."""
        for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
            Path("/dev/shm", name).unlink(missing_ok=True)
