"""What only a large store shows."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.store import attempts, incidents
from finishd.store.database import Store
from finishd.store.query import Query
from finishd.web import visible
from finishd.web.identity import Viewer
from samples.troubles import write_state


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    write_state(folder := tmp_path_factory.mktemp("state"), jobs=600)
    with Store(folder) as opened:
        yield opened


def seen_by(user, store):
    return visible.Visible(store, Viewer("someone", user), Config())


@pytest.mark.parametrize("user", [None, "alice", "hana"])
def test_a_search_that_is_cut_short_again_and_again_misses_and_repeats_nothing(
    store, monkeypatch, user
):
    query = Query(nodes=("gpu020", "gpu021", "gpu022", "gpu030", "gpu031"))
    whole = seen_by(user, store).attempts(query, 200)
    monkeypatch.setattr(attempts, "_RARE", 1)
    monkeypatch.setattr(attempts, "_STRETCH", 30)
    monkeypatch.setattr(visible, "_SEARCH_S", -1)
    pages = [seen_by(user, store).attempts(query, 2)]
    while cursor := pages[-1].next:
        assert seen_by(user, store).stories(cursor.partition(":")[2])
        pages.append(seen_by(user, store).attempts(query, 2, cursor))
    assert any(page.searched_to and not page.items for page in pages)
    assert [story for page in pages for story in page.items] == whole.items != []


def test_an_old_outage_comes_before_newer_bad_nodes_and_finds_victims_that_it_does_not_list(store):
    [outage] = incidents.still_open(store, "outage")
    crowd = tuple(f"user{number}" for number in range(1000))
    incidents.save(store, replace(outage, opened_at=datetime(2001, 1, 1, tzinfo=UTC), users=crowd))
    store.db.execute("DELETE FROM waits")
    assert seen_by(None, store).incidents(1, only_open=True)[0].incident_id == outage.incident_id
    assert seen_by("alice", store).incident(outage.incident_id)
    assert seen_by("hana", store).incident(outage.incident_id) is None
