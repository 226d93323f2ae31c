"""The id of a Slurm attempt, which jobcomp, sacct, scontrol and job output must agree on."""

from datetime import datetime

from msgspec import UNSET, UnsetType

from finishd.model.ending import Scheduler, make_attempt_id


def slurm_attempt_id(cluster: str, job_id: str, submitted_at: datetime) -> str:
    """A requeue keeps the job's id and renews its submit time, so the two name an attempt.

    `job_id` is `4120_3` for an array task, else the raw id, for a heterogeneous component too.
    Give `submitted_at` in the cluster's zone (`moment.astimezone(zone)`). jobcomp cannot tell the
    two passes of an hour that daylight time repeats apart, so both count as the first.
    """
    mark = int(submitted_at.replace(fold=0).timestamp())
    return make_attempt_id(Scheduler.SLURM, cluster, job_id, str(mark))


def array_id_of(job_id: str) -> str | UnsetType:
    """The `4120` of `4120_3`."""
    array_id, _, task = job_id.partition("_")
    return array_id if array_id.isdecimal() and task.isdecimal() else UNSET
