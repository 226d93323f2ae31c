"""Attempts that end on a made-up cluster, put through the tracker on a real store."""

import itertools
from datetime import timedelta

from finishd.config.settings import Config
from finishd.model.ending import Scheduler, State
from finishd.model.message import finished_message, verdict_message
from finishd.model.verdict import Cause
from finishd.stages.incidents.tracker import Tracker
from finishd.store import incidents, messages, nodes, stories
from tests.support.verdicts import NOW, ending, verdict

USERS = ["ann", "bob", "cy", "di", "ed"]
GPU = Cause.GPU_HARDWARE


class Cluster:
    def __init__(self, store, config=None, now=NOW):
        self.store, self.now = store, now
        self.config = config or Config()
        self.tracker = Tracker(store, self.config)
        self._ids = itertools.count(1)

    def end(self, on, user, cause=None, *, after_s=1, suspects=(), ran_s=0.5, **fields):
        """Returns the job's id."""
        self.now += timedelta(seconds=after_s)
        fields = {
            "scheduler": Scheduler.SLURM,
            "state": State.FAILED if cause else State.COMPLETED,
            "started_at": self.now - timedelta(seconds=ran_s),
            **fields,
        }
        said = {key: fields.pop(key) for key in ("fingerprint",) if key in fields}
        job_id = fields.pop("job_id", None) or str(next(self._ids))
        ended = ending(job_id, self.now, user=user, nodes=tuple(on.split()), **fields)
        if cause is None:
            self.tracker.remember([ended])
            return ended.job_id
        judged = verdict(cause, ended, suspect_nodes=tuple(suspects), **said)
        with self.store.transaction():
            messages.add(self.store, [finished_message(ended), verdict_message(judged, self.now)])
            self.tracker.consider([judged], self.now)
        return ended.job_id

    def work(self, names, rounds=2):
        for _, node, user in itertools.product(range(rounds), names.split(), USERS):
            self.end(node, user)

    def break_gpus(self, node, **fields):
        return [self.end(node, user, GPU, **fields) for user in USERS[:3]]

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        with self.store.transaction():
            self.tracker.tick(self.now)

    def suspects(self):
        return [each.nodes[0] for each in incidents.still_open(self.store) if not each.likeness]

    def entry(self, node):
        return nodes.history(self.store, node)[-1]

    def story(self, job_id):
        return stories.of_job(self.store, job_id)[-1]

    def events(self):
        found = messages.newest_first(self.store, "node")
        return [(each.event, each.subject) for each in found][::-1]
