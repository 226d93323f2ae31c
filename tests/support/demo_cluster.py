"""A generated month on a cluster of 64 nodes, for the tests and the picture of `report failures`.

`python -m tests.support.demo_cluster DIR` writes it as a state folder.
"""

import hashlib
import itertools
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from finishd.model import message
from finishd.model.decision import Decision, DecisionKind, Outcome, Result
from finishd.model.ending import Ending, Scheduler, State, attempt_fields
from finishd.model.verdict import Cause, DecidedBy, Evidence, JobVerdict, Verdict
from finishd.store import messages
from finishd.store.database import Store

START = datetime(2026, 11, 1, tzinfo=UTC)
NODES = [f"gpu{number:03}" for number in range(1, 65)]
BAD_NODES = {"gpu017": (Cause.GPU_HARDWARE, 0.14), "gpu042": (Cause.NETWORK, 0.09)}
# The chance of each cause, its summary, and the line of the log.
FAULTS = {
    Cause.USER_CODE: (
        0.04,
        "The program raised a KeyError.",
        "[rank0]: KeyError: 'attention_mask'",
    ),
    Cause.GPU_OOM: (
        0.03,
        "A GPU ran out of memory.",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB",
    ),
    Cause.ENVIRONMENT: (
        0.02,
        "A Python module is missing.",
        "ModuleNotFoundError: No module named 'flash_attn'",
    ),
    Cause.HOST_OOM: (
        0.01,
        "The job used more memory than it asked for.",
        "error: Detected 1 oom_kill event in StepId=4711.0",
    ),
    Cause.NUMERICAL: (
        0.006,
        "The loss became NaN.",
        "AssertionError: Rank 12: found NaN in local forward loss calculation",
    ),
    Cause.TIME_LIMIT: (0.012, "The job ran past its time limit.", None),
    Cause.CANCELLED: (0.03, "The job was cancelled.", None),
    Cause.UNKNOWN: (0.008, "The job exited with status 1, and its log does not say why.", None),
    Cause.HANG: (
        0.003,
        "A collective operation timed out.",
        "Watchdog caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE)",
    ),
    Cause.FILESYSTEM: (
        0.003,
        "A file server stopped answering.",
        "OSError: [Errno 116] Stale file handle",
    ),
    Cause.NODE_FAILURE: (0.002, "A node failed.", None),
    Cause.GPU_HARDWARE: (
        0.001,
        "A GPU had an uncorrectable ECC error.",
        "CUDA error: uncorrectable ECC error encountered",
    ),
    Cause.NETWORK: (
        0.001,
        "An InfiniBand transfer failed.",
        "NCCL WARN NET/IB : Got completion with error 12",
    ),
}
_NUMBERS = itertools.count(100_000)


def attempt(nodes, user, cause=None, *, hour=None, hours=1.0, suspects=(), **fields):
    """The ending of an attempt, and its verdict unless it completed. Each ends in its own hour."""
    number = next(_NUMBERS)
    ended_at = START + timedelta(hours=number % 100_000 if hour is None else hour)
    usual = {
        "attempt_id": f"a{number}",
        "scheduler": Scheduler.SLURM,
        "cluster": "demo",
        "job_id": str(number),
        "queue": "batch",
        "state": State.FAILED if cause else State.COMPLETED,
        "started_at": ended_at - timedelta(hours=hours),
        "elapsed_s": round(hours * 3600),
        "cpus": 32 * len(nodes),
        "gpus": 4 * len(nodes),
    }
    ending = Ending(user=user, nodes=tuple(nodes), ended_at=ended_at, **usual | fields)
    if cause is None:
        return ending, None
    _, summary, line = FAULTS.get(cause, (0, "It ended.", None))
    verdict = Verdict(
        action=cause.action,
        cause=cause,
        summary=summary,
        advice="",
        decided_by=DecidedBy.RULE,
        evidence=(Evidence(line=1, text=line),) if line else (),
        suspect_nodes=tuple(suspects),
        fingerprint=hashlib.sha256(line.encode()).hexdigest()[:16] if line else None,
    )
    return ending, JobVerdict.of(ending, verdict)


def month(seed=1, jobs=6000, bad_nodes=BAD_NODES):
    """Attempts. Users differ in care, in size and in where they run, and some submit arrays."""
    rng = random.Random(seed)
    users = [
        (f"u{1001 + 7 * n}", rng.lognormvariate(-0.3, 0.7), rng.randrange(64)) for n in range(24)
    ]
    for _ in range(jobs):
        user, carelessness, home = users[int(len(users) * rng.random() ** 1.6)]
        size = rng.choice([1] * 12 + [2, 2, 4, 4, 8])
        queue = "large" if size >= 4 else rng.choice(["batch", "batch", "batch", "debug"])
        first = (home + int(rng.gauss(0, 20))) % (65 - size)
        nodes = NODES[first : first + size]
        hour = rng.uniform(0, 720)
        cause, suspects = None, ()
        for each, (chance, _, _) in FAULTS.items():
            chance *= size**0.5 if each.action == "restart" else carelessness
            if each is Cause.FILESYSTEM and 410 < hour < 420:
                chance = 0.8
            if rng.random() < chance * (2 if queue == "debug" else 1):
                cause = each
        tasks = rng.randrange(5, 30) if size == 1 and rng.random() < 0.01 else 1
        hours = min(rng.lognormvariate(0.4, 0.8), 24) / (8 if queue == "debug" else 1) / tasks
        for node in bad_nodes.keys() & nodes:
            if rng.random() < bad_nodes[node][1]:
                cause, suspects = bad_nodes[node][0], [node] * (rng.random() < 0.6)
        hours *= {Cause.TIME_LIMIT: 2, Cause.ENVIRONMENT: 0.05, Cause.GPU_OOM: 0.4}.get(cause, 1)
        for _ in range(tasks):
            yield attempt(
                nodes, user, cause, hour=hour, hours=hours, suspects=suspects, queue=queue
            )


def decided(verdict, decision, code="restartable"):
    made = Decision(**attempt_fields(verdict.ending), decision=decision, code=code, reason="")
    return message.decision_message(made, START)


def restarted(verdict, following, result):
    """The messages about a restart, after which the attempt `following` ran."""
    outcome = Outcome(**attempt_fields(following[0]), result=result, restart_of=verdict.attempt_id)
    return [
        decided(verdict, DecisionKind.RESTARTED),
        *told([following]),
        message.outcome_message(outcome, START),
    ]


def told(attempts):
    """The messages about these attempts."""
    for ending, verdict in attempts:
        yield message.finished_message(ending)
        if verdict:
            yield message.verdict_message(verdict, ending.ended_at)


def save(folder, all_messages):
    with Store(Path(folder)) as store:
        messages.add(store, all_messages)
    return folder


def month_with_restarts():
    rng = random.Random(1)
    for ending, verdict in month():
        yield from told([(ending, verdict)])
        if verdict is None:
            continue
        if verdict.action != "restart" or rng.random() < 0.3:
            code = "no_consent" if verdict.action == "restart" else "not_transient"
            yield decided(verdict, DecisionKind.DECLINED, code)
            continue
        (result,) = rng.choices(list(Result)[:3], [8, 1.2, 1])
        hour = min((ending.ended_at - START) / timedelta(hours=1) + 3, 719)
        cause = None if result is Result.RECOVERED else Cause.HANG
        hours = 0.3 if result is Result.FAILED_AGAIN else 2.5
        nodes = rng.sample(NODES, len(ending.nodes))
        following = attempt(nodes, ending.user, cause, hour=hour, hours=hours, queue=ending.queue)
        yield from restarted(verdict, following, result)


if __name__ == "__main__":
    save(sys.argv[1], month_with_restarts())
