"""The jobs that LSF is running. Written from LSF's manuals; it has not met a real LSF."""

from collections import defaultdict
from datetime import tzinfo

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import DEFAULT_CLUSTER, Scheduler
from finishd.model.job_words import stall_in
from finishd.model.live import Phase
from finishd.model.running import RunningJob
from finishd.schedulers.commands import Commands
from finishd.schedulers.lsf.control import FIELDS, WITH_SECONDS, live_job
from finishd.schedulers.lsf.files import output_file
from finishd.schedulers.running import Lister
from finishd_parsers.lsf.bjobs import parse_bjobs

RUNNING_FIELDS = f"{FIELDS} exec_host exec_cwd output_file error_file"


class LsfLister(Lister):
    def __init__(self, config: Config) -> None:
        self._section, self._zone = config.of(Scheduler.LSF), config.zone
        self._commands = Commands(self._section)

    def cluster(self) -> str:
        return self._section.cluster or DEFAULT_CLUSTER

    def running(self, user: str | None = None) -> list[RunningJob]:
        options = "-u", user or "all", "-json", "-o", RUNNING_FIELDS
        done = self._commands.run("bjobs", *options, env=WITH_SECONDS)
        try:
            jobs = [
                running_job(defaultdict(str, each), self._zone) for each in parse_bjobs(done.stdout)
            ]
        except ValueError:
            if not done.stdout.strip() and "job found" in done.stderr:
                return []
            raise SchedulerUnavailableError(done.complaint) from None
        return [job for job in jobs if job.live.phase is Phase.RUNNING and job.live.started_at]


def running_job(record: dict[str, str], zone: tzinfo) -> RunningJob:
    # Such as `4*gpu01:4*gpu02`.
    hosts = (each.rpartition("*")[2] for each in record["exec_host"].split(":"))
    ids, folder = (record["jobid"], record["jobindex"].lstrip("0")), record["exec_cwd"] or "."
    live = replace(
        live_job(record, zone),
        nodes=tuple(dict.fromkeys(filter(None, hosts))),
        workdir=record["exec_cwd"] or None,
        stdout=output_file(record["output_file"], "out", folder, *ids),
        stderr=output_file(record["error_file"], "err", folder, *ids),
    )
    return RunningJob(
        live=live,
        stall=stall_in(record["job_description"]),
        # Without LSB_STDOUT_DIRECT, the output arrives when the job has ended.
        output_is_live=False,
    )
