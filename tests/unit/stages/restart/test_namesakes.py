"""A job id alone identifies nothing: an attempt is also its cluster, owner and time."""

from datetime import timedelta
from pathlib import Path

import pytest

from finishd.config.restart import RestartConfig
from finishd.config.settings import Config
from finishd.model.ending import Scheduler, State
from finishd.model.live import Phase
from finishd.schedulers import make_control
from finishd.stages.restart.decider import Decider
from finishd.store import past_attempts
from finishd.store.database import Store
from tests.support.verdicts import NOW, ending, live, verdict

LONG_AGO = NOW - timedelta(days=20)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield opened


def judged(store, ended, job, **policy):
    decider, about = Decider(store, RestartConfig(**policy)), verdict(of=ended)
    code = decider.decide(about, job, True, ended.ended_at).code
    if code == "restartable_cause":
        decider.grant(about, job, ended.ended_at)
    return code


def test_a_requeued_slurm_job_does_not_inherit_the_restarts_of_an_older_job(store):
    def fails(at, restarts):
        job = live(restarts=restarts, submitted_at=at - timedelta(minutes=5))
        return judged(store, ending(at=at, scheduler=Scheduler.SLURM), job)

    codes = [fails(LONG_AGO, 0), fails(LONG_AGO + timedelta(hours=1), 1), fails(NOW, 1)]
    assert codes == ["restartable_cause"] * 3


def test_an_arrays_cap_is_not_spent_by_another_users_array(store):
    for job_id, user in (("7[1]", "bob"), ("7[2]", "alice")):
        job = live(job_id=job_id, user=user, array_id="7")
        assert judged(store, ending(job_id, user=user), job, max_per_array=1) == "restartable_cause"


def test_a_job_on_another_cluster_does_not_keep_old_history_alive(store):
    judged(store, ending(at=LONG_AGO, cluster="beta"), live())
    judged(store, ending(), live())
    past_attempts.prune(store, NOW.timestamp() - 60)
    assert store.db.execute("SELECT cluster FROM past_attempts").fetchall() == [("alpha",)]


def test_a_hold_on_another_schedd_is_not_this_jobs():
    details = {"hold_code": 3, "global_job_id": "ap1#7.0#100"}
    held = ending("7.0", state=State.HELD, details=details)
    control = make_control(Scheduler.CONDOR, Config())

    def same(name):
        fields = {"hold_code": "3", "global_job_id": name}
        job = live(phase=Phase.HELD, started_at=held.started_at, ended_at=NOW, details=fields)
        return control.same_attempt(held, job)

    assert [same("ap1#7.0#100"), same("ap2#7.0#100"), same("")] == [True, False, True]


def test_the_patterns_of_an_lsf_working_directory_are_filled_in():
    details = {"out_file": "o.%J", "project": "fold"}
    record = ending("7[3]", workdir="/s/%P/%U/%EJ_%I/%H", nodes=("n1", "n2"), details=details)
    found = make_control(Scheduler.LSF, Config()).output_files(record, None)
    assert found == (Path("/s/fold/alice/7_3/n1/o.7"),)
