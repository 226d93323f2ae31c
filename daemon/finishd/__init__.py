"""Turns every job ending on a cluster into an event, a verdict and, if deserved, a restart."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finishd.nvrx import NVRxLogAnalyzer

__all__ = ["NVRxLogAnalyzer"]


def __getattr__(name: str) -> Any:
    if name == "NVRxLogAnalyzer":
        from finishd.nvrx import NVRxLogAnalyzer

        return NVRxLogAnalyzer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
