"""Open the daemon's store for a command that ordinary users may try too."""

import os

from finishd.config.load import SYSTEM_CONFIG
from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.store.database import FILE_NAME, Store


def open_for_reading(config: Config, instead: str) -> Store:
    """`instead` is the command that needs no store."""
    folder = config.state_path
    if os.access(folder / FILE_NAME, os.R_OK):
        return Store(folder, create=False)
    advice = f"For your own jobs, use `{instead}`, which needs no daemon"
    closed = next((each for each in (folder, SYSTEM_CONFIG.parent) if _is_closed(each)), None)
    if closed or os.path.lexists(folder / FILE_NAME):
        raise StateError(f"{closed or folder} is only for administrators. {advice}")
    raise StateError(f"no finishd state in {folder}; name its folder with --state-dir. {advice}")


def _is_closed(folder: os.PathLike[str]) -> bool:
    return os.path.lexists(folder) and not os.access(folder, os.X_OK)
