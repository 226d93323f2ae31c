"""Errors whose message is for the user: it names the place and the remedy."""

from collections.abc import Iterable


class FinishdError(Exception):
    """The command could not do its job. Shown without a traceback; the exit status is 1."""


class ConfigError(FinishdError):
    """A setting is unknown or has a bad value. The exit status is 2."""


class InputError(FinishdError):
    """A file that the user named cannot be read or understood."""


class StateError(FinishdError):
    """The state folder is in use, damaged, or from a newer release."""


class SchedulerUnavailableError(FinishdError):
    """A scheduler command is missing, timed out or could not reach its controller."""


def either(choices: Iterable[str]) -> str:
    """For a message: "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
