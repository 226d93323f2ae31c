"""Match the faults in nodes' kernel logs to failed attempts, whichever is heard of first."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from finishd.config.settings import Config
from finishd.model.incident import Ended
from finishd.model.message import revised_message
from finishd.model.node import Grounds, KernelFault, short_name
from finishd.policy import kernel
from finishd.policy.baseline import blamed
from finishd.policy.recent import Recent
from finishd.stages.incidents.blame import first_verdict
from finishd.stages.incidents.node_book import NodeBook, Where, id_of
from finishd.store import incidents, kernel_faults, messages
from finishd.store.database import Store


class KernelWitness:
    """After a restart it goes through the last faults again, which repeats nothing."""

    def __init__(self, store: Store, config: Config, book: NodeBook) -> None:
        self._store, self._book = store, book
        self._trusts = config.nodes.trust_syslog
        self._keep_s = kernel.LONGEST_DEATH_S + config.restart.max_age_s
        self._seq = 0
        self._faults: dict[str, list[KernelFault]] = defaultdict(list)
        self._unplaced: list[KernelFault] = []
        """Those that await the first sign of which cluster their host is in."""
        self._sizes: list[int] = []

    def consider(
        self, where: Where, recent: Recent, failures: Sequence[Ended], now: datetime
    ) -> bool:
        """For failures that come after their fault. Returns whether any did."""
        found = False
        for failure in failures if self._faults else ():
            for node in blamed(failure):
                for fault in self._faults.get(short_name(node), ()):
                    if kernel.explains(fault, failure, node):
                        self._apply(fault, where, recent, node, [failure], now)
                        found = True
        return found

    def tick(self, clusters: Mapping[Where, Recent], now: datetime) -> None:
        """For faults that come after their failures, or have none."""
        since = now.timestamp() - self._keep_s
        self._seq, fresh = kernel_faults.after(self._store, self._seq, since)
        for fault in fresh:
            self._faults[fault.host].append(fault)
        for host in [h for h, some in self._faults.items() if some[0].at.timestamp() < since]:
            if kept := [each for each in self._faults.pop(host) if each.at.timestamp() >= since]:
                self._faults[host] = kept
        sizes = [recent.size for recent in clusters.values()]
        if not fresh and (not self._unplaced or sizes == self._sizes):
            return
        faults, self._unplaced, self._sizes = [*self._unplaced, *fresh], [], sizes
        places = defaultdict(list)
        for where, recent in clusters.items():
            for node in recent.nodes:
                places[short_name(node)].append((where, node))
        homes = _home_of_idle_hosts(clusters)
        for fault in faults:
            found = places.get(fault.host) or [(where, fault.host) for where in homes]
            for where, node in found:
                ran = clusters[where].on(node)
                explained = [each for each in ran if kernel.explains(fault, each, node)]
                self._apply(fault, where, clusters[where], node, explained, now)
            if not found and self._condemns(fault) and fault.at.timestamp() >= since:
                self._unplaced.append(fault)

    def _condemns(self, fault: KernelFault) -> bool:
        return fault.lasting and fault.trusted and self._trusts

    def _apply(
        self,
        fault: KernelFault,
        where: Where,
        recent: Recent,
        node: str,
        explained: Sequence[Ended],
        now: datetime,
    ) -> None:
        if self._condemns(fault) and self._is_news(fault, where, node, now):
            charge = kernel.charge_of_fault(fault, node, recent.on(node))
            if not incidents.find(self._store, id_of(charge)):
                self._book.open(where, charge, recent.size, now)
        left = (each for each in explained if not each.victim_of)
        verdicts = filter(None, (first_verdict(self._store, each) for each in left))
        revised = filter(None, (kernel.revise(each, fault, node) for each in verdicts))
        messages.add(self._store, [revised_message(each, now) for each in revised])

    def _is_news(self, fault: KernelFault, where: Where, node: str, now: datetime) -> bool:
        known = self._book.open_one(where, node)
        if known and known.suspicion.grounds is not Grounds.SCHEDULER:
            return False
        void_until, _ = self._book.past(where, node, now)
        return fault.at.timestamp() > void_until


def _home_of_idle_hosts(clusters: Mapping[Where, Recent]) -> list[Where]:
    """The only cluster, if there is just one and its nodes go by the names in kernel logs."""
    if len(clusters) != 1:
        return []
    ((where, recent),) = clusters.items()
    is_short = recent.size and all(node == short_name(node) for node in recent.nodes)
    return [where] if is_short else []
