"""Publish alerts on a connection of their own, since a site's broker may not allow them yet.

The broker answers a message that the user may not publish by closing the channel. On a shared
connection, one alert would hold up every other message for good.
"""

import threading

import pika
import structlog
from pika.exceptions import ChannelClosedByBroker

from finishd.broker.link import LinkState
from finishd.broker.publisher import Publisher, Token
from finishd.broker.topology import ALERTS, FORBIDDEN, MissingError, Topology
from finishd.config.amqp import AmqpConfig

log = structlog.get_logger()

REMEDY = (
    "run this release's deploy/rabbitmq/definitions.py as at the installation, and load its "
    "result with `rabbitmqctl import_definitions`"
)
_ASK_AGAIN_S = 30


def may_use_alerts(connection: pika.Connection, topology: Topology) -> bool:
    """Removing a binding that is not there changes nothing, and needs the right to bind."""
    channel = connection.channel()
    try:
        channel.queue_unbind(topology.queue_name(ALERTS), topology.exchange, "finishd.no-such-key")
    except ChannelClosedByBroker as refusal:
        return bool(refusal.reply_code != FORBIDDEN)
    channel.close()
    return True


def lacks_rights(topology: Topology) -> str:
    return f"this user has no rights to {topology.queue_name(ALERTS)}"


class AlertPublisher(Publisher[Token]):
    """What the broker forbids counts as settled, or it would wait in the store for ever."""

    def __init__(self, amqp: AmqpConfig, topology: Topology, wake: threading.Event) -> None:
        super().__init__(amqp, topology, wake)
        self.warning: str | None = None
        self._news = threading.Event()
        self._key_refused = False

    def _declare(self, connection: pika.Connection) -> None:
        if not may_use_alerts(connection, self._topology):
            raise PermissionError(lacks_rights(self._topology))
        super()._declare(connection)

    def _serve(self) -> None:
        self._news.clear()
        queue = self._topology.queue_name(ALERTS)
        try:
            super()._serve()
        except PermissionError as error:
            self._give_up(str(error))
        except MissingError as error:
            if error.name != queue:
                raise
            self._give_up(f"{queue} is not there, and this user may not create it")
        except ChannelClosedByBroker as error:
            if error.reply_code != FORBIDDEN:
                raise
            self._key_refused = "topic" in error.reply_text
            self._give_up("this user may not publish them")

    def _give_up(self, reason: str) -> None:
        """For those at hand. The broker is asked again for the next, and now and then."""
        if not self.warning:
            log.warning("alerts_not_published", broker=self.address, reason=reason, remedy=REMEDY)
        self.warning = f"alerts are not published, since {reason}; {REMEDY}"
        self.state = LinkState.DOWN
        while self._unsent:
            self._settled.append((self._unsent.popleft().token, True))
        self._wake.set()
        self._news.wait(_ASK_AGAIN_S)

    def _interrupt(self) -> None:
        self._news.set()
        super()._interrupt()

    def _connected(self) -> None:
        self.state, self.last_error = LinkState.UP, None
        # Only a message that gets through shows the right to its routing key.
        if not self._key_refused:
            self._allowed()

    def _check(self) -> None:
        if self._confirmed:
            self._allowed()
        super()._check()

    def _allowed(self) -> None:
        if self.warning:
            log.info("alerts_published", broker=self.address)
        self.warning, self._key_refused = None, False

    def _log_failure(self, error: Exception, retry_in_s: float) -> None:
        """The other connection tells of a broker that is down."""
        log.debug("alerts_delayed", error=self.last_error, retry_in_s=retry_in_s)
