"""What the notices for owners and for administrators share."""

import re
import secrets
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

from finishd.config.settings import Config
from finishd.model.ending import DEFAULT_CLUSTER, Scheduler
from finishd.model.groups import id_ranges
from finishd.model.masking import masked
from finishd.model.notice import Notice, Part
from finishd.model.words import counted

MOST_PARTS = 6
_MOST_IDS_LEFT_OUT = 40
_PLAIN_NAME = re.compile(r"\w[\w .,+=-]{0,39}")


def make_notice(
    user: str | None,
    title: str,
    parts: Sequence[Part],
    *,
    clusters: Iterable[str] = (),
    closing: bool = False,
    footer: str | None = None,
) -> Notice:
    """The first part sets its kind."""
    names = sorted(set(clusters) - {DEFAULT_CLUSTER})
    if left_out := parts[MOST_PARTS:]:
        footer = f"{_left_out(left_out)} {footer or ''}".strip()
    notice = Notice(
        notice_id=secrets.token_hex(12),
        user=user,
        kind=parts[0].kind,
        closing=closing,
        made_at=datetime.now(UTC).replace(microsecond=0),
        title=f"[{names[0] if len(names) == 1 else 'finishd'}] {title}",
        parts=tuple(parts[:MOST_PARTS]),
        footer=footer,
    )
    return masked(notice)


def _left_out(parts: Sequence[Part]) -> str:
    said = f"Left out: {counted(len(parts), 'other matter')}"
    job_ids = [job_id for part in parts for job_id in part.job_ids]
    return f"{said}, of {id_ranges(job_ids, _MOST_IDS_LEFT_OUT)}." if job_ids else f"{said}."


def in_a_title(name: str | None) -> str:
    """No title can quote, so a name stands there only if nothing could take it for markup."""
    return f" ({name})" if name and _PLAIN_NAME.fullmatch(name) else ""


def has_several_schedulers(config: Config) -> bool:
    """Each counts its jobs from 1, and has its own outages."""
    return sum(config.of(each).has_source for each in Scheduler) > 1


def link(config: Config, page: str, subject: str) -> str | None:
    return config.web.url and f"{config.web.url}/{page}/{quote(subject, safe='')}"


def clock(moment: datetime, config: Config) -> str:
    local = moment.astimezone(config.zone)
    return f"{local:%H:%M %Z} on {local.day} {local:%b}"
