"""The table by which attempts are searched. It is written along with their messages."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from finishd.model.decision import Decision
from finishd.model.ending import Ending
from finishd.model.masking import mask_secrets
from finishd.model.message import Message, message_id
from finishd.model.verdict import Cause, JobVerdict, RevisedVerdict
from finishd.store.bulk import in_groups, insert_rows, marks
from finishd.store.database import Store
from finishd.store.query import Query

NO_FINGERPRINT = "none"
"""Stands in for that of a failure whose verdict has none."""

_INTO = "INSERT OR FAIL INTO attempts"
_COLUMNS = "seq, scheduler, user, state, ended_at, name, nodes"
_OF_FAILURES = "failed, cpu_s, gpu_s, cause, fingerprint"
# The verdict has the owner even if the scheduler's record named none.
_OR_ADD = (
    "ON CONFLICT (seq) DO UPDATE SET user = ifnull(excluded.user, user),"
    " cause = excluded.cause, fingerprint = excluded.fingerprint WHERE excluded.cause IS NOT NULL"
)
_DECIDE = (
    "UPDATE attempts SET decision = ?"
    " WHERE seq IN (SELECT seq FROM messages WHERE job_id = ? AND id IN (?, ?))"
)
_RARE = 50_000
"""For a value with more attempts than this, going through the table is as quick as its index."""
_STRETCH = 50_000
"""How many messages' attempts a search goes through before it looks at the clock."""
_TASK_MARKS = "+.[_"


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
            failures.append(_Failure(data.ending, data))
        elif isinstance(data, Decision):
            decisions.append((data.decision, data.job_id, *_ids_with_ending(data.attempt_id)))
    rows, suspects, revised = [], {}, []
    for seq, (ending, verdict) in _with_first_seq(store, failures):
        rows.append((*_row(seq, ending), 1, *_cost_s(ending), *_fault(verdict)))
        if verdict:
            suspects[seq] = verdict.suspect_nodes
            if isinstance(verdict, RevisedVerdict):
                revised.append(seq)
    insert_rows(store.db, f"{_INTO} ({_COLUMNS})", completions)
    insert_rows(store.db, f"{_INTO} ({_COLUMNS}, {_OF_FAILURES})", rows, _OR_ADD)
    _delete(store, "suspects", revised)
    named = [(seq, node) for seq, nodes in suspects.items() for node in nodes]
    insert_rows(store.db, "INSERT OR IGNORE INTO suspects", named)
    if decisions:
        store.db.executemany(_DECIDE, decisions)


class _Failure(NamedTuple):
    ending: Ending
    verdict: JobVerdict | None = None


def _row(seq: int, ending: Ending) -> tuple[object, ...]:
    ended_at, name = int(ending.ended_at.timestamp()), ending.name and mask_secrets(ending.name)
    # Binding an enum costs several times as much as binding its value.
    scheduler, state = str(ending.scheduler), str(ending.state)
    return seq, scheduler, ending.user, state, ended_at, name, "\n".join(ending.nodes)


def _cost_s(ending: Ending) -> list[float | None]:
    """Of CPUs and of GPUs. Floats, since a forged record's product may not fit an integer."""
    if ending.details.get("resized"):  # Its counts are those of its last size alone.
        used = [ending.details.get("cpu_s"), ending.details.get("gpu_s")]
    elif (elapsed_s := ending.elapsed_s) is None:
        return [None, None]
    else:
        used = [count and count * elapsed_s for count in (ending.cpus, ending.gpus)]
    return [float(each) if isinstance(each, int | float) else None for each in used]


def _fault(verdict: JobVerdict | None) -> tuple[str | None, str | None]:
    if verdict is None:
        return None, None
    failed = verdict.cause is not Cause.COMPLETED
    return str(verdict.cause), (verdict.fingerprint or NO_FINGERPRINT) if failed else None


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
    for table in ("attempts", "suspects"):
        _delete(store, table, seqs)


def _delete(store: Store, table: str, seqs: Sequence[int]) -> None:
    for some in in_groups(seqs):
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


class Found(NamedTuple):
    seqs: list[int]
    searched_to: int | None = None
    """Set if time ran out. No attempt before this `seq` has been looked at."""


def newest(store: Store, query: Query, limit: int | None = None) -> list[int]:
    """The `seq` of the attempts that match, the last stored first."""
    return search(store, query, limit).seqs


def search(
    store: Store,
    query: Query,
    limit: int | None,
    start: int | None = None,
    deadline: float = math.inf,
) -> Found:
    """As `newest`, from `start` downwards. `deadline` is a time of the monotonic clock."""
    terms = list(_terms(query))
    rarest = _rarest(store, terms)
    where, values = _all_of([*terms, *_without_index(query)])
    [first] = store.db.execute("SELECT ifnull(min(seq), 0) FROM attempts").fetchone()
    [last] = store.db.execute("SELECT ifnull(max(seq), 0) FROM attempts").fetchone()
    high = last if start is None else start
    found: list[int] = []
    while True:
        low = first if rarest or deadline == math.inf else high - _STRETCH
        rows = store.db.execute(
            f"SELECT seq FROM {rarest.table if rarest else 'attempts NOT INDEXED'}"
            f" WHERE seq BETWEEN ? AND ? AND {where} ORDER BY seq DESC LIMIT ?",
            [low, high, *values, limit - len(found) if limit else -1],
        )
        found += [seq for (seq,) in rows]
        if low <= first or (limit and len(found) == limit):
            return Found(found)
        if time.monotonic() > deadline:
            return Found(found, low)
        high = low - 1


def tally(store: Store, query: Query) -> dict[str | None, int]:
    """How many attempts match, by cause. It is for queries that name a job or an incident."""
    where, values = _all_of([*_terms(query), *_without_index(query)])
    counts = f"SELECT cause, count(*) FROM attempts NOT INDEXED WHERE {where} GROUP BY cause"
    return dict(store.db.execute(counts, values))


def _all_of(terms: Sequence[_Term]) -> tuple[str, list[object]]:
    where = " AND ".join(term.sql for term in terms) or "1"
    return where, [value for term in terms for value in term.values]


def _terms(query: Query) -> Iterator[_Term]:
    columns: dict[str, Sequence[object]] = {
        "decision": query.decisions,
        "fingerprint": query.fingerprints,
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
    if query.since or query.until:
        since = query.since.timestamp() if query.since else -math.inf
        until = query.until.timestamp() if query.until else math.inf
        yield _Term("ended_at >= ? AND ended_at < ?", [since, until], "attempts_by_ended_at")
    if nodes := query.suspects:
        yield _Term(
            f"seq IN (SELECT seq FROM suspects WHERE node IN {marks(len(nodes))})", nodes, None
        )
    if query.jobs:
        yield _of_jobs(query.jobs)
    if query.incident_id:
        yield _Term(
            "seq IN (SELECT seq FROM victims CROSS JOIN messages USING (job_id) WHERE"
            " incident_id = ? AND id IN (attempt_id || '.finished', attempt_id || '.verdict'))",
            [query.incident_id],
            None,
        )


def _of_jobs(job_ids: Sequence[str]) -> _Term:
    """A task's id is its array's, a mark, and more."""
    ranges = [(job_id, job_id) for job_id in job_ids]
    ranges += [(each + mark, f"{each}{mark}~") for each in job_ids for mark in _TASK_MARKS]
    within = ["SELECT seq FROM messages WHERE job_id BETWEEN ? AND ?"] * len(ranges)
    bounds = [bound for each in ranges for bound in each]
    return _Term(f"seq IN ({' UNION ALL '.join(within)})", bounds, None)


def _without_index(query: Query) -> Iterator[_Term]:
    if query.name:
        part = re.sub(r"[%_\\]", r"\\\g<0>", query.name)
        yield _Term(r"name LIKE ? ESCAPE '\'", [f"%{part}%"], None)
    if query.nodes:
        # The first test is the cheap one, and rules out most.
        ran_on = "(instr(nodes, ?) AND instr(char(10) || nodes || char(10), ?))"
        values = [value for node in query.nodes for value in (node, f"\n{node}\n")]
        yield _Term(f"({' OR '.join([ran_on] * len(query.nodes))})", values, None)


def _rarest(store: Store, terms: Iterable[_Term]) -> _Term | None:
    """SQLite cannot know which value is rare, so each is counted, up to a point."""
    rarest, fewest = None, _RARE
    for term in terms:
        query = f"SELECT count(*) FROM (SELECT 1 FROM {term.table} WHERE {term.sql} LIMIT ?)"
        [count] = store.db.execute(query, [*term.values, fewest]).fetchone()
        if count < fewest:
            rarest, fewest = term, count
    return rarest
