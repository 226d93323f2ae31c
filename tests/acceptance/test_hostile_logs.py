"""Whatever one user puts under a glob, the others' logs are read and the state stays small."""

import gzip
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import labs
from tests.support.commands import finishd, json_lines, running
from tests.support.labs import wait_until
from tests.support.records import EPOCH, condor_ad, condor_event, condor_events


@pytest.fixture
def homes(tmp_path):
    for name in ("good", "bad"):
        (tmp_path / "homes" / name).mkdir(parents=True)
    (tmp_path / "homes/good/job.log").write_bytes(condor_events(1))
    yield tmp_path / "homes"
    subprocess.run(["rm", "-rf", tmp_path / "homes"], check=True)  # shutil recurses.


def run(homes):
    return "run", "--state-dir", homes.parent / "state", "--condor", homes / "**/*.log"


def status_of(homes):
    done = finishd("status", "--json", "--state-dir", homes.parent / "state", status=None)
    return json.loads(done.stdout)


def state_bytes(homes):
    return sum(file.stat().st_size for file in (homes.parent / "state").iterdir())


def jobs(done):
    return sorted(each["subject"] for each in json_lines(done.stdout))


def make_deep_tree(top):
    for _ in range(1100):
        (top := top / "d").mkdir()
    (top / "job.log").write_bytes(condor_events(9))
    (top / "link.log").symlink_to("job.log")


def test_a_sparse_file_is_leapt_and_costs_no_space(homes):
    with (homes / "bad/sparse.log").open("wb") as file:
        file.seek(300 * 2**20)
        file.write(condor_events(2))
    os.utime(file.name, (EPOCH, EPOCH))
    assert jobs(finishd(*run(homes), "--once")) == ["1.0", "2.0"]
    assert state_bytes(homes) < 2**20


def test_little_is_kept_of_a_file_and_of_a_user_but_all_is_counted(homes):
    no_status = condor_event(5, 7, EPOCH, "Job terminated.\n\t" + "x" * 2000)
    for number in range(10):
        (homes / f"bad/{number}.log").write_bytes(no_status * 1200)
    done = finishd(*run(homes), "--once")
    assert jobs(done) == ["1.0"]
    assert state_bytes(homes) < 12 * 2**20
    assert done.stderr.count("\n") < 120
    assert status_of(homes)["set_aside"]["malformed"] == 12_000


def test_a_text_log_or_a_bomb_is_not_copied_into_the_store(homes):
    line = b"step 1200 loss 0.4312 " + b"." * 4000 + b"\n"
    (homes / "bad/train.log").write_bytes(line * 5000)
    (homes / "bad/bomb.log").write_bytes(gzip.compress(bytes(2**20)) * 2000)
    os.utime(homes / "bad/bomb.log", (EPOCH, EPOCH))
    assert jobs(finishd(*run(homes), "--once")) == ["1.0"]
    assert state_bytes(homes) < 4 * 2**20


def test_jobs_that_never_end_take_a_bounded_space(homes):
    labs.need_root("the log is another user's")
    ad = condor_ad(0, {"Owner": "x", **dict.fromkeys(("Iwd", "Out", "Err"), "/" + "p" * 4000)})
    log = homes / "bad/open.log"
    log.write_bytes(b"".join(condor_event(28, n, EPOCH, ad) for n in range(6000)))
    os.chown(log, 54321, 54321)
    assert "too_many_open_jobs" in finishd(*run(homes), "--once").stderr
    # 32 MiB are remembered. A note of 12 kB takes 18 kB of the store's 16 KiB pages, and the pages
    # of forgotten jobs are free but still in the file. All 6,000 would take 107 MiB.
    assert state_bytes(homes) < 72 * 2**20


@pytest.mark.parametrize("made", ["before the start", "later"])
def test_a_tree_too_deep_is_reported_while_it_is_there_and_the_rest_is_read(homes, made):
    if made == "before the start":
        make_deep_tree(homes / "bad")
    with running(*run(homes)) as daemon:
        wait_until(daemon.messages)
        if made == "later":
            make_deep_tree(homes / "bad")
        wait_until(lambda: "folders deep; the rest of" in json.dumps(status_of(homes)))
        (homes / "good/next.log").write_bytes(condor_events(2))
        wait_until(lambda: len(daemon.messages()) == 2)
        subprocess.run(["rm", "-r", homes / "bad"], check=True)
        wait_until(lambda: "folders deep" not in json.dumps(status_of(homes)))
        assert "Traceback" not in daemon.log()


def test_odd_names_times_and_kinds_of_file_hold_up_nothing(homes):
    bad = homes / "bad"
    (bad / os.fsdecode(b"\xff\xfe.log")).write_bytes(condor_events(2) + b"junk\n")
    (bad / "future.log.1").write_bytes(condor_events(3))
    os.utime(bad / "future.log.1", (2**40, 2**40))
    os.mkfifo(bad / os.fsdecode(b"fifo\xff.log"))
    for number in range(1200):
        (bad / f"link{number}.log").symlink_to(f"link{(number + 1) % 1200}.log")
    done = finishd(*run(homes), "--once", status=None)
    assert jobs(done) == ["1.0", "2.0", "3.0"]
    assert "Traceback" not in done.stderr
    assert done.stderr.count("\n") < 120


def test_a_user_with_many_large_logs_does_not_take_all_the_turns(homes):
    labs.need_root("the logs belong to two users")
    noise = condor_event(40, 7, EPOCH, "Started transferring input files") * 20_000
    for number in range(40):
        (log := homes / f"bad/{number}.log").write_bytes(noise + condor_events(100 + number))
        os.chown(log, 54321, 54321)
    with running(*run(homes)) as daemon:
        wait_until(lambda: "1.0" in [each["subject"] for each in daemon.messages()])
        assert "1.0" in [each["subject"] for each in daemon.messages()[:10]]


def test_a_read_that_hangs_is_killed_and_tried_again_while_named_logs_go_on(homes):
    (named := homes / "EventLog").touch()
    env = {"FINISHD_TRIAGE_READ_TIMEOUT_S": "2"}
    with running(*run(homes), "--condor", named, env=env) as daemon:
        wait_until(daemon.messages)
        tasks = Path(f"/proc/{daemon.process.pid}/task")
        children = [pid for each in tasks.glob("*/children") for pid in each.read_text().split()]
        readers = [
            p for p in children if b"user_logs.child" in Path(f"/proc/{p}/cmdline").read_bytes()
        ]
        assert readers
        for pid in readers:
            # One that is stopped before it has closed its last batch has no read to time out.
            wait_until(lambda pid=pid: "(sleeping)" in Path(f"/proc/{pid}/status").read_text())
            os.kill(int(pid), signal.SIGSTOP)
        (homes / "bad/job.log").write_bytes(condor_events(2))
        named.write_bytes(condor_events(3))
        wait_until(lambda: len(daemon.messages()) == 3)
        assert [each["subject"] for each in daemon.messages()] == ["1.0", "3.0", "2.0"]
        assert "log_read_timed_out" in daemon.log()
