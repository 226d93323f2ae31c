"""Slurm's host lists in frames."""

from collections.abc import Iterator

import polars as pl

from finishd.errors import InputError
from finishd.reports.remarks import Remarks
from finishd_parsers.hostlist import expand_hostlist
from finishd_parsers.slurm.sacct import PLACEHOLDERS

MAX_NODES = 1_000_000
"""An export that names more different nodes is refused."""

BATCH_ROWS = 200_000

_SCHEMA = {"node_list": pl.String, "node": pl.String}


def node_batches(lists: pl.Series, remarks: Remarks) -> Iterator[pl.DataFrame]:
    """A row of `node_list` and `node` for each node of each distinct list, in one frame or more.

    The wide jobs of a large site make too many rows to hold at once. No list spans two frames.
    """
    distinct = lists.drop_nulls().unique()
    seen: set[str] = set()
    texts: list[str] = []
    nodes: list[str] = []
    for text in distinct.filter(~distinct.is_in(list(PLACEHOLDERS))):
        try:
            names = expand_hostlist(text)
        except ValueError as error:
            place = f"NodeList {text[:60]!r}"
            remarks.could_not_read("the export", place, f"{error}; taken as unknown")
            continue
        seen.update(names)
        if len(seen) > MAX_NODES:
            raise InputError(
                f"the export names more than {MAX_NODES:,} different nodes; "
                f"check its NodeList column, which holds values such as {text[:80]!r}"
            )
        texts += [text] * len(names)
        nodes += names
        if len(nodes) >= BATCH_ROWS:
            yield pl.DataFrame([texts, nodes], _SCHEMA, orient="col")
            texts, nodes = [], []
    yield pl.DataFrame([texts, nodes], _SCHEMA, orient="col")


def node_counts(lists: pl.Series) -> pl.Series:
    """How many nodes each list has, null if it has none."""
    counts = pl.concat(each.group_by("node_list").len() for each in node_batches(lists, Remarks()))
    return lists.replace_strict(
        counts["node_list"], counts["len"], default=None, return_dtype=pl.Int64
    )
