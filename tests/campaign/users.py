"""Faults that one user can cause with files of their own. All other users must still be served."""

import contextlib
import os
import subprocess

from tests.support.records import condor_events

HOSTILE = "mallory"
SLOW_RULE = r"""
[[rule]]
id = "site.scratch"
pattern = 'scratch error: (\w+ ?)+ is offline'
cause = "node_failure"
summary = "The scratch disk is offline."
advice = "Run the job again on other nodes."
matches = ["scratch error: disk 3 is offline"]
"""
_NEAR_MISS = f"scratch error: {'x' * 100}! is offline\n"
_UID = 54321
_LARGEST_GROWTH_BYTES = 100 * 2**20


@contextlib.contextmanager
def _planted(world, site):
    """Yields a folder to fill. It then moves under the globs, until another user has been served."""
    draft, home = site.homes.folder / f".{HOSTILE}", site.homes.folder / HOSTILE
    draft.mkdir()
    try:
        yield draft
        if os.geteuid() == 0:
            subprocess.run(["chown", "-hR", str(_UID), draft], check=True)
        draft.rename(home)
        # Twice, since the first may have been read before the hostile files.
        for _ in range(2):
            _serve_another_user(world, site)
    finally:
        subprocess.run(["rm", "-rf", draft, home], check=True)  # shutil recurses.


def _serve_another_user(world, site):
    log = site.logs[-1]
    with log.lock:
        job_ids = site.end_jobs(log, 5)
        log.flush()
    job_id, output = site.time_out_in_output()
    world.wait_until(lambda: world.audit.ended_jobs >= set(job_ids), f"{job_ids} of {log.path}")
    world.wait_until(lambda: job_id in world.audit.judged_jobs, f"a verdict on {output}")
    output.unlink()


def _write(world, path, text):
    path.write_text(text)
    os.utime(path, (world.clock.now(),) * 2)


def _odd_files(folder, name):
    os.mkfifo(folder / name.format(1))
    (folder / name.format(2)).symlink_to(name.format(2))
    (folder / name.format(3)).symlink_to(name.format(1))
    (folder / "loop").symlink_to(".")


def _state_bytes(site):
    return sum(file.stat().st_size for file in site.disk.folder.glob("daemon/*.db"))


def hostile_logs(world, rng):
    site = rng.choice(world.sites)
    before = _state_bytes(site)
    with _planted(world, site) as folder:
        with (folder / "sparse.log").open("wb") as file:
            file.truncate(300 * 2**20)
        _write(world, folder / "train.log", f"step 1200 loss 0.4312 {'.' * 1000}\n" * 30_000)
        _odd_files(folder, "odd{}.log")
    grown = _state_bytes(site) - before
    assert grown < _LARGEST_GROWTH_BYTES, f"one user's logs grew the state by {grown:,} bytes"


def deep_folders(world, rng):
    with _planted(world, rng.choice(world.sites)) as folder:
        for _ in range(1100):
            (folder := folder / "d").mkdir()
        # Only the submission, so that no ending is due.
        (folder / "job.log").write_bytes(condor_events(1).partition(b"...\n")[0] + b"...\n")
        (folder / "link.log").symlink_to("job.log")


def hostile_output(world, rng):
    with _planted(world, rng.choice(world.sites)) as folder:
        (path := folder / "slurm-90000000.out").write_text("step 1\n")
        os.utime(path, (2**40, 2**40))
        _odd_files(folder, "slurm-9000000{}.out")


def slow_rule(world, rng):
    """A line that keeps a site's rule busy for years: in followed output, and in a failed job's."""
    site = rng.choice(world.sites)
    with _planted(world, site) as folder:
        _write(world, folder / "slurm-90000009.out", _NEAR_MISS)
        job_id, _ = site.new_job(_NEAR_MISS)
        site.fail(job_id)
    world.wait_until(lambda: job_id in world.audit.judged_jobs, f"a verdict on {job_id}")
