"""Open and close the incidents of single nodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import structlog

from finishd.config.settings import Config
from finishd.model.ending import Scheduler, State
from finishd.model.incident import Ended, Incident, IncidentKind, make_incident_id
from finishd.model.message import NodeSuspected, VerdictMessage, message_id, node_message
from finishd.model.node import Grounds, NodeReport, Suspicion
from finishd.model.verdict import Cause
from finishd.policy import node_faults
from finishd.policy.baseline import Baseline, blamed
from finishd.policy.recent import Recent
from finishd.policy.suspects import Finding, Record, bad_now
from finishd.stages.incidents.blame import blame
from finishd.store import incidents, messages, nodes
from finishd.store.database import Store

log = structlog.get_logger()

Where = tuple[Scheduler, str]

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
        known = self._still_open(where)
        for node in sorted(known.keys() & by_node.keys()):
            self._add(known[node], by_node[node], now)
        for failure in failures:
            if not failure.victim_of and (lost := self._lost_node(failure)) and lost not in known:
                known[lost] = self._open_lost(where, lost, failure, now)
                self._add(known[lost], by_node.get(lost, ()), now)
        candidates = [
            node
            for node, some in by_node.items()
            if any(not each.victim_of for each in some)
            and (node not in known or known[node].suspicion.grounds is Grounds.SCHEDULER)
        ]
        found = filter(None, (self._test(where, recent, node, now) for node in candidates))
        opened = False
        for finding in sorted(found, key=lambda each: (each.p_value, each.node)):
            # A node that ran beside a worse one must stand out without that one's victims.
            again = self._test(where, recent, finding.node, now)
            if again and not node_faults.is_ambiguous(again, recent):
                self._open_found(where, again, now)
                opened = True
        if opened:
            # The victims no longer show what is usual.
            self._baselines[where].forget()

    def tick(self, clusters: Mapping[Where, Recent], now: datetime) -> None:
        """What depends on time, or on other stages."""
        for suspicion, incident in nodes.current(self._store):
            if suspicion.is_out:
                continue
            recent = clusters.get((incident.scheduler, incident.cluster))
            ran = recent.on(suspicion.node) if recent else ()
            if because := node_faults.why_over(incident, suspicion.grounds, ran, now.timestamp()):
                incidents.close(self._store, incident.incident_id, now, because)
                log.info("node_cleared", node=suspicion.node, reason=because)

    def _still_open(self, where: Where) -> dict[str, nodes.Entry]:
        return {
            entry.suspicion.node: entry
            for entry in nodes.current(self._store)
            if _is_at(entry, where) and not entry.incident.closed_at
        }

    def _add(self, entry: nodes.Entry, failures: Sequence[Ended], now: datetime) -> None:
        grounds, incident = entry.suspicion.grounds, entry.incident
        if victims := [each for each in failures if node_faults.is_victim(each, incident, grounds)]:
            blame(self._store, incident, victims, now)

    def _test(self, where: Where, recent: Recent, node: str, now: datetime) -> Finding | None:
        record = node_faults.record_of(recent, node)
        if not record.worth_testing(on_probation=True):
            return None
        since, on_probation = self._past(where, node, now)
        if since:
            record = Record(node, (each for each in record.ran if each.ended_at > since))
        if not record.worth_testing(on_probation=on_probation):
            return None
        baselines, at = self._baselines[where], now.timestamp()
        if not bad_now(record, baselines.rough(recent, at), on_probation=on_probation):
            return None
        return bad_now(record, baselines.exact(recent, at), on_probation=on_probation)

    def _past(self, where: Where, node: str, now: datetime) -> tuple[float, bool]:
        """Up to when evidence is void, and whether the node is on probation."""
        past = [entry for entry in nodes.history(self._store, node) if _is_at(entry, where)]
        ends = [
            end.timestamp()
            for suspicion, incident in past
            for end in (incident.closed_at, suspicion.returned_at)
            if end and (suspicion.returned_at or suspicion.grounds is not Grounds.SCHEDULER)
        ]
        return max(ends, default=0), any(entry.suspicion.on_probation(now) for entry in past)

    def _lost_node(self, failure: Ended) -> str | None:
        """The node that the scheduler gave up. A job's own output can say the same words."""
        if failure.cause is not Cause.NODE_FAILURE or len(named := blamed(failure)) != 1:
            return None
        found = messages.find(
            self._store, failure.job_id, message_id(failure.attempt_id, "verdict")
        )
        if not isinstance(found, VerdictMessage):
            return None
        ending = found.data.ending
        return named[0] if ending.state is State.NODE_FAIL and not ending.from_output else None

    def _open_lost(self, where: Where, node: str, failure: Ended, now: datetime) -> nodes.Entry:
        summary = f"The scheduler lost {node}."
        return self._open(
            where, node, Grounds.SCHEDULER, Cause.NODE_FAILURE, summary, [failure], now
        )

    def _open_found(self, where: Where, found: Finding, now: datetime) -> None:
        if lost := self._still_open(where).get(found.node):
            because = "Jobs fail on the node since it came back."
            incidents.close(self._store, lost.incident.incident_id, now, because)
        victims = list(Record(found.node, found.ran).against.values())
        cause, summary = node_faults.cause_of(found), node_faults.summary_of(found)
        witnesses = len({each.user for each in found.failed})
        self._open(where, found.node, Grounds.USERS, cause, summary, victims, now, witnesses)

    def _open(
        self,
        where: Where,
        node: str,
        grounds: Grounds,
        cause: Cause,
        summary: str,
        victims: Sequence[Ended],
        now: datetime,
        witnesses: int = 0,
    ) -> nodes.Entry:
        began_at = datetime.fromtimestamp(victims[0].ended_at, UTC)
        incident = Incident(
            incident_id=make_incident_id(IncidentKind.NODE, f"{node}\0{victims[0].attempt_id}"),
            kind=IncidentKind.NODE,
            scheduler=where[0],
            cluster=where[1],
            cause=cause,
            summary=summary,
            began_at=began_at,
            opened_at=now,
            last_failure_at=began_at,
            nodes=(node,),
        )
        suspicion = Suspicion(
            incident_id=incident.incident_id,
            scheduler=where[0],
            cluster=where[1],
            node=node,
            grounds=grounds,
            witnesses=witnesses,
        )
        incident = blame(self._store, incident, victims, now)
        nodes.save(self._store, suspicion)
        report = NodeReport.of(suspicion, summary)
        messages.add(self._store, [node_message(NodeSuspected, report, now)])
        log.warning("node_suspected", node=node, incident=incident.incident_id, summary=summary)
        return nodes.Entry(suspicion, incident)


def _is_at(entry: nodes.Entry, where: Where) -> bool:
    return (entry.incident.scheduler, entry.incident.cluster) == where
