"""Tables that fit the terminal, and that are whole when they go to a pipe or a file."""

import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import click
from rich.cells import cell_len, set_cell_size

from finishd.cli.show.text import printable

_GAP = "  "
_LEAST_TEXT = 12


@dataclass
class _Column:
    name: str
    heading: list[str]
    cells: list[str]
    numeric: bool
    width: int = 0

    def measure(self) -> None:
        self.width = max(map(cell_len, self.heading + self.cells))

    def padded(self, text: str) -> str:
        room = self.width - cell_len(text)
        if room < 0:
            return set_cell_size(text, self.width - 1) + "…"
        return " " * room + text if self.numeric else text + " " * room


def terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_heading(text: str) -> None:
    click.secho(printable(text), bold=True)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    formats: Mapping[str, str] | None = None,
    shorten: Collection[str] = (),
    spare: Sequence[str] = (),
    colours: Mapping[str, str] | None = None,
) -> None:
    """Print rows, with numbers in the `formats` of their columns and None as `N/A`.

    To fit a terminal, headings are folded, then the columns of `shorten` are cut, then those of
    `spare` are left out, the first first. A cell that is a key of `colours` gets that colour.
    """
    values = list(zip(*rows, strict=True))
    if not values:
        click.echo("(none)")
        return
    columns = [
        _Column(
            name,
            [printable(name)],
            [_shown(value, (formats or {}).get(name)) for value in column],
            numeric=not any(isinstance(value, str) for value in column),
        )
        for name, column in zip(header, values, strict=True)
    ]
    for column in columns:
        column.measure()
    if width := terminal_width():
        columns = _fitted(columns, width, shorten, spare)
    depth = max(len(column.heading) for column in columns)
    for level in range(-depth, 0):
        words = (each.padded(([""] * depth + each.heading)[level]) for each in columns)
        click.secho(_GAP.join(words).rstrip(), bold=True)
    click.secho(_GAP.join("-" * column.width for column in columns), dim=True)
    lines = []
    for index in range(len(values[0])):
        cells = []
        for column in columns:
            text = column.cells[index]
            colour = None if column.name in shorten else (colours or {}).get(text)
            cells.append(
                click.style(column.padded(text), colour) if colour else column.padded(text)
            )
        lines.append(_GAP.join(cells).rstrip())
    click.echo("\n".join(lines))


def _shown(value: object, spec: str | None) -> str:
    if value is None:
        return "N/A"
    return printable(value) if isinstance(value, str) else format(value, spec or "")


def _fitted(
    columns: list[_Column], width: int, shorten: Collection[str], spare: Sequence[str]
) -> list[_Column]:
    def excess(*, cut: bool) -> int:
        widths = [
            min(each.width, _LEAST_TEXT) if cut and each.name in shorten else each.width
            for each in columns
        ]
        return sum(widths) + len(_GAP) * (len(columns) - 1) - width

    if excess(cut=False) > 0:
        for column in columns:
            if column.name not in shorten:
                column.heading = re.split("[_ ]", column.heading[0])
                column.measure()
    for name in spare:
        if excess(cut=True) > 0:
            columns = [each for each in columns if each.name != name]
    elastic = [each for each in columns if each.name in shorten]
    while excess(cut=False) > 0 and any(each.width > _LEAST_TEXT for each in elastic):
        max(elastic, key=lambda each: each.width).width -= 1
    return columns
