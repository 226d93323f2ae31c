"""Many rows a statement.

`executemany` lets go of the interpreter's lock for each row. With other stages at work, getting it
back costs more than the row does.
"""

import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

# SQLite 3.26 takes 999 values a statement. Few sizes keep the statements in its cache.
_GROUP_SIZES = (128, 16, 1)
_GROUP_SIZES_OF_WIDE_ROWS = (64, 8, 1)


def in_groups(
    items: Sequence[Item], sizes: Sequence[int] = _GROUP_SIZES
) -> Iterator[Sequence[Item]]:
    start = 0
    for size in sizes:
        while start + size <= len(items):
            yield items[start : start + size]
            start += size


def marks(count: int) -> str:
    return f"({','.join('?' * count)})"


def insert_rows(
    db: sqlite3.Connection, insert: str, rows: Sequence[Sequence[object]], then: str = ""
) -> int:
    """Complete an INSERT with these rows of at most 15 values. Returns how many it added.

    Say OR FAIL or OR IGNORE. Else SQLite saves every page it changes, to undo the one statement.
    """
    sizes = _GROUP_SIZES_OF_WIDE_ROWS if rows and len(rows[0]) > 7 else _GROUP_SIZES
    return sum(
        db.execute(
            f"{insert} VALUES {','.join([marks(len(some[0]))] * len(some))} {then}",
            list(itertools.chain.from_iterable(some)),
        ).rowcount
        for some in in_groups(rows, sizes)
    )
