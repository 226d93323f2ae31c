"""A figure, and the timing of whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

FINISHD = [sys.executable, "-m", "finishd"]


@dataclass(frozen=True, kw_only=True)
class Figure:
    """One measurement. Every benchmark module has `run(scratch: Path) -> Iterator[Figure]`."""

    work: str
    unit: str
    ours: float
    baseline: float | None = None
    baseline_name: str = ""
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Usage:
    wall_s: float
    cpu_s: float
    peak_mb: float


def run_timed(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Usage:
    """Run a command that must succeed, with its output discarded."""
    with tempfile.NamedTemporaryFile("r") as report:
        # A child's own peak starts at its parent's, so GNU time, which is small, is the parent.
        timed = ["/usr/bin/time", "-o", report.name, "-f", "%U %S %M", *command]
        started = time.perf_counter()
        subprocess.run(
            timed, env={**os.environ, **(env or {})}, stdout=subprocess.DEVNULL, check=True
        )
        wall_s = time.perf_counter() - started
        user_s, system_s, peak_kb = map(float, report.read().split())
    return Usage(wall_s=wall_s, cpu_s=user_s + system_s, peak_mb=peak_kb / 1024)


def family(pid: int) -> list[Path]:
    """The folders in /proc of a process and of its children that run Python."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [Path("/proc", child) for each in lists for child in each.read_text().split()]
    own = Path(f"/proc/{pid}")
    return [
        own,
        *(each for each in children if (each / "exe").resolve() == (own / "exe").resolve()),
    ]


def cpu_s(process: Path) -> float:
    fields = (process / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mb(process: Path) -> float:
    """At its peak."""
    return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
