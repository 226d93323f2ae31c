"""Tables that fit the terminal, and that are whole when they go to a pipe or a file."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import click
from rich.cells import cell_len, set_cell_size

from finishd.cli.show.text import printable, terminal_width

_GAP = "  "
_LEAST_TEXT = 12


@dataclass
class Column:
    """Cells that are already printable. Lower `width`, and the longer ones are cut."""

    name: str
    cells: list[str]
    numeric: bool = False
    cut_at_start: bool = False
    paint: Callable[[str], str] = str
    """Gives a padded cell its colour."""
    heading: list[str] = field(init=False)
    width: int = field(init=False)

    def __post_init__(self) -> None:
        self.set_heading([printable(self.name)])

    def set_heading(self, lines: list[str]) -> None:
        self.heading = lines
        self.width = max(map(cell_len, lines + self.cells))

    def padded(self, text: str) -> str:
        room = self.width - cell_len(text)
        if room >= 0:
            return " " * room + text if self.numeric else text + " " * room
        if self.cut_at_start:
            return "…" + set_cell_size(text[::-1], self.width - 1)[::-1]
        return set_cell_size(text, self.width - 1) + "…"


def heading_lines(columns: Sequence[Column]) -> list[str]:
    depth = max(len(column.heading) for column in columns)
    return [
        _GAP.join(each.padded(([""] * depth + each.heading)[level]) for each in columns).rstrip()
        for level in range(-depth, 0)
    ]


def print_rows(columns: Sequence[Column]) -> None:
    cells = ([column.paint(column.padded(cell)) for cell in column.cells] for column in columns)
    click.echo("\n".join(_GAP.join(row).rstrip() for row in zip(*cells, strict=True)))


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

    def paint(cell: str) -> str:
        colour = (colours or {}).get(cell.strip())
        return click.style(cell, colour) if colour else cell

    columns = [
        Column(
            name,
            [_shown(value, (formats or {}).get(name)) for value in column],
            numeric=not any(isinstance(value, str) for value in column),
            paint=str if name in shorten else paint,
        )
        for name, column in zip(header, values, strict=True)
    ]
    if width := terminal_width():
        columns = _fitted(columns, width, shorten, spare)
    for line in heading_lines(columns):
        click.secho(line, bold=True)
    click.secho(_GAP.join("-" * column.width for column in columns), dim=True)
    print_rows(columns)


def _shown(value: object, spec: str | None) -> str:
    if value is None:
        return "N/A"
    return printable(value) if isinstance(value, str) else format(value, spec or "")


def _fitted(
    columns: list[Column], width: int, shorten: Collection[str], spare: Sequence[str]
) -> list[Column]:
    def excess(*, cut: bool) -> int:
        widths = [
            min(each.width, _LEAST_TEXT) if cut and each.name in shorten else each.width
            for each in columns
        ]
        return sum(widths) + len(_GAP) * (len(columns) - 1) - width

    if excess(cut=False) > 0:
        for column in columns:
            if column.name not in shorten:
                column.set_heading(re.split("[_ ]", column.heading[0]))
    for name in spare:
        if excess(cut=True) > 0:
            columns = [each for each in columns if each.name != name]
    elastic = [each for each in columns if each.name in shorten]
    while excess(cut=False) > 0 and any(each.width > _LEAST_TEXT for each in elastic):
        max(elastic, key=lambda each: each.width).width -= 1
    return columns
