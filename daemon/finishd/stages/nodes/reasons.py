"""Explain failures of unknown cause by what the site's health check found on their nodes."""

from datetime import datetime, timedelta

from finishd.config.settings import Config
from finishd.model.ending import Scheduler
from finishd.model.message import revised_message
from finishd.model.verdict import Cause, JobVerdict, RevisedVerdict
from finishd.policy.drain_reasons import revise
from finishd.schedulers import make_control
from finishd.schedulers.gateway import Gateway
from finishd.store import messages, stories
from finishd.store.database import Store
from finishd.store.query import Query

_WITHIN = timedelta(minutes=5)
"""A health check commonly runs this often, and Slurm then forgets the job."""
_MOST_FAILURES = 500


class DrainReasons:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._control = make_control(Scheduler.SLURM, config)
        self._gateway = Gateway("node_list", "drain reasons explain no failure", scheduler="slurm")

    def look(self, now: datetime) -> None:
        if unexplained := self._unexplained(now):
            revised = self._gateway.ask(lambda: self._revised(unexplained)) or ()
            messages.add(self._store, [revised_message(each, now) for each in revised])

    def _unexplained(self, now: datetime) -> list[JobVerdict]:
        query = Query(schedulers=(Scheduler.SLURM,), causes=(Cause.UNKNOWN,), since=now - _WITHIN)
        return [
            JobVerdict.of(each.ending, each.verdict)
            for each in stories.newest_first(self._store, query, _MOST_FAILURES)
            # One that is revised and still unknown is a person's retry.
            if each.verdict and each.ending.nodes and not each.revision
        ]

    def _revised(self, verdicts: list[JobVerdict]) -> list[RevisedVerdict]:
        if not self._control.available():
            return []
        ours = [each for each in verdicts if self._control.reaches(each.cluster)]
        states = self._control.nodes() if ours else {}
        return list(filter(None, (revise(each, states) for each in ours)))
