"""Open and close the incidents of single nodes."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from finishd.config.settings import Config
from finishd.model.ending import Scheduler
from finishd.model.incident import Ended
from finishd.policy.recent import Recent
from finishd.store.database import Store


class BadNodes:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store

    def consider(
        self, where: tuple[Scheduler, str], recent: Recent, failures: Sequence[Ended], now: datetime
    ) -> None:
        """`failures` are new in `recent`, and are no outage's."""

    def tick(self, clusters: Mapping[tuple[Scheduler, str], Recent], now: datetime) -> None:
        """What depends on time, or on other stages."""
