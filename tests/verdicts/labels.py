"""The right answer for each log of this folder, and beside it what finishd says today."""

import functools
from pathlib import Path

import msgspec

from finishd.model.verdict import Action, Cause
from finishd.triage.logs import Log, Scanner, SchedulerView, analyze
from finishd.triage.rules.load import load_rules

FOLDER = Path(__file__).parent
LABELS = FOLDER / "labels.jsonl"


class Label(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """README.md describes the fields."""

    file: str
    known_miss: list[str] = []
    action: Action
    category: Cause
    line: int | None = None
    rank: int | None = None
    decidable: bool = True
    nodes: tuple[str, ...] = ()
    origin: str
    why: str
    today: dict = {}


def read_labels():
    return msgspec.json.Decoder(Label).decode_lines(LABELS.read_bytes())


def write_labels(labels):
    lines = (msgspec.json.format(msgspec.json.encode(label), indent=0) for label in labels)
    LABELS.write_bytes(b"".join(line + b"\n" for line in lines))


def analysed_anew(label):
    """The label with the `today` and the `known_miss` of the code as it is now."""
    *earlier, last = _verdicts(label, failed=None)
    today = last | ({"earlier_cycles": earlier} if earlier else {})
    for key, failed in (("if_failed", True), ("if_completed", False)):
        told = _verdicts(label, failed)[-1]
        if changed := {k: told.get(k) for k in last | told if told.get(k) != last.get(k)}:
            today[key] = changed
    return msgspec.structs.replace(label, today=today, known_miss=_misses(label, last))


def _misses(label, verdict):
    answers = {
        "action": (label.action, verdict["action"]),
        "cause": (label.category, verdict["cause"]),
        "line": (label.line, verdict.get("lines", [None])[0]),
        "rank": (label.rank, verdict.get("rank")),
    }
    wrong = [name for name, (right, given) in answers.items() if right not in (None, given)]
    return wrong if label.decidable else []


def _verdicts(label, failed):
    with (FOLDER / label.file).open("rb") as file:
        attempt = SchedulerView(failed=failed, nodes=label.nodes)
        analysis = analyze(_scanner(), [Log(file, label.file)], attempt)
    return [_pinned(cycle.verdict) for cycle in analysis.cycles]


def _pinned(verdict):
    """The verdict, less its empty fields and the words that stand in its rule or in the log."""
    fields = msgspec.json.decode(msgspec.json.encode(verdict))
    fields["lines"] = [each["line"] for each in fields.pop("evidence")]
    del fields["advice"]
    if verdict.rule:
        del fields["summary"]
    return _without_empty(fields)


def _without_empty(fields):
    return {
        key: _without_empty(value) if isinstance(value, dict) else value
        for key, value in fields.items()
        if value not in (None, [])
    }


@functools.cache
def _scanner():
    return Scanner(load_rules(None))
