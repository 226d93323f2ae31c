"""Open a path that a user chose, with no more rights than that user has."""

import errno
import glob
import itertools
import os
import pwd
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cachetools.func import ttl_cache

from finishd.files.kernel import file_ids, without_capabilities

_ACCOUNT_LIFE_S = 60
_KERNEL_FOLDERS = ("/proc/", "/sys/")


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]


NOBODY = Account("nobody", 65534, 65534, ())


def find_account(owner: str | int | None) -> Account:
    """The account with this name or uid. Root and strangers get the rights of nobody."""
    account = known_account(owner)
    return account if account and account.uid else NOBODY


@ttl_cache(maxsize=4096, ttl=_ACCOUNT_LIFE_S)
def known_account(owner: str | int | None) -> Account | None:
    if owner is None:
        return None
    try:
        entry = pwd.getpwuid(owner) if isinstance(owner, int) else pwd.getpwnam(owner)
    except (KeyError, ValueError, OverflowError):
        return None
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups)


def own_name() -> str:
    """The name of the account that finishd runs as."""
    account = known_account(os.getuid())
    return account.name if account else str(os.getuid())


class Pinned(NamedTuple):
    """A regular file that has been found but not opened. Opening `handle` opens that very file."""

    handle: str
    real_path: str
    status: os.stat_result


@contextmanager
def as_its_owner(path: str) -> Iterator[Pinned]:
    """For a path that the administrator's glob names, which vouches for its folders.

    Inside the block this thread has the rights of the file's owner, or for root's files those of
    nobody. Without privilege the ids stay as they are.
    """
    with _pin(path) as file:
        account = find_account(file.status.st_uid)
        with file_ids(account.uid, account.gid) as changed, without_capabilities():
            # The thread still has our supplementary groups, which must not let nobody in.
            if changed and account is NOBODY and not file.status.st_mode & stat.S_IROTH:
                raise _denied()
            yield file


class Opener:
    """It changes the groups of the whole process, so it belongs in a reader process only.

    `own_files` are finishd's secrets, which are refused even to a job of its own account.
    `vouched` says whether one of the administrator's globs of job output names a path.
    """

    def __init__(
        self, own_files: Iterable[str], vouched: Callable[[str], bool] = lambda _: False
    ) -> None:
        self._own_files = {os.path.realpath(file) for file in own_files}
        self._vouched = vouched
        self.privileged = False
        with suppress(OSError), _acting_as(NOBODY):
            self.privileged = True

    def open(self, path: str, owner: str | int | None) -> BinaryIO:
        """A regular file. Raises OSError, whose `strerror` says why not."""
        if not path.startswith("/") or "\0" in path:
            raise OSError(errno.EINVAL, "it is not an absolute path")
        normal = os.path.normpath(f"/{path.lstrip('/')}")
        _refuse_the_kernels(normal)
        try:
            return self._open_as(find_account(owner), path)
        except PermissionError:
            if path != normal or not self._vouched(path):
                raise
        with as_its_owner(path) as file:
            # Else a job could name another user's private log as its own.
            if file.status.st_uid != _uid_of(owner):
                raise _denied()
            return self._open(file)

    def matching(self, pattern: str, owner: str | int | None, limit: int) -> list[str]:
        """The first names that match a glob. Each has yet to pass `open`, and none may be shown."""
        rights = _acting_as(find_account(owner)) if self.privileged else nullcontext()
        with rights, without_capabilities():
            return list(itertools.islice(glob.iglob(pattern), limit))  # noqa: PTH207

    def _open_as(self, account: Account, path: str) -> BinaryIO:
        rights = _acting_as(account) if self.privileged else nullcontext()
        with rights, without_capabilities(), _pin(path) as file:
            if not (self.privileged or _could_read(account, Path(file.real_path), file.status)):
                raise _denied()
            return self._open(file)

    def _open(self, file: Pinned) -> BinaryIO:
        if file.real_path in self._own_files:
            raise OSError(errno.EINVAL, "it is one of finishd's own files")
        return open(file.handle, "rb")  # noqa: PTH123


@contextmanager
def _pin(path: str) -> Iterator[Pinned]:
    # O_PATH pins the file without opening it, which a FIFO or a device would notice.
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        # The watch opens thousands of files a minute, and pathlib would double the cost of that.
        handle, status = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
        if stat.S_ISLNK(status.st_mode):
            raise OSError(errno.ELOOP, "it is a symbolic link")
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        _refuse_the_kernels(real_path := os.readlink(handle))  # noqa: PTH115
        yield Pinned(handle, real_path, status)
    finally:
        os.close(descriptor)


@contextmanager
def _acting_as(account: Account) -> Iterator[None]:
    groups = os.getgroups()
    os.setgroups(account.groups)
    try:
        with file_ids(account.uid, account.gid) as changed:
            if not changed:
                raise _denied()
            yield
    finally:
        os.setgroups(groups)


def _uid_of(owner: str | int | None) -> int | None:
    if isinstance(owner, int):
        return owner
    return account.uid if (account := known_account(owner)) else None


def _refuse_the_kernels(path: str) -> None:
    if path.startswith(_KERNEL_FOLDERS):
        raise OSError(errno.EINVAL, "it belongs to the kernel")


def _denied() -> PermissionError:
    return PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _could_read(account: Account, real_path: Path, status: os.stat_result) -> bool:
    """Where the kernel cannot be asked: it is the account's own file, or its modes let it in."""
    if account is not NOBODY and account.uid in (status.st_uid, os.geteuid()):
        return True
    return _allows(account, real_path, status, stat.S_IROTH) and all(
        _allows(account, folder, folder.lstat(), stat.S_IXOTH) for folder in real_path.parents
    )


def _allows(account: Account, path: Path, status: os.stat_result, right: int) -> bool:
    if status.st_uid == account.uid:
        return bool(status.st_mode >> 6 & right)
    if status.st_gid not in account.groups:
        return bool(status.st_mode & right)
    # With an access list, the group's bits only cap what the list grants, perhaps to us alone.
    return bool(status.st_mode >> 3 & right) and bool(status.st_mode & right or not _has_acl(path))


def _has_acl(path: Path) -> bool:
    try:
        return bool(os.getxattr(path, "system.posix_acl_access"))
    except OSError:
        return False
