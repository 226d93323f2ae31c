"""The plain text that a regular expression cannot match without.

Compiling hundreds of expressions takes Hyperscan seconds, and searching for their literals takes it
milliseconds. Python's own expression parser is private and too slow for every start.
"""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    (?: (?P<text> (?: (?: [ -\#%-',\-/->@-Z\]_-z}~]+ | \\[ -/:-@\[-`{-~] ) (?![?*+{]) )+ )
      | (?P<open> \( (?: \?P<\w+> | \?[a-z-]*: | \?<?[=!] | (?!\?) ) )
      | (?P<bar> \| )
      | (?P<nothing> \(\?[a-z]+\) | \\[bBAZ] | [$^] )
      | (?: (?P<close> \) )
          | \[ (?P<pair> [A-Za-z]{2} ) \]
          | (?P<unseen> \\d | [ ] )
          | \[ \^? \]? (?: [^\]\\] | \\. )* \]
          | \\ (?: x.. | u.{4} | U.{8} | N\{.*?\} | \d+ | . )
          | .
        ) (?P<repeat> (?: [?*+] | \{\d*,?\d*\} ) [?+]? )?
    )
    """,
    re.VERBOSE | re.DOTALL,
)
_STRUCTURE = re.compile(r"[()|]|\[\^?\]?(?:[^\]\\]|\\.)*\]|\\.", re.DOTALL)
_VERBOSE = re.compile(r"\(\?[a-z]*x[a-z-]*[:)]")
_FLAGS = re.compile(r"(?:\(\?[a-z]+\))*")
_UNREAD = re.compile(r"\(\?(?:P=|\(|#)")
_NUMBERED = re.compile(r"\\[1-9]")
_OPTIONAL = ("?", "*", "{0", "{,")
_MAX_SPELLINGS = 24
_LONG_ENOUGH = 12
_ANYTHING = [""]
_WORTHLESS = (False, 0, -1, 0)


class Branch(NamedTuple):
    """One alternative of a pattern. A match's shape holds one of each of `needs`, rarest first."""

    pattern: str
    needs: list[list[str]]


def shape_of(text: str) -> str:
    """Lower-case ASCII without digits and spaces: the same on every rank and at every step."""
    return text.lower().encode("ascii", "ignore").translate(None, b"0123456789 ").decode()


def branches_of(pattern: str) -> list[Branch]:
    """The alternatives outside any parentheses, or the whole if they cannot stand alone."""
    if _VERBOSE.search(pattern) or _UNREAD.search(pattern):
        return [Branch(pattern, [])]
    flags = _FLAGS.match(pattern)
    start = head = flags.end() if flags else 0
    depth, parts = 0, []
    for token in _STRUCTURE.finditer(pattern):
        if token[0] == "|" and not depth:
            parts.append(pattern[start : token.start()])
            start = token.end()
        depth += (token[0] == "(") - (token[0] == ")")
    parts.append(pattern[start:])
    if any(map(_NUMBERED.search, parts[1:])):  # Only the first keeps the numbers of its groups.
        return [Branch(pattern, [])]
    return [_branch(pattern[:head] + part) for part in parts]


def _branch(pattern: str) -> Branch:
    whole = _read(pattern, "", in_shape=True)
    needs = [each for each in whole.offered if all(each)] if whole else []
    return Branch(pattern, sorted(needs, key=lambda each: (-min(_shortest(each), 4), len(each))))


def required_literals(pattern: str, avoid: str = "") -> list[str]:
    """Lower-case texts, one of which is in every match. Empty if there are none worth seeking.

    Where the pattern leaves a choice, it falls on texts that are not in the lower-case `avoid`.
    """
    whole = _read(pattern, avoid)
    literals = whole.required if whole else _ANYTHING
    return list(dict.fromkeys(literals)) if _shortest(literals) >= 2 else []


def ends_of(literals: list[str], text: str) -> list[int]:
    """The rising offsets just after each of `literals` in `text`."""
    ends = []
    for literal in literals:
        start = text.find(literal) if literal in text else -1
        while start >= 0:
            ends.append(start + len(literal))
            start = text.find(literal, start + 1)
    ends.sort()
    return ends


def _read(pattern: str, avoid: str, *, in_shape: bool = False) -> "_Group | None":
    if _VERBOSE.search(pattern):
        return None
    group, outer = _Group(avoid), []
    for text, opening, bar, nothing, close, pair, unseen, repeat in _TOKEN.findall(pattern):
        if text:
            plain = _unescape(text) if "\\" in text else text
            group.extend([shape_of(plain) if in_shape else plain.lower()])
        elif bar:
            group.end_branch()
        elif opening:
            outer.append(group)
            group = _Group(avoid, lookaround=opening.endswith(("=", "!")))
        elif close and outer:
            inner, group = group, outer.pop()
            group.add_group(inner, repeat)
        elif pair and not repeat and pair[0].lower() == pair[1].lower():
            group.extend([pair[0].lower()])
        elif not (nothing or (unseen and in_shape)):
            group.end_run()
    group.end_branch()
    return None if outer else group


class _Group:
    """A parenthesis being read. A run is a stretch of it whose every spelling is known."""

    def __init__(self, avoid: str, *, lookaround: bool = False) -> None:
        self.required: list[str] = []
        self.offered: list[list[str]] = []
        """If it has one branch: sets of texts, of each of which a match holds one."""
        self._avoid = avoid
        self._lookaround = lookaround
        self._exact = True
        self._branches = 0
        self._run = self._best = _ANYTHING
        self._best_worth = _WORTHLESS

    def extend(self, spellings: list[str]) -> None:
        many = len(self._run) * len(spellings) > _MAX_SPELLINGS
        if many or (len(spellings) > 1 and _shortest(self._run) >= _LONG_ENOUGH):
            self.end_run()
        if self._run is _ANYTHING:
            self._run = spellings
        else:
            self._run = [head + tail for head in self._run for tail in spellings]

    def end_run(self) -> None:
        self._offer(self._run)
        self._run, self._exact = _ANYTHING, False

    def end_branch(self) -> None:
        self._branches += 1
        if self._exact:
            self.offered.append(self._run)
            self.required += self._run
        else:
            self._offer(self._run)
            self.required += self._best
        self._run = self._best = _ANYTHING
        self._best_worth = _WORTHLESS

    def add_group(self, inner: "_Group", repeat: str) -> None:
        inner.end_branch()
        if inner._lookaround:
            self.end_run()
        elif inner._exact and repeat in ("", "?"):
            self.extend([*inner.required, ""] if repeat else inner.required)
        else:
            self.end_run()
            if not repeat.startswith(_OPTIONAL):
                self._offer(inner.required)
                self.offered += inner.offered if inner._branches == 1 else []

    def _offer(self, literals: list[str]) -> None:
        if literals is _ANYTHING:
            return
        self.offered.append(literals)
        shortest = _shortest(literals)
        rare = shortest > 2 and not (self._avoid and any(each in self._avoid for each in literals))
        worth = rare, min(shortest, _LONG_ENOUGH), -len(literals), shortest
        if worth > self._best_worth:
            self._best, self._best_worth = literals, worth


def _shortest(literals: list[str]) -> int:
    return min(map(len, literals))


def _unescape(text: str) -> str:
    return "\\".join(part.replace("\\", "") for part in text.split("\\\\"))
