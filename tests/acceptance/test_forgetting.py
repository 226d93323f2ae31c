"""Nothing of a job that has ended outlasts `retention_days`."""

import sqlite3
from contextlib import closing

from tests.acceptance.operations.harness import NO_SCHEDULER
from tests.support.commands import finishd
from tests.support.records import condor_events, slurm_record


def test_notes_of_ended_jobs_go_with_their_messages_and_those_of_running_jobs_stay(tmp_path):
    (tmp_path / "jobcomp").write_bytes(slurm_record(7, exit_code=1, derived="1:0"))
    (tmp_path / "condor").write_bytes(condor_events(8).partition(b"005 (")[0])
    logs = "--slurm", tmp_path / "jobcomp", "--condor", tmp_path / "condor"

    def notes_after_a_run(**env):
        finishd("run", "--once", *logs, "--state-dir", tmp_path, env=NO_SCHEDULER | env)
        with closing(sqlite3.connect(tmp_path / "finishd.db")) as db:
            return {key for (key,) in db.execute("SELECT key FROM notes WHERE key LIKE '%:%'")}

    assert notes_after_a_run() == {"derived:7", "job:8.0"}
    assert notes_after_a_run(FINISHD_RETENTION_DAYS="0.0000001") == {"job:8.0"}
