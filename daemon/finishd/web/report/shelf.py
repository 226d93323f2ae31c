"""The reports that are ready, and those under way. One is made at a time."""

import asyncio
import contextlib
import sys
import time
from dataclasses import dataclass, field

import cachetools
import msgspec
import structlog

from finishd.config.settings import Config
from finishd.web.identity import Viewer
from finishd.web.params import ReportParams, period
from finishd.web.refusal import Refusal
from finishd.web.report.wire import Made, Order
from finishd.web.visible import need_admin

log = structlog.get_logger()

_MOST_UNDER_WAY = 4
_MOST_KEPT = 16
_LONGEST_LINE = 2**28
_FRESH_S = 30
_RETRY_S = 5
_REST = 10
"""A report is not made again for this many times as long as it took."""
_STALE_S = 3600
_CRASHED = (
    "The report could not be made, perhaps for lack of memory. Choose a shorter period, or see "
    "the server's log."
)


@dataclass
class _Slot:
    made: Made = field(default_factory=Made)
    fresh_until: float = 0


class Shelf:
    """It lives on the event loop."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._slots = cachetools.LRUCache[ReportParams, _Slot](_MOST_KEPT)
        self._under_way: dict[ReportParams, asyncio.Task[None]] = {}
        self._turn = asyncio.Lock()

    def take(self, viewer: Viewer, asked: ReportParams) -> Made:
        """At once: the last report of this period while a newer one is made, or else progress."""
        need_admin(viewer)
        since, until = period(asked.since, asked.until, self._config.zone)
        slot, now = self._slots.setdefault(asked, _Slot()), time.monotonic()
        if now >= slot.fresh_until and asked not in self._under_way:
            if slot.made.problem or now >= slot.fresh_until + _STALE_S:
                slot.made = Made()
            if len(self._under_way) < _MOST_UNDER_WAY:
                folder, zone = str(self._config.state_path), self._config.timezone
                order = Order(state_dir=folder, timezone=zone, since=since, until=until)
                task = self._under_way[asked] = asyncio.create_task(self._make(order, slot))
                task.add_done_callback(lambda _: self._under_way.pop(asked))
        if slot.made.problem:
            raise Refusal(503, slot.made.problem)
        return slot.made

    async def close(self) -> None:
        for task in (tasks := list(self._under_way.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _make(self, order: Order, slot: _Slot) -> None:
        async with self._turn:
            began = time.monotonic()
            try:
                made = await _in_a_process(order, slot)
            except (OSError, ValueError):
                log.exception("report_failed")
                made = None
            slot.made, now = made or Made(problem=_CRASHED), time.monotonic()
            rest_s = max(_FRESH_S, _REST * (now - began))
            slot.fresh_until = now + (_RETRY_S if slot.made.problem else rest_s)


async def _in_a_process(order: Order, slot: _Slot) -> Made | None:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "finishd.web.report.child"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=_LONGEST_LINE,
        process_group=0,
    )
    assert child.stdin
    assert child.stdout
    try:
        child.stdin.write(msgspec.json.encode(order))
        child.stdin.close()
        async for line in child.stdout:
            made = msgspec.json.decode(line, type=Made)
            if made.record.made_at or made.problem:
                return made
            if not slot.made.record.made_at:
                slot.made = made
        log.error("report_failed", status=await child.wait())
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()
