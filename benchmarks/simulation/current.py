"""Today's tracker, restart stage and drainer, on the simulation's clock and its scheduler."""

import sys
import time
from collections.abc import Collection, Sequence
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

from benchmarks.simulation import records
from benchmarks.simulation.cluster import Cluster, Job, Policy
from benchmarks.simulation.records import EPOCH, NAMES, NUMBERS
from finishd.config.nodes import NodesConfig
from finishd.config.restart import Mode, RestartConfig
from finishd.config.settings import Config
from finishd.model.decision import Changes, Decision
from finishd.model.ending import Ending
from finishd.model.incident import IncidentKind
from finishd.model.live import LiveJob
from finishd.model.message import verdict_message
from finishd.model.node import NodeState
from finishd.model.verdict import JobVerdict
from finishd.schedulers.base import Control, Fitted
from finishd.stages import subscriptions
from finishd.stages.incidents.tracker import Tracker
from finishd.stages.nodes.stage import NodeStage
from finishd.stages.restart.stage import RestartStage
from finishd.store import incidents, messages, nodes, waits
from finishd.store.database import Store

_SOON_S, _LATER_S = 10, 600
_BUSY_S = 120
"""For how long after an incident's news the stages are woken every `_SOON_S`."""


class _Slurm(Control):
    forgets_soon = True
    lists_nodes = True

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.states = dict.fromkeys(NAMES, NodeState(state="idle", partitions=("gpu",)))

    def available(self) -> bool:
        return True

    def reaches(self, cluster: str) -> bool:
        return True

    def look_up(self, job_ids: Sequence[str]) -> dict[str, LiveJob]:
        jobs = self._cluster.jobs
        return {each: records.live(jobs[each]) for each in job_ids if each in jobs}

    def same_attempt(self, ending: Ending, live: LiveJob) -> bool:
        return ending.attempt_id == f"{live.job_id}-{live.restarts}"

    def output_files(self, ending: Ending, live: LiveJob | None) -> tuple[Path, ...]:
        return ()

    def fit(self, live: LiveJob, wanted: Changes) -> Fitted:
        return Fitted(wanted)

    def restart(self, live: LiveJob, changes: Changes) -> None:
        job = self._cluster.jobs[live.job_id]
        self._cluster.requeue(job)
        job.excluded.update(NUMBERS[name] for name in changes.excluded_nodes)
        if changes.not_before:
            self._cluster.delay(job, changes.not_before.timestamp() - EPOCH)

    def reschedule(
        self, live: LiveJob, start_at: float, told: float | None, readmit: Collection[str]
    ) -> bool:
        job = self._cluster.jobs.get(live.job_id)
        if job is None or job.started_at is not None or job.restarts != (live.restarts or 0) + 1:
            return False
        job.excluded.difference_update(NUMBERS[name] for name in readmit)
        self._cluster.delay(job, start_at - EPOCH)
        return True

    def nodes(self) -> dict[str, NodeState]:
        return dict(self.states)

    def drain(self, node: str, reason: str) -> None:
        self._cluster.drain(NUMBERS[node], reason)


class Current(Policy):
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        super().__init__(cluster)
        self._slurm = _Slurm(cluster)
        _transplant(cluster, self._slurm)
        restart, drain = RestartConfig(mode=Mode.ENFORCE), NodesConfig(drain=Mode.ENFORCE)
        config = Config(restart=restart, nodes=drain)
        self._store = Store(folder, [subscriptions.RESTART])
        self._store.db.execute("BEGIN")
        self._tracker = Tracker(self._store, config)
        self._restarts = RestartStage(self._store, config)
        self._drains = NodeStage(self._store, config)
        self._wakes_at: float | None = None

    def ended(self, job: Job) -> None:
        assert job.end
        if not job.end.cause:
            self._tracker.remember([records.ending(job)])
            return
        verdict = records.verdict(job)
        if job.end.lost_node and job.order.consent:
            self.cluster.requeue(job)
        # A second later, as in the daemon, the node has been given to the next job.
        self.cluster.at(self.cluster.now + 1, self._consider, verdict)

    def node_changed(self, node: int) -> None:
        reason = self.cluster.out.get(node)
        self._slurm.states[NAMES[node]] = NodeState(
            state="drain" if reason else "idle",
            out=bool(reason),
            reason=reason,
            partitions=("gpu",),
        )
        self._wake_in(_SOON_S)

    def count(self) -> None:
        counts, seq = self.cluster.counts, 0
        counts.update(f"incidents: {each.kind}" for each in incidents.since(self._store))
        while page := messages.after(self._store, seq):
            seq = page[-1][0]
            for _, message in page:
                counts["revised verdicts"] += message.kind == "revised"
                if isinstance(decision := message.data, Decision):
                    counts[f"{decision.decision}: {decision.waits_for or decision.code}"] += 1

    def _consider(self, verdict: JobVerdict) -> None:
        now = records.moment(self.cluster.now)
        messages.add(self._store, [verdict_message(verdict, now)])
        seq = messages.last_seq(self._store)
        self._tracker.consider([verdict], now)
        if messages.last_seq(self._store) > seq:
            self._wake_in(0)
        self._restart()

    def _restart(self) -> None:
        while self._restarts.step() == 0:
            pass
        if waits.any_left(self._store) or not self._restarts.idle():
            self._wake_in(_SOON_S)

    def _wake_in(self, delay_s: int) -> None:
        """The daemon looks every second. This looks often only while something can happen."""
        when = self.cluster.now + delay_s
        if self._wakes_at is None or when < self._wakes_at:
            self._wakes_at = when
            self.cluster.at(when, self._wake, when)

    def _wake(self, when: int) -> None:
        if when != self._wakes_at:
            return
        self._wakes_at, now = None, records.moment(self.cluster.now)
        self._tracker.tick(now)
        while self._drains.step() == 0:
            pass
        self._restart()
        in_service = [each for it, each in nodes.current(self._store) if not it.is_out]
        fresh = any((now - each.last_failure_at).total_seconds() < _BUSY_S for each in in_service)
        if fresh or incidents.still_open(self._store, IncidentKind.OUTAGE):
            self._wake_in(_SOON_S)
        elif in_service:
            self._wake_in(_LATER_S)


def _transplant(cluster: Cluster, slurm: Control) -> None:
    """Give the stages this clock and this scheduler, for the life of the process."""

    def seconds() -> float:
        return EPOCH + cluster.now

    clock = SimpleNamespace(time=seconds, monotonic=seconds)
    calendar = SimpleNamespace(
        now=lambda zone: datetime.fromtimestamp(seconds(), zone),
        fromtimestamp=datetime.fromtimestamp,
    )
    for name, module in list(sys.modules.items()):
        if name.startswith(("finishd.stages.", "finishd.store.")):
            names = vars(module)
            if names.get("time") is time:
                names["time"] = clock
            if names.get("datetime") is datetime:
                names["datetime"] = calendar
            if "make_control" in names:
                names["make_control"] = lambda *_: slurm
