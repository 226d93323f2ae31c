"""The store for a process that must not change it, and may lack the right to."""

import sqlite3
from functools import cached_property
from pathlib import Path

from finishd.errors import StateError
from finishd.store.database import Store


class ReadOnlyStore(Store):
    """For one thread and a short while. Raises StateError if the store awaits an upgrade."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, create=False, may_upgrade=False)
        if not self.is_current:
            self.close()
            raise StateError(
                f"the store in {folder} is of an older format; start the daemon of this release, "
                "and wait for it to upgrade the store"
            )

    @cached_property
    def db(self) -> sqlite3.Connection:
        # With no write-ahead log nobody has the store open, and SQLite would have to make one.
        # A daemon that starts meanwhile writes to its log at first, and not to this file.
        in_use = self.path.with_name(f"{self.path.name}-wal").exists()
        address = f"{self.path.absolute().as_uri()}?mode=ro&immutable={int(not in_use)}"
        db = sqlite3.connect(address, uri=True, timeout=5, isolation_level=None)
        self._connections.append(db)
        return db
