"""`finishd run`: build the stages that the settings ask for, and run them."""

import os
from collections.abc import Callable
from functools import partial

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import ConfigError, InputError, either
from finishd.follow.pattern import Pattern
from finishd.model.ending import Scheduler
from finishd.model.restarts import Step
from finishd.schedulers import path_flags
from finishd.schedulers.slurm.settings import slurm_section
from finishd.service.people import check_notify, telling_stages
from finishd.service.process import Settings, own_store
from finishd.service.supervisor import supervise
from finishd.service.switch import Switch
from finishd.stages import subscriptions
from finishd.stages.housekeeping import Housekeeping
from finishd.stages.ingest.records import LogSource
from finishd.stages.publish import Show, make_publishers
from finishd.stages.stage import Stage
from finishd.store import plans, work
from finishd.store.database import Queue, Store, Subscription


def run_daemon(load_config: Callable[[], Config], show: Show, *, once: bool) -> None:
    """`load_config` is called again on SIGHUP. Without a broker, messages go to `show`."""
    settings = Settings(load_config, _check, check_rules_and_model)
    config = settings.at_start
    with own_store(config, _subscriptions(config)) as store:

        def reload_config() -> Config:
            fresh = settings.reload()
            store.subscriptions = _subscriptions(fresh)
            return fresh

        sources = [LogSource(store, config, scheduler) for scheduler in Scheduler]
        output = partial(_output, store, sources)
        stages: list[Stage] = [
            *sources,
            Switch("sacct", config, lambda c: slurm_section(c).sacct, partial(_sacct, store)),
            Switch("own-queue", config, _polls_queue, partial(_own_queue, store)),
            Switch("own-logs", config, _asks_for_logs, partial(_own_logs, store)),
            Switch("output", config, lambda c: bool(slurm_section(c).output), output),
            Switch("kernel-logs", config, _reads_kernel_logs, partial(_kernel_logs, store)),
            Switch("watch", config, lambda c: c.watch.enabled, partial(_watch, store)),
            Switch("triage", config, partial(_runs, store, Queue.TRIAGE), partial(_triage, store)),
            Switch(
                "incidents",
                config,
                partial(_runs, store, Queue.INCIDENTS),
                partial(_incidents, store),
            ),
            Switch(
                "restart", config, partial(_runs, store, Queue.RESTART), partial(_restart, store)
            ),
            Switch("nodes", config, lambda c: c.triage.in_daemon, partial(_nodes, store)),
            *telling_stages(store, config, once=once),
            *make_publishers(store, config, show),
            Housekeeping(store, config),
        ]
        supervise(stages, config, reload_config, once=once)
    states = (state for source in sources for state in source.health().sources)
    problems = [state.problem for state in states if state.problem and not state.partial]
    if once and problems:
        raise InputError("; ".join(problems) + "; check the path and its permissions")


def _check(config: Config) -> None:
    check_sources(config)
    check_notify(config)


def check_sources(config: Config) -> None:
    """Refuse settings under which the daemon would run and never report anything."""
    if not any(config.of(scheduler).has_source for scheduler in Scheduler):
        raise ConfigError(
            f"nothing to follow: name a log with {either(path_flags())}, "
            "follow your own jobs with --mine, or let `finishd init` write a config"
        )
    for scheduler, key in path_flags().values():
        for text in getattr(config.of(scheduler), key):
            if os.path.isdir(Pattern(text).path):  # noqa: PTH112
                raise ConfigError(
                    f"{scheduler}.{key}: {text} is a folder; name the log in it, or use a "
                    f"quoted glob such as '{text.rstrip('/')}/*.log'"
                )
    if not config.triage.in_daemon and not config.amqp.enabled:
        raise ConfigError("triage.in_daemon = false leaves triage to workers, so set amqp.url")


def check_rules_and_model(config: Config) -> None:
    if config.triage.in_daemon or slurm_section(config).output or config.watch.enabled:
        from finishd.stages.triage.pipeline import check_triage

        check_triage(config)


def _subscriptions(config: Config) -> tuple[Subscription, ...]:
    published = subscriptions.PUBLISH, subscriptions.ALERTS, *subscriptions.for_people(config)
    if not config.triage.in_daemon:
        return published
    restart = () if config.restart.mode is Mode.OFF else (subscriptions.RESTART,)
    return *published, subscriptions.TRIAGE, subscriptions.INCIDENTS, *restart


def _runs(store: Store, queue: Queue, _: Config) -> bool:
    """A stage that is turned off gets no new work, and still sees to what it was given."""
    has_plans = queue is Queue.RESTART and any(plans.count(store, step) for step in Step)
    return queue in store.queues or has_plans or work.any_left(store, queue)


def _reads_kernel_logs(config: Config) -> bool:
    return bool(config.nodes.syslog) and config.triage.in_daemon


def _polls_queue(config: Config) -> bool:
    return slurm_section(config).mine and not slurm_section(config).sacct


def _asks_for_logs(config: Config) -> bool:
    return config.of(Scheduler.CONDOR).own_jobs_only


# A stage that is turned off is not even imported.
def _output(store: Store, records: list[LogSource], config: Config) -> Stage:
    from finishd.stages.ingest.output.stage import OutputSource

    return OutputSource(store, config, lambda: all(each.idle() for each in records))


def _sacct(store: Store, config: Config) -> Stage:
    from finishd.stages.ingest.sacct import SacctSource

    return SacctSource(store, config)


def _kernel_logs(store: Store, config: Config) -> Stage:
    from finishd.stages.ingest.kernel_logs import KernelLogSource

    return KernelLogSource(store, config)


def _own_queue(store: Store, config: Config) -> Stage:
    from finishd.stages.ingest.own_queue import OwnQueueSource

    return OwnQueueSource(store, config)


def _own_logs(store: Store, config: Config) -> Stage:
    from finishd.stages.ingest.own_logs import OwnLogsSource

    return OwnLogsSource(store, config)


def _watch(store: Store, config: Config) -> Stage:
    from finishd.stages.watch.stage import WatchStage

    return WatchStage(store, config)


def _triage(store: Store, config: Config) -> Stage:
    from finishd.stages.triage.stage import TriageStage

    return TriageStage(store, config)


def _incidents(store: Store, config: Config) -> Stage:
    from finishd.stages.incidents.stage import IncidentStage

    return IncidentStage(store, config)


def _nodes(store: Store, config: Config) -> Stage:
    from finishd.stages.nodes.stage import NodeStage

    return NodeStage(store, config)


def _restart(store: Store, config: Config) -> Stage:
    from finishd.stages.restart.stage import RestartStage

    return RestartStage(store, config)
