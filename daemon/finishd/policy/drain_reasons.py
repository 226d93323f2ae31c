"""What the reason for which somebody else took a node out says about a job that died there."""

import re
from collections.abc import Mapping

from finishd.model.node import REASON_PREFIX, NodeState
from finishd.model.verdict import Cause, DecidedBy, JobVerdict, RevisedVerdict, Revision

# GPU3 is a GPU, and gpu03 a host.
_OF_GPUS = re.compile(
    r"(?<![a-z])(gpu[s\d]?(?!\d)|xid|ecc|nvlink|nvidia|dcgm)(?![a-z])", re.IGNORECASE
)
# The marks of NHC and of Soperator, and what Slurm and people call a fault.
_OF_A_FAULT = re.compile(
    r"^NHC:|\[(hardware|node)_problem\]|not responding|unexpectedly rebooted"
    r"|(?<![a-z])(health.?check|hardware|infiniband|ib|hca|nic|dimm|mce)(?![a-z])",
    re.IGNORECASE,
)
_OF_NO_FAULT = re.compile(r"maint|upgrad|updat|install|testing|\[user_problem\]", re.IGNORECASE)


def revise(verdict: JobVerdict, states: Mapping[str, NodeState]) -> RevisedVerdict | None:
    """For a failure that nothing else explains, and that is only minutes old.

    A node that is out gets no jobs, so the reason was given after this one began.
    """
    found = {node: cause for node in verdict.ending.nodes if (cause := _fault_of(states.get(node)))}
    if not found:
        return None
    node, cause = next(iter(found.items()))
    return RevisedVerdict.revising(
        verdict,
        Revision(
            revision_id="drain", previous_cause=verdict.cause, previous_summary=verdict.summary
        ),
        cause=cause,
        summary=f"The job failed on {node}, which is out of service for '{states[node].reason}'.",
        advice="Run the job again, on another node.",
        decided_by=DecidedBy.INCIDENT,
        suspect_nodes=tuple(found),
        repeats=None,
    )


def _fault_of(state: NodeState | None) -> Cause | None:
    reason = state.reason if state and state.out else None
    if not reason or reason.startswith(REASON_PREFIX) or _OF_NO_FAULT.search(reason):
        return None
    if _OF_GPUS.search(reason):
        return Cause.GPU_HARDWARE
    return Cause.NODE_FAILURE if _OF_A_FAULT.search(reason) else None
