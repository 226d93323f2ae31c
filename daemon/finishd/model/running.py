"""A job that is running, as its scheduler lists it."""

import re
from enum import StrEnum

import msgspec

from finishd.model.live import LiveJob
from finishd_parsers.units import parse_length_s

_STALL = re.compile(r"(?<![\w-])finishd:stall=([^\s,;\"']*)", re.IGNORECASE)


class Word(StrEnum):
    AUTO = "auto"
    OFF = "off"
    UNCLEAR = "unclear"
    """Something that cannot be read. It is no consent, and the site's does not stand in."""


StallLimit = float | Word
"""What follows `finishd:stall=`. A number is seconds."""


class RunningJob(msgspec.Struct, frozen=True, kw_only=True):
    live: LiveJob
    """It has a start time."""
    stall: StallLimit | None = None
    gpus: int | None = None
    suspensions: int = 0
    """Rises when the job has been suspended, also between two listings."""
    output_is_live: bool = True
    """False where the scheduler may keep the output back until the job ends."""


def parse_stall(text: str) -> StallLimit | None:
    text = text.strip().lower()
    return Word(text) if text in (Word.AUTO, Word.OFF) else parse_length_s(text) or None


def stall_in(text: str) -> StallLimit | None:
    """What a job's comment or description says. Words that disagree are unclear."""
    said = {parse_stall(each) or Word.UNCLEAR for each in _STALL.findall(text)}
    if len(said) > 1:
        return Word.OFF if Word.OFF in said else Word.UNCLEAR
    return next(iter(said), None)
