"""Has moved to `finishd.schedulers`."""

from finishd.schedulers import fact_of

__all__ = ["fact_of"]
