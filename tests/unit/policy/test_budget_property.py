"""Whatever happens to whichever jobs, the policy with its stored history keeps every budget."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.config.restart import RestartConfig
from finishd.model.verdict import Cause
from finishd.policy.answers import Restart
from finishd.stages.restart.decider import Decider
from finishd.store.database import Store
from tests.support.verdicts import NOW, ending, live, verdict

policies = st.builds(
    RestartConfig,
    max_restarts=st.integers(0, 4),
    max_restarts_ever=st.integers(1, 8),
    max_same_fault=st.integers(2, 4),
    max_per_array=st.integers(1, 8),
    max_per_user=st.integers(1, 10),
    cap_window_s=st.sampled_from([100, 1000]),
    breaker_restarts=st.integers(2, 12),
    breaker_window_s=st.just(100),
    breaker_open_s=st.just(200),
    max_memory_gib=st.just(4),
)
failures = st.fixed_dictionaries(
    {
        "job": st.sampled_from([("alice", "1_1"), ("alice", "1_2"), ("alice", "2"), ("bob", "3")]),
        "after_s": st.sampled_from([1, 10, 150]),
        "cause": st.sampled_from([Cause.NETWORK, Cause.NETWORK, Cause.HOST_OOM]),
        "fingerprint": st.sampled_from([None, "a", "b"]),
        "checkpoint": st.none() | st.integers(0, 6),
        "unseen_restarts": st.sampled_from([0, 0, 0, 1, 2]),
        "deliveries": st.integers(1, 2),
    }
)


@dataclass
class Truth:
    restarts: int = -1
    since_progress: int = -1
    granted: int = 0
    best: int = 0
    memory_bytes: int = 2**30
    faults: tuple = ()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("state")) as opened:
        yield opened


@settings(max_examples=150)
@given(policies, st.booleans(), st.lists(failures, min_size=15, max_size=50))
def test_the_policy_never_exceeds_a_budget(store, policy, scheduler_counts, history):
    jobs, grants, now = defaultdict(Truth), [], NOW
    with store.transaction() as db:
        for failure in history:
            now += timedelta(seconds=failure["after_s"])
            user, job_id = failure["job"]
            job, array_id = jobs[job_id], job_id[0] if "_" in job_id else None
            # If finishd did not restart it, a person did.
            more = 1 + failure["unseen_restarts"] * scheduler_counts
            job.restarts, job.since_progress = job.restarts + more, job.since_progress + more
            if (failure["checkpoint"] or 0) > job.best:
                job.best, job.since_progress, job.faults = failure["checkpoint"], 0, ()
            job.faults += (failure["fingerprint"],)
            state = live(
                job_id=job_id,
                user=user,
                array_id=array_id,
                memory_bytes=job.memory_bytes,
                restarts=job.restarts if scheduler_counts else None,
            )
            for delivery in range(failure["deliveries"]):
                said = verdict(
                    failure["cause"],
                    ending(job_id, now, user=user, attempt_id=f"{now} {delivery}"),
                    failure["checkpoint"],
                    fingerprint=failure["fingerprint"],
                )
                # A new decider each time, as after a restart of the daemon.
                decider = Decider(store, policy)
                answer = decider.screen(said, now) or decider.decide(said, state, True, now)
                if not isinstance(answer, Restart):
                    continue
                decider.grant(said, state, None if answer.waits_for else now)
                if answer.waits_for:
                    continue
                grants.append((now, user, array_id))
                job.memory_bytes = answer.changes.memory_bytes or job.memory_bytes
                assert [at for at, *_ in grants].count(now) == 1
                assert job.since_progress < policy.max_restarts
                assert job.restarts < policy.max_restarts_ever
                assert job.memory_bytes <= 4 * 2**30
                if fault := failure["fingerprint"]:
                    assert job.faults.count(fault) < policy.max_same_fault
                lately = [
                    each for each in grants if (now - each[0]).total_seconds() < policy.cap_window_s
                ]
                assert sum(each[1] == user for each in lately) <= policy.max_per_user
                assert sum(each[2] == "1" for each in lately) <= policy.max_per_array
                storm = [at for at, *_ in grants if (now - at).total_seconds() < 100]
                assert len(storm) <= policy.breaker_restarts
        db.rollback()
