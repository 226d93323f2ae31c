"""The words `finishd:quiet` in a job's comment, and the note that finishd may leave there."""

import re

_QUIET = re.compile(r"(?<![\w-])finishd:quiet(?![\w-])", re.IGNORECASE)
_NOTE = re.compile(r" ?\{finishd ([^{}]{1,300})\}")


def is_quiet(comment: str) -> bool:
    return bool(_QUIET.search(comment))


def note_in(comment: str) -> str | None:
    found = _NOTE.search(comment)
    return found[1] if found else None


def with_note(comment: str, note: str) -> str:
    """The owner's words stay as they are, and an earlier note goes."""
    return f"{_NOTE.sub('', comment)} {{finishd {note}}}".lstrip(" ")
