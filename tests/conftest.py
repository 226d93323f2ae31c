import os

import pytest
from hypothesis import settings

from tests.support import labs
from tests.support.rabbit import any_broker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_slurm: uses a fixture named slurm or own_slurm")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m real_slurm` selects the tests that are worth running on each version of Slurm."""
    for item in items:
        if {"slurm", "own_slurm"}.intersection(item.fixturenames):
            item.add_marker("real_slurm")
    # The quick tests go last, so that no process ends long after the others.
    items.sort(key=lambda item: item.nodeid.startswith("tests/unit/"))


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path_factory):
    """Keep the developer's config, state and model keys out of every test."""
    for name in list(os.environ):
        if name.startswith(("FINISHD_", "NVRX_", "LLM_API_KEY", "OPENAI_", "STATE_DIRECTORY")):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("FINISHD_CONFIG", os.devnull)


@pytest.fixture(scope="session")
def slurm():
    """A Slurm with slurmdbd, shared by all tests: leave its nodes and partitions as they were."""
    with labs.slurm_cluster(db=True) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def condor():
    with labs.condor_pool() as pool:
        yield pool


@pytest.fixture(scope="session")
def rabbit():
    """A RabbitMQ shared by all tests: give each daemon its own `rabbit.new_exchange()`."""
    with any_broker() as broker:
        yield broker
