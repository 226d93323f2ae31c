"""The `[notify]` section."""

from typing import Annotated

import msgspec

from finishd.config.section import PositiveCount, PositiveSeconds, Section


class NotifyConfig(Section, frozen=True, kw_only=True):
    urls: tuple[str, ...] = ()
    """Apprise URLs at which administrators hear of incidents, nodes and the breaker."""
    owner_url: str | None = None
    """An Apprise URL at which a job's owner hears of it. `{user}` is filled in."""
    command: tuple[str, ...] = ()
    """A program and its arguments. It gets each notice as JSON on standard input."""
    delay_s: Annotated[float, msgspec.Meta(ge=0, le=86400)] = 60
    """How long like events are gathered into one notice."""
    per_hour: PositiveCount = 10
    """After this many notices in a row, a recipient gets this many an hour, which hold the rest."""
    max_age_s: PositiveSeconds = 3600
    """Nobody is told of an older ending, such as one read from a backlog."""

    @property
    def enabled(self) -> bool:
        return bool(self.urls or self.owner_url or self.command)
