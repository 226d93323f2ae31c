"""LSF jobs that run, and have asked to be stopped if they hang. Most never do."""

import itertools
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

STALL_S = 20
_HEALTHY = 2


class RunningJobs:
    def __init__(self, site, world):
        self._site, self._world = site, world
        self._stepping, self._stop = {}, threading.Event()
        self.began = {}
        """For each job: its owner, and when it was submitted and started."""
        self.healthy = [str(self.start(lambda _: "alice")) for _ in range(_HEALTHY)]
        thread = threading.Thread(target=self._step)
        thread.start()
        world.stack.callback(thread.join)
        world.stack.callback(self._stop.set)

    def start(self, owner_of):
        site, now = self._site, int(self._world.clock.now())
        job_id, path = site.new_job("")
        user, submit, start = self.began[job_id] = owner_of(job_id), now - 660, now - 30
        submitted, started = (datetime.fromtimestamp(each, UTC) for each in (submit, start))
        known = SimpleNamespace(
            job_id=str(job_id),
            user=user,
            submitted_at=submitted,
            started_at=started,
            ended_at=started,
        )
        words = f"finishd:restart finishd:stall={STALL_S}s"
        site.lsf.know([known], "RUN", words, EXEC_HOST="node017", OUTPUT_FILE=str(path))
        self._stepping[job_id] = path
        return job_id

    def hang(self, job_id):
        del self._stepping[job_id]

    def _step(self):
        for step in itertools.count(1):
            for path in list(self._stepping.values()):
                self._site.print(path, f"step {step}/1000000 loss 0.5\n")
            if self._stop.wait(0.4):
                return
