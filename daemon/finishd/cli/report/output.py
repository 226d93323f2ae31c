"""What the reports share on the way out: options, remarks and files."""

import contextlib
import csv
import importlib.util
import io
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
import msgspec

from finishd.cli.show.text import printable
from finishd.errors import FinishdError
from finishd.model.escaping import escape_json
from finishd.model.masking import mask_secrets, masked
from finishd.model.words import counted
from finishd.reports.remarks import Remarks

if TYPE_CHECKING:
    import polars as pl

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)
PICTURES = (".png", ".svg")

# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
_FORMULA = r"^(\s*[=+@＝＋＠－-]|[\t\r])"  # noqa: RUF001
_PLAIN_CELL = r"^(?:[0-9A-Za-z_.-]{0,18}|[0-9:T+_.-]+)$"
_NAMED_ON_SCREEN = 10

node_option = click.option(
    "--node", metavar="NAME", help="The node of samples that name none, such as nvidia-smi's."
)


def need_extra(*modules: str) -> None:
    if absent := [each for each in modules if importlib.util.find_spec(each) is None]:
        raise FinishdError(
            f"this report needs {' and '.join(absent)}; install finishd with its reports extra, "
            "in its source folder: pip install '.[reports]'"
        )


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], *, pictures: bool = False
) -> None:
    """Refuse, before the work, what could not be written or should not be."""
    read = [each for each in inputs if each]
    if sum(str(each) == "-" for each in read) > 1:
        raise click.UsageError("only one input can be standard input")
    for out in filter(None, outputs):
        if out.suffix.lower() in (".pdf", ".xlsx", ".jpg", *(() if pictures else PICTURES)):
            raise click.BadParameter(
                f"this report is not written as {out.suffix}", param_hint="--out"
            )
        if out.is_file() and any(each.is_file() and out.samefile(each) for each in read):
            raise click.UsageError(f"{printable(str(out))} is an input; name another output")


def print_remarks(remarks: Remarks) -> None:
    """On standard error, so that they are seen wherever the report goes."""
    for note in remarks.notes:
        _aside("Note", note)
    if remarks.unread_count:
        named = [printable(str(each)) for each in remarks.unread[:_NAMED_ON_SCREEN]]
        if remarks.unread_count > len(named):
            named.append(f"and {remarks.unread_count - len(named):,} more; --json names more")
        heading = f"{counted(remarks.unread_count, 'row')} could not be read, wholly or in part:"
        _aside("Warning", "\n  ".join([heading, *named]))


def _aside(label: str, text: str) -> None:
    first, *others = map(printable, f"{label}: {text}".split("\n"))
    if sys.stderr.isatty():
        first = textwrap.fill(first, shutil.get_terminal_size().columns, subsequent_indent="  ")
    first = click.style(label, fg="yellow") + first.removeprefix(label)
    click.echo("\n".join([first, *others]), err=True)


def json_text(document: Mapping[str, Any], remarks: Remarks) -> str:
    said = {"notes": remarks.notes, "unread_count": remarks.unread_count, "unread": remarks.unread}
    text = msgspec.json.encode(masked(msgspec.to_builtins({**document, **said})))
    return escape_json(msgspec.json.format(text)).decode()


def print_json(text: str) -> None:
    """In UTF-8, whatever the locale."""
    click.echo(text.encode())


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """The file, in a folder that is made if need be. `-` is standard output."""
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            yield file
    except OSError as error:
        reason = error.strerror or error
        raise FinishdError(f"cannot write {path}: {reason}; name another file with --out") from None


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode(errors="replace"))


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A small CSV file, in which unknown values are empty."""
    text, safe = io.StringIO(), _guard_for(path)
    csv.writer(text).writerows(
        [re.sub(_FORMULA, r"'\1", safe(cell)) if isinstance(cell, str) else cell for cell in row]
        for row in (header, *rows)
    )
    write_text(path, text.getvalue())


def write_frame(path: Path, frame: "pl.DataFrame") -> None:
    """A CSV file of any size, in which unknown values are `N/A`."""
    import polars as pl

    safe = _guard_for(path)
    for column in frame.select(pl.col(pl.String)).iter_columns():
        # Most cells are ids, states and figures, and there may be millions.
        words = column.filter(~column.str.contains(_PLAIN_CELL)).unique()
        if changed := {old: new for old in words if (new := safe(old)) != old}:
            frame = frame.with_columns(column.replace(changed))
    with writing(path) as file:
        guarded = frame.with_columns(pl.col(pl.String).str.replace(_FORMULA, "'${1}"))
        guarded.write_csv(file, null_value="N/A")


def _guard_for(path: Path) -> Callable[[str], str]:
    return printable if to_stdout(path) and sys.stdout.isatty() else mask_secrets


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def to_stdout(*paths: Path | None) -> bool:
    """Whether a file goes to standard output, which then must hold nothing else."""
    return any(str(each) == "-" for each in paths)


def print_written(*paths: Path | None) -> None:
    if written := [printable(str(each)) for each in paths if each]:
        click.echo("\n" + "\n".join(f"Wrote {each}" for each in written))
