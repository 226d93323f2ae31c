import os
from types import SimpleNamespace

from finishd.model.ending import Scheduler
from finishd.stages.ingest.chunks import Chunk, ChunkReader
from finishd.stages.ingest.user_logs import child
from finishd.stages.ingest.user_logs.wire import Request, Setup
from finishd.store.database import Store
from tests.support.records import condor_events


def test_a_turn_ends_after_one_small_chunk_if_that_was_slow(tmp_path, monkeypatch):
    """A turn that is killed keeps nothing, so on a busy host a longer one might never finish."""
    clock = SimpleNamespace(now=1.0)
    read = ChunkReader.read

    def read_slowly(*args):
        clock.now += 1
        return read(*args)

    monkeypatch.setattr(ChunkReader, "read", read_slowly)
    monkeypatch.setattr(child, "time", SimpleNamespace(monotonic=lambda: clock.now))
    log = tmp_path / "job.log"
    log.write_bytes(b"".join(map(condor_events, range(1, 3000))))
    setup = Setup(
        state_dir=os.fsencode(tmp_path), scheduler=Scheduler.CONDOR, cluster=None, timezone="UTC"
    )
    with Store(tmp_path) as store:
        monkeypatch.setattr(child, "Store", lambda *_, **__: store)
        turn = child._Reader(setup).take_turn(Request(path=bytes(log), archives=[], memory=None))
    assert turn.unfinished
    (chunk,) = (change for change in turn.changes if isinstance(change, Chunk))
    assert 0 < chunk.consumed <= 2**17
