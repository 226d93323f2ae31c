"""What a cluster's attempts do on all nodes but one, which is what that node is compared with."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from finishd.model.incident import Ended
from finishd.model.verdict import Cause

_OF_HARDWARE = frozenset({Cause.GPU_HARDWARE, Cause.NETWORK, Cause.NODE_FAILURE})
_STOPPED = (
    *(Cause.CANCELLED, Cause.TIME_LIMIT, Cause.PREEMPTED, Cause.REQUEUED, Cause.STEP_CANCELLED),
    Cause.COMPLETED,
)
KINDS = {
    "hardware": _OF_HARDWARE,
    "cluster": _OF_HARDWARE | {Cause.HANG, Cause.FILESYSTEM, Cause.SERVICE},
    "any": frozenset(Cause).difference(_STOPPED),
}
"""A few failures of a rare kind stand out, which would be lost among all the others."""

MOST_TRIALS_A_BURST = 3
"""One user's like attempts that end on a node within an hour tend to share their fate."""
DAY_S = 86400

# How many trials it takes for a narrower comparison to count as much as the wider one.
_PRIOR_TRIALS = 2
_PRIOR_TRIALS_OF_AN_HOUR = 20
# Healthy nodes differ too. However much data there is, a rate is known to 1/sqrt(25).
_MOST_BASELINE_FAILURES = 25
# Until a cluster shows more, each node is taken to have one fault of a GPU in this time.
_USUAL_GAP_S = 30 * DAY_S
_PLACES = {kind: place for place, kind in enumerate(KINDS, 1)}

Burst = tuple[int, str | None, str, float]
"""The size class, queue, user and hour of an attempt."""
Job = tuple[str, str]
_Cell = tuple[Burst, list[float]]
"""Trials, and then the failures of each kind."""
_Tally = dict[Hashable, list[float]]
_NOTHING = [0.0] * (len(KINDS) + 1)


def burst_of(attempt: Ended) -> Burst:
    return len(attempt.nodes).bit_length(), attempt.queue, attempt.user, attempt.ended_at // 3600


def job_of(attempt: Ended) -> Job:
    return attempt.user, attempt.job_id


def blamed(attempt: Ended) -> Sequence[str]:
    """The nodes that a failure counts against. A verdict that names some clears the others."""
    if attempt.cause not in KINDS["any"]:
        return ()
    named = set(attempt.suspect_nodes)
    return [node for node in attempt.nodes if node in named] if named else attempt.nodes


def named_node(attempt: Ended) -> str | None:
    """The one node whose GPU the verdict blames."""
    nodes = attempt.suspect_nodes or attempt.nodes
    return nodes[0] if attempt.cause is Cause.GPU_HARDWARE and len(nodes) == 1 else None


class Baseline:
    """Victims of incidents are left out, since they show nothing of what is usual."""

    def __init__(self, attempts: Iterable[Ended]) -> None:
        cells: dict[tuple[tuple[str, ...], Burst], list[float]] = defaultdict(_NOTHING.copy)
        self._accused: dict[str, set[str]] = defaultdict(set)
        self._spared: dict[str, set[str]] = defaultdict(set)
        self._failures: dict[Job, list[Ended]] = defaultdict(list)
        self._blamed: dict[str, frozenset[str]] = {}
        mishaps, ends = set(), []
        for each in attempts:
            if each.victim_of or not each.nodes:
                continue
            ends.append(each.ended_at)
            sums = cells[each.nodes, burst := burst_of(each)]
            sums[0] += 1
            if share := len(blamed(each)) / len(each.nodes):
                self._failures[job_of(each)].append(each)
                for kind, causes in KINDS.items():
                    sums[_PLACES[kind]] += share * (each.cause in causes)
            if node := named_node(each):
                self._accused[each.user].add(node)
                mishaps.add((node, burst))
            else:
                self._spared[each.user].add(each.nodes[0])
        self._cells: dict[str, list[_Cell]] = defaultdict(list)
        for (nodes, burst), sums in cells.items():
            if (weight := MOST_TRIALS_A_BURST / sums[0]) < 1:
                sums[:] = (each * weight for each in sums)
            cell = burst, sums
            for node in nodes:
                self._cells[node].append(cell)
        self._all = _tally((burst, sums) for (_, burst), sums in cells.items())
        self._mishaps = Counter(node for node, _ in mishaps)
        self._all_mishaps = len(mishaps)
        self._totals: dict[str, list[float]] = {}
        self._own: tuple[str, _Tally] | None = None
        self.period_s = max(max(ends) - min(ends), DAY_S) if ends else DAY_S

    def compared(self, node: str) -> float:
        """How many trials ran without the node."""
        return self._totals_without(node)[0]

    def overall_rate(self, node: str, kind: str) -> float:
        totals = self._totals_without(node)
        return _shrunk(totals[0], totals[_PLACES[kind]], 0.5)

    def usual_rate(self, node: str, kind: str, burst: Burst) -> float:
        """From the whole cluster down to the same size, queue and user, as far as there is data."""
        overall = self.overall_rate(node, kind)
        # A user's few clean attempts do not show that the user's jobs never fail.
        return max(self._narrowed(node, kind, _like(burst), overall), overall / 2)

    def rate_then(self, node: str, kind: str, burst: Burst) -> float:
        """The usual rate, or more if the cluster or the user had a bad hour."""
        usual = self.usual_rate(node, kind, burst)
        of_all, of_user = _meanwhile(burst)
        rate = self._narrowed(node, kind, [of_all], usual, _PRIOR_TRIALS_OF_AN_HOUR)
        return max(usual, self._narrowed(node, kind, [of_user], rate))

    def gpu_faults_a_second(self, node: str) -> float:
        """On one other node. It needs no completions, which a separate restarter never sees."""
        mishaps = self._all_mishaps - self._mishaps[node]
        others = max(len(self._cells) - 1, 1)
        return max(mishaps / others / self.period_s, 1 / _USUAL_GAP_S)

    def is_witness(self, user: str, node: str) -> bool:
        """Not one whose jobs blame the GPUs wherever they go, as a broken container does."""
        accused, spared = self._accused.get(user, ()), self._spared.get(user, ())
        return len(accused) - (node in accused) <= len(spared) - (node in spared) + 1

    def follows_the_job(self, failure: Ended, node: str) -> bool:
        """Whether the job has also failed this way where the node was not to blame."""
        others = (each for each in self._failures.get(job_of(failure), ()) if each is not failure)
        return any(each.cause is failure.cause and not self._blames(each, node) for each in others)

    def _blames(self, failure: Ended, node: str) -> bool:
        """Each node of a wide job asks, so its nodes are gone through only once."""
        if failure.attempt_id not in self._blamed:
            self._blamed[failure.attempt_id] = frozenset(blamed(failure))
        return node in self._blamed[failure.attempt_id]

    def _totals_without(self, node: str) -> list[float]:
        if node not in self._totals:
            own = (sums for _, sums in self._cells.get(node, ()))
            here = map(sum, zip(_NOTHING, *own, strict=True))
            everywhere = self._all.get((), _NOTHING)
            pairs = zip(everywhere, here, strict=True)
            self._totals[node] = [max(round(a - b, 6), 0) for a, b in pairs]
        return self._totals[node]

    def _narrowed(
        self,
        node: str,
        kind: str,
        keys: Iterable[Hashable],
        rate: float,
        prior: int = _PRIOR_TRIALS,
    ) -> float:
        if self._own is None or self._own[0] != node:
            self._own = node, _tally(self._cells.get(node, ()))
        place = _PLACES[kind]
        for key in keys:
            everywhere, here = self._all.get(key, _NOTHING), self._own[1].get(key, _NOTHING)
            failures = max(everywhere[place] - here[place], 0)
            rate = _shrunk(everywhere[0] - here[0], failures, rate, prior)
        return rate


def _like(burst: Burst) -> tuple[Hashable, ...]:
    return burst[:1], burst[:2], burst[:3]


def _meanwhile(burst: Burst) -> tuple[Hashable, ...]:
    return ("hour", burst[3]), ("hour", burst[3], burst[2])


def _tally(cells: Iterable[_Cell]) -> _Tally:
    bursts: dict[Burst, list[list[float]]] = defaultdict(list)
    for burst, sums in cells:
        bursts[burst].append(sums)
    levels: dict[Hashable, list[list[float]]] = defaultdict(list)
    for burst, parts in bursts.items():
        for key in ((), *_like(burst), *_meanwhile(burst)):
            levels[key] += parts
    return {key: list(map(sum, zip(*parts, strict=True))) for key, parts in levels.items()}


def _shrunk(trials: float, failures: float, wider: float, prior: int = _PRIOR_TRIALS) -> float:
    return min((failures + prior * wider) / (trials + prior), 1 - 1e-9)


def chance(trials: float, failures: float, expected: float, compared: float) -> float:
    """Of so many failures or more, at a rate that is only estimated: a beta-binomial tail."""
    count, seen = round(trials), math.floor(failures + 1e-9)
    if seen <= expected or expected <= 0:
        return 1
    rate = expected / trials
    weight = min(compared + _PRIOR_TRIALS, _MOST_BASELINE_FAILURES / rate)
    alpha, beta = rate * weight, (1 - rate) * weight

    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    scale = -math.log(count + 1) - log_beta(alpha, beta)
    return sum(
        math.exp(scale + log_beta(k + alpha, count - k + beta) - log_beta(k + 1, count - k + 1))
        for k in range(seen, count + 1)
    )
