"""A reader process for followed output: it reads a file's new bytes, with its owner's rights."""

import io
import os

import msgspec
from msgspec.structs import replace

from finishd.config.zone import find_zone
from finishd.files.access import as_its_owner
from finishd.files.child import serve
from finishd.files.names import path_text
from finishd.follow.opened import OpenLog
from finishd.model.ending import State
from finishd.model.verdict import Cause
from finishd.schedulers.slurm.output import Stretch, state_of
from finishd.stages.ingest.output.track import Track
from finishd.triage.logs import Limits, Log, analyze
from finishd.triage.rules.rule import Rule, Trait
from finishd.triage.scan.scanner import Scanner

_TAIL_BYTES = 2**21


class Setup(msgspec.Struct, frozen=True):
    rules: tuple[Rule, ...]
    timezone: str | None


class Look(msgspec.Struct, frozen=True):
    path: bytes
    track: Track
    wants_state: bool
    """Whether the current attempt seems to be over, so that it matters how its output ends."""


class Seen(msgspec.Struct, frozen=True, kw_only=True):
    track: Track
    over: list[Stretch] = []
    state: State | None = None
    """How the current attempt ended, if that was wanted and its output shows it."""
    more: bool = False
    """Whether the turn ended before the file did."""
    real_path: str | None = None
    problem: str | None = None


class _Reader:
    def __init__(self, setup: Setup) -> None:
        self._scanner = Scanner(setup.rules)
        self._zone = find_zone(setup.timezone)

    def look(self, look: Look) -> Seen:
        track = replace(look.track)
        try:
            with (
                as_its_owner(os.fsdecode(look.path)) as pinned,
                OpenLog(pinned.handle, follow_symlinks=True) as file,
            ):
                if file.compressed:
                    return Seen(track=track)
                over = [
                    replace(stretch, state=self._state(file, stretch.start, stretch.end))
                    for stretch in track.read(file, self._scanner, self._zone)
                ]
                return Seen(
                    track=track,
                    over=over,
                    state=self._state(file, track.start, track.size) if look.wants_state else None,
                    more=track.file is None,
                    real_path=path_text(pinned.real_path),
                )
        except FileNotFoundError:
            return Seen(track=look.track)
        except OSError as error:
            return Seen(track=look.track, problem=error.strerror or str(error))

    def _state(self, file: OpenLog, start: int, end: int) -> State | None:
        """How the end of these bytes says the attempt ended. The verdict will read them all."""
        start = max(start, end - _TAIL_BYTES)
        tail = io.BytesIO(file.read(start, max(0, end - start)))
        [cycle] = analyze(self._scanner, [Log(tail)], None, Limits(), one_cycle=True).cycles
        if not cycle.failed and cycle.verdict.cause is Cause.UNKNOWN:
            return None
        return state_of(
            cycle.verdict.cause,
            node_lost=Trait.NODE_LOST in cycle.traits,
            oom_kill=Trait.OOM_KILL in cycle.traits,
        )


if __name__ == "__main__":
    serve(Setup, Look, lambda setup: _Reader(setup).look)
