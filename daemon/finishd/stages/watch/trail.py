"""What a look at a running job is given, and what it leaves for the next."""

import os

import msgspec

from finishd.model.running import RunningJob
from finishd.model.verdict import Verdict
from finishd.model.watch import Rhythm
from finishd.policy import hang
from finishd.schedulers.jobs import absolute_globs
from finishd.stages.watch.lines import Memory


class Target(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What a look needs to know of a job."""

    owner: str
    terms: hang.Terms
    files: tuple[str, ...]
    log_globs: tuple[str, ...] = ()
    checkpoint_globs: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    rerun: bool = False

    @classmethod
    def of(cls, job: RunningJob) -> "Target":
        live = job.live
        assert live.started_at
        names = dict.fromkeys((live.stdout, live.stderr))
        return cls(
            owner=live.user,
            terms=hang.Terms(live.started_at.timestamp(), job.stall, job.output_is_live),
            files=tuple(name for name in names if name and name != os.devnull),
            log_globs=absolute_globs(live.log_globs, live.job_id, live.workdir),
            checkpoint_globs=absolute_globs(live.checkpoint_globs, live.job_id, live.workdir),
            nodes=live.nodes,
            rerun=bool(live.restarts),
        )


class Place(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """How far one file has been read."""

    inode: int = 0
    size: int = 0
    changed_ns: int = 0
    offset: int = 0
    """Where its last line begins, if that is not whole."""
    sample: int = 0
    """The checksum of the bytes before `offset`."""
    since: int = 0
    """What was written with the job's last step, or after it, begins here or later."""
    replaced: bool = False
    memory: Memory = msgspec.field(default_factory=Memory)


class Trail(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """All that one look leaves for the next."""

    rhythm: Rhythm = msgspec.field(default_factory=Rhythm)
    places: dict[str, Place] = {}
    last_step: tuple[str, str] | None = None
    """Its file and its text."""
    verdict: Verdict | None = None
    """Of the present silence, once that has been examined."""
    dump_prefixes: tuple[str, ...] | None = None
    dumped_at: float = 0
    """When the newest flight-recorder dump that the verdict has taken in was written."""
