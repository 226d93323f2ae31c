"""What holds for all three readers, whatever the bytes and however they arrive."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.model.message import decode, encode, finished_message
from finishd.schedulers import detect_scheduler
from finishd_parsers.records import MAX_RECORD_BYTES
from tests.support.records import LEGACY_DATE, condor_events, lsf_record, slurm_record
from tests.unit.schedulers.reading import read
from tests.unit.schedulers.test_condor import AD, TERMINATED, as_json, as_xml

PLAIN = {"lsf": lsf_record, "slurm": slurm_record, "condor": condor_events}
RECORDS = {
    "lsf": [
        lsf_record(1),
        lsf_record(2, name='a\n"b"\n', exit_code=1),
        lsf_record(3, name="\n" + lsf_record(9).decode()),
        lsf_record(4, idx=-1, index_ranges=[(1, 5, 1)], exit_info=14),
        b'"JOB_RESIZE" "10.1" 1780000000 7\n',
    ],
    "slurm": [
        slurm_record(1, state="PREEMPTED"),
        slurm_record(1, derived="0:15", submit=1_779_999_999),
        slurm_record(2, name="x\nJobId=9 UserId=bob(2) GroupId=bob(2) Name=y", workdir="/a\nb"),
        slurm_record(3, name="n" * 800),
        slurm_record(4, name="n" * 700)[:1023],
        slurm_record(5, name="n" * 1000)[:1023],
        slurm_record(6, array=(5, 1), cluster="beta"),
    ],
    "condor": [
        *(
            event + b"\n...\n"
            for data in (
                condor_events(1, exit_code=2),
                condor_events(
                    2, ad=AD | {"ExitCode": 3}, hold=(3, 0, "OnExitHold"), date=LEGACY_DATE
                ),
                condor_events(3, ad=AD, removed=True),
            )
            for event in data.split(b"\n...\n")[:-1]
        ),
        as_json(TERMINATED),
        as_xml(TERMINATED | {"Cluster": 8}),
    ],
}
every_scheduler = pytest.mark.parametrize("scheduler", PLAIN)


@st.composite
def logs(draw, scheduler):
    """Records in any order, some of them torn, with noise between."""
    whole = st.sampled_from(RECORDS[scheduler])
    torn = whole.flatmap(lambda record: st.integers(0, len(record)).map(lambda at: record[:at]))
    noise = st.binary(max_size=8) | st.sampled_from([b"\n", b"\0" * 40, b'"'])
    return b"".join(draw(st.lists(st.one_of(whole, whole.map(bytes), torn, noise), max_size=14)))


@every_scheduler
@settings(max_examples=150)
@given(st.data())
def test_any_split_with_a_restart_at_any_point_gives_the_same_endings(scheduler, data):
    log = data.draw(logs(scheduler))
    step = data.draw(st.integers(1, 900))
    cuts = range(data.draw(st.integers(0, step)), len(log), step)
    endings = read(scheduler, log).endings
    assert read(scheduler, log, cuts=cuts).endings == endings
    for message in map(finished_message, endings):
        assert decode(encode(message)) == message


@every_scheduler
def test_a_log_that_arrives_byte_by_byte_gives_the_same_endings(scheduler):
    log = b"".join(RECORDS[scheduler])
    batch = read(scheduler, log, cuts=range(len(log)), final=False)
    assert len(batch.endings) >= 4
    assert batch.endings == read(scheduler, log).endings


@every_scheduler
@pytest.mark.parametrize(
    "saved",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b" \n", b"\n"),
        lambda data: data.replace(b"\n", b"  \t\n"),
        lambda data: data.rstrip(),
        lambda data: b"\n\n" + data + b"\n \n",
    ],
    ids=["bom", "crlf", "trimmed", "padded", "no-last-newline", "blank-lines"],
)
def test_a_log_that_went_through_an_editor_reads_the_same(scheduler, saved):
    log = PLAIN[scheduler](1, exit_code=1) + PLAIN[scheduler](2)
    batch = read(scheduler, saved(log))
    assert (batch.endings, batch.malformed) == (read(scheduler, log).endings, [])
    assert detect_scheduler(saved(log)) == scheduler


@every_scheduler
@pytest.mark.parametrize(
    "noise", [b"\0" * 5000, b"\xff\xfe garbage\nmore\n"], ids=["hole", "garbage"]
)
def test_noise_between_records_is_set_aside_with_its_offset(scheduler, noise):
    first = PLAIN[scheduler](1)
    batch = read(scheduler, first + noise + PLAIN[scheduler](2))
    assert len(batch.endings) == 2
    assert [(each.offset, each.raw) for each in batch.malformed] == [(len(first), noise)]


@every_scheduler
@pytest.mark.parametrize("opening", [0, 70])
def test_an_endless_line_is_never_held_beyond_the_limit(scheduler, opening):
    log = (
        PLAIN[scheduler](1)[:opening] + b"x" * (MAX_RECORD_BYTES + 99) + b"\n" + PLAIN[scheduler](2)
    )
    batch = read(scheduler, log, cuts=range(0, len(log), 2**21), final=False)
    assert len(batch.endings) == 1


def test_a_name_does_not_change_which_scheduler_is_detected():
    assert detect_scheduler(slurm_record(1, name=lsf_record(2).decode())) == "slurm"
    assert detect_scheduler(lsf_record(1, name=condor_events(2).decode())) == "lsf"
    assert detect_scheduler(b"Traceback (most recent call last):\n") is None
