"""Put one question to every scheduler whose commands are on this host, at the same time."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.finder import Finder

Said = TypeVar("Said")

_GRACE_S = 1
"""How long the others get once one has found something. A host may have a dead one's commands."""


class Replies(NamedTuple, Generic[Said]):
    said: dict[Scheduler, Said]
    problems: list[str]
    """A sentence for each that did not answer."""


def finders_here(config: Config, only: Scheduler | None) -> dict[Scheduler, Finder]:
    return {
        name: finder
        for name, plugin in SCHEDULERS.items()
        if only in (None, name) and (finder := plugin.finder(config)) and finder.available()
    }


def ask_each(
    finders: Mapping[Scheduler, Finder], question: Callable[[Finder], Said]
) -> Replies[Said]:
    arrivals: queue.SimpleQueue[tuple[Scheduler, Said | Exception]] = queue.SimpleQueue()

    def ask(name: Scheduler) -> None:
        try:
            arrivals.put((name, question(finders[name])))
        except Exception as error:  # noqa: BLE001
            arrivals.put((name, error))

    for name in finders:
        threading.Thread(target=ask, args=(name,), daemon=True).start()
    said: dict[Scheduler, Said] = {}
    problems, deadline = [], None
    for _ in finders:
        try:
            name, reply = arrivals.get(timeout=deadline and max(0, deadline - time.monotonic()))
        except queue.Empty:
            break
        if isinstance(reply, SchedulerUnavailableError):
            problems.append(f"{SCHEDULERS[name].title} does not answer: {reply}.")
        elif isinstance(reply, Exception):
            raise reply
        else:
            said[name] = reply
            deadline = deadline or (time.monotonic() + _GRACE_S if reply else None)
    return Replies({name: said[name] for name in finders if name in said}, problems)
