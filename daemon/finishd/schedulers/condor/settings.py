"""The `[condor]` section."""

from finishd.config.schedulers import SchedulerConfig
from finishd.config.section import PositiveSeconds


class CondorConfig(SchedulerConfig, frozen=True, kw_only=True):
    mine: bool = False
    """Follow this account's jobs alone, in the logs that the schedd names. `run --mine` sets it."""
    mine_interval_s: PositiveSeconds = 10
    """How often the schedd is asked for those logs."""

    @property
    def own_jobs_only(self) -> bool:
        return self.mine

    @property
    def polled_programs(self) -> tuple[str, ...]:
        return ("condor_q", "condor_history") if self.mine else ()
