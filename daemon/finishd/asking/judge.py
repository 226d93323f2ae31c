"""The daemon's way from an ending to a verdict, in this process and with no model."""

import errno
import functools
import os
import stat
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.files.access import Opener, own_name
from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler
from finishd.model.live import LiveJob
from finishd.model.running import RunningJob
from finishd.model.verdict import Evidence, Verdict
from finishd.model.watch import Standing
from finishd.schedulers import fact_of, make_control
from finishd.stages.readers import Access
from finishd.stages.triage.child import LogReader
from finishd.stages.triage.requests import request_for, request_for_output, with_record
from finishd.stages.triage.wire import Request, Setup
from finishd.stages.triage.writers import Writers
from finishd.triage.combine import Reading, combine, of_a_shared_log
from finishd.triage.rules.rule import Rule

if TYPE_CHECKING:
    from finishd.stages.watch.look import Looker


class Judgement(NamedTuple):
    verdict: Verdict
    reading: Reading

    @property
    def logs(self) -> tuple[str, ...]:
        """Those that were read."""
        return tuple(each.path for each in self.reading.read_to)

    @property
    def last_lines(self) -> list[Evidence]:
        """If no rule explains the failure."""
        return [each for each in self.reading.excerpt if each.text.strip()]


class _AskersOpener(Opener):
    """The asker's own jobs may write anywhere. Others' files are opened as the daemon would."""

    def open(self, path: str, owner: str | int | None) -> BinaryIO:
        if owner not in (own_name(), os.getuid()):
            return super().open(path, owner)
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
            raise OSError(errno.EINVAL, "it is not a regular file")
        return open(path, "rb")  # noqa: PTH123


class Judge:
    def __init__(self, config: Config, scheduler: Scheduler, rules: Sequence[Rule]) -> None:
        self._config, self._scheduler, self._rules = config, scheduler, tuple(rules)
        self._control = make_control(scheduler, config)
        self._opener = _AskersOpener(Access.of(config).own_files)
        self._writers = Writers()

    @functools.cached_property
    def _reader(self) -> LogReader:
        most = self._config.triage.max_log_bytes
        return LogReader(
            Setup(rules=self._rules, access=Access(), max_log_bytes=most), self._opener
        )

    def expect(self, attempts: Iterable[tuple[Ending, LiveJob | None]]) -> None:
        """Name the tasks of an array first, so that a log which they share is known as such."""
        for ending, live in attempts:
            if ending.needs_verdict and isinstance(found := self._locate(ending, live), Request):
                self._writers.note(ending, found.files)

    def without_log(self, ending: Ending, live: LiveJob | None) -> Verdict:
        return combine(ending, fact_of(ending, live), Reading())

    def ended(
        self,
        ending: Ending,
        live: LiveJob | None,
        known_logs: Sequence[str] = (),
        attempts: Iterable[Ending] = (),
    ) -> Judgement:
        """`known_logs` are read too if the scheduler no longer says where the job's files are.

        `attempts` are the job's. A log that has changed since a later one began is not this one's.
        """
        fact = fact_of(ending, live)
        found = self._locate(ending, live) if fact.reads_log else Reading()
        if known_logs and live is None and fact.reads_log and not ending.from_output:
            guessed = found.files if isinstance(found, Request) else ()
            pinned = replace(ending, details=ending.details | {"output_file": known_logs[0]})
            found = self._locate(pinned, None)
            found = replace(found, files=tuple(dict.fromkeys((*guessed, *known_logs))))
        if isinstance(found, Request) and (rerun_at := _rerun_at(ending, attempts)):
            found = replace(found, written_by=min(found.written_by or rerun_at, rerun_at))
        reading = found if isinstance(found, Reading) else None
        if reading is None or fact.reason:
            request = found if isinstance(found, Request) else Request(files=())
            request = with_record(request, ending, fact, self._config.zone)
            read = self._reader.read(replace(request, wants_excerpt=True))
            if self._writers.is_shared(ending, request.files):
                read = of_a_shared_log(read)
            reading = replace(read, problem=reading.problem) if reading else read
        reading = _in_the_askers_terms(reading, ending)
        return Judgement(combine(ending, fact, reading), reading)

    def running(self, job: RunningJob) -> tuple[Standing, Verdict | None]:
        from finishd.stages.watch.standing import standing_now

        cluster = self._config.of(self._scheduler).cluster or DEFAULT_CLUSTER
        return standing_now(self._looker, self._config, self._scheduler, cluster, job)

    @functools.cached_property
    def _looker(self) -> "Looker":
        from finishd.stages.watch.look import Looker

        return Looker(self._rules, self._opener, self._config.watch)

    def _locate(self, ending: Ending, live: LiveJob | None) -> Request | Reading:
        if ending.from_output:
            return request_for_output(ending)
        return request_for(self._control, ending, live)


def _rerun_at(ending: Ending, attempts: Iterable[Ending]) -> float | None:
    starts = (
        each.started_at.timestamp()
        for each in attempts
        if each.started_at
        and each.started_at >= ending.ended_at
        and each.scheduler is ending.scheduler
        and each.attempt_id != ending.attempt_id
    )
    return min(starts, default=None)


def _in_the_askers_terms(reading: Reading, ending: Ending) -> Reading:
    if reading.closed_to_us:
        remedy = f"Only {ending.user} and the administrators can see more."
        return replace(reading, problem="its log is closed to you", remedy=remedy)
    if reading.verdict is None and "No such file" in (reading.problem or ""):
        return replace(reading, remedy="If its log is elsewhere, give that to `finishd analyze`.")
    return reading
