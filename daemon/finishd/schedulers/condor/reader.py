"""Endings from HTCondor's user logs and its global event log."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import zip_longest

import msgspec

from finishd.model.ending import Ending
from finishd.schedulers.base import Batch, Notes, Reader
from finishd.schedulers.condor import holds
from finishd.schedulers.condor.endings import RUN_LOST, STATES, condor_ending
from finishd.schedulers.condor.notes import History, Job, Loss, Run
from finishd_parsers.condor.event import Code, Event, parse_event_time
from finishd_parsers.condor.log import parse_events
from finishd_parsers.records import MAX_RECORD_BYTES, Malformed
from finishd_parsers.times import OUT_OF_ORDER, to_utc

_POLICY_HOLDS = (holds.BY_JOB_POLICY, holds.BY_SITE_POLICY)
_TIMED = frozenset({Code.SUBMIT, Code.EXECUTE, *RUN_LOST, *STATES})
_SAME_RUN = timedelta(seconds=60)
"""A hold or removal this soon after a run stopped is what stopped it."""
_MAX_AWAITED = 10_000
"""Any further lost run is reported by its job's own next event."""


class CondorReader(Reader):
    def __init__(self, cluster: str, zone: tzinfo) -> None:
        self._cluster = cluster
        self._zone = zone

    def read(self, data: bytes, notes: Notes, *, written_at: datetime, final: bool) -> Batch:
        parsed = parse_events(data, final=final)
        batch = Batch()
        if parsed.records:
            history = History(notes)
            for event, following in zip_longest(parsed.records, parsed.records[1:]):
                if (job_id := event.job_id) is None:
                    continue
                if event.code in STATES and _needs_its_ad(event, job_id, history):
                    if not following and not final and len(data) - event.offset < MAX_RECORD_BYTES:
                        parsed.consumed = event.offset
                        break
                    _take_its_ad(event, following, history.job(job_id))
                if event.code not in _TIMED:
                    _note(event, job_id, history)
                elif at := self._time(event, history, written_at):
                    batch.endings += self._lost_runs(event, job_id, at, history)
                    if ending := self._advance(event, job_id, at, history):
                        batch.endings.append(ending)
                else:
                    raw, reason = data[event.offset : event.end], f"{event.time[:40]} is not a time"
                    batch.malformed.append(Malformed(offset=event.offset, raw=raw, reason=reason))
                history.log.last_was_ad = event.ad is not None
            history.save()
        batch.consumed = parsed.consumed
        batch.malformed += parsed.malformed()
        return batch

    def finish(self, notes: Notes) -> list[Ending]:
        """After the last of all files: the lost runs that were still waiting for an event."""
        history = History(notes)
        waiting = list(history.log.lost)
        endings = [ending for each in waiting for ending in self._report_loss(each, history)]
        history.save()
        return endings

    def _time(self, event: Event, history: History, written_at: datetime) -> datetime | None:
        if not (moment := parse_event_time(event.time, self._zone, written_at)):
            return None
        log = history.log
        log.last_time = to_utc(moment, log.last_time and log.last_time - OUT_OF_ORDER)
        return log.last_time

    def _advance(self, event: Event, job_id: str, at: datetime, history: History) -> Ending | None:
        """Move the job on by an event whose time matters."""
        if event.code in STATES:
            return self._end(event, job_id, at, history)
        if event.code == Code.SUBMIT:
            history.terminated.pop(job_id, None)
            job = history.start(job_id)
            job.submitted_at, job.dag_node, job.batch_name = at, event.dag_node, event.batch_name
        elif event.code == Code.EXECUTE:
            history.terminated.pop(job_id, None)
            history.job(job_id).run = Run(
                started_at=at,
                host=event.host,
                cpus=event.cpus,
                gpus=event.gpus,
                memory_allocated_mb=event.memory_allocated_mb,
            )
        elif (known := history.find(job_id)) and (run := known.run) and not run.stopped_at:
            run.stopped_at = at
            # A run without a start is real only if the job began before the log did.
            if run.started_at or not known.submitted_at:
                run.loss = Loss(event.code, event.reason)
                if len(history.log.lost) < _MAX_AWAITED:
                    history.log.lost[job_id] = at
        return None

    def _lost_runs(
        self, event: Event, job_id: str, at: datetime, history: History
    ) -> Iterator[Ending]:
        """The lost runs of which this event shows that no eviction or hold will report them.

        Only the log's own times count, so where the data was split makes no difference.
        """
        lost = history.log.lost
        while lost and at - lost[oldest := next(iter(lost))] > _SAME_RUN:
            yield from self._report_loss(oldest, history)
        job = history.find(job_id)
        if job and job.run and job.run.stopped_at:
            begins = event.code in (Code.SUBMIT, Code.EXECUTE)
            if begins or at - job.run.stopped_at > _SAME_RUN:
                yield from self._report_loss(job_id, history)

    def _report_loss(self, job_id: str, history: History) -> Iterator[Ending]:
        history.log.lost.pop(job_id, None)
        job = history.find(job_id)
        if job and (run := job.run) and run.loss and run.stopped_at and not run.evicted:
            cluster, proc = map(int, job_id.split("."))
            event = Event(code=run.loss.code, cluster=cluster, proc=proc, time="")
            yield condor_ending(
                event, job, run, cluster=self._cluster, ended_at=run.stopped_at, zone=self._zone
            )
            run.evicted = True

    def _end(self, event: Event, job_id: str, at: datetime, history: History) -> Ending | None:
        if event.code == Code.TERMINATED and job_id in history.terminated:
            # HTCondor can write a 005 again without having run the job again.
            history.forget(job_id, terminated=False)
            return None
        history.log.lost.pop(job_id, None)
        job = history.job(job_id)
        run = _run_ended_by(event, job, at)
        _take_resources(event, job, run)
        ending = condor_ending(event, job, run, cluster=self._cluster, ended_at=at, zone=self._zone)
        if event.code == Code.EVICTED:
            run.stopped_at, run.evicted = at, True
            job.run = run
        elif event.code == Code.HELD:
            job.run = None
        else:
            history.forget(job_id, terminated=event.code == Code.TERMINATED)
        return ending


def _needs_its_ad(event: Event, job_id: str, history: History) -> bool:
    """Whether a 028 is about to follow this ending and will say something new.

    Such an ending waits for the next event, so that where the data was split makes no difference.
    All others go out at once, with what the job's earlier 028s said.
    """
    if (job := history.find(job_id)) is None:
        # The job began before the log did, so nothing has named its owner yet.
        return history.log.last_was_ad and job_id not in history.terminated
    # After on_exit_hold, only the 028 has the exit status.
    return job.ad is not None and _is_policy_hold(event)


def _take_its_ad(event: Event, following: Event | None, job: Job) -> None:
    if not following or not following.ad or following.job_id != event.job_id:
        return
    _take_ad(following, job)
    # Under a periodic hold, any exit status in the ad is that of an earlier run.
    if _is_policy_hold(event) and "periodic" not in (event.reason or "").lower():
        event.exit_code, event.signal = following.exit_code, following.signal


def _is_policy_hold(event: Event) -> bool:
    return event.code == Code.HELD and event.reason_code in _POLICY_HOLDS


def _take_ad(event: Event, job: Job) -> None:
    """Some 028s lack the job's attributes, so each only adds to what is known."""
    if job.ad and event.ad and event.ad != job.ad:
        stated = msgspec.to_builtins(event.ad)
        job.ad = msgspec.structs.replace(job.ad, **stated)
    else:
        job.ad = event.ad
    job.memory_requested_mb = event.memory_requested_mb or job.memory_requested_mb


def _note(event: Event, job_id: str, history: History) -> None:
    """Remember what an event says whose time does not matter."""
    if event.code == Code.IMAGE_SIZE and event.memory_used_mb is not None:
        if job_id not in history.terminated:
            job = history.job(job_id)
            run = job.run = job.run or Run()
            run.memory_peak_mb = max(event.memory_used_mb, run.memory_peak_mb or 0)
    elif event.code == Code.RELEASED and (held := history.find(job_id)):
        # A held job is often edited before its release.
        held.memory_requested_mb = held.disk_requested_kb = None
    elif event.ad and event.trigger not in (Code.TERMINATED, Code.ABORTED):
        _take_ad(event, history.job(job_id))


def _run_ended_by(event: Event, job: Job, at: datetime) -> Run:
    """The run that this event is about; a blank one if the job was not running."""
    run = job.run
    if run is None:
        return Run()
    if run.stopped_at is None or (event.code == Code.TERMINATED and not run.evicted):
        return run
    is_new_try = run.evicted and event.code in (Code.EVICTED, Code.TERMINATED)
    return Run() if is_new_try or at - run.stopped_at > _SAME_RUN else run


def _take_resources(event: Event, job: Job, run: Run) -> None:
    run.cpus = event.cpus or run.cpus
    run.memory_allocated_mb = event.memory_allocated_mb or run.memory_allocated_mb
    job.memory_requested_mb = event.memory_requested_mb or job.memory_requested_mb
    job.disk_requested_kb = event.disk_requested_kb or job.disk_requested_kb
    if event.gpus is not None:
        run.gpus = event.gpus
    if event.memory_used_mb is not None:
        run.memory_used_mb = event.memory_used_mb
