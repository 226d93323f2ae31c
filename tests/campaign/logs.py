"""A scheduler's log as it is written and rotated: in pieces, and with pauses between the steps."""

import contextlib
import gzip
import os
import shutil
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.campaign.formats import condor_header


@dataclass
class Generation:
    """One file of the log, and the first job that was written to it."""

    path: Path
    first_job: int | None = None


class Log:
    """`pristine` gets the same records, and is never disturbed. Hold `lock` for any method."""

    def __init__(self, path, pristine, record, clock, rng, *, dated=False, headed=False):
        self.path, self.pristine, self.record, self.headed = path, pristine, record, headed
        self.lock = threading.RLock()
        self.jobs = 0
        self.generations = []
        """Oldest first, and the current one last."""
        self._clock, self._rng, self._dated = clock, rng, dated
        self._rest = b""
        self._hidden = None
        self._sequence = 0
        self._begin()

    def write(self, job_ids, records, *, whole=False):
        """Unless `whole`, the last record stays half written until the next call."""
        current = self.generations[-1]
        current.first_job = current.first_job or job_ids[0]
        self.jobs += len(job_ids)
        data = b"".join(records)
        with self.pristine.open("ab") as file:
            file.write(data)
        cut = len(data) - (0 if whole else self._rng.randrange(len(records[-1])))
        self._append(self.path, self._rest + data[:cut])
        self._rest = data[cut:]

    @contextlib.contextmanager
    def with_hole(self):
        """What is written inside reads as NULs, as on NFS. Yields a list of what would fill it."""
        self.flush()
        self._hidden = []
        try:
            yield self._hidden
        finally:
            self._hidden = None

    def fill(self, hidden):
        """In one write, or the reader may rightly report a record that is half there."""
        with self.path.open("r+b") as file:
            os.pwrite(file.fileno(), b"".join(data for _, data in hidden), hidden[0][0])
        os.utime(self.path, (self._clock.now(),) * 2)

    def flush(self):
        self._append(self.path, self._rest)
        self._rest = b""

    def rename(self):
        self.path.rename(self._make_room())
        self._begin()

    def copy_and_unlink(self):
        self._write_slowly(self._make_room(), self.path.read_bytes())
        self.path.unlink()
        self._begin()

    def copytruncate(self):
        self._write_slowly(self._make_room(), self.path.read_bytes())
        os.truncate(self.path, 0)
        self._begin()

    def compress(self):
        self.rename()
        archive = self.generations[-2]
        plain, archive.path = archive.path, Path(f"{archive.path}.gz")
        self._write_slowly(archive.path, gzip.compress(plain.read_bytes(), 1))
        shutil.copystat(plain, archive.path)
        plain.unlink()

    def rename_in_mid_record(self, meanwhile):
        """The scheduler finishes its record in the renamed file, after `meanwhile()`."""
        rest, self._rest = self._rest, b""
        self.rename()
        meanwhile()
        self._append(self.generations[-2].path, rest)

    def expire(self, delivered):
        """Delete the archives that must have been read, as a later file has been. Says how many."""
        read = [n for n, each in enumerate(self.generations) if each.first_job in delivered]
        # The last archive may have had a late write.
        count = max(0, max(read, default=0) - 1)
        for _ in range(count):
            self.generations.pop(0).path.unlink()
        return count

    def _make_room(self):
        """Shift the archives, and return the name that the current file gets."""
        self.flush()
        *archives, current = self.generations
        if self.headed:
            with self.path.open("r+b") as file:
                file.write(condor_header(self._sequence, self.path.stat().st_size))
        if self._dated:
            day = time.gmtime(1_900_000_000 + self._sequence * 86400)
            current.path = Path(f"{self.path}-{time.strftime('%Y%m%d', day)}")
            return current.path
        for older, archive in enumerate(archives):
            packed = ".gz" if archive.path.suffix == ".gz" else ""
            archive.path = archive.path.rename(f"{self.path}.{len(archives) - older + 1}{packed}")
            self._pause()
        current.path = Path(f"{self.path}.1")
        return current.path

    def _begin(self):
        self._pause()
        self._sequence += 1
        self.generations.append(Generation(self.path))
        self._append(self.path, condor_header(self._sequence, 0) if self.headed else b"")

    def _write_slowly(self, path, data):
        cut = self._rng.choice([500, len(data) // 2, max(0, len(data) - 4)])
        for piece in (data[:cut], data[cut:]):
            self._append(path, piece)
            self._pause()

    def _append(self, path, data):
        with path.open("ab") as file:
            if self._hidden is not None:
                self._hidden.append((file.tell(), data))
                data = bytes(len(data))
            file.write(data)
        os.utime(path, (self._clock.now(),) * 2)

    def _pause(self):
        time.sleep(self._rng.choice([0, 0, 0.01, 0.05, 0.3]))
