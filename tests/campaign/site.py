"""A cluster: its logs, its stand-in LSF, and the finishd processes that serve it."""

import contextlib
import os
import threading
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from tests.campaign import formats
from tests.campaign.clock import ZONE
from tests.campaign.disk import Disk
from tests.campaign.logs import Log
from tests.campaign.people import ADMINS
from tests.campaign.processes import Process
from tests.campaign.running import RunningJobs
from tests.campaign.users import SLOW_RULE
from tests.support.fake_lsf import FakeLsf
from tests.support.records import lsf_record

_FAILING = 0.03
_CONFIG = """
timezone = "{zone}"
[lsf]
logs = ["{logs}/lsb.acct{star}"]
bin_dir = "{folder}/lsf"
commands_per_s = 4
[slurm]
logs = ["{logs}/jobcomp{star}"]
output = ["{folder}/homes/**/slurm-*.out"]
bin_dir = "{nowhere}"
[condor]
logs = ["{logs}/EventLog{star}", "{logs}/*.userlog", "{folder}/homes/**/*.log"]
bin_dir = "{nowhere}"
[amqp]
url = "{amqp}"
exchange = "{name}"
[triage]
in_daemon = {in_daemon}
# Readers yield to all else, and on a busy machine get a fortieth of a core.
read_timeout_s = 5
rules_dir = "{folder}/rules"
worker_prefetch = 500
[llm]
base_url = "{llm}"
timeout_s = 2
calls_per_hour = 100000
[restart]
mode = "enforce"
# No brake may hide a second restart.
max_age_s = 1e8
backoff_s = 0
outcome_poll_s = 15
max_per_user = 100000
breaker_restarts = 100000
max_wait_s = 25
[watch]
enabled = true
interval_s = 2
min_silence_s = 10
[nodes]
drain = "enforce"
drain_command = ["sh", "-c", 'echo "$0" >>{folder}/drained']
max_drained_percent = 0
[notify]
urls = ["{admins}"]
owner_url = "{owners}"
delay_s = 1
max_age_s = 1e8
"""


class Site:
    """One daemon does it all; or, if `split`, two workers and a restarter do the rest."""

    nodes = formats.NODES

    def __init__(self, folder, world, rng, *, split):
        self.name, self.folder = folder.name, folder
        self._world, self._rng = world, rng
        for each in (folder / "logs", folder / "pristine", folder / "jobs", folder / "rules"):
            each.mkdir(parents=True)
        self.disk = Disk(folder / "state")
        world.stack.callback(self.disk.close)
        self.homes = Disk(folder / "homes")
        world.stack.callback(self.homes.close)
        (folder / "homes/alice").mkdir()
        (folder / "rules/slow.toml").write_text(SLOW_RULE)
        self.lsf = FakeLsf(folder / "lsf", ZONE)
        self.logs = [
            Log(
                folder / name,
                folder / "pristine" / Path(name).name,
                record,
                world.clock,
                rng,
                **how,
            )
            for name, record, how in (
                ("logs/lsb.acct", formats.lsf, {}),
                ("logs/jobcomp", formats.jobcomp, {"dated": True}),
                ("logs/EventLog", formats.condor_text, {"headed": True}),
                ("logs/json.userlog", formats.condor_json, {}),
                ("logs/xml.userlog", formats.condor_xml, {}),
                ("homes/alice/job.log", formats.condor_text, {}),
            )
        ]
        self._reruns, self._rerunning = set(), threading.Lock()
        self._submitted, self._owners, self._failures = {}, {}, []
        (folder / "drained").touch()
        self.running = RunningJobs(self, world)
        config = folder / "finishd.toml"
        config.write_text(
            _CONFIG.format(
                name=self.name,
                folder=folder,
                logs=folder / "logs",
                star="*" if split else "",
                nowhere=os.devnull,
                zone=ZONE.key,
                amqp=world.relay.url,
                llm=world.model.url,
                admins=world.people.mail.url(f"{ADMINS}@example.org"),
                owners=world.people.mail.url(),
                in_daemon=str(not split).lower(),
            )
        )
        self.processes = []
        self.daemon = self._start("daemon", "run", config, keeps_state=True)
        state = self.disk.folder / ("restarter" if split else "daemon")
        self.options_for_decisions = "--config", config, "--state-dir", state
        if split:
            self.workers = [self._start(f"worker{n}", "worker", config) for n in (1, 2)]
            self.restarter = self._start("restarter", "restarter", config, keeps_state=True)

    def _start(self, role, command, config, keeps_state=False):
        state = ["--state-dir", self.disk.folder / role] if keeps_state else []
        args = [command, "--config", config, *state]
        process = Process(f"{self.name}-{role}", args, self.folder, self._world.clock)
        process.start()
        self._world.stack.callback(process.close)
        self.processes.append(process)
        return process

    def end_jobs(self, log, count):
        with log.lock:
            job_ids = [next(self._world.job_ids) for _ in range(count)]
            end, rng = int(self._world.clock.now()), self._rng
            codes = [rng.choice([1, 2]) if rng.random() < _FAILING else 0 for _ in job_ids]
            records = [log.record(job, end, code) for job, code in zip(job_ids, codes, strict=True)]
            self._failures += filter(None, codes)
            log.write(job_ids, records)
        return job_ids

    def time_out_in_output(self):
        """A Slurm job of which only its output tells: its id and that file."""
        job_id = next(self._world.job_ids)
        now = self._world.clock.now()
        at = datetime.fromtimestamp(now, ZONE).isoformat()[:19]
        self._world.audit.from_output.add(job_id)
        path = self.homes.folder / f"alice/slurm-{job_id}.out"
        said = f"*** JOB {job_id} ON gpu01 CANCELLED AT {at} DUE TO TIME LIMIT ***"
        path.write_text(f"slurmstepd: error: {said}\n")
        os.utime(path, (now, now))
        return job_id, path

    def new_job(self, output):
        """An LSF job that has printed this: its id and its output file."""
        job_id = next(self._world.job_ids)
        path = self.folder / "jobs" / f"{job_id}.out"
        self.print(path, output)
        return job_id, path

    def print(self, path, text):
        with path.open("a") as file:
            file.write(text)
        os.utime(path, (self._world.clock.now(),) * 2)

    def drained(self):
        return set((self.folder / "drained").read_text().split())

    def fail(self, job_id, *, ran_s=600, user="alice", **fields):
        """LSF knows the job as ended, with its consent to restarts, and writes its record."""
        end = int(self._world.clock.now())
        submit = self._submitted.setdefault(job_id, end - 660)
        user = self._owners.setdefault(job_id, user)
        times = {"submit": submit, "start": end - ran_s, "end": end}
        submitted, started, ended = (datetime.fromtimestamp(t, UTC) for t in times.values())
        known = {"submitted_at": submitted, "started_at": started, "ended_at": ended}
        self.lsf.know([SimpleNamespace(job_id=str(job_id), user=user, **known)])
        record = lsf_record(
            job_id, **{"exit_code": 1, "user": user, "cwd": self.folder / "jobs"} | times | fields
        )
        with self.logs[0].lock:
            self._failures.append(job_id)
            self.logs[0].write([job_id], [record], whole=True)

    def fail_for_a_restart(self):
        job_id, _ = self.new_job("RuntimeError: CUDA error: uncorrectable ECC error encountered\n")
        self.fail(job_id)

    def fail_for_a_notice(self):
        people, job_id = self._world.people, next(self._world.job_ids)
        with people.owing:
            self.fail(job_id, user=people.new_owner(job_id), exit_code=140, exit_info=5)

    def decided(self):
        return self._world.audit.counts[self.name, "decision"] >= len(self._failures)

    @contextlib.contextmanager
    def at_rest(self):
        """No job ends meanwhile, and the audit has all messages about those that have."""
        with contextlib.ExitStack() as stack:
            for log in self.logs:
                stack.enter_context(log.lock)
                log.flush()
            due = dict.fromkeys(("verdict", "decision"), len(self._failures))
            due |= {"finished": sum(log.jobs for log in self.logs), "outcome": len(self._reruns)}
            counts = self._world.audit.counts
            self._world.wait_until(
                lambda: all(counts[self.name, kind] >= count for kind, count in due.items()),
                f"{self.name} to deliver {due}",
            )
            yield

    def rerun_requeued(self):
        """Each fails at once for good, so that a second requeue would work and be wrong."""
        with self._rerunning:
            for job_id in set(self.lsf.requeued()) - self._reruns:
                self._reruns.add(job_id)
                if began := self.running.began.get(int(job_id)):
                    self._record_a_stop(int(job_id), *began)
                self.fail(int(job_id), ran_s=1, exit_code=140, exit_info=5)

    def _record_a_stop(self, job_id, user, submit, start):
        self._owners[job_id], self._submitted[job_id] = user, submit
        times = {"submit": submit, "start": start, "end": int(self._world.clock.now()) - 2}
        record = lsf_record(job_id, user=user, exit_code=130, exit_info=11, **times)
        with self.logs[0].lock:
            self._failures.append(job_id)
            self.logs[0].write([job_id], [record], whole=True)
