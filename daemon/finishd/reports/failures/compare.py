"""A period beside the one before it."""

from datetime import tzinfo
from typing import NamedTuple

from finishd.model.words import counted
from finishd.reports.failures import wording
from finishd.reports.failures.costs import Failures, Hours, Loss, Previous
from finishd.reports.remarks import percent

_NOTHING = Hours(attempts=0, cpu_hours=0, gpu_hours=0)


class Change(NamedTuple):
    """The hours are in the report's measure."""

    name: str | None
    attempts: int
    attempts_before: int
    hours: float | None
    hours_before: float | None

    @property
    def difference(self) -> float | None:
        if self.hours is None or self.hours_before is None:
            return None
        return self.hours - self.hours_before


def changes(report: Failures, now: list[Loss], before: list[Loss]) -> list[Change]:
    """The largest first, up or down."""
    new, old = ({each.name: each.lost for each in losses} for losses in (now, before))
    found = []
    for name in new | old:
        a, b = new.get(name, _NOTHING), old.get(name, _NOTHING)
        found.append(Change(name, a.attempts, b.attempts, report.measured(a), report.measured(b)))
    found.sort(key=lambda it: (-abs(it.difference or 0), -abs(it.attempts - it.attempts_before)))
    return found


def in_words(report: Failures, before: Previous, zone: tzinfo) -> str:
    span = f"From {wording.moment(before.since, zone)} to {wording.moment(before.until, zone)}"
    if before.first_at is None:
        return f"{span}, no ending is recorded, so there is nothing to compare with."
    text = (
        f"{span}, {before.lost.attempts:,} of {counted(before.used.attempts, 'attempt')} did not "
        f"complete: {percent(before.lost.attempts, before.used.attempts)}, against "
        f"{percent(report.lost.attempts, report.used.attempts)} now."
    )
    if (then := report.measured(before.lost)) is not None:
        now = wording.amount(report.measured(report.lost))
        text += f" They took {wording.amount(then)} {wording.unit(report)}, against {now} now."
    if before.first_at - before.since > (before.until - before.since) / 4:
        text += (
            f" The records of that period begin only at {wording.moment(before.first_at, zone)}."
        )
    return text
