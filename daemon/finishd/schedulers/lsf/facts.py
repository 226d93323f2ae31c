"""What an LSF record decides, mostly by its TERM_ reason."""

from finishd.model.ending import Ending, State
from finishd.model.fact import ASK_ADMIN, STATES, Fact, exit_fact, never_started
from finishd.model.live import LiveJob
from finishd.model.verdict import Cause

# In other words than their state's.
_SUMMARIES = {
    "TERM_OWNER": "Its owner killed the job",
    "TERM_FORCE_OWNER": "Its owner killed the job",
    "TERM_ADMIN": "An administrator killed the job",
    "TERM_FORCE_ADMIN": "An administrator killed the job",
    "TERM_CHKPNT": "The job was checkpointed and then killed",
    "TERM_ORPHAN_SYSTEM": "LSF removed the job because its dependency can never be met",
    "TERM_DEADLINE": "The job reached its deadline",
    "TERM_CPULIMIT": "The job reached its limit of CPU time",
    "TERM_SWAP": "The job reached its swap limit",
    "TERM_WINDOW": "The run window of the job's queue closed",
    "TERM_LOAD": "LSF killed the job because its host was overloaded",
    "TERM_RC": "The cloud provider took the job's host back",
    "TERM_ZOMBIE": "LSF lost contact with the job's host",
}
# The reasons that leave a job's state at `failed`.
_FAILURES = {
    "TERM_PROCESSLIMIT": Fact(
        Cause.CONFIGURATION, "The job reached its limit of processes", "Start fewer, or raise -p."
    ),
    "TERM_THREADLIMIT": Fact(
        Cause.CONFIGURATION, "The job reached its limit of threads", "Start fewer, or raise -T."
    ),
    "TERM_CWD_NOTEXIST": Fact(
        Cause.CONFIGURATION,
        "The job's working directory could not be used",
        "Check that it exists on the execution hosts.",
        reads_log=False,
    ),
    "TERM_PRE_EXEC_FAIL": Fact(
        Cause.ENVIRONMENT,
        "The job's pre-execution command kept failing",
        "Check the command of -E, or the queue's.",
    ),
    "TERM_DATA": Fact(
        Cause.DATA, "The job's data could not be staged", "Check the files named with -data."
    ),
    "TERM_REMOVE_HUNG_JOB": Fact(
        Cause.HANG, "LSF removed the job as hung", "Run it again on other hosts."
    ),
    "TERM_EXTERNAL_SIGNAL": Fact(
        Cause.UNKNOWN,
        "A signal from outside LSF ended the job",
        "Find out who sent it; the kernel does when a host runs out of memory.",
        firm=False,
    ),
    **{
        f"TERM_{name}": Fact(Cause.UNKNOWN, summary, ASK_ADMIN, firm=False)
        for name, summary in {
            "RMS": "An RMS error ended the job",
            "CTRL_PID": "The job's control process died",
            "CSM_ALLOC": "CSM could not allocate the job's nodes",
            "KUBE": "Kubernetes ended the job",
        }.items()
    },
}


def lsf_fact(ending: Ending, _live: LiveJob | None) -> Fact:
    reason = str(ending.details.get("exit_reason"))
    fact = STATES.get(ending.state) or exit_fact(ending)
    if ending.state is State.COMPLETED:
        return fact
    if ending.state is State.FAILED and reason in _FAILURES:
        failure = _FAILURES[reason]
        if failure.firm or fact.cause is Cause.UNKNOWN:
            fact = failure
    elif reason in _SUMMARIES:
        fact = fact._replace(summary=_SUMMARIES[reason])
    if ending.started_at is None and not ending.nodes and "exit_info" in ending.details:
        fact = never_started(fact)
    named = f" ({reason[:40]})" if reason.startswith("TERM_") and reason != "TERM_UNKNOWN" else ""
    return fact._replace(summary=f"{fact.summary.removesuffix('.')}{named}.")
