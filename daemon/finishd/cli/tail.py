"""`finishd tail`."""

import contextlib
from datetime import tzinfo
from pathlib import Path
from typing import Any, get_args

import click
from rich.text import Text

from finishd.cli import filters
from finishd.cli.options import amqp_url_option, config_option, json_option, state_dir_option
from finishd.cli.show.messages import MessageTable
from finishd.cli.show.text import echo_json, printable
from finishd.config.load import load_config
from finishd.errors import ConfigError
from finishd.model.decision import DecisionKind
from finishd.model.message import DecisionMessage, FinishedMessage, Kind, Message
from finishd.model.verdict import Action
from finishd.service.logging import set_up_logs
from finishd.service.monitoring import feeds
from finishd.service.monitoring.status import reading
from finishd.store.query import Query


class _Table(MessageTable):
    """Also shows what the daemon's table leaves out, if that is what was asked for."""

    def __init__(self, zone: tzinfo, wanted: Query) -> None:
        super().__init__(zone)
        self._no_verdicts = bool(wanted.kinds) and "verdict" not in wanted.kinds
        self._declined = bool(wanted.decisions or wanted.jobs) or "decision" in wanted.kinds

    def _lines(self, message: Message) -> list[Text]:
        match message:
            case FinishedMessage(data=ending) if self._no_verdicts:
                return [self._row(ending, None)]
            case DecisionMessage(data=it) if (
                self._declined and it.decision is DecisionKind.DECLINED
            ):
                said = f"{'':12}job {it.job_id} declined: {it.reason}"
                return [Text(printable(said), style="dim")]
        return super()._lines(message)

    def has_row(self, message: Message) -> bool:
        return bool(self._lines(message))


@click.command(short_help="Show messages as they come.")
@click.option(
    "--type",
    "kinds",
    multiple=True,
    type=filters.one_of(get_args(Kind)),
    help="Only this type of message.",
)
@filters.scheduler_option
@filters.user_option
@click.option("--job", "jobs", multiple=True, metavar="ID", help="A job, or a whole array.")
@filters.state_option
@filters.cause_option
@click.option(
    "--action",
    "actions",
    multiple=True,
    type=filters.one_of(Action),
    help="Only verdicts with this action.",
)
@filters.decision_option
@filters.failed_option
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 10**6),
    metavar="N",
    help="Begin with the newest N in the store. Default: 10.",
)
@click.option("--follow/--no-follow", "-f", default=True, help="Wait for more. Default: yes.")
@click.option("--broker", is_flag=True, help="Listen to RabbitMQ, as --amqp-url does too.")
@amqp_url_option
@config_option
@state_dir_option
@json_option
def tail(
    limit: int | None,
    follow: bool,
    broker: bool,
    amqp_url: str | None,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Show messages from the store or from RabbitMQ, until Ctrl-C.

    Each filter may be given several times, and a message must pass all that are given. On the
    broker it uses a private queue, so it takes nothing from your consumers.
    """
    config = load_config(config_path, {"state_dir": state_dir, "amqp.url": amqp_url})
    wanted = Query(**fields)
    table = _Table(config.zone, wanted)

    def shown(message: Message) -> bool:
        return wanted.matches(message) and (as_json or table.has_row(message))

    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if broker or amqp_url:
            if not config.amqp.enabled:
                raise ConfigError(
                    "there is no broker to listen to: give --amqp-url or set amqp.url"
                )
            if limit or not follow:
                raise click.UsageError("the broker has no past to show: drop -n and --no-follow")
            set_up_logs(config.log_level)
            kinds, schedulers = wanted.kinds or ["*"], wanted.schedulers or ["*"]
            keys = [f"{kind}.{scheduler}.#" for kind in kinds for scheduler in schedulers]
            batches = feeds.from_broker(config.amqp, shown, keys)
        else:
            store = stack.enter_context(reading(config.state_path))
            batches = feeds.from_store(store, shown, 10 if limit is None else limit, follow=follow)
        for batch in batches:
            if as_json:
                for message in batch:
                    echo_json(message)
            else:
                table.show(batch)
