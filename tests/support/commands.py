"""Run the real `finishd` command."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile

FINISHD = [sys.executable, "-m", "finishd"]


def finishd(*args, env=None, stdin=None, cwd=None, status=0, timeout_s=120):
    """Run a command to its end and check its exit status, unless `status` is None."""
    done = subprocess.run(
        [*FINISHD, *map(str, args)],
        env=os.environ | (env or {}),
        input=stdin or "",
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout_s,
    )
    assert status in (None, done.returncode), f"exit {done.returncode}: {done.stderr}"
    return done


def json_lines(text):
    """The complete lines of `text`, decoded."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


class Running:
    """A finishd process in the background."""

    def __init__(self, process, stdout, stderr):
        self.process, self._stdout, self._stderr = process, stdout, stderr

    def messages(self, kind=None):
        """What it has printed so far; `kind` is `finished`, `verdict`, `decision` or `outcome`."""
        printed = json_lines(_contents(self._stdout))
        return [each for each in printed if kind is None or each["type"] == f"finishd.job.{kind}"]

    def printed(self):
        return _contents(self._stdout)

    def log(self):
        return _contents(self._stderr)

    def stop(self):
        """SIGTERM; returns the exit status."""
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()


def _contents(file):
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


@contextlib.contextmanager
def running(*args, env=None, cwd=None):
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            [*FINISHD, *map(str, args)],
            env=os.environ | (env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
        daemon = Running(process, stdout, stderr)
        try:
            yield daemon
        except BaseException:
            print(daemon.log()[-5000:], file=sys.stderr)
            raise
        finally:
            daemon.kill()
