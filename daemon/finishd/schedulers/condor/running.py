"""The jobs that a schedd is running."""

import re

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.ending import DEFAULT_CLUSTER, Scheduler
from finishd.model.job_words import StallLimit, Word, parse_stall
from finishd.model.running import RunningJob
from finishd.schedulers.commands import Commands
from finishd.schedulers.condor import queue
from finishd.schedulers.running import Lister

RUNNING_ATTRIBUTES = "FinishdStall,RemoteHost,RequestGpus,GPUsProvisioned,TotalSuspensions"
# The scheduler universe is DAGMan's, and a grid job's output is elsewhere.
_RUNNING = "(JobStatus == 2 || JobStatus == 7) && JobUniverse != 7 && JobUniverse != 9"


class CondorLister(Lister):
    def __init__(self, config: Config) -> None:
        self._section = config.of(Scheduler.CONDOR)
        self._commands = Commands(self._section)

    def cluster(self) -> str:
        return self._section.cluster or DEFAULT_CLUSTER

    def running(self, user: str | None = None) -> list[RunningJob]:
        quoted = re.sub(r'["\\]', r"\\\g<0>", user or "")
        constraint = f'{_RUNNING} && Owner =?= "{quoted}"' if user else _RUNNING
        ads = queue.in_queue(self._commands, constraint, RUNNING_ATTRIBUTES)
        return [job for each in ads.items() if (job := running_job(*each)).live.started_at]


def running_job(job_id: str, ad: queue.Ad) -> RunningJob:
    live = queue.live_job(job_id, ad)
    host = queue.text(ad, "remotehost").rpartition("@")[2]
    return RunningJob(
        live=replace(live, nodes=(host,) if host else ()),
        stall=_stall(ad.get("finishdstall")),
        gpus=queue.number(ad, "gpusprovisioned") or queue.number(ad, "requestgpus") or None,
        suspensions=queue.number(ad, "totalsuspensions"),
        # Without streaming or a shared filesystem, the output arrives when the job has ended.
        output_is_live=False,
    )


def _stall(value: object) -> StallLimit | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return Word.AUTO if value else Word.OFF
    # Without its quotes, `auto` is an expression.
    return parse_stall(str(value).removeprefix("/Expr(").removesuffix(")/")) or Word.UNCLEAR
