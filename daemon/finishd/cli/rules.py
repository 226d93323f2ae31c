"""`finishd rules`."""

import shlex
import sys
from pathlib import Path

import click

from finishd.cli.options import config_option, json_option, rules_dir_option, state_dir_option
from finishd.cli.show.text import echo_json, printable
from finishd.config.load import load_config
from finishd.errors import FinishdError
from finishd.model.words import counted
from finishd.triage.rules.backtracking import OutOfTimeError, time_limit
from finishd.triage.rules.load import LIBRARY, load_rules
from finishd.triage.rules.rule import Role, Rule
from finishd.triage.rules.samples import (
    line_traits,
    problems,
    rules_matching,
    slowness,
    term_problems,
    winning_rule,
)
from finishd.triage.rules.vocabulary import TERMS, VOCABULARY
from finishd.triage.scan.scanner import Scanner

_PATIENCE_S = 4


@click.group()
def rules() -> None:
    """List, test and suggest the rules that explain failures."""


@rules.command("list", short_help="List the rules in force.")
@click.argument("words", metavar="[WORD]...", nargs=-1)
@config_option
@rules_dir_option
@json_option
def list_rules(
    words: tuple[str, ...], config_path: Path | None, rules_dir: str | None, as_json: bool
) -> None:
    """List the rules in force, or those whose id, cause, role or summary holds every WORD.

    With --json each line is a whole rule. A star marks the site's own.
    """
    chosen = [
        rule
        for rule in sorted(_load(config_path, rules_dir), key=lambda rule: rule.id)
        if all(word.lower() in _row(rule, 0).lower() for word in words)
    ]
    width = max((len(rule.id) for rule in chosen), default=0)
    for rule in chosen:
        if as_json:
            echo_json(rule)
        else:
            click.echo(_row(rule, width))
    if not chosen:
        click.echo("No rule has those words.", err=True)


@rules.command("test", short_help="Check every rule against its sample lines.")
@click.option("--line", "lines", metavar="TEXT", multiple=True, help="Try this line instead.")
@config_option
@rules_dir_option
def test_rules(lines: tuple[str, ...], config_path: Path | None, rules_dir: str | None) -> None:
    """Check every rule, and the vocabulary, against the lines that each must match and ignore.

    It also warns of a pattern that one line can keep busy for long. The exit status is 1 if a
    rule fails.
    """
    loaded = _load(config_path, rules_dir)
    scanner = Scanner(loaded)
    if lines:
        for line in lines:
            _try(line, scanner)
        return
    warnings = {rule.id: found for rule in loaded if (found := list(slowness(rule)))}
    # A slow rule must not take the time of the others' samples.
    quick = Scanner(rule for rule in loaded if rule.id not in warnings) if warnings else scanner
    failing = 0
    for rule in loaded:
        for warning in warnings.get(rule.id, ()):
            click.secho(printable(f"{rule.file}: {rule.id}: warning: {warning}"), fg="yellow")
        found = _problems(rule, scanner if rule.id in warnings else quick)
        failing += bool(found)
        for problem in found:
            click.echo(printable(f"{rule.file}: {rule.id}: {problem}"))
    terms_passed = _test_vocabulary()
    samples = sum(len(rule.matches) + len(rule.ignores) for rule in loaded)
    if failing:
        click.secho(f"{failing} of {len(loaded)} rules failed.", fg="red")
    if failing or not terms_passed:
        sys.exit(1)
    click.secho(f"All {len(loaded)} rules passed, on {samples} sample lines.", fg="green")
    if warnings:
        click.secho(f"Mend what is slow: {', '.join(warnings)}.", fg="yellow")


@rules.command("suggest", short_help="Show the rules that are most worth writing.")
@click.option(
    "--since", default="30d", show_default=True, metavar="WHEN", help="How far back to look."
)
@click.option(
    "--top", type=click.IntRange(0), default=10, show_default=True, metavar="N", help="0 for all."
)
@config_option
@state_dir_option
@json_option
def suggest(
    since: str, top: int, config_path: Path | None, state_dir: str | None, as_json: bool
) -> None:
    """Show the commonest stored failures that no rule explains, and what the model says of them.

    `finishd correct` drafts the rule for each.
    """
    from finishd.cli.filters import parse_moment
    from finishd.learning.wanted import most_wanted
    from finishd.store import stories
    from finishd.store.database import Store
    from finishd.store.query import Query

    config = load_config(config_path, {"state_dir": state_dir})
    query = Query(since=parse_moment(since, config.zone, "--since"), failed=True)
    with Store(config.state_path, create=False) as store:
        wanted = most_wanted(stories.newest_first(store, query))[: top or None]
    for each in wanted:
        if as_json:
            echo_json(each)
            continue
        size = (
            counted(each.attempts, "attempt"),
            counted(each.jobs, "job"),
            counted(each.users, "user"),
        )
        says = f"the model says {each.model_says}" if each.model_says else "unexplained"
        click.secho(f"{', '.join(size)}: {says}", bold=True)
        click.echo(f"  {printable(each.line or '(its log has no line that complains)')}")
        command = f"finishd correct {shlex.quote(each.job_id)} --cause {each.model_says or 'CAUSE'}"
        click.secho(f"  {printable(command)}\n", dim=True)
    if not wanted and not as_json:
        click.echo("Every stored failure of that period whose log says anything has a rule.")


def _test_vocabulary() -> bool:
    found = [f"{name}: {each}" for name, term in TERMS.items() for each in term_problems(term)]
    for problem in found:
        click.secho(printable(f"{VOCABULARY}: {problem}"), fg="red")
    if not found:
        samples = sum(len(term.matches) + len(term.ignores) for term in TERMS.values())
        click.echo(f"All {len(TERMS)} terms of the vocabulary passed, on {samples} sample lines.")
    return not found


def _problems(rule: Rule, scanner: Scanner) -> list[str]:
    try:
        with time_limit(_PATIENCE_S):
            return list(problems(rule, scanner))
    except OutOfTimeError:
        return [f"its samples were given up after {_PATIENCE_S} s, since a pattern is too slow"]


def _load(config_path: Path | None, rules_dir: str | None) -> tuple[Rule, ...]:
    return load_rules(load_config(config_path, {"triage.rules_dir": rules_dir}).triage.rules_path)


def _row(rule: Rule, width: int) -> str:
    own = " " if Path(rule.file).parent == LIBRARY else "*"
    cause = "" if rule.role is Role.HARMLESS else rule.cause
    return printable(f"{rule.id:{width}} {own} {rule.role:8}  {cause:14}  {rule.summary}".rstrip())


def _try(line: str, scanner: Scanner) -> None:
    try:
        with time_limit(_PATIENCE_S):
            matching, winner = rules_matching(line, scanner), winning_rule(line, scanner)
            traits = line_traits(line, winner, scanner) if winner else []
    except OutOfTimeError:
        raise FinishdError(
            f"the line was given up after {_PATIENCE_S} s, since a pattern is too slow; "
            "`finishd rules test` without --line says which, and how to mend it"
        ) from None
    width = max((len(rule.id) for rule in matching), default=0)
    click.secho(printable(line), bold=True)
    for rule in matching:
        click.echo(f"{'>' if rule is winner else ' '} {_row(rule, width)}")
    if traits:
        click.echo(f"  Traits: {', '.join(traits)}")
    if winner is None:
        click.echo("  The line is no evidence." if matching else "  No rule matches.")
