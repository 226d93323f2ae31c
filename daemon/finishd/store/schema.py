"""The schema, as the migrations that build it. `PRAGMA user_version` counts those applied.

A released migration never changes. All SQL must run on SQLite 3.26: no RETURNING, no STRICT,
no JSON functions.
"""

import sqlite3
from importlib import resources

OLD_MESSAGES = "messages_of_format_1"
TO_NOTE = "messages_to_note"


def migrations() -> list[str]:
    """The scripts in order; the version of a current store is their number."""
    files = (resources.files(__package__) / "migrations").iterdir()
    return [file.read_text(encoding="utf-8") for file in sorted(files, key=lambda f: f.name)]


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def has_old_messages(db: sqlite3.Connection) -> bool:
    """Whether an upgrade has been begun, and has yet to go through some messages."""
    return has_table(db, OLD_MESSAGES) or has_table(db, TO_NOTE)


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())
