"""The stage that leaves a line on each job that finishd has restarted, or has given up on."""

import time

import structlog

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Decision, DecisionKind
from finishd.model.ending import Scheduler
from finishd.model.live import Phase
from finishd.model.message import DecisionMessage, decode
from finishd.model.words import cause_in_words, decision_in_words
from finishd.schedulers import make_control
from finishd.schedulers.base import RefusedError
from finishd.stages.stage import Stage
from finishd.store import stories, work
from finishd.store.database import Queue, Store

log = structlog.get_logger()

_TRIES = 3
_AGAIN_S = 30


class JobNoteStage(Stage):
    """It has its own thread, so that no restart waits for a note. A note that fails is dropped."""

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("job-notes", store.arrived[Queue.JOB_NOTES])
        self._store = store
        self.reload(config)

    def reload(self, config: Config) -> None:
        self._config = config
        self._controls = {each: make_control(each, config) for each in Scheduler}

    def idle(self) -> bool:
        return work.first_fresh(self._store, Queue.JOB_NOTES) is None

    def step(self) -> float:
        now = time.time()
        batch = work.due(self._store, Queue.JOB_NOTES, now, 1)
        for item in (batch := batch or work.fresh(self._store, Queue.JOB_NOTES, 0, 1)):
            message = decode(item.body)
            assert isinstance(message, DecisionMessage)
            try:
                self._leave(message.data)
            except (RefusedError, SchedulerUnavailableError) as error:
                if item.tries + 1 < _TRIES and not isinstance(error, RefusedError):
                    work.put_off(self._store, Queue.JOB_NOTES, batch, now + _AGAIN_S)
                    return 0
                log.warning("note_not_left", job_id=message.data.job_id, problem=str(error))
            work.finish(self._store, Queue.JOB_NOTES, batch)
        return 0 if batch else _AGAIN_S / 3

    def _leave(self, decision: Decision) -> None:
        told = stories.of_job(self._store, decision.job_id)
        own = [each for each in told if each.ending.scheduler is decision.scheduler]
        story = next((each for each in reversed(own) if each.decision), None)
        # A later attempt's note must not be overwritten by one that was put off.
        if not (story and story.verdict and story.ending.attempt_id == decision.attempt_id):
            return
        acts = self._config.restart.mode_for(story.verdict.cause) is Mode.ENFORCE
        control = self._controls[decision.scheduler]
        wanted = self._config.restart.leave_note
        if not (wanted and (acts or decision.decision is DecisionKind.RESTARTED)):
            return
        if not control.reaches(decision.cluster):
            return
        live = control.look_up([decision.job_id]).get(decision.job_id)
        if live is None or live.user != story.ending.user or live.quiet:
            return
        if live.phase is Phase.ENDED and not control.notes_ended_jobs:
            return
        ended = f"{story.ending.ended_at.astimezone(self._config.zone):%Y-%m-%d %H:%M}"
        # Every user can read it, so it holds no word of the job's own.
        done = decision_in_words(decision).removeprefix("finishd ")
        cause = cause_in_words(story.verdict.cause)
        control.leave_note(live, f"{done} Cause: {cause}, at {ended}.")
