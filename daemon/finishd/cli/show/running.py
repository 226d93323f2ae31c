"""What will become of a running job that is stuck."""

from datetime import UTC, datetime

from finishd.model.stop import Stop
from finishd.model.watch import Standing
from finishd.model.words import fate_in_words, rough_duration


def fate(it: Standing, stop: Stop | None) -> str:
    step, refusal = (stop.step, stop.reason) if stop else (None, None)
    return fate_in_words(it, step, refusal, _from_now)


def _from_now(moment: datetime) -> str:
    return f"in {rough_duration(max(0, (moment - datetime.now(UTC)).total_seconds()))}"
