"""The `finishd` command. Each subcommand's module is imported only when it is used."""

import gc
import importlib
import os
import sys
from typing import Any

import click

from finishd.errors import ConfigError, FinishdError


class LazyGroup(click.Group):
    """A group whose commands are given as {name: "module:attribute"}, in the order of its help."""

    def __init__(self, *args: Any, targets: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._targets = targets

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._targets)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._targets:
            return None
        module, _, attribute = self._targets[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # click suggests only commands that are loaded, and none of ours is.
        name = args[0]
        if name not in self._targets and not name.startswith("-") and not ctx.resilient_parsing:
            from finishd.config.load import did_you_mean

            ctx.fail(f"No such command {name!r}{did_you_mean(name, self._targets)}.")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # It quotes the argument at fault, which may be a URL with its password.
            said = error.format_message()
            if (safe := _printable(said)) == said:
                raise
            raise click.UsageError(safe, error.ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # click would cut a summary short where the terminal is narrow; wrap it instead.
        rows = [
            (name, command.get_short_help_str(limit=200))
            for name in self._targets
            if (command := self.get_command(ctx, name))
        ]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    targets={
        "why": "finishd.cli.why:why",
        "run": "finishd.cli.run:run",
        "analyze": "finishd.cli.analyze:analyze",
        "parse": "finishd.cli.parse:parse",
        "report": "finishd.cli.report.group:report",
        "jobs": "finishd.cli.jobs:jobs",
        "running": "finishd.cli.running:running",
        "explain": "finishd.cli.explain:explain",
        "incidents": "finishd.cli.incidents:incidents",
        "nodes": "finishd.cli.nodes:nodes",
        "serve": "finishd.cli.serve:serve",
        "replay": "finishd.cli.replay:replay",
        "pause": "finishd.cli.pause:pause",
        "resume": "finishd.cli.pause:resume",
        "retry": "finishd.cli.retry:retry",
        "correct": "finishd.cli.correct:correct",
        "rejudge": "finishd.cli.rejudge:rejudge",
        "rules": "finishd.cli.rules:rules",
        "init": "finishd.cli.init:init",
        "doctor": "finishd.cli.doctor:doctor",
        "test-notice": "finishd.cli.test_notice:test_notice",
        "status": "finishd.cli.status:status",
        "tail": "finishd.cli.tail:tail",
        "import-offset": "finishd.cli.skip:import_offset",
        "skip-backlog": "finishd.cli.skip:skip_backlog",
        "worker": "finishd.cli.worker:worker",
        "restarter": "finishd.cli.restarter:restarter",
    },
)
@click.version_option(package_name="finishd", message="finishd %(version)s")
def finishd() -> None:
    """Find out why cluster jobs ended, publish it, and restart the jobs that deserve it."""


def _printable(text: str) -> str:
    from finishd.cli.show.text import printable_lines

    return printable_lines(text)


def _show_crash(_kind: object, error: BaseException, _trace: object) -> None:
    import traceback

    click.echo(_printable("".join(traceback.format_exception(error))), err=True, nl=False)


def main() -> None:
    sys.excepthook = _show_crash
    gc.set_threshold(20_000)  # Imports and rules make many objects, and no garbage.
    try:
        finishd(prog_name="finishd")
    except FinishdError as error:
        click.echo(_printable(f"finishd: {error}"), err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        gc.freeze()  # Or Python searches every object for garbage several times as it exits.
