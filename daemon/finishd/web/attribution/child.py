"""A reader process. Whoever asks has no credentials, so no text of a log leaves here."""

import os
from pathlib import Path

import msgspec

from finishd.errors import InputError
from finishd.files.access import Pinned, as_its_owner
from finishd.files.child import serve
from finishd.model.verdict import Cause
from finishd.nvrx import results_of
from finishd.triage.logs import Limits, Log, Scanner, analyze
from finishd.triage.rules.rule import Rule


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    root: str
    """With its links resolved."""
    own_files: tuple[str, ...]
    rules: tuple[Rule, ...]
    max_log_bytes: int


class Look(msgspec.Struct, frozen=True):
    path: str
    analyze: bool = False


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """`action` is one of NVRx's. `summary` is a rule's own sentence, which quotes nothing."""

    action: str = "UNKNOWN"
    cause: Cause = Cause.UNKNOWN
    summary: str


class Seen(msgspec.Struct, frozen=True, kw_only=True):
    error_code: str | None = None
    stamp: tuple[int, int, int] | None = None
    """It changes with the file."""
    finding: Finding | None = None


class _Reader:
    def __init__(self, setup: Setup) -> None:
        self._root = Path(setup.root)
        self._own_files = {os.path.realpath(each) for each in setup.own_files}
        self._scanner = Scanner(setup.rules)
        self._limits = Limits(max_bytes=setup.max_log_bytes)

    def look(self, look: Look) -> Seen:
        # Before the file is touched, so that no answer tells what exists outside the root.
        if not Path(path := os.path.realpath(look.path)).is_relative_to(self._root):
            return Seen(error_code="outside_root")
        try:
            with as_its_owner(path) as file:
                return self._read(file, look)
        except (FileNotFoundError, NotADirectoryError):
            return Seen(error_code="not_found")
        except (PermissionError, InputError):
            return Seen(error_code="not_readable")
        except OSError:
            return Seen(error_code="not_readable" if os.path.isfile(path) else "not_regular")  # noqa: PTH113

    def _read(self, file: Pinned, look: Look) -> Seen:
        status = file.status
        # A folder may have been swapped for a link meanwhile, and a hard link can lead anywhere.
        if not Path(file.real_path).is_relative_to(self._root) or status.st_nlink > 1:
            return Seen(error_code="outside_root")
        if file.real_path in self._own_files:
            return Seen(error_code="not_readable")
        with Path(file.handle).open("rb") as opened:
            # Opening it has made NFS ask the server again.
            status = os.fstat(opened.fileno())
            stamp = status.st_ino, status.st_size, status.st_mtime_ns
            if not look.analyze:
                return Seen(stamp=stamp)
            analysis = analyze(self._scanner, [Log(opened, look.path)], limits=self._limits)
        action, verdict = results_of(analysis).recommendation.action, analysis.verdict
        finding = Finding(action=action, cause=verdict.cause, summary=verdict.summary)
        return Seen(stamp=stamp, finding=finding)


if __name__ == "__main__":
    serve(Setup, Look, lambda setup: _Reader(setup).look)
