"""The verdict on an attempt that finishd has stopped, which looks like a person's requeue."""

from collections.abc import Sequence

from finishd.model.verdict import JobVerdict
from finishd.policy.stop import was_ended_by
from finishd.store import stops
from finishd.store.database import Store


def with_stalls(store: Store, verdicts: Sequence[JobVerdict]) -> Sequence[JobVerdict]:
    """The rerun may have overwritten the log by now, so the evidence is the watch's."""
    if not (known := stops.every(store)):
        return verdicts
    return [
        next(
            (
                JobVerdict.of(each.ending, stop.verdict)
                for stop in known
                if was_ended_by(stop, each.ending)
            ),
            each,
        )
        for each in verdicts
    ]
