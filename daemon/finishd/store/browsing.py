"""Look-ups that stay quick however much the store holds, for those who page through it."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from finishd.model.ending import Ending, Scheduler
from finishd.model.incident import Incident
from finishd.model.message import StallMessage, decode, message_id
from finishd.model.story import Story
from finishd.model.verdict import JobVerdict
from finishd.model.watch import Standing
from finishd.store import messages, stories
from finishd.store.bulk import marks
from finishd.store.database import Store
from finishd.store.query import is_within

_INCIDENT = msgspec.json.Decoder(Incident)
_STANDING = msgspec.json.Decoder(Standing)


def ending_at(store: Store, seq: int) -> Ending | None:
    """Of the attempt with this number. None if it has just been forgotten."""
    message = messages.numbered(store, seq)
    match message and message.data:
        case (Ending() as ending) | JobVerdict(ending=ending):
            return ending
    return None


def stories_at(store: Store, seqs: Iterable[int]) -> Iterator[Story]:
    jobs: dict[str, dict[str, Story]] = {}
    for ending in filter(None, (ending_at(store, seq) for seq in seqs)):
        if ending.needs_verdict and ending.job_id not in jobs:
            told = stories.of_job(store, ending.job_id)
            jobs[ending.job_id] = {each.ending.attempt_id: each for each in told}
        yield jobs.get(ending.job_id, {}).get(ending.attempt_id) or Story(ending=ending)


def seq_of(store: Store, job_id: str, attempt_id: str, user: str | None) -> int | None:
    """The number of this attempt. With `user`, only if it is that user's."""
    [seq] = store.db.execute(
        "SELECT min(seq) FROM messages CROSS JOIN attempts USING (seq)"
        " WHERE job_id = ?1 AND id IN (?2, ?3) AND (?4 IS NULL OR user = ?4)",
        (job_id, message_id(attempt_id, "finished"), message_id(attempt_id, "verdict"), user),
    ).fetchone()
    return None if seq is None else int(seq)


def seq_before(store: Store, seq: int, user: str | None) -> int | None:
    """The number of the last attempt before this one, of `user` or of anybody."""
    whose, values = ("", []) if user is None else (" AND user = ?", [user])
    query = f"SELECT seq FROM attempts WHERE seq < ?{whose} ORDER BY seq DESC LIMIT 1"
    row = store.db.execute(query, [seq, *values]).fetchone()
    return row[0] if row else None


def first_seq_since(store: Store, since: float) -> int | None:
    """No earlier message is about an attempt that ended at or after this time."""
    query = "SELECT min(seq) FROM attempts INDEXED BY attempts_by_ended_at WHERE ended_at >= ?"
    [seq] = store.db.execute(query, (int(since),)).fetchone()
    return None if seq is None else int(seq)


def incidents(store: Store, *, only_open: bool) -> Iterator[Incident]:
    """The open ones first, with bad nodes last among them, and then the newest."""
    rows = store.db.execute(
        "SELECT rowid FROM incidents WHERE closed_at IS NULL OR NOT ?"
        " ORDER BY CASE WHEN closed_at IS NULL THEN instr(body, ?) > 0 ELSE 2 END,"
        " opened_at DESC, id",
        (only_open, b'"kind":"node"'),
    ).fetchall()
    for row in rows:
        for (body,) in store.db.execute("SELECT body FROM incidents WHERE rowid = ?", row):
            yield _INCIDENT.decode(body)


def waiting(store: Store, user: str | None) -> dict[str | None, int]:
    """How many jobs of `user`, or of anybody, really wait, by incident."""
    query = (
        "SELECT incident_id, count(*) FROM waits"
        " WHERE NOT dry AND released_at IS NULL AND (?1 IS NULL OR user = ?1) GROUP BY 1"
    )
    return dict(store.db.execute(query, (user,)))


def running(
    store: Store,
    now: float,
    *,
    user: str | None,
    job_id: str | None = None,
    statuses: Sequence[str] = (),
) -> list[tuple[str, Standing]]:
    """The watched jobs that are up to date, with their keys. `job_id` may be an array's."""
    conditions = ["good_until >= ?"]
    values: list[object] = [now]
    if user is not None:
        conditions.append("instr(standing, ?)")
        values.append(b'"user":' + msgspec.json.encode(user))
    if statuses:
        conditions.append(f"status IN {marks(len(statuses))}")
        values += statuses
    if job_id is not None:
        conditions.append(f"({' OR '.join(['key BETWEEN ? AND ?'] * len(Scheduler))})")
        values += [f"{each}/{job_id}{end}" for each in Scheduler for end in ("", "~")]
    query = f"SELECT key, standing FROM watched WHERE {' AND '.join(conditions)}"
    found = [(key, _STANDING.decode(body)) for key, body in store.db.execute(query, values)]
    return [
        (key, it)
        for key, it in found
        if user in (None, it.user) and (job_id is None or is_within(it.job_id, job_id))
    ]


def stalls(store: Store, job_id: str) -> list[StallMessage]:
    """The stalls and recoveries of the jobs with this id, oldest first."""
    query = "SELECT body FROM messages WHERE job_id = ? AND kind = ? ORDER BY seq"
    found = (decode(body) for (body,) in store.db.execute(query, (job_id, StallMessage.kind)))
    return [each for each in found if isinstance(each, StallMessage)]
