"""`finishd test-notice`."""

import socket
import sys
from pathlib import Path

import click

from finishd.checkup.environment import take_service_environment
from finishd.cli.caller import who
from finishd.cli.options import config_option, json_option
from finishd.cli.show.text import echo_json, printable
from finishd.config.load import load_config
from finishd.errors import ConfigError
from finishd.files.access import own_name
from finishd.model.notice import ADMINS, Part
from finishd.stages.notify.channels import OWNERS, NotDeliveredError, channels_for, make_channels
from finishd.stages.notify.wording import make_notice


@click.command("test-notice", short_help="Send a test notice, and say what came of it.")
@click.option("--user", metavar="NAME", help="Send it as to the owner of a job.")
@config_option
@json_option
def test_notice(user: str | None, config_path: Path | None, as_json: bool) -> None:
    """Send a notice now: to the administrators, or with --user to that user.

    It needs no daemon. The exit status is 1 if any channel did not take it.
    """
    take_service_environment(config_path)
    config = load_config(config_path)
    channels = make_channels(config.notify)
    if not (names := channels_for(user or ADMINS, list(channels))):
        if not user and OWNERS in channels:
            raise ConfigError(f"only {OWNERS} is set; name an owner, as in --user {own_name()}")
        if user and OWNERS in channels:
            raise ConfigError(f"{user!r} is no name of a user, and so gets no notices")
        raise ConfigError(f"{OWNERS if user else 'notify.urls'} is not set; see docs/notices.md")
    part = Part(
        kind="test",
        heading="A test notice",
        summary=f"{who()} sent this from {socket.gethostname()}, to see whether notices reach you.",
        advice="Nothing.",
        link=config.web.url,
    )
    notice, failed = make_notice(user, part.heading, [part]), False
    for name in names:
        try:
            channels[name].send(notice)
            problem = None
        except NotDeliveredError as error:
            problem, failed = str(error), True
        if as_json:
            echo_json({"channel": name, "sent": problem is None, "problem": problem})
        else:
            click.echo(printable(f"{name}: {f'not sent: {problem}' if problem else 'sent'}"))
    sys.exit(failed)
