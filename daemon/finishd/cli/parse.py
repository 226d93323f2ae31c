"""`finishd parse`."""

import sys

import click

from finishd.cli.filters import parse_zone
from finishd.cli.options import timezone_option
from finishd.cli.show.text import complain
from finishd.errors import InputError
from finishd.model.escaping import escape_json
from finishd.model.message import encode, finished_message
from finishd.schedulers.offline import describe, read_endings
from finishd_parsers.records import Malformed


@click.command(short_help="Print the endings in scheduler logs as JSON lines.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@timezone_option
@click.option(
    "--cluster", metavar="NAME", help="The cluster's name where records give none; part of the ids."
)
def parse(files: tuple[str, ...], timezone: str | None, cluster: str | None) -> None:
    """Print a finishd.job.finished message for each ending in these logs, as JSON lines.

    A FILE is an LSF lsb.acct, a Slurm jobcomp file or an HTCondor event log, plain or gzipped,
    or - for standard input. Give rotated files oldest first. It keeps no state and reads no
    config, so to get the daemon's ids, give its timezone and cluster.

    Malformed records are named on standard error, and reading goes on. The exit status is 1 if
    a file could not be read.
    """
    zone = parse_zone(timezone)
    unreadable: list[InputError] = []

    def on_unreadable(error: InputError) -> None:
        unreadable.append(error)
        complain(str(error))

    def on_malformed(name: str, record: Malformed) -> None:
        complain(describe(name, record))

    out = sys.stdout.buffer
    on_terminal = out.isatty()
    for ending in read_endings(
        files, zone=zone, cluster=cluster, on_malformed=on_malformed, on_unreadable=on_unreadable
    ):
        line = encode(finished_message(ending))
        out.write(escape_json(line) + b"\n")
        if on_terminal or "-" in files:
            out.flush()
    out.flush()
    if unreadable:
        sys.exit(1)
