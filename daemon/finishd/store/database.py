"""Open the store, and run transactions on it from any thread."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from finishd.errors import StateError
from finishd.model.message import Kind, Message
from finishd.store.lock import exclusive
from finishd.store.schema import has_old_messages, migrations, version_of

FILE_NAME = "finishd.db"

_ANY_JSON = msgspec.json.Decoder(msgspec.Raw)
_REMEDIES = {
    sqlite3.SQLITE_FULL: "make room on its disk, and try again",
    sqlite3.SQLITE_IOERR: "check its disk, the free space and the quota",
    sqlite3.SQLITE_CANTOPEN: "check its permissions and the free space",
    sqlite3.SQLITE_READONLY: "run this as the daemon's account, on a disk that can be written",
    sqlite3.SQLITE_BUSY: "another process is writing to it, so try again",
}


class Queue(StrEnum):
    """The work that awaits each stage."""

    PUBLISH = "publish"
    ALERTS = "alerts"
    TRIAGE = "triage"
    INCIDENTS = "incidents"
    RESTART = "restart"
    JOB_NOTES = "job_notes"
    NOTIFY = "notify"


class Subscription(NamedTuple):
    """New messages of these kinds go into the queue."""

    queue: Queue
    kinds: tuple[Kind, ...]
    only_if: Callable[[Message], bool] | None = None


class Store:
    """The state folder's database. Threads share the object and each gets its own connection.

    Without `create`, a missing store is an error. One in an older format is upgraded, or
    without `may_upgrade` left as it is: then ask `is_current` before reading its tables.
    """

    def __init__(
        self,
        folder: Path,
        subscriptions: Iterable[Subscription] = (),
        *,
        create: bool = True,
        may_upgrade: bool = True,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self.path = folder / FILE_NAME
        self.subscriptions = tuple(subscriptions)
        self.arrived = {queue: threading.Event() for queue in Queue}
        """Set once work for the queue has been committed."""
        self.woken: set[Queue] = set()
        """The queues for which the open transaction queued work."""
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        # SQLite's own lock is polled with sleeps of up to 100 ms; this one hands over at once.
        self._writing = threading.Lock()
        self._next_writer = threading.Lock()
        try:
            if create:
                folder.mkdir(mode=0o750, parents=True, exist_ok=True)
                if not self.path.exists():
                    # It holds lines of users' logs. The WAL files inherit this mode.
                    os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o640))
            elif not self.path.exists():
                raise StateError(f"no finishd state in {folder}; name its folder with --state-dir")
            self._inode = self.path.stat().st_ino
            self._check_format_is_known()
            if may_upgrade and not self.is_current:
                self._bring_up_to_date(on_progress)
        except StateError:
            self.close()
            raise
        except OSError as error:
            raise StateError(
                f"cannot use the state folder {folder}: {error.strerror}; "
                "name another with --state-dir"
            ) from None
        except sqlite3.DatabaseError as error:
            self.close()
            if is_damage(error):
                raise damage_error(folder, error) from None
            raise StateError(
                f"cannot use {self.path}: {error}; check its permissions and the free space"
            ) from None

    @property
    def queues(self) -> set[Queue]:
        """Those that get new work."""
        return {each.queue for each in self.subscriptions}

    @property
    def is_current(self) -> bool:
        """Whether it has this release's format, with no upgrade under way."""
        return version_of(self.db) == len(migrations()) and not has_old_messages(self.db)

    @property
    def db(self) -> sqlite3.Connection:
        """This thread's connection, in autocommit mode outside `transaction`."""
        db: sqlite3.Connection | None = getattr(self._local, "db", None)
        if db is None:
            db = sqlite3.connect(
                self.path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._connections.append(db)
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA journal_size_limit = 67108864")
            self._local.db = db
        return db

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on disk when it ends. An inner one joins the outer."""
        db = self.db
        if db.in_transaction:
            yield db
            return
        with self._turn_to_write():
            self._check_in_place()
            db.execute("BEGIN IMMEDIATE")
            try:
                yield db
                db.commit()
                for queue in self.woken:
                    self.arrived[queue].set()
            finally:
                self.woken.clear()
                db.rollback()

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        """A waiting thread goes next, or one with a backlog would take the lock again and again."""
        with self._next_writer:
            self._writing.acquire()
        try:
            yield
        finally:
            self._writing.release()

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """An error that the user can mend leaves as a StateError, which names the remedy."""
        self.close()
        if error and is_damage(error):
            raise damage_error(self.path.parent, error) from None
        if remedy := _REMEDIES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
            raise StateError(f"cannot use {self.path}: {error}; {remedy}") from None

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a deleted file, and all that would be gone at the end."""
        try:
            in_place = self.path.stat().st_ino == self._inode
        except FileNotFoundError:
            in_place = False
        if not in_place:
            raise _damage("it was deleted or replaced while in use")

    def _check_format_is_known(self) -> None:
        version, newest = version_of(self.db), len(migrations())
        if version > newest:
            raise StateError(
                f"{self.path} has state format {version}, and this release knows formats up to "
                f"{newest}; upgrade finishd"
            )

    def _bring_up_to_date(self, on_progress: Callable[[int, int], None] | None) -> None:
        from finishd.store.upgrade import upgrade

        # An older daemon would go on writing the old format.
        remedy = "its store needs an upgrade, so restart it with this release, and wait for that"
        if has_old_messages(self.db):
            remedy = "its store is being upgraded, so wait and try again"
        with exclusive(self.path.parent, remedy) if version_of(self.db) else nullcontext():
            upgrade(self, on_progress)


def is_damage(error: BaseException) -> bool:
    """Whether the file itself is broken, so that trying again cannot help."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def check_json(stored: bytes) -> bytes:
    """SQLite keeps no checksums, so it does not notice damage inside a value."""
    try:
        _ANY_JSON.decode(stored)
    except (msgspec.DecodeError, UnicodeDecodeError, TypeError):
        raise _damage("a stored record is garbled") from None
    return stored


def _damage(reason: str) -> sqlite3.DatabaseError:
    error = sqlite3.DatabaseError(reason)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def damage_error(folder: Path, error: BaseException) -> StateError:
    return StateError(
        f"{folder / FILE_NAME} is damaged ({error}); "
        "see 'A damaged state file' in docs/operating.md for the way back"
    )
