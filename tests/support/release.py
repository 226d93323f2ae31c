"""The released code, taken from this repository's history, to run beside today's."""

import compileall
import io
import subprocess
import tarfile
from pathlib import Path

from tests.support import labs

RELEASE = "6c4aaab"
"""It wrote state format 1."""


def unpack_release(folder: Path) -> dict[str, str]:
    """Returns the variables with which `python -m finishd` is the release."""
    command = ["git", "-C", labs.ROOT, "archive", RELEASE, "daemon", "parsers"]
    done = subprocess.run(command, capture_output=True)
    if done.returncode != 0:
        labs.unavailable(f"commit {RELEASE} is not here: use a clone with its whole history")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)
    return {"PYTHONPATH": f"{folder}/daemon:{folder}/parsers"}
