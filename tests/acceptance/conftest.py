import os
import pwd
import subprocess
import sys

import pytest

from tests.support import commands, labs


@pytest.fixture
def researcher(monkeypatch):
    """Has finishd run as an ordinary user, and gives its home."""
    labs.need_root("finishd is to run as another user")
    labs.need_programs("setpriv", remedy="apt install util-linux")
    account = pwd.getpwnam(labs.USER)
    become = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, sys.path)))
    # The tests' Python may lie in root's home. The last resort lends the right to read it.
    lent = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", sys.executable]
    # setpriv itself would start a Python that the user cannot, so `env` comes between.
    plain = [["env", python] for python in (sys.executable, "/usr/bin/python3")]
    ways = [[*become, *way, "-m", "finishd"] for way in (*plain, lent)]
    works = (
        way
        for way in ways
        if not subprocess.run([*way, "run", "--help"], capture_output=True, cwd="/").returncode
    )
    monkeypatch.setattr(commands, "FINISHD", next(works))
    with labs.open_folder() as home:
        os.chown(home, account.pw_uid, account.pw_gid)
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.chdir(home)
        for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME", "FINISHD_CONFIG"):
            monkeypatch.delenv(name)
        yield home
