"""Our own log: to standard error, as JSON unless that is a terminal."""

import logging
import sys
from contextlib import suppress

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from finishd.model.escaping import escape_json, escape_text
from finishd.model.masking import masked


def _make_safe(_logger: object, _method: str, event: EventDict) -> EventDict:
    """No secret, and no control character from a job's name, gets into the log."""
    plain = {key: _plain(value) for key, value in event.items()}
    return {key: _escaped(value) for key, value in masked(plain).items()}


def _plain(value: object) -> object:
    """An error or a path becomes text here, while it can still be masked."""
    return msgspec.to_builtins(value, enc_hook=ascii)


def _escaped(value: object) -> object:
    return "\n".join(map(escape_text, value.split("\n"))) if isinstance(value, str) else value


def _as_json(_logger: object, _method: str, event: EventDict) -> str:
    return escape_json(msgspec.json.encode(event, enc_hook=ascii)).decode()


class _Logger(structlog.WriteLogger):
    """Our own log may be on the disk that is full, and a lost line must not end a stage."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def set_up_logs(level: str = "info") -> None:
    terminal = sys.stderr.isatty()
    render: Processor = structlog.dev.ConsoleRenderer(sort_keys=False) if terminal else _as_json
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(
                fmt="%H:%M:%S" if terminal else "iso", utc=not terminal
            ),
            structlog.processors.format_exc_info,
            _make_safe,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=lambda: _Logger(sys.stderr),
    )
