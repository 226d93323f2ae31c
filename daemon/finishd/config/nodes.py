"""The `[nodes]` section."""

from typing import Annotated

import msgspec

from finishd.config.restart import Mode
from finishd.config.section import Section


class NodesConfig(Section, frozen=True, kw_only=True):
    drain: Mode = Mode.DRY_RUN
    """`off` only names bad nodes, `dry-run` also says which it would drain, and `enforce` does."""
    drain_command: tuple[str, ...] = ()
    """A program and its arguments that drain a node, in place of `scontrol`. The node and the
    reason are added as two more arguments."""
    max_drained_percent: Annotated[float, msgspec.Meta(ge=0, le=100)] = 10
    """How much of each partition finishd may have drained at a time. One node is always allowed."""
    syslog: tuple[str, ...] = ()
    """Paths or globs of the nodes' kernel logs, where the site collects them."""
    trust_syslog: bool = False
    """Whether no user can get a line into those files, so that a line alone may drain a node."""
