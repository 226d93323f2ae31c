"""Whether finishd itself is well. Unlike `finishd status` it opens no log, which may hang."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from finishd.config.settings import Config
from finishd.model.words import duration
from finishd.service.monitoring import pulse
from finishd.service.monitoring.status import daemon_state
from finishd.store import brakes, census, positions, watched
from finishd.store.database import Queue, Store
from finishd.web.records import Health

_FAR_BEHIND_BYTES = 2**20


def health_of(store: Store, config: Config) -> Health:
    folder = store.path.parent
    last, seen_at = pulse.read(folder) or (None, None)
    daemon = daemon_state(census.locked_since(folder), seen_at)
    live = last if daemon == "running" else None
    lags = list(_lags(store, live)) if live else []
    pause = brakes.paused(store)
    return Health(
        daemon=daemon,
        restart_mode=last.restart_mode if last else config.restart.mode,
        paused=pause is not None,
        behind=bool(lags),
        watching=config.watch.enabled or bool(watched.tally(store).jobs),
        last_seen_at=datetime.fromtimestamp(int(seen_at), UTC) if seen_at else None,
        pause=pause,
        open_breakers=brakes.open_breakers(store, datetime.now(UTC)),
        problems=[*live.problems(), *lags] if live else [],
        warnings=live.warnings() if live else [],
    )


def _lags(store: Store, live: pulse.Pulse) -> Iterator[str]:
    now = time.time()
    for queue in Queue:
        count, since = census.waiting(store, queue)
        if since and now - since > live.stall_s:
            oldest = duration(int(now - since))
            yield f"{queue} is behind: {count:,} to do, the oldest for {oldest}"
    for source in live.sources:
        if (unread := source.unread_bytes or 0) > _FAR_BEHIND_BYTES:
            yield f"{unread / 2**20:,.0f} MiB of {source.source} are not read yet"
        cursor = positions.sacct_cursor(store) if source.kind == "sacct" else None
        if cursor and now - cursor.asked_until > 3 * live.stall_s:
            yield f"sacct is behind by {duration(int(now - cursor.asked_until))}"
