"""The stages that tell people, which the daemon and the restarter both have."""

from functools import partial

from finishd.config.settings import Config
from finishd.service.switch import Switch
from finishd.stages.stage import Stage
from finishd.store import work
from finishd.store.database import Queue, Store


def telling_stages(store: Store, config: Config, *, once: bool = False) -> list[Stage]:
    """Each runs while it is subscribed, or has work left."""

    def runs(queue: Queue, _: Config) -> bool:
        return queue in store.queues or work.any_left(store, queue)

    return [
        Switch("job-notes", config, partial(runs, Queue.JOB_NOTES), partial(_job_notes, store)),
        Switch("notify", config, partial(runs, Queue.NOTIFY), partial(_notify, store, once)),
    ]


def check_notify(config: Config) -> None:
    if config.notify.enabled:
        from finishd.stages.notify.channels import make_channels

        make_channels(config.notify)


def _job_notes(store: Store, config: Config) -> Stage:
    from finishd.stages.job_notes import JobNoteStage

    return JobNoteStage(store, config)


def _notify(store: Store, once: bool, config: Config) -> Stage:
    from finishd.stages.notify.stage import NotifyStage

    return NotifyStage(store, config, once=once)
