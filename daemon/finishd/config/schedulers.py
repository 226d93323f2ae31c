"""What the section of every scheduler has."""

from typing import Annotated

import msgspec

from finishd.config.section import PositiveSeconds, Section


class SchedulerConfig(Section, frozen=True, kw_only=True):
    logs: tuple[str, ...] = ()
    """Paths or globs of the scheduler's logs."""
    cluster: Annotated[str, msgspec.Meta(min_length=1, max_length=64)] | None = None
    """The cluster's name where records give none. It is part of every id."""
    bin_dir: str | None = None
    """Where the scheduler's commands are, if not on PATH."""
    command_timeout_s: PositiveSeconds = 30
    """How long a scheduler command may take."""
    commands_per_s: Annotated[float, msgspec.Meta(ge=1)] = 10
    """The most commands a second from each stage. It must be at least 1, so that a job is
    restarted right after it is checked."""

    @property
    def output_globs(self) -> tuple[str, ...]:
        """The files of jobs' own output that are followed."""
        return ()

    @property
    def polled_programs(self) -> tuple[str, ...]:
        """The commands that are asked for endings."""
        return ()

    @property
    def own_jobs_only(self) -> bool:
        """Whether no jobs but those of finishd's own account are followed and watched."""
        return False

    @property
    def has_source(self) -> bool:
        return bool(self.logs or self.output_globs or self.polled_programs)
