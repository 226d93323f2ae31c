"""The `[slurm]` section."""

from typing import TYPE_CHECKING, Annotated

import msgspec

from finishd.config.schedulers import SchedulerConfig
from finishd.config.section import PositiveSeconds
from finishd.model.ending import Scheduler

if TYPE_CHECKING:
    from finishd.config.settings import Config


class SlurmConfig(SchedulerConfig, frozen=True, kw_only=True):
    output: tuple[str, ...] = ()
    """Paths or globs of job output files."""
    output_quiet_s: PositiveSeconds = 300
    """How long a job's output must rest after a fatal error to count as ended."""
    sacct: bool = False
    """Poll slurmdbd for endings, where there is no jobcomp file."""
    sacct_backfill_days: Annotated[float, msgspec.Meta(ge=0, le=3650)] = 1
    """How far back the first poll of slurmdbd reaches."""
    sacct_interval_s: PositiveSeconds = 30
    """How often slurmdbd is polled, or slurmctld in its place."""
    mine: bool = False
    """Follow this account's jobs alone, with squeue unless `sacct` is on. `run --mine` sets it."""

    @property
    def own_jobs_only(self) -> bool:
        return self.mine

    @property
    def output_globs(self) -> tuple[str, ...]:
        return self.output

    @property
    def polled_programs(self) -> tuple[str, ...]:
        return ("sacct",) if self.sacct else ("squeue",) if self.mine else ()


def slurm_section(config: "Config") -> SlurmConfig:
    section = config.of(Scheduler.SLURM)
    assert isinstance(section, SlurmConfig)
    return section
