"""The last checks before a running job is stopped, and how its ending is known afterwards."""

from datetime import datetime

from finishd.config.restart import RestartConfig
from finishd.model.ending import Ending, State, make_attempt_id
from finishd.model.live import LiveJob, Obstacle, Phase
from finishd.model.stop import Stop, StopStep
from finishd.model.verdict import JobVerdict
from finishd.policy.answers import Code, Decline
from finishd.policy.confirm import PURGED, refuse_consent, refuse_obstacle
from finishd.policy.screen import screen

FRESH_S = 8
"""The oldest look at a job's output on which it is stopped."""
DUMP_S = 20
"""From the signal to the stop. PyTorch gives a flight-recorder dump 15 s."""
_DYING_S = 120
_CLOCKS_APART_S = 60


def as_verdict(stop: Stop, now: datetime) -> JobVerdict:
    """As if the attempt had ended now, so that it meets the same budgets as any other."""
    live = stop.live
    ending = Ending(
        attempt_id=make_attempt_id(stop.scheduler, stop.cluster, live.job_id, stop.key),
        scheduler=stop.scheduler,
        cluster=stop.cluster,
        job_id=live.job_id,
        user=live.user,
        state=State.FAILED,
        started_at=live.started_at,
        ended_at=now,
        nodes=live.nodes,
    )
    return JobVerdict.of(ending, stop.verdict)


def still_runs(stop: Stop, live: LiveJob | None) -> bool:
    """Whether the job is running that very attempt."""
    then = stop.live
    return (
        live is not None
        and live.phase is Phase.RUNNING
        and live.started_at is not None
        and (live.user, live.started_at, live.restarts)
        == (then.user, then.started_at, then.restarts)
    )


def refuse_stop(
    stop: Stop, live: LiveJob | None, policy: RestartConfig, now: datetime
) -> Decline | None:
    """A job is stopped only in order to be run again, so all that bars a restart bars a stop."""
    verdict = as_verdict(stop, now)
    if refusal := screen(verdict, policy, now):
        return refusal
    if live is None:
        return PURGED
    if not still_runs(stop, live):
        return Decline(Code.SUPERSEDED, "The attempt that stalled is no longer running.")
    if live.suspended:
        return Decline(Code.SUPERSEDED, "The job has been suspended.")
    # HTCondor needs no hold to run a job again that is still in its queue.
    barred = live.obstacle is not Obstacle.NOT_HELD
    return refuse_consent(live, policy) or (refuse_obstacle(verdict, live) if barred else None)


def was_ended_by(stop: Stop, ending: Ending) -> bool:
    """Whether the stop, or the signal before it, is what ended this attempt."""
    live, ended_at = stop.live, ending.ended_at.timestamp()
    if (ending.scheduler, ending.job_id) != (stop.scheduler, live.job_id):
        return False
    began_before = ending.started_at is None or ending.started_at.timestamp() <= stop.stepped_at
    if ending.user not in (None, live.user) or not began_before or _came_before(ending, live):
        return False
    if stop.step is StopStep.SIGNALLED:
        soon = -_CLOCKS_APART_S <= ended_at - stop.stepped_at <= _DYING_S
        return soon and ending.state in (State.FAILED, State.HELD)
    return stop.step in (StopStep.ACTING, StopStep.STOPPED) and was_put_back(ending)


def _came_before(ending: Ending, live: LiveJob) -> bool:
    """Times are whole seconds, so a run can end in the second in which it began."""
    if live.started_at is None or ending.ended_at > live.started_at:
        return False
    return ending.started_at != live.started_at


def was_put_back(ending: Ending) -> bool:
    return ending.state in (State.REQUEUED, State.EVICTED)
