"""A running job's log on a simulated clock, looked at as often as the watch would."""

import functools
import os
import time

from finishd.config.watch import WatchConfig
from finishd.files.access import Opener, own_name
from finishd.policy import hang
from finishd.stages.watch.look import Looker
from finishd.stages.watch.trail import Target, Trail
from finishd.triage.rules.load import load_rules


class OwnOpener(Opener):
    """Opens with the test's own rights, where root's jobs would be read as nobody."""

    def _open_as(self, account, path):
        return open(path, "rb")  # noqa: PTH123

    def matching(self, pattern, owner, limit):
        self.privileged = False
        return super().matching(pattern, owner, limit)


@functools.cache
def _rules():
    return load_rules(None)


class Job:
    """`warnings` and `stops` hold the times, from its start, at which each stall came to that."""

    def __init__(self, folder, *, stall=None, config=None, **target):
        self.log = folder / "job.out"
        self.log.touch()
        self.config = config or WatchConfig()
        self.started_at = self.now = self._due_at = time.time()
        terms = hang.Terms(self.started_at, stall, target.pop("output_is_live", True))
        self.target = Target(owner=own_name(), terms=terms, files=(str(self.log),), **target)
        self.looker = Looker(_rules(), OwnOpener(()), self.config, lambda: self.now)
        self.trail = Trail()
        self.warnings, self.stops = [], []

    @property
    def age_s(self):
        return self.now - self.started_at

    @property
    def judgement(self):
        return hang.judge(self.trail.rhythm, self.target.terms, self.config)

    def print(self, text, file=None):
        file = file or self.log
        with file.open("ab") as out:
            out.write(text if isinstance(text, bytes) else f"{text}\n".encode())
        self.touch(file)

    def touch(self, *files):
        for file in files:
            os.utime(file, (self.now, self.now))

    def wait(self, seconds):
        until = self.now + seconds
        while self._due_at <= until:
            self.now = max(self.now, self._due_at)
            self.look_now()
        self.now = until

    def wait_unwatched(self, seconds):
        self.now += seconds

    def look_now(self):
        was_stalled = self.trail.rhythm.stalled_at
        self.trail = self.looker.look(self.target, self.trail)
        judgement = self.judgement
        if self.trail.rhythm.stalled_at and not was_stalled:
            self.warnings.append(self.age_s)
        due = judgement.stop_at is not None and judgement.stop_at <= self.now
        if due and not (self.stops and self.stops[-1] >= self.warnings[-1]):
            self.stops.append(self.age_s)
        self._due_at = self.now + hang.rest_s(self.trail.rhythm, judgement, self.config)
