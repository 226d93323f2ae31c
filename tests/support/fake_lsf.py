"""Stand-ins for bjobs, brequeue and lsid, which behave as LSF's manuals and OpenLava's source say."""

import fcntl
import json
import sys
from datetime import UTC

_PROGRAM = r"""
import fcntl, json, pathlib, re, sys

here, name, args = pathlib.Path(sys.argv[0]).parent, pathlib.Path(sys.argv[0]).name, sys.argv[1:]
calls = (here / "calls").open("a")
print(json.dumps([name, *args]), file=calls, flush=True)
fcntl.flock(calls, fcntl.LOCK_EX)
jobs = json.loads((here / "jobs").read_text())

def fail(message):
    print(message, file=sys.stderr)
    sys.exit(255)

def matching(job_id):
    if job_id in jobs:
        return [job_id]
    return [each for each in jobs if each.startswith(job_id + "[")]

if (here / f"{name}.fails").exists():
    fail((here / f"{name}.fails").read_text())
if name == "lsid":
    print("IBM Spectrum LSF Standard 10.1.0.14\n\nMy cluster name is alpha\nMy master name is head")
elif name == "bjobs":
    fields, records = args[args.index("-o") + 1].upper().split(), []
    for job_id in jobs if "all" in args else args[args.index("-o") + 2 :]:
        found = [{field: jobs[each].get(field, "") for field in fields} for each in matching(job_id)]
        records += found or [{"JOBID": job_id, "ERROR": f"Job <{job_id}> is not found"}]
    print(json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2))
else:
    # As the real one: no id, or 0, is the latest job, and a bare array id is every element.
    job_id = next((each for each in args if re.match("[1-9]", each)), list(jobs)[-1])
    if not matching(job_id):
        fail(f"Job <{job_id}>: No matching job found")
    for each in matching(job_id):
        refusals = {"PEND": "Job has not started yet", "DONE": "Bad or invalid action specification"}
        if "-e" in args:
            refusals["RUN"] = "Job has already started"
        if refusal := refusals.get(jobs[each]["STAT"]):
            fail(f"Job <{each}>: {refusal}")
        jobs[each] |= {"STAT": "PEND", "START_TIME": "", "FINISH_TIME": ""}
        (here / "jobs").write_text(json.dumps(jobs))
        with (here / "requeued").open("a") as requeued:
            print(each, file=requeued)
        if (here / "answer.lost").exists():
            fail("Failed in an LSF library call: Communication time out")
        print(f"Job <{each}> is being requeued ")
"""


class FakeLsf:
    """A cluster named alpha, whose clocks show `zone`."""

    def __init__(self, folder, zone=UTC):
        self.folder, self._zone = folder, zone
        folder.mkdir(parents=True)
        (folder / "jobs").write_text("{}")
        (folder / "calls").touch()
        (folder / "requeued").touch()
        for name in ("bjobs", "brequeue", "lsid"):
            (folder / name).write_text(f"#!{sys.executable} -IS\n{_PROGRAM}")
            (folder / name).chmod(0o755)

    def know(self, endings, stat="EXIT", description="finishd:restart", **fields):
        jobs = {}
        for ending in endings:
            job_id, _, index = ending.job_id.rstrip("]").partition("[")
            jobs[ending.job_id] = {
                "JOBID": job_id,
                "JOBINDEX": index or "0",
                "USER": ending.user,
                "STAT": stat,
                "QUEUE": "normal",
                "JOB_DESCRIPTION": description,
                "SUBMIT_TIME": _time(ending.submitted_at, self._zone),
                "START_TIME": _time(ending.started_at, self._zone),
                "FINISH_TIME": _time(ending.ended_at, self._zone) + " L",
                **fields,
            }
        with (self.folder / "calls").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (self.folder / "jobs").write_text(json.dumps(self._jobs() | jobs))

    def requeued(self):
        """A job id for each requeue that took effect."""
        return (self.folder / "requeued").read_text().split("\n")[:-1]

    def stat(self, job_id):
        return self._jobs()[job_id]["STAT"]

    def calls(self, name):
        lines = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [args for program, *args in lines if program == name]

    def fail(self, name, message):
        (self.folder / f"{name}.fails").write_text(message)

    def mend(self, name):
        (self.folder / f"{name}.fails").unlink()

    def lose_answers(self):
        """brequeue takes effect, and then reports a timeout."""
        (self.folder / "answer.lost").touch()

    def _jobs(self):
        return json.loads((self.folder / "jobs").read_text())


def _time(moment, zone):
    moment = moment.astimezone(zone)
    return f"{moment:%b} {moment.day:2} {moment:%H:%M}"
