"""The variables that the service has, for a command that is to behave as it does."""

import os
from pathlib import Path

from finishd.config.load import SYSTEM_CONFIG, find_config
from finishd.schedulers.checkup import file_variables


def take_service_environment(config_path: Path | None) -> None:
    if (found := find_config(config_path)) and found.parent == SYSTEM_CONFIG.parent:
        os.environ.update(file_variables(found.with_name("environment")))
