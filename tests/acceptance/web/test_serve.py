"""The process: its start and end, what it says of the daemon, and that it only reads."""

import os
import pwd
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import pytest

from finishd.store import messages
from finishd.store.database import Queue, Store, Subscription
from finishd.store.lock import exclusive
from samples.cluster import Cluster
from samples.page import beat
from tests.acceptance.operations.harness import NO_SCHEDULER, doctor, said
from tests.acceptance.web.routes import addresses
from tests.support import labs
from tests.support.commands import finishd, running
from tests.support.labs import ROOT, wait_until
from tests.support.records import slurm_record
from tests.support.web import ADMIN, behind_a_proxy, serving

WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(("starlette", "uvicorn", "jinja2")))
from finishd.cli.main import main
main()
"""
AS_A_READER = """
import os, pathlib, sys
from finishd.store import database, messages, reading
scripts = database.migrations()  # The other account may be unable to read the sources.
database.migrations = lambda: scripts
os.setgroups([0]), os.setgid(int(sys.argv[2])), os.setuid(int(sys.argv[2]))
for _ in sys.stdin:
    with reading.ReadOnlyStore(pathlib.Path(sys.argv[1])) as store:
        print(messages.last_seq(store), flush=True)
"""


def test_without_the_extra_the_daemon_runs_and_serve_says_what_to_install(tmp_path):
    def run(*args):
        command = [sys.executable, "-c", WITHOUT_THE_EXTRA, *args, "--state-dir", tmp_path]
        return subprocess.run(command, capture_output=True, text=True)

    (log := tmp_path / "jobcomp").write_bytes(slurm_record(1))
    assert run("run", "--once", "--slurm", log).returncode == 0
    assert "pip install '.[web]'" in run("serve").stderr


@pytest.mark.parametrize(
    ("args", "env", "status", "words"),
    [
        (["--state-dir=none"], {}, 1, "no finishd state in none; name its folder"),
        (["--port=70000"], {}, 2, "web.port"),
        (["--address=/none/socket"], {}, 1, "cannot listen on /none/socket"),
        (["--attribution-root=none"], {}, 2, "none is no folder"),
        ([], {"FINISHD_WEB_URL": "hpc.example.org"}, 2, "url must be a plain address"),
        ([], {"FINISHD_WEB_PROXY_SECRET_FILE": "short.txt"}, 2, "at least 16"),
    ],
)
def test_what_keeps_it_from_starting_is_named(sample, tmp_path, args, env, status, words):
    (tmp_path / "short.txt").write_text("secret")
    done = finishd("serve", "--state-dir", sample, *args, env=env, cwd=tmp_path, status=status)
    assert words in done.stderr


def test_a_port_that_is_taken_is_named(site, sample):
    port = site.url.rpartition(":")[2]
    done = finishd("serve", "--state-dir", sample, "--port", port, status=1)
    assert f"port {port}: Address already in use" in done.stderr


def test_it_leaves_the_state_folder_as_it_was_and_ends_in_good_order(state, tmp_path):
    def contents():
        return {each.name: each.read_bytes() for each in state.iterdir()}

    before = contents()
    with serving("--state-dir", state, env=behind_a_proxy(tmp_path)) as server:
        assert server.get("/").is_success
        assert server.get("/report").is_success
        assert server.client.post("/jobs").status_code == 405
        assert server.process.stop() == 0
    assert contents() == before


def test_an_account_that_may_only_read_sees_the_store_with_and_without_a_writer(sample):
    labs.need_root("the reader becomes another user")
    cluster = Cluster(datetime.now(UTC))
    with labs.open_folder() as folder:
        state = shutil.copytree(sample, folder / "state")
        state.chmod(0o750)
        command = [sys.executable, "-c", AS_A_READER, state, str(pwd.getpwnam(labs.USER).pw_uid)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as reader:

            def last_seq():
                reader.stdin.write(b"\n")
                return int(reader.stdout.readline())

            first = last_seq()
            with Store(state) as store:
                for added in (1, 2):
                    cluster.end("bob", ["n1"], cluster.now, 1)
                    messages.add(store, cluster.in_order())
                    assert last_seq() == first + added
            assert last_seq() == first + 2


def test_a_store_that_cannot_be_read_is_an_error_until_it_is_mended(own_site, state, sample):
    with closing(sqlite3.connect(state / "finishd.db")) as db:
        db.execute("PRAGMA user_version = 2")
    for path in ("/", "/api/v1/attempts", "/report"):
        assert "of an older format" in own_site.get(path).text
    (state / "finishd.db").write_bytes(b"not a database" * 100)
    assert "is damaged" in own_site.get("/jobs").text
    response = own_site.get("/jobs", "alice")
    assert response.status_code == 503
    assert str(state) not in response.text
    shutil.copy(sample / "finishd.db", state)
    assert own_site.get("/").is_success


def test_it_follows_a_real_daemon_and_says_how_that_stands(tmp_path):
    (log := tmp_path / "jobcomp").touch()
    state = "--state-dir", tmp_path / "state"
    no_slurm = {"FINISHD_SLURM_BIN_DIR": os.devnull}
    with running("run", "--slurm", log, *state, env=no_slurm) as daemon:
        wait_until(lambda: "started" in daemon.log())
        with serving(*state, env=behind_a_proxy(tmp_path)) as server:
            wait_until(lambda: "The cluster is well" in server.get("/").text)
            assert "Dry run" in server.get("/").text
            for address in addresses({"job_id": [], "incident_id": [], "node": ["n1"]}):
                assert server.get(address).is_success, address
            log.write_bytes(slurm_record(7, state="TIMEOUT"))
            wait_until(lambda: "Out of time" in server.get("/jobs/7", "alice").text)
            finishd("pause", "--reason", "new switches", *state)
            wait_until(lambda: "new switches" in server.get("/").text)
            assert "finishd resume" in server.get("/").text
            daemon.stop()
            wait_until(lambda: "finishd is not running" in server.get("/", "alice").text)


def test_a_daemon_that_is_behind_is_said_to_be(own_site, state):
    cluster = Cluster(datetime.now(UTC))
    cluster.end("bob", ["n1"], cluster.now, 1)
    with exclusive(state), Store(state, [Subscription(Queue.PUBLISH, ("finished",))]) as store:
        messages.add(store, cluster.in_order())
        store.db.execute("UPDATE messages SET stored_at = stored_at - 600")
        beat(state, cluster.now)
        assert "Publish is behind: 1 to do, the oldest for 10m" in own_site.get("/").text
        assert own_site.api("/now", "bob")["finishd"]["behind"]


@pytest.mark.parametrize("job_id", ["730176[17]", "23.0", "4120+1", "a/b c?#%20é", "$(reboot)"])
def test_any_id_has_a_page_to_which_the_list_links(own_site, state, job_id):
    cluster = Cluster(datetime.now(UTC))
    bare = dict.fromkeys(
        ("name", "queue", "started_at", "submitted_at", "elapsed_s", "cpus", "gpus")
    )
    cluster.end("bob", [job_id], cluster.now, 1, "ecc", job_id=job_id, **bare)
    with Store(state) as store:
        messages.add(store, cluster.in_order())
    page, node = (f"/{kind}/{quote(job_id, safe='')}" for kind in ("jobs", "nodes"))
    assert all(
        f'href="{page}?scheduler=slurm"' in own_site.get(each).text for each in ("/jobs", node)
    )
    assert own_site.api(page, ADMIN)["attempts"][0]["ending"]["job_id"] == job_id
    quoted = job_id if job_id in ("23.0", "4120+1") else f"&#39;{job_id}&#39;"
    assert f"<code>finishd retry {quoted}</code>" in own_site.get(page).text
    assert "finishd retry" not in own_site.get(page, "bob").text


def test_the_sample_page_opens_from_the_link_that_it_prints():
    command = [sys.executable, "-m", "samples.page", "--port=0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(found[0] for line in process.stdout if (found := re.search("http.*", line)))
            assert "The cluster has an outage" in httpx.get(link, trust_env=False).text
        finally:
            process.terminate()
    assert process.returncode == 0


def test_doctor_checks_the_proxy_the_administrators_and_the_server(sample, tmp_path):
    (log := tmp_path / "jobcomp").touch()
    env = NO_SCHEDULER | behind_a_proxy(tmp_path) | {"FINISHD_SLURM": str(log)}
    env |= {"FINISHD_WEB_ADDRESS": str(tmp_path / "socket"), "FINISHD_STATE_DIR": str(tmp_path)}
    warned = said(doctor(env=env | {"FINISHD_WEB_ADMINS": "root,@root,@admnis"}), "warning", "web")
    assert "nothing listens" in warned
    assert re.findall(r"does not know (\S+)", warned) == ["@admnis"]
    with serving("--state-dir", sample, env=env):
        assert "listens on" in said(doctor(env=env), "ok", "web")
    (tmp_path / "proxy-secret").write_text("short")
    assert "at least 16" in said(doctor(env=env), "error", "web")
