"""The report as one HTML page, without scripts or anything to fetch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from importlib import resources

import jinja2

from finishd.model.verdict import Cause
from finishd.model.words import counted
from finishd.reports.failures import compare, wording
from finishd.reports.failures.costs import Failures
from finishd.reports.failures.period import Case, Origin, origin_of
from finishd.reports.remarks import Remarks

_ORIGIN_NAMES = {
    Origin.CLUSTER: "Faults of the cluster",
    Origin.JOB: "Faults of the job",
    Origin.STOPPED: "Cancelled, preempted or out of time",
    Origin.UNKNOWN: "Cause unknown",
}
_CAUSE_NAMES = {
    Cause.GPU_HARDWARE: "GPU hardware",
    Cause.GPU_OOM: "Out of GPU memory",
    Cause.HOST_OOM: "Out of host memory",
    Cause.NUMERICAL: "NaN or divergence",
    Cause.SERVICE: "Outside service",
}
_SLOTS = {"hour": 1, "day": 24, "week": 7 * 24, "four weeks": 28 * 24, "year": 365 * 24}
_MOST_BARS = 100
_MOST_LABELS = 8


@dataclass(frozen=True)
class _Bar:
    label: str
    parts: dict[Origin, float] = field(default_factory=lambda: dict.fromkeys(Origin, 0.0))


@dataclass(frozen=True, kw_only=True)
class _Chart:
    slot: str
    bars: list[_Bar]
    ticks: list[float]
    label_every: int


def render_page(
    failures: Failures,
    cases: Sequence[Case],
    remarks: Remarks,
    *,
    zone: tzinfo,
    top: int,
    printable: Callable[[str], str],
) -> str:
    """`printable` spells out the control characters in every value, which is then escaped."""
    folder = resources.files(__package__)
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Markup, which macros return, is a str too and must stay as it is.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "amount": wording.amount,
        "counted": counted,
        "origin": lambda cause: origin_of(Cause(cause)),
        "cause": lambda cause: _CAUSE_NAMES.get(cause) or cause.replace("_", " ").capitalize(),
        "moment": lambda at: wording.moment(at, zone),
        "day": lambda moment: wording.day(moment, zone),
    }
    return environment.get_template("page.html").render(
        report=failures,
        chart=_chart(failures, cases, zone),
        remarks=remarks,
        wording=wording,
        compare=compare,
        zone=zone,
        period=wording.period(failures, zone),
        origins=_ORIGIN_NAMES,
        top=top or None,
        made_at=datetime.now(UTC),
    )


def _chart(failures: Failures, cases: Sequence[Case], zone: tzinfo) -> _Chart | None:
    """The lost hours by the time at which their attempts ended."""
    if not failures.weight(failures.lost):
        return None
    first, last = (case.ended_at.astimezone(zone) for case in (cases[0], cases[-1]))
    hours = (last - first) / timedelta(hours=1)
    slot = next((name for name, size in _SLOTS.items() if hours / size < _MOST_BARS), "year")
    step = timedelta(hours=_SLOTS[slot])
    start = first.replace(
        hour=first.hour if slot == "hour" else 0, minute=0, second=0, microsecond=0
    )
    form = "%b, %H:%M" if slot == "hour" else "%b" if slot == "day" else "%b %Y"
    starts = (start + index * step for index in range((last - start) // step + 1))
    bars = [_Bar(f"{each.day} {each:{form}}") for each in starts]
    for case in cases:
        if case.cause:
            # Times of one zone subtract by the clock, so days stay whole when it changes.
            index = min(max((case.ended_at.astimezone(zone) - start) // step, 0), len(bars) - 1)
            bars[index].parts[origin_of(case.cause)] += failures.weight(case)
    highest = max(sum(bar.parts.values()) for bar in bars)
    power = 10.0 ** math.floor(math.log10(highest / 5))
    tick = next(each * power for each in (1, 2, 5, 10) if 5 * each * power >= highest)
    return _Chart(
        slot=slot,
        bars=bars,
        ticks=[index * tick for index in range(math.ceil(highest / tick) + 1)],
        label_every=math.ceil(len(bars) / _MOST_LABELS),
    )
