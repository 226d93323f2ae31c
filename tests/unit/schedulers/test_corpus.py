"""Real logs, against what independent readers and the schedulers themselves said of them."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec

from finishd.schedulers.offline import read_endings
from tests.support import labs
from tests.unit.schedulers.reading import read

CHICAGO = ZoneInfo("America/Chicago")


def truth_by_file(name):
    folder, rows = labs.corpus(name), defaultdict(list)
    for line in (folder / "truth.jsonl").read_text().splitlines():
        row = json.loads(line)
        rows[folder / row.get("file", "jobcomp.log")].append(row)
    return rows.items()


def test_every_real_lsf_record_is_read_right():
    for path, rows in truth_by_file("lsf"):
        batch = read("lsf", path.read_bytes(), legacy=True)
        assert batch.malformed == []
        for ending, row in zip(batch.endings, rows, strict=True):
            index = {0: "", -1: "[678-1000]"}.get(row["idx"], f"[{row['idx']}]")
            assert ending.job_id == f"{row['jobId']}{index}"
            assert (ending.state == "completed") == (row["jStatus"] == 64)
            assert (ending.exit_code, ending.signal) == (row["exitCode"], row["signal"])
            assert (ending.user, ending.queue, ending.name or "") == (
                row["user"],
                row["queue"],
                row["jobName"],
            )
            times = ending.submitted_at, ending.started_at, ending.ended_at
            assert [each.timestamp() if each else 0 for each in times] == [
                row["submit"],
                row["start"],
                row["end"],
            ]
            assert list(ending.nodes) == row["hosts"]
            assert ending.cpus == (sum(row["slots"]) or row["numProcessors"])
            assert (ending.memory_used_bytes or 0) == max(row["maxRMem"], 0) * 1024
            details = ending.details
            assert details["exit_reason"] == row["exitReason"]
            assert (details["out_file"] or "", details["cwd"] or "") == (row["outFile"], row["cwd"])
            assert (details["time_limit_s"] or 0) == max(row["runLimit"] or 0, 0)
            assert (details["memory_mean_bytes"] or 0) == max(row["avgMem"] or 0, 0) * 1024
            assert abs(details["cpu_time_s"] - row["cpuTime"]) < 0.001
            if row["runTime"] is not None:
                assert json.loads(batch.legacy[ending.attempt_id])["runTime"] == row["runTime"]


def test_every_real_slurm_attempt_is_read_right_and_once():
    ((path, rows),) = truth_by_file("slurm")
    bad = []
    endings = list(read_endings([path], zone=UTC, on_malformed=lambda *each: bad.append(each)))
    assert bad == []
    renamed = {"PENDING": "requeued", "DEADLINE": "timeout"}
    for ending, row in zip(endings, rows, strict=True):
        task = row["array_job_id"] and f"{row['array_job_id']}_{row['array_task_id']}"
        assert ending.job_id == (task or str(row["job_id"]))
        assert (ending.user, ending.name, ending.workdir) == (
            row["user"],
            row["name"],
            row["workdir"],
        )
        assert ending.state == renamed.get(row["state"], row["state"].lower())
        assert ending.submitted_at == datetime.fromisoformat(row["submit_time"] + "Z")
        assert ending.details["het_job_offset"] == row["het_offset"]
        assert ending.details["derived_exit_code"] == row["derived"]
        assert ending.details["step_failed"] == row["case"].endswith("_script_ok")
        if not row["jobcomp_cut"]:
            status = (None, row["signal"]) if row["signal"] else (row["exit_code"], None)
            assert (ending.exit_code, ending.signal) == status


def test_every_real_condor_ending_is_read_right():
    for path, rows in truth_by_file("condor"):
        batch = read("condor", path.read_bytes(), zone=CHICAGO)
        assert batch.malformed == []
        rows = [row for row in rows if row["event"] in (4, 5, 9, 12)]
        lost = [each for each in batch.endings if each.details["event"] in (7, 24)]
        shared = (path.parent.name, path.name) == ("user-23.9", "shared.log")
        assert [each.job_id for each in lost] == (["216.0"] if shared else [])
        for ending, row in zip(
            [each for each in batch.endings if each not in lost], rows, strict=True
        ):
            assert (ending.job_id, ending.details["event"]) == (
                f"{row['cluster']}.{row['proc']}",
                row["event"],
            )
            assert ending.ended_at.timestamp() == row["epoch"]
            assert (ending.exit_code, ending.signal) == (row.get("return_value"), row.get("signal"))
            assert ending.details["requeued"] == row.get("requeued", False)
            for key in ("hold_code", "hold_subcode"):
                assert ending.details[key] == row.get(key)
            found = {
                "memory_used": ending.memory_used_bytes,
                "memory_requested": ending.memory_requested_bytes,
                "memory_allocated": ending.details["memory_allocated_bytes"],
            }
            for key in found.keys() & row.keys():
                assert found[key] == row[key] * 2**20


def without_details(ending):
    return msgspec.structs.replace(ending, details=None)


def test_user_logs_and_the_global_log_give_the_same_endings():
    folder = labs.corpus("condor")
    rotated = [folder / "global-25.14" / name for name in ("EventLog.2", "EventLog.1", "EventLog")]
    in_global = read(
        "condor", b"".join(path.read_bytes() for path in rotated), zone=CHICAGO
    ).endings
    in_users = [
        ending
        for path in (folder / "user-25.14").iterdir()
        for ending in read("condor", path.read_bytes(), zone=CHICAGO).endings
    ]
    # DAGMan's log leaves out the 006 events, from which one of the details comes.
    assert {without_details(each) for each in in_users} == {
        without_details(each) for each in in_global
    }


def test_the_logs_of_old_condor_versions_are_read():
    batches = [
        read("condor", path.read_bytes()) for path in sorted(labs.corpus("condor/public").iterdir())
    ]
    assert [batch.malformed for batch in batches] == [[]] * 4
    assert [[each.state for each in batch.endings] for batch in batches] == [
        ["failed", "cancelled"],
        ["failed", "cancelled", "completed"],
        ["completed", "completed"],
        [],
    ]
