"""Whether running jobs can be listed, and whether a consent to stop them has any effect."""

from collections.abc import Iterator

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.finding import Finding, ok, warning
from finishd.model.verdict import Cause
from finishd.schedulers import SCHEDULERS


def check_watch(config: Config) -> Iterator[Finding]:
    watch = config.watch
    if not watch.enabled:
        if watch.stall:
            yield warning("watch", "watch.stall has no effect", "set watch.enabled = true")
        return
    for name, plugin in SCHEDULERS.items():
        if not (config.of(name).has_source and (lister := plugin.lister(config))):
            continue
        try:
            jobs = lister.running()
        except SchedulerUnavailableError as problem:
            summary = f"{plugin.title}'s running jobs cannot be listed: {problem}"
            yield warning("watch", summary, "mend that, or set watch.enabled = false")
        else:
            yield ok("watch", f"{plugin.title}'s running jobs can be listed, now {len(jobs):,}")
    if not config.triage.in_daemon:
        summary = "stalled jobs are only reported, since this daemon restarts no job"
        yield warning("watch", summary, "to have them stopped, set triage.in_daemon = true")
    elif watch.stall and config.restart.mode_for(Cause.HANG) is not Mode.ENFORCE:
        yield ok("watch", "stalled jobs are only reported, until restart.mode is enforce")
