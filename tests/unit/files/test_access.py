"""Who may have which file opened, with each kind of privilege that the daemon can have."""

import contextlib
import json
import os
import pwd
import shutil
import struct
import subprocess
import sys

import pytest

from tests.support import labs
from tests.support.labs import OTHER_USER, USER

SERVICE = "daemon"
TRY_EACH = """
import json, os, sys
# As if /etc/group listed every user in this group.
listed = os.getgrouplist
os.getgrouplist = lambda name, gid: [*listed(name, gid), 54000]
from finishd.files.access import Opener
from finishd.follow.pattern import Pattern
opener, results = Opener([sys.argv[1]], lambda path: any(Pattern(glob).matches(path) for glob in sys.argv[2:])), []
for owner, path in json.load(sys.stdin):
    try:
        with opener.open(path, owner) as file:
            results.append(file.read().decode())
    except OSError as error:
        results.append(error.strerror)
print(json.dumps(results))
"""
DENIED = "Permission denied"
# Owner of the job, path, and the result with and without the right to change user.
CASES = [
    (USER, "own-private", "text", DENIED),
    (USER, "own-public", "text", "text"),
    (USER, "linked-folder/own-public", "text", "text"),
    (USER, "of-own-group", "text", DENIED),
    (USER, "shared-with-service", "text", "text"),
    (OTHER_USER, "shared-with-service", DENIED, DENIED),
    (OTHER_USER, "own-private", DENIED, DENIED),
    (USER, "of-root", DENIED, DENIED),
    (USER, "of-service", DENIED, DENIED),
    (USER, "listed-for-service", DENIED, DENIED),
    (USER, "service-folder/public", DENIED, DENIED),
    (USER, "linked-service-folder/public", DENIED, DENIED),
    (SERVICE, "of-service", "text", "text"),
    (SERVICE, "our-key", *["it is one of finishd's own files"] * 2),
    (USER, "of-supplementary-group", "text", DENIED),
    (USER, "supplementary-folder/public", "text", DENIED),
    ("stranger", "of-supplementary-group", DENIED, DENIED),
    *[(owner, "of-root", DENIED, DENIED) for owner in ("root", 0, None, "stranger", 54321, "a\0")],
    *[(owner, "of-service", DENIED, DENIED) for owner in ("root", None)],
    ("root", "own-public", "text", "text"),
    (USER, "symlink", *["it is a symbolic link"] * 2),
    *[(USER, path, *["it is not a regular file"] * 2) for path in ("fifo", "/dev/null", ".")],
    (USER, "//proc/self/status", *["it belongs to the kernel"] * 2),
    (USER, "linked-proc/version", *["it belongs to the kernel"] * 2),
]


@pytest.fixture(scope="module")
def folder():
    labs.need_root("the files belong to several users")
    labs.need_programs("setpriv", remedy="apt install util-linux")
    with labs.open_folder() as made:
        (made / "service-folder").mkdir(mode=0o700)
        shutil.chown(made / "service-folder", SERVICE)
        (made / "closed").mkdir(mode=0o700)
        (made / "supplementary-folder").mkdir(mode=0o750)
        os.chown(made / "supplementary-folder", 0, 54000)
        user_gid, service = pwd.getpwnam(USER).pw_gid, pwd.getpwnam(SERVICE)
        for name, owner, group, mode in [
            ("own-private", USER, 0, 0o600),
            ("own-public", USER, 0, 0o644),
            ("of-own-group", "root", user_gid, 0o640),
            ("shared-with-service", USER, service.pw_gid, 0o640),
            ("of-root", "root", 0, 0o660),
            ("of-service", SERVICE, service.pw_gid, 0o660),
            ("listed-for-service", "root", user_gid, 0o600),
            ("of-supplementary-group", "root", 54000, 0o640),
            ("supplementary-folder/public", USER, 0, 0o644),
            ("closed/own.out", USER, 0, 0o600),
            ("closed/own.txt", USER, 0, 0o644),
            ("closed/roots.out", "root", 0, 0o644),
            ("closed/roots-private.out", "root", 0, 0o640),
            ("closed/strangers.out", 54321, 0, 0o644),
            ("our-key", SERVICE, 0, 0o600),
            ("service-folder/public", SERVICE, 0, 0o644),
        ]:
            (made / name).write_text("text")
            shutil.chown(made / name, owner, group)
            (made / name).chmod(mode)
        # What `setfacl -m u:daemon:r` writes: owner, named user, group, mask, others.
        entries = [(1, 6, -1), (2, 4, service.pw_uid), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
        with contextlib.suppress(OSError):
            os.setxattr(made / "listed-for-service", "system.posix_acl_access", acl)
        (made / "symlink").symlink_to("own-public")
        (made / "linked-folder").symlink_to(".")
        (made / "linked-service-folder").symlink_to("service-folder")
        (made / "linked-proc").symlink_to("/proc")
        os.mkfifo(made / "fifo", 0o666)
        yield made


@pytest.mark.parametrize(
    ("capabilities", "privileged"),
    [(None, True), ("+setuid,+setgid,+dac_read_search", True), ("+dac_read_search", False)],
)
def test_a_job_gets_no_file_opened_that_its_owner_could_not_read(folder, capabilities, privileged):
    command = [sys.executable, "-c", TRY_EACH, str(folder / "our-key")]
    if capabilities:
        # The right to read anything lets this account start our Python. It must help no open.
        ids = f"--reuid={SERVICE}", f"--regid={SERVICE}", "--init-groups"
        caps = f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}"
        command = ["setpriv", *ids, *caps, *command]
    asked = [(owner, str(folder / path)) for owner, path, *_ in CASES]
    done = subprocess.run(command, input=json.dumps(asked), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = zip(CASES, json.loads(done.stdout), strict=True)
    assert {case[:2]: result for case, result in results} == {
        case[:2]: case[2 if privileged else 3] for case in CASES
    }


def test_the_administrators_glob_vouches_for_the_folders_above_a_jobs_own_file(folder):
    expected = {
        (USER, "closed/own.out"): "text",
        (pwd.getpwnam(USER).pw_uid, "closed/own.out"): "text",
        ("root", "closed/roots.out"): "text",
        (54321, "closed/strangers.out"): "text",
        ("root", "closed/roots-private.out"): DENIED,
        (USER, "closed/own.txt"): DENIED,
        (USER, "closed/../closed/own.out"): DENIED,
        (USER, "closed/roots.out"): DENIED,
        (OTHER_USER, "closed/own.out"): DENIED,
        (None, "closed/roots.out"): DENIED,
    }
    globs = [f"{folder}/**/*.out", f"{folder}/*/.*/*/*.out"]
    command = ["setpriv", "--groups=0", sys.executable, "-c", TRY_EACH, "/nonexistent", *globs]
    asked = [(owner, str(folder / path)) for owner, path in expected]
    results = subprocess.check_output(command, input=json.dumps(asked), text=True)
    assert dict(zip(expected, json.loads(results), strict=True)) == expected
