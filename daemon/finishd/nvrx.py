"""An analysis in the words and fields of NVRx's log analyzer."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from finishd.config.load import did_you_mean, load_config
from finishd.config.settings import Config
from finishd.errors import ConfigError
from finishd.model.verdict import Action, Cause, Verdict
from finishd.triage.files import Analyzer
from finishd.triage.logs import Analysis, Cycle

LLM_OPTIONS = ("model", "base_url", "temperature", "top_p", "max_tokens")
_OTHER_OPTIONS = ("log_path", "exclude_nvrx_logs", "is_per_cycle", "emit_stdout")

_DECISIONS = {Action.STOP: "STOP - DONT RESTART IMMEDIATE", Action.RESTART: "RESTART IMMEDIATE"}
_ISSUES = {
    "slurm.preempted": "SLURM CANCELLED DUE TO PREEMPTION",
    "slurm.requeued": "SLURM STEP CANCELLED JOB REQUEUE",
    "slurm.time_limit": "SLURM CANCELLED TIME LIMIT",
    "slurm.job_cancelled": "SLURM JOB CANCELLED",
    "slurm.step_cancelled": "SLURM STEP CANCELLED",
}


class CycleResult(msgspec.Struct, frozen=True, kw_only=True):
    """NVRx's fields, then the cycle's number and our own verdict."""

    raw_text: str
    auto_resume: str
    auto_resume_explanation: str
    attribution_text: str
    checkpoint_saved_flag: int
    action: str
    primary_issues: list[str]
    secondary_issues: list[str]
    cycle: int
    verdict: Verdict


class Recommendation(msgspec.Struct, frozen=True, kw_only=True):
    action: str
    source: str = "log_analyzer"


class Results(msgspec.Struct, frozen=True, kw_only=True):
    """Iterates as its cycles. The recommendation follows the last."""

    items: list[CycleResult]
    recommendation: Recommendation

    def __iter__(self) -> Iterator[CycleResult]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> CycleResult:
        return self.items[index]


def results_of(analysis: Analysis) -> Results:
    items = [_result(cycle) for cycle in analysis.cycles]
    action = "TIMEOUT" if analysis.timed_out else items[-1].action
    return Results(items=items, recommendation=Recommendation(action=action))


def _result(cycle: Cycle) -> CycleResult:
    verdict = cycle.verdict
    primary: list[str] = []
    secondary: list[str] = []
    if decision := _DECISIONS.get(verdict.action):
        action = verdict.action.name
        primary = [_primary_issue(cycle)]
        secondary = [_ISSUES.get(rule, rule) for rule in cycle.consequences]
        attribution = (
            f"Primary issues: [{', '.join(primary)}], Secondary issues: [{', '.join(secondary)}]"
        )
        detail = verdict.evidence[0].text if verdict.evidence else ""
        explanation = f"{verdict.summary} {verdict.advice}"
        lines = [decision, explanation, f"Attribution: {attribution}", detail]
    else:
        constant = "LLM FAILURE" if cycle.failed else "ERRORS NOT FOUND"
        action = "UNKNOWN" if cycle.failed or cycle.empty else "CONTINUE"
        attribution, lines = "", ["NO LOGS" if cycle.empty else constant] * 4
    lines = [" ".join(line.split()) for line in [*lines, str(cycle.checkpoint_saved)]]
    return CycleResult(
        raw_text="\n".join(lines),
        auto_resume=lines[0],
        auto_resume_explanation=lines[1],
        attribution_text=attribution,
        checkpoint_saved_flag=int(cycle.checkpoint_saved),
        action=action,
        primary_issues=primary,
        secondary_issues=secondary,
        cycle=cycle.number,
        verdict=verdict,
    )


def _primary_issue(cycle: Cycle) -> str:
    verdict = cycle.verdict
    if verdict.cause is Cause.COMPLETED:
        return "TRAINING DONE"
    issue = _ISSUES.get(verdict.rule or "", verdict.cause.value)
    if verdict.cause is Cause.TIME_LIMIT and cycle.reason:
        return f"{issue}, Reason: {' '.join(cycle.reason.split())}"
    return issue


class NVRxLogAnalyzer:
    """Stands in for the class of that name in nvidia-resiliency-ext.

    `args` has the names of the command's options: log_path, model, base_url, temperature, top_p,
    max_tokens, exclude_nvrx_logs, is_per_cycle and emit_stdout.
    """

    def __init__(self, args: Mapping[str, Any] | None = None) -> None:
        self._args = _options(args)
        self._analyzer: tuple[Config, Analyzer] | None = None

    def run_sync(self, args: Mapping[str, Any] | None = None) -> tuple[Results, str]:
        """The results, and the state `STOP` or `CONTINUE`. `args` holds for this run only."""
        options = self._args | _options(args)
        if "log_path" not in options:
            raise ConfigError("log_path is missing: give it to NVRxLogAnalyzer or to run_sync")
        config = load_config(None, {f"llm.{name}": options.get(name) for name in LLM_OPTIONS})
        if self._analyzer is None or self._analyzer[0] != config:
            self._analyzer = (config, Analyzer(config))
        analysis = self._analyzer[1].analyze_file(
            os.fsdecode(options["log_path"]),
            one_cycle=bool(options.get("is_per_cycle", False)),
            exclude_nvrx=bool(options.get("exclude_nvrx_logs", True)),
        )
        results = results_of(analysis)
        return results, "STOP" if results.recommendation.action == "STOP" else "CONTINUE"


def _options(args: Mapping[str, Any] | None) -> dict[str, Any]:
    """NVRx's callers pass keys for its other modules too, so only a near miss is an error."""
    given = dict(args if isinstance(args, Mapping) else vars(args) if args else {})
    known = (*LLM_OPTIONS, *_OTHER_OPTIONS)
    for name in given.keys() - set(known):
        if (spelling := str(name).lower().replace("-", "_")) in known:
            raise ConfigError(f"unknown option {name}{did_you_mean(spelling, known)}")
    return {name: given[name] for name in known if given.get(name) is not None}
