"""A cluster that runs the jobs, suffers the faults and keeps the accounts. It knows no policy."""

import heapq
import itertools
import random
from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.simulation import world
from benchmarks.simulation.world import Fault, Order, pick

BY_THE_SITE = "found by the site"
STRUCK = "work lost when a fault strikes"
"""No policy can save it."""


class End(NamedTuple):
    """How an attempt ended. `cause` is what its verdict will say, or None if it completed."""

    at: int
    cause: str | None
    suspect: int | None = None
    lost_node: bool = False


@dataclass(eq=False, slots=True)
class Job:
    """A job that its owner resubmits is a new one, with the work that the old one had saved."""

    order: Order
    first_submitted_at: int
    submission: int = 0
    saved_s: int = 0
    submitted_at: int = 0
    restarts: int = 0
    not_before: float = 0
    excluded: set[int] = field(default_factory=set)
    nodes: tuple[int, ...] = ()
    started_at: int | None = None
    end: End | None = None
    stalled_since: int | None = None
    """When a fault ended it, until it runs again."""
    known_broken: bool = False
    """Whether its own error has ended it before."""

    @property
    def id(self) -> str:
        return f"{self.order.number}{self.submission:03}"


class Drain(NamedTuple):
    """`fault` is the one that the node had at that moment."""

    at: int
    node: int
    fault: Fault | None


class Policy:
    """This one restarts nothing."""

    def __init__(self, cluster: "Cluster") -> None:
        self.cluster = cluster

    def ended(self, job: Job) -> None:
        pass

    def node_changed(self, node: int) -> None:
        pass

    def count(self) -> None:
        """At the end, add to the cluster's counts."""


class Blind(Policy):
    """Requeues a consenting job after any failure, as a trap in its script would."""

    def ended(self, job: Job) -> None:
        if job.end and job.end.cause and job.order.consent and job.restarts < world.BLIND_REQUEUES:
            self.cluster.requeue(job)


class Cluster:
    def __init__(self, seed: int) -> None:
        self.now = 0
        self.policy = Policy(self)
        self.jobs: dict[str, Job] = {}
        """Those that the scheduler knows."""
        self.out: dict[int, str] = {}
        """The nodes that get no jobs, with the reason."""
        self.node_s: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.drains: list[Drain] = []
        self.harmful: set[int] = set()
        """The faults that ended a job on a node which stayed in service."""
        self._seed = seed
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._numbers = itertools.count()
        self._pending: list[Job] = []
        self._free = list(range(world.NODES))
        self._running: dict[int, Job] = {}
        self._faults: dict[int, list[Fault]] = {node: [] for node in range(world.NODES)}
        self._held_until: dict[int, int] = {}

    def at(self, when: float, action: Callable[..., None], *args: Any) -> None:
        heapq.heappush(self._events, (max(when, self.now), next(self._numbers), action, args))

    def run(self, orders: Iterable[Order], faults: Iterable[Fault], until: int) -> None:
        for fault in faults:
            self.at(fault.start, self._fault_begins, fault)
            self.at(fault.end, self._fault_ends, fault)
        for order in orders:
            self._run_until(order.at)
            self.counts["jobs"] += 1
            self._submit(Job(order, order.at))
            self._schedule()
        self._run_until(until)

    def _run_until(self, until: int) -> None:
        while self._events and self._events[0][0] <= until:
            when, _, action, args = heapq.heappop(self._events)
            self.now = int(when)
            action(*args)
            self._schedule()
        self.now = until

    def requeue(self, job: Job) -> None:
        self.counts["requeues"] += 1
        job.restarts += 1
        job.submitted_at, job.started_at, job.end, job.nodes = self.now, None, None, ()
        self.delay(job, 0)
        insort(self._pending, job, key=_priority)

    def delay(self, job: Job, not_before: float) -> None:
        job.not_before = max(int(not_before), job.submitted_at + world.REQUEUE_DELAY_S, self.now)
        self.at(job.not_before, self._schedule)

    def drain(self, node: int, reason: str) -> None:
        """On a policy's word. A node with a fault is back when the trace has it repaired."""
        fault = next(iter(self._faults[node]), None)
        self.drains.append(Drain(self.now, node, fault))
        self._take_out(node, reason)
        if fault is None:
            self._held_until[node] = self.now + world.CLEARING_S
            self.node_s["healthy nodes drained"] += world.CLEARING_S
            self.at(self._held_until[node], self._return, node)

    def _submit(self, job: Job) -> None:
        self.jobs[job.id] = job
        job.submitted_at = job.not_before = self.now
        insort(self._pending, job, key=_priority)

    def _schedule(self) -> None:
        """The oldest job that fits goes first, to the free nodes with the lowest numbers."""
        started = []
        for job in self._pending:
            if not self._free:
                break
            if (size := job.order.size) <= len(self._free) and job.not_before <= self.now:
                allowed = (node for node in self._free if node not in job.excluded)
                if len(nodes := tuple(itertools.islice(allowed, size))) == size:
                    self._start(job, nodes)
                    started.append(job)
        for job in started:
            self._pending.remove(job)

    def _start(self, job: Job, nodes: tuple[int, ...]) -> None:
        order = job.order
        job.nodes, job.started_at = nodes, self.now
        if job.stalled_since is not None:
            loss = f"waiting for a rerun, {'opted in' if order.consent else 'not opted in'}"
            self.node_s[loss] += order.size * (job.not_before - job.stalled_since)
            job.stalled_since = None
        self.at(self.now + order.length_s - job.saved_s, self._runs_out, job, job.restarts)
        for node in nodes:
            self._free.remove(node)
            self._running[node] = job
            for fault in self._faults[node]:
                rng = self._luck(job, fault, "start")
                if rng.random() < fault.fails_new_jobs:
                    shows_at = self.now + world.FAULT_SHOWS.draw(rng)
                    self.at(shows_at, self._hit, job, job.restarts, fault)

    def _luck(self, job: Job, fault: Fault | None, what: str) -> random.Random:
        attempt = job.order.number, job.submission + job.restarts
        return random.Random(f"{self._seed} {attempt} {fault and fault.number} {what}")

    def _runs_out(self, job: Job, restarts: int) -> None:
        if job.end or job.restarts != restarts:
            return
        order, suspect = job.order, None
        if order.bug:
            if job.known_broken and job.started_at is not None:
                self.node_s["reruns of broken jobs"] += order.size * (self.now - job.started_at)
            rng = self._luck(job, None, "bug")
            if rng.random() < world.NAMES_A_NODE.get(order.bug, 0):
                suspect = rng.choice(job.nodes)
            job.known_broken = True
        self._end(job, End(self.now, order.bug, suspect))

    def _hit(self, job: Job, restarts: int, fault: Fault) -> None:
        order = job.order
        if job.end or job.restarts != restarts or job.started_at is None or self.now > fault.end:
            return
        if fault.kind == "harmless" or (fault.kind == "network" and order.size == 1):
            return
        ran_s, rng = self.now - job.started_at, self._luck(job, fault, "end")
        saves = max(ran_s - world.STARTUP_S, 0) // world.CHECKPOINT_S
        kept_s = saves * world.CHECKPOINT_S if order.checkpoints and not order.bug else 0
        job.saved_s += kept_s
        loss = STRUCK if self.now == fault.start else "work lost on a node that was already bad"
        self.node_s[loss] += order.size * (ran_s - kept_s)
        self.counts["attempts ended by faults"] += 1
        # Nobody waits for a job that has shown itself to be broken.
        if not job.known_broken:
            job.stalled_since = self.now
            resubmits_at = self.now + world.OWNER_RESUBMITS.draw(self._luck(job, None, "owner"))
            self.at(resubmits_at, self._resubmit, job, restarts)
        if fault.kind == "down":
            self._end(job, End(self.now, "node_failure", fault.node, lost_node=True))
            return
        if fault.number not in self.harmful and fault.node not in self.out:
            self.harmful.add(fault.number)
            self.at(self.now + fault.noticed_after_s, self._found, fault)
        cause, suspect = pick(rng, world.VERDICTS[fault.kind]), None
        if rng.random() < world.NAMES_A_NODE.get(cause, 0):
            wrong = rng.random() < world.NAMES_THE_WRONG_NODE
            suspect = rng.choice(job.nodes) if wrong else fault.node
        self._end(job, End(self.now, cause, suspect))

    def _end(self, job: Job, end: End) -> None:
        assert job.started_at is not None
        job.end = end
        self.node_s["used"] += job.order.size * (self.now - job.started_at)
        for node in job.nodes:
            del self._running[node]
            if node not in self.out:
                insort(self._free, node)
        self.at(self.now + world.PURGE_S, self._purge, job, job.restarts)
        self.policy.ended(job)

    def _purge(self, job: Job, restarts: int) -> None:
        if job.restarts == restarts:
            self.jobs.pop(job.id, None)

    def _resubmit(self, job: Job, restarts: int) -> None:
        if job.restarts == restarts:
            self.counts["resubmitted by hand"] += 1
            self.jobs.pop(job.id, None)
            again = Job(job.order, self.now, job.submission + job.restarts + 1, job.saved_s)
            again.stalled_since = job.stalled_since
            self._submit(again)

    def _fault_begins(self, fault: Fault) -> None:
        self._faults[fault.node].append(fault)
        if fault.kind in ("down", "harmless"):
            self._found(fault)
        elif fault.checked_after_s:
            self.at(self.now + fault.checked_after_s, self._found, fault)
        if job := self._running.get(fault.node):
            self._hit(job, job.restarts, fault)

    def _found(self, fault: Fault) -> None:
        if self.now < fault.end and fault.node not in self.out:
            self._take_out(fault.node, BY_THE_SITE)

    def _fault_ends(self, fault: Fault) -> None:
        self._faults[fault.node].remove(fault)
        self._return(fault.node)

    def _take_out(self, node: int, reason: str) -> None:
        if node in self._free:
            self._free.remove(node)
        self.out[node] = reason
        self.policy.node_changed(node)

    def _return(self, node: int) -> None:
        if (
            node in self.out
            and not self._faults[node]
            and self.now >= self._held_until.get(node, 0)
        ):
            del self.out[node]
            if node not in self._running:
                insort(self._free, node)
            self.policy.node_changed(node)


def _priority(job: Job) -> int:
    """A requeued job keeps its place."""
    return job.first_submitted_at
