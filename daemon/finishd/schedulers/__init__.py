"""One folder a scheduler: read its records, look a job up, restart it.

A member of `Scheduler` registers the folder of its name, whose `plugin.py` has a `PLUGIN`.
"""

from datetime import tzinfo
from importlib import import_module
from typing import TYPE_CHECKING

from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler
from finishd.model.fact import READ_THE_LOG, Fact
from finishd.model.live import LiveJob
from finishd.model.verdict import Cause
from finishd.schedulers.base import Control, Plugin, Reader

if TYPE_CHECKING:
    from finishd.config.settings import Config

SCHEDULERS: dict[Scheduler, Plugin] = {
    name: import_module(f"{__name__}.{name}.plugin").PLUGIN for name in Scheduler
}


def detect_scheduler(head: bytes) -> Scheduler | None:
    """Go by the earliest record in `head`, since a job's name may imitate any other."""
    starts = ((plugin.find_first_record(head), name) for name, plugin in SCHEDULERS.items())
    found = [(at, name) for at, name in starts if at is not None]
    return min(found)[1] if found else None


def make_reader(
    scheduler: Scheduler, *, cluster: str | None, zone: tzinfo, legacy: bool = False
) -> Reader:
    return SCHEDULERS[scheduler].reader(cluster or DEFAULT_CLUSTER, zone, legacy=legacy)


def make_control(scheduler: Scheduler, config: "Config") -> Control:
    return SCHEDULERS[scheduler].control(config)


def fact_of(ending: Ending, live: LiveJob | None = None) -> Fact:
    """What the record says. `live` is the job as the scheduler has it now, if that is known."""
    if not ending.from_output:
        return SCHEDULERS[ending.scheduler].fact(ending, live)
    return Fact(Cause.UNKNOWN, "The job's output shows that it ended.", READ_THE_LOG, firm=False)


def path_flags() -> dict[str, tuple[Scheduler, str]]:
    """The flags of `run` that name files, each with its section and key. Logs come first."""
    logs = {f"--{name}": (name, "logs") for name in SCHEDULERS}
    keys = ((name, key) for name, plugin in SCHEDULERS.items() for key in plugin.flags)
    others = {
        f"--{name}-{key.replace('_', '-')}": (name, key) for name, key in keys if key != "logs"
    }
    return logs | others
