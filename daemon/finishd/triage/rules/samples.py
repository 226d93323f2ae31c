"""Run the samples of rules and of the vocabulary, and try a rule's expressions for speed."""

from collections.abc import Iterator

from finishd.model.verdict import Evidence
from finishd.triage.rules.backtracking import LIMIT_S, LINE_CHARS, slow_line
from finishd.triage.rules.load import SITE_PRIORITY, pattern_problem
from finishd.triage.rules.rule import RULE_TRAITS, Role, Rule, Trait
from finishd.triage.rules.vocabulary import Term
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.scanner import Scanner
from finishd.triage.scan.tail import TailLine

_NO_EVIDENCE = (Role.HARMLESS, Role.STEP, Role.CHECKPOINT)


def problems(rule: Rule, scanner: Scanner) -> Iterator[str]:
    """What is wrong with one of the scanner's rules."""
    if problem := pattern_problem(rule):
        yield problem
        return
    if not rule.matches:
        yield "it has no sample in matches"
    for sample in rule.matches:
        if rule not in rules_matching(sample, scanner):
            yield f"it does not match: {sample}"
        elif rule.role not in _NO_EVIDENCE:
            winner = winning_rule(sample, scanner)
            if winner is None:
                yield f"its line is taken for harmless, or for a quotation: {sample}"
            elif _is_outdone(rule, winner):
                yield f"its line goes to {winner.id}, which says {winner.cause}: {sample}"
    for sample in rule.ignores:
        if rule in rules_matching(sample, scanner) and (
            rule.role in _NO_EVIDENCE or winning_rule(sample, scanner)
        ):
            yield f"it does not ignore: {sample}"


def term_problems(term: Term) -> Iterator[str]:
    """What is wrong with a term of the vocabulary."""
    if not (term.matches and term.ignores):
        yield "it needs a sample in matches and one in ignores"
    yield from (f"it does not match: {each}" for each in term.matches if not term.is_in(each))
    yield from (f"it does not ignore: {each}" for each in term.ignores if term.is_in(each))


def slowness(rule: Rule) -> Iterator[str]:
    """A warning for each of the rule's expressions that one line can keep busy."""
    for key, expression in rule.expressions.items():
        if expression and (miss := slow_line(expression)):
            start = f"{miss.start!r} and then " if miss.start not in ("", miss.filler) else ""
            yield (
                f"its {key} is slow: backtracking takes over {LIMIT_S:g} s on {LINE_CHARS:,} "
                f"characters of {start}{miss.filler!r} repeated. Let no two repeats match the "
                r"same text: write [\w ]+ for (\w+ ?)+, and .{0,80} or [^:]* for .*"
            )


def rules_matching(line: str, scanner: Scanner) -> list[Rule]:
    chunk = _chunk(line)
    text = chunk.text(0, len(chunk.data))
    hint = TailLine(Evidence(line=1, text=text), scanner).hint()
    return (
        scanner.matching_rules(text) + ([hint.rule] if hint else []) + scanner.progress_rules(text)
    )


def winning_rule(line: str, scanner: Scanner) -> Rule | None:
    """The rule that the line would be evidence for, if it stood in a log."""
    hits = [each.hit for each in scanner.scan(_chunk(line)) if each.hit]
    if hits:
        return max(hits, key=lambda hit: hit.rule.context is not None).rule
    first = next(iter(rules_matching(line, scanner)), None)
    return first if first and first.role is Role.HINT else None


def line_traits(line: str, rule: Rule, scanner: Scanner) -> list[Trait]:
    """Those that the winning `rule` gives or the words show, of the ones that a rule can give."""
    traits = next((each.hit.traits for each in scanner.scan(_chunk(line)) if each.hit), rule.traits)
    return [trait for trait in RULE_TRAITS if trait in traits]


def _is_outdone(rule: Rule, winner: Rule) -> bool:
    overridden = winner.priority >= SITE_PRIORITY > rule.priority
    return rule.role is Role.CAUSE and winner.cause is not rule.cause and not overridden


def _chunk(line: str) -> Chunk:
    return Chunk(line.encode(errors="surrogateescape"))
