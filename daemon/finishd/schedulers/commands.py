"""Run a scheduler's commands: an argument list, no shell, a timeout and a rate limit."""

import contextlib
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from finishd.config.schedulers import SchedulerConfig
from finishd.errors import SchedulerUnavailableError
from finishd_parsers.text import decode

T = TypeVar("T")

# Variables that filter or reshape the commands' output or aim them at another cluster, and secrets.
_DROPPED = (
    *("SLURM_", "SQUEUE_", "SCONTROL_", "SINFO_", "SACCT_", "LSB_BJOBS_"),
    *("FINISHD_", "LLM_API_KEY", "OPENAI_", "NVRX_", "NOTIFY_SOCKET", "WATCHDOG_"),
)
# How Slurm's commands find their controller and prove who they are.
_KEPT = ("SLURM_CONF", "SLURM_JWT", "SLURM_SACK_")
_DEATH_S = 0.5


class Done(NamedTuple):
    program: str
    status: int
    stdout: bytes
    stderr: str

    @property
    def complaint(self) -> str:
        """What the command said went wrong, on one line."""
        said = " ".join((self.stderr.strip() or decode(self.stdout[:400])).split())
        return f"{self.program} exited with status {self.status}: {said[:400] or 'no message'}"


class Commands:
    """The commands of one scheduler. Threads may share it, and then share its rate limit."""

    def __init__(self, config: SchedulerConfig) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._free_at = 0.0

    def exist(self, *programs: str) -> bool:
        return all(map(self._find, programs))

    def output(self, program: str, *args: str, env: Mapping[str, str] | None = None) -> bytes:
        """Standard output of a command that must succeed."""
        done = self.run(program, *args, env=env)
        if done.status != 0:
            raise SchedulerUnavailableError(done.complaint)
        return done.stdout

    def run(
        self,
        program: str,
        *args: str,
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
    ) -> Done:
        """Raises SchedulerUnavailableError unless the command runs to its end, with any status."""
        if (path := self._find(program)) is None:
            place = self._config.bin_dir or "PATH"
            raise SchedulerUnavailableError(
                f"{program} is not in {place}; name its folder in the scheduler's bin_dir"
            )
        self._wait_for_turn()
        try:
            process = subprocess.Popen(
                [path, *args],
                env={**_environment(), **(env or {})},
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Sites wrap these commands in scripts; a timeout must end the children too.
                start_new_session=True,
            )
        except OSError as error:
            raise SchedulerUnavailableError(f"cannot run {path}: {error.strerror}") from None
        timeout_s = self._config.command_timeout_s
        try:
            stdout, stderr = process.communicate(stdin, timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise SchedulerUnavailableError(
                f"{program} gave no answer within {timeout_s:g} s"
            ) from None
        finally:
            if process.returncode is None:
                _abandon(process)
        return Done(program, process.returncode, stdout, decode(stderr))

    def _find(self, program: str) -> str | None:
        return shutil.which(program, path=self._config.bin_dir)

    def _wait_for_turn(self) -> None:
        """After a quiet spell one second's worth of commands may go at once."""
        interval_s = 1 / self._config.commands_per_s
        with self._lock:
            now = time.monotonic()
            turn = max(self._free_at, now - max(0, 1 - interval_s))
            self._free_at = turn + interval_s
        if turn > now:
            time.sleep(turn - now)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Pieces for one command each: Linux takes at most 128 KB in an argument."""
    return (items[start : start + size] for start in range(0, len(items), size))


def _abandon(process: subprocess.Popen[bytes]) -> None:
    """A command can outlive its kill: it may be setuid, or be stuck on a dead filesystem."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
        with contextlib.suppress(OSError):
            pipe.close()
    try:
        process.wait(_DEATH_S)
    except subprocess.TimeoutExpired:
        threading.Thread(target=process.wait, name="reap-command", daemon=True).start()


def _environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_KEPT) or not name.startswith(_DROPPED)
    }
    return kept | {"LC_ALL": "C"}
