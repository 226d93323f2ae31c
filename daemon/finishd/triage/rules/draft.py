"""A first draft of a site's rule, from one line of a log."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from finishd.model.escaping import escape_text
from finishd.model.secret_forms import MASK
from finishd.model.verdict import Cause
from finishd.triage.scan.prefixes import without_prefix

_MOST_WORDS = 16
_LEAST_LETTERS = 10
_WORD = re.compile(r"(\s*)([(\[{<'\"]*)(\S*?)([)\]}>'\",.:;!]*)(?=\s|$)")
_CODE = re.compile(r"[A-Z]{1,8}[-_]?\d{2,6}")
"""Such as ORA-12170. Another number would be another error."""
_BEFORE_A_CODE = re.compile(r"(?i)error|errno|code|status|signal|xid|rc")
_VARIES = re.compile(rf"[\d/@…]|[^ -~]|{re.escape(MASK[1:-1])}")
_DATE = re.compile("Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec")
_ZONE = re.compile(r"[A-Z]{1,3}T|UTC|[AP]M")
_SPECIAL = re.compile(r"[\\.^$*+?()\[\]{}|]")


class _Word(NamedTuple):
    gap: str
    pattern: str
    fixed: str
    """Its text, if that is the same in another job."""


class Draft(NamedTuple):
    id: str
    pattern: str
    cause: Cause | None
    """None for a line that is no evidence."""
    summary: str = ""
    advice: str = ""
    matches: Sequence[str] = ()
    priority: int | None = None
    remarks: Sequence[str] = ()

    def toml(self) -> str:
        what: dict[str, object] = {"role": "harmless"}
        if self.cause:
            what = {"cause": self.cause, "summary": self.summary, "advice": self.advice}
        keys = {"id": self.id, **what, **({"priority": self.priority} if self.priority else {})}
        pattern = _string(self.pattern) if "'" in self.pattern else f"'{self.pattern}'"
        lines = [
            *(f"# {escape_text(each)}" for each in self.remarks),
            "[[rule]]",
            *(f"{key} = {_string(value)}" for key, value in keys.items()),
            f"pattern = {pattern}",
            "matches = [",
            *(f"    {_string(each)}," for each in self.matches),
            "]",
            "ignores = []",
        ]
        return "\n".join(lines) + "\n"


def pattern_for(line: str) -> tuple[str, list[str]] | None:
    """It and its fixed words. None if the line has too few that would stay the same."""
    words = _words(without_prefix(line.strip()))
    fixed = [at for at, word in enumerate(words) if re.search("[A-Za-z0-9]", word.fixed)]
    words = words[fixed[0] : fixed[-1] + 1][:_MOST_WORDS] if fixed else []
    plain = [word.fixed for word in words if word.fixed]
    if sum(map(str.isalnum, "".join(plain))) < _LEAST_LETTERS:
        return None
    rest = "".join(word.gap + word.pattern for word in words[1:])
    # A code must not pass for the start of a longer one.
    return words[0].pattern + rest + (r"\b" if words[-1].pattern[-1].isdigit() else ""), plain


def rule_id(words: Sequence[str], taken: set[str]) -> str:
    telling = re.findall("[a-z]{3,}", " ".join(words).lower())
    telling = [each for each in telling if each not in ("error", "fatal", "the")] or ["fault"]
    stem = "site." + "_".join(telling[:4])[:48]
    names = (stem if number == 1 else f"{stem}_{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _words(line: str) -> list[_Word]:
    words: list[_Word] = []
    for found in _WORD.finditer(line):
        gap, opening, text, closing = found.groups()
        if not (opening or text or closing):
            continue
        before = words[-1].fixed if words else "0"
        is_code = _CODE.fullmatch(text) or (text.isdigit() and _BEFORE_A_CODE.fullmatch(before))
        of_a_time = _DATE.fullmatch(text) or (not before and _ZONE.fullmatch(text))
        gap = " " if gap == " " else r"\s+"
        if is_code or not (of_a_time or _VARIES.search(text)):
            words.append(_Word(gap, _escaped(opening + text + closing), text))
        elif text.isascii() and text.isdigit():
            words.append(_Word(gap, rf"{_escaped(opening)}\d+{_escaped(closing)}", ""))
        else:
            words.append(_Word(gap, r"\S+", ""))
    return words


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def _string(value: object) -> str:
    """JSON's escapes are TOML's, but for the halves of a character that lies beyond 16 bits."""
    if not isinstance(value, str):
        return str(value)
    written = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in written)
