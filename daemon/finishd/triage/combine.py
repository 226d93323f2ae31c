"""One verdict from the scheduler's record and the job's log. The record comes first."""

import functools
import hashlib
import re

import msgspec
from msgspec.structs import replace

from finishd.model.ending import Ending, Scheduler, State
from finishd.model.fact import READ_THE_LOG, STATES, Fact
from finishd.model.verdict import Action, Cause, DecidedBy, Evidence, Verdict

OVERWRITTEN = "a later attempt or another job has written to its log"
READ_AS_OWNER = "install systemd/drop-ins/read-as-owner.conf (see docs/security.md)"

_OF_A_NODE = (Cause.NODE_FAILURE, Cause.GPU_HARDWARE)
# What a log shows of the scheduler's own doing, which is no news beside the record.
_NO_FAULT = frozenset(
    {
        *(Cause.UNKNOWN, Cause.COMPLETED, Cause.CANCELLED, Cause.STEP_CANCELLED),
        *(Cause.TIME_LIMIT, Cause.PREEMPTED, Cause.REQUEUED),
    }
)


class ReadTo(msgspec.Struct, frozen=True):
    """How long a log was when it was read, so that what is appended can be told apart."""

    path: str
    size: int
    changed_at: float
    digest: bytes
    """Of its first and last bytes."""


class Reading(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What came of reading an attempt's logs."""

    verdict: Verdict | None = None
    """What the logs alone say; None if none was read."""
    guessed: bool = False
    """Whether the rule that gave the verdict only guessed."""
    without_gpu: tuple[str, ...] | None = None
    """If the verdict is that the program found no GPU: on which nodes, as far as the log says."""
    excerpt: tuple[Evidence, ...] = ()
    """What the model may see, if no rule decided."""
    reason_verdict: Verdict | None = None
    """What the rules say of the reason that the scheduler gave in words."""
    problem: str | None = None
    """Why there is no more to go by, as a clause."""
    remedy: str | None = None
    """What an administrator can do about that, in sentences."""

    read_to: tuple[ReadTo, ...] = ()

    closed_to_us: bool = False
    """The log was refused to finishd's own account, which may not act as the job's owner."""

    @classmethod
    def unread(cls, file: str, why: str) -> "Reading":
        return cls(problem=f"its log {file[:500]} could not be read: {why}")


def of_a_shared_log(reading: Reading) -> Reading:
    """Any line may be another job's, so none restarts this one, or blames a rank or a node."""
    log = reading.verdict
    if log is None:
        return reading
    if log.action is Action.STOP:
        log = replace(log, summary=f"{log.summary} Other jobs wrote to this log too.")
    else:
        log = Verdict(
            action=Action.UNKNOWN,
            cause=Cause.UNKNOWN,
            summary="Other jobs wrote to its log at the same time, so any line may be theirs.",
            advice="Give each job a log of its own, with the job's id in its name.",
            decided_by=DecidedBy.NONE,
            evidence=log.evidence,
        )
    log = replace(log, rank=None, suspect_nodes=(), progress=None, resumable=None)
    return Reading(verdict=log, guessed=True, reason_verdict=reading.reason_verdict)


def needs_model(ending: Ending, fact: Fact, reading: Reading) -> bool:
    """Whether neither the scheduler nor a rule has named a cause, and there are lines to show."""
    undecided = not fact.firm and fact.cause is Cause.UNKNOWN
    deciding = _deciding(ending, fact, reading)
    return (
        undecided and bool(reading.excerpt) and (deciding is None or _is_guess(deciding, reading))
    )


def combine(ending: Ending, fact: Fact, reading: Reading) -> Verdict:
    reading = _given_the_allocation(ending, fact, reading)
    verdict = _deciding(ending, fact, reading) or _of_fact(ending, fact, reading)
    if ending.state is State.CANCELLED and verdict.action is Action.RESTART:
        verdict = _of_fact(ending, STATES[State.CANCELLED], reading)
    return replace(verdict, suspect_nodes=_suspects(ending, fact, verdict))


def _given_the_allocation(ending: Ending, fact: Fact, reading: Reading) -> Reading:
    """A job that was granted GPUs and found none has met a broken node."""
    if reading.verdict is None or reading.without_gpu is None or not (ending.gpus or fact.had_gpus):
        return reading
    verdict = replace(
        reading.verdict,
        action=Action.RESTART,
        cause=Cause.GPU_HARDWARE,
        summary="The job was granted a GPU, but the program found none.",
        advice="Run the job again on other nodes. If it fails there too, check that its container"
        " and CUDA_VISIBLE_DEVICES let it see the GPUs.",
        suspect_nodes=reading.without_gpu,
    )
    return replace(reading, verdict=verdict)


def _suspects(ending: Ending, fact: Fact, verdict: Verdict) -> tuple[str, ...]:
    if fact.suspect_nodes:
        return fact.suspect_nodes
    # The record of a heterogeneous job's component has only some of the nodes that wrote the log.
    if ending.details.get("het_job_id") or not ending.nodes:
        return verdict.suspect_nodes
    if verdict.cause in _OF_A_NODE and len(set(ending.nodes)) == 1:
        return ending.nodes[:1]
    return tuple(node for node in verdict.suspect_nodes if node in ending.nodes)


def _deciding(ending: Ending, fact: Fact, reading: Reading) -> Verdict | None:
    """The verdict of a rule or the model, if the record leaves room for it."""
    log, reason = reading.verdict, reading.reason_verdict
    if fact.cause is Cause.TIME_LIMIT and log and (log.cause is Cause.HANG or log.collectives):
        return log  # The limit only ended the wait.
    if fact.firm:
        return None
    if reason and reason.cause not in _NO_FAULT:
        return replace(reason, progress=log and log.progress, resumable=log and log.resumable)
    if log is None or log.cause is Cause.UNKNOWN:
        return None
    recorded_failure = ending.state is not State.COMPLETED and not ending.from_output
    if log.cause is Cause.COMPLETED and recorded_failure:
        return None
    # srun cancels a step after any crash, so an exit status that names one says more. A script
    # that went on to complete may well have cancelled the step itself.
    outlived = ending.state is State.COMPLETED
    if log.cause is Cause.STEP_CANCELLED and (fact.cause is not Cause.UNKNOWN or outlived):
        return None
    return None if _is_guess(log, reading) and fact.cause is not Cause.UNKNOWN else log


def _is_guess(verdict: Verdict, reading: Reading) -> bool:
    """The model's answer, once it has taken the place of a guess, is none."""
    return reading.guessed and verdict is reading.verdict and verdict.decided_by is DecidedBy.RULE


def _of_fact(ending: Ending, fact: Fact, reading: Reading) -> Verdict:
    known = fact.cause is not Cause.UNKNOWN
    verdict = Verdict(
        action=fact.cause.action,
        cause=fact.cause,
        summary=_summary(fact, reading),
        advice=fact.advice,
        decided_by=DecidedBy.SCHEDULER if known else DecidedBy.NONE,
        fingerprint=_fingerprint(ending.scheduler, fact.summary) if known else None,
    )
    log = reading.verdict
    if reading.remedy and not fact.firm:
        remedy = f"{fact.advice} {reading.remedy}" if known else reading.remedy
        verdict = replace(verdict, advice=remedy)
    if log is None:
        return verdict
    verdict = replace(verdict, progress=log.progress, resumable=log.resumable)
    if (log.cause is Cause.COMPLETED) != (fact.cause is Cause.COMPLETED) and known:
        return verdict
    if fact.cause is Cause.TIME_LIMIT and log.cause not in _NO_FAULT:
        verdict = replace(verdict, advice=log.advice)
    elif fact.cause is Cause.TIME_LIMIT and log.resumable:
        verdict = replace(
            verdict, advice="Submit it again: it can resume from its last checkpoint."
        )
    if not known:
        advice = log.advice if log.cause is Cause.UNKNOWN and fact.advice == READ_THE_LOG else None
        # With no line to quote, nothing else would name the log.
        files = [] if log.evidence else [each.path[:500] for each in reading.read_to[:2]]
        where = f" Its output is in {' and '.join(files)}." if files else ""
        return replace(
            verdict,
            advice=(advice or fact.advice) + where,
            evidence=log.evidence,
            fingerprint=log.fingerprint,
        )
    if log.cause is fact.cause or (fact.cause is Cause.NODE_FAILURE and log.cause in _OF_A_NODE):
        verdict = replace(verdict, rank=log.rank, suspect_nodes=log.suspect_nodes)
    return replace(verdict, evidence=log.evidence)


def _summary(fact: Fact, reading: Reading) -> str:
    log, start = reading.verdict, fact.summary.removesuffix(".")
    if fact.cause is Cause.COMPLETED:
        return fact.summary
    if log and log.cause not in _NO_FAULT and log.cause is not fact.cause:
        return f"{start}; its log also shows a failure of the kind {log.cause}."
    if fact.firm:
        return fact.summary
    if reading.problem:
        return f"{start}; {reading.problem}."
    if log and log.cause is Cause.COMPLETED:
        return f"{start}, although its log says that it finished."
    if log and fact.cause is Cause.UNKNOWN:
        said = log.summary.replace("The job failed", "It failed")
        return f"{start}; {said[:1].lower()}{said[1:]}"
    return fact.summary


@functools.lru_cache(maxsize=1024)
def _fingerprint(scheduler: Scheduler, summary: str) -> str:
    shape = re.sub(r"\S*[\d/@]\S*", "", summary.removesuffix("."))
    return hashlib.blake2b(
        f"{scheduler} {shape}".encode(errors="replace"), digest_size=8
    ).hexdigest()
