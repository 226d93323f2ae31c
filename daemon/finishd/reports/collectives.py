"""The flight-recorder dumps in a folder, read with the caller's own rights."""

import os
from collections.abc import Sequence
from pathlib import Path

from finishd.errors import InputError
from finishd.reports.remarks import Remarks
from finishd.triage.collectives.analysis import Analysis, analyze, name_ranks, of_earlier_runs
from finishd.triage.collectives.series import Series, read_trace, series_in
from finishd.triage.collectives.trace import Trace
from finishd_parsers.flight.dump import DumpError

_TRIES = 3
_HOW = "A dump's name ends in its rank, such as trace_0 or trace_0.json"


def analyze_dumps(paths: Sequence[Path], remarks: Remarks) -> tuple[Analysis, str]:
    """`paths` are folders or files. Also gives the glob of those used. Raises InputError."""
    files = [file for path in paths for file in _files(path)]
    found = series_in(files) if len(paths) == 1 else _gathered(files)
    problems: list[str] = []
    usable = [name for name, series in found.items() if _has_dumps(series, problems)]
    if not usable:
        where = str(paths[0]) if len(paths) == 1 else "these files"
        raise InputError(f"no flight-recorder dump in {where}: {problems[0] if problems else _HOW}")
    usable.sort(key=lambda name: (max(map(os.path.getmtime, found[name].values())), name))
    *others, newest = usable
    if others:
        remarks.note(f"Only the newest dumps were used, and not {', '.join(others[-3:])}.")
    traces: dict[int, Trace] = {}
    for rank, file in found[newest].items():
        try:
            traces[rank] = _read(file)
        except DumpError as error:
            remarks.could_not_read(file, f"rank {rank}", str(error))
    if old := of_earlier_runs(traces):
        remarks.note(f"Left out, as written by an earlier run: the dumps of {name_ranks(old)}.")
    if not (traces := {rank: traces[rank] for rank in traces.keys() - old}):
        raise InputError(f"{newest} changed while it was read; try again")
    return analyze(traces), newest


def _gathered(files: list[str]) -> dict[str, Series]:
    """Dumps that were fetched from their nodes may lie in a folder for each."""
    found: dict[str, Series] = {}
    for pattern, series in series_in(files).items():
        name = Path(pattern).name
        if twice := found.setdefault(name, {}).keys() & series.keys():
            raise InputError(f"there are two dumps of {name_ranks(twice)}; name those of one run")
        found[name] |= series
    return found


def _files(path: Path) -> list[str]:
    try:
        return [str(each) for each in path.iterdir() if each.is_file()]
    except NotADirectoryError:
        return [str(path)] if path.is_file() else []
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def _has_dumps(series: Series, problems: list[str]) -> bool:
    for file in list(series.values())[:_TRIES]:
        try:
            _read(file)
        except DumpError as error:
            problems.append(f"{file}: {error}")
        else:
            return True
    return False


def _read(file: str) -> Trace:
    try:
        with Path(file).open("rb") as opened:
            return read_trace(opened)
    except OSError as error:
        raise DumpError(error.strerror or str(error)) from None
