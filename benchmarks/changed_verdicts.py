"""List the verdicts that differ between a git revision and the working tree.

The logs are those of tests/verdicts, of the labelled folders in ../shared, and of each FOLDER.
The exit status is 1 if a verdict differs, and 2 if the comparison could not be made.

Both sides are run as commands, so either may lay out its modules in any way.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from benchmarks.sample_logs import sample_logs

ROOT = Path(__file__).resolve().parent.parent
_NOT_LOGS = (".jsonl", ".md", ".py")
_LOGS_PER_PROCESS = 2000

Json = dict[str, Any]


class CannotCompare(Exception):
    pass


class Side:
    """The `finishd` command of one source tree, with none of this machine's settings."""

    def __init__(self, name: str, tree: Path) -> None:
        self._name = name
        project = tomllib.loads((tree / "pyproject.toml").read_text("utf-8"))
        packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("FINISHD_")}
        self._env["PYTHONPATH"] = os.pathsep.join(str((tree / each).parent) for each in packages)

    def rules(self) -> list[Json]:
        return self._finishd("rules", "list")

    def analyze(self, logs: Sequence[Path]) -> list[Json]:
        results = []
        for start in range(0, len(logs), _LOGS_PER_PROCESS):
            results += self._finishd("analyze", "--no-llm", *logs[start:][:_LOGS_PER_PROCESS])
        return results

    def _finishd(self, *args: str | Path) -> list[Json]:
        command = [sys.executable, "-m", "finishd", *args, "--json", "--config", os.devnull]
        output = _run(f"finishd of {self._name}", command, env=self._env)
        return [json.loads(line) for line in output.splitlines()]


def _run(what: str, command: Sequence[str | Path], **options: Any) -> bytes:
    done = subprocess.run(command, capture_output=True, check=False, **options)
    if done.returncode:
        raise CannotCompare(f"{what} failed:\n{done.stderr.decode(errors='replace').rstrip()}")
    return bytes(done.stdout)


def check_out(revision: str, folder: Path) -> Path:
    archive = _run(f"reading revision {revision}", ["git", "archive", revision], cwd=ROOT)
    folder.mkdir()
    _run("tar", ["tar", "-x"], input=archive, cwd=folder)
    return folder


def logs_in(folder: Path) -> list[Path]:
    logs = [path for path in folder.glob("*") if path.is_file() and path.suffix not in _NOT_LOGS]
    if not logs:
        raise CannotCompare(f"{folder}: is not a folder with logs in it")
    return sorted(path.resolve() for path in logs)


def labelled_folders() -> list[Path]:
    shared = sorted((ROOT.parent / "shared").glob("*/*/labels.jsonl"))
    return [ROOT / "tests" / "verdicts", *(labels.parent for labels in shared)]


def write_logs(texts: Iterator[str], folder: Path) -> list[Path]:
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"sample-{number:06}.log").write_text(text, "utf-8")
    return logs_in(folder)


def differences(old: Any, new: Any, place: str = "") -> Iterator[str]:
    """One line for each value that differs, as in `cycles[0].verdict.rank: 2 -> null`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{place}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in enumerate(zip_longest(old, new)):
            yield from differences(*pair, f"{place}[{index}]")
    elif old != new:
        yield f"{place}: {json.dumps(old)} -> {json.dumps(new)}"


def changes(old: Json, new: Json) -> list[str]:
    """The rest of the output mostly repeats the verdicts, so it is shown only if they agree."""
    was, now = (
        {"cycles": [{"verdict": cycle["verdict"]} for cycle in result["cycles"]]}
        for result in (old, new)
    )
    return list(differences(was, now)) or list(differences(old, new))


def quoted(log: Path) -> Iterator[str]:
    for line, alike in groupby(log.read_text("utf-8").splitlines()):
        count = len(list(alike))
        yield f"| {line}" + (f"  ({count} times)" if count > 1 else "")


def compare(args: argparse.Namespace, scratch: Path) -> int:
    """Print what differs, and return the number of logs for which anything does."""
    old = Side(args.revision, check_out(args.revision, scratch / "tree"))
    new = Side("the working tree", ROOT)
    if args.samples:
        texts = sample_logs(old.rules() + new.rules(), args.mixes, args.seed)
        logs = write_logs(texts, scratch / "logs")
    else:
        logs = [log for folder in labelled_folders() for log in logs_in(folder)]
    logs = list(dict.fromkeys(logs + [log for each in args.folders for log in logs_in(each)]))
    with ThreadPoolExecutor() as pool:
        before, after = pool.map(lambda side: side.analyze(logs), (old, new))
    changed = 0
    for log, was, now in zip(logs, before, after, strict=True):
        if lines := changes(was, now):
            changed += 1
            # A made-up log is gone when this command ends, so it is quoted.
            heading = [log.name, *quoted(log)] if log.is_relative_to(scratch) else [log]
            print(*heading, *lines, sep="\n  ")
    print(f"{changed} of {len(logs)} logs differ from {args.revision}.")
    return changed


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.changed_verdicts", description=__doc__)
    add = parser.add_argument
    add("revision", metavar="REV", nargs="?", default="HEAD", help="default: the last commit")
    add("folders", metavar="FOLDER", nargs="*", type=Path, default=[], help="more logs")
    add("--samples", action="store_true", help="replace the labelled logs by the rules' samples")
    add("--mixes", type=int, default=4000, metavar="N", help="pairs and triples of samples (4000)")
    add("--seed", type=int, default=0, metavar="N", help="chooses the pairs and triples (0)")
    args = parser.parse_intermixed_args()
    if Path(args.revision).is_dir():
        args.revision, args.folders = "HEAD", [Path(args.revision), *args.folders]
    return args


def main() -> int:
    args = parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return 1 if compare(args, Path(scratch).resolve()) else 0
        except CannotCompare as error:
            print(error, file=sys.stderr)
            return 2


if __name__ == "__main__":
    sys.exit(main())
