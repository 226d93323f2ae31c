"""A small pool of reader processes, in which a hung file holds up only its own user."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec
import structlog

from finishd.files.child import Batch
from finishd.files.turns import Turns

log = structlog.get_logger()

_BATCH_SIZE = 200
_BATCH_S = 0.1
_QUICKEST_READ_S = 0.0002
# A read that takes this long no longer counts as the pool's: another process takes its place.
_SLOW_S = 0.5
_MOST_SLOW = 8
_MOST_SLOW_OF_A_USER = 4
# After this many hung reads in a row, a user's waiting logs are taken to hang as well.
_HANGS_TO_GIVE_UP = 8
_START_S = 120
_IDLE_S = 60
_TRIES = 2

Reply = TypeVar("Reply", bound=msgspec.Struct)


class Limits(Protocol):
    """The settings of `[triage]`."""

    @property
    def readers(self) -> int: ...
    @property
    def read_timeout_s(self) -> float: ...


class Unanswered(NamedTuple):
    """Why a file was not read, as a clause."""

    reason: str


class Task(NamedTuple, Generic[Reply]):
    """Users take turns, and then their groups. `done` is called once, on a thread of the pool."""

    user: Hashable
    group: Hashable
    files: Sequence[str]
    """For our own log."""
    request: msgspec.Struct
    done: Callable[[Reply | Unanswered], None]
    tries: int = 0


class _Process(Generic[Reply]):
    """A reader process. Its methods raise OSError when it has died, or TimeoutError."""

    def __init__(self, module: str, reply_type: type[Reply], setup: msgspec.Struct) -> None:
        self.setup = setup
        self._replies: msgspec.json.Decoder[Reply | None] = msgspec.json.Decoder(reply_type | None)
        self._socket, theirs = socket.socketpair()
        self._lines: deque[bytes] = deque()
        self._partial = b""
        their_end, self._lifeline = os.pipe()
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(their_end)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=[their_end],
                process_group=0,
            )
        except OSError:
            self._socket.close()
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(their_end)

    def send(self, message: msgspec.Struct) -> None:
        self._socket.settimeout(_START_S)
        self._socket.sendall(msgspec.json.encode(message) + b"\n")

    def receive(self, timeout_s: float) -> Reply | None:
        """The next reply; None says that the process awaits a batch."""
        while not self._lines:
            self._socket.settimeout(max(timeout_s, 0.001))
            if not (chunk := self._socket.recv(2**18)):
                raise ConnectionError("the reader process ended")
            *whole, self._partial = (self._partial + chunk).split(b"\n")
            self._lines += whole
        return self._replies.decode(self._lines.popleft())

    def interrupt(self) -> None:
        """Make a `receive` on another thread fail now."""
        self._socket.shutdown(socket.SHUT_RDWR)

    def end(self) -> None:
        self._child.kill()
        self._socket.close()
        os.close(self._lifeline)
        try:
            self._child.wait(2)
        except subprocess.TimeoutExpired:
            log.warning("reader_unkillable", pid=self._child.pid)


class Pool(Generic[Reply]):
    """Processes that run `module`, which calls `child.serve`.

    `kept_ready` of them wait for work. More are started while reading is what jobs wait for.
    """

    def __init__(
        self,
        module: str,
        reply_type: type[Reply],
        setup: msgspec.Struct,
        limits: Limits,
        *,
        kept_ready: Literal[0, 1],
    ) -> None:
        self._module, self._reply_type, self._kept_ready = module, reply_type, kept_ready
        self.counts = Counter(log_reads=0, log_read_timeouts=0, reader_crashes=0)
        self._setup, self._limits = setup, limits
        self._changed = threading.Condition()
        self._waiting: Turns[Task[Reply]] = Turns()
        self._threads: set[threading.Thread] = set()
        self._processes: set[_Process[Reply]] = set()
        self._slow: Counter[Hashable] = Counter()
        self._hangs: Counter[Hashable] = Counter()
        self._idle = 0
        self._busy = 0
        self._spares_kept_until = 0.0
        self._closed = False
        if kept_ready:
            with self._changed:
                self._hire()

    def submit(self, tasks: Iterable[Task[Reply]]) -> None:
        with self._changed:
            for task in tasks:
                self._waiting.add(task.user, task.group, task)
            if self._waiting and len(self._threads) <= self._slow.total():
                self._hire()
            self._changed.notify_all()

    def reload(self, setup: msgspec.Struct, limits: Limits) -> None:
        with self._changed:
            self._limits = limits
            if setup != self._setup:
                self._setup = setup
                self._changed.notify_all()

    def close(self) -> None:
        """What is unfinished gets no answer."""
        with self._changed:
            self._closed = True
            for process in self._processes:
                process.interrupt()
            self._changed.notify_all()
            threads = list(self._threads)
        for thread in threads:
            thread.join(3)

    def _hire(self) -> None:
        wanted = self._limits.readers + min(self._slow.total(), _MOST_SLOW)
        if len(self._threads) < wanted and not self._idle and not self._closed:
            thread = threading.Thread(target=self._keep_reading, name="reader", daemon=True)
            self._threads.add(thread)
            thread.start()

    def _keep_reading(self) -> None:
        while not self._closed and threading.current_thread() in self._threads:
            process = None
            try:
                process = _Process(self._module, self._reply_type, self._setup)
                with self._changed:
                    self._processes.add(process)
                    if self._closed:
                        return
                process.send(process.setup)
                process.receive(_START_S)
                while (batch := self._next_batch(process)) and self._read(process, batch):
                    pass
            except Exception as error:
                if not self._closed:
                    log.error("reader_failed", error=str(error), exc_info=process is None)
                    with self._changed:
                        stranded = self._take(_BATCH_SIZE)
                    self._try_again(stranded, "no reader process could be started")
                    time.sleep(1)
            finally:
                if process:
                    with self._changed:
                        self._processes.discard(process)
                    process.end()

    def _next_batch(self, process: _Process[Reply]) -> list[Task[Reply]]:
        """Nothing if the process is to end: it has old rules, or the pool can do without it."""
        with self._changed:
            rested = False
            while not self._closed and process.setup is self._setup:
                working = len(self._threads) - self._slow.total()
                spare = working > self._limits.readers
                unneeded = rested and working > (1 if self._waiting else self._kept_ready)
                if unneeded or (spare and time.monotonic() > self._spares_kept_until):
                    self._threads.remove(threading.current_thread())
                    break
                may_read = self._busy - self._slow.total() < self._limits.readers
                if may_read and (batch := self._take(_BATCH_SIZE)):
                    self._busy += 1
                    return batch
                self._idle += 1
                rested = not self._changed.wait(_IDLE_S)
                self._idle -= 1
            return []

    def _take(self, limit: int) -> list[Task[Reply]]:
        return self._waiting.take(limit, lambda user: self._slow[user] < _MOST_SLOW_OF_A_USER)

    def _read(self, process: _Process[Reply], batch: list[Task[Reply]]) -> bool:
        """Whether the process is still of use."""
        left = deque(batch)
        try:
            process.send(Batch([task.request for task in batch], time.monotonic() + _BATCH_S))
            # Waking this thread for each reply costs a third as much as a quick read does.
            time.sleep((len(batch) - 1) * _QUICKEST_READ_S)
            while (reply := self._await(process, left)) is not None:
                task = left.popleft()
                self._hangs.pop(task.user, None)
                self.counts["log_reads"] += 1
                _answer(task, reply)
        except (BrokenPipeError, ConnectionResetError):
            return False  # It died before it had read the batch, so no job is to blame.
        except OSError as error:
            if left and not self._closed:
                if isinstance(error, TimeoutError):
                    self._give_up(left.popleft())
                else:
                    self.counts["reader_crashes"] += 1
                    self._try_again([left.popleft()], "the process that read it crashed")
            return False
        finally:
            with self._changed:
                self._busy -= 1
            self._put_back(left)
        return True

    def _await(self, process: _Process[Reply], left: deque[Task[Reply]]) -> Reply | None:
        """The reply to `left[0]`. If that is slow, the rest of `left` goes to other readers."""
        timeout_s = self._limits.read_timeout_s
        try:
            return process.receive(min(_SLOW_S, timeout_s) if left else timeout_s)
        except TimeoutError:
            if not left:
                raise
        slow = Counter([left[0].user])
        with self._changed:
            self._slow += slow
            # On a busy host any read may be slow, and starting a process each time makes it busier.
            self._spares_kept_until = time.monotonic() + _IDLE_S
            self._changed.notify_all()
            self._put_back([left.pop() for _ in range(len(left) - 1)][::-1])
        try:
            return process.receive(timeout_s - _SLOW_S)
        finally:
            with self._changed:
                self._slow -= slow
                self._changed.notify_all()

    def _put_back(self, tasks: Sequence[Task[Reply]]) -> None:
        with self._changed:
            for task in reversed(tasks):
                self._waiting.put_back(task.user, task.group, task)
            if tasks or (self._waiting and len(self._threads) <= self._slow.total()):
                self._hire()
                self._changed.notify_all()

    def _give_up(self, task: Task[Reply]) -> None:
        timeout_s = self._limits.read_timeout_s
        log.warning("log_read_timed_out", files=task.files, timeout_s=timeout_s)
        with self._changed:
            self.counts["log_read_timeouts"] += 1
            self._hangs[task.user] += 1
            hopeless = self._hangs[task.user] >= _HANGS_TO_GIVE_UP
            others = self._waiting.take_all_of(task.user) if hopeless else []
        _answer(task, Unanswered(f"reading it took more than {timeout_s:g} s"))
        for other in others:
            _answer(other, Unanswered("the logs of this user's other jobs hang"))

    def _try_again(self, tasks: list[Task[Reply]], reason: str) -> None:
        self.submit(t._replace(tries=t.tries + 1) for t in tasks if t.tries + 1 < _TRIES)
        for task in tasks:
            if task.tries + 1 >= _TRIES:
                _answer(task, Unanswered(reason))


def _answer(task: Task[Reply], reply: Reply | Unanswered) -> None:
    """An error in one task's callback must not cost the rest of the batch their answers."""
    try:
        task.done(reply)
    except Exception:
        log.exception("reply_not_handled", files=task.files)
