"""Keep each cluster's recent attempts, and put them to the search for outages and bad nodes."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from finishd.config.settings import Config
from finishd.model.ending import Ending
from finishd.model.incident import Ended
from finishd.model.verdict import JobVerdict
from finishd.policy.recent import Recent
from finishd.stages.incidents.node_book import Where
from finishd.stages.incidents.nodes import BadNodes
from finishd.stages.incidents.outages import Outages
from finishd.store import incidents
from finishd.store.database import Store


class Tracker:
    """Runs no command and has no clock, so that old logs can be replayed through it."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._recent: dict[Where, Recent] = defaultdict(Recent)
        self._outages = Outages(store)
        self._nodes = BadNodes(store, config)

    def remember(self, attempts: Iterable[Ending | JobVerdict]) -> dict[Where, list[Ended]]:
        """Take in completions, and verdicts, as something to compare with. Opens nothing."""
        added: dict[Where, list[Ended]] = defaultdict(list)
        for each in attempts:
            ending, verdict = (each.ending, each) if isinstance(each, JobVerdict) else (each, None)
            where = each.scheduler, each.cluster
            added[where].append(self._recent[where].add(Ended.of(ending, verdict)))
        failures = [each for some in added.values() for each in some if each.cause]
        kinds = incidents.kinds_of(self._store, [each.attempt_id for each in failures])
        for failure in failures:
            failure.victim_of = kinds.get(failure.attempt_id)
        return added

    def consider(self, verdicts: Iterable[JobVerdict], now: datetime) -> None:
        """For fresh verdicts, whose messages are in the store. Call it inside a transaction."""
        for where, added in self.remember(verdicts).items():
            failures = [each for each in added if each.cause and not each.victim_of]
            self._outages.consider(where, self._recent[where], failures, now)
            failures = [each for each in failures if not each.victim_of]
            self._nodes.consider(where, self._recent[where], failures, now)

    def tick(self, now: datetime) -> None:
        """What depends on time, or on other stages. Call it inside a transaction."""
        self._outages.tick(self._recent, now)
        self._nodes.tick(self._recent, now)
