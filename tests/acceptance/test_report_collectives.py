import json
import os
import shutil

import pytest

from tests.support import dumps
from tests.support.commands import finishd
from tests.support.labs import ROOT, corpus


def report(*paths):
    return json.loads(finishd("report", "collectives", "--json", *paths).stdout)


def test_the_dumps_of_a_real_job_name_its_sleeping_rank():
    lines = finishd("report", "collectives", ROOT / "samples" / "dumps").stdout.splitlines()
    assert lines[:2] == [
        "missing: rank 2",
        "Rank 2 never joined all_reduce 6 of the default group, where ranks 0-1, 3 waited.",
    ]


@pytest.mark.parametrize(
    ("case", "finding", "ranks"),
    [
        *((f"gloo-healthy{kind}", "none", []) for kind in ("", "-json")),
        *((f"gloo-missing{kind}", "missing", [2]) for kind in ("", "-json")),
        *((f"gloo-mismatch{kind}", "mismatch", [1]) for kind in ("", "-json")),
        ("nccl-gpu-error-1st", "missing", [12, 14]),
        ("nccl-gpu-error-2nd", "missing", [9, 14]),
        ("nccl-lock-gil-1st", "missing", [9, 14]),
        ("nccl-lock-gil-2nd", "missing", [10, 15]),
    ],
)
def test_each_labelled_case_names_its_ranks_and_no_other(case, finding, ranks):
    found = report(corpus("flight-recorder") / case)
    assert (found["finding"], found["ranks"]) == (finding, ranks)


def test_other_files_older_dumps_and_a_damaged_one_do_not_spoil_the_answer(tmp_path):
    for file in dumps.write_run(tmp_path / "old_", odd=1):
        os.utime(file, (1e9, 1e9))
    dumps.write_run(tmp_path / "rank", late=3)[0].write_bytes(b"\x80\x02}q")
    (tmp_path / "step_100.pt").write_bytes(b"PK\x03\x04")
    os.mkfifo(tmp_path / "pipe_0")
    found = report(tmp_path)
    assert (found["finding"], found["ranks"], found["without_dump"]) == ("missing", [3], [0])
    assert [each["reason"] for each in found["unread"]] == ["the pickle is cut short"]
    assert "old_*" in found["notes"][0]


def test_dumps_may_lie_in_a_folder_for_each_node(tmp_path):
    for rank, file in enumerate(dumps.write_run(tmp_path / "trace_", late=2)):
        (folder := tmp_path / f"gpu0{rank // 2}").mkdir(exist_ok=True)
        shutil.move(file, folder)
    assert report(tmp_path / "gpu00", tmp_path / "gpu01")["ranks"] == [2]


def test_a_folder_without_dumps_gets_a_clear_error(tmp_path):
    assert "ends in its rank" in finishd("report", "collectives", tmp_path, status=1).stderr
    assert "check the path" in finishd("report", "collectives", tmp_path / "no", status=1).stderr
