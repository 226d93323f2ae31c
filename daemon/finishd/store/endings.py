"""Look up a stored ending by its id."""

from finishd.model.ending import Ending
from finishd.model.message import FinishedMessage, message_id
from finishd.store import messages
from finishd.store.database import Store


def find(store: Store, job_id: str, attempt_id: str) -> Ending | None:
    message = messages.find(store, job_id, message_id(attempt_id, "finished"))
    return message.data if isinstance(message, FinishedMessage) else None
