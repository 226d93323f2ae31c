"""Job logs for tests, and their analysis."""

import functools
import io

from finishd.triage.logs import Log, Scanner, SchedulerView, analyze
from finishd.triage.rules.load import load_rules

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
BUG = "KeyError: 'labels'"
WATCHDOG = "[rank1]:[E116 07:32:39.1 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600001 milliseconds before timing out."
INFINIBAND = "gpu07:412:530 [2] transport/net_ib.cc:1192 NCCL WARN NET/IB : Got completion from peer 10.0.8.24<41377> with error 12, opcode 0, len 0, vendor err 129"
DONE = "[after training is done] datetime: 2026-01-16 07:32:39"


@functools.cache
def scanner():
    return Scanner(load_rules())


def text(*parts):
    """Lines, and lists of lines, as the bytes of a log."""
    lines = [line for part in parts for line in ([part] if isinstance(part, str) else part)]
    return "".join(f"{line}\n" for line in lines).encode()


def analysis_of(*logs, limits=None, one_cycle=False, exclude_nvrx=True, **attempt):
    files = [Log(io.BytesIO(log), f"log{number}") for number, log in enumerate(logs)]
    return analyze(
        scanner(),
        files,
        SchedulerView(**attempt),
        limits,
        one_cycle=one_cycle,
        exclude_nvrx=exclude_nvrx,
    )


def verdict_of(*parts, **attempt):
    return analysis_of(text(*parts), **attempt).verdict


def traceback(exception, prefix=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in <module>',
        "    main()",
    ]
    return [prefix + line for line in [*lines, exception]]


def iterations(first, last):
    return [
        f" [2026-01-16 07:32:39] iteration {number:8d}/  500000 | consumed samples: {number * 8} | elapsed time per iteration (ms): 1000.0 | throughput per GPU (TFLOP/s/GPU): 400.0 | lm loss: 2.1E+00 | number of nan iterations:   0 |"
        for number in range(first, last + 1)
    ]


def saved(iteration):
    return f"  successfully saved checkpoint from iteration {iteration:7d} to /ckpt"


def marker(cycle):
    return f"2026-01-16 07:32:39,000 [INFO] [gpu01] profiling.py:141   - Cycle: {cycle} Event: worker_start_started"


def cancel(what="JOB 41", why="", at="2026-01-16T07:40:00", prefix="slurmstepd: error: "):
    return f"{prefix}*** {what} ON gpu01 CANCELLED AT {at}{why and ' ' + why} ***"


def torchrun_failed(host, rank, exitcode=1, prefix=""):
    lines = [
        "W0116 07:32:40.4 51 torch/distributed/elastic/multiprocessing/api.py:897] Sending process 52 closing signal SIGTERM",
        f"E0116 07:32:40.8 51 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: {exitcode}) local_rank: 1 (pid: 53) of binary: /usr/bin/python",
        *traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
        "train.py FAILED",
        "-" * 60,
        "Root Cause (first observed failure):",
        "[0]:",
        "  time      : 2026-01-16_07:32:40",
        f"  host      : {host}",
        f"  rank      : {rank} (local_rank: 1)",
        f"  exitcode  : {exitcode} (pid: 53)",
    ]
    return [prefix + line for line in lines]


def lsf_report(result, *, script="./run.sh", above=False):
    where = "is above this job summary." if above else "follows:"
    return [
        "Sender: LSF System <lsfadmin@node1>",
        "Subject: Job 7: <run> in cluster <alpha> Exited",
        "Your job looked like:",
        "",
        "-" * 60,
        "# LSBATCH: User input",
        script,
        "-" * 60,
        "",
        result,
        "",
        "Resource usage summary:",
        "    Max Memory :                                 6 MB",
        f"The output (if any) {where}",
        "",
    ]
