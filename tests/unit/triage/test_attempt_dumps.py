"""Only the dumps that an attempt wrote itself say anything of its hang."""

import os
import pwd
import time

import pytest

from finishd.files.access import own_name
from finishd.model.verdict import Action, Cause, DecidedBy, Verdict
from finishd.triage.collectives.attempt import Attempt, find_dumps, prefixes_of, with_dumps
from tests.support import dumps
from tests.support.watching import OwnOpener

HANG = Verdict(
    action=Action.RESTART, cause=Cause.HANG, summary="Hung.", advice="", decided_by=DecidedBy.RULE
)
NAMED = "export TORCH_FR_DUMP_TEMP_FILE={}/trace_"


def verdict(folder, text=NAMED, nodes=("gpu1", "gpu2"), began_s=100):
    (folder / "log").write_text(text.format(folder) + "\n")
    opener, since = OwnOpener(()), time.time() - began_s
    with (folder / "log").open("rb") as log:
        attempt = Attempt(own_name(), {log.name: log}, nodes, since, since)
        found = find_dumps(opener, attempt, prefixes_of(attempt))
        return with_dumps(HANG, opener, attempt, found) if found else HANG


@pytest.mark.parametrize(
    "line",
    [
        NAMED,
        "+ TORCH_NCCL_DEBUG_INFO_TEMP_FILE='./trace_'",
        "[rank1]:[I301 04:00:00] Finished writing Flight Recorder debug info to {}/trace_1",
    ],
)
def test_the_log_says_where_the_dumps_are(tmp_path, line):
    dumps.write_run(tmp_path / "trace_", late=1)
    found = verdict(tmp_path, line)
    assert (found.action, found.rank, found.suspect_nodes) == (Action.RESTART, 1, ("gpu1",))
    assert (found.collectives.finding, found.collectives.ranks) == ("missing", (1,))


@pytest.mark.parametrize(
    ("line", "rank"), [("we will try our best to dump the debug info", 3), ("step 5", None)]
)
def test_the_usual_place_counts_only_if_the_log_tells_of_a_dump(tmp_path, monkeypatch, line, rank):
    entry = pwd.getpwuid(os.getuid())
    monkeypatch.setattr(pwd, "getpwuid", lambda _: type(entry)((*entry[:5], str(tmp_path), "")))
    dumps.write_run(tmp_path / ".cache/torch/comm_lib_trace_rank_", late=3)
    assert verdict(tmp_path, line).rank == rank


def test_nccls_lines_say_where_a_rank_ran(tmp_path):
    dumps.write_run(tmp_path / "trace_", late=1)
    placed = "gpu2.site:41:97 [0] NCCL INFO comm 0x55d0 rank 1 nranks 4 cudaDev 0 - Init COMPLETE"
    assert verdict(tmp_path, f"{NAMED}\n{placed}").suspect_nodes == ("gpu2",)


def test_no_node_is_guessed_where_the_ranks_do_not_divide_evenly(tmp_path):
    dumps.write_run(tmp_path / "trace_", late=1)
    assert verdict(tmp_path, nodes=("a", "b", "c")).suspect_nodes == ()


def test_dumps_from_before_the_attempt_are_not_its_own(tmp_path):
    for file in dumps.write_run(tmp_path / "trace_", odd=1):
        os.utime(file, (time.time() - 200,) * 2)
    assert verdict(tmp_path) == HANG


def test_the_dumps_of_a_job_that_began_earlier_are_not_its_own(tmp_path):
    files = dumps.write_run(tmp_path / "trace_", odd=1)
    files[0].write_bytes(dumps.pickled(dumps.steps(5, time_created_ns=time.time_ns() - 10**12)))
    assert verdict(tmp_path) == HANG


@pytest.mark.skipif(os.geteuid() != 0, reason="only root gives files away")
def test_another_users_dumps_are_not_its_own(tmp_path):
    for file in dumps.write_run(tmp_path / "trace_", odd=1):
        os.chown(file, 12345, 12345)
    assert verdict(tmp_path) == HANG


def test_a_rank_whose_dump_is_damaged_is_not_called_dead(tmp_path):
    dumps.write_run(tmp_path / "trace_")[2].write_bytes(b"\x80\x02}")
    assert verdict(tmp_path) == HANG
