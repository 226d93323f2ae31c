from datetime import UTC, datetime, timedelta

import pytest

from finishd.checkup.nodes import check_syslog
from finishd.config.load import load_config
from finishd.follow.pattern import Pattern
from finishd.model.node import Grounds
from finishd.model.verdict import Cause
from finishd.stages.incidents.tracker import Tracker
from finishd.stages.ingest.kernel_logs import KernelLogSource, host_in
from finishd.store import incidents, kernel_faults, messages
from tests.unit.stages.nodes.cluster import GPU, Cluster

REMEDY = "GPU recovery action changed from 0x0 (None) to {} (So)"


class Site(Cluster):
    def __init__(self, store, folder, *, trusted):
        flags = {"nodes.syslog": [f"{folder}/*.log"], "nodes.trust_syslog": trusted}
        now = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
        super().__init__(store, load_config(None, flags), now)
        self.log = folder / "all.log"

    def xid(self, number, host="N1.example.org", rest="pid=1", ago_s=0):
        at = self.now - timedelta(seconds=ago_s)
        with self.log.open("a") as file:
            print(
                at.isoformat(), host, f"kernel: NVRM: Xid (0000:3b:00): {number}, {rest}", file=file
            )
        source = KernelLogSource(self.store, self.config)
        while not source.idle():
            source.step()
        source.close()
        self.wait(0)

    def cause(self, job):
        return self.story(job).verdict.cause


@pytest.fixture
def trusting(store, tmp_path):
    return Site(store, tmp_path, trusted=True)


@pytest.fixture
def wary(store, tmp_path):
    return Site(store, tmp_path, trusted=False)


@pytest.mark.parametrize("line_first", [True, False])
@pytest.mark.parametrize("trusted", [True, False])
def test_a_fault_revises_the_verdict_and_only_a_trusted_one_makes_a_suspect(
    store, tmp_path, line_first, trusted
):
    site = Site(store, tmp_path, trusted=trusted)
    if line_first:
        site.xid(79)
    job = site.end("n1 n2", "ann", Cause.UNKNOWN, after_s=600, ran_s=3600)
    if not line_first:
        site.xid(79, ago_s=600)
    story = site.story(job)
    assert (story.verdict.cause, story.verdict.suspect_nodes) == (GPU, ("n1",))
    assert "Xid 79" in story.verdict.summary
    assert (site.suspects(), bool(story.incident_id)) == (["n1"] * trusted, trusted)


def test_a_fault_explains_no_job_of_another_node_time_or_kind(wary):
    before = wary.end("n1", "ann", Cause.UNKNOWN)
    wary.wait(60)
    wary.xid(79)
    jobs = [
        before,
        wary.end("n2", "ann", Cause.UNKNOWN, ran_s=99),
        wary.end("n1", "ann", Cause.UNKNOWN, ran_s=99, gpus=0),
        wary.end("n1", "ann", Cause.HOST_OOM, ran_s=99),
        wary.end("n1", "ann", Cause.CANCELLED, ran_s=99),
        wary.end("n1", "ann", Cause.UNKNOWN, after_s=60, ran_s=10),
        wary.end("n1", "ann", Cause.USER_CODE, after_s=600, ran_s=9999),
    ]
    assert GPU not in map(wary.cause, jobs)


@pytest.mark.parametrize(
    ("xid", "rest", "revises", "condemns"),
    [
        (48, "", True, True),
        (94, "", True, False),
        (13, "", False, False),
        (45, "", False, False),
        (63, "", False, False),
        (149, "NETIR Fatal   XC0 i0 Link 00", True, True),
        (149, "NETIR Nonfatal XC0 i0 Link 00", False, False),
        (154, REMEDY.format("0x2"), True, True),
        (154, REMEDY.format("0x0"), False, False),
    ],
)
def test_an_xid_is_weighed_by_the_catalogue(trusting, xid, rest, revises, condemns):
    job = trusting.end("n1", "ann", Cause.USER_CODE)
    trusting.xid(xid, rest=rest)
    assert (trusting.cause(job) is GPU, bool(trusting.suspects())) == (revises, condemns)


def test_the_kernel_needs_no_failed_job_and_is_not_heard_again_after_a_close(trusting):
    trusting.xid(79)
    trusting.end("n1", "ann")
    trusting.wait(1)
    suspicion, incident = trusting.entry("n1")
    assert (suspicion.grounds, incident.failures) == (Grounds.KERNEL, 0)
    trusting.wait(120)
    incidents.close(trusting.store, incident.incident_id, trusting.now, "Mended.")
    stored = messages.last_seq(trusting.store)
    trusting.tracker = Tracker(trusting.store, trusting.config)
    trusting.end("n1", "ann")
    trusting.xid(48, ago_s=60)
    assert messages.last_seq(trusting.store) == stored
    trusting.xid(48)
    assert trusting.suspects() == ["n1"]


@pytest.mark.parametrize(("other", "suspects"), [("n2", ["n1"]), ("n2.example.org", [])])
def test_an_idle_node_is_suspected_if_its_name_is_beyond_doubt(trusting, other, suspects):
    trusting.end(other, "ann")
    trusting.xid(79)
    assert trusting.suspects() == suspects


def test_an_old_line_a_future_one_and_a_file_open_to_all_make_no_suspect(trusting):
    trusting.end("n1", "ann")
    trusting.xid(79, ago_s=86400)
    trusting.xid(79, ago_s=-86400)
    trusting.log.chmod(0o666)
    trusting.xid(79)
    assert trusting.suspects() == []
    assert [each.trusted for each in kernel_faults.of_node(trusting.store, "n1", 9)] == [
        True,
        False,
    ]
    assert "chmod o-w" in next(check_syslog(trusting.config)).remedy


def test_doctor_notices_that_a_trusted_file_has_lines_of_users(trusting):
    trusting.xid(79)
    assert next(check_syslog(trusting.config)).remedy is None
    with trusting.log.open("a") as file:
        file.write("Mar  1 02:02:03 n1 eve: hello\n")
    assert "users may forge" in next(check_syslog(trusting.config)).summary


def test_a_line_without_a_host_is_its_files_and_rotation_loses_none(wary):
    wary.log = wary.log.with_name("n7.log")
    wary.xid(79, host="localhost")
    with wary.log.open("a") as file:
        file.write(wary.log.read_text().replace(": 79,", ": 48,"))
    wary.log.rename(f"{wary.log}.1")
    wary.xid(94, host="localhost")
    assert [each.xid for each in kernel_faults.of_node(wary.store, "n7", 9)] == [79, 48, 94]


@pytest.mark.parametrize(
    ("glob", "path"),
    [
        ("/log/*/kern.log", "/log/gpu01/kern.log"),
        ("/log/kern-*.log", "/log/kern-gpu01.log"),
        ("/log/gpu*.log", "/log/gpu01.log"),
        ("/log/gpu[0-9][0-9]", "/log/gpu01"),
    ],
)
def test_the_wildcard_stands_for_the_host(glob, path):
    assert host_in(path, Pattern(glob)) == "gpu01"
