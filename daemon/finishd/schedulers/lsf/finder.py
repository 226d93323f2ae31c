"""Find a job for its owner, with bjobs and in lsb.acct. It has not met a real LSF."""

import contextlib
import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler, State, make_attempt_id
from finishd.model.live import LiveJob, Phase
from finishd.schedulers.commands import Commands
from finishd.schedulers.finder import NO_FAILURE, Finder, Known
from finishd.schedulers.lsf.checkup import share_dir
from finishd.schedulers.lsf.control import JOB_ID, WITH_SECONDS, cluster_name
from finishd.schedulers.lsf.reader import LsfReader, state_for
from finishd.schedulers.lsf.running import RUNNING_FIELDS, running_job
from finishd_parsers.lsf.bjobs import parse_bjobs

_FIELDS = f"{RUNNING_FIELDS} job_name pend_reason"
_TAIL_BYTES = 2**26
"""Of each accounting file. That is some 50,000 jobs."""
_RECORD = b'"JOB_FINISH" '


class LsfFinder(Finder):
    def __init__(self, config: Config) -> None:
        self._section, self._zone = config.of(Scheduler.LSF), config.zone
        self._commands = Commands(self._section)
        self._cluster = self._section.cluster or DEFAULT_CLUSTER
        self._read_any = False

    def available(self) -> bool:
        return self._commands.exist("bjobs")

    def takes(self, job: str) -> bool:
        return bool(JOB_ID.fullmatch(job))

    def in_queue(self, job: str) -> list[Known]:
        return self._bjobs(job)

    def find(self, job: str) -> list[Known]:
        if queued := self.in_queue(job):
            return queued
        tasks: dict[str, list[Ending]] = defaultdict(list)
        recorded = self._recorded(job.partition("[")[0])
        for each in recorded:
            # Ids come round again, and a requeue keeps the submit time.
            if job in (each.job_id, each.array_id) and (
                each.submitted_at == recorded[-1].submitted_at
            ):
                tasks[each.job_id].append(each)
        return [
            Known(job_id=job_id, user=own[-1].user or "", name=own[-1].name, endings=tuple(own))
            for job_id, own in tasks.items()
        ]

    def why_absent(self, job: str) -> str:
        acct = "nor does the end of lsb.acct" if self._read_any else "and lsb.acct is out of reach"
        return (
            f"bjobs does not know job {job}, {acct}. It does not "
            f"exist, is hidden from you, or is forgotten; `bhist -n 0 -l '{job}'` looks further."
        )

    def last_failure(self, user: str) -> Ending | None:
        endings = (ending for each in self._bjobs("-u", user) for ending in each.endings)
        failed = (each for each in endings if each.state not in NO_FAILURE and each.user == user)
        return max(failed, key=lambda each: each.ended_at, default=None)

    def _bjobs(self, *which: str) -> list[Known]:
        done = self._commands.run("bjobs", "-a", "-json", "-o", _FIELDS, *which, env=WITH_SECONDS)
        try:
            return [self._known(defaultdict(str, each)) for each in parse_bjobs(done.stdout)]
        except ValueError:
            if not done.stdout.strip() and re.search("not found|job found", done.stderr):
                return []
            raise SchedulerUnavailableError(done.complaint) from None

    def _known(self, record: dict[str, str]) -> Known:
        job = running_job(record, self._zone)
        live = job.live
        known = Known(
            job_id=live.job_id, user=live.user, name=record["job_name"], over=False, live=live
        )
        if live.phase is Phase.ENDED:
            return replace(known, endings=(self._ending(live, record),), over=True)
        if live.phase is Phase.RUNNING and live.started_at:
            return replace(known, running=job)
        return replace(known, waits_for=record["pend_reason"] or None)

    def _ending(self, live: LiveJob, record: dict[str, str]) -> Ending:
        reason, code = record["exit_reason"].partition(":")[0].strip(), record["exit_code"]
        ended_at = live.ended_at or datetime.now(UTC)
        return Ending(
            attempt_id=make_attempt_id(Scheduler.LSF, self._cluster, live.job_id, str(ended_at)),
            scheduler=Scheduler.LSF,
            cluster=self._cluster,
            job_id=live.job_id,
            array_id=live.array_id or UNSET,
            user=live.user,
            name=record["job_name"] or None,
            queue=live.queue,
            state=State.COMPLETED if live.state is State.COMPLETED else state_for(reason),
            exit_code=int(code) if code.isdecimal() else None,
            submitted_at=live.submitted_at,
            started_at=live.started_at,
            ended_at=ended_at,
            nodes=live.nodes,
            workdir=live.workdir,
            details={
                "exit_reason": reason or None,
                "out_file": live.stdout,
                "err_file": live.stderr,
                "seen_in": "bjobs",
            },
        )

    def _recorded(self, number: str) -> list[Ending]:
        """Oldest first."""
        start = re.compile(re.escape(_RECORD) + rb'"[^"]*" [0-9]+ %b ' % number.encode())
        reader, now, endings = LsfReader(self._cluster), datetime.now(UTC), []
        for path in self._accounting_files():
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
                data, self._read_any = file.read(), True
                for found in start.finditer(data):
                    if data[found.start() - 1 : found.start()] in (b"", b"\n"):
                        end = data.find(b"\n" + _RECORD, found.end()) + 1 or len(data)
                        record = data[found.start() : end]
                        endings += reader.read(record, {}, written_at=now, final=True).endings
        return sorted(endings, key=lambda each: each.ended_at)

    def _accounting_files(self) -> list[Path]:
        logs = [Path(each).expanduser() for each in self._section.logs]
        if not logs and (share := share_dir()) and self._commands.exist("lsid"):
            logs = [share / cluster_name(self._commands) / "logdir" / "lsb.acct"]
        return [path for log in logs for path in (log.with_name(f"{log.name}.1"), log)]
