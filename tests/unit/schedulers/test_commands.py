import os

import pytest

from finishd.config.schedulers import SchedulerConfig
from finishd.errors import SchedulerUnavailableError
from finishd.schedulers.commands import Commands
from tests.support import labs


def test_a_command_that_cannot_be_killed_is_not_waited_for(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "killpg", refuse)
    script = 'cd "$0"; for i in $(seq 100); do [ -e go ] || sleep 0.1; done; touch ended'
    with pytest.raises(SchedulerUnavailableError, match="no answer"):
        Commands(SchedulerConfig(command_timeout_s=0.1)).run("sh", "-c", script, str(tmp_path))
    assert not (tmp_path / "ended").exists()
    (tmp_path / "go").touch()
    labs.wait_until((tmp_path / "ended").exists)
