"""The `[restart]` section."""

from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from finishd.config.section import Count, PositiveCount, PositiveSeconds, Seconds, Section
from finishd.model.verdict import Cause


class Mode(StrEnum):
    OFF = "off"
    DRY_RUN = "dry-run"
    ENFORCE = "enforce"


NEVER_RESTARTED = (Cause.CANCELLED, Cause.STEP_CANCELLED, Cause.REQUEUED, Cause.COMPLETED)


class RestartConfig(Section, frozen=True, kw_only=True):
    mode: Mode = Mode.DRY_RUN
    """`off` decides nothing, `dry-run` publishes what it would do, and `enforce` does it."""
    causes: dict[Cause, Mode] = {}
    """The mode for single causes, unless `mode` is off. It can add a cause such as `unknown`."""
    trust_llm: bool = False
    """Whether an LLM's verdict may restart a job."""

    opt_in_users: tuple[str, ...] = ()
    """Users whose jobs count as opted in unless they opt out. `*` is everyone."""
    opt_in_accounts: tuple[str, ...] = ()
    """The same for Slurm accounts, LSF projects and HTCondor accounting groups."""
    opt_in_queues: tuple[str, ...] = ()
    """The same for Slurm partitions and LSF queues."""

    max_age_s: PositiveSeconds = 900
    """An older ending, such as one read from a backlog, is left alone."""
    max_restarts: Count = 5
    """Restarts of a job, the scheduler's own included, since it last made progress."""
    max_restarts_ever: Count = 100
    """Restarts of a job, whatever progress its output claims."""
    max_same_fault: Annotated[int, msgspec.Meta(ge=2)] = 3
    """A job stops when the same fault ends it this often without progress."""
    backoff_s: Seconds = 60
    """The wait before the second restart without progress. It doubles with each further one."""
    max_backoff_s: Seconds = 1800
    """The longest wait. On LSF, keep it below CLEAN_PERIOD."""

    max_per_array: Count = 20
    """Restarts of one array's tasks within `cap_window_s`."""
    max_per_user: Count = 30
    """Restarts of one user's jobs within `cap_window_s`."""
    cap_window_s: PositiveSeconds = 3600
    """How far back the two caps count."""
    breaker_restarts: PositiveCount = 40
    """One more restart than this on a cluster within `breaker_window_s` opens the breaker."""
    breaker_window_s: PositiveSeconds = 300
    """How far back the breaker counts."""
    breaker_open_s: PositiveSeconds = 900
    """How long the breaker stays open, unless `finishd resume` closes it."""

    max_waiting: Count = 2000
    """How many jobs of a cluster may wait for an outage, a cap, the breaker or a pause."""
    max_wait_s: Annotated[float, msgspec.Meta(ge=1, le=30 * 86400)] = 43200
    """A job that has waited this long is run, unless restarts are paused."""
    probe_command: tuple[str, ...] = ()
    """A program and its arguments. Its exit status 0 says that an outage is over."""

    avoid_nodes: bool = True
    """Keep a restarted job off the nodes that the verdict suspects."""
    max_memory_gib: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    """Set it to restart after `host_oom` with more memory, up to this many GiB a node."""
    memory_factor: Annotated[float, msgspec.Meta(gt=1, le=100)] = 1.5
    """How much more memory each such restart gets."""
    continue_after_time_limit: bool = False
    """Restart a job that ran out of time, if it saved a newer checkpoint."""
    after_failed_step: bool = False
    """Restart a Slurm job whose step died of a cluster fault while its script exited with 0."""

    leave_note: bool = False
    """Leave a line on each job that is restarted, where the scheduler's own tools show it."""

    stall_signal: Literal["USR1", "USR2", "QUIT", "ABRT", "INT", "HUP", "TERM"] | None = None
    """Sent to a stalled Slurm job's steps 20 s before the stop, so that it can dump its state."""

    scheduler_wait_s: Seconds = 30
    """How long to keep asking a scheduler that does not answer."""
    outcome_poll_s: PositiveSeconds = 60
    """How often to ask the scheduler what became of restarted jobs."""

    def __post_init__(self) -> None:
        for cause in NEVER_RESTARTED:
            if self.causes.get(cause, Mode.OFF) is not Mode.OFF:
                raise ValueError(f"the cause {cause} is never restarted; remove it from causes")

    def mode_for(self, cause: Cause) -> Mode:
        return Mode.OFF if self.mode is Mode.OFF else self.causes.get(cause, self.mode)
