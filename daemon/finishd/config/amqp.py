"""The `[amqp]` section."""

from typing import Annotated, Literal

import msgspec

from finishd.config.section import PositiveCount, PositiveSeconds, Section


class AmqpConfig(Section, frozen=True, kw_only=True):
    url: str | None = None
    """amqp:// or amqps://. Without it, messages go to standard output."""
    url_file: str | None = None
    """A file that holds the URL, to keep its password out of the config."""
    exchange: Annotated[str, msgspec.Meta(pattern=r"^[\w.:-]{1,100}$")] = "finishd"
    """Also the prefix of the queues' names."""
    queues: tuple[Literal["finished", "verdicts", "decisions", "alerts"], ...] = (
        "finished",
        "verdicts",
        "decisions",
        "alerts",
    )
    """The quorum queues to declare. Messages of one left out reach only queues of your own."""
    window: PositiveCount = 2000
    """The most messages that await their confirm."""
    blocked_timeout_s: PositiveSeconds = 300
    """Reconnect when a broker alarm has blocked publishing for this long."""
    legacy_finish: bool = False
    """Also publish the `Finish` message of lsf_log_watch.py."""
    ca_file: str | None = None
    """The authority that signed the broker's certificate, if the system does not know it."""
    cert_file: str | None = None
    """A client certificate, for a broker that asks for one."""
    key_file: str | None = None
    """Its key, unless `cert_file` holds it too."""

    @property
    def enabled(self) -> bool:
        return bool(self.url or self.url_file)
