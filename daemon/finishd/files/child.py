"""The inside of a reader process. A module that a `Pool` runs calls `serve`.

The two speak in JSON lines. The process answers its setup with null, and a `Batch` with a reply for
each request that it got to, then null.
"""

import contextlib
import fcntl
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from finishd_parsers.text import preload

Setup = TypeVar("Setup")
Request = TypeVar("Request")


class Batch(msgspec.Struct, Generic[Request], frozen=True):
    """No request but the first is begun after `until`, a time of the host's monotonic clock."""

    requests: list[Request]
    until: float


def serve(
    setup_type: type[Setup],
    request_type: type[Request],
    prepare: Callable[[Setup], Callable[[Request], msgspec.Struct]],
) -> None:
    """Answer requests with the function that `prepare` makes, until the pool hangs up."""
    # systemd signals every process of the service, and a job must not get the blame for that.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _die_with_parent(int(sys.argv[1]))
    # A storm of logs must not take the processor from the scheduler, or from finish events.
    os.nice(5)
    # Else /proc/self/cwd would lead past folders that a job's owner may not enter.
    os.chdir("/")
    preload()
    batches = msgspec.json.Decoder(Batch[request_type])  # type: ignore[valid-type]
    pool = socket.socket(fileno=sys.stdin.fileno())
    with contextlib.suppress(ConnectionError), pool.makefile("rb") as lines:
        if not (first := lines.readline()).endswith(b"\n"):
            return
        answer = prepare(msgspec.json.decode(first, type=setup_type))
        pool.sendall(b"null\n")
        for line in lines:
            batch = batches.decode(line)
            for request in batch.requests:
                pool.sendall(msgspec.json.encode(answer(request)) + b"\n")
                if time.monotonic() > batch.until:
                    break
            pool.sendall(b"null\n")


def _die_with_parent(lifeline: int) -> None:
    """The kernel sends SIGIO when the pipe's other end closes, and that ends even a hung read.

    PR_SET_PDEATHSIG would not do: each change of user clears it.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
