"""What an HTCondor event decides: hold codes, evictions and removals."""

import errno
import re

from msgspec.structs import replace

from finishd.model.ending import Ending, State
from finishd.model.fact import READ_THE_LOG, RUN_AGAIN, STATES, Fact, exit_fact
from finishd.model.live import LiveJob, Phase
from finishd.model.masking import mask_secrets
from finishd.model.verdict import Cause
from finishd.schedulers.condor import holds

_BY_POLICY = (holds.BY_JOB_POLICY, holds.BY_STARTD, holds.BY_SITE_POLICY, holds.OUT_OF_RESOURCES)
_OUTPUT_TRANSFER, _INPUT_TRANSFER = 12, 13
_MEMORY, _DISK = 102, 104
_FIRST_EVICTION_CODE, _SHADOW_EXCEPTION, _RECONNECT_FAILED, _REMOVED = 1000, 1002, 1008, 1023
# Events that stop a run, and the eviction codes that newer versions give for the same.
_LOST_BY = {"7": _SHADOW_EXCEPTION, "24": _RECONNECT_FAILED}

_MEND = "Mend that, then release the job."
_ADVICE = {
    Cause.HOST_OOM: "Raise RequestMemory with condor_qedit, then release the job.",
    Cause.DISK_FULL: "Free some space or raise RequestDisk, then release the job.",
    Cause.TIME_LIMIT: "Allow it more time, or save checkpoints.",
    Cause.CANCELLED: "Release it when it is wanted.",
    Cause.FILESYSTEM: "Release the job to try again.",
    Cause.UNKNOWN: READ_THE_LOG,
}
# The job's program never ran. The subcode is an errno.
_AT_START = {
    6: Cause.ENVIRONMENT,
    7: Cause.CONFIGURATION,
    8: Cause.DATA,
    9: Cause.CONFIGURATION,
    10: Cause.DATA,
    14: Cause.CONFIGURATION,
    22: Cause.CONFIGURATION,
}
_CODES = {
    **dict.fromkeys(holds.BY_PERSON, Cause.CANCELLED),
    4: Cause.PERMISSION,
    **dict.fromkeys((5, 25, 27, 32, 33), Cause.CONFIGURATION),
    **dict.fromkeys((20, 46, 47), Cause.TIME_LIMIT),
}
# The code names the step that failed, and the reason may say why: the cause, and whether it ran.
_STEPS = {
    **dict.fromkeys((17, 19, 24, 35, 45, 48), (Cause.ENVIRONMENT, False)),  # Shadow, hook, image
    **dict.fromkeys((23, 28, 29, 49), (Cause.PERMISSION, False)),  # The job's account or group
    **dict.fromkeys((30, 31), (Cause.PERMISSION, True)),
    **dict.fromkeys((11, 18), (Cause.FILESYSTEM, True)),  # The protocol of a transfer
    43: (Cause.USER_CODE, False),  # PreCmd
    44: (Cause.USER_CODE, True),  # PostCmd
}
_RERUN = "HTCondor runs it again."
_LOST = Fact(Cause.NODE_FAILURE, "HTCondor lost the job's machine.", _RERUN)
_PREEMPTED = Fact(Cause.PREEMPTED, "The job was evicted from its machine.", RUN_AGAIN)
_NOT_STARTED = Fact(Cause.REQUEUED, "The machine did not start the job.", _RERUN, reads_log=False)
_EVICTIONS = {
    **dict.fromkeys((1000, 1001, 1004, 1009, 1010, 1011, 1022, 1037), _PREEMPTED),
    **dict.fromkeys(range(1013, 1020), _PREEMPTED),
    **dict.fromkeys((1003, 1006, *range(1026, 1036)), _NOT_STARTED),
    **dict.fromkeys((1031, 1036), _NOT_STARTED._replace(cause=Cause.NODE_FAILURE)),
    _SHADOW_EXCEPTION: Fact(Cause.UNKNOWN, "HTCondor's shadow of the job failed.", _RERUN, False),
    1005: STATES[State.REQUEUED],
    1007: Fact(Cause.UNKNOWN, "HTCondor's starter of the job failed.", _RERUN, False),
    _RECONNECT_FAILED: _LOST,
    1012: Fact(Cause.NODE_FAILURE, "HTCondor crashed on the job's machine.", _RERUN),
    1020: Fact(Cause.ENVIRONMENT, "The job's virtual machine failed.", _RERUN, False),
    1021: Fact(Cause.ENVIRONMENT, "The job's container failed.", _RERUN, False),
    _REMOVED: STATES[State.CANCELLED]._replace(summary="The job was evicted to be removed."),
    1024: Fact(Cause.FILESYSTEM, "The job's scratch folder could not be used.", _RERUN),
    1025: Fact(Cause.REQUEUED, "The job saved a checkpoint and left its machine.", _RERUN),
}
_STARTER_GONE = re.compile("no longer talk to condor_starter")
_EVICTED_FOR = {
    Cause.HOST_OOM: "The job was evicted for using too much memory.",
    Cause.DISK_FULL: "The job was evicted for lack of disk space.",
    Cause.TIME_LIMIT: "The job was evicted at a time limit.",
    Cause.CANCELLED: "The job was evicted because a person held it.",
}
_ERRNOS = {
    errno.EPERM: Cause.PERMISSION,
    errno.EACCES: Cause.PERMISSION,
    errno.EROFS: Cause.PERMISSION,
    errno.ENOSPC: Cause.DISK_FULL,
    errno.EDQUOT: Cause.DISK_FULL,
}
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
_LIMITS = {
    Cause.HOST_OOM: re.compile(r"memory|ResidentSetSize|ImageSize|\b(RSS|RAM|OOM)\b", re.I),
    Cause.DISK_FULL: re.compile(r"disk", re.I),
    Cause.TIME_LIMIT: re.compile(
        r"(wall|run)[ _-]?(clock|time)|time[ _]limit|duration|too long|(Current)?StartDate"
        r"|EnteredCurrentStatus",
        re.I,
    ),
}
# The words of the job transform that we ship. The event itself has no exit status.
_HELD_FOR_US = re.compile(
    r"Held for finishd: the job (?:exited with code (\d{1,3})|died of signal (\d{1,3}))"
)
_HTTP_REFUSAL = re.compile(r"(?:HTTP|status|error|code)\W{1,3}(?:code\W{1,3})?(40[134])\b", re.I)


def condor_fact(ending: Ending, live: LiveJob | None) -> Fact:
    details = ending.details
    reason = mask_secrets(str(details.get("hold_reason") or details.get("reason") or "")[:2000])
    if ending.state is State.HELD and (status := _HELD_FOR_US.fullmatch(reason)):
        code, signal = (int(number) if number else None for number in status.groups())
        return exit_fact(replace(ending, exit_code=code, signal=signal))
    if ending.state is State.HELD:
        fact = _hold(details.get("hold_code"), details.get("hold_subcode"), reason)
    elif ending.state is State.EVICTED:
        fact = _eviction(ending, live, reason)
    elif ending.state is State.CANCELLED:
        fact = STATES[ending.state]._replace(summary="The job was removed.")
    else:
        return STATES.get(ending.state) or exit_fact(ending)
    if reason:
        quoted = " ".join(reason.split())[:400].rstrip(". ")
        fact = fact._replace(summary=f"{fact.summary.removesuffix('.')}: {quoted}.")
    return fact


def _hold(code: object, subcode: object, reason: str) -> Fact:
    code = code if isinstance(code, int) else 0
    subcode = subcode if isinstance(subcode, int) else 0

    def held(cause: Cause, *, firm: bool = True, ran: bool = True) -> Fact:
        summary = "A person held the job." if code in holds.BY_PERSON else "The job was held."
        advice = _ADVICE.get(cause, _MEND)
        return Fact(cause, summary, advice, firm, ran, None if firm else reason or None)

    if code in _CODES:
        return held(_CODES[code])
    if code in _AT_START:
        return held(_ERRNOS.get(subcode, _AT_START[code]), ran=False)
    if code in _STEPS:
        cause, ran = _STEPS[code]
        return held(cause, firm=False, ran=ran)
    if code in (_INPUT_TRANSFER, _OUTPUT_TRANSFER):
        ran = code == _OUTPUT_TRANSFER
        if refusal := _HTTP_REFUSAL.search(reason):
            return held(Cause.DATA if refusal[1] == "404" else Cause.PERMISSION, ran=ran)
        if subcode in _NO_SUCH_FILE:
            # An output file that is missing often hides a job that failed before it wrote it.
            return held(Cause.DATA, firm=not ran, ran=ran)._replace(reason=None)
        if subcode in _ERRNOS:
            return held(_ERRNOS[subcode], ran=ran)
        return held(Cause.FILESYSTEM, firm=False, ran=ran)
    if code in _BY_POLICY:
        if code in (21, holds.OUT_OF_RESOURCES) and subcode in (_MEMORY, _DISK):
            return held(Cause.HOST_OOM if subcode == _MEMORY else Cause.DISK_FULL)
        # An expression that names several limits does not say which of them was passed.
        limits = [cause for cause, words in _LIMITS.items() if words.search(reason)]
        if len(limits) == 1 and "OnExitHold" not in reason:
            return held(limits[0])
        if code == holds.OUT_OF_RESOURCES:
            return held(Cause.HOST_OOM)
    return held(Cause.UNKNOWN, firm=False)


def _eviction(ending: Ending, live: LiveJob | None, reason: str) -> Fact:
    """A removal or a hold of a running job begins with an eviction too."""
    code = ending.details.get("evict_code") or _LOST_BY.get(str(ending.details.get("lost_by")))
    if ending.details.get("requeued"):
        fact = exit_fact(ending)
        if fact.cause is not Cause.UNKNOWN:
            return fact
        summary = f"{fact.summary.removesuffix('.')} and was put back in the queue."
        return STATES[State.REQUEUED]._replace(summary=summary, firm=False)
    runs_on = live is not None and (live.phase is Phase.PENDING or _ran_again(ending, live))
    if isinstance(code, int) and code >= _FIRST_EVICTION_CODE:
        other = Fact(Cause.UNKNOWN, f"The job was evicted with code {code}.", _RERUN, firm=False)
        fact = _EVICTIONS.get(code, other)
        if fact.firm:
            return fact
        return _LOST if _STARTER_GONE.search(reason) else fact._replace(reason=reason or None)
    if isinstance(code, int) and code > 0:
        # A hold's code, though none follows if the job has retry_request_memory or the like.
        fact = _hold(code, ending.details.get("evict_subcode"), reason)
        advice = f"If a hold follows: {fact.advice[0].lower()}{fact.advice[1:]}"
        return fact._replace(
            summary=_EVICTED_FOR.get(fact.cause, "The job was evicted."),
            advice=_RERUN if runs_on else advice,
        )
    if _was_removed(ending, live):
        return _EVICTIONS[_REMOVED]
    if runs_on:
        return _PREEMPTED
    return Fact(
        Cause.UNKNOWN,
        "The job was evicted, and the event does not say why.",
        "HTCondor runs it again, unless a hold or a removal follows.",
    )


def _ran_again(ending: Ending, live: LiveJob) -> bool:
    again = live.started_at is not None and live.started_at >= ending.ended_at
    return again and live.state not in (State.HELD, State.CANCELLED)


def _was_removed(ending: Ending, live: LiveJob | None) -> bool:
    if live is None or live.state is not State.CANCELLED or live.ended_at is None:
        return False
    # The queue changes first, and the job is evicted because of it.
    return live.ended_at <= ending.ended_at
