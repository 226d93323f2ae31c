"""The dumps of one run are a series of files: a prefix, and then the rank."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import BinaryIO

from finishd.triage.collectives.trace import Trace, trace_of
from finishd_parsers.flight.dump import MAX_DUMP_BYTES, MAX_RANKS, TOO_LARGE, DumpError, parse_dump

_NAME = re.compile(r"(.*?)(\d+)(\.(?:json|pkl|pickle|pt|dump|bin|trace))?", re.ASCII | re.I | re.S)

Series = dict[int, str]
"""The path of each rank's file."""


def series_in(paths: Iterable[str]) -> dict[str, Series]:
    """By a pattern that names the series, such as `dumps/trace_*.json`."""
    found: dict[str, Series] = defaultdict(dict)
    for path in sorted(paths):
        folder, name = os.path.split(path)
        if (said := _NAME.fullmatch(name)) and int(said[2]) < MAX_RANKS and name[0] != ".":
            pattern = os.path.join(folder, f"{said[1]}*{said[3] or ''}")  # noqa: PTH118
            found[pattern][int(said[2])] = path
    return dict(found)


def read_trace(file: BinaryIO) -> Trace:
    """Raises DumpError or OSError."""
    if os.fstat(file.fileno()).st_size > MAX_DUMP_BYTES:
        raise DumpError(TOO_LARGE)
    return trace_of(parse_dump(file.read(MAX_DUMP_BYTES + 1)))
