"""A connection that is kept up on a thread of its own, reconnecting with backoff."""

import gc
import random
import threading
import time
from abc import ABC, abstractmethod
from enum import StrEnum

import structlog
from pika.exceptions import AMQPError

from finishd.backoff import Backoff
from finishd.broker.address import connection_parameters, describe
from finishd.broker.topology import MissingError
from finishd.config.amqp import AmqpConfig
from finishd.model.health import BrokerHealth

log = structlog.get_logger()

_BACKOFF = Backoff(first_s=0.2, longest_s=10)


class LinkState(StrEnum):
    DOWN = "down"
    UP = "up"
    BLOCKED = "blocked"
    """The broker has a memory or disk alarm, and takes no messages."""


class Link(ABC):
    def __init__(self, amqp: AmqpConfig, name: str) -> None:
        self.state = LinkState.DOWN
        self.last_error: str | None = None
        self._parameters = connection_parameters(amqp)
        self.address = describe(self._parameters)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, name=name, daemon=True)

    def health(self) -> BrokerHealth:
        link, state = self._thread.name, self.state.value
        return BrokerHealth(link=link, address=self.address, state=state, error=self.last_error)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._interrupt()
        if self._thread.is_alive():
            self._thread.join(2)

    @abstractmethod
    def _serve(self) -> None:
        """Connect and work. Raises when the connection is lost, and returns when closing."""

    @abstractmethod
    def _interrupt(self) -> None:
        """Make `_serve` notice that we are closing."""

    def _connected(self) -> None:
        self.state, self.last_error = LinkState.UP, None
        log.info("broker_connected", broker=self.address)

    def _log_failure(self, error: Exception, retry_in_s: float) -> None:
        log.warning(
            "broker_unavailable",
            broker=self.address,
            error=self.last_error,
            retry_in_s=retry_in_s,
            exc_info=not isinstance(error, AMQPError | OSError),
        )

    def _keep_up(self) -> None:
        failures = 0
        while not self._closing.is_set():
            began = time.monotonic()
            try:
                self._serve()
            except Exception as error:  # noqa: BLE001
                was_up = time.monotonic() - began > _BACKOFF.longest_s
                failures = 1 if was_up else failures + 1
                self.last_error = explain(error)
                self._log_failure(error, _BACKOFF.pause_s(failures))
            self.state = LinkState.DOWN
            if not self._closing.wait(_BACKOFF.pause_s(failures) * random.uniform(0.8, 1)):
                # pika.Connection leaves its loop's descriptors to the collector, and one that was
                # made at the start has been frozen with all else.
                gc.unfreeze()
                gc.collect()


def explain(error: BaseException) -> str:
    """The innermost reason: pika wraps a refused connection three layers deep."""
    if isinstance(error, MissingError):
        return str(error)
    while True:
        inner = getattr(error, "exception", None) or next(
            iter(getattr(error, "exceptions", None) or error.args), None
        )
        if not isinstance(inner, BaseException):
            return f"{type(error).__name__}: {error}".removesuffix(": ")
        error = inner
