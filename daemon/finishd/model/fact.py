"""A fact, and the facts that all schedulers share: states, exit codes and signals."""

import signal
from typing import NamedTuple

from finishd.model.ending import Ending, State
from finishd.model.verdict import Cause


class Fact(NamedTuple):
    """What the scheduler's record says. Summary and advice are a sentence each."""

    cause: Cause
    summary: str
    advice: str
    firm: bool = True
    """A firm fact decides. Any other speaks only when the log says nothing."""
    reads_log: bool = True
    """False if the job left no output, so that a file of that name is not this attempt's."""
    reason: str | None = None
    """The scheduler's own words, where the rules may make more of them."""
    suspect_nodes: tuple[str, ...] = ()
    """The nodes that the scheduler itself blames."""
    had_gpus: bool = False
    """The scheduler says that the job was granted GPUs, which its record may not count."""


READ_THE_LOG = "Read the end of the job's output."
RUN_AGAIN = "Run it again as it is."
ASK_ADMIN = "Ask the cluster's administrators."

STATES = {
    State.COMPLETED: Fact(Cause.COMPLETED, "The job completed.", "Nothing needs doing."),
    State.CANCELLED: Fact(
        Cause.CANCELLED, "The job was cancelled.", "Submit it again if that was a mistake."
    ),
    State.TIMEOUT: Fact(
        Cause.TIME_LIMIT,
        "The job reached its time limit.",
        "Ask for more time, or save checkpoints and continue in a new job.",
    ),
    State.OUT_OF_MEMORY: Fact(
        Cause.HOST_OOM,
        "The job used more memory than it had asked for.",
        "Ask for more memory, or use less.",
    ),
    State.NODE_FAIL: Fact(
        Cause.NODE_FAILURE, "A node of the job failed.", "Run it again on other nodes."
    ),
    State.PREEMPTED: Fact(Cause.PREEMPTED, "The scheduler preempted the job.", RUN_AGAIN),
    State.REQUEUED: Fact(
        Cause.REQUEUED, "The job was put back in the queue.", "The scheduler will run it again."
    ),
}

_DEBUG = "Run it under a debugger, or look at its core dump."
_EXIT_CODES = {
    126: (Cause.PERMISSION, "a command could not be executed", "Check the command's permissions."),
    127: (Cause.ENVIRONMENT, "a command or library was not found", "Check PATH and the modules."),
}
_SIGNALS: dict[int, tuple[Cause, str, str]] = {
    signal.SIGILL: (Cause.ENVIRONMENT, "the CPU lacks an instruction", "Build for this CPU."),
    signal.SIGABRT: (Cause.USER_CODE, "the program aborted", _DEBUG),
    signal.SIGFPE: (Cause.NUMERICAL, "an arithmetic fault", _DEBUG),
    signal.SIGSEGV: (Cause.USER_CODE, "a segmentation fault", _DEBUG),
    signal.SIGXCPU: (Cause.TIME_LIMIT, "its CPU time was used up", "Ask for more CPU time."),
    signal.SIGXFSZ: (Cause.DISK_FULL, "a file reached its size limit", "Write smaller files."),
    signal.SIGKILL: (
        Cause.UNKNOWN,
        "it was killed, perhaps for lack of memory",
        "Compare the memory that it used with what it asked for.",
    ),
}


def exit_fact(ending: Ending) -> Fact:
    """The little that an exit status says. A shell reports signal N as exit code 128 + N."""
    code = ending.exit_code
    if ending.signal:
        summary, meaning = f"The job ended by {_name(ending.signal)}", _SIGNALS.get(ending.signal)
    elif code:
        summary = f"The job exited with code {code}"
        meaning = _EXIT_CODES.get(code) or _SIGNALS.get(code - 128)
    else:
        summary, meaning = "The job failed", None
    if meaning is None:
        return Fact(Cause.UNKNOWN, f"{summary}.", READ_THE_LOG, firm=False)
    cause, words, advice = meaning
    return Fact(cause, f"{summary}: {words}.", advice, firm=False)


def never_started(fact: Fact) -> Fact:
    summary = f"{fact.summary.removesuffix('.')} before it started."
    return fact._replace(summary=summary, reads_log=False)


def _name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
