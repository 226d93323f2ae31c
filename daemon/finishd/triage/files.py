"""Analyse log files by name, with a model's help where one is configured."""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec.structs import replace

from finishd.config.load import did_you_mean, load_config
from finishd.config.settings import Config
from finishd.errors import ConfigError, InputError
from finishd.triage.analysis import Analysis, Cycle, Limits, Log, Scanner, analyze
from finishd.triage.nvrx import Results, results_of
from finishd.triage.rules.load import load_rules

if TYPE_CHECKING:
    from finishd.triage.llm import Model

LLM_OPTIONS = ("model", "base_url", "temperature", "top_p", "max_tokens")
_OTHER_OPTIONS = ("log_path", "exclude_nvrx_logs", "is_per_cycle", "emit_stdout")
_CYCLES_FOR_THE_MODEL = 5


class Analyzer:
    """The rules and the model of one configuration."""

    def __init__(self, config: Config) -> None:
        self._scanner = Scanner(load_rules(config.triage.rules_path))
        self._config = config
        self._model: Model | None = None

    def analyze_file(
        self,
        name: str,
        *,
        limits: Limits | None = None,
        one_cycle: bool = False,
        exclude_nvrx: bool = True,
        on_read: Callable[[int], None] | None = None,
    ) -> Analysis:
        """`name` is a path, or `-` for standard input."""
        with _open(name) as file:
            analysis = analyze(
                self._scanner,
                [Log(file, name)],
                limits=limits,
                one_cycle=one_cycle,
                exclude_nvrx=exclude_nvrx,
                on_read=on_read,
            )
        earlier, latest = (
            analysis.cycles[:-_CYCLES_FOR_THE_MODEL],
            analysis.cycles[-_CYCLES_FOR_THE_MODEL:],
        )
        return replace(analysis, cycles=(*earlier, *map(self._with_model, latest)))

    def _with_model(self, cycle: Cycle) -> Cycle:
        if not cycle.excerpt:
            return cycle
        from finishd.triage.llm import Model
        from finishd.triage.llm.verdict import with_judgement

        if self._model is None:
            self._model = Model(self._config.llm)
        if not self._model.enabled:
            return cycle
        judgement = self._model.judge(cycle.excerpt, cycle.verdict.fingerprint)
        return replace(cycle, verdict=with_judgement(cycle.verdict, judgement))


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


def _open(name: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if name == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    try:
        return Path(name).open("rb")
    except IsADirectoryError:
        raise InputError(f"{name}: is a folder; name the logs in it, as in {name}/*.out") from None
    except OSError as error:
        raise InputError(f"{name}: cannot read it: {error.strerror}") from None
