"""Checks of this host: the state folder, the logs, and the rights of our account."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.follow.opened import OpenLog
from finishd.follow.pattern import Pattern
from finishd.model.ending import Scheduler
from finishd.model.finding import Finding, error, ok, warning
from finishd.schedulers import SCHEDULERS, detect_scheduler, make_reader
from finishd.schedulers.checkup import account
from finishd.service.monitoring.status import reading
from finishd.store import census
from finishd.store.database import FILE_NAME, Store, damage_error
from finishd.store.schema import has_old_messages, version_of

_NETWORK_FILESYSTEM = re.compile(
    r"nfs\d?|cifs|smb3?|lustre|gpfs|beegfs|fhgfs|ceph|panfs|wekafs|afs|9p|pvfs2|gfs2|ocfs2|dvs"
    r"|virtiofs|fuse\.(sshfs|glusterfs|ceph(-fuse)?|s3fs|gcsfuse|rclone|daos|juicefs|quobyte)"
)
_LEAST_FREE_BYTES = 2**30
_FULL_BYTES = 2**20
_SAMPLE_BYTES = 2**16
_MOST_FOLDERS = 2000
_CLOCK_SLACK = timedelta(minutes=10)


def filesystem_of(path: Path, mounts: str) -> str | None:
    """The type of the filesystem that holds `path`; `mounts` is the text of /proc/self/mounts."""
    found, depth = None, -1
    for line in mounts.splitlines():
        _, point, kind, *_ = line.split(" ")
        folder = Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point))
        # A later mount hides an earlier one on the same folder.
        if path.is_relative_to(folder) and len(folder.parts) >= depth:
            found, depth = kind, len(folder.parts)
    return found


def check_filesystem(folder: Path, mounts: str) -> Iterator[Finding]:
    kind = filesystem_of(folder, mounts) or ""
    remedy = "set state_dir to a folder on a local disk, such as /var/lib/finishd"
    if _NETWORK_FILESYSTEM.fullmatch(kind):
        summary = f"{folder} is on a network filesystem ({kind}), where the store can be damaged"
        yield error("state", summary, remedy)
    elif kind in ("tmpfs", "ramfs"):
        yield warning("state", f"{folder} is in memory ({kind}), and a reboot loses it", remedy)


def check_state(config: Config) -> Iterator[Finding]:
    folder = Path(os.path.realpath(config.state_path))
    if (mounts := Path("/proc/self/mounts")).exists():
        yield from check_filesystem(folder, os.fsdecode(mounts.read_bytes()))
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))  # noqa: PTH110
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        remedy = f"install -d -o {account()} -m 750 {_quoted(folder)}, or change state_dir"
        yield error("state", f"{account()} cannot write to {folder}", remedy)
        return
    if (free := shutil.disk_usage(nearest).free) < _LEAST_FREE_BYTES:
        summary = f"only {free // 2**20} MiB are free for {folder}"
        if free < _FULL_BYTES:
            yield error("state", f"{summary}, so no ending can be stored", "make room on its disk")
        else:
            yield warning("state", summary, "make room, or lower retention_days")
    store = folder / FILE_NAME
    if not store.exists():
        yield ok("state", f"{folder} can be written, and has no store yet")
    elif not os.access(store, os.R_OK | os.W_OK):
        remedy = f"chown -R {account()} {_quoted(folder)}"
        yield error("state", f"{account()} cannot write to {store}", remedy)
    else:
        yield _check_store(folder)


def _check_store(folder: Path) -> Finding:
    try:
        with reading(folder, may_upgrade=False) as store:
            outdated = None if store.is_current else _outdated(store)
            damage = census.first_damage(store)
        if damage:
            raise damage_error(folder, ValueError(damage))
    except StateError as problem:
        summary, _, remedy = str(problem).rpartition("; ")
        return error("state", summary or remedy, remedy if summary else "check the disk")
    return outdated or ok("state", f"the store in {folder} is sound")


def _outdated(store: Store) -> Finding:
    folder = store.path.parent
    if not has_old_messages(store.db):
        summary = (
            f"the store in {folder} is of format {version_of(store.db)}, "
            "and will be upgraded at the next start"
        )
        remedy = "to be able to go back, stop the daemon and copy the folder before that"
        return warning("state", summary, remedy)
    if census.locked_since(folder) is not None:
        return warning("state", f"the store in {folder} is being upgraded", "wait for that")
    summary = f"the upgrade of the store in {folder} was interrupted"
    return warning("state", summary, "start the daemon, which goes on with it")


def check_sources(config: Config) -> Iterator[Finding]:
    for scheduler in Scheduler:
        for text in config.of(scheduler).logs:
            yield from _check_source(text, f"{scheduler}.logs", scheduler, config)
        for text in config.of(scheduler).output_globs:
            yield from _check_source(text, f"{scheduler}.output", None, config)


def _check_source(
    text: str, key: str, scheduler: Scheduler | None, config: Config
) -> Iterator[Finding]:
    pattern = Pattern(text)
    if not Path(text).expanduser().is_absolute():
        summary = f"{text} depends on the folder in which the daemon starts"
        yield warning("source", summary, f"write {pattern.path} in {key}")
    try:
        if (path := pattern.path if pattern.named else first_match(pattern)) is None:
            os.scandir(pattern.root).close()
            yield warning("source", f"no file matches {text} yet", f"check the glob in {key}")
            return
        with OpenLog(path, follow_symlinks=True) as log:
            head = log.read(0, _SAMPLE_BYTES)
            wrong = scheduler and _check_content(log, head, scheduler, config)
    except PermissionError as problem:
        yield refused(Path(problem.filename or pattern.path))
    except OSError as problem:
        summary = f"cannot read {text}: {problem.strerror}"
        awaited = isinstance(problem, FileNotFoundError) and Path(pattern.root).is_dir()
        if awaited and scheduler and (plugin := SCHEDULERS[scheduler]).users_write_logs:
            remedy = f"check {key}; {plugin.title} creates it with the first job"
            yield warning("source", summary, remedy)
        else:
            yield error("source", summary, f"correct {key}, or run on the host that writes it")
    else:
        yield wrong or ok("source", f"{text} can be read")
        if scheduler and not os.access(folder := Path(os.path.realpath(path)).parent, os.R_OK):
            summary = f"{account()} cannot list {folder}, so rotated logs would be missed"
            yield warning("source", summary, f"setfacl -m u:{account()}:rx {_quoted(folder)}")


def first_match(pattern: Pattern) -> str | None:
    for _, entries in itertools.islice(pattern.folders(), _MOST_FOLDERS):
        for entry in entries:
            if pattern.matches_name(entry.name) and entry.is_file(follow_symlinks=False):
                return entry.path
    return None


def refused(path: Path) -> Finding:
    grant = f"setfacl -m u:{account()}"
    closed = next((up for up in reversed(path.parents) if not os.access(up, os.X_OK)), None)
    if closed or path.is_dir():
        remedy = f"{grant}:rx {_quoted(closed or path)}"
    else:
        # The default entry is for the files that rotation creates.
        folder = _quoted(path.parent)
        remedy = f"{grant}:r {_quoted(path)}; setfacl -d -m u:{account()}:r {folder}"
    return error("source", f"{account()} may not read {path}", remedy)


def _check_content(
    log: OpenLog, head: bytes, scheduler: Scheduler, config: Config
) -> Finding | None:
    written_by = detect_scheduler(head)
    if written_by is None and head.strip():
        summary = f"{log.path} does not begin like a log of {scheduler}"
        return warning("source", summary, "docs/sources.md says which file to follow")
    if written_by not in (None, scheduler):
        summary = f"{log.path} is a log of {written_by}"
        return error("source", summary, f"move it from {scheduler}.logs to {written_by}.logs")
    status = log.status()
    written_at = datetime.fromtimestamp(status.st_mtime, UTC)
    end = log.read(max(0, status.st_size - _SAMPLE_BYTES), _SAMPLE_BYTES)
    reader = make_reader(scheduler, cluster=None, zone=config.zone)
    endings = reader.read(end, {}, written_at=written_at, final=True).endings
    if endings and (ahead := endings[-1].ended_at - written_at) > _CLOCK_SLACK:
        hours = ahead / timedelta(hours=1)
        summary = f"the last ending in {log.path} is dated {hours:.1f} h after it was written"
        return warning("source", summary, "set timezone to the zone of the scheduler's host")
    return None


def check_rights(config: Config) -> Iterator[Finding]:
    if os.geteuid() == 0:
        remedy = "check the service's rights with: sudo -u finishd finishd doctor"
        yield warning("rights", "these checks ran as root, which may read everything", remedy)


def check_secrets(config: Config, config_path: Path | None) -> Iterator[Finding]:
    files = [config.amqp.url_file, config.amqp.key_file, config.llm.api_key_file]
    files.append(config.web.proxy_secret_file)
    if config_path and re.search(r"://[^/]*:[^/]+@", config.amqp.url or ""):
        files.append(None if os.environ.get("FINISHD_AMQP_URL") else str(config_path))
    # A webhook's token may stand anywhere in its URL, so only a mail URL can be seen to have none.
    urls = filter(None, (*config.notify.urls, config.notify.owner_url))
    secret = any(not url.startswith("mailto") or re.search(r"pass|:[^/]+@", url) for url in urls)
    if config_path and secret and not any(it.startswith("FINISHD_NOTIFY_") for it in os.environ):
        files.append(str(config_path))
    for name in dict.fromkeys(filter(None, files)):
        path = Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111
        if _open_to_all(path):
            summary = f"{path} holds a secret, and every user may read it"
            yield warning("secrets", summary, f"chmod o-r {_quoted(path)}")


def _open_to_all(path: Path) -> bool:
    try:
        reachable = all(folder.stat().st_mode & 0o001 for folder in path.parents)
        return reachable and path.is_file() and bool(path.stat().st_mode & 0o004)
    except OSError:
        return False


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
