"""One look at one running job: read what is new in its files, learn from it, and examine a silence.

It needs no daemon and no store. `Looker.glance` judges a job from a single look.
"""

import contextlib
import copy
import itertools
import os
import time
import zlib
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from finishd.config.watch import WatchConfig
from finishd.files.access import Opener
from finishd.files.kernel import created_at
from finishd.model.verdict import Cause, Verdict
from finishd.model.watch import Doing, Rhythm, Sighting, Stepped
from finishd.policy import hang
from finishd.stages.watch.evidence import Stretch, examine
from finishd.stages.watch.lines import Found, LineReader
from finishd.stages.watch.trail import Place, Target, Trail
from finishd.triage.collectives.attempt import Attempt, find_dumps, prefixes_of, with_dumps
from finishd.triage.rules.rule import Rule
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.steps import Step
from finishd.triage.timeline.progress import times_ms

_MOST_BYTES = 2**20
_FIRST_BYTES = 2**17
_SAMPLE_BYTES = 64
_LONGEST_LINE = 4096
_BUFFER_BYTES = 8192
_LEAST_BUFFER_BYTES = 4000
_YOUNG_STEPS = 24
_GUESSES_A_LOOK = 2
_CLOCKS_APART_S = 2
_WITH_THE_STEP_S = 60
_DUMPING_S = 5
_MOST_MATCHES = 2000
_MOST_LOGS = 16


class _Read(NamedTuple):
    at: float
    path: str
    start: int
    found: Found
    stepped: Stepped | None


class Looker:
    """`opener` changes the process's groups, so a daemon has this in a reader process."""

    def __init__(
        self,
        rules: Sequence[Rule],
        opener: Opener,
        config: WatchConfig,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._lines = LineReader(rules)
        self._opener, self._config, self._clock = opener, config, clock

    def look(self, target: Target, trail: Trail) -> Trail:
        return self._look(target, trail, alone=False)

    def glance(self, target: Target) -> Trail:
        """With no earlier look, the files' own times say how long the job has been silent."""
        return self._look(target, Trail(), alone=True)

    def _look(self, target: Target, known: Trail, *, alone: bool) -> Trail:
        now, config = self._clock(), self._config
        trail = replace(known, places=dict(known.places))
        with contextlib.ExitStack() as opened:
            try:
                files = self._open(target, opened)
                seen = self._see(target, files, trail, now, alone=alone)
                rhythm = hang.learn(known.rhythm, seen, config)
                if alone:
                    rhythm.watched_since = target.terms.started_at
                trail.rhythm = rhythm
                if not seen.problem:
                    self._examine(target, files, trail)
            except OSError as error:
                name = f" {error.filename}" if error.filename else ""
                problem = f"Its log{name} cannot be read: {error.strerror or error}."
                return blind(known, problem, now, config)
        return trail

    def _open(self, target: Target, opened: contextlib.ExitStack) -> dict[str, BinaryIO]:
        files = {}
        for path in target.files:
            try:
                files[path] = opened.enter_context(self._opener.open(path, target.owner))
            except OSError as error:
                if target.terms.output_is_live or not isinstance(error, FileNotFoundError):
                    raise OSError(error.errno, error.strerror, path) from None
        for _, path in self._newest(target.log_globs, target)[-_MOST_LOGS:]:
            if path not in files:
                with contextlib.suppress(OSError):
                    files[path] = opened.enter_context(self._opener.open(path, target.owner))
        return files

    def _newest(self, globs: Sequence[str], target: Target) -> list[tuple[float, str]]:
        """The files that the attempt has changed, with when, the latest last."""
        found = []
        for pattern in globs:
            for path in self._opener.matching(pattern, target.owner, _MOST_MATCHES):
                with contextlib.suppress(OSError), self._opener.open(path, target.owner) as file:
                    found.append((os.fstat(file.fileno()).st_mtime, path))
        return sorted(each for each in found if each[0] >= target.terms.started_at)

    def _see(
        self, target: Target, files: dict[str, BinaryIO], trail: Trail, now: float, *, alone: bool
    ) -> Sighting:
        rhythm = trail.rhythm
        trail.places = {path: trail.places[path] for path in files if path in trail.places}
        reads = [
            read
            for path, file in files.items()
            if (read := self._read(target, path, file.fileno(), trail, now, alone=alone))
        ]
        stepped = alive_at = doing = saved_at = checkpoint = None
        for read in sorted(reads, key=lambda each: (each.at, each.stepped is not None)):
            found = read.found
            if read.stepped:
                stepped, trail.last_step = read.stepped, (read.path, found.steps[0].text)
            if read.stepped or (found.doing and doing in (None, Doing.STEPS, Doing.OTHER)):
                doing = found.doing
            if read.stepped or found.news:
                alive_at = read.at
            if found.saved:
                saved_at, checkpoint = read.at, found.checkpoint
            if read.stepped or found.news or found.complaint:
                trail.verdict = None
        if stepped:
            starts = {
                each.path: each.start for each in reads if each.at > stepped.at - _WITH_THE_STEP_S
            }
            for path, place in trail.places.items():
                trail.places[path] = replace(place, since=starts.get(path, place.offset))
        saves = self._newest(target.checkpoint_globs, target)
        if saves and saves[-1][0] > (rhythm.saved_at or 0):
            saved_at = saves[-1][0]
            alive_at = max(alive_at or 0, _believed(saved_at, rhythm, target, now))
        return Sighting(
            at=now,
            problem=_problem(files, trail),
            stepped=stepped,
            alive_at=alive_at,
            doing=doing,
            saved_at=saved_at,
            checkpoint=checkpoint,
        )

    def _read(
        self, target: Target, path: str, file: int, trail: Trail, now: float, *, alone: bool
    ) -> _Read | None:
        status, old = os.fstat(file), trail.places.get(path)
        mark = status.st_ino, status.st_size, status.st_mtime_ns
        if old and mark == (old.inode, old.size, old.changed_ns):
            return None
        place = replace(old, memory=copy.copy(old.memory)) if old else Place()
        trail.places[path] = place
        place.inode, place.size, place.changed_ns = mark
        # A job goes on writing to the file that an editor or a rotation has taken away.
        place.replaced = bool(old and old.inode != place.inode)
        start, data = _new_bytes(file, place, _MOST_BYTES if old else _FIRST_BYTES)
        if not old and status.st_mtime < target.terms.started_at - _CLOCKS_APART_S:
            place.since = place.offset = place.size
            place.sample = zlib.crc32(data[-_SAMPLE_BYTES:])
            return None
        rhythm = trail.rhythm
        young = rhythm.pauses < hang.LEAST_PAUSES or rhythm.lines < hang.LEAST_LINES
        found = self._lines.read(data, place.memory, _YOUNG_STEPS if young else 1)
        if not (old or alone) and _may_be_inherited(file, target):
            # Its lines may be an earlier attempt's, unless the very last is a step.
            own = not (found.news or found.complaint)
            found = Found(found.steps[:1], 1, doing=found.doing) if own else Found(news=True)
            place.since = start = place.offset
        if found.guessed and not alone:
            # A list of ranks or of processes comes all at once, and is no rhythm.
            found.lines = min(found.lines, _GUESSES_A_LOOK)
        # What was passed over may have held a step.
        found.news |= bool(old and start > old.offset and not found.steps)
        at = _believed(status.st_mtime, rhythm, target, now)
        if not found.steps:
            return _Read(at, path, start, found, None)
        since = rhythm.last.at if rhythm.last else rhythm.looked_at or target.terms.started_at
        if old and len(data) >= _LEAST_BUFFER_BYTES:
            # A buffer may have been filling ever since the file last changed.
            since = min(since, max(old.changed_ns / 1e9, target.terms.started_at))
        return _Read(
            at, path, start, found, _stepped(found, at, at - since, len(data), young=young)
        )

    def _examine(self, target: Target, files: dict[str, BinaryIO], trail: Trail) -> None:
        """Only a silence is worth the rules' whole attention."""
        rhythm, config = trail.rhythm, self._config
        if not rhythm.stalled_at and hang.counted_s(rhythm) < config.min_silence_s:
            return
        if trail.verdict is None:
            trail.verdict = self._of_the_logs(target, files, trail)
            trail.dump_prefixes, trail.dumped_at = None, 0
        rhythm.fatal = _fatal(trail.verdict)
        noted = hang.note_stall(rhythm, target.terms, config)
        if not noted.stalled_at:
            return
        if any(map(_is_full, files.values())):
            rhythm.problem = "The filesystem of its log is full, so it cannot show its progress."
            return
        trail.rhythm = noted
        self._take_dumps(target, files, trail)

    def _of_the_logs(self, target: Target, files: dict[str, BinaryIO], trail: Trail) -> Verdict:
        stretches = [Stretch(file, path, trail.places[path].since) for path, file in files.items()]
        return examine(self._lines.scanner, stretches, trail.last_step, target.nodes)

    def _take_dumps(self, target: Target, files: dict[str, BinaryIO], trail: Trail) -> None:
        rhythm, started_at = trail.rhythm, target.terms.started_at
        stuck_since = rhythm.last.at - self._config.interval_s if rhythm.last else started_at
        attempt = Attempt(target.owner, files, target.nodes, started_at, stuck_since)
        if trail.dump_prefixes is None:
            trail.dump_prefixes = prefixes_of(attempt)
        dumps = find_dumps(self._opener, attempt, trail.dump_prefixes)
        if not dumps or dumps.written_at == trail.dumped_at:
            return
        if abs(rhythm.looked_at - dumps.written_at) < _DUMPING_S:
            return  # A rank that has yet to write its own would seem dead.
        verdict, trail.dumped_at = self._of_the_logs(target, files, trail), dumps.written_at
        if verdict.cause is Cause.HANG:
            trail.verdict = with_dumps(verdict, self._opener, attempt, dumps)
            rhythm.fatal = _fatal(trail.verdict)


def _fatal(verdict: Verdict) -> str | None:
    return verdict.summary if verdict.rule or verdict.cause is not Cause.HANG else None


def blind(trail: Trail, problem: str, now: float, config: WatchConfig) -> Trail:
    """The trail after a look that could tell nothing."""
    return replace(
        trail, rhythm=hang.learn(trail.rhythm, Sighting(at=now, problem=problem), config)
    )


def _problem(files: dict[str, BinaryIO], trail: Trail) -> str | None:
    if not files:
        return "It has no output that can be seen while it runs."
    if any(place.replaced for place in trail.places.values()):
        return "Its log was replaced by another file, to which it may not be writing."
    return None


def _new_bytes(file: int, place: Place, most: int) -> tuple[int, bytes]:
    """Where they start, and the last `most` of them. Moves `place` on."""
    start = place.offset
    before = min(start, _SAMPLE_BYTES)
    if place.size - start <= most:
        data = os.pread(file, max(0, place.size - start + before), start - before)
        goes_on = zlib.crc32(data[:before]) == place.sample and len(data) >= before
    else:
        goes_on = False
    if not goes_on:
        # It has been written anew, or has grown by too much.
        start, before = max(0, place.size - most), 0
        data = os.pread(file, most, start)
        place.since = min(place.since, start)
        place.size = start + len(data)
        if start:
            before = data.find(b"\n", 0, _LONGEST_LINE) + 1
            start += before
    whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    whole = max(whole if len(data) - whole < _LONGEST_LINE else len(data), before)
    place.offset = start + whole - before
    place.sample = zlib.crc32(data[max(0, whole - _SAMPLE_BYTES) : whole])
    return start, data[before:]


def _believed(written_at: float, rhythm: Rhythm, target: Target, now: float) -> float:
    """A file's time, unless the file server's clock is plainly not ours."""
    earliest = (rhythm.looked_at or target.terms.started_at) - _CLOCKS_APART_S
    return written_at if earliest <= written_at <= now else now


def _may_be_inherited(file: int, target: Target) -> bool:
    born_at = created_at(file)
    if born_at is None:
        return target.rerun
    return born_at < target.terms.started_at - _CLOCKS_APART_S


def _is_full(file: BinaryIO) -> bool:
    space = os.fstatvfs(file.fileno())
    return space.f_blocks > 0 and space.f_bavail == 0


def _stepped(found: Found, at: float, span_s: float, size: int, *, young: bool) -> Stepped:
    """`size` bytes came within `span_s`."""
    last = found.steps[0]
    stepped = Stepped(
        at=at,
        lines=found.lines,
        guessed=found.guessed,
        number=last.number,
        total=last.total,
        overall=last.overall,
        step_s=last.time_ms and last.time_ms / 1000,
    )
    if not young:
        return stepped
    steps = found.steps[::-1]
    times = sorted(times_ms(steps))
    step_s = times[len(times) // 2] / 1000 if times else None
    every_s = _every_s(steps, step_s) or max(span_s, 0) / max(found.lines, found.like_lines)
    flushed = last.record or last.time_ms or TERMS["progress.logged"].is_in(last.text)
    if size >= _LEAST_BUFFER_BYTES and not flushed:
        # What is printed, and not logged, may come a buffer at a time.
        every_s *= max(1, min(_BUFFER_BYTES / (len(last.text) + 1), found.like_lines))
    return replace(stepped, step_s=step_s, every_s=every_s)


def _every_s(steps: Sequence[Step], step_s: float | None) -> float | None:
    """The longest time between two of these lines by their own account, but for the first two."""
    stamps = [stamp.seconds for step in steps if (stamp := step.stamp)]
    if len(stamps) >= hang.LEAST_LINES:
        return max(1, *(b - a for a, b in itertools.pairwise(stamps[1:])))
    numbers = [step.overall for step in steps if step.overall is not None]
    stride = max((b - a for a, b in itertools.pairwise(numbers)), default=0)
    return step_s * stride if step_s and stride > 0 else None
