"""One number for a tuning loop: a metric, its reward, and CloudAI's TOML files that choose them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from finishd.config.load import did_you_mean
from finishd.errors import InputError
from finishd.files.toml import parse_toml
from finishd.reports.blocks import read_blocks
from finishd.reports.megatron.summary import Summary

METRICS = ("iteration-time", "tflops-per-gpu", "step-time", "default")
REWARDS: dict[str, Callable[[float], float]] = {
    "inverse": lambda value: 1 / value,
    "negative": lambda value: -value,
    "identity": lambda value: value,
}
_KEYS = ("agent_metrics", "agent_reward_function")


class Goal(msgspec.Struct, frozen=True, kw_only=True):
    """The reward is that of the first metric."""

    agent_metrics: tuple[str, ...] = ("default",)
    agent_reward_function: str = "inverse"


def metric_value(summary: Summary, metric: str) -> float:
    """The mean. A run that lacks it is an error, because a search would take any number as real."""
    if metric == "tflops-per-gpu":
        if summary.tflops_per_gpu is None:
            raise InputError(f"{summary.run} logs no TFLOP/s; run Megatron with --log-throughput")
        return summary.tflops_per_gpu.avg
    if summary.iteration_time_ms is None:
        raise InputError(f"{summary.run} has no iteration timing lines")
    return summary.iteration_time_ms.avg / (1000 if metric == "step-time" else 1)


def reward(summary: Summary, goal: Goal) -> float:
    first, *_ = (metric_value(summary, metric) for metric in goal.agent_metrics)
    try:
        return REWARDS[goal.agent_reward_function](first)
    except ZeroDivisionError:
        raise InputError(
            f"{goal.agent_metrics[0]} is 0 in {summary.run}, which has no inverse; "
            "choose another reward"
        ) from None


def read_goal(test: Path | None, scenario: Path | None, test_id: str | None) -> Goal:
    """The scenario wins where it sets a key, even to the default; elsewhere the test does."""
    test_table = _read_toml(test) if test else {}
    chosen = _settings(test_table, test) if test else {}
    if scenario:
        table = _read_toml(scenario)
        entry = _entry(table, scenario, test_id, test_table.get("name"))
        chosen |= _settings(table, scenario) | _settings(entry, scenario)
    return Goal(**chosen)


def _read_toml(path: Path) -> dict[str, Any]:
    table = parse_toml(b"".join(read_blocks(path)), path, InputError)
    if not table:
        raise InputError(f"{path} is empty; give a CloudAI test or scenario")
    return table


def _entry(table: dict[str, Any], path: Path, test_id: str | None, name: object) -> dict[str, Any]:
    """The `[[Tests]]` entry that the run belongs to."""
    entries = table.get("Tests", [])
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InputError(f"{path}: Tests must be a list of tables, each headed [[Tests]]")
    if not entries and test_id is None:
        return {}
    if test_id is not None:
        found = [each for each in entries if str(each.get("id")) == test_id]
    else:
        found = [each for each in entries if name is None or each.get("test_name", name) == name]
    if len(found) != 1:
        ids = ", ".join(str(each.get("id")) for each in entries) or "none"
        raise InputError(f"{path}: say which test this is with --test-id (its ids: {ids})")
    entry: dict[str, Any] = found[0]
    return entry


def _settings(table: dict[str, Any], path: Path) -> dict[str, Any]:
    for key, value in table.items():
        meant = key.strip().lower().replace("-", "_").rstrip("s")
        if key not in _KEYS and meant in ("agent_metric", "agent_reward_function", "agent_reward"):
            raise InputError(f"{path}: unknown key {key}{did_you_mean(meant, _KEYS)}")
        if isinstance(value, dict) and (misplaced := set(value) & set(_KEYS)):
            raise InputError(f"{path}: {min(misplaced)} has no effect in [{key}]; move it above")
    settings = {key: table[key] for key in _KEYS if key in table}
    if (metrics := settings.get("agent_metrics")) is not None:
        metrics = tuple(metrics) if isinstance(metrics, list) else (metrics,)
        for metric in metrics or [metrics]:
            _check(metric, METRICS, "agent_metrics", path)
        settings["agent_metrics"] = metrics
    if "agent_reward_function" in settings:
        _check(settings["agent_reward_function"], tuple(REWARDS), "agent_reward_function", path)
    return settings


def _check(value: object, choices: tuple[str, ...], key: str, path: Path) -> None:
    if value not in choices:
        raise InputError(f"{path}: {key} has {value!r}; choose from {', '.join(choices)}")
