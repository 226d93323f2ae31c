from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from finishd.model.ending import State, attempt_fields
from finishd.model.incident import Incident, IncidentKind
from finishd.model.live import Phase
from finishd.model.verdict import Cause
from finishd.model.waiting import Trial, Wait
from finishd.policy import waves
from tests.support.verdicts import NOW, ending, live

T = NOW.timestamp()
OUTAGE = Incident(
    incident_id="o",
    kind=IncidentKind.OUTAGE,
    scheduler="lsf",
    cluster="alpha",
    cause=Cause.FILESYSTEM,
    summary="",
    began_at=NOW,
    opened_at=NOW,
    last_failure_at=NOW,
)


def at(after_s):
    return datetime.fromtimestamp(T + after_s, UTC)


def wait(job_id, **fields):
    defaults = {"code": "outage", "since": T, "until": T + 9999, "fails_within_s": 30}
    return Wait(**attempt_fields(ending(str(job_id))), **defaults | fields)


def rerun(job_id=0, *, failed_alike=False, **job):
    told = wait(job_id, released_at=T, told=T)
    return waves.Rerun(told, live(**job), job.get("phase") != "pending", failed_alike)


WAITING = [wait(number) for number in range(1, 100)]
CANARY_OUT = Trial(wave=1, tried_at=T + 20, settle_s=60)


def test_canaries_grow_rarer_and_wait_for_a_calm():
    def first_due(trial):
        return next(s for s in range(9999) if waves.is_due(trial, OUTAGE, T + s))

    assert [first_due(Trial(tried_at=T, setbacks=n)) for n in (0, 1, 2, 9)] == [15, 30, 60, 600]
    still_failing = [replace(OUTAGE, last_failure_at=at(s - 1)) for s in (599, 600)]
    assert not waves.is_due(Trial(), still_failing[0], T + 599)
    assert waves.is_due(Trial(), still_failing[1], T + 600)


def test_the_canary_is_a_small_job_that_has_not_been_one():
    waiting = [wait(1, tries=2), wait(2, tries=1, nodes=64), wait(3, tries=1, nodes=2)]
    assert [each.job_id for each in waves.send_canary(Trial(), waiting, T).release] == ["3"]


def test_a_canary_must_outlive_the_time_that_the_outage_took_to_end_jobs():
    assert waves.send_canary(Trial(), WAITING, T).trial.settle_s == 60
    running = [rerun(phase=Phase.RUNNING, started_at=at(30))]
    assert waves.judge_wave(CANARY_OUT, OUTAGE, WAITING, running, T + 89) is None
    move = waves.judge_wave(CANARY_OUT, OUTAGE, WAITING, running, T + 90)
    assert (len(move.release), move.trial.passed_at) == (4, T + 90)


def test_a_canary_that_completes_lets_the_next_wave_go_at_once():
    done = [rerun(state=State.COMPLETED, started_at=at(21), ended_at=at(22))]
    assert len(waves.judge_wave(CANARY_OUT, OUTAGE, WAITING, done, T + 23).release) == 4


def test_a_canary_that_dies_of_something_else_or_never_starts_proves_nothing():
    failed = [rerun(state=State.FAILED, started_at=at(21), ended_at=at(22))]
    assert waves.judge_wave(CANARY_OUT, OUTAGE, WAITING, failed, T + 30) is None
    for reruns, after_s in (failed, 90), ([rerun(phase=Phase.PENDING)], 700):
        move = waves.judge_wave(CANARY_OUT, OUTAGE, WAITING, reruns, T + after_s)
        assert (len(move.release), move.trial.passed_at) == (1, None)


def test_a_rerun_that_is_known_to_have_died_of_something_else_holds_up_no_wave():
    failed = rerun(1, state=State.FAILED, started_at=at(21), ended_at=at(22))
    done = rerun(2, state=State.COMPLETED, started_at=at(21), ended_at=at(22))
    assert waves.judge_wave(CANARY_OUT, OUTAGE, WAITING, [failed, done], T + 23) is None
    reruns = [failed._replace(judged=True), done]
    assert len(waves.judge_wave(CANARY_OUT, OUTAGE, WAITING, reruns, T + 23).release) == 4


def test_no_job_is_forgotten_before_the_scheduler_has_been_told_to_let_it_go():
    done = rerun(1, state=State.COMPLETED, started_at=at(21), ended_at=at(22))
    queues = rerun(2, phase=Phase.PENDING)
    parked = queues._replace(wait=replace(queues.wait, told=T + 9999))
    for after_s in (99, 9000):
        assert waves.judge_wave(CANARY_OUT, OUTAGE, [], [done, parked], T + after_s) is None
    assert len(waves.judge_wave(CANARY_OUT, OUTAGE, [], [done, queues], T + 99).forget) == 2


def test_a_wave_stops_when_the_fault_returns():
    trial = Trial(wave=4, tried_at=T + 100, passed_at=T + 100, settle_s=20)
    reruns = [rerun(1, phase=Phase.RUNNING, started_at=at(101)), rerun(2, phase=Phase.PENDING)]
    back = replace(OUTAGE, last_failure_at=at(130))
    move = waves.judge_wave(trial, back, WAITING, reruns, T + 131)
    assert (move.release, move.trial.wave, move.trial.setbacks) == ((), 0, 1)
    assert [each.job_id for each in move.take_back] == ["2"]


FATES = {
    "fails alike": {"failed_alike": True, "state": State.FAILED},
    "fails otherwise": {"state": State.FAILED},
    "runs": {"phase": Phase.RUNNING},
    "queues": {"phase": Phase.PENDING},
    "completes": {"state": State.COMPLETED},
}


@given(st.integers(1, 400), st.lists(st.sampled_from(list(FATES)), max_size=40))
def test_whatever_the_first_reruns_do_all_jobs_go_once_the_fault_is_over(jobs, fates):
    waiting, out, trial = {str(n): wait(n) for n in range(jobs)}, {}, Trial()
    for after_s in range(0, 2000 * (len(fates) + 6), 20):
        now, left, move = T + after_s, list(waiting.values()), None
        if trial.wave or not left:
            move = waves.judge_wave(trial, OUTAGE, left, list(out.values()), now)
        elif waves.is_due(trial, OUTAGE, now):
            move = waves.send_canary(trial, left, now)
        if move is None:
            continue
        # Until something has got through, only one job at a time is put at risk.
        assert len(move.release) <= 1 or move.trial.passed_at
        for each in (*move.forget, *move.take_back):
            if out.pop(each.job_id).failed_alike or each in move.take_back:
                waiting[each.job_id] = each
        for each in move.release:
            del waiting[each.job_id]
            fate = FATES[fates.pop() if fates else "completes"]
            out[each.job_id] = rerun(each.job_id, started_at=at(after_s), **fate)
        trial = move.trial
        if not waiting and not out:
            return
    raise AssertionError(f"{len(waiting)} jobs still wait, and {len(out)} keep the outage open")
