"""Endings for tests of triage."""

from datetime import UTC, datetime, timedelta

from finishd.model.ending import Ending, Scheduler, State

ECC = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered"
BUG = "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\nKeyError: 'loss'"
RIDDLE = "solver gave up: the mesh is inside out"


def ending(job_id="7", scheduler="slurm", state="failed", details=None, **fields):
    now = datetime.now(UTC).replace(microsecond=0)
    defaults = {
        "attempt_id": f"attempt-{job_id}",
        "cluster": "default",
        "exit_code": 1 if state == "failed" and "signal" not in fields else None,
        "submitted_at": now - timedelta(minutes=2),
        "started_at": now - timedelta(minutes=1),
        "ended_at": now,
        "nodes": ("gpu01", "gpu02"),
    }
    return Ending(
        job_id=str(job_id),
        scheduler=Scheduler(scheduler),
        state=State(state),
        details=details or {},
        **defaults | fields,
    )
