"""Hold a verdict against what the scheduler says now. Logs and messages are only hints."""

from finishd.config.restart import RestartConfig
from finishd.model.ending import State
from finishd.model.live import LiveJob, Obstacle, Phase
from finishd.model.verdict import Cause, DecidedBy, JobVerdict
from finishd.policy.answers import Code, Decline
from finishd.policy.screen import CANCELLED, COMPLETED, counts_as_failed

PURGED = Decline(
    Code.PURGED, "The scheduler no longer knows the job: it was purged before finishd could act."
)

_OBSTACLES = {
    Obstacle.INTERACTIVE: "The job is interactive, so there is no script to run again.",
    Obstacle.DAG_NODE: "The job is a node of a DAG, and DAGMan decides on its retries.",
    Obstacle.HELD_BY_PERSON: "A person holds the job.",
    Obstacle.HELD_BY_SITE: "The site's own policy holds the job.",
    Obstacle.SCHEDULER_RESTARTS: "The job has asked the scheduler itself to run it again.",
    Obstacle.NOT_REQUEUEABLE: "The scheduler will not run the job again.",
    Obstacle.NOT_HELD: "The job has left the queue; finishd's job transform would have held it.",
    Obstacle.NOT_LEADER: "This is a part of a heterogeneous job, whose leader decides for all.",
}


def confirm(
    verdict: JobVerdict, live: LiveJob | None, same_attempt: bool, policy: RestartConfig
) -> Decline | None:
    if live is None:
        return PURGED
    if verdict.user not in (None, live.user):
        return Decline(Code.WRONG_OWNER, f"The job belongs to {live.user}, not {verdict.user}.")
    # A scheduler may also requeue running jobs, so acting on old news would kill healthy work.
    if not same_attempt:
        if live.phase is Phase.HELD and live.obstacle and live.obstacle_reason:
            return Decline(Code(live.obstacle), live.obstacle_reason)
        if live.restarts == 0 and live.phase in (Phase.RUNNING, Phase.ENDED):
            return Decline(Code.CONTRADICTED, "The record's times are not those of the job.")
        return Decline(Code.SUPERSEDED, f"The job has moved on to an attempt that is {live.phase}.")
    if live.phase not in (Phase.ENDED, Phase.HELD):
        return Decline(Code.STILL_RUNNING, f"The scheduler says that the job is {live.phase}.")
    refusal = _refuse_state(verdict, live, policy)
    return refusal or refuse_consent(live, policy) or refuse_obstacle(verdict, live)


def _refuse_state(verdict: JobVerdict, live: LiveJob, policy: RestartConfig) -> Decline | None:
    if live.state is State.CANCELLED:
        return CANCELLED
    # A record can be forged, so the scheduler must not deny that a step failed.
    all_went_well = live.step_failed is False
    if live.state is State.COMPLETED and (all_went_well or not counts_as_failed(verdict, policy)):
        return COMPLETED
    ending = verdict.ending
    if live.phase is Phase.HELD and ending.state is not State.HELD:
        return Decline(Code.CONTRADICTED, "The scheduler says that the job is held, not ended.")
    # From a job's output the state can only be guessed.
    if live.state not in (None, ending.state) and not ending.from_output:
        return Decline(
            Code.CONTRADICTED, f"The record says {ending.state}, but the scheduler {live.state}."
        )
    return None


def refuse_consent(live: LiveJob, policy: RestartConfig) -> Decline | None:
    if live.consent is False:
        return Decline(Code.OPTED_OUT, "The job has opted out of restarts.")
    lists = (
        (live.user, policy.opt_in_users),
        (live.account, policy.opt_in_accounts),
        (live.queue, policy.opt_in_queues),
    )
    if live.consent or any(name in chosen or "*" in chosen for name, chosen in lists):
        return None
    return Decline(Code.NO_CONSENT, "Neither the job nor the site has opted it in to restarts.")


def refuse_obstacle(verdict: JobVerdict, live: LiveJob) -> Decline | None:
    if live.obstacle is None:
        return None
    # Sites enforce memory limits with holds. What the job itself printed is no proof of that.
    for_memory = verdict.cause is Cause.HOST_OOM and verdict.decided_by is DecidedBy.SCHEDULER
    if live.obstacle is Obstacle.HELD_BY_SITE and for_memory:
        return None
    return Decline(Code(live.obstacle), live.obstacle_reason or _OBSTACLES[live.obstacle])
