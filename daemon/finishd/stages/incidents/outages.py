"""Open outages, add to them, and close them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

import structlog

from finishd.model.ending import Scheduler
from finishd.model.incident import Ended, Incident, IncidentKind, make_incident_id
from finishd.model.node import Grounds
from finishd.policy.outage import (
    WINDOW_S,
    Outage,
    find_outage,
    further_victims,
    is_one_nodes,
    likeness,
    may_be_first,
    quiet_needed_s,
)
from finishd.policy.recent import Recent
from finishd.stages.incidents.blame import blame
from finishd.store import incidents, nodes, waits
from finishd.store.database import Store

log = structlog.get_logger()


class Outages:
    def __init__(self, store: Store) -> None:
        self._store = store

    def consider(
        self, where: tuple[Scheduler, str], recent: Recent, failures: Sequence[Ended], now: datetime
    ) -> None:
        if not failures:
            return
        known = incidents.since(self._store, now.timestamp() - 3 * WINDOW_S)
        known = [each for each in known if (each.scheduler, each.cluster) == where]
        # A node that is known to be bad explains its own failures, unless an outage is on.
        bad = {it.nodes[0] for it in known if it.kind is IncidentKind.NODE and not it.closed_at}
        doubtful = self._doubtful(where, now) if bad else {}
        bad -= doubtful.keys()
        for outage in known:
            if outage.likeness:
                self._add(outage, recent, failures, now)
        left = (each for each in failures if likeness(each) and bad.isdisjoint(each.nodes))
        for latest in {likeness(each): each for each in left if not each.victim_of}.values():
            if not latest.victim_of and (found := find_outage(recent, latest, doubtful.keys())):
                outage = self._open(where, found, now)
                self._add(outage, recent, failures, now)
                self._clear(doubtful.values(), outage, now)

    def tick(self, clusters: Mapping[tuple[Scheduler, str], Recent], now: datetime) -> None:
        for outage in incidents.still_open(self._store, IncidentKind.OUTAGE):
            quiet_s = (now - outage.last_failure_at).total_seconds()
            recent = clusters.get((outage.scheduler, outage.cluster))
            if recent and is_one_nodes(outage, recent):
                because = f"Jobs on other nodes than {outage.nodes[0]} do not fail like that."
            elif quiet_s >= quiet_needed_s(outage) and not waits.hold_open(self._store, outage):
                because = f"No job has failed like that for {quiet_s:.0f} s, and none waits."
            else:
                continue
            incidents.close(self._store, outage.incident_id, now, because)
            log.info("outage_ended", incident=outage.incident_id, because=because)

    def _add(
        self, outage: Incident, recent: Recent, failures: Sequence[Ended], now: datetime
    ) -> None:
        passed_at = waits.trial(self._store, outage.incident_id).passed_at
        hits = partial(incidents.times_hit, self._store, outage.incident_id)
        if victims := further_victims(failures, outage, recent, hits, passed_at):
            blame(self._store, outage, victims, now)

    def _doubtful(self, where: tuple[Scheduler, str], now: datetime) -> dict[str, Incident]:
        return {
            each.suspicion.node: each.incident
            for each in nodes.current(self._store)
            if each.where == where
            and each.suspicion.grounds is Grounds.USERS
            and not each.suspicion.is_out
            and may_be_first(each.incident, now)
        }

    def _clear(self, of_nodes: Iterable[Incident], outage: Incident, now: datetime) -> None:
        """Those that have lost most of their victims to the outage."""
        because = f"Its failures were the start of the outage {outage.incident_id}."
        for each in of_nodes:
            left = len(incidents.victims(self._store, each.incident_id))
            if 2 * left < each.failures and incidents.close(
                self._store, each.incident_id, now, because
            ):
                log.info("node_cleared", node=each.nodes[0], reason=because)

    def _open(self, where: tuple[Scheduler, str], found: Outage, now: datetime) -> Incident:
        first = found.victims[0]
        began_at = datetime.fromtimestamp(first.ended_at, UTC)
        outage = Incident(
            incident_id=make_incident_id(IncidentKind.OUTAGE, first.attempt_id),
            kind=IncidentKind.OUTAGE,
            scheduler=where[0],
            cluster=where[1],
            cause=found.cause,
            summary=found.summary,
            began_at=began_at,
            opened_at=now,
            last_failure_at=began_at,
            likeness=str(found.likeness),
        )
        log.warning("outage_began", incident=outage.incident_id, summary=outage.summary)
        return blame(self._store, outage, found.victims, now)
