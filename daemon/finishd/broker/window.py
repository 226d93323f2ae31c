"""The messages that are on their way to the broker, and what it has answered."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic

import structlog

from finishd.broker.link import LinkState
from finishd.broker.publisher import MAX_MESSAGE_BYTES, Outgoing, Publisher, Token

log = structlog.get_logger()

_LAST_WAIT_S = 2


def refusal_problem(routing_key: str) -> str:
    return (
        f"the broker refuses messages such as {routing_key}, so they wait; "
        "find the full queue with `rabbitmqctl list_queues`, and consume it or raise its limit"
    )


def log_refusal(count: int, routing_key: str, retry_in_s: float) -> None:
    log.warning(
        "messages_refused",
        reason="no queue is bound, or the queue is full",
        count=count,
        routing_key=routing_key,
        retry_in_s=retry_in_s,
    )


@dataclass
class Answers(Generic[Token]):
    held: list[Outgoing[Token]] = field(default_factory=list)
    """Each of our queues for them holds them."""
    refused: list[Outgoing[Token]] = field(default_factory=list)
    too_large: list[Outgoing[Token]] = field(default_factory=list)
    """They were not sent, and never can be."""

    def __len__(self) -> int:
        return len(self.held) + len(self.refused) + len(self.too_large)


class Window(Generic[Token]):
    """A message is in it from `send` until its answer is cleared. For use from one thread.

    Answers stay until `clear_answers`, so none is lost if acting on them fails.
    """

    def __init__(self, link: Publisher[Token], size: int) -> None:
        self.link = link
        self.answers: Answers[Token] = Answers()
        self._size = size
        self._open: dict[Token, Outgoing[Token]] = {}
        self.link.start()

    def __contains__(self, token: Token) -> bool:
        return token in self._open

    @property
    def room(self) -> int:
        """How many more may be sent. Confirmed ones take no room, unless they pile up."""
        confirmed = len(self.answers) + self.link.unchecked
        return 0 if confirmed > self._size else self._size - len(self._open) + confirmed

    def send(self, messages: Iterable[Outgoing[Token]]) -> None:
        fitting: list[Outgoing[Token]] = []
        for message in messages:
            self._open[message.token] = message
            fits = len(message.body) <= MAX_MESSAGE_BYTES
            (fitting if fits else self.answers.too_large).append(message)
        if fitting:
            self.link.publish(fitting)

    def collect_answers(self) -> None:
        for token, held in self.link.settled():
            (self.answers.held if held else self.answers.refused).append(self._open[token])

    def clear_answers(self) -> None:
        answers, self.answers = self.answers, Answers()
        for message in (*answers.held, *answers.refused, *answers.too_large):
            del self._open[message.token]

    def close(self) -> None:
        """Wait briefly for the confirms under way: each one saves a repeat."""
        deadline = time.monotonic() + _LAST_WAIT_S
        while self.link.state is LinkState.UP and len(self.answers) < len(self._open):
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
            self.collect_answers()
        self.link.close()
