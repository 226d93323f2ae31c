"""Answer a screen's question from the store, and remember the answers that were dear."""

import sqlite3
import threading
import time
from collections.abc import MutableMapping

import cachetools
import structlog

from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.model.masking import masked
from finishd.store.reading import ReadOnlyStore
from finishd.web.identity import Viewer
from finishd.web.params import Params
from finishd.web.records import Record
from finishd.web.refusal import Refusal
from finishd.web.screens import Screen
from finishd.web.visible import Visible

log = structlog.get_logger()

_DEAR_CPU_S = 0.03
_KEPT_S = 3
_Key = tuple[str, str | None, Params]
_UNAVAILABLE = "finishd's store cannot be read just now. Try again, or tell an administrator."


class Desk:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._kept: MutableMapping[_Key, Record] = cachetools.TTLCache(64, _KEPT_S)
        self._lock = threading.Lock()
        self._trouble: str | None = None

    def answer(self, screen: Screen, viewer: Viewer, asked: Params) -> Record:
        """Many readers ask the same at once, most of all in an outage."""
        key = screen.name, viewer.user, asked
        with self._lock:
            if (kept := self._kept.get(key)) is not None:
                return kept
        began = time.thread_time()
        record = masked(self._read(screen, viewer, asked))
        if time.thread_time() - began > _DEAR_CPU_S:
            with self._lock:
                self._kept[key] = record
        return record

    def _read(self, screen: Screen, viewer: Viewer, asked: Params) -> Record:
        assert screen.answer
        try:
            # Opened each time, so that an upgrade or a restored copy is seen at once.
            with ReadOnlyStore(self._config.state_path) as store:
                record = screen.answer(Visible(store, viewer, self._config), asked)
        except (StateError, sqlite3.DatabaseError, OSError) as error:
            if str(error) != self._trouble:
                self._trouble = str(error)
                log.warning("store_unreadable", error=self._trouble)
            detail = f"The store cannot be read: {error}."
            raise Refusal(503, detail if viewer.is_admin else _UNAVAILABLE) from None
        self._trouble = None
        return record
