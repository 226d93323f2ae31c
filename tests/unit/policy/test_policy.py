import re
from datetime import timedelta

import pytest
from msgspec.structs import replace

from finishd.config.load import load_config
from finishd.config.restart import Mode, RestartConfig
from finishd.errors import ConfigError
from finishd.model.ending import State
from finishd.model.live import Obstacle, Phase
from finishd.model.restarts import Load, PastAttempt
from finishd.model.verdict import Action, Cause, DecidedBy
from finishd.policy.answers import Code, Restart
from finishd.policy.confirm import confirm
from finishd.policy.decide import decide
from finishd.policy.screen import screen
from tests.support import labs
from tests.support.verdicts import NOW, ending, live, verdict

GB = 2**30


def answer(said=None, job=None, past=(), load=None, same=True, **settings):
    said, job, policy = said or verdict(), job or live(), RestartConfig(**settings)
    return (
        screen(said, policy, NOW)
        or confirm(said, job, same, policy)
        or decide(said, job, past, load or Load(), policy, NOW)
    )


def earlier(*attempts):
    return [
        PastAttempt(ended_at=number, restarts=number, granted=True, **fields)
        for number, fields in enumerate(attempts)
    ]


def test_by_default_only_faults_of_the_cluster_are_restarted():
    restarted = {cause for cause in Cause if isinstance(answer(verdict(cause)), Restart)}
    assert restarted == {
        "gpu_hardware",
        "network",
        "node_failure",
        "hang",
        "filesystem",
        "service",
        "preempted",
    }


@pytest.mark.parametrize(
    ("code", "case"),
    [
        ("inconsistent", {"said": replace(verdict(), job_id="8")}),
        ("inconsistent", {"said": verdict(of=ending(started_at=NOW.replace(year=9999)))}),
        ("cancelled", {"said": verdict(of=ending(state=State.CANCELLED))}),
        ("cancelled", {"said": verdict(Cause.STEP_CANCELLED)}),
        ("cancelled", {"job": live(state=State.CANCELLED)}),
        ("completed", {"said": verdict(of=ending(state=State.COMPLETED))}),
        ("completed", {"job": live(state=State.COMPLETED)}),
        ("scheduler_restarts", {"said": verdict(of=ending(state=State.EVICTED))}),
        ("not_restartable", {"said": verdict(action=Action.STOP)}),
        ("not_restartable", {"said": verdict(Cause.USER_CODE, action=Action.RESTART)}),
        ("cause_unknown", {"said": verdict(Cause.UNKNOWN)}),
        ("cause_off", {"causes": {Cause.NETWORK: Mode.OFF}}),
        ("llm_not_trusted", {"said": verdict(decided_by=DecidedBy.LLM)}),
        ("too_old", {"said": verdict(of=ending(at=NOW - timedelta(hours=1)))}),
        ("wrong_owner", {"job": live(user="bob")}),
        ("superseded", {"job": live(phase=Phase.RUNNING, restarts=1), "same": False}),
        ("still_running", {"job": live(phase=Phase.COMPLETING)}),
        ("contradicted", {"job": live(state=State.TIMEOUT)}),
        ("contradicted", {"job": live(phase=Phase.HELD)}),
        ("no_consent", {"job": live(consent=None), "opt_in_users": ("bob",)}),
        ("opted_out", {"job": live(consent=False), "opt_in_users": ("*",)}),
        *((obstacle, {"job": live(obstacle=obstacle)}) for obstacle in Obstacle),
        ("already_decided", {"past": earlier({})}),
        ("budget_spent", {"job": live(restarts=5)}),
        ("array_cap", {"job": live(array_id="7"), "load": Load(array=20, user_waiting=200)}),
        ("user_cap", {"load": Load(user=30, cluster=40), "max_waiting": 0}),
        ("breaker_open", {"load": Load(cluster=40, waiting=2000)}),
    ],
)
def test_each_refusal_has_its_code_and_a_sentence(code, case):
    refusal = answer(**case)
    assert refusal.code == code
    assert re.fullmatch(r"[A-Z0-9].+\.", refusal.reason)


@pytest.mark.parametrize(
    "case",
    [
        {"said": verdict(decided_by=DecidedBy.LLM), "trust_llm": True},
        {"said": verdict(Cause.UNKNOWN), "causes": {Cause.UNKNOWN: Mode.ENFORCE}},
        {"job": live(consent=None), "opt_in_users": ("alice",)},
        {"job": live(consent=None, account="vision"), "opt_in_accounts": ("vision",)},
        {"job": live(consent=None, queue="gpu"), "opt_in_queues": ("gpu",)},
    ],
)
def test_a_site_can_allow_more(case):
    assert answer(**case).code == "restartable_cause"


def test_what_a_person_stopped_cannot_be_switched_on(monkeypatch):
    monkeypatch.setenv("FINISHD_RESTART_CAUSES", "step_cancelled=enforce")
    with pytest.raises(ConfigError, match="step_cancelled is never restarted"):
        load_config()


def test_the_first_restart_is_immediate_and_later_ones_back_off():
    starts = [answer(job=live(restarts=n), max_restarts=9).changes.not_before for n in (0, 1, 2, 8)]
    assert [start and (start - NOW).total_seconds() for start in starts] == [None, 60, 120, 1800]


def test_a_newer_checkpoint_earns_the_budget_back():
    past, job = earlier(*[{"checkpoint": 100}] * 5), live(restarts=5)
    assert answer(verdict(checkpoint=100, iteration=190), job, past).code == "budget_spent"
    assert answer(verdict(checkpoint=200), job, past).changes.not_before is None
    assert answer(verdict(checkpoint=200), job, past, max_restarts_ever=5).code == "budget_spent"


def test_the_schedulers_restarts_since_the_last_progress_count():
    past = earlier({"checkpoint": 100}, {"checkpoint": 200})
    assert answer(verdict(checkpoint=200), live(restarts=5), past).code == "restartable_cause"
    assert answer(verdict(checkpoint=200), live(restarts=6), past).code == "budget_spent"


def test_the_same_fault_a_third_time_without_progress_stops():
    past, job = earlier(*[{"fingerprint": "f", "iteration": 10}] * 2), live(restarts=2)
    assert answer(verdict(fingerprint="f", iteration=10), job, past).code == "crash_loop"
    assert answer(verdict(fingerprint="g", iteration=10), job, past).code == "restartable_cause"
    assert answer(verdict(fingerprint="f", iteration=11), job, past).code == "restartable_cause"


def test_memory_grows_up_to_the_cap():
    def after(memory_bytes):
        return answer(verdict(Cause.HOST_OOM), live(memory_bytes=memory_bytes), max_memory_gib=8)

    assert [after(size * GB).changes.memory_bytes for size in (4, 6)] == [6 * GB, 8 * GB]
    assert (after(8 * GB).code, after(None).code) == ("memory_cap", "no_remedy")


def test_only_the_schedulers_word_for_memory_lifts_a_sites_hold():
    job = live(memory_bytes=GB, obstacle=Obstacle.HELD_BY_SITE)
    codes = [
        answer(verdict(Cause.HOST_OOM, decided_by=by), job, max_memory_gib=8).code
        for by in (DecidedBy.SCHEDULER, DecidedBy.RULE)
    ]
    assert codes == ["more_memory", "held_by_site"]


@pytest.mark.parametrize(
    ("past", "checkpoint", "code"),
    [
        ((), 100, "checkpoint_advanced"),
        ((), None, "no_progress"),
        (earlier({"checkpoint": 100}), 100, "no_progress"),
        (earlier({"checkpoint": 100}), 200, "checkpoint_advanced"),
    ],
)
def test_a_time_limit_is_continued_only_from_a_newer_checkpoint(past, checkpoint, code):
    said = verdict(Cause.TIME_LIMIT, checkpoint=checkpoint, iteration=999)
    assert answer(said, live(restarts=len(past)), past, continue_after_time_limit=True).code == code


def test_only_nodes_that_the_job_had_are_avoided():
    said = verdict(suspect_nodes=("gpu02.cluster.example", "login1", "gpu01,gpu03"))
    job = live(nodes=("gpu01", "gpu02", "gpu03"))
    assert answer(said, job).changes.excluded_nodes == ("gpu02",)
    assert answer(said, job, avoid_nodes=False).changes.excluded_nodes == ()


def test_the_manual_explains_every_code():
    manual = (labs.ROOT / "docs" / "restarts.md").read_text()
    assert [code for code in Code if f"`{code}`" not in manual] == []
