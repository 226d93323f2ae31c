"""NVRx's attribution service, with NVIDIA's own client and by hand."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.acceptance.web.conftest import NO_CONFIG
from tests.support import joblogs, labs
from tests.support.hangs import hanging
from tests.support.labs import wait_until
from tests.support.web import serving

BUG = joblogs.text(joblogs.iterations(1, 5), joblogs.traceback("KeyError: 'private_column'"))
ECC = joblogs.text(joblogs.iterations(1, 5), joblogs.traceback(joblogs.ECC, "[rank3]: "))


class Service:
    def __init__(self, server, root):
        self.server, self.root = server, root

    def write(self, name, content, *, age_s=600):
        """An old log is analysed without waiting for more of it."""
        (path := self.root / name).write_bytes(content)
        if os.geteuid() == 0:
            shutil.chown(path, labs.USER)
        path.chmod(0o600)
        os.utime(path, (time.time() - age_s,) * 2)
        return path

    def post(self, path, intent="terminal"):
        body = {"log_path": str(path), "user": "ann", "job_id": "7", "analysis_intent": intent}
        return self.server.client.post("/logs", json=body)

    def get(self, path, wait=False):
        return self.server.client.get("/logs", params={"log_path": str(path), "wait": wait})

    def action(self, path):
        assert self.post(path).json()["submitted"]
        return self.get(path, wait=True).json()["recommendation"]["action"]


@pytest.fixture(scope="module")
def service():
    """It has no store."""
    with labs.open_folder() as folder:
        (root := folder / "logs").mkdir()
        args = "--attribution-root", root, "--state-dir", folder / "none"
        with serving(*args, env=NO_CONFIG | {"FINISHD_TRIAGE_READ_TIMEOUT_S": "4"}) as server:
            yield Service(server, root)


def test_nvidias_client_stops_for_a_bug_and_not_for_an_ecc_error(service):
    wheel = os.environ.get("ATTRIBUTION_CLIENT", "/var/cache/nvrx-0.7.1")
    if not Path(wheel, "nvidia_resiliency_ext").exists():
        labs.unavailable("set ATTRIBUTION_CLIENT to nvidia-resiliency-ext, unpacked as in .ci/run")
    logs = {"bug_cycle0.log": BUG, "ecc_cycle3.log": ECC}
    bug, ecc = (str(service.write(name, text, age_s=0)) for name, text in logs.items())
    done = subprocess.run(
        [
            sys.executable,
            "-P",
            labs.ROOT / "tests/support/nvrx_client.py",
            service.server.url,
            bug,
            ecc,
        ],
        env={"PYTHONPATH": wheel},
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.returncode == 0, done.stderr
    told = json.loads(done.stdout)
    assert told["stop"] == {bug: True, ecc: False}
    assert "recommendation=RESTART reason=gpu_hardware" in done.stderr
    assert len(told["requests"]) >= 6
    assert {each["status"] for each in told["requests"]} == {200}  # After 2 s it would give up.


def test_the_verdict_waits_for_the_last_lines_and_quotes_none(service):
    path = service.root / "late_cycle2.log"
    assert service.post(path, "progressive").json()["normalized_path"] == str(path)
    assert service.get(path).json()["status"] == "pending"
    service.write(path.name, joblogs.text(joblogs.iterations(1, 5)), age_s=0)
    service.post(path)
    assert service.get(path).json()["status"] == "in_flight"
    time.sleep(1)
    path.write_bytes(BUG)
    response = service.get(path, wait=True)
    told = response.json()
    assert (told["status"], told["wl_restart"]) == ("completed", 2)
    assert (told["recommendation"]["action"], told["result"]["cause"]) == ("STOP", "user_code")
    assert told["result"]["summary"] in told["recommendation"]["reason"]
    assert not any(each in response.text for each in ("private_column", "KeyError", "train.py"))


@pytest.mark.parametrize(
    ("content", "action"),
    [(b"", "UNKNOWN"), (joblogs.text(joblogs.iterations(1, 5)), "CONTINUE"), (ECC, "RESTART")],
    ids=["empty", "well", "ecc"],
)
def test_each_kind_of_log_gets_nvrxs_action(service, content, action):
    assert service.action(service.write(f"{action}.log", content)) == action


def test_a_client_of_0_6_gets_its_verdict_from_one_waiting_request(service):
    path = str(service.write("old.log", BUG))
    service.server.client.post("/logs", json={"log_path": path})
    told = service.server.client.get("/logs", params={"log_path": path}).json()
    assert told["recommendation"]["action"] == "STOP"


def test_a_repeated_post_is_harmless_and_a_log_written_anew_is_read_again(service):
    path = service.write("again_cycle0.log", BUG)
    assert service.action(path) == "STOP"
    service.post(path)
    assert service.get(path).json()["status"] == "completed"
    assert service.action(service.write(path.name, ECC)) == "RESTART"


def test_only_regular_files_that_really_lie_under_the_root_are_read(service):
    root, outside = service.root, service.write("../outside.log", BUG)
    (root.parent / "logs2").mkdir()
    (root / "link.log").symlink_to(outside)
    (root / "up").symlink_to(root.parent)
    (root / "hard.log").hardlink_to(outside)
    os.mkfifo(root / "fifo")
    elsewhere = ("../outside.log", "../absent.log", "../logs2/a.log", "link.log", "up/outside.log")
    refused = {
        **{root / name: (403, "outside_root") for name in (*elsewhere, "hard.log")},
        **dict.fromkeys((root / "fifo", root), (400, "not_regular")),
        **dict.fromkeys(("outside.log", "/a\0b"), (400, "invalid_path")),
    }
    for path, expected in refused.items():
        for response in (service.post(path), service.get(path)):
            assert (response.status_code, response.json()["error_code"]) == expected, path
    (root / "latest.log").symlink_to(service.write("inside.log", BUG))
    assert service.action(root / "latest.log") == "STOP"


def test_a_log_that_becomes_a_link_after_its_post_is_not_read(service):
    service.post(path := service.root / "swapped.log", "progressive")
    path.symlink_to(service.write("../other.log", BUG))
    told = service.get(path, wait=True).json()
    assert (told["status"], told["recommendation"]["action"]) == ("completed", "UNKNOWN")


def test_a_file_is_read_with_its_owners_rights_and_roots_with_nobodys(service):
    labs.need_root("the files belong to several users")
    (roots := service.write("roots.log", BUG)).chmod(0o640)
    shutil.chown(roots, "root")
    (locked := service.write("locked.log", BUG)).chmod(0)
    for path in (roots, locked):
        assert service.post(path).json()["error_code"] == "not_readable"


def test_a_log_that_hangs_holds_up_no_request_and_no_other_log(service):
    (service.root / "hung").mkdir()
    path, other = service.write("hung/a.log", BUG), service.write("beside.log", BUG)
    with hanging(path):
        assert service.post(path).is_success
        assert service.get(path).json()["status"] == "in_flight"
        assert service.action(other) == "STOP"
        wait_until(lambda: service.get(path).json()["status"] == "completed")
    assert "took more than 4 s" in service.get(path).json()["recommendation"]["reason"]


def test_bad_requests_get_nvrxs_statuses(service):
    client, path = service.server.client, str(service.root / "never.log")
    assert service.get(path).json()["error_code"] == "not_found"
    assert client.get("/logs", params={"log_path": path, "wl_restart": 1}).status_code == 400
    assert client.get("/logs").status_code == service.post(path, "soon").status_code == 422
    for body in (b"", b"[]", b'{"log_path": 1}', b'{"log_path": "\xff"}', b" " * 20_000):
        assert client.post("/logs", content=body).status_code == 422


def test_nothing_else_is_open(service):
    client = service.server.client
    assert client.get("/healthz").json() == {"status": "ok"}
    assert {client.get(each).status_code for each in ("/", "/print", "/jobs", "/stats")} == {401}
