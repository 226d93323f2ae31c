"""The release's own policy and store. It can be imported only with the release on the path."""

from pathlib import Path

from finishd.service.restart.judge import Judge

from benchmarks.simulation import records
from benchmarks.simulation.cluster import Cluster, Job, Policy
from finishd.config.restart import Mode, RestartConfig
from finishd.policy.answers import Decline
from finishd.store.database import Store


class Released(Policy):
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        super().__init__(cluster)
        store = Store(folder)
        store.db.execute("BEGIN")
        self._judge = Judge(store, RestartConfig(mode=Mode.ENFORCE))

    def ended(self, job: Job) -> None:
        if not (job.end and job.end.cause):
            return
        verdict, now = records.verdict(job), records.moment(self.cluster.now)
        if requeued := job.end.lost_node and job.order.consent:
            self.cluster.requeue(job)
        live = records.live(job)
        answer = self._judge.screen(verdict, now)
        answer = answer or self._judge.judge(verdict, live, not requeued, now)
        if isinstance(answer, Decline):
            self.cluster.counts[f"declined: {answer.code}"] += 1
            return
        self._judge.grant(verdict, live, now)
        self.cluster.requeue(job)
        job.excluded.update(records.NUMBERS[name] for name in answer.changes.excluded_nodes)
        if not_before := answer.changes.not_before:
            self.cluster.delay(job, not_before.timestamp() - records.EPOCH)
