"""`python -m benchmarks.score_verdicts FOLDER...` scores the rules on labelled logs, with no LLM.

Each line of a folder's `*.jsonl` files labels one log, by `file`, `action` and `category`.
"""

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


@dataclass(frozen=True)
class Score:
    judged: list[tuple[Label, Verdict]]

    @property
    def right_actions(self) -> int:
        return sum(verdict.action is label.action for label, verdict in self.judged)

    @property
    def right_causes(self) -> int:
        return sum(verdict.cause is label.category for label, verdict in self.judged)

    @property
    def should_stop(self) -> int:
        return sum(label.action is Action.STOP for label, _ in self.judged)

    @property
    def wrong_restarts(self) -> list[str]:
        return [
            label.file
            for label, verdict in self.judged
            if label.action is Action.STOP and verdict.action is Action.RESTART
        ]


def read_labels(folder: Path) -> list[Label]:
    labels = []
    for path in sorted(folder.glob("*.jsonl")):
        for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
            try:
                labels += [msgspec.json.decode(line, type=Label)] if line.strip() else []
            except msgspec.DecodeError as error:
                raise InputError(f"{path}: line {number} is not a label: {error}") from None
    if not labels:
        raise InputError(f"{folder}: no *.jsonl file there holds a label")
    return labels


def score(folder: Path) -> Score:
    analyzer = Analyzer(Config(llm=LlmConfig(enabled=False)))
    return Score(
        [
            (label, analyzer.analyze_file(str(folder / label.file)).verdict)
            for label in read_labels(folder)
        ]
    )


def report(result: Score) -> Iterator[str]:
    for label, verdict in result.judged:
        if (verdict.action, verdict.cause) != (label.action, label.category):
            yield (
                f"{label.file}: {verdict.action} {verdict.cause} by {verdict.rule or 'no rule'},"
                f" labelled {label.action} {label.category}"
            )
    for name, count, total in (
        ("Right actions", result.right_actions, len(result.judged)),
        ("Right causes", result.right_causes, len(result.judged)),
        ("Wrong restarts", len(result.wrong_restarts), result.should_stop),
    ):
        yield f"{name:15} {count} of {total} ({count / max(total, 1):.0%})"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for folder in sys.argv[1:]:
        try:
            print(folder, *map(printable, report(score(Path(folder)))), sep="\n")
        except FinishdError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
