"""Open and close the incidents of single nodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

import structlog

from finishd.config.settings import Config
from finishd.model.ending import State
from finishd.model.incident import Ended
from finishd.model.node import Grounds
from finishd.model.verdict import Cause
from finishd.policy import node_faults
from finishd.policy.baseline import Baseline, blamed
from finishd.policy.recent import Recent
from finishd.policy.suspects import Finding, Record, bad_now
from finishd.stages.incidents.blame import first_verdict
from finishd.stages.incidents.kernel import KernelWitness
from finishd.stages.incidents.node_book import NodeBook, Where
from finishd.store import incidents, nodes
from finishd.store.database import Store

log = structlog.get_logger()


_STALE_SHARE = 0.1
_STALE_S = 3600


class _Baselines:
    """Making one takes a pass over all recent attempts, so an older one does for a first look."""

    def __init__(self) -> None:
        self._kept: Baseline | None = None
        self._size = self._failures_since = 0
        self._made_at = 0.0

    def note(self, failures: int) -> None:
        self._failures_since += failures

    def forget(self) -> None:
        self._kept = None

    def rough(self, recent: Recent, now: float) -> Baseline:
        news = max(self._failures_since, abs(len(recent) - self._size))
        if news > _STALE_SHARE * self._size or abs(now - self._made_at) > _STALE_S:
            self.forget()
        return self._kept or self._make(recent, now)

    def exact(self, recent: Recent, now: float) -> Baseline:
        return self._kept if self._kept and not self._failures_since else self._make(recent, now)

    def _make(self, recent: Recent, now: float) -> Baseline:
        self._size, self._failures_since, self._made_at = len(recent), 0, now
        self._kept = Baseline(recent)
        return self._kept


class BadNodes:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._book = NodeBook(store)
        self._kernel = KernelWitness(store, config, self._book)
        self._baselines: dict[Where, _Baselines] = defaultdict(_Baselines)

    def consider(
        self, where: Where, recent: Recent, failures: Sequence[Ended], now: datetime
    ) -> None:
        """`failures` are new in `recent`, and are no outage's."""
        self._baselines[where].note(len(failures))
        by_node: dict[str, list[Ended]] = defaultdict(list)
        for failure in failures:
            for node in blamed(failure):
                by_node[node].append(failure)
        if not by_node:
            return
        known = self._book.still_open(where)
        for node in sorted(known.keys() & by_node.keys()):
            self._book.add(
                known[node], node_faults.but_own_faults(by_node[node], node, recent), now
            )
        if self._kernel.consider(where, recent, failures, now):
            known = self._book.still_open(where)
        for failure in failures:
            if not failure.victim_of and (lost := self._lost_node(failure)) and lost not in known:
                charge = node_faults.charge_of_loss(lost, failure)
                known[lost] = self._book.open(where, charge, recent.size, now)
                self._book.add(known[lost], by_node[lost], now)
        candidates = [
            node
            for node, some in by_node.items()
            if any(not each.victim_of for each in some)
            and (node not in known or known[node].suspicion.grounds is Grounds.SCHEDULER)
        ]
        self._open_those_that_stand_out(where, recent, candidates, now)

    def tick(self, clusters: Mapping[Where, Recent], now: datetime) -> None:
        """What depends on time, or on other stages."""
        self._kernel.tick(clusters, now)
        for suspicion, incident in nodes.current(self._store):
            if suspicion.is_out:
                continue
            recent = clusters.get((incident.scheduler, incident.cluster))
            ran = recent.on(suspicion.node) if recent else ()
            if because := node_faults.why_over(incident, suspicion.grounds, ran, now.timestamp()):
                incidents.close(self._store, incident.incident_id, now, because)
                log.info("node_cleared", node=suspicion.node, reason=because)

    def _open_those_that_stand_out(
        self, where: Where, recent: Recent, candidates: Sequence[str], now: datetime
    ) -> None:
        found = filter(None, (self._test(where, recent, node, now) for node in candidates))
        opened = False
        for finding in sorted(found, key=lambda each: (each.p_value, each.node)):
            # A node that ran beside a worse one must stand out without that one's victims.
            again = self._test(where, recent, finding.node, now) if opened else finding
            if again and not node_faults.is_ambiguous(again, recent):
                self._book.open(where, node_faults.charge_of(again), recent.size, now)
                opened = True
        if opened:
            # The victims no longer show what is usual.
            self._baselines[where].forget()

    def _test(self, where: Where, recent: Recent, node: str, now: datetime) -> Finding | None:
        record = node_faults.record_of(recent, node)
        if not record.worth_testing(on_probation=True):
            return None
        since, on_probation = self._book.past(where, node, now)
        if since:
            record = Record(node, (each for each in record.ran if each.ended_at > since))
        if not record.worth_testing(on_probation=on_probation):
            return None
        baselines, at = self._baselines[where], now.timestamp()
        if not bad_now(record, baselines.rough(recent, at), on_probation=on_probation):
            return None
        return bad_now(record, baselines.exact(recent, at), on_probation=on_probation)

    def _lost_node(self, failure: Ended) -> str | None:
        """The node that the scheduler gave up. A job's own output can say the same words."""
        if failure.cause is not Cause.NODE_FAILURE or len(named := blamed(failure)) != 1:
            return None
        if (verdict := first_verdict(self._store, failure)) is None:
            return None
        ending = verdict.ending
        return named[0] if ending.state is State.NODE_FAIL and not ending.from_output else None
