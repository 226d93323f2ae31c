"""Jobs that fail on their first attempt, and a record of the commands that finishd gives."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support import labs
from tests.support.commands import finishd, json_lines

ECC = "echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered' >&2"
BUG = """python3 -c 'print({}["learning_rate"])'"""
CONSENT = "--comment=finishd:restart"
PATIENCE_S = 120


def once(failure=ECC, then="true"):
    return (
        f'if [ -z "$SLURM_RESTART_COUNT" ]; then {failure}; date +%s.%N >died; exit 1; fi; {then}'
    )


# The second attempt runs until the test lets it go, so that there is a running attempt to spare.
GATE = "until [ -e go ]; do sleep 0.2; done"


@dataclass
class Job:
    slurm: labs.Cluster
    id: str
    folder: Path

    def runs(self):
        """A line for each start of the script: the node, then the array's task if any."""
        file = self.folder / "runs"
        return [line.strip() for line in file.read_text().splitlines()] if file.exists() else []

    def show(self, code):
        return self.slurm.run("squeue", "-h", "-t", "all", "-j", self.id, "-o", code).strip()

    def restarts(self):
        said = self.slurm.run("squeue", "-h", "-t", "all", "-j", self.id, "-O", "RestartCnt")
        return [int(each) for each in said.split()]

    def wait_for(self, state):
        labs.wait_until(lambda: set(self.show("%T").split()) == {state}, PATIENCE_S, state)

    def wait_for_runs(self, count):
        labs.wait_until(lambda: len(self.runs()) >= count, PATIENCE_S, f"run {count} of {self.id}")

    def records(self):
        """Its lines of the jobcomp file, for a daemon that is to see no other job."""
        lines = self.slurm.log.read_text(errors="replace").splitlines(keepends=True)
        return "".join(line for line in lines if line.startswith(f"JobId={self.id} "))

    def let_go(self):
        (self.folder / "go").touch()


def submit(slurm, script, *options, user=labs.USER):
    folder = slurm.workdir(user)
    wrapped = f'echo "$SLURMD_NODENAME $SLURM_ARRAY_TASK_ID" >>runs; {script}'
    # A job that Slurm takes in as the second turns seems to have waited for one that ended then.
    if (fraction := time.time() % 1) > 0.6:
        time.sleep(1 - fraction)
    said = slurm.run("sbatch", "--parsable", *options, "--wrap", wrapped, user=user, cwd=folder)
    return Job(slurm, said.strip(), folder)


def cancel(slurm, jobs):
    slurm.run("scancel", "--quiet", *(job.id for job in jobs), check=False)


class Site:
    """A config and a state folder. Slurm's commands are wrappers that note each call.

    `before` and `after` are shell lines that run round each, with the command line in `$call`.
    `more` names further commands that finishd is to find.
    """

    def __init__(self, folder, slurm, *, before="", after="", more=(), **restart):
        self.folder, self.env, self.state = folder, slurm.env, folder / "state"
        self.log = folder / "jobcomp.log"
        self.config = folder / "finishd.toml"
        (folder / "bin").mkdir(parents=True)
        self.log.touch()
        (folder / "calls").touch()
        for name in ("squeue", "scontrol", "sinfo", *more):
            (folder / "bin" / name).write_text(
                f'#!/bin/sh\ncd {folder}\ncall="{name} $*"\n{before}\n'
                f'echo "$(date +%s.%N) $call" >>calls\n'
                f'{slurm.which(name)} "$@"\nstatus=$?\n{after}\nexit $status\n'
            )
            (folder / "bin" / name).chmod(0o755)
        settings = {"mode": "enforce", **restart}
        self.config.write_text(
            f'state_dir = "{self.state}"\n'
            f'[slurm]\nbin_dir = "{folder}/bin"\nlogs = ["{self.log}"]\ncommands_per_s = 50\n'
            "[restart]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in settings.items())
        )

    def append(self, text):
        with self.log.open("a") as file:
            file.write(text)

    def requeues(self, job_id=None):
        """The time and id of each requeue that finishd issued."""
        found = re.findall(
            r"^(\S+) scontrol requeue (\S+)$", (self.folder / "calls").read_text(), re.M
        )
        return [(float(at), each) for at, each in found if job_id in (None, each)]

    def command(self, *args, **options):
        return finishd(*args, "--config", self.config, env=self.env, **options)

    def story(self, job_id):
        (job,) = json_lines(self.command("explain", job_id, "--json").stdout)
        return job["attempts"]


def about(messages, job_id):
    return [message["data"] for message in messages if message["subject"] == job_id]


def wait_for(daemon, kind, job_id, count=1):
    """The data of the daemon's messages of this kind about the job, once there are enough."""

    def enough():
        found = about(daemon.messages(kind), job_id)
        return found if len(found) >= count else None

    return labs.wait_until(enough, PATIENCE_S, f"{kind} {count} about {job_id}")
