"""Look up a stored ending by its id."""

from finishd.model.ending import Ending
from finishd.model.message import FinishedMessage, decode
from finishd.store.database import Store, check_json


def find(store: Store, job_id: str, attempt_id: str) -> Ending | None:
    row = store.db.execute(
        "SELECT body FROM messages WHERE job_id = ? AND attempt_id = ? AND kind = 'finished'",
        (job_id, attempt_id),
    ).fetchone()
    message = row and decode(check_json(row[0]))
    return message.data if isinstance(message, FinishedMessage) else None
