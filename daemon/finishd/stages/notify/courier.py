"""Deliver the outbox. Each channel has a thread, so one that is dead holds up no other."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field

import structlog

from finishd.backoff import Backoff
from finishd.stages.notify.channels import Channel, NotDeliveredError
from finishd.store import outbox
from finishd.store.database import Store
from finishd.store.outbox import Letter

log = structlog.get_logger()

_A_NOTICE = Backoff(first_s=1, longest_s=900)
_A_CHANNEL = Backoff(first_s=0.2, longest_s=30)
_BOUNCES_AFTER_S = 86400
_LAST_WAIT_S = 5


@dataclass
class _Try:
    letter: Letter
    thread: threading.Thread | None = None
    error: str | None = None
    over: bool = False


@dataclass
class _Line:
    """How one channel is doing."""

    under_way: _Try | None = None
    failures: int = 0
    rests_until: float = 0
    error: str | None = None
    refused: set[int] = field(default_factory=set)
    """The letters that have failed since it last delivered one."""
    suspects: set[int] = field(default_factory=set)
    """Those that failed before it delivered another, so that their own address may be at fault."""


class Courier:
    """A notice leaves the store only after it was delivered, so a crash may send it twice."""

    def __init__(self, store: Store, wake: threading.Event) -> None:
        self._store, self._wake = store, wake
        self._channels: dict[str, Channel] = {}
        self._lines: dict[str, _Line] = {}
        self.counts = Counter(notices_sent=0, notice_failures=0)
        self.problem: str | None = None
        self.warning: str | None = None

    def use(self, channels: dict[str, Channel]) -> None:
        """After a start or a reload, which may have mended what was wrong."""
        self._channels = channels
        self._hurry = True
        for name in channels:
            self._lines.setdefault(name, _Line()).rests_until = 0

    def idle(self) -> bool:
        """A channel that fails keeps its notices, and need not keep `--once` waiting."""
        return not any(
            line.under_way or (not line.failures and self._next(name))
            for name, line in list(self._lines.items())
            if name in self._channels
        )

    def step(self) -> None:
        for name, line in self._lines.items():
            self._record(name, line)
            if name not in self._channels:
                continue
            if self._hurry:
                outbox.hurry(self._store, name)
            rested = time.monotonic() >= line.rests_until
            if not line.under_way and rested and (letter := self._next(name)):
                line.under_way = attempt = _Try(letter)
                attempt.thread = threading.Thread(
                    target=self._send, args=(self._channels[name], attempt), name=name, daemon=True
                )
                attempt.thread.start()
        self._hurry = False
        self._take_stock()

    def close(self) -> None:
        deadline = time.monotonic() + _LAST_WAIT_S
        for name, line in self._lines.items():
            if line.under_way and line.under_way.thread:
                line.under_way.thread.join(max(0, deadline - time.monotonic()))
            self._record(name, line)

    def _next(self, name: str) -> Letter | None:
        return outbox.next_for(self._store, name, time.time(), _A_NOTICE.longest_s)

    def _send(self, channel: Channel, attempt: _Try) -> None:
        try:
            channel.send(attempt.letter.notice)
        except NotDeliveredError as error:
            attempt.error = str(error)
        except Exception as error:  # noqa: BLE001
            attempt.error = f"it raised {type(error).__name__}"  # Its text may quote a URL.
        attempt.over = True
        self._wake.set()

    def _record(self, name: str, line: _Line) -> None:
        if not (attempt := line.under_way) or not attempt.over:
            return
        letter, error = attempt.letter, attempt.error
        about = {"channel": name, "user": letter.notice.user, "notice": letter.notice.notice_id}
        if error is None:
            outbox.remove(self._store, letter)
            if line.failures:
                outbox.hurry(self._store, name)
            line.suspects = (line.suspects | line.refused) - {letter.seq}
            line.failures, line.error, line.refused = 0, None, set()
            self.counts["notices_sent"] += 1
            log.info("notice_sent", **about, kind=letter.notice.kind)
        elif letter.seq in line.suspects and time.time() - letter.made_at > _BOUNCES_AFTER_S:
            outbox.remove(self._store, letter)
            line.suspects.discard(letter.seq)
            log.error("notice_given_up", **about, problem=error)
        else:
            due_at = time.time() + _A_NOTICE.pause_s(letter.tries + 1)
            if letter.seq not in line.suspects:
                # While the whole channel is down, it is tried more often than any one notice.
                due_at = min(due_at, time.time() + _A_CHANNEL.longest_s)
            outbox.put_off(self._store, letter, due_at, error)
            self.counts["notice_failures"] += 1
            if not letter.tries:
                log.warning("notice_failed", **about, problem=error, effect="it is tried again")
            if letter.seq not in line.suspects:
                line.refused.add(letter.seq)
                line.failures, line.error = line.failures + 1, error
                line.rests_until = time.monotonic() + _A_CHANNEL.pause_s(line.failures)
        line.under_way = None

    def _take_stock(self) -> None:
        problems, warnings = [], []
        for pile in outbox.piles(self._store):
            line = self._lines.get(pile.channel) if pile.channel in self._channels else None
            waiting = f"{pile.notices:,} waiting"
            if line is None:
                warnings.append(f"{pile.channel} is no longer set, and has notices ({waiting})")
            elif line.error:
                problems.append(f"{pile.channel} takes no notices ({waiting}): {line.error}")
            elif pile.error:
                warnings.append(f"{pile.channel} refuses some notices ({waiting}): {pile.error}")
        advice = "; they are kept, and `finishd test-notice` tries it now"
        self.problem = "; ".join(problems) + advice if problems else None
        self.warning = "; ".join(warnings) or None
