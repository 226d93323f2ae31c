"""Orders of arrival that a real slurmdbd shows only by chance, or only after hours."""

import time
from datetime import UTC

import msgspec
import pytest

from finishd.config.settings import Config
from finishd.model.message import finished_message
from finishd.schedulers.slurm.accounting import Row, row_ending
from finishd.schedulers.slurm.settings import SlurmConfig
from finishd.stages.ingest import sacct as sacct_source
from finishd.stages.ingest.sacct import SacctSource
from finishd.stages.ingest.twins import admit_from_output
from finishd.store import messages
from finishd.store.database import Store


def row(job_id, ago_s, **changes):
    end = int(time.time()) - ago_s
    text = f"{job_id}|{job_id}|alpha|7|alice|2001|vision|normal|batch|FAILED|1:0|0:0|{end - 9}|{end - 5}|{end}|30|1|cpu=1|gpu01|fit|/home/alice"
    return Row(*text.split("|"))._replace(**changes)


@pytest.fixture
def database(monkeypatch):
    rows = []

    def ended_between(_, start, end, uid):
        return [each for each in rows if start <= each.end_time <= end]

    monkeypatch.setattr(sacct_source, "ended_between", ended_between)
    return rows


@pytest.fixture
def poll(tmp_path):
    """Catch up with a new source, and return all that has been reported."""

    def catch_up():
        source = SacctSource(store, Config(slurm=SlurmConfig(sacct=True)))
        while source.step() == 0:
            pass
        return [message.data for _, message in messages.after(store, 0)]

    with Store(tmp_path) as store:
        yield catch_up


def test_an_ending_that_arrives_hours_late_is_found(database, poll):
    database += [row(1, ago_s=2 * 86400), row(2, ago_s=20_000)]
    assert [each.job_id for each in poll()] == ["2"]
    database.append(row(3, ago_s=19_000))
    assert [each.job_id for each in poll()] == ["2", "3"]


def test_a_row_that_is_not_filled_in_yet_waits_and_holds_the_cursor(database, poll):
    whole = row(8, ago_s=5000, JobID="7_1")
    database += [
        whole._replace(JobID="8", User="root", UID="0", JobName="allocation", WorkDir=""),
        row(9, ago_s=10),
    ]
    assert [each.job_id for each in poll()] == ["9"]
    database[0] = whole
    assert [(each.job_id, each.user) for each in poll()] == [("9", "alice"), ("7_1", "alice")]


def test_a_row_that_is_never_filled_in_is_not_blamed_on_root(database, poll, monkeypatch):
    monkeypatch.setattr(sacct_source, "_PLACEHOLDER_WAIT_S", 0)
    database.append(row(8, ago_s=10, User="root", UID="0", JobName="allocation", WorkDir=""))
    assert [(each.job_id, each.user, each.details["uid"]) for each in poll()] == [("8", None, None)]


def test_a_job_that_its_output_has_reported_is_not_reported_again(database, poll, tmp_path):
    database += [row(1, ago_s=20), row(2, ago_s=10)]
    from_output = msgspec.structs.replace(
        row_ending(database[0], {}, cluster="default", zone=UTC),
        attempt_id="from-output",
        submitted_at=None,
        details={"output_file": "slurm-1.out"},
    )
    with Store(tmp_path, create=False) as store, store.transaction():
        assert admit_from_output(store, from_output)
        messages.add(store, [finished_message(from_output)])
    assert [each.job_id for each in poll()] == ["1", "2"]
