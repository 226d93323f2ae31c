"""A stage that the settings may turn on and off while the daemon runs."""

import threading
from collections.abc import Callable

from finishd.config.settings import Config
from finishd.stages.stage import Health, Loop


class Switch(Loop):
    """Holds the loop that `make` builds for as long as the settings say it is `wanted`."""

    def __init__(
        self,
        name: str,
        config: Config,
        wanted: Callable[[Config], bool],
        make: Callable[[Config], Loop],
    ) -> None:
        super().__init__(name)
        self.inner: Loop | None = None
        self._wanted = wanted
        self._make = make
        self.reload(config)

    def step(self) -> float:
        return self.inner.step() if self.inner else 3600

    def idle(self) -> bool:
        inner = self.inner
        return inner is None or inner.idle()

    def health(self) -> Health:
        inner = self.inner
        return inner.health() if inner else Health()

    def reload(self, config: Config) -> None:
        if not self._wanted(config):
            self.close()
        elif self.inner:
            self.inner.reload(config)
        else:
            self.inner = self._make(config)
            self.wake = self.inner.wake

    def close(self) -> None:
        inner, self.inner = self.inner, None
        if inner:
            self.wake = threading.Event()
            inner.close()
