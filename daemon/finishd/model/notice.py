"""What a person is told. A site's `notify.command` gets it as JSON."""

from typing import Literal

import msgspec

from finishd.model.ending import Time
from finishd.model.verdict import Cause

ADMINS = ""
"""The recipient that is no job's owner."""

NoticeKind = Literal[
    "failure", "restart", "gave_up", "stall", "recovery", "incident", "node", "breaker", "test"
]


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """One matter: jobs that ended alike, an incident or a node."""

    kind: NoticeKind
    heading: str
    job_ids: tuple[str, ...] = ()
    """The first hundred of `count`."""
    count: int = 0
    name: str | None = None
    """That of the job from which `line` and `file` are, too. Users write these three."""
    cause: Cause | None = None
    summary: str
    line: str | None = None
    file: str | None = None
    done: str | None = None
    advice: str | None = None
    command: str | None = None
    """One that says more."""
    link: str | None = None


class Notice(msgspec.Struct, frozen=True, kw_only=True):
    notice_id: str
    """The same if it is sent again after a crash."""
    user: str | None
    """The owner for whom it is; None if it is for administrators."""
    kind: NoticeKind
    closing: bool = False
    """Whether it sums up what an earlier notice began."""
    made_at: Time
    title: str
    parts: tuple[Part, ...]
    footer: str | None = None
