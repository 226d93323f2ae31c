"""The words with which a job's comment or description speaks to finishd."""

import re
from enum import StrEnum

from finishd_parsers.units import parse_length_s


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])finishd:{pattern}", re.IGNORECASE)


# Other words take a value, so people give this one too. Whatever is no clear yes is a no.
_YES = r"(?:true|yes|y|on|auto|always|1)(?![\w-])"
_CONSENT = _word(rf"(no[-_]?)?restart(?![\w-])(=(?!{_YES})[a-z0-9]{{0,8}})?")
_QUIET = _word(r"quiet(?![\w-])")
_STALL = _word(r"stall=([^\s,;\"']*)")
_GLOB = _word(r"(log|checkpoint)=([^\s,;]{1,1000})")
MOST_GLOBS = 8


class Word(StrEnum):
    AUTO = "auto"
    OFF = "off"
    UNCLEAR = "unclear"
    """Something that cannot be read. It is no consent, and the site's does not stand in."""


StallLimit = float | Word
"""What follows `finishd:stall=`. A number is seconds."""


def consent_in(text: str) -> bool | None:
    """What it says about restarts. A no outweighs a yes."""
    refusals = _CONSENT.findall(text)
    return not any(map(any, refusals)) if refusals else None


def is_quiet(text: str) -> bool:
    return bool(_QUIET.search(text))


def wishes_in(text: str) -> set[str]:
    """The words about restarts and notices, as they were written. They hold nothing private."""
    return {found[0] for word in (_CONSENT, _QUIET) for found in word.finditer(text)}


def globs_in(text: str, word: str) -> tuple[str, ...]:
    """Those that follow `finishd:WORD=`."""
    return tuple(each for key, each in _GLOB.findall(text) if key.lower() == word)[:MOST_GLOBS]


def parse_stall(text: str) -> StallLimit | None:
    text = text.strip().lower()
    return Word(text) if text in (Word.AUTO, Word.OFF) else parse_length_s(text) or None


def stall_in(text: str) -> StallLimit | None:
    """Words that disagree are unclear."""
    said = {parse_stall(each) or Word.UNCLEAR for each in _STALL.findall(text)}
    if len(said) > 1:
        return Word.OFF if Word.OFF in said else Word.UNCLEAR
    return next(iter(said), None)
