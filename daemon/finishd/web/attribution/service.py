"""The logs that have been posted, and their analyses. No request waits for a file for long."""

import asyncio
import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

import cachetools

from finishd.config.settings import Config
from finishd.errors import ConfigError
from finishd.files.pool import Pool, Task, Unanswered
from finishd.stages.readers import Access
from finishd.triage.rules.load import load_rules
from finishd.web.attribution.child import Finding, Look, Seen, Setup
from finishd.web.refusal import Refusal

_CHECK_S = 1
"""ft_launcher gives up on a request after 2 s."""
_START_S = 30
# The ranks' last lines reach the file some time after the launcher has seen the failure.
_QUIET_S = 5
_LONGEST_SETTLING_S = 40
_LOOK_EVERY_S = 0.5
_LONG_QUIET_S = 120
"""A file this old needs no wait, even if the file server's clock is a little off."""
_MOST_KNOWN = 20_000
_MOST_UNDER_WAY = 1000
_MOST_CHECKS = 1000
_ERRORS = {
    "outside_root": (403, "The log does not lie under the service's root, or has a second name."),
    "not_readable": (403, "The log cannot be read."),
    "not_regular": (400, "The log is not a regular file."),
    "not_found": (404, "The log does not exist."),
}


@dataclass
class Posted:
    cycle: int | None
    task: asyncio.Task[None] | None = None
    seen: Seen | None = None

    @property
    def status(self) -> str:
        return "completed" if self.seen else "in_flight" if self.task else "pending"


class Attribution:
    """It lives on the event loop. Raises ConfigError for a bad root or bad rules."""

    def __init__(self, root: Path, config: Config) -> None:
        if not os.path.isdir(root):  # noqa: PTH112
            raise ConfigError(f"--attribution-root: {root} is no folder that this account can see")
        self.root = root.resolve()
        self._setup = Setup(
            root=str(self.root),
            own_files=Access.of(config).own_files,
            rules=load_rules(config.triage.rules_path),
            max_log_bytes=config.triage.max_log_bytes,
        )
        self._limits = config.triage
        self._known = cachetools.LRUCache[str, Posted](_MOST_KNOWN)
        self._under_way: dict[str, Posted] = {}
        self._checks: dict[str, asyncio.Future[Seen | Unanswered]] = {}

    async def start(self) -> None:
        """Returns once a reader has compiled the rules."""
        module = "finishd.web.attribution.child"
        self._pool = Pool(module, Seen, self._setup, self._limits, kept_ready=1)
        await self._check(str(self.root), _START_S)

    async def close(self) -> None:
        for task in (tasks := [each.task for each in self._under_way.values() if each.task]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._pool.close()

    async def is_well(self) -> bool:
        return await self._check(str(self.root)) is not None

    async def post(self, path: str, cycle: int | None, *, terminal: bool) -> None:
        """If the check takes too long the log is accepted. It is checked again when it is read."""
        now = await self._check(path)
        _refuse_if_bad(now)
        posted = self._find(path)
        # A job that is requeued writes to the same names again.
        if posted is None or (posted.seen and not (now and _is_same(now, posted.seen))):
            posted = self._known[path] = Posted(cycle)
        if terminal:
            self._begin(path, posted)

    async def get(self, path: str, wait_s: float) -> Posted:
        """One that waits also starts the analysis, since NVRx 0.6 never posts `terminal`."""
        if (posted := self._find(path)) is None:
            _refuse_if_bad(await self._check(path))
            raise Refusal(404, "This log has not been posted. POST it to /logs first.")
        if wait_s:
            self._begin(path, posted)
            if posted.task:
                await asyncio.wait([posted.task], timeout=wait_s)
        return posted

    def _find(self, path: str) -> Posted | None:
        return self._under_way.get(path) or self._known.get(path)

    def _begin(self, path: str, posted: Posted) -> None:
        if posted.status != "pending":
            return
        if len(self._under_way) >= _MOST_UNDER_WAY:
            raise Refusal(503, "Too many logs are being analysed. Try again.", "job_limit_reached")
        self._under_way[path] = posted
        posted.task = asyncio.create_task(self._analyze(path, posted))

    async def _analyze(self, path: str, posted: Posted) -> None:
        """It always completes: ft_launcher would wait for this verdict for ever."""
        seen = Seen(finding=Finding(summary="The analysis was cut short."))
        try:
            await self._settled(path)
            answer = await self._ask(Look(path, analyze=True))
            if isinstance(answer, Unanswered):
                seen = Seen(finding=Finding(summary=f"The log was not read: {answer.reason}."))
            elif answer.error_code:
                seen = Seen(finding=Finding(summary=_ERRORS[answer.error_code][1]))
            else:
                seen = answer
        finally:
            posted.seen, posted.task = seen, None
            self._known[path] = self._under_way.pop(path)

    async def _settled(self, path: str) -> None:
        began = changed = time.monotonic()
        last = await self._check(path)
        if last and last.stamp and time.time() - last.stamp[2] / 1e9 > _LONG_QUIET_S:
            return
        while time.monotonic() < min(changed + _QUIET_S, began + _LONGEST_SETTLING_S):
            await asyncio.sleep(_LOOK_EVERY_S)
            if (now := await self._check(path)) and now != last:
                last, changed = now, time.monotonic()

    async def _check(self, path: str, within_s: float = _CHECK_S) -> Seen | None:
        """None if no answer comes in time. A path that hangs is asked about only once at a time."""
        if (answer := self._checks.get(path)) is None:
            if len(self._checks) >= _MOST_CHECKS:
                return None
            answer = self._checks[path] = self._ask(Look(path))
            answer.add_done_callback(lambda _: self._checks.pop(path))
        await asyncio.wait([answer], timeout=within_s)
        return seen if answer.done() and isinstance(seen := answer.result(), Seen) else None

    def _ask(self, look: Look) -> asyncio.Future[Seen | Unanswered]:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Seen | Unanswered] = loop.create_future()

        def settle(seen: Seen | Unanswered) -> None:
            if not answer.cancelled():
                answer.set_result(seen)

        def done(seen: Seen | Unanswered) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(settle, seen)

        # The user whom a request names is not to be believed, so folders take turns instead.
        folder = os.path.dirname(look.path)  # noqa: PTH120
        self._pool.submit([Task(folder, look.analyze, [look.path], look, done)])
        return answer


def _refuse_if_bad(seen: Seen | None) -> None:
    """The file need not exist yet."""
    if seen and seen.error_code and seen.error_code != "not_found":
        raise Refusal(*_ERRORS[seen.error_code], seen.error_code)


def _is_same(now: Seen, then: Seen) -> bool:
    return now.stamp is not None and now.stamp == then.stamp
