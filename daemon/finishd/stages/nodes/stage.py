"""Ask the schedulers about nodes, only while one is suspect or a failure is unexplained."""

import time
from datetime import UTC, datetime

from finishd.config.settings import Config
from finishd.model.ending import Scheduler
from finishd.model.health import Health
from finishd.stages.nodes.drainer import Drainer
from finishd.stages.nodes.reasons import DrainReasons
from finishd.stages.stage import Stage
from finishd.store import nodes
from finishd.store.database import Store

_STEP_S = 1
_LOOK_S = 10
_REASONS_S = 30


class NodeStage(Stage):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("nodes")
        self._store = store
        self._seen: set[tuple[str, bool]] = set()
        self.reload(config)

    def reload(self, config: Config) -> None:
        self._config = config
        self._drainers: dict[tuple[Scheduler, str], Drainer] = {}
        self._look_at = 0.0
        self._reasons = DrainReasons(self._store, config)
        self._reasons_at = time.monotonic() + _REASONS_S

    def step(self) -> float:
        if time.monotonic() >= self._reasons_at:
            self._reasons_at = time.monotonic() + _REASONS_S
            self._reasons.look(datetime.now(UTC))
        entries = nodes.current(self._store)
        news = _keys(entries)
        if news <= self._seen and time.monotonic() < self._look_at:
            return _STEP_S
        clusters = {(each.incident.scheduler, each.incident.cluster) for each in entries}
        self._drainers = {
            where: self._drainers.get(where) or Drainer(self._store, self._config, *where)
            for where in sorted(clusters)
        }
        more = [drainer.round() for drainer in self._drainers.values()]
        if any(more):
            self._look_at = 0.0
            return 0
        self._seen, self._look_at = news, time.monotonic() + _LOOK_S
        return _STEP_S

    def idle(self) -> bool:
        if _keys(nodes.current(self._store)) <= self._seen:
            return True
        self.wake.set()
        return False

    def health(self) -> Health:
        problems = (each.problem for each in self._drainers.values())
        return Health(problem=next(filter(None, problems), None))


def _keys(entries: list[nodes.Entry]) -> set[tuple[str, bool]]:
    return {(each.incident.incident_id, each.incident.closed_at is None) for each in entries}
