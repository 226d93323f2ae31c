"""Find the lines of a chunk that a rule or a marker matches."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from finishd.triage.cache import Cache
from finishd.triage.rules import studied
from finishd.triage.rules.expression import Shortlist, expression_of
from finishd.triage.rules.rule import Role, Rule, Trait
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import WHOLE_LINE_BYTES, Chunk, first_of_each_shape
from finishd.triage.scan.hit import ERRORS, Hit
from finishd.triage.scan.markers import DIVIDERS, Marker
from finishd.triage.scan.matcher import Matcher
from finishd.triage.scan.places import Places
from finishd.triage.scan.search import Search
from finishd.triage.scan.steps import StepSearch
from finishd.triage.scan.survey import Survey
from finishd.triage.scan.traits import Severity, is_nvrx_chatter, is_quoted, severity_of

# Of a flood of one rule's lines in one chunk and cycle, only the first and the last say anything.
_FIRST, _FIRST_SYMPTOMS, _LAST = 40, 10, 6
_VETOES_BEFORE_SHORTCUT = 32
_MARGIN = 400
_LONG = 3 * _MARGIN
# A line that is ruled out by its shape costs this much less than one that has to be read.
_UNSUITED_PER_MISS = 10
_CONTEXT_BYTES = 4096
_ODD_LINES = 200
_FATAL_TRAITS = frozenset({Trait.BUG, Trait.CRASH})
_ROLE_ORDER = {role: order for order, role in enumerate(Role)}


class Line(msgspec.Struct, kw_only=True):
    """A line that has a hit, markers or both. `start` and `end` are offsets in its chunk."""

    text: str
    hit: Hit | None
    markers: dict[Marker, re.Match[str]]
    start: int
    end: int
    saved: re.Match[str] | None = None
    """The match of a rule that tells of a checkpoint."""

    @property
    def is_nvrx_chatter(self) -> bool:
        """A marker counts whoever printed it."""
        return not self.markers and is_nvrx_chatter(self.text)


class _Pass:
    def __init__(self, chunk: Chunk, survey: Survey) -> None:
        self.chunk, self.survey = chunk, survey
        self.places = Places(chunk)
        self.lines: dict[int, Line | None] = {}
        self.vetoed_shapes: set[int] = set()
        self.misses: defaultdict[int, int] = defaultdict(int)


class Scanner:
    """A set of rules, ready for use. Build it once; threads may share it."""

    def __init__(self, rules: Iterable[Rule], cache: Cache | None = None) -> None:
        rules = tuple(rules)
        self._unstudied = None
        if cache and not studied.recall(patterns := _all_patterns(rules), cache):
            self._unstudied = patterns, cache
        self._harmless = [rule for rule in rules if rule.role is Role.HARMLESS]
        self.hints = [rule for rule in rules if rule.role is Role.HINT]
        self.steps = StepSearch([rule for rule in rules if rule.role is Role.STEP], cache)
        unsought = (Role.HARMLESS, Role.HINT, Role.STEP)
        self._sought: list[Marker | Rule] = [*Marker, *(r for r in rules if r.role not in unsought)]
        self._patterns = [each.pattern for each in self._sought]
        self._dividers = {index for index, marker in enumerate(Marker) if marker in DIVIDERS}
        self._search = Search(self._patterns, cache)
        self._harmless_shortlist = Shortlist([rule.pattern for rule in self._harmless])
        self._match = Matcher().search

    def fill_cache(self) -> None:
        """Spend a second, once for these rules, to make the scanning of varied logs quicker."""
        self._search.exact.fill_cache()
        if self._unstudied:
            studied.keep(*self._unstudied)
            self._unstudied = None

    def scan(self, chunk: Chunk) -> list[Line]:
        """The lines that matter, in order."""
        survey, size = self._search.survey(chunk.data), len(chunk.data)
        state = _Pass(chunk, survey)

        def places(index: int, low: int, high: int, step: int = 1) -> Iterator[int]:
            ends = survey.between(index, low, high, step)
            return state.places.settled(self._patterns[index], ends, low, high, step)

        for index in sorted(self._dividers & survey.ends.keys()):
            self._confirm(state, index, places(index, 0, size), limit=size)
        fences = sorted({0, *state.lines, size})
        flooded: set[int] = set()
        for index in sorted(survey.ends.keys() - self._dividers):
            first = _FIRST_SYMPTOMS if self._role(index) is Role.SYMPTOM else _FIRST
            for low, high in survey.stretches(index, fences):
                if reached := self._confirm(state, index, places(index, low, high), first):
                    self._confirm(state, index, places(index, reached, high, -1), _LAST)
                    self._search.unused(index, len(survey.ends[index]))
                    flooded.add(index)
        self._find_odd_lines(state, {index for index in flooded if self._role(index) in ERRORS})
        self._search.missed(state.misses)
        return [line for _, line in sorted(state.lines.items()) if line]

    def matching_rules(self, text: str) -> list[Rule]:
        """Every rule that matches a clean line, the one that gets it first."""
        data = text.encode("ascii", "replace")
        found = [self._sought[index] for index in sorted(self._search.candidates(data))]
        rules = [r for r in found if isinstance(r, Rule) and r.role is not Role.CHECKPOINT]
        return [rule for rule, _ in self._excuses(text) + self._ranked(rules, text)]

    def progress_rules(self, text: str) -> list[Rule]:
        """The rules that take a clean line for a step or a checkpoint."""
        saves = [r for r in self._sought if isinstance(r, Rule) and r.role is Role.CHECKPOINT]
        return [rule for rule, _ in self._ranked([*self.steps.rules, *saves], text)]

    def _role(self, index: int) -> Role | None:
        sought = self._sought[index]
        return sought.role if isinstance(sought, Rule) else None

    def _find_odd_lines(self, state: _Pass, flooded: set[int]) -> None:
        """Among thousands of ranks that say the same, the one that differs may be the cause."""
        if not flooded:
            return
        data = state.chunk.data
        rows = first_of_each_shape(data)
        starts = list(rows)
        ends = list(itertools.accumulate(len(row) + 1 for row in rows.values()))
        found = self._search.candidates(b"\n".join(rows.values()))
        for index in sorted(flooded & found.keys()):
            places = ((bisect.bisect(ends, offset), offset) for offset in found[index])
            offsets = (starts[at] + offset - (at and ends[at - 1]) for at, offset in places)
            settled = state.places.settled(self._patterns[index], offsets, 0, len(data))
            self._confirm(state, index, settled, _ODD_LINES)

    def _confirm(self, state: _Pass, index: int, ends: Iterable[int], limit: int) -> int | None:
        """Examine candidates until `limit` lines count. Returns the last, if it stopped early."""
        chunk, pattern, places = state.chunk, self._patterns[index], state.places
        kept = misses = vetoes = low = high = 0
        reached = None
        unsuited: set[int] = set()
        for offset in ends:
            if low < offset <= high:
                continue
            start, end, shape = places[offset]
            low, high = (start + _MARGIN, end - _MARGIN) if end - start > _LONG else (start, end)
            if shape in unsuited:
                misses += 1
                continue
            shortcut = vetoes > _VETOES_BEFORE_SHORTCUT
            if shortcut and shape in state.vetoed_shapes:
                continue
            text = chunk.text(start, end)
            if not (match := self._match(pattern, text)):
                misses += _UNSUITED_PER_MISS
                if not expression_of(pattern).suits(text):
                    unsuited.add(shape)
                continue
            if start not in state.lines:
                state.lines[start] = self._examine(state, start, end, index, match)
            if state.lines[start] is None:
                vetoes += 1
                if shortcut:
                    state.vetoed_shapes.add(shape)
            elif (kept := kept + 1) == limit:
                reached = offset
                break
        state.misses[index] += misses // _UNSUITED_PER_MISS
        return reached

    def _examine(
        self, state: _Pass, start: int, end: int, found_by: int, found: re.Match[str]
    ) -> Line | None:
        """`found` is the match of the pattern `found_by`."""
        text, data = found.string, state.chunk.data
        whole = end - start < WHOLE_LINE_BYTES and text.isascii()
        if not whole or (indices := state.survey.within(start, end + 1)) is None:
            indices = sorted(self._search.candidates(text.encode("ascii", "replace")))
        markers: dict[Marker, re.Match[str]] = {}
        matches: list[tuple[Rule, re.Match[str]]] = []
        for index in indices:
            match = found if index == found_by else self._match(self._patterns[index], text)
            if match and isinstance(sought := self._sought[index], Rule):
                matches.append((sought, match))
            elif match and isinstance(sought, Marker):
                markers[sought] = match
        saved = evidence = None
        for rule, match in self._best_first(matches, data, start, end):
            if rule.role is Role.CHECKPOINT:
                saved = saved or match
            else:
                evidence = evidence or (rule, match)
        if saved and is_quoted(text, saved.start()):
            saved = None
        hit = self._hit(*evidence) if evidence else None
        if not (hit or markers or saved):
            return None
        return Line(text=text, hit=hit, markers=markers, start=start, end=end, saved=saved)

    def _hit(self, rule: Rule, match: re.Match[str]) -> Hit | None:
        text = match.string
        if is_quoted(text, match.start()) or self._excuses(text):
            return None
        severity = severity_of(text, match.end())
        if severity is Severity.MILD and rule.warnings_count:
            severity = Severity.PLAIN
        if severity is Severity.PLAIN and not _FATAL_TRAITS.isdisjoint(rule.traits):
            severity = Severity.FATAL
        return Hit.of(rule, match, text, severity)

    def _excuses(self, text: str) -> list[tuple[Rule, re.Match[str]]]:
        suiting = self._harmless_shortlist.suiting(text)
        return self._ranked([self._harmless[index] for index in suiting], text) if suiting else []

    def _ranked(self, rules: list[Rule], text: str) -> list[tuple[Rule, re.Match[str]]]:
        matches = [(rule, match) for rule in rules if (match := self._match(rule.pattern, text))]
        return self._best_first(matches)

    def _best_first(
        self,
        matches: list[tuple[Rule, re.Match[str]]],
        data: bytes = b"",
        start: int = 0,
        end: int = 0,
    ) -> list[tuple[Rule, re.Match[str]]]:
        """Less those that their rules veto. The line stands at `start` in `data`, if at all."""
        kept = []
        for rule, match in matches:
            if rule.unless and self._match(rule.unless, match.string):
                continue
            if rule.context:
                around = data[max(start - _CONTEXT_BYTES, 0) : end + _CONTEXT_BYTES].decode()
                if not self._match(rule.context, around or match.string):
                    continue
            kept.append((rule, match))
        return sorted(kept, key=_precedence) if len(kept) > 1 else kept


def _all_patterns(rules: Iterable[Rule]) -> list[str]:
    own = (pattern for rule in rules for pattern in rule.expressions.values())
    return [*own, *(each.pattern for each in Marker), *(each.pattern for each in TERMS.values())]


def _precedence(each: tuple[Rule, re.Match[str]]) -> tuple[int, int, int]:
    rule, match = each
    return -rule.priority, _ROLE_ORDER[rule.role], -len(match[0])
