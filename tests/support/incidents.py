"""Outages for tests: as a scheduler logs them, and as the store holds them."""

import time

from tests.support.records import slurm_record

STALE = "OSError: [Errno 116] Stale file handle: '/lustre/data/shard-3.tar'"
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: '/lustre/data/shard-3.tar'"
USERS = "alice", "bob", "carol", "dave", "erin"


def outage_records(folder, *, first_job=100, count=10, at=None, lines=(STALE,)):
    """Jobs of five users that fail on as many nodes, a second apart. Their logs go in `folder`,
    which everyone must be able to enter.

    The last of them are the ones to print the later of the `lines`.
    """
    at = int(time.time()) - count if at is None else at
    records = []
    for number in range(count):
        job_id = first_job + number
        line = lines[max(0, len(lines) - count + number)]
        (folder / f"slurm-{job_id}.out").write_text(
            f'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\n{line}\n'
        )
        records.append(
            slurm_record(
                job_id,
                exit_code=1,
                user=USERS[number % len(USERS)],
                nodes=f"gpu{number:02}",
                workdir=folder,
                end=at + number,
            )
        )
    return b"".join(records)
