"""Stops of stalled jobs, from the request until the attempt's ending has had its decision."""

import msgspec

from finishd.model.ending import Scheduler
from finishd.model.live import LiveJob
from finishd.model.stop import Stop, StopStep, stop_key
from finishd.store.database import Queue, Store
from finishd.store.notes import StoredNotes

_SCOPE = "stops"
_DECODER = msgspec.json.Decoder(Stop)
_TOO_LATE = (StopStep.ACTING, StopStep.STOPPED)


def ask(store: Store, request: Stop) -> None:
    """Repeat it after each look at the job: only a request from a moment ago is acted on."""
    with store.transaction():
        known = find(store, request.scheduler, request.live)
        if known and known.step in _TOO_LATE:
            return
        renewed = {"looked_at": request.looked_at, "verdict": request.verdict, "live": request.live}
        save(store, msgspec.structs.replace(known or request, **renewed))
        store.woken.add(Queue.RESTART)


def withdraw(store: Store, scheduler: Scheduler, live: LiveJob) -> None:
    """For a job that has recovered, or may no longer be stopped."""
    with store.transaction():
        if (known := find(store, scheduler, live)) is None or known.step in _TOO_LATE:
            return
        if known.step is StopStep.SIGNALLED:
            # It may have died of the signal.
            save(store, msgspec.structs.replace(known, looked_at=0))
        else:
            drop(store, known)


def find(store: Store, scheduler: Scheduler, live: LiveJob) -> Stop | None:
    return with_key(store, stop_key(scheduler, live))


def with_key(store: Store, key: str) -> Stop | None:
    note = StoredNotes(store, _SCOPE).get(key)
    return _DECODER.decode(note) if note else None


def every(store: Store) -> list[Stop]:
    return [_DECODER.decode(note) for _, note in StoredNotes(store, _SCOPE).items()]


def of_job(store: Store, scheduler: Scheduler, job_id: str) -> list[Stop]:
    notes = StoredNotes(store, _SCOPE).items(f"{scheduler}/{job_id}/")
    return [_DECODER.decode(note) for _, note in notes]


def save(store: Store, stop: Stop) -> None:
    StoredNotes(store, _SCOPE)[stop.key] = msgspec.json.encode(stop)


def drop(store: Store, stop: Stop) -> None:
    del StoredNotes(store, _SCOPE)[stop.key]


def prune(store: Store, cutoff: float) -> None:
    StoredNotes(store, _SCOPE).forget_before(cutoff)
