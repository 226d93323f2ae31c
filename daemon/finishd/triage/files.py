"""Analyse log files by name, with a model's help where one is configured."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import InputError
from finishd.triage.cache import own_cache
from finishd.triage.logs import Analysis, Cycle, Limits, Log, Scanner, analyze
from finishd.triage.rules.load import load_rules

if TYPE_CHECKING:
    from finishd.triage.llm import Model

_CYCLES_FOR_THE_MODEL = 5
# Whoever asks about a few logs should not wait for what only repays itself over many.
_LOGS_BEFORE_COMPILING = 20


class Analyzer:
    """The rules and the model of one configuration."""

    def __init__(self, config: Config) -> None:
        cache = own_cache()
        self._scanner = Scanner(load_rules(config.triage.rules_path, cache), cache)
        self._logs_read = 0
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
        if self._logs_read == _LOGS_BEFORE_COMPILING:
            self._scanner.fill_cache()
        self._logs_read += 1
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
        if not (cycle.excerpt and self._config.llm.enabled):
            return cycle
        from finishd.triage.llm import Model
        from finishd.triage.llm.verdict import with_opinion

        if self._model is None:
            self._model = Model(self._config.llm)
        if not self._model.enabled:
            return cycle
        opinion = self._model.ask(cycle.excerpt, cycle.verdict.fingerprint)
        return replace(cycle, verdict=with_opinion(cycle.verdict, opinion))


def _open(name: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if name == "-":
        return contextlib.nullcontext(sys.stdin.buffer)
    try:
        return Path(name).open("rb")
    except IsADirectoryError:
        raise InputError(f"{name}: is a folder; name the logs in it, as in {name}/*.out") from None
    except OSError as error:
        raise InputError(f"{name}: cannot read it: {error.strerror}") from None
