"""The short form of the fault campaign."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.campaign.audit import violations
from tests.campaign.clock import find_libfaketime
from tests.campaign.faults import lanes
from tests.campaign.people import misdirected
from tests.support import labs


@pytest.mark.timeout(480)
def test_one_fault_of_each_kind_loses_nothing_and_restarts_no_job_twice():
    labs.need_programs("rabbitmq-server", remedy="apt install rabbitmq-server")
    find_libfaketime()
    kinds = [name for lane in lanes() for name in lane]
    options = ["--records", "4000", "--faults", str(len(kinds)), "--limit-s", "300", "--verbose"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.campaign", *options],
        cwd=labs.ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr + done.stdout
    assert [name for name in kinds if f"{name} 1" not in done.stdout] == []


def test_the_audit_names_each_kind_of_broken_promise():
    due = {"a.finished": "1 failed 1", "a.verdict": "1", "b.finished": "2 completed 0"}
    received = {"a.finished": "1 failed 2", "b.finished": "2 completed 0", "c.finished": "2"}
    audit = SimpleNamespace(received=received, changed=[], restarted=Counter(["7", "9"]))
    audit.restarts = {"d": "7", "e": "9"}
    audit.outcomes = {"d": [("b", "failed_again"), ("x", "unknown")], "f": [("y", "unknown")]}
    assert violations(audit, due, ["7", "7", "8"]) == [
        "1 lost: a.verdict (1)",
        "1 unknown ids: c.finished",
        "1 changed: a.finished",
        "1 restarted twice: 7",
        "2 restarted without saying so: 7, 8",
        "1 said to be restarted, but not: 9",
        "1 restarted without an outcome: 9",
        "1 with two outcomes: 7",
        "1 with a wrong outcome: 7",
        "1 outcomes of no restart: f",
    ]


def test_the_audit_sees_a_notice_for_the_wrong_person():
    owners = {"7": "u7", "8": "u8"}
    sound = [
        ("u7", "Job 7 failed\n(the words of u7)"),
        ("admins", "(the words of u8)"),
        ("alice", "Job 9"),
    ]
    wrong = [("u7", "Job 8"), ("u7", "Job 9"), ("alice", "(the words of u8)"), ("eve", "Job 9")]
    assert (
        len(list(misdirected(sound + wrong, owners))) == len(list(misdirected(wrong, owners))) == 4
    )
