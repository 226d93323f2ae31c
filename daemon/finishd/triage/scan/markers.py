"""Lines that are no evidence themselves, but divide a log or tell how to read the evidence."""

from enum import Enum

from finishd_parsers.joblog.cycles import CYCLE_MARKER, RUN_MARKER
from finishd_parsers.joblog.iterations import SAVED_CHECKPOINT

_NODE = r"(?P<node>[A-Za-z][\w.-]{0,80})"


class Marker(Enum):
    """Each value is a pattern, like a rule's."""

    CYCLE = CYCLE_MARKER
    RUN = RUN_MARKER
    JOB_START = (
        r"(?i)\bstart(?:ing|ed)? job \d+(?![/\d])|\bjob(?: \d+)? (?:started|starting) (?:at|on)\b"
        r"|SLURM_RESTART_COUNT=[1-9]"
    )
    START = (
        r"(?i)\[before the start of training step\]|initializing torch distributed"
        r"|\bresum(?:ed|ing)(?: training)?(?: from| at|$)|loading checkpoint from|restoring states"
        r"|\bstart(?:ing|ed)? (?:job|training)\b|\bjob(?: \S{1,20})? (?:started|starting)"
        r"|setting OMP_NUM_THREADS environment"
    )
    SAVED = SAVED_CHECKPOINT
    LOADED = (
        r"(?i)successfully loaded checkpoint|restored all states from the checkpoint"
        r"|finished loading the checkpoint"
    )

    LSF_START = r"^Sender: (?:LSF|OpenLava) System"
    LSF_SCRIPT = r"^Your job looked like:"
    LSF_RULE = r"^" + "-" * 60 + r"\s*$"
    LSF_OUTPUT_FOLLOWS = r"^The output \(if any\) follows:"
    LSF_OUTPUT_ABOVE = r"^The output \(if any\) is above this job summary"
    SLURM_REASON = r"\*\*\* REASON: "

    WHILE_HANDLING = r"During handling of the above exception"
    WRAPPED = r"The above exception was the direct cause|Original Traceback \(most recent"
    IGNORED = (
        r"Exception ignored (?:in|on|while)|Error in atexit\._run|--- Logging error ---"
        r"|INFO - Batched Comm Closed"
    )
    RETRIED = (
        r"(?i)(?:^|[^t] |[^ a-z])(?:retrying|will retry|trying again)|retry succeeded"
        r"|succeeded (?:after|on) (?:\d+ )?(?:retr|attempt)|\bretry #?\d+ ?(?:/|of) ?\d"
    )

    TASK_FAILED = (
        rf"srun: error: {_NODE}: tasks? (?P<rank>[\d,-]+): "
        r"(?:Exited with|Aborted|Segmentation|Bus error|Out Of Memory|Killed|Floating|Illegal)"
    )
    OPEN_MPI_FAILED = rf"noticed that process rank (?P<rank>\d+) with PID \d+ on node {_NODE}"
    HYDRA_FAILED = rf"= +(?:RANK (?P<rank>\d+) )?PID \d+ RUNNING AT {_NODE}"
    PALS_FAILED = rf"{_NODE}: rank (?P<rank>\d+) (?:died from signal|exited with code)"
    TORCHRUN_FAILED = r"failed \(exitcode: -?\d+\) local_rank: "
    TORCHRUN_ROOT = r"Root Cause \(first observed failure\)"
    TORCHRUN_HOST = rf" host      : {_NODE}"
    TORCHRUN_RANK = r" rank      : (?P<rank>\d+) \(local_rank: (?P<local>\d+)"
    LOST_NODE = rf"(?:Remote daemon: \S+ on node|^  hostname: ) {_NODE}"


DIVIDERS = frozenset(
    {Marker.CYCLE, Marker.RUN, Marker.LSF_START, Marker.LSF_OUTPUT_FOLLOWS, Marker.LSF_OUTPUT_ABOVE}
)
EXITS = frozenset(
    {Marker.TASK_FAILED, Marker.OPEN_MPI_FAILED, Marker.HYDRA_FAILED, Marker.PALS_FAILED}
)
