"""The Linux calls that Python does not wrap: a thread's rights, and a file's time of creation."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.setfsuid.restype = _LIBC.setfsgid.restype = ctypes.c_uint32

_CAPABILITY_VERSION_3 = 0x20080522
_Header, _Sets = ctypes.c_uint32 * 2, ctypes.c_uint32 * 6
_SETGID_AND_SETUID = 1 << 6 | 1 << 7
_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX_BTIME_OFFSET = 80


def may_change_ids() -> bool:
    held = _Sets()
    _check(_LIBC.capget(_Header(_CAPABILITY_VERSION_3, 0), held))
    return bool(held[0] & _SETGID_AND_SETUID == _SETGID_AND_SETUID)


@contextmanager
def without_capabilities() -> Iterator[None]:
    """No capability of this thread is in effect inside the block."""
    header = _Header(_CAPABILITY_VERSION_3, 0)
    # Effective, permitted and inheritable: first their low halves, then their high ones.
    held = _Sets()
    _check(_LIBC.capget(header, held))
    _check(_LIBC.capset(header, _Sets(0, held[1], held[2], 0, held[4], held[5])))
    try:
        yield
    finally:
        _check(_LIBC.capset(header, held))


@contextmanager
def file_ids(uid: int, gid: int) -> Iterator[bool]:
    """This thread alone has these ids for files inside the block. Yields whether it got them.

    All other ids stay ours, so that user can neither signal nor trace this process.
    """
    # Each call returns the id that it found, and never fails. An id of -1 changes nothing.
    our_gid, our_uid = _LIBC.setfsgid(gid), _LIBC.setfsuid(uid)
    try:
        yield (_LIBC.setfsuid(-1), _LIBC.setfsgid(-1)) == (uid, gid)
    finally:
        _LIBC.setfsuid(our_uid)
        _LIBC.setfsgid(our_gid)


def created_at(fd: int) -> float | None:
    """When the file came to be, if its filesystem and the C library can tell."""
    found = ctypes.create_string_buffer(_STATX_BYTES)
    if not hasattr(_LIBC, "statx") or _LIBC.statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, found):
        return None
    if not struct.unpack_from("I", found)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", found, _STATX_BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9) or None


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
