"""Cycles inside one attempt count towards `restart.max_same_fault`."""

import pytest

from finishd.config.restart import RestartConfig
from finishd.model.message import decode, encode, verdict_message
from finishd.model.verdict import JobVerdict
from finishd.policy.screen import screen
from tests.support.joblogs import analysis_of, marker
from tests.support.verdicts import NOW, ending

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def judged(cycles, line, **policy):
    log = "".join(f"{marker(cycle)}\n{line}\n" for cycle in range(cycles))
    about = JobVerdict.of(ending(), analysis_of(log.encode()).verdict)
    refusal = screen(decode(encode(verdict_message(about, NOW))).data, RestartConfig(**policy), NOW)
    return about.action, refusal and refusal.code


@pytest.mark.parametrize(
    ("cycles", "limit", "result"),
    [
        (1, 2, ("restart", None)),
        (2, 2, ("restart", "crash_loop")),
        (2, 3, ("restart", None)),
        (3, 3, ("stop", "crash_loop")),
        (3, 10, ("stop", None)),
        (10, 10, ("stop", "crash_loop")),
    ],
)
def test_the_sites_limit_decides_and_the_verdict_keeps_its_own(cycles, limit, result):
    assert judged(cycles, ECC, max_same_fault=limit) == result


def test_a_repeated_bug_is_still_not_restartable():
    line = "ModuleNotFoundError: No module named 'torch'"
    assert judged(3, line, max_same_fault=10) == ("stop", "not_restartable")
