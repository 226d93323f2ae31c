"""`finishd.analyze` and `finishd.why`, for scripts and notebooks."""

import functools
import os
import threading
from pathlib import Path

import msgspec

from finishd.config.load import load_config
from finishd.config.settings import Config
from finishd.errors import ConfigError, either
from finishd.model.answer import Answer
from finishd.model.ending import Scheduler
from finishd.model.verdict import Verdict
from finishd.triage.files import Analyzer

StrPath = str | os.PathLike[str]

_ONE_AT_A_TIME = threading.Lock()


def analyze(path: StrPath, *, rules_dir: StrPath | None = None) -> Verdict:
    """Why the job that wrote this log ended, as `finishd analyze` says it.

    Raises InputError if the log cannot be read, and ConfigError for bad settings or rules.
    """
    config = _config(rules_dir)
    folder = config.triage.rules_path
    with _ONE_AT_A_TIME:
        analyzer = _analyzer(msgspec.json.encode(config), folder and _versions(folder))
        return analyzer.analyze_file(str(Path(path).expanduser().absolute())).verdict


def why(
    job: str | int | None = None,
    *,
    scheduler: str | None = None,
    rules_dir: StrPath | None = None,
) -> Answer:
    """Why a job ended, or how it is doing, as `finishd why` says it. By default, your last failure.

    Raises InputError if no scheduler knows the job, and ConfigError for bad settings or rules.
    """
    from finishd.asking.why import why as ask

    if scheduler is not None and scheduler not in list(Scheduler):
        raise ConfigError(f"scheduler is {either(Scheduler)}, and not {scheduler!r}")
    chosen = Scheduler(scheduler) if scheduler else None
    return ask(None if job is None else str(job), _config(rules_dir), chosen)


def _config(rules_dir: StrPath | None) -> Config:
    return load_config(flags={"triage.rules_dir": rules_dir and os.fspath(rules_dir)})


def _versions(folder: Path) -> tuple[tuple[Path, int], ...]:
    files = sorted(each for each in folder.glob("*") if each.is_file())
    return tuple((each, each.stat().st_mtime_ns) for each in files)


@functools.lru_cache(maxsize=1)
def _analyzer(config: bytes, _rule_versions: object) -> Analyzer:
    """Loading the rules costs more than a log does, so a loop over logs pays for it once."""
    return Analyzer(msgspec.json.decode(config, type=Config))
