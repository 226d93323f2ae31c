"""Find the files that hold an attempt's output, with the scheduler's help where there is any."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import structlog

from finishd.config.settings import Config
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.live import LiveJob
from finishd.schedulers import make_control
from finishd.schedulers.gateway import Gateway
from finishd.stages.triage.requests import is_same_job, request_for
from finishd.stages.triage.wire import Request
from finishd.triage.combine import Reading

log = structlog.get_logger()

_FIRST_POLL_S = 0.1
_LONGEST_POLL_S = 2

Token = TypeVar("Token")
Located = tuple[Token, Ending, LiveJob | None, Request | Reading]


class _Asked(NamedTuple, Generic[Token]):
    token: Token
    ending: Ending
    since: float
    due: float


class Locator(Generic[Token]):
    """A thread for one scheduler, so that one that is down holds up no other.

    All that is waiting goes into one look-up. `deliver` gets the results on that thread.
    """

    def __init__(
        self, scheduler: Scheduler, config: Config, deliver: Callable[[list[Located[Token]]], None]
    ) -> None:
        self._scheduler = scheduler
        self._deliver = deliver
        self.reload(config)
        self._changed = threading.Condition()
        self._asked: list[_Asked[Token]] = []
        self._closed = False
        self._began: float | None = None
        effect = "logs are looked for where the record says, or under their default name"
        self._gateway = Gateway("scheduler", effect, scheduler=scheduler.value)
        threading.Thread(target=self._run, name=f"locate-{scheduler}", daemon=True).start()

    def submit(self, endings: Sequence[tuple[Token, Ending]]) -> None:
        now = time.monotonic()
        with self._changed:
            self._asked += [_Asked(token, ending, now, now) for token, ending in endings]
            self._changed.notify()

    def reload(self, config: Config) -> None:
        self._control = make_control(self._scheduler, config)
        self._wait_s = config.triage.completing_wait_s

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    @property
    def busy_s(self) -> float:
        began = self._began
        return 0 if began is None else time.monotonic() - began

    def _run(self) -> None:
        while batch := self._next_batch():
            self._began = time.monotonic()
            jobs = self._look_up([asked.ending for asked in batch])
            pairs = zip(self._recalled(batch, jobs), jobs, strict=True)
            located = [self._locate(asked, live) for asked, live in pairs]
            self._deliver(list(filter(None, located)))
            self._began = None

    def _recalled(
        self, batch: list[_Asked[Token]], jobs: list[LiveJob | None]
    ) -> list[_Asked[Token]]:
        """Accounting may know the files of a job that is purged, and the node that failed."""
        wanted = [
            asked.ending
            for asked, live in zip(batch, jobs, strict=True)
            if live is None
            or asked.ending.state is State.NODE_FAIL
            or not self._control.same_attempt(asked.ending, live)
        ]
        if not wanted:
            return batch
        try:
            known = self._control.recall(wanted)
        except Exception:
            log.exception("look_up_failed", scheduler=self._scheduler)
            return batch
        return [
            each._replace(ending=known.get(each.ending.attempt_id, each.ending)) for each in batch
        ]

    def _locate(self, asked: _Asked[Token], live: LiveJob | None) -> Located[Token] | None:
        """None if the job may still be writing, in which case it is asked about again."""
        now = time.monotonic()
        waited_s = now - asked.since
        try:
            if live and self._control.still_ending(asked.ending, live) and waited_s < self._wait_s:
                pause_s = min(max(waited_s / 2, _FIRST_POLL_S), _LONGEST_POLL_S)
                with self._changed:
                    self._asked.append(asked._replace(due=now + pause_s))
                return None
            found = request_for(self._control, asked.ending, live)
        except Exception:
            log.exception("log_not_located", attempt_id=asked.ending.attempt_id)
            found = Reading(problem="its log could not be located")
        return asked.token, asked.ending, live, found

    def _next_batch(self) -> list[_Asked[Token]]:
        with self._changed:
            while not self._closed:
                due = min((asked.due for asked in self._asked), default=None)
                if due is not None and due <= time.monotonic():
                    # Those that are nearly due come along, which saves them a command.
                    cutoff = time.monotonic() + _FIRST_POLL_S
                    batch = [asked for asked in self._asked if asked.due <= cutoff]
                    self._asked = [asked for asked in self._asked if asked.due > cutoff]
                    return batch
                self._changed.wait(None if due is None else due - time.monotonic())
            return []

    def _look_up(self, endings: Sequence[Ending]) -> list[LiveJob | None]:
        """The job of each ending as it is now; None if the scheduler cannot or does not say."""
        unknown: list[LiveJob | None] = [None] * len(endings)
        if not self._control.available():
            return unknown
        try:
            return self._gateway.ask(partial(self._jobs_of, endings)) or unknown
        except Exception:
            log.exception("look_up_failed", scheduler=self._scheduler)
            return unknown

    def _jobs_of(self, endings: Sequence[Ending]) -> list[LiveJob | None]:
        clusters = set(filter(self._control.reaches, {each.cluster for each in endings}))
        job_ids = list({each.job_id for each in endings if each.cluster in clusters})
        jobs = self._control.look_up(job_ids) if job_ids else {}
        found = ((each, jobs.get(each.job_id)) for each in endings)
        return [
            live if live and each.cluster in clusters and is_same_job(each, live) else None
            for each, live in found
        ]
