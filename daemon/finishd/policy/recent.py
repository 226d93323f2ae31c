"""The attempts that ended lately on one cluster, which is all that incidents are judged by."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from finishd.model.incident import Ended

KEEP_S = 86400
MOST_ATTEMPTS = 20_000
_MOST_PLACES = 400_000
"""Nodes, summed over the attempts. A record can name a hundred thousand."""


class Recent:
    """A day's attempts, or as many as fit, in the order in which they were heard of."""

    def __init__(self) -> None:
        self._attempts: OrderedDict[str, Ended] = OrderedDict()
        self._by_node: dict[str, deque[Ended]] = defaultdict(deque)
        self._places = 0

    def __iter__(self) -> Iterator[Ended]:
        return iter(self._attempts.values())

    def __reversed__(self) -> Iterator[Ended]:
        return reversed(self._attempts.values())

    def __len__(self) -> int:
        return len(self._attempts)

    @property
    def size(self) -> int:
        """How many nodes the cluster has, as far as its jobs show."""
        return len(self._by_node)

    @property
    def nodes(self) -> Iterable[str]:
        return self._by_node.keys()

    def on(self, node: str) -> Sequence[Ended]:
        return self._by_node.get(node, ())

    def add(self, attempt: Ended) -> Ended:
        """Returns the record that is kept, which is the earlier one if it is known already."""
        if known := self._attempts.get(attempt.attempt_id):
            return known
        self._attempts[attempt.attempt_id] = attempt
        self._places += len(attempt.nodes)
        for node in attempt.nodes:
            self._by_node[node].append(attempt)
        while (oldest := next(iter(self))) is not attempt and (
            oldest.ended_at < attempt.ended_at - KEEP_S
            or len(self) > MOST_ATTEMPTS
            or self._places > _MOST_PLACES
        ):
            self._forget(oldest)
        return attempt

    def _forget(self, oldest: Ended) -> None:
        del self._attempts[oldest.attempt_id]
        self._places -= len(oldest.nodes)
        for node in oldest.nodes:
            self._by_node[node].popleft()
            if not self._by_node[node]:
                del self._by_node[node]
