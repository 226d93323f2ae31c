"""The `[watch]` section."""

from typing import Annotated

import msgspec

from finishd.config.section import PositiveSeconds, Section
from finishd.model.job_words import Word, parse_stall


class WatchConfig(Section, frozen=True, kw_only=True):
    enabled: bool = False
    """Watch the output of running jobs, and report those that stall."""
    interval_s: Annotated[float, msgspec.Meta(ge=0.1, le=3600)] = 30
    """How often the running jobs are listed. Their output is read as often, or half as often."""
    min_silence_s: PositiveSeconds = 120
    """The shortest silence that is a stall."""
    stall: str | None = None
    """`auto`, or a time such as `30m`: lets finishd stop jobs that have no `finishd:stall=`."""

    def __post_init__(self) -> None:
        if self.stall is not None and parse_stall(self.stall) in (None, Word.OFF):
            raise ValueError('stall is "auto" or a time such as "30m"; leave it out to stop no job')
