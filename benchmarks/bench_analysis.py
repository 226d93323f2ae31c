"""`finishd analyze` against ripgrep and the release, and on logs meant to hurt."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import FINISHD, Figure, Usage, run_timed
from tests.support.release import unpack_release

MAKE_LOG = Path(__file__).parents[1] / "tests" / "lab" / "make-training-log"
ANALYZE = [*FINISHD, "analyze", "--no-llm", "--json"]
NO_CACHE = {"XDG_CACHE_HOME": os.devnull}
ERROR = b"[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
PATTERNS = r"""
CUDA out of memory; uncorrectable ECC error; Xid.*: \d+; fallen off the bus; NVLink.*error
CUDA error:; device-side assert; illegal memory access; collective operation timeout; NCCL WARN
ncclInternalError; ncclSystemError; ncclRemoteError; Got completion .*error \d+; retry count
Connection reset by peer; Connection refused; Connection timed out; Traceback \(most recent call
ModuleNotFoundError; ImportError; FileNotFoundError; KeyError; ValueError; RuntimeError
AssertionError; ChildFailedError; Segmentation fault; Bus error; core dumped; oom[-_]kill
MemoryError; std::bad_alloc; No space left on device; Disk quota exceeded; Permission denied
Stale file handle; Input/output error; Transport endpoint is not connected; command not found
error while loading shared libraries; DUE TO TIME LIMIT; DUE TO PREEMPTION; DUE TO NODE FAILURE
CANCELLED AT; Exited with exit code \d+; MPI_ABORT; [Ll]oss is NaN; 5\d\d Server Error; TERM_[A-Z]+:
"""


def run(scratch: Path) -> Iterator[Figure]:
    release = unpack_release(scratch / "release")
    yield from _training_log(scratch / "train.log", release)
    yield from _growth("Every line an error", scratch / "errors.log", ERROR)
    yield from _growth("One line", scratch / "line.log", b"lorem ipsum dolor sit amet ")
    (scratch / "small.log").write_bytes(ERROR)
    yield from _against("Analyse a small log", [scratch / "small.log"], release, most=1, rounds=15)
    yield from _real_logs(release)
    logs = [scratch / f"failed-{number}.log" for number in range(200)]
    for number, log in enumerate(logs):
        size_mb = f"{0.9 + number / 1000:.3f}"
        subprocess.check_output([sys.executable, MAKE_LOG, size_mb, log])
    yield from _against("Analyse 200 failed logs of 1 MB", logs, release, most=1 / 3)


def _real_logs(release: Mapping[str, str]) -> Iterator[Figure]:
    folder = os.environ.get("REAL_LOGS")
    if not folder or not (logs := sorted(Path(folder).glob("*.log"))):
        print("Real logs skipped: set REAL_LOGS to a folder of *.log files.", file=sys.stderr)
        return
    size_mb = sum(log.stat().st_size for log in logs) / 1e6
    yield from _against(
        f"Analyse {len(logs)} real logs, {size_mb:.0f} MB", logs, release, most=1 / 3
    )


def _against(
    work: str, logs: list[Path], release: Mapping[str, str], *, most: float, rounds: int = 5
) -> Iterator[Figure]:
    """The least CPU time of each. They take turns, so that a busy machine slows all.

    In each round the first run has an empty cache, and the next has what the first left there.
    """
    turns = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            cache = {"XDG_CACHE_HOME": folder}
            envs = (cache, cache, release, NO_CACHE)
            turns.append([run_timed([*ANALYZE, *logs], env).cpu_s for env in envs])
    first, ours, released, uncached = map(min, zip(*turns, strict=True))
    figure = Figure(
        work=f"{work}: CPU time",
        unit="s",
        ours=ours,
        baseline=released,
        baseline_name="the release",
    )
    yield replace(figure, target=f"at most {most:.3g}", met=ours <= most * released)
    yield replace(figure, work="The first run, which fills the cache", ours=first)
    yield replace(figure, work="With nowhere to keep a cache", ours=uncached)


def _training_log(log: Path, release: Mapping[str, str]) -> Iterator[Figure]:
    truth = json.loads(subprocess.check_output([sys.executable, MAKE_LOG, "500", log]))
    output = subprocess.check_output([*ANALYZE, log], env=os.environ | NO_CACHE)
    verdict = json.loads(output)["verdict"]
    assert (verdict["rank"], verdict["suspect_nodes"]) == (truth["rank"], [truth["node"]]), verdict
    patterns = [f"-e{each}" for line in PATTERNS.strip().split("\n") for each in line.split("; ")]
    assert len(patterns) == 50
    ours, ripgrep = _quickest([*ANALYZE, log], ["rg", "-c", *patterns, log])
    yield from _against("Analyse a 500 MB training log", [log], release, most=1)
    log.unlink()
    yield Figure(
        work="Analyse a 500 MB training log",
        unit="s",
        ours=ours.wall_s,
        baseline=ripgrep.wall_s,
        baseline_name="rg -c, 50 patterns",
        target="at most 1.5",
        met=ours.wall_s <= 1.5 * ripgrep.wall_s,
    )
    yield Figure(
        work="Its peak memory",
        unit="MB",
        ours=ours.peak_mb,
        target="under 200 MB",
        met=ours.peak_mb < 200,
    )


def _growth(work: str, log: Path, unit: bytes) -> Iterator[Figure]:
    usages = []
    for size_mb in (25, 100):
        log.write_bytes(unit * (size_mb * 10**6 // len(unit)) + ERROR)
        usages.append(run_timed([*ANALYZE, log], NO_CACHE))
    log.unlink()
    quarter, whole = usages
    for what, units, ours, baseline, most in (
        ("CPU time", "s", whole.cpu_s, quarter.cpu_s, 5),
        ("peak memory", "MB", whole.peak_mb, quarter.peak_mb, 1.2),
    ):
        yield Figure(
            work=f"{work}, 100 MB: {what}",
            unit=units,
            ours=ours,
            baseline=baseline,
            baseline_name="25 MB",
            target=f"at most {most}",
            met=ours <= most * baseline,
        )


def _quickest(*commands: list[str | Path]) -> list[Usage]:
    """Of five runs of each. They take turns, so that a busy machine slows all."""
    turns = [[run_timed(command, NO_CACHE) for command in commands] for _ in range(5)]
    return [min(runs, key=lambda usage: usage.wall_s) for runs in zip(*turns, strict=True)]
