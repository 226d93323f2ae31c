"""The stage that follows job output. The files themselves are read in reader processes."""

import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import msgspec
import structlog

from finishd.config.settings import Config
from finishd.files.names import path_text
from finishd.files.pool import Pool, Task, Unanswered
from finishd.follow.opened import recently, signature
from finishd.follow.pattern import Pattern
from finishd.follow.sweep import Sweep
from finishd.follow.watch import Watcher
from finishd.model.ending import Ending, Scheduler
from finishd.model.health import Health
from finishd.model.message import finished_message
from finishd.schedulers.slurm.settings import slurm_section
from finishd.schedulers.slurm.writers import Writers
from finishd.stages.ingest import twins
from finishd.stages.ingest.output import child
from finishd.stages.ingest.output.child import Look, Seen, Setup
from finishd.stages.ingest.output.file import POLL_S, OutputFile, Site
from finishd.stages.ingest.output.track import Track, has_sound_time
from finishd.stages.ingest.output.troubles import Troubles
from finishd.stages.ingest.problems import glob_health
from finishd.stages.stage import Stage
from finishd.store import messages, positions
from finishd.store.database import Store
from finishd.triage.rules.load import load_rules

log = structlog.get_logger()

_TRACK = msgspec.json.Decoder(Track)
_FILES_A_STEP = 500
_RECORD_S = 5


class OutputSource(Stage):
    """Only files that may yet end are kept in memory.

    `records_read` says whether the scheduler's own records have been read through.
    """

    def __init__(self, store: Store, config: Config, records_read: Callable[[], bool]) -> None:
        super().__init__("output")
        self._health = Health()
        self._store = store
        self._records_read = records_read
        self._notes = positions.output_tracks(store)
        self._watcher = Watcher(self._file_at, threading.Event())
        self._pool = Pool(child.__name__, Seen, _setup(config), config.triage, kept_ready=0)
        self._waiting: dict[str, None] = {}
        self._open: dict[str, OutputFile] = {}
        self._reading: dict[str, bool] = {}
        """The files that a reader has, and whether each has changed again meanwhile."""
        self._replies: deque[tuple[OutputFile, Seen | Unanswered]] = deque()
        self._troubles = Troubles()
        self._sweep_at = 0.0
        self._idle = False
        self._configure(config)

    def reload(self, config: Config) -> None:
        self._pool.reload(_setup(config), config.triage)
        self._configure(config)

    def _configure(self, config: Config) -> None:
        self._config, self._section = config, slurm_section(config)
        self._writers = Writers(config)
        self._sweeps = [Sweep(Pattern(text), rotated=False) for text in self._section.output]
        self._sweep_at = 0.0

    def step(self) -> float:
        if not self._records_read():
            return 0.05
        if sweeping := time.monotonic() >= self._sweep_at:
            self._sweep()
        try:
            read = self._take_replies()
            self._conclude(read, self._open if sweeping else read)
            self._start_reads()
        except BaseException:
            # What was not committed is read again, from the stored tracks.
            self._waiting.update(dict.fromkeys(self._open))
            self._open.clear()
            raise
        if self._waiting or self._replies:
            return 0
        self._describe()
        self._idle = not self._reading and not any(each.settling for each in self._open.values())
        return self._sweep_at - time.monotonic()

    def idle(self) -> bool:
        return self._idle

    def health(self) -> Health:
        return self._health

    def close(self) -> None:
        self._watcher.close()
        self._pool.close()

    def _file_at(self, path: str) -> str | None:
        return next(filter(None, (sweep.log_at(path) for sweep in self._sweeps)), None)

    def _sweep(self) -> None:
        interval_s = self._config.sweep_interval_s
        self._watcher.arm([sweep.pattern for sweep in self._sweeps])
        changed = [path for sweep in self._sweeps for path in sweep.changed(interval_s)]
        for pattern in (sweep.pattern for sweep in self._sweeps):
            self._troubles.problems.note(pattern.text, pattern.problem, pattern.text)
        self._waiting |= dict.fromkeys([*changed, *self._watcher.take(), *self._troubles.rested()])
        owners = (file.uid for file in self._open.values())
        self._writers.forget_all_but(owners, time.monotonic() - POLL_S)
        self._sweep_at = time.monotonic() + interval_s

    def _start_reads(self) -> None:
        tasks = []
        for path in list(itertools.islice(self._waiting, _FILES_A_STEP)):
            del self._waiting[path]
            if path in self._reading:
                self._reading[path] = True
            elif file := self._with_news(path):
                self._reading[path] = False
                look = Look(os.fsencode(path), file.track, file.wants_state)
                done = partial(self._on_reply, file)
                tasks.append(Task(file.track.uid, None, [path_text(path)], look, done))
        self._pool.submit(tasks)

    def _with_news(self, path: str) -> OutputFile | None:
        """The file, if a reader has to look at it."""
        file = self._open.get(path)
        try:
            status = os.lstat(path)
        except OSError:
            self._troubles.forget(path)
            status = None
        if file is None:
            track = _TRACK.decode(self._notes.get(path_text(path)) or b"{}")
            file = self._open[path] = OutputFile(path, track)
        if status:
            file.track.uid = status.st_uid
        if status and not has_sound_time(status):
            self._troubles.note_time(path, status.st_uid)
        if self._troubles.resting(path):
            if file.wants_state:
                self._reading[path] = False
                self._on_reply(file, Seen(track=file.track, problem="its last read did not end"))
            return None
        news = status and (signature(status) != file.track.file or recently(status.st_mtime_ns))
        return file if news or file.wants_state or not self._is_settled(file) else None

    def _is_settled(self, file: OutputFile) -> bool:
        """A file without news is let go at once, unless an earlier run left its attempt open."""
        if not file.may_end:
            del self._open[file.path]
            return True
        return file.real_path is not None

    def _on_reply(self, file: OutputFile, reply: Seen | Unanswered) -> None:
        self._replies.append((file, reply))
        self.wake.set()

    def _take_replies(self) -> dict[str, bool]:
        """The files that were read, and for each whether to its end."""
        read = {}
        for _ in range(min(len(self._replies), _FILES_A_STEP)):
            file, reply = self._replies.popleft()
            path = file.path
            if self._reading.pop(path) or self._open.get(path) is not file:
                self._waiting[path] = None
            if self._open.get(path) is not file:
                continue
            if isinstance(reply, Unanswered):
                self._troubles.rest(path, self._config.triage.read_timeout_s)
                reply = Seen(track=file.track, problem=reply.reason)
            self._troubles.note_read(path, reply.problem, file.track.uid)
            file.take(reply)
            read[path] = not reply.more
            if reply.more:
                self._waiting[path] = None
        return read

    def _conclude(self, read: dict[str, bool], paths: Iterable[str]) -> None:
        files = [self._open[path] for path in paths if path not in self._reading]
        now, writers = time.monotonic(), self._writers
        writers.ask(
            {
                file.uid
                for file in files
                if writers.asked_at(file.uid) < file.answer_needed_since(now)
            }
        )
        site = self._site()
        seen: list[tuple[Ending, set[str]]] = []
        changed = []
        for file in files:
            before = msgspec.structs.replace(file.track)
            whole = read.get(file.path, file.path not in self._waiting)
            endings = file.endings(writers.of(file.uid, file.paths), site, whole=whole)
            seen += [(ending, file.paths) for ending in endings]
            if file.path in read or file.track != before:
                changed.append(file)
            if file.wants_state:
                self._waiting[file.path] = None
        found = writers.placed(seen)
        self._commit(found, changed)
        self._troubles.note_guesses(found)
        for file in files:
            if not file.may_end:
                del self._open[file.path]

    def _site(self) -> Site:
        slurm = self._section
        record_s = 3 * slurm.sacct_interval_s if slurm.sacct else _RECORD_S * bool(slurm.logs)
        return Site(self._writers.cluster, self._config.zone, slurm.output_quiet_s, record_s)

    def _commit(self, found: list[Ending], changed: list[OutputFile]) -> None:
        if not found and not changed:
            return
        with self._store.transaction():
            for ending in found:
                if admitted := twins.admit_from_output(self._store, ending):
                    messages.add(self._store, [finished_message(admitted)])
            for file in changed:
                self._notes[path_text(file.path)] = msgspec.json.encode(file.track)

    def _describe(self) -> None:
        problems = self._troubles.problems
        sources = (glob_health(Scheduler.SLURM, "output", each, problems) for each in self._sweeps)
        self._health = Health(sources=tuple(sources))


def _setup(config: Config) -> Setup:
    return Setup(load_rules(config.triage.rules_path), config.timezone)
