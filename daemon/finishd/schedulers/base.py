"""What a scheduler's folder provides: a `Plugin`, and through it a `Reader` and a `Control`.

A method that is not abstract does what suits a scheduler without quirks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import msgspec

from finishd.config.schedulers import SchedulerConfig
from finishd.errors import FinishdError
from finishd.model.decision import Changes
from finishd.model.ending import Ending
from finishd.model.live import LiveJob, Phase, Successor
from finishd.model.node import NodeState
from finishd.schedulers.jobs import recorded_job
from finishd_parsers.records import Malformed

if TYPE_CHECKING:
    from finishd.config.settings import Config
    from finishd.model.fact import Fact
    from finishd.schedulers.checkup import Checkup
    from finishd.schedulers.finder import Finder
    from finishd.schedulers.running import Lister

LISTING_LIFE_S = 2
"""How long a listing of all jobs serves, so that the tasks of an array do not cost one each."""


class Plugin(ABC):
    """All that the rest of finishd knows of a scheduler.

    Every command loads every plugin, so its methods import what they need when they are called.
    """

    title: str
    """The scheduler's name in a sentence."""
    log_title: str
    """What its log is called, as in "an LSF lsb.acct"."""
    settings: type[SchedulerConfig] = SchedulerConfig
    """Its section of the config."""
    flags: Mapping[str, str]
    """The help of each key that names files. `run` takes `logs` as --NAME, others as --NAME-KEY."""

    users_write_logs = False
    """Whether a glob finds users' own files, which appear with their first job."""
    repeats_records = True
    """Whether one file may have several records of the same attempt."""
    renews_submit_time = False
    """Whether a job that runs again gets a new submit time."""
    notes_on_ended_jobs: tuple[str, ...] = ()
    """How the keys of such notes begin. They are forgotten as soon as the jobs' messages are."""

    @abstractmethod
    def find_first_record(self, head: bytes) -> int | None:
        """Where the first record of this scheduler begins in the first bytes of a file."""

    @abstractmethod
    def reader(self, cluster: str, zone: tzinfo, *, legacy: bool) -> Reader:
        """`cluster` is for records that name none. `legacy` asks for `Batch.legacy`."""

    @abstractmethod
    def fact(self, ending: Ending, live: LiveJob | None) -> Fact:
        """What the record says of the cause. `live` is the job as it is now, if that is known."""

    @abstractmethod
    def control(self, config: Config) -> Control:
        """Runs no command yet."""

    @abstractmethod
    def checkup(self) -> Checkup:
        """Its part of `finishd init` and `finishd doctor`."""

    def lister(self, config: Config) -> Lister | None:
        """None if its running jobs cannot be watched. Runs no command yet."""
        return None

    def finder(self, config: Config) -> Finder | None:
        """None if `finishd why` cannot ask it. Runs no command yet."""
        return None

    def ordinary_author(self, uid: int) -> str | None:
        """The user whose jobs alone a log owned by `uid` may speak of; None if it is for all."""
        return None

    def is_one_of_many(self, ending: Ending) -> bool:
        """Whether the ending shows that its job's array has other tasks."""
        return bool(ending.array_id)

    def traits(self, ending: Ending) -> Traits:
        code, signal, at = ending.exit_code, ending.signal, ending.submitted_at
        status = None if code is None and signal is None else (code, signal)
        # The year and the pass of a repeated hour may be guesses, so only minute and second count.
        return Traits(ending.user, status, at.minute * 60 + at.second if at else None, None)


class Traits(NamedTuple):
    """What two records of one attempt agree on, if both say it."""

    owner: str | int | None
    exit: tuple[int | None, int | None] | None
    submitted_s: int | None
    global_job_id: str | None

    def contradict(self, other: Traits) -> bool:
        pairs = zip(self, other, strict=True)
        return any(a is not None and b is not None and a != b for a, b in pairs)


class Notes(Protocol):
    """What a reader remembers between records. The daemon commits it with the offset.

    A dict will do where nothing has to survive.
    """

    def get(self, key: str, /) -> bytes | None: ...
    def __setitem__(self, key: str, value: bytes, /) -> None: ...
    def __delitem__(self, key: str, /) -> None: ...


class Batch(msgspec.Struct, kw_only=True):
    """`consumed` bytes of whole records, and what they held.

    `legacy` maps attempt ids to the body of their `Finish` message, if the reader was asked to.
    """

    consumed: int = 0
    endings: list[Ending] = []
    malformed: list[Malformed] = []
    legacy: dict[str, bytes] = {}


class Reader(ABC):
    """A scheduler's log as bytes in, endings out."""

    @abstractmethod
    def read(self, data: bytes, notes: Notes, *, written_at: datetime, final: bool) -> Batch:
        """Read the whole records at the start of `data`; the rest is offered again with more.

        All state lives in `notes`, so a new reader can take over at any consumed offset.
        `written_at` is the file's modification time, for dates that lack a year. With `final`
        nothing will follow and everything is consumed. Less than `MAX_RECORD_BYTES` is ever left.
        """

    def finish(self, notes: Notes) -> list[Ending]:
        """After the last of all files: the endings that were waiting for a further record."""
        return []


class RefusedError(FinishdError):
    """The scheduler understood the command and said no, so nothing was changed."""


class Fitted(NamedTuple):
    """The changes that a job can take, and a sentence for each that was left out."""

    changes: Changes
    warnings: tuple[str, ...] = ()


class Children(NamedTuple):
    """The jobs that needed a failed job to succeed. `remedy` is a sentence on the stranded."""

    revived: tuple[str, ...] = ()
    stranded: tuple[str, ...] = ()
    remedy: str = ""


class Control(ABC):
    """Asks a scheduler about jobs, and has it run one again.

    Every method that asks the scheduler may raise SchedulerUnavailableError.
    """

    lists_nodes = False
    """Whether it has `nodes` and `drain`. If not, only the site's command can drain a node."""
    forgets_soon = False
    """Whether a restart cannot wait, so that the scheduler itself has to delay the next start."""
    can_signal = False
    notes_ended_jobs = False
    """Whether `leave_note` works on a job that has ended."""

    @abstractmethod
    def available(self) -> bool:
        """Whether the scheduler's commands are installed here."""

    @abstractmethod
    def reaches(self, cluster: str) -> bool:
        """Whether the commands talk to this cluster. Job ids mean nothing on another."""

    @abstractmethod
    def look_up(self, job_ids: Sequence[str]) -> dict[str, LiveJob]:
        """The jobs by the ids asked for, in a few commands. Unknown and invalid ids are absent."""

    @abstractmethod
    def same_attempt(self, ending: Ending, live: LiveJob) -> bool:
        """Whether the job is still at the attempt of `ending`, and has the owner it names."""

    @abstractmethod
    def output_files(self, ending: Ending, live: LiveJob | None) -> tuple[Path, ...]:
        """The job's output file, then its error file. Touches no filesystem."""

    @abstractmethod
    def restart(self, live: LiveJob, changes: Changes) -> None:
        """Have the job run again. `live` must be fresh. May raise RefusedError."""

    def stop(self, live: LiveJob, changes: Changes) -> None:
        """End the running attempt, and have the job run again. `live` must be fresh.

        `adjust` follows, as after `restart`. May raise RefusedError.
        """
        raise RefusedError("finishd cannot stop this scheduler's jobs")

    def signal(self, live: LiveJob, name: str) -> None:
        """If `can_signal`: send it to the job's processes. May raise RefusedError."""
        raise RefusedError("finishd cannot signal this scheduler's jobs")

    def leave_note(self, live: LiveJob, note: str) -> None:
        """Put a line on the job, in place of an earlier one. May raise RefusedError."""
        raise RefusedError("finishd cannot leave a note on this scheduler's jobs")

    def recall(self, endings: Sequence[Ending]) -> dict[str, Ending]:
        """By attempt id, the endings to whose details accounting can add. Never raises."""
        return {}

    def search_output(self, ending: Ending) -> tuple[str, ...]:
        """The files of a job that the scheduler no longer knows, if they can be found on disk."""
        return ()

    def still_ending(self, ending: Ending, live: LiveJob) -> bool:
        """Whether the attempt may still be writing its output."""
        return live.phase is Phase.COMPLETING

    def as_recorded(self, ending: Ending) -> LiveJob:
        """The job as the log's record alone describes it. Runs no command."""
        return recorded_job(ending)

    def attempt_id(self, cluster: str, live: LiveJob) -> str | None:
        """The id that the log will give the job's present attempt, if that can be told."""
        return None

    def fit(self, live: LiveJob, wanted: Changes) -> Fitted:
        """Leave out what this scheduler cannot do, or what would keep the job from starting."""
        return Fitted(Changes(not_before=wanted.not_before))

    def adjust(self, live: LiveJob, changes: Changes) -> Fitted:
        """After `restart`: make the changes that had to wait for it. Safe to repeat."""
        return Fitted(changes)

    def reschedule(
        self, live: LiveJob, start_at: float, told: float | None, readmit: Collection[str]
    ) -> bool:
        """Move the start of the rerun of `live`, and exclude the nodes `readmit` no longer.

        `told` is the start that it was last given. False if the rerun has begun, or if a person has
        given it another. Safe to repeat.
        """
        return False

    def successors(self, live: LiveJob) -> list[Successor]:
        """The jobs that the attempt's end has let go, or is about to, in a few commands."""
        return []

    def take_back(self, live: LiveJob) -> list[Successor]:
        """After `restart`: cancel the rerun if a successor got away meanwhile. Safe to repeat."""
        return []

    def children(self, live: LiveJob) -> Children:
        """What `revive` would do. Changes nothing."""
        return Children()

    def revive(self, live: LiveJob) -> Children:
        """After `restart`: have those that need the job to succeed wait for it. Safe to repeat."""
        return Children()

    def nodes(self) -> dict[str, NodeState]:
        """Every node, in one command."""
        return {}

    def drain(self, node: str, reason: str) -> None:
        """Give the node no more jobs. May raise RefusedError."""
        raise RefusedError("this scheduler's nodes are drained by nodes.drain_command")
