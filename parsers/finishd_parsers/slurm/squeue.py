"""squeue's output, in a format that no job name, comment or path can imitate.

Neither `scontrol show job` nor squeue escapes anything. But squeue lets the caller choose what
follows each field, and a user cannot put into a job a marker that is drawn anew for each call.
"""

from collections.abc import Iterator, Sequence

from finishd_parsers.text import decode

_UNSET = dict.fromkeys(("(null)", "N/A", "n/a"), "")


def squeue_format(fields: Sequence[str], marker: str) -> str:
    """The value for `--Format`. `marker` is letters and digits."""
    return ",".join(f"{field}:|{marker}|" for field in fields)


def parse_squeue(data: bytes, fields: Sequence[str], marker: str) -> Iterator[dict[str, str]]:
    """Each job's values by field, with "" for what is unset. Raises ValueError if it is cut."""
    *values, rest = decode(data).split(f"|{marker}|")
    if len(values) % len(fields) or rest.strip():
        raise ValueError("the output does not have the fields that were asked for")
    for start in range(0, len(values), len(fields)):
        row = values[start : start + len(fields)]
        row[0] = row[0].rpartition("\n")[2]
        yield dict(zip(fields, map(_UNSET.get, row, row), strict=True))
