"""The note that finishd may leave in a job's comment."""

import re

_NOTE = re.compile(r" ?\{finishd ([^{}]{1,300})\}")


def note_in(comment: str) -> str | None:
    found = _NOTE.search(comment)
    return found[1] if found else None


def with_note(comment: str, note: str) -> str:
    """The owner's words stay as they are, and an earlier note goes."""
    return f"{_NOTE.sub('', comment)} {{finishd {note}}}".lstrip(" ")
