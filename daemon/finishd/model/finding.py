"""The result of one check."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """An `error` keeps finishd from doing its job, and a `warning` from doing all of it."""

    level: Literal["ok", "warning", "error"]
    check: str
    summary: str
    remedy: str | None = None


def ok(check: str, summary: str) -> Finding:
    return Finding("ok", check, summary)


def warning(check: str, summary: str, remedy: str) -> Finding:
    return Finding("warning", check, summary, remedy)


def error(check: str, summary: str, remedy: str) -> Finding:
    return Finding("error", check, summary, remedy)
