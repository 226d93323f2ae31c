"""Has moved to `finishd.schedulers`."""

from finishd.schedulers import detect_scheduler

__all__ = ["detect_scheduler"]
