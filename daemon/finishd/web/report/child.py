"""The process that makes one report. It reads an `Order`, and writes a `Made` on each line."""

import os
import re
import sqlite3
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from finishd.config.zone import find_zone
from finishd.errors import StateError
from finishd.model.decision import Decision, Outcome
from finishd.model.ending import Ending
from finishd.model.escaping import escape_text
from finishd.model.masking import mask_secrets, masked
from finishd.model.verdict import JobVerdict
from finishd.reports.failures.costs import add_up
from finishd.reports.failures.page import render_page
from finishd.reports.failures.period import Period
from finishd.reports.remarks import Remarks
from finishd.store import browsing, messages
from finishd.store.reading import ReadOnlyStore
from finishd.web.records import Report
from finishd.web.report.wire import Made, Order

_TOP = 10
_MOST_FINGERPRINTS = 100
_SHARE_OF_READING = 0.6
# Users' text is escaped, so these find only the template's own markup.
_MAIN = re.compile(r"<main>(.*)</main>", re.DOTALL)
_STYLE = re.compile(r' style="([^"]*)"')


def make(order: Order) -> Made:
    period, remarks = Period(order.since, order.until), Remarks()
    with ReadOnlyStore(Path(order.state_dir)) as store:
        _read(store, period, order.since)
    cases = period.cases(remarks)
    ready = Report(made_at=datetime.now(UTC).replace(microsecond=0), progress=1)
    if not cases:
        return Made(record=ready)
    report = add_up(cases, period)
    page = render_page(
        report,
        cases,
        remarks,
        zone=find_zone(order.timezone),
        top=_TOP,
        printable=lambda text: escape_text(mask_secrets(text)),
    )
    report = replace(report, fingerprints=report.fingerprints[:_MOST_FINGERPRINTS])
    html, css = _without_inline_styles(_MAIN.findall(page)[0])
    record = replace(ready, report=report, notes=remarks.notes)
    return Made(record=masked(record), html=html, css=css)


def _read(store: ReadOnlyStore, period: Period, since: datetime | None) -> None:
    """It skips what was stored before the period's first attempt."""
    last = messages.last_seq(store)
    first = browsing.first_seq_since(store, since.timestamp() if since else 0) or last + 1
    seq = first - 1
    while seq < last and (page := messages.after(store, seq, 5000)):
        for data in (message.data for _, message in page):
            if isinstance(data, Ending):
                period.add_ending(data)
            elif isinstance(data, JobVerdict):
                period.add_verdict(data)
            elif isinstance(data, Decision):
                period.decisions[data.attempt_id] = data
            elif isinstance(data, Outcome):
                period.outcomes.append(data)
        seq = page[-1][0]
        done = min((seq - first + 1) / (last - first + 1), 1)
        _tell(Made(record=Report(progress=round(_SHARE_OF_READING * done, 2))))
    period.add_incidents(store)


def _without_inline_styles(html: str) -> tuple[str, str]:
    """The page's policy forbids them, so the bars' sizes move into a style sheet."""
    numbers: dict[str, int] = {}
    html = _STYLE.sub(lambda it: f' data-size="{numbers.setdefault(it[1], len(numbers))}"', html)
    return html, "".join(f'[data-size="{n}"]{{{style}}}' for style, n in numbers.items())


def _tell(made: Made) -> None:
    """If the server has gone, this fails and so ends the process."""
    sys.stdout.buffer.write(msgspec.json.encode(made) + b"\n")
    sys.stdout.buffer.flush()


def main() -> None:
    os.nice(10)
    try:
        _tell(make(msgspec.json.decode(sys.stdin.buffer.read(), type=Order)))
    except (StateError, sqlite3.DatabaseError) as error:
        _tell(Made(problem=f"The store cannot be read: {error}."))


if __name__ == "__main__":
    main()
