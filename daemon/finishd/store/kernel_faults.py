"""The faults that the nodes' kernel logs have shown."""

from collections.abc import Iterable

import msgspec

from finishd.model.masking import masked
from finishd.model.node import KernelFault, short_name
from finishd.store.database import Store

_FAULT = msgspec.json.Decoder(KernelFault)
_MOST = 100_000
"""Whoever can write to syslog can make up any number of hosts."""


def add(store: Store, faults: Iterable[KernelFault]) -> None:
    rows = [
        (
            *(each.host, int(each.at.timestamp()) // 60, f"{each.xid} {each.trusted}"),
            msgspec.json.encode(masked(each)),
        )
        for each in faults
    ]
    if not rows:
        return
    with store.transaction() as db:
        db.executemany("INSERT OR IGNORE INTO kernel_faults VALUES (NULL, ?, ?, ?, ?)", rows)
        last = "SELECT max(seq) FROM kernel_faults"
        db.execute(f"DELETE FROM kernel_faults WHERE seq <= ({last}) - ?", (_MOST,))


def after(store: Store, seq: int, since: float) -> tuple[int, list[KernelFault]]:
    """The last number, and the faults after number `seq` that are not older than `since`."""
    [last] = store.db.execute("SELECT ifnull(max(seq), 0) FROM kernel_faults").fetchone()
    if last <= seq:
        return seq, []
    rows = store.db.execute(
        "SELECT body FROM kernel_faults WHERE seq > ? AND seq <= ? AND minute >= ? ORDER BY seq",
        (seq, last, since // 60),
    )
    return last, [_FAULT.decode(body) for (body,) in rows]


def of_node(
    store: Store, node: str, most: int, since: float = 0, until: float = 1e12
) -> list[KernelFault]:
    """The last ones, oldest first."""
    rows = store.db.execute(
        "SELECT body FROM kernel_faults WHERE host = ? AND minute BETWEEN ? AND ?"
        " ORDER BY minute DESC, seq DESC LIMIT ?",
        (short_name(node), since // 60, until // 60, most),
    ).fetchall()
    return [_FAULT.decode(body) for (body,) in reversed(rows)]


def prune(store: Store, cutoff: float) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM kernel_faults WHERE minute < ?", (cutoff // 60,))
