"""`finishd report collectives`."""

from pathlib import Path

import click
import msgspec

from finishd.cli.options import json_option
from finishd.cli.show.text import complain, echo_json, printable
from finishd.model.collectives import ADVICE, Finding
from finishd.model.words import counted
from finishd.reports.remarks import Remarks

_MOST_NAMED = 10
_COLOURS = {Finding.NONE: "green", Finding.UNDECIDED: "yellow"}


@click.command()
@click.argument(
    "paths",
    metavar="DIR...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
)
@json_option
def collectives(paths: tuple[Path, ...], as_json: bool) -> None:
    """Name the ranks that hung a job, from PyTorch's flight-recorder dumps.

    DIR holds a pickle or a JSON file for each rank, whose name ends in the rank. The files
    themselves may be named instead. Nothing in them is ever run.
    """
    from finishd.reports.collectives import analyze_dumps
    from finishd.triage.collectives.analysis import name_ranks

    remarks = Remarks()
    found, dumps = analyze_dumps(paths, remarks)
    for each in remarks.unread[:_MOST_NAMED]:
        complain(f"{each.file} was not read: {each.reason}")
    if (more := remarks.unread_count - _MOST_NAMED) > 0:
        complain(f"nor were {more:,} more; --json names them")
    if as_json:
        said = {"dumps": dumps, "notes": remarks.notes, "unread": remarks.unread}
        echo_json(msgspec.structs.asdict(found) | said)
        return
    heading = f"{found.finding}: {name_ranks(found.ranks)}" if found.ranks else found.finding
    click.secho(heading, fg=_COLOURS.get(found.finding, "red"), bold=True)
    read = found.world_size - len(found.without_dump)
    source = f"From {dumps}: {read:,} of {counted(found.world_size, 'rank')}"
    if found.without_dump:
        source += f", without {name_ranks(found.without_dump)}"
    for line in filter(None, (found.summary, ADVICE.get(found.finding), *remarks.notes)):
        click.echo(printable(line))
    click.secho(printable(source), dim=True)
