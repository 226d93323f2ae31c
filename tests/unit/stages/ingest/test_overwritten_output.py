"""A file that is overwritten ends an attempt only if Slurm does not know better."""

from datetime import UTC, datetime, timedelta

from finishd.model.ending import State
from finishd.model.live import LiveJob, Phase
from finishd.stages.ingest.output.child import Seen
from finishd.stages.ingest.output.file import OutputFile, Site
from finishd.stages.ingest.output.track import Track

SITE = Site("lab", UTC, quiet_s=300, record_s=0)
SUBMITTED = datetime(2026, 3, 1, tzinfo=UTC)


def running(submitted_at=SUBMITTED, restarts=0):
    return LiveJob(
        job_id="7",
        user="ada",
        phase=Phase.RUNNING,
        submitted_at=submitted_at,
        started_at=submitted_at,
        restarts=restarts,
    )


def overwritten(track):
    file = OutputFile("/runs/train.out", track)
    file.take(Seen(track=track, over=[track.end_attempt(0)]))
    return file


def test_a_job_that_opens_its_file_late_is_not_requeued_but_its_real_requeue_is_seen():
    file = overwritten(Track(job_id="7", submitted_at=SUBMITTED))
    assert file.endings([running()], SITE, whole=True) == []

    file.take(Seen(track=file.track, over=[file.track.end_attempt(0)]))
    rerun = running(SUBMITTED + timedelta(minutes=5), restarts=1)
    [ending] = file.endings([rerun], SITE, whole=True)
    assert (ending.job_id, ending.state, ending.submitted_at) == ("7", State.REQUEUED, SUBMITTED)


def test_what_a_new_job_overwrites_is_no_ending_unless_it_showed_one():
    assert overwritten(Track()).endings([running()], SITE, whole=True) == []
    cancelled = overwritten(Track(cancelled_at=SUBMITTED.timestamp() - 86400))
    assert len(cancelled.endings([running()], SITE, whole=True)) == 1
