"""What holds back a restart that a job deserves, and whether the job may wait for its end."""

from finishd.config.restart import RestartConfig
from finishd.model.restarts import Load
from finishd.policy.answers import Code, Decline

_A_USERS_SHARE = 0.1
"""Of the places for jobs that wait, so that one user's array leaves room for everybody else."""


def hold_back(load: Load, policy: RestartConfig) -> Decline | None:
    if refusal := refuse_pause(load):
        return refusal
    if outage := load.outage:
        return Decline(Code.OUTAGE, f"The outage {outage.incident_id} is not over.")
    # An incident's victims are no storm: their number is the cluster's doing.
    return refuse_breaker(load) or (None if load.incident else _refuse_caps(load, policy))


def refuse_pause(load: Load) -> Decline | None:
    if (pause := load.pause) is None:
        return None
    why = f": {pause.reason.rstrip('.')}" if pause.reason else ""
    return Decline(Code.PAUSED, f"Restarts were paused by {pause.by}{why}.")


def refuse_breaker(load: Load) -> Decline | None:
    if load.breaker is None:
        return None
    until = f"{load.breaker.until:%Y-%m-%dT%H:%M:%SZ}"
    return Decline(Code.BREAKER_OPEN, f"After a storm the breaker is open until {until}.")


def refuse_waiting(hold: Decline, load: Load, policy: RestartConfig) -> Decline | None:
    """None if the job may wait for the end of `hold`."""
    # A cap of 0 never lifts.
    never = {Code.USER_CAP: not policy.max_per_user, Code.ARRAY_CAP: not policy.max_per_array}
    if never.get(hold.code) or not policy.max_waiting or (load.pause and not load.pause.keep):
        return hold
    if load.waiting >= policy.max_waiting:
        return hold._replace(reason=f"{hold.reason} {load.waiting} jobs are waiting already.")
    if hold.code in never and load.user_waiting >= _A_USERS_SHARE * policy.max_waiting:
        crowd = f"{load.user_waiting} of the user's jobs are waiting already."
        return hold._replace(reason=f"{hold.reason} {crowd}")
    return None


def _refuse_caps(load: Load, policy: RestartConfig) -> Decline | None:
    lately = f"restarts within {policy.cap_window_s:g} s"
    if load.array is not None and load.array >= policy.max_per_array:
        return Decline(Code.ARRAY_CAP, f"The job's array has had its {load.array} {lately}.")
    if load.user >= policy.max_per_user:
        return Decline(Code.USER_CAP, f"The job's owner has had {load.user} {lately}.")
    # After the caps, so that one user's failures cannot stop everybody's restarts.
    if load.cluster >= policy.breaker_restarts:
        return Decline(
            Code.BREAKER_OPEN,
            f"{load.cluster} restarts within {policy.breaker_window_s:g} s look like a storm, "
            "so the breaker opens.",
        )
    return None
