"""Score the rules on labelled logs, with no LLM, and name each miss.

Each line of a manifest labels one log: `file`, `action` and `category`, and perhaps `also_ok`
(other fair causes), `decidable` (false leaves the log out), `rank` (the guilty one) and
`rank_in_log` (false where the log cannot show it).
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from finishd.cli.show.text import printable
from finishd.config.llm import LlmConfig
from finishd.config.settings import Config
from finishd.errors import FinishdError, InputError
from finishd.model.verdict import Action, Cause, Verdict
from finishd.triage.files import Analyzer


class Label(msgspec.Struct, frozen=True):
    file: str
    action: Action
    category: Cause
    also_ok: tuple[Cause, ...] = ()
    decidable: bool = True
    rank: int | msgspec.UnsetType | None = msgspec.UNSET
    """None says that no one rank is guilty, so naming any is a miss."""
    rank_in_log: bool = True


@dataclass(frozen=True)
class Judged:
    label: Label
    verdict: Verdict

    @property
    def right_action(self) -> bool:
        return self.verdict.action is self.label.action

    @property
    def fair_cause(self) -> bool:
        return self.verdict.cause in (self.label.category, *self.label.also_ok)

    @property
    def wrong_restart(self) -> bool:
        return self.verdict.action is Action.RESTART and not self.right_action

    @property
    def shows_rank(self) -> bool:
        return isinstance(self.label.rank, int) and self.label.rank_in_log

    @property
    def innocent_rank(self) -> bool:
        return self.label.rank is not msgspec.UNSET and self.verdict.rank not in (
            None,
            self.label.rank,
        )

    @property
    def wrong_rank(self) -> bool:
        return self.innocent_rank or (self.shows_rank and self.verdict.rank is None)


def read_labels(manifest: Path) -> list[Label]:
    """A folder stands for the `*.jsonl` files in it."""
    labels = []
    for path in sorted(manifest.glob("*.jsonl")) if manifest.is_dir() else [manifest]:
        try:
            lines = path.read_text("utf-8-sig", "replace").split("\n")
        except OSError as error:
            raise InputError(f"{path}: cannot read it: {error.strerror}") from None
        for number, line in enumerate(lines, 1):
            try:
                labels += [msgspec.json.decode(line, type=Label)] if line.strip() else []
            except msgspec.DecodeError as error:
                raise InputError(f"{path}: line {number} is not a label: {error}") from None
    if not labels:
        raise InputError(f"{manifest}: no label there; name a *.jsonl file, or its folder")
    return labels


def score(manifest: Path, logs: Path | None = None) -> list[Judged]:
    """The logs lie beside the manifest, unless `logs` names their folder."""
    folder = logs or (manifest if manifest.is_dir() else manifest.parent)
    analyzer = Analyzer(Config(llm=LlmConfig(enabled=False)))
    return [
        Judged(label, analyzer.analyze_file(str(folder / label.file)).verdict)
        for label in read_labels(manifest)
        if label.decidable
    ]


def misses(judged: list[Judged]) -> Iterator[str]:
    for each in judged:
        label, verdict = each.label, each.verdict
        if not (each.right_action and each.fair_cause):
            yield (
                f"{label.file}: {verdict.action} {verdict.cause} by {verdict.rule or 'no rule'},"
                f" labelled {label.action} {label.category}"
            )
        if each.wrong_rank:
            yield f"{label.file}: rank {verdict.rank}, labelled {label.rank}"


def totals(judged: list[Judged]) -> Iterator[str]:
    not_to_restart = [each for each in judged if each.label.action is not Action.RESTART]
    to_restart = [each for each in judged if each.label.action is Action.RESTART]
    ranked = [each for each in judged if each.label.rank is not msgspec.UNSET]
    for name, answers in (
        ("Right actions", [each.right_action for each in judged]),
        ("Exact causes", [each.verdict.cause is each.label.category for each in judged]),
        ("Fair causes", [each.fair_cause for each in judged]),
        ("Wrong restarts", [each.wrong_restart for each in not_to_restart]),
        ("Due restarts", [each.right_action for each in to_restart]),
        ("Ranks found", [not each.wrong_rank for each in ranked if each.shows_rank]),
        ("Innocent ranks", [each.innocent_rank for each in ranked]),
    ):
        if answers:
            yield f"{name:15} {sum(answers)} of {len(answers)} ({sum(answers) / len(answers):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.score_verdicts", description=__doc__)
    add = parser.add_argument
    add("manifests", metavar="MANIFEST", nargs="+", type=Path, help="a *.jsonl file, or its folder")
    add("--logs", metavar="FOLDER", type=Path, help="where the logs are (beside the manifest)")
    args = parser.parse_args()
    together: list[Judged] = []
    for manifest in args.manifests:
        try:
            together += (judged := score(manifest, args.logs))
        except FinishdError as error:
            sys.exit(str(error))
        print(manifest, *map(printable, misses(judged)), *totals(judged), sep="\n")
    if len(args.manifests) > 1:
        print("Together", *totals(together), sep="\n")


if __name__ == "__main__":
    main()
