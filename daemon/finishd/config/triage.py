"""The `[triage]` section."""

from pathlib import Path
from typing import Annotated

import msgspec

from finishd.config.section import PositiveCount, PositiveSeconds, Seconds, Section


class TriageConfig(Section, frozen=True, kw_only=True):
    rules_dir: str | None = None
    """A folder of the site's own rules, which add to or override the shipped ones."""
    in_daemon: bool = True
    """False leaves triage to `finishd worker`."""
    readers: Annotated[int, msgspec.Meta(ge=1, le=64)] = 3
    """The most processes in which a stage reads users' files, slow or hung ones aside."""
    read_timeout_s: PositiveSeconds = 30
    """The most time for reading one job's logs, or the new part of a user's file."""
    max_log_bytes: PositiveCount = 1024**3
    """The most that is read of one log. A longer one is read from its end."""
    completing_wait_s: Seconds = 90
    """How long to wait for the last output of a job whose processes are still being ended."""
    worker_prefetch: Annotated[int, msgspec.Meta(ge=1, le=2000)] = 1000
    """How many endings a worker holds at a time, those that await the LLM included."""

    @property
    def rules_path(self) -> Path | None:
        return Path(self.rules_dir).expanduser() if self.rules_dir else None
