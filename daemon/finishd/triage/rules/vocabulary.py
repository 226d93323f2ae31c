"""The words that matter whichever rule matches a line, from `library/vocabulary.toml`."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from finishd.files.toml import read_toml
from finishd.triage.rules.expression import Expression
from finishd.triage.rules.rule import Trait

VOCABULARY = Path(__file__).with_name("library") / "vocabulary.toml"

_PART = re.compile(r"<<(\w+)>>")


class Term(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """Some words, with lines that hold them and lines that only seem to."""

    any_of: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    ignore_case: bool = False
    at_start: bool = False
    matches: tuple[str, ...]
    ignores: tuple[str, ...]

    @property
    def alternatives(self) -> list[str]:
        """Its regular expressions, without `ignore_case` and `at_start`."""
        return [*map(_with_parts, self.any_of), *map(re.escape, self.words)]

    @functools.cached_property
    def pattern(self) -> str:
        either = "|".join(self.alternatives)
        return ("(?i)" if self.ignore_case else "") + (
            f"^(?:{either})" if self.at_start else either
        )

    @functools.cached_property
    def regex(self) -> re.Pattern[str]:
        """Compiled when first needed, since a short log needs few."""
        return re.compile(self.pattern)

    @functools.cached_property
    def expression(self) -> Expression:
        return Expression(self.pattern)

    @functools.cached_property
    def search(self) -> Callable[..., re.Match[str] | None]:
        """Takes a text, and optionally a start and an end."""
        # Python's `search` tries a `^` before several alternatives at every character.
        return self.regex.match if self.at_start else self.expression.search

    def is_in(self, text: str) -> bool:
        return self.search(text) is not None


class _Vocabulary(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    parts: dict[str, list[str]]
    terms: dict[str, dict[str, Term]]
    families: dict[str, tuple[Trait, ...]]


_vocabulary = msgspec.convert(read_toml(VOCABULARY, "the vocabulary"), _Vocabulary)

TERMS = {
    f"{group}.{name}": term
    for group, terms in _vocabulary.terms.items()
    for name, term in terms.items()
}


def family_traits(rule_id: str) -> tuple[Trait, ...]:
    """The traits of a rule that gives none."""
    return _vocabulary.families.get(rule_id.partition(".")[0], ())


def _with_parts(expression: str) -> str:
    return _PART.sub(lambda part: _with_parts("|".join(_vocabulary.parts[part[1]])), expression)
