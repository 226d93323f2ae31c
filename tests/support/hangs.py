"""Files whose reading hangs, and the processes that read them."""

import contextlib
import fcntl
import signal
from pathlib import Path


@contextlib.contextmanager
def hanging(path):
    """A write lease makes every open of the file wait, as a dead file server would.

    The kernel ends it after 45 s. Yields a function that says whether someone is waiting.
    """
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with path.open() as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
    finally:
        signal.signal(signal.SIGIO, before)


def is_reader(pid):
    """False also for one that has died and was not yet reaped."""
    try:
        return b"finishd.stages.triage.child" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def readers(parent):
    """The pids of a process's log readers, oldest first."""
    started = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            fields = (path / "stat").read_text().rpartition(")")[2].split()
            if int(fields[1]) == parent and is_reader(path.name):
                started[int(path.name)] = int(fields[19])
    return sorted(started, key=started.get)
