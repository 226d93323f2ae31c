"""One output file that may yet end, and when its attempt is over. While Slurm knows, it decides."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from msgspec.structs import replace

from finishd.files.names import path_text
from finishd.follow.opened import recently
from finishd.model.ending import Ending, State
from finishd.model.live import LiveJob, Phase
from finishd.schedulers.slurm.from_queue import ending_in_queue
from finishd.schedulers.slurm.output import Stretch, ending_in_output
from finishd.stages.ingest.output.child import Seen
from finishd.stages.ingest.output.track import Track
from finishd.triage.timeline.live import EndKind

POLL_S = 10
_EAGER_POLL_S = 0.9
_SETTLE_S = 2
"""How long a log must rest after it showed an ending, for the last lines to arrive."""
_NOT_STARTED = datetime.max.replace(tzinfo=UTC)


class Site(NamedTuple):
    cluster: str
    zone: tzinfo
    quiet_s: float
    record_s: float
    """How long the scheduler's records get to report an ending first, since they know more."""


@dataclass
class OutputFile:
    path: str
    track: Track
    opened_at: float = field(default_factory=time.monotonic)
    real_path: str | None = None
    wants_state: bool = False
    """The attempt is over, and a reader has to say how its output ends."""
    settling: bool = False
    """An ending is about to be reported, so `--once` waits for it."""
    _state_seen: Seen | None = None
    _over: list[Stretch] = field(default_factory=list)
    _reported: set[tuple[str, datetime | None]] = field(default_factory=set)
    _has_writer: bool = False

    @property
    def uid(self) -> int:
        return self.track.uid

    @property
    def paths(self) -> set[str]:
        return {path_text(self.path), self.real_path or path_text(self.path)}

    @property
    def may_end(self) -> bool:
        """False once only new bytes could bring an ending, so that it need not be kept."""
        track = self.track
        lately = _within(track.written_at, 2 * POLL_S)
        return bool(track.seen_end or track.submitted_at or self._has_writer or lately)

    def answer_needed_since(self, now: float) -> float:
        """Slurm is asked about new files and likely endings at once, and else now and then."""
        if self._over:
            return now
        if self.real_path and not _within(self.track.written_at, POLL_S):
            return now - POLL_S
        return max(self.opened_at, now - (_EAGER_POLL_S if self.track.seen_end else POLL_S))

    def take(self, seen: Seen) -> None:
        self.track, self.real_path = seen.track, seen.real_path or self.real_path
        self._over += seen.over
        self._state_seen = seen if self.wants_state and not seen.more else None
        self.wants_state = False

    def endings(self, jobs: Sequence[LiveJob] | None, site: Site, *, whole: bool) -> list[Ending]:
        """What has ended since the last call. `whole` says that the file has been read through.

        `jobs` are those that write the file, or None if Slurm has not answered.
        """
        live = self._current(jobs or ())
        found = [*self._of_stretches(jobs or (), live, site), *self._of_queue(jobs or (), site)]
        if whole and (ending := self._conclude(live, site, answered=jobs is not None)):
            found.append(ending)
        self._state_seen = None
        unreported = [job for job in jobs or () if _attempt(job) not in self._reported]
        self._has_writer = bool(unreported)
        shown = self.track.seen_end is EndKind.ENDING and not live and not self.track.submitted_at
        ending_now = any(job.phase in (Phase.ENDED, Phase.COMPLETING) for job in unreported)
        self.settling = shown or ending_now or self.wants_state
        return found

    def _current(self, jobs: Sequence[LiveJob]) -> LiveJob | None:
        """Jobs can share a file. The one under way keeps it until it has been reported."""
        if self.track.submitted_at and self.track.job_id:
            return next((job for job in jobs if job.job_id == self.track.job_id), None)
        return max(jobs, key=lambda job: job.started_at or _NOT_STARTED, default=None)

    def _of_stretches(
        self, jobs: Sequence[LiveJob], live: LiveJob | None, site: Site
    ) -> Iterator[Ending]:
        """An attempt that Slurm lists ends when Slurm says so, whoever overwrites its file."""
        phases = {_attempt(job): job.phase for job in jobs}
        over, self._over = self._over, []
        for stretch in over:
            if live and not stretch.job_id and (live.restarts or stretch.cycle is not None):
                stretch = replace(stretch, job_id=live.job_id)
            if stretch.job_id and (phase := phases.get((stretch.job_id, stretch.submitted_at))):
                if phase is Phase.RUNNING:
                    self.track.resume(stretch)
            elif stretch.job_id or not _written_by_one_of(jobs, stretch):
                yield self._ending(stretch, stretch.state or State.REQUEUED, site)

    def _of_queue(self, jobs: Sequence[LiveJob], site: Site) -> Iterator[Ending]:
        for job in jobs:
            if job.phase is not Phase.ENDED or _attempt(job) in self._reported:
                continue
            if not (job.ended_at and _within(job.ended_at.timestamp(), site.record_s)):
                self._reported.add(_attempt(job))
                ending = ending_in_queue(job, cluster=site.cluster, zone=site.zone)
                yield replace(
                    ending, details=ending.details | {"output_file": path_text(self.path)}
                )

    def _conclude(self, live: LiveJob | None, site: Site, *, answered: bool) -> Ending | None:
        track = self.track
        if live is None and not track.submitted_at:
            return self._conclude_from_log(site)
        if live is None:
            return self._end_attempt(State.COMPLETED, site) if answered else None
        waits = live.phase in (Phase.PENDING, Phase.HELD)
        if track.submitted_at not in (None, live.submitted_at) or (waits and track.seen_end):
            return self._end_attempt(State.REQUEUED, site, job_id=live.job_id)
        if waits or _attempt(live) == (track.job_id or live.job_id, track.reported_submit):
            track.forget_end()
            return None
        track.job_id, track.submitted_at = _attempt(live)
        if _attempt(live) in self._reported:
            track.end_attempt()
        return None

    def _conclude_from_log(self, site: Site) -> Ending | None:
        track = self.track
        shown = track.seen_end is EndKind.ENDING
        rest_s = _SETTLE_S + site.record_s if shown else site.quiet_s
        if not track.seen_end or _within(track.written_at, rest_s):
            return None
        seen = self._state_seen
        if seen and not (seen.state or seen.problem or shown):
            track.forget_end()  # The job went on after the error.
            return None
        return self._end_attempt(State.COMPLETED, site, end=track.size)

    def _end_attempt(
        self, silent: State, site: Site, *, end: int | None = None, job_id: str | None = None
    ) -> Ending | None:
        """`silent` is the state of an attempt whose log shows nothing."""
        if (seen := self._state_seen) is None:
            self.wants_state = True
            return None
        state = seen.state or (State.FAILED if seen.problem and self.track.seen_end else silent)
        stretch = self.track.end_attempt(end)
        return self._ending(replace(stretch, job_id=job_id or stretch.job_id), state, site)

    def _ending(self, stretch: Stretch, state: State, site: Site) -> Ending:
        return ending_in_output(self.path, self.track.uid, stretch, state, site.cluster, site.zone)


def _written_by_one_of(jobs: Sequence[LiveJob], stretch: Stretch) -> bool:
    """Whether bytes of an unknown job may be put down to these, which Slurm will report."""
    if stretch.dated:
        return any(job.phase in (Phase.ENDED, Phase.COMPLETING) for job in jobs)
    return bool(jobs)


def _attempt(job: LiveJob) -> tuple[str, datetime | None]:
    return job.job_id, job.submitted_at


def _within(moment: float, span_s: float) -> bool:
    return recently(int(moment * 1e9), span_s)
