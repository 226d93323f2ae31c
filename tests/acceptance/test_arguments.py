"""An argument in another encoding than the locale's gets an answer, and no traceback."""

import os

import pytest

from finishd.store.database import Store
from tests.support.commands import finishd

LATIN = os.fsdecode(b"j\xf6rg")


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["retry", LATIN], 1, "is stored"),
        (["retry", "--user", LATIN], 1, "matches the filters"),
        (["jobs", "--user", LATIN], 0, "No stored ending matches"),
        (["rejudge", "--user", LATIN], 0, "Of 0 verdicts"),
    ],
)
def test_a_job_or_user_that_is_not_utf_8_is_looked_for(tmp_path, args, status, words):
    with Store(tmp_path):
        pass
    done = finishd(*args, "--state-dir", tmp_path, status=status)
    assert words in done.stdout + done.stderr
