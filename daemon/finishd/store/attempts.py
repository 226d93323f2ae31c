"""The table by which attempts are searched. It is written along with their messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from finishd.model.decision import Decision
from finishd.model.ending import Ending
from finishd.model.message import Message, message_id
from finishd.model.verdict import Cause, JobVerdict
from finishd.store.bulk import in_groups, insert_rows, marks
from finishd.store.database import Store
from finishd.store.query import Query

_INTO = "INSERT OR FAIL INTO attempts"
_COLUMNS = "seq, scheduler, user, state, ended_at"
# The verdict has the owner even if the scheduler's record named none.
_OR_ADD = (
    "ON CONFLICT (seq) DO UPDATE SET"
    " user = ifnull(excluded.user, user), cause = ifnull(excluded.cause, cause)"
)
_DECIDE = (
    "UPDATE attempts SET decision = ?"
    " WHERE seq IN (SELECT seq FROM messages WHERE job_id = ? AND id IN (?, ?))"
)
_RARE = 50_000
"""For a value with more attempts than this, going through the table is as quick as its index."""


def note(store: Store, new: Mapping[int, Message]) -> None:
    """Take in messages that have just been stored under these numbers."""
    completions, failures, decisions = [], [], []
    for seq, message in new.items():
        data = message.data
        if isinstance(data, Ending):
            if data.needs_verdict:
                failures.append(_Failure(data))
            else:
                completions.append(_row(seq, data))
        elif isinstance(data, JobVerdict):
            failures.append(_Failure(data.ending, data.cause, data.suspect_nodes))
        elif isinstance(data, Decision):
            decisions.append((data.decision, data.job_id, *_ids_with_ending(data.attempt_id)))
    rows, suspects = [], []
    for seq, failure in _with_first_seq(store, failures):
        rows.append((*_row(seq, failure.ending), 1, failure.cause))
        suspects += [(seq, node) for node in failure.suspects]
    insert_rows(store.db, f"{_INTO} ({_COLUMNS})", completions)
    insert_rows(store.db, f"{_INTO} ({_COLUMNS}, failed, cause)", rows, _OR_ADD)
    insert_rows(store.db, "INSERT OR IGNORE INTO suspects", suspects)
    if decisions:
        store.db.executemany(_DECIDE, decisions)


class _Failure(NamedTuple):
    ending: Ending
    cause: Cause | None = None
    suspects: tuple[str, ...] = ()


def _row(seq: int, ending: Ending) -> tuple[object, ...]:
    # Binding an enum costs several times as much as binding its value.
    ended_at = int(ending.ended_at.timestamp())
    return seq, str(ending.scheduler), ending.user, str(ending.state), ended_at


def _ids_with_ending(attempt_id: str) -> tuple[str, str]:
    """A restarter that is fed by the broker knows endings only from their verdicts."""
    return message_id(attempt_id, "finished"), message_id(attempt_id, "verdict")


def _with_first_seq(store: Store, failures: Sequence[_Failure]) -> Iterator[tuple[int, _Failure]]:
    seqs: dict[str, int] = {}
    for job_ids in in_groups(list({each.ending.job_id for each in failures})):
        query = f"SELECT id, seq FROM messages WHERE job_id IN {marks(len(job_ids))}"
        seqs.update(store.db.execute(query, job_ids))
    for failure in failures:
        if found := [
            seqs[id_] for id_ in _ids_with_ending(failure.ending.attempt_id) if id_ in seqs
        ]:
            yield min(found), failure


def forget(store: Store, seqs: Sequence[int]) -> None:
    for some in in_groups(seqs):
        for table in ("attempts", "suspects"):
            store.db.execute(f"DELETE FROM {table} WHERE seq IN {marks(len(some))}", some)


class _Term(NamedTuple):
    sql: str
    values: Sequence[object]
    index_name: str | None

    @property
    def table(self) -> str:
        return (
            f"attempts INDEXED BY {self.index_name}" if self.index_name else "attempts NOT INDEXED"
        )


def newest(store: Store, query: Query, limit: int | None = None) -> list[int]:
    """The `seq` of the attempts that match, the last stored first."""
    terms = list(_terms(query))
    rarest = _rarest(store, terms)
    if query.nodes:
        terms.append(_ran_on(query.nodes))
    rows = store.db.execute(
        f"SELECT seq FROM {rarest.table if rarest else 'attempts NOT INDEXED'}"
        f" WHERE {' AND '.join(term.sql for term in terms) or 1} ORDER BY seq DESC LIMIT ?",
        [*(value for term in terms for value in term.values), limit or -1],
    )
    return [seq for (seq,) in rows]


def _terms(query: Query) -> Iterator[_Term]:
    columns: dict[str, Sequence[object]] = {
        "decision": query.decisions,
        "cause": query.causes,
        "user": query.users,
        "state": query.states,
        "failed": (True,) if query.failed else (),
        "scheduler": query.schedulers,
    }
    for column, values in columns.items():
        if values:
            sql = f"{column} IN {marks(len(values))} AND {column} IS NOT NULL"
            yield _Term(sql, values, f"attempts_by_{column}")
    if query.since:
        yield _Term("ended_at >= ?", [query.since.timestamp()], "attempts_by_ended_at")
    if nodes := query.suspects:
        yield _Term(
            f"seq IN (SELECT seq FROM suspects WHERE node IN {marks(len(nodes))})", nodes, None
        )


def _ran_on(nodes: Sequence[str]) -> _Term:
    """It looks into the messages, since an index of every attempt's nodes would slow ingest."""
    rest = "substr(body, instr(body, ?))"
    listed = " OR ".join([f"instr(substr({rest}, 9, instr({rest}, X'5D') - 8), ?)"] * len(nodes))
    key = b'"nodes":['
    values = [value for node in nodes for value in (key, key, msgspec.json.encode(node))]
    sql = f"EXISTS (SELECT 1 FROM messages WHERE messages.seq = attempts.seq AND ({listed}))"
    return _Term(sql, values, None)


def _rarest(store: Store, terms: Iterable[_Term]) -> _Term | None:
    """SQLite cannot know which value is rare, so each is counted, up to a point."""
    rarest, fewest = None, _RARE
    for term in terms:
        query = f"SELECT count(*) FROM (SELECT 1 FROM {term.table} WHERE {term.sql} LIMIT ?)"
        [count] = store.db.execute(query, [*term.values, fewest]).fetchone()
        if count < fewest:
            rarest, fewest = term, count
    return rarest
