"""What is the same for every scheduler's jobs: their owner and their files."""

import glob
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from finishd.model.ending import Ending, State
from finishd.model.job_words import MOST_GLOBS
from finishd.model.live import LiveJob, Phase


def absolute_globs(globs: Iterable[str], job_id: str, folder: str | None) -> tuple[str, ...]:
    """`%j` stands for the job's id, and a relative glob starts at its working folder."""
    named = (each.replace("%j", glob.escape(job_id)) for each in globs)
    found = (absolute(each, folder and glob.escape(folder)) for each in named)
    return tuple(filter(None, found))[:MOST_GLOBS]


def ids_to_ask(job_ids: Iterable[str], family_of: Callable[[str], str]) -> list[str]:
    """For several tasks of an array, the array's id. One query then answers for all."""
    families: dict[str, set[str]] = defaultdict(set)
    for job_id in job_ids:
        families[family_of(job_id)].add(job_id)
    return [ids.pop() if len(ids) == 1 else family for family, ids in families.items()]


def recorded_job(ending: Ending) -> LiveJob:
    """What every scheduler's record says."""
    total_bytes, account = ending.memory_requested_bytes, ending.details.get("account")
    return LiveJob(
        job_id=ending.job_id,
        user=ending.user or "",
        phase=Phase.HELD if ending.state is State.HELD else Phase.ENDED,
        state=ending.state,
        account=account if isinstance(account, str) else None,
        queue=ending.queue,
        array_id=ending.array_id or None,
        nodes=ending.nodes,
        memory_bytes=total_bytes and total_bytes // max(len(ending.nodes), 1),
    )


def same_owner(ending: Ending, live: LiveJob) -> bool:
    return ending.user in (None, live.user)


def absolute(name: object, folder: object) -> str | None:
    """`name` as seen from `folder`; None where that names no place."""
    if not isinstance(name, str) or not name:
        return None
    path = Path(folder, name) if isinstance(folder, str) else Path(name)
    return str(path) if path.is_absolute() and "\0" not in str(path) else None


def distinct_files(*names: str | None) -> tuple[Path, ...]:
    paths = {str(path): path for path in map(Path, filter(None, names))}
    paths.pop("/dev/null", None)
    return tuple(paths.values())


def as_jobs_of(author: str | None, endings: Iterable[Ending]) -> list[Ending]:
    """Output is read with the rights of `user`, and no other user's job is looked at or touched."""
    return [replace(each, user=author) for each in endings] if author else list(endings)
