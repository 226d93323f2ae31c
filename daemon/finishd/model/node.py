"""What finishd holds against a node, and what it did about it."""

import msgspec

from finishd.model.ending import Scheduler


class NodeReport(msgspec.Struct, frozen=True, kw_only=True):
    node: str
    scheduler: Scheduler
    cluster: str
    incident_id: str
    reason: str
