"""Restarts under way: each is stored before the scheduler hears of it, and until its outcome."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from finishd.model.decision import Outcome, Result
from finishd.model.ending import Ending, State, make_attempt_id
from finishd.model.message import message_id, outcome_message
from finishd.model.restarts import Plan, Step
from finishd.model.verdict import Cause, JobVerdict
from finishd.store import messages, waits
from finishd.store.database import Store

_DECODER = msgspec.json.Decoder(Plan)


def save(store: Store, plan: Plan) -> None:
    about = plan.verdict
    with store.transaction() as db:
        db.execute(
            "INSERT OR REPLACE INTO plans VALUES (?, ?, ?, ?, ?)",
            (about.attempt_id, about.job_id, plan.step, plan.due_at, msgspec.json.encode(plan)),
        )


def drop(store: Store, plan: Plan) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM plans WHERE attempt_id = ?", (plan.verdict.attempt_id,))


def at_step(store: Store, step: Step, due_by: float = 1e18) -> list[Plan]:
    rows = store.db.execute(
        "SELECT body FROM plans WHERE step = ? AND due_at <= ? ORDER BY due_at", (step, due_by)
    )
    return [_DECODER.decode(body) for (body,) in rows]


def count(store: Store, step: Step) -> int:
    return int(store.db.execute("SELECT count(*) FROM plans WHERE step = ?", (step,)).fetchone()[0])


def find(store: Store, attempt_id: str) -> Plan | None:
    row = store.db.execute("SELECT body FROM plans WHERE attempt_id = ?", (attempt_id,)).fetchone()
    return _DECODER.decode(row[0]) if row else None


def of_victims(store: Store, incident_id: str) -> list[Plan]:
    query = "SELECT body FROM plans JOIN victims USING (attempt_id) WHERE incident_id = ?"
    return [_DECODER.decode(body) for (body,) in store.db.execute(query, (incident_id,))]


def of_job(store: Store, job_id: str) -> list[Plan]:
    rows = store.db.execute("SELECT body FROM plans WHERE job_id = ?", (job_id,))
    return [_DECODER.decode(body) for (body,) in rows]


def news_of_watched(store: Store, after_seq: int) -> Iterator[tuple[Plan, Ending | JobVerdict]]:
    """The endings and verdicts after `after_seq` that may be about the reruns of watched jobs.

    An attempt that was heard of before the plan's own verdict is no rerun, whatever its date.
    """
    rows = store.db.execute(
        "SELECT body FROM plans WHERE step = ? AND EXISTS"
        " (SELECT 1 FROM messages WHERE job_id = plans.job_id AND +seq > ?) ORDER BY rowid",
        (Step.WATCHING, after_seq),
    ).fetchall()
    found: list[tuple[int, Plan, Ending | JobVerdict]] = []
    for plan in (_DECODER.decode(body) for (body,) in rows):
        about = plan.verdict
        told = messages.numbered_about_job(store, about.job_id)
        own_id = message_id(about.attempt_id, "verdict")
        own_seq = next((seq for seq, message in told if message.id == own_id), 0)
        old = {about.attempt_id, *(each.data.attempt_id for seq, each in told if seq < own_seq)}
        found += [
            (seq, plan, news)
            for seq, message in told
            if isinstance(news := message.data, Ending | JobVerdict)
            and seq > after_seq
            and news.attempt_id not in old
        ]
    yield from ((plan, news) for _, plan, news in sorted(found, key=lambda each: each[0]))


def has_ending(store: Store, plan: Plan) -> bool:
    """Whether the restarted attempt's ending was read here, and not only its verdict received."""
    about = plan.verdict
    return messages.find(store, about.job_id, message_id(about.attempt_id, "finished")) is not None


def close(
    store: Store,
    plan: Plan,
    result: Result,
    attempt_id: str | None = None,
    state: State | None = None,
    cause: Cause | None = None,
) -> None:
    """Replace a watched plan by its outcome. `attempt_id` is the rerun's, where that is known."""
    about = plan.verdict
    own_id = make_attempt_id(
        about.scheduler, about.cluster, about.job_id, f"after {about.attempt_id}"
    )
    with store.transaction() as db:
        # Housekeeping, on its own thread, may just have closed it.
        if not db.execute("DELETE FROM plans WHERE attempt_id = ?", (about.attempt_id,)).rowcount:
            return
        # An attempt has one outcome. If it is another restart's, this one takes an id of its own.
        for each in (attempt_id, own_id):
            if each is None or each == about.attempt_id:
                continue
            outcome = Outcome(
                attempt_id=each,
                scheduler=about.scheduler,
                cluster=about.cluster,
                job_id=about.job_id,
                user=plan.live.user,
                result=result,
                restart_of=about.attempt_id,
                state=state,
                cause=cause,
            )
            if messages.add(store, [outcome_message(outcome, datetime.now(UTC))]):
                return


def prune(store: Store, cutoff: float) -> None:
    """Stop watching the jobs that were restarted before `cutoff`, and say so in their outcomes."""
    for plan in at_step(store, Step.WATCHING, cutoff):
        if not waits.find(store, plan.verdict.attempt_id):
            close(store, plan, Result.UNKNOWN)
