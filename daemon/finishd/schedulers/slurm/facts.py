"""What a Slurm record decides."""

import re

from msgspec.structs import replace

from finishd.model.ending import Ending, State
from finishd.model.fact import READ_THE_LOG, STATES, Fact, exit_fact, never_started
from finishd.model.live import LiveJob
from finishd.model.verdict import Cause
from finishd_parsers.units import parse_count

# Not signals: Slurm puts the low bits of its own error numbers in a signal's place.
_NO_OUTPUT_FILE = 53
_OOM = 125
# Such as gres:gpu:2 on 22.05, and later gres/gpu:a100:2 or gres/gpu=2. A count of 0 is none.
_ASKS_FOR_GPUS = re.compile(r"gres[:/]gpu(?![\w-])(?!(?::[^:=,]+)?[:=]0\b)")


def slurm_fact(ending: Ending, live: LiveJob | None) -> Fact:
    fact = _of_record(ending, live)
    # Without AccountingStorageTRES=gres/gpu, only the job's request tells of its GPUs.
    asked = live is not None and _ASKS_FOR_GPUS.search(live.details.get("gres", ""))
    return fact._replace(had_gpus=True) if asked else fact


def _of_record(ending: Ending, live: LiveJob | None) -> Fact:
    details = ending.details
    derived = str(details.get("derived_exit_code"))[:16]
    if ending.state is State.FAILED and ending.signal == _NO_OUTPUT_FILE:
        return Fact(
            Cause.CONFIGURATION,
            "Slurm could not create the job's output file.",
            "Check that the folder of --output and --error exists and that you may write to it.",
            reads_log=False,
        )
    if ending.state is State.FAILED and ending.signal == _OOM:
        return STATES[State.OUT_OF_MEMORY]
    step_failed = ending.state is State.COMPLETED and details.get("step_failed")
    if (step_failed or ending.state is State.FAILED) and derived == f"0:{_OOM}":
        # The derived code carries over from earlier attempts, and a script may outlive a step.
        return STATES[State.OUT_OF_MEMORY]._replace(
            summary="A step of the job used more memory than it had asked for.",
            firm=not step_failed and not (live and live.restarts),
        )
    if step_failed and live and live.restarts:
        # A requeue's record is written before its steps end, so it cannot show what they left.
        summary = f"The job completed. A step failed ({derived}), perhaps in an earlier attempt."
        return Fact(Cause.COMPLETED, summary, "Nothing to do.", firm=False)
    if step_failed:
        summary = f"The job's script exited with 0, but a step failed ({derived})."
        return Fact(Cause.UNKNOWN, summary, READ_THE_LOG, firm=False)
    fact = STATES.get(ending.state) or _exit_fact(ending, live)
    if ending.state is State.NODE_FAIL and isinstance(node := details.get("failed_node"), str):
        fact = fact._replace(suspect_nodes=(node,))
    if details.get("job_state") == "DEADLINE":
        fact = Fact(Cause.TIME_LIMIT, "The job missed its deadline.", "Give it a later --deadline.")
    elif details.get("job_state") == "BOOT_FAIL":
        fact = fact._replace(summary="A node of the job failed to boot.", reads_log=False)
    # Only a whole record of the scheduler's says that there was no start by leaving it out.
    if ending.started_at or ending.nodes or ending.from_output or details.get("record_cut"):
        return fact
    return never_started(fact) if "job_state" in details else fact


def _exit_fact(ending: Ending, live: LiveJob | None) -> Fact:
    """Before 25.11, sacct prints exit codes from 128 up less 128. squeue has them whole."""
    fact, low = exit_fact(ending), ending.exit_code
    if not low or not ending.details.get("exit_code_cut"):
        return fact
    other = exit_fact(replace(ending, exit_code=low + 128))
    if live and live.submitted_at == ending.submitted_at:
        whole = parse_count(live.details.get("exit_code", "").partition(":")[0])
        return other if whole == low + 128 else fact
    if (fact.cause, fact.advice) == (other.cause, other.advice):
        return fact
    summary = f"The job exited with code {low} or {low + 128}, which sacct prints alike."
    return Fact(Cause.UNKNOWN, summary, READ_THE_LOG, firm=False)
