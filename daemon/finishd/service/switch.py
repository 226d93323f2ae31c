"""A stage that the settings may turn on and off while the daemon runs."""

import threading
from collections.abc import Callable

from finishd.config.settings import Config
from finishd.model.health import Health
from finishd.stages.stage import Stage


class Switch(Stage):
    """Holds the stage that `make` builds for as long as the settings say it is `wanted`."""

    def __init__(
        self,
        name: str,
        config: Config,
        wanted: Callable[[Config], bool],
        make: Callable[[Config], Stage],
    ) -> None:
        super().__init__(name)
        self._inner: Stage | None = None
        self._wanted = wanted
        self._make = make
        self.reload(config)

    def step(self) -> float:
        return self._inner.step() if self._inner else 3600

    def idle(self) -> bool:
        inner = self._inner
        return inner is None or inner.idle()

    def health(self) -> Health:
        inner = self._inner
        return inner.health() if inner else Health()

    def reload(self, config: Config) -> None:
        if not self._wanted(config):
            self.close()
        elif self._inner:
            self._inner.reload(config)
        else:
            self._inner = self._make(config)
            self.wake = self._inner.wake

    def close(self) -> None:
        inner, self._inner = self._inner, None
        if inner:
            self.wake = threading.Event()
            inner.close()
