"""Real services for tests: private, on loopback, and gone afterwards."""

import atexit
import contextlib
import functools
import os
import pwd
import random
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAB = ROOT / "tests" / "lab"
SHARED = ROOT.parent / "shared"
PATH = f"{os.environ['PATH']}:/usr/sbin"
if suite := os.environ.get("LAB_SLURM_SUITE"):
    # Every lab's PATH extends this one, so that a test of two schedulers finds this Slurm too.
    PATH = f"{os.environ.get('LAB_SLURM_CACHE', '/var/cache/slurm-lab')}/{suite}/tools:{PATH}"
# Accounts that every Debian has, so that the tests add none.
USER, OTHER_USER = "games", "man"


def unavailable(reason):
    """Skip, saying how to get the service; fail where REQUIRE_SERVICES is set, as in CI."""
    if os.environ.get("REQUIRE_SERVICES"):
        pytest.fail(reason)
    pytest.skip(reason)


def need_programs(*names, remedy):
    if missing := [name for name in names if not shutil.which(name, path=PATH)]:
        unavailable(f"{', '.join(missing)} not found: {remedy}")


def need_root(why):
    if os.geteuid() != 0:
        unavailable(f"{why}: run the tests as root, in a container or virtual machine")


def corpus(name):
    """A folder of public test data, which is not part of the repository."""
    folder = SHARED / "corpus" / name
    if not folder.exists():
        pytest.skip(f"the public corpus is not at {folder}")
    return folder


def wait_until(probe, timeout_s=30, what="the condition"):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what} after {timeout_s} s"
        time.sleep(0.05)
    return value


def free_port(offsets=(0,)):
    """A port such that each of `port + offset` is free, and below the range of outgoing ports.

    A service binds its ports late, and lets go of them when a test kills it. So an abstract socket
    of the same number keeps other test processes off each, until this process ends.
    """
    while True:
        port = random.SystemRandom().randrange(7000, 12000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as claims:
            for offset in offsets:
                claim = claims.enter_context(socket.socket(socket.AF_UNIX))
                claim.bind(f"\0finishd-tests-port-{port + offset}")
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port + offset))
            atexit.register(claims.pop_all().close)
            return port


@contextlib.contextmanager
def open_folder():
    """A temporary folder that every user may enter, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="finishd-", ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o755)
        yield Path(name)


def run_lab(script, *args, env=None):
    """Run a lab script, and return the variables that it exports."""
    env = os.environ | {"PATH": PATH} | (env or {})
    done = subprocess.run(
        ["bash", LAB / script, *map(str, args)], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, f"lab/{script} {args}: {done.stderr}"
    lines = [line for line in done.stdout.splitlines() if line.startswith("export ")]
    pairs = (shlex.split(line)[1].split("=", 1) for line in lines)
    return {name: value.replace("$PATH", env["PATH"]) for name, value in pairs}


@dataclass
class Cluster:
    """A running Slurm or HTCondor. `env` is what its commands, and finishd, need to find it."""

    folder: Path
    env: dict
    log: Path

    def run(self, *command, user=None, cwd=None, stdin=None, check=True):
        """Standard output of a command, run as `user` if the tests run as root."""
        ids = {}
        if user and os.geteuid() == 0:
            ids = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}
        done = subprocess.run(
            list(map(str, command)),
            env=os.environ | self.env,
            cwd=cwd or self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=60,
            **ids,
        )
        assert not check or done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def which(self, program):
        return shutil.which(program, path=self.env.get("PATH", PATH))

    def workdir(self, user=USER):
        """A new folder that belongs to `user`."""
        folder = Path(tempfile.mkdtemp(prefix="work-", dir=self.folder))
        folder.chmod(0o755)
        if os.geteuid() == 0:
            shutil.chown(folder, user)
        return folder


class Slurm(Cluster):
    @functools.cached_property
    def version(self):
        """Such as "24.11". Two of these compare as their releases do."""
        return re.search(r"\d\d\.\d\d", self.run("sinfo", "--version"))[0]

    def need(self, version, feature):
        if self.version < version:
            pytest.skip(f"Slurm {self.version} lacks {feature}, which came with {version}")


@contextlib.contextmanager
def slurm_cluster(*, db=False, extra=""):
    packages = "slurmctld slurmd slurm-client munge iproute2"
    need_programs("slurmctld", "slurmd", "sbatch", "munged", "ss", remedy=f"apt install {packages}")
    if db:
        need_programs("slurmdbd", "mariadbd", remedy="apt install slurmdbd mariadb-server")
    need_root("Slurm starts jobs as other users")
    with open_folder() as folder:
        settings = {"LAB_SLURM_PORT": str(free_port(range(5))), "LAB_SLURM_EXTRA": extra}
        env = run_lab("slurm", "up", folder, *(["--db"] if db else []), env=settings)
        try:
            yield Slurm(folder, {"PATH": PATH} | env, folder / "log" / "jobcomp.log")
        finally:
            run_lab("slurm", "down", folder)


@contextlib.contextmanager
def condor_pool(*, extra=""):
    # Outside CI nothing is unpacked unasked: it takes minutes and hundreds of megabytes.
    if not os.environ.get("CONDOR_LAB_CACHE"):
        need_programs(
            "condor_master",
            remedy="install HTCondor, or on Debian set CONDOR_LAB_CACHE to a folder to unpack it in",
        )
    with open_folder() as folder:
        (folder / "config.d").mkdir()
        (folder / "config.d" / "tests.conf").write_text(extra)
        env = run_lab("condor", "up", folder)
        try:
            yield Cluster(folder, env, folder / "log" / "EventLog")
        finally:
            run_lab("condor", "down", folder)
