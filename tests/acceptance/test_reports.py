import gzip
import json
import shlex
import subprocess
import sys

import pytest

from finishd.reports.export import COMMAND
from tests.support import labs
from tests.support.commands import finishd
from tests.support.exports import EXAMPLE
from tests.support.records import condor_events

RECORD = (
    "JobId={id} UserId={user}(20{uid}) GroupId=lab(2000) Name=train JobState={state} Partition=batch TimeLimit=600 "
    "StartTime=2026-03-{day:02}T08:00:00 EndTime=2026-03-{day:02}T10:00:00 NodeList={node} NodeCnt=1 ProcCnt=8 WorkDir=/nonexistent "
    "ReservationName= Tres=cpu=8,mem=1G,node=1,billing=8,gres/gpu=2 Account=lab QOS=normal WcKey= Cluster=alpha "
    "SubmitTime=2026-03-{day:02}T07:00:00 EligibleTime=2026-03-{day:02}T07:00:00 DerivedExitCode=0:0 ExitCode=0:0 \n"
)
WITHOUT_EXTRA = "import sys; sys.modules.update(dict.fromkeys(['polars', 'matplotlib', 'jinja2'])); from finishd.cli.main import main; main()"


def test_an_export_is_read_from_standard_input(tmp_path):
    finishd("report", "sacct", "--input", "-", stdin=EXAMPLE, cwd=tmp_path)
    assert (tmp_path / "results" / "summary.csv").read_text().splitlines()[
        1
    ] == "gpu,4,29.0,435.0,0.25,425.0,4"


def test_a_missing_file_exits_1_without_a_traceback(tmp_path):
    done = finishd("report", "queue-wait", "--input", "absent.txt", cwd=tmp_path, status=1)
    assert done.stderr == "finishd: cannot read absent.txt: No such file or directory\n"


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["--help"], 0, "failures"),
        (["--version"], 0, "finishd 0."),
        (["megatron", "-", "--metric", "default"], 0, "1500.0"),
        (["sacct", "--input", "-"], 1, "pip install '.[reports]'"),
    ],
)
def test_without_the_extra_a_report_works_or_says_how_to_get_it(tmp_path, args, status, words):
    command = [sys.executable, "-c", WITHOUT_EXTRA, "report", *args]
    done = subprocess.run(
        command, input="Step Time : 1.5s\n", capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == status
    assert words in done.stdout + done.stderr


def test_a_log_and_the_store_that_the_daemon_made_of_it_give_the_same_failures(tmp_path):
    records = [
        RECORD.format(
            id=n + 1,
            user=f"u{n % 3}",
            uid=n % 3,
            day=n // 4 + 1,
            node=f"n{n % 4}",
            state="NODE_FAIL" if n % 8 == 0 else "COMPLETED",
        )
        for n in range(96)
    ]
    (tmp_path / "jobcomp.log").write_text("".join(records))
    (tmp_path / "old.gz").write_bytes(gzip.compress("".join([*records, "JobId=oops\n"]).encode()))
    finishd(
        "run",
        "--once",
        "--slurm",
        "jobcomp.log",
        "--state-dir",
        "state",
        "--restart",
        "off",
        cwd=tmp_path,
    )
    stored, direct = (
        json.loads(finishd("report", "failures", *source, "--json", cwd=tmp_path).stdout)
        for source in (["--state-dir", "state"], ["old.gz"])
    )
    assert direct["by_cause"][0]["name"] == "node_failure"
    assert direct["lost"] == {"attempts": 12, "cpu_hours": 192, "gpu_hours": 48}
    assert [each["node"] for each in direct["suspect_nodes"]] == ["n0"]
    assert (direct["unread_count"], direct["unread"][0]["file"]) == (1, "old.gz")
    # The daemon opens no incident for a backlog.
    assert {each["kind"] for each in direct["incidents"]} == {"node"}
    assert direct | {"unread_count": 0, "unread": [], "incidents": []} == stored


def test_the_export_command_that_we_suggest_works_on_a_real_slurm(slurm, tmp_path):
    name = "a|b\nc"
    submit = ["sbatch", "--parsable", "--gres=gpu:2", f"--job-name={name}", "--wrap=true"]
    job_id = slurm.run(*submit, user=labs.USER, cwd=slurm.workdir()).strip().partition(";")[0]
    command = [*shlex.split(COMMAND), f"--jobs={job_id}"]
    # slurmdbd may hear of a short job's end before it hears its name.
    ended = "c|batch|COMPLETED|"
    labs.wait_until(lambda: ended in slurm.run(*command), 60, "the job to end")
    done = finishd(
        "report", "gpu-waste", "--input", "-", "--json", stdin=slurm.run(*command), cwd=tmp_path
    )
    document = json.loads(done.stdout)
    assert [(job["job_id"], job["job_name"], job["alloc_gpus"]) for job in document["jobs"]] == [
        (job_id, name, 2)
    ]
    assert document["unread"] == []


def test_the_json_of_a_condor_report_is_utf_8_whatever_the_locale(tmp_path):
    (tmp_path / "größe.log").write_bytes(condor_events(7))
    latin = {"PYTHONIOENCODING": "latin-1"}
    done = finishd("report", "condor", "größe.log", "--json", env=latin, cwd=tmp_path)
    assert json.loads(done.stdout)["jobs"][0]["file"] == "größe.log"
