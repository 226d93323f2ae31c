"""What the server and the process that makes a report say to each other."""

from datetime import datetime

import msgspec

from finishd.web.records import Report


class Order(msgspec.Struct, frozen=True, kw_only=True):
    state_dir: str
    timezone: str | None
    since: datetime | None
    until: datetime | None


class Made(msgspec.Struct, frozen=True, kw_only=True):
    """`html` is the body of the report's own page, and `css` sizes its bars."""

    record: Report = Report()
    html: str = ""
    css: str = ""
    problem: str | None = None
