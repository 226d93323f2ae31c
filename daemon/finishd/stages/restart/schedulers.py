"""The restart stage's line to the schedulers, and its patience with one that does not answer."""

import time
from collections.abc import Sequence

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.live import LiveJob
from finishd.schedulers import make_control
from finishd.schedulers.gateway import Gateway

FRESH_S = 2
"""The oldest answer that is acted on. A job that someone else requeues meanwhile waits for at
least 5 s, and until it runs a second requeue is refused and does no harm."""
RETRY_S = 2


class Schedulers:
    def __init__(self, config: Config) -> None:
        self.controls = {each: make_control(each, config) for each in Scheduler}
        self._wait_s = config.restart.scheduler_wait_s
        self._gateways = {
            each: Gateway("scheduler", "restarts wait for it", scheduler=each.value)
            for each in Scheduler
        }
        self._longest_gap_s = max(config.of(each).command_timeout_s for each in Scheduler) + 30
        self._answers: dict[Scheduler, tuple[float, dict[str, LiveJob]]] = {}

    def look_up(self, scheduler: Scheduler, job_ids: Sequence[str]) -> dict[str, LiveJob]:
        asked_at = time.monotonic()
        jobs = self.controls[scheduler].look_up(job_ids) if job_ids else {}
        self._answers[scheduler] = asked_at, jobs
        return jobs

    def fresh(self, scheduler: Scheduler, job_id: str) -> LiveJob | None:
        """The job as it is now. An answer serves once, since the caller goes on to act."""
        asked_at, jobs = self._answers.get(scheduler, (0.0, {}))
        if job_id in jobs and time.monotonic() - asked_at < FRESH_S:
            return jobs.pop(job_id)
        return self.controls[scheduler].look_up([job_id]).get(job_id)

    def forget_answers(self) -> None:
        self._answers.clear()

    def worth_retrying(self, scheduler: Scheduler, error: SchedulerUnavailableError) -> bool:
        """Note a failure. False if the commands are missing or the outage has lasted too long."""
        down_s = self._gateways[scheduler].failed(error, self._longest_gap_s)
        return self.controls[scheduler].available() and down_s < self._wait_s

    def answered(self, scheduler: Scheduler) -> None:
        self._gateways[scheduler].answered()
