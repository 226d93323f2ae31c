import pytest

from finishd.store.database import Store
from tests.unit.stages.nodes.cluster import Cluster


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "state") as opened:
        opened.db.execute("PRAGMA synchronous = OFF")
        yield opened


@pytest.fixture
def cluster(store):
    return Cluster(store)
