import os
import shutil

import pytest

from samples.troubles import write_state
from tests.support.web import behind_a_proxy, serving

NO_CONFIG = {"FINISHD_CONFIG": os.devnull}


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The state folder of the sample cluster. Leave it as it is."""
    write_state(folder := tmp_path_factory.mktemp("sample"), jobs=1500)
    return folder


@pytest.fixture
def state(sample, tmp_path):
    """A copy to change."""
    return shutil.copytree(sample, tmp_path / "state")


@pytest.fixture(scope="session")
def site(sample, tmp_path_factory):
    """A server of the sample that believes a proxy."""
    env = NO_CONFIG | behind_a_proxy(tmp_path_factory.mktemp("site"))
    with serving("--state-dir", sample, env=env) as server:
        yield server


@pytest.fixture
def own_site(state, tmp_path):
    with serving("--state-dir", state, env=behind_a_proxy(tmp_path)) as server:
        yield server
