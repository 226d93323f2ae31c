"""Turns every job ending on a cluster into an event, a verdict and, if deserved, a restart."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finishd.asking.api import analyze, why
    from finishd.model.answer import Answer
    from finishd.model.verdict import Action, Cause, Verdict
    from finishd.nvrx import NVRxLogAnalyzer

__all__ = ["Action", "Answer", "Cause", "NVRxLogAnalyzer", "Verdict", "analyze", "why"]

# Every command imports this package, so each name is loaded only when it is used.
_HOMES = {
    **dict.fromkeys(("analyze", "why"), "asking.api"),
    **dict.fromkeys(("Action", "Cause", "Verdict"), "model.verdict"),
    "Answer": "model.answer",
    "NVRxLogAnalyzer": "nvrx",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
