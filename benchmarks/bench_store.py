"""A million endings that the release stored: the upgrade, and then searching them."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.measure import FINISHD, Figure, run_timed
from tests.support.records import EPOCH, lsf_record
from tests.support.release import unpack_release

ENDINGS = 1_000_000
LAST_MINUTE = f"{datetime.fromtimestamp(EPOCH + ENDINGS - 60, UTC):%Y-%m-%dT%H:%M:%SZ}"
RARE_USER = "--user rare"
FILTERS = [
    *("", RARE_USER, "--user nobody", "--user user7", "--user user7 --user rare", "--user heavy"),
    *("--failed", "--state timeout", "--state cancelled", "--state completed", "--scheduler slurm"),
    *("--cause time_limit", "--cause hang", "--decision restarted", "--decision declined"),
    *(f"--since {LAST_MINUTE}", "--since 2000-01-01", "--since 1s", "--user user7 --cause hang"),
    "--user heavy --failed",  # Both are common, and no attempt has both.
]
ENV = {"FINISHD_CONFIG": os.devnull, "FINISHD_LSF_BIN_DIR": os.devnull}
_RUN_LIMIT = 5


def record(number: int) -> bytes:
    """One job in fifteen fails, and never starts. One user has a third of the jobs."""
    if number == 1:
        return lsf_record(number, user="rare", exit_code=140, exit_info=_RUN_LIMIT)
    if number % 15 == 1:
        return lsf_record(number, user=f"user{number % 200}", exit_code=1, start=0, hosts=())
    return lsf_record(number, user=f"user{number % 200}" if number % 3 else "heavy")


def run(scratch: Path) -> Iterator[Figure]:
    log, state, release = scratch / "lsb.acct", scratch / "state", unpack_release(scratch)
    with log.open("wb") as file:
        file.writelines(map(record, range(1, ENDINGS + 1)))
    run_timed([*FINISHD, "run", "--once", "--lsf", log, "--state-dir", state], ENV | release)
    log.unlink()
    released_s = search_s(RARE_USER, state, release, rounds=1)
    before_mb = size_mb(state)

    began = time.perf_counter()
    command = [*FINISHD, "jobs", "--state-dir", state]
    told = subprocess.run(command, env=os.environ | ENV, capture_output=True, check=True).stderr
    work = f"Upgrading a million endings, with {told.count(b'upgrading')} lines of progress"
    yield Figure(work=work, unit="s", ours=time.perf_counter() - began)
    yield Figure(
        work="The store after it",
        unit="MB",
        ours=size_mb(state),
        baseline=before_mb,
        baseline_name="before",
    )

    times_s = {each: search_s(each, state, {}) for each in FILTERS}
    shutil.rmtree(state)
    log.write_bytes(b"".join(map(record, range(1, 51))))
    run_timed([*FINISHD, "run", "--once", "--lsf", log, "--state-dir", state], ENV)
    start_up_s = search_s("", state, {})
    slowest = max(times_s, key=times_s.__getitem__)
    yield Figure(
        work=f"The slowest of {len(FILTERS)} filters of `jobs` ({slowest})",
        unit="s",
        ours=times_s[slowest],
        baseline=start_up_s,
        baseline_name="a store of 50",
        target="0.1 s more",
        met=times_s[slowest] - start_up_s <= 0.1,
    )
    yield Figure(
        work=f"`jobs {RARE_USER}`",
        unit="s",
        ours=times_s[RARE_USER],
        baseline=released_s,
        baseline_name="the release",
    )


def search_s(filters: str, state: Path, env: dict[str, str], rounds: int = 5) -> float:
    command = [*FINISHD, "jobs", "--json", "--state-dir", state, *filters.split()]
    return min(run_timed(command, ENV | env).wall_s for _ in range(rounds))


def size_mb(state: Path) -> float:
    return sum(file.stat().st_size for file in state.iterdir()) / 2**20
