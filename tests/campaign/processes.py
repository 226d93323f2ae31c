"""A finishd process that is started again after each kill, and whose log is listened to."""

import json
import os
import subprocess
import threading
from collections import Counter

from tests.campaign.users import HOSTILE
from tests.support.commands import FINISHD

_NEVER = {
    "gap_in_source",
    "record_malformed",
    "message_dead_lettered",
    "stage_failed",
    "stage_close_failed",
    "stage_abandoned",
}
_SETTINGS = ("FINISHD_", "NVRX_", "LLM_API_KEY", "OPENAI_", "NOTIFY_SOCKET", "STATE_DIRECTORY")


class Process:
    """`events` counts its log lines by event, and by (event, error)."""

    def __init__(self, name, args, folder, clock):
        self.name, self.events, self.complaints = name, Counter(), []
        self._args, self._folder, self._clock = args, folder, clock
        self._pids, self._listeners = [], []
        self.holed = set()
        """The logs that have had a hole."""
        self._child = None
        self._ending = False

    @property
    def pid(self):
        return self._child.pid

    def start(self):
        env = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
        own = {"HOME": str(self._folder), "XDG_CACHE_HOME": str(self._folder.parent / "cache")}
        self._child = subprocess.Popen(
            [*FINISHD, *map(str, self._args)],
            env=env | own | self._clock.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        self._ending = False
        self._pids.append(self.pid)
        self._listeners.append(threading.Thread(target=self._listen, args=(self._child,)))
        self._listeners[-1].start()

    def ready(self):
        return self.events["started"] == len(self._pids)

    def check(self):
        child = self._child
        if child.poll() is not None and not self._ending and child is self._child:
            self.complaints.append(f"{self.name} ended by itself, with status {child.returncode}")
        assert not self.complaints, self.complaints[0]

    def kill(self):
        self._ending = True
        self._child.kill()
        self._child.wait()

    def stop(self):
        self._ending = True
        self._child.terminate()
        if status := self._child.wait(60):
            self.complaints.append(f"{self.name} answered SIGTERM with status {status}")

    def close(self):
        self.kill()
        for listener in self._listeners:
            listener.join(10)
        for pid in self._pids:
            self._clock.clean_up_after(pid)

    def _excused(self, entry):
        """A hostile user's files may be reported, and so may a hole that was really there."""
        place = str(entry.get("file") or entry.get("problem"))
        hole = entry["event"] == "gap_in_source" and "NUL" in entry["reason"]
        # On a busy machine a sound read can miss the campaign's short limit. It is tried again.
        slow = "reading it took more than" in entry.get("problem", "")
        return f"/{HOSTILE}/" in place or slow or (hole and place in self.holed)

    def _listen(self, child):
        with child.stderr, (self._folder / f"{self.name}.log").open("ab", buffering=0) as copy:
            for line in child.stderr:
                copy.write(line)
                try:
                    entry = json.loads(line)
                    event = entry["event"]
                except (ValueError, KeyError, TypeError):
                    continue
                self.events.update([event, (event, entry.get("error"))])
                # A log may be missing for a moment in a rotation, but never unreadable.
                bad = event in _NEVER or "cannot" in entry.get("problem", "")
                if bad and not self._excused(entry):
                    self.complaints.append(f"{self.name} logged {line.decode().strip()}")
