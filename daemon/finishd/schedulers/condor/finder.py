"""Find a job for its owner: in the schedd's queue, and in its history."""

import re
import time
from datetime import tzinfo

import msgspec

from finishd.config.settings import Config
from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler, State
from finishd.model.live import LiveJob, Phase
from finishd.schedulers.commands import Commands
from finishd.schedulers.condor import holds, queue
from finishd.schedulers.condor.endings import condor_attempt_id
from finishd.schedulers.condor.queue import Ad, number, text
from finishd.schedulers.condor.running import RUNNING_ATTRIBUTES, running_job
from finishd.schedulers.finder import LOOK_BACK_DAYS, Finder, Known
from finishd_parsers.condor.event import Code

_JOB = re.compile(r"([1-9][0-9]{0,8})(?:\.(0|[1-9][0-9]{0,8}))?")
_MORE = (
    f"{RUNNING_ATTRIBUTES},JobBatchName,Cmd,ExitSignal,HoldReason,HoldReasonSubCode,RemoveReason,"
    "TotalSubmitProcs,FinishdNote,RequestCpus"
)
_HISTORY_DEPTH = 100_000
_MACHINE = "a machine that suits it; `condor_q -better-analyze {}` says whether any does"
_EVENTS = {State.HELD: Code.HELD, State.CANCELLED: Code.ABORTED}


class CondorFinder(Finder):
    def __init__(self, config: Config) -> None:
        self._section, self._zone = config.of(Scheduler.CONDOR), config.zone
        self._commands = Commands(self._section)

    def available(self) -> bool:
        return self._commands.exist("condor_q", "condor_history")

    def takes(self, job: str) -> bool:
        return bool(_JOB.fullmatch(job))

    def in_queue(self, job: str) -> list[Known]:
        return self._known(queue.in_queue(self._commands, _naming(job), _MORE))

    def find(self, job: str) -> list[Known]:
        wanted = _naming(job)
        ads = queue.in_queue(self._commands, wanted, _MORE) or self._history(wanted, "-match", "1")
        if ads and "." not in job:
            # Without these two limits, the whole history would be read.
            any_ad = next(iter(ads.values()))
            procs = number(any_ad, "totalsubmitprocs")
            if procs != len(ads):
                since = f"EnteredCurrentStatus < {number(any_ad, 'qdate')}"
                ads = self._history(wanted, "-since", since) | ads
        return self._known(ads)

    def why_absent(self, job: str) -> str:
        cluster, _, proc = job.partition(".")
        if proc and self.find(cluster):
            return f"HTCondor has a cluster {cluster}, but no job {job} in it."
        later = f"ClusterId > {cluster}"
        asked = self._commands.output("condor_q", "-allusers", "-limit", "1", *queue.query(later))
        if queue.ads_in(asked) or self._history(later, "-match", "1"):
            return (
                f"HTCondor has forgotten job {job}: it is neither in this schedd's queue nor "
                f"among the last {_HISTORY_DEPTH:,} jobs of its history."
            )
        return f"HTCondor has no job {job}: this schedd has not come to that number yet."

    def last_failure(self, user: str) -> Ending | None:
        own = f"Owner =?= {msgspec.json.encode(user).decode()}"
        by_person = " || ".join(f"HoldReasonCode =?= {code}" for code in holds.BY_PERSON)
        exited = "JobStatus == 4 && (ExitCode =!= 0 || ExitBySignal =?= true)"
        failed = f"{own} && ((JobStatus == 5 && !({by_person})) || ({exited}))"
        since = f"EnteredCurrentStatus < {int(time.time()) - LOOK_BACK_DAYS * 86400}"
        ads = queue.in_queue(self._commands, failed, _MORE)
        ads |= self._history(failed, "-match", "1", "-since", since)
        endings = (ending for each in self._known(ads) for ending in each.endings)
        return max(endings, key=lambda each: each.ended_at, default=None)

    def _history(self, constraint: str, *limits: str) -> dict[str, Ad]:
        asked = *limits, "-scanlimit", str(_HISTORY_DEPTH), *queue.query(constraint, _MORE)
        done = self._commands.run("condor_history", *asked)
        # It fails where no history is kept.
        return queue.ads_in(done.stdout) if done.status == 0 else {}

    def _known(self, ads: dict[str, Ad]) -> list[Known]:
        cluster = self._section.cluster or DEFAULT_CLUSTER
        return [_known(job_id, ad, cluster, self._zone) for job_id, ad in ads.items()]


def _naming(job: str) -> str:
    cluster, _, proc = job.partition(".")
    return f"ClusterId == {int(cluster)}" + (f" && ProcId == {int(proc)}" if proc else "")


def _known(job_id: str, ad: Ad, cluster: str, zone: tzinfo) -> Known:
    live = queue.live_job(job_id, ad)
    name = text(ad, "jobbatchname") or text(ad, "cmd").rpartition("/")[2] or None
    runs = live.phase is Phase.RUNNING and live.started_at is not None
    return Known(
        job_id=job_id,
        user=live.user,
        name=name,
        endings=(_ending(live, ad, name, cluster, zone),) if live.state else (),
        over=live.state is not None,
        live=live,
        running=running_job(job_id, ad) if runs else None,
        waits_for=_MACHINE.format(job_id) if live.phase is Phase.PENDING else None,
        note=text(ad, "finishdnote").removeprefix("finishd ") or None,
    )


def _ending(live: LiveJob, ad: Ad, name: str | None, cluster: str, zone: tzinfo) -> Ending:
    assert live.state
    ended_at = live.ended_at or queue.moment(ad, "enteredcurrentstatus") or live.submitted_at
    assert ended_at
    event = _EVENTS.get(live.state, Code.TERMINATED)
    exited, held = event is Code.TERMINATED, live.state is State.HELD
    by_signal = exited and bool(ad.get("exitbysignal"))
    started_at = live.started_at
    return Ending(
        attempt_id=condor_attempt_id(cluster, live.job_id, event, ended_at, zone),
        scheduler=Scheduler.CONDOR,
        cluster=cluster,
        job_id=live.job_id,
        array_id=live.array_id or msgspec.UNSET,
        user=live.user,
        name=name,
        state=live.state,
        exit_code=number(ad, "exitcode") if exited and not by_signal else None,
        signal=number(ad, "exitsignal") or None if by_signal else None,
        submitted_at=live.submitted_at,
        started_at=started_at,
        ended_at=ended_at,
        elapsed_s=max(int((ended_at - started_at).total_seconds()), 0) if started_at else None,
        nodes=live.nodes,
        cpus=number(ad, "requestcpus") or None,
        gpus=number(ad, "gpusprovisioned") or None,
        workdir=live.workdir,
        details={
            "event": int(event),
            "reason": None if exited else text(ad, "holdreason" if held else "removereason"),
            "hold_code": number(ad, "holdreasoncode") if held else None,
            "hold_subcode": number(ad, "holdreasonsubcode") if held else None,
            "global_job_id": live.details["global_job_id"],
            "seen_in": "condor_q",
        },
    )
