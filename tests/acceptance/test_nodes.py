"""From a scheduler's log and a kernel log to `finishd nodes`, with no scheduler to ask."""

import time
from datetime import UTC, datetime

from tests.support.commands import finishd, json_lines
from tests.support.records import slurm_record


def test_a_kernel_log_names_the_node_and_the_commands_show_the_evidence(tmp_path):
    now = int(time.time())
    records = [
        slurm_record(1, exit_code=1, end=now, nodes="gpu[01-02]"),
        slurm_record(2, end=now, nodes="gpu01"),
        slurm_record(3, end=now, nodes="gpu011", name="gpu01"),
    ]
    (tmp_path / "jobcomp.log").write_bytes(b"".join(records))
    (tmp_path / "kern.log").write_text(
        f"{datetime.fromtimestamp(now - 1, UTC).isoformat()} gpu01 kernel: "
        "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=\x1b[2J, GPU has fallen off the bus.\n"
    )
    (tmp_path / "finishd.toml").write_text(
        f'state_dir = "state"\ntimezone = "UTC"\n[slurm]\nlogs = "jobcomp.log"\nbin_dir = "{tmp_path}"\n'
        '[nodes]\nsyslog = "kern.log"\ntrust_syslog = true\ndrain = "enforce"\ndrain_command = "true"\n'
    )

    def said(*args, **options):
        return finishd(*args, "--config", "finishd.toml", cwd=tmp_path, **options).stdout

    said("run", "--once")
    (node,) = json_lines(said("nodes", "--json"))
    assert (node["node"], node["status"], node["grounds"]) == ("gpu01", "drained", "kernel")
    assert (node["incident"]["failures"], node["kernel_faults"][0]["xid"]) == (1, 79)
    assert "The kernel log of gpu01 has Xid 79" in said("nodes")
    (status,) = json_lines(said("status", "--json", status=1))
    assert status["warnings"] == ["drained by finishd: gpu01; see `finishd nodes`"]
    history = said("nodes", "gpu01")
    assert "Drained as 'finishd: gpu_hardware seen by the kernel" in history
    assert "NVRM: Xid" in history
    assert "\x1b" not in history
    jobs = json_lines(said("jobs", "--node", "gpu01", "--json"))
    assert json_lines(said("jobs", "--node", "gpu[01,90-99]", "--json")) == jobs
    assert [each["ending"]["job_id"] for each in jobs] == ["2", "1"]
    assert jobs[1]["verdict"]["cause"] == "gpu_hardware"
