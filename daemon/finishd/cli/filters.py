"""The options that choose among stored jobs and messages, and the times that options name."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

import click

from finishd.config.zone import find_zone
from finishd.files.names import path_text
from finishd.model.decision import DecisionKind
from finishd.model.ending import Scheduler, State
from finishd.model.verdict import Cause
from finishd_parsers.hostlist import expand_hostlist
from finishd_parsers.units import parse_length_s

_MOST_NODES = 256


def one_of(values: Iterable[str]) -> click.Choice[str]:
    return click.Choice([str(each) for each in values], case_sensitive=False)


def _users(_context: click.Context, _option: object, given: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(path_text, given))


def _nodes(_context: click.Context, _option: object, given: Iterable[str]) -> tuple[str, ...]:
    names: list[str] = []
    for text in map(path_text, given):
        try:
            names += expand_hostlist(text) if "[" in text or "," in text else [text]
        except ValueError as error:
            raise click.BadParameter(f"{error}; write it like gpu01 or gpu[01-08]") from None
    if len(names) > _MOST_NODES:
        raise click.BadParameter(f"that is {len(names):,} nodes; name at most {_MOST_NODES}")
    return tuple(names)


user_option = click.option(
    "--user", "users", multiple=True, metavar="NAME", callback=_users, help="Only this user's jobs."
)
scheduler_option = click.option(
    "--scheduler",
    "schedulers",
    multiple=True,
    type=one_of(Scheduler),
    help="Only this scheduler's jobs.",
)
state_option = click.option(
    "--state",
    "states",
    multiple=True,
    type=one_of(State),
    metavar="STATE",
    help="Only this state, such as failed.",
)
cause_option = click.option(
    "--cause",
    "causes",
    multiple=True,
    type=one_of(Cause),
    metavar="CAUSE",
    help="Only this cause, such as hang.",
)
decision_option = click.option(
    "--decision", "decisions", multiple=True, type=one_of(DecisionKind), help="Only this decision."
)
node_option = click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="NAME",
    callback=_nodes,
    help="Only what ran on this node, or on one of a list such as gpu[01-08].",
)
since_option = click.option(
    "--since", metavar="WHEN", help="From this time, or this long ago: 2026-03-01T08:00, 12h."
)
failed_option = click.option("--failed", is_flag=True, help="Leave out clean completions.")


def parse_zone(name: str | None) -> tzinfo:
    try:
        return find_zone(name)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--timezone") from None


def parse_moment(text: str | None, zone: tzinfo, option: str) -> datetime | None:
    """The time that `option` names, as an age or as a date or time in `zone`."""
    if text is None:
        return None
    try:
        if (ago_s := parse_length_s(text)) is not None:
            return datetime.now(UTC) - timedelta(seconds=ago_s)
        moment = datetime.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is neither an age such as 12h nor a time such as 2026-03-01T08:00",
            param_hint=option,
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or zone)


def parse_length(text: str, option: str) -> timedelta:
    length_s = parse_length_s(text)
    if not length_s or length_s > 365 * 86400:
        problem = f"{text!r} is no length of time up to a year, such as 90m, 2h or 1d"
        raise click.BadParameter(problem, param_hint=option)
    return timedelta(seconds=length_s)
