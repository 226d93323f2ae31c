"""A target for each parser: a check that raises on a broken promise, and inputs to start from."""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from finishd.errors import InputError
from finishd.model import message
from finishd.model.job_note import note_in, with_note
from finishd.model.job_words import Word, consent_in, globs_in, is_quiet, stall_in
from finishd.nvrx import results_of
from finishd.schedulers import detect_scheduler
from finishd.schedulers.jobs import absolute_globs
from finishd.triage.collectives.analysis import analyze
from finishd.triage.collectives.trace import trace_of
from finishd.triage.logs import Limits
from finishd_parsers.flight.dump import DumpError, parse_dump
from finishd_parsers.hostlist import compress_hostlist, expand_hostlist
from finishd_parsers.joblog.cycles import parse_cycle_marker
from finishd_parsers.joblog.iterations import (
    parse_checkpoint_timer,
    parse_iteration,
    parse_saved_checkpoint,
)
from finishd_parsers.lsf.bjobs import parse_bjobs, parse_bjobs_time
from finishd_parsers.slurm import sacct
from finishd_parsers.slurm.squeue import parse_squeue
from finishd_parsers.syslog import GpuReport, parse_syslog
from finishd_parsers.text import decode
from finishd_parsers.times import parse_time, to_utc
from finishd_parsers.units import gpu_count, parse_duration_s, parse_size_bytes, parse_tres
from tests.support import dumps, joblogs
from tests.support.exports import EXAMPLE
from tests.unit.parsers.test_syslog import LINES, WRITTEN_AT
from tests.unit.schedulers.reading import read
from tests.unit.schedulers.test_any_input import RECORDS
from tests.unit.triage.test_formats import PIECES

ZONE = ZoneInfo("America/Chicago")
# The one place where a split matters: a Slurm job's name that holds the end of a record.
END_IN_A_NAME = re.compile(rb" ExitCode=\S+[ \t]*\r?\n[^=]* JobState=")


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Sequence[bytes]


def check_reader(scheduler: str, data: bytes) -> None:
    """Never raises, gives messages that decode, and does not depend on where the data splits."""
    detect_scheduler(data)
    endings = read(scheduler, data, zone=ZONE, legacy=True).endings
    cuts = range(sum(data[:8]) % 97, len(data), len(data) // 3 + 1)
    if not END_IN_A_NAME.search(data):
        assert read(scheduler, data, zone=ZONE, cuts=cuts).endings == endings
    for each in map(message.finished_message, endings):
        assert message.decode(message.encode(each)) == each


def reader_target(scheduler: str) -> Target:
    records = RECORDS[scheduler]
    runs = [b"".join(records[start : start + 4]) for start in range(0, len(records), 2)]
    return Target(partial(check_reader, scheduler), [*records, *runs])


def check_values(data: bytes) -> None:
    text = decode(data)
    parse_size_bytes(text), parse_duration_s(text), gpu_count(parse_tres(text))
    if moment := parse_time(text, ZONE):
        to_utc(moment)
    names: tuple[str, ...] = ()
    with contextlib.suppress(ValueError):
        names = expand_hostlist(text)
    if 1 < len(names) < 1000 and max(map(len, names)) < 200:
        assert expand_hostlist(compress_hostlist(names)) == names


def check_answers(data: bytes) -> None:
    """What squeue and bjobs print is read, or refused with a ValueError."""
    with contextlib.suppress(ValueError):
        assert all(len(row) == 2 for row in parse_squeue(data, ("JobID", "Name"), "m"))
    with contextlib.suppress(ValueError):
        parse_bjobs(data)
    parse_bjobs_time(decode(data), ZONE, datetime(2026, 1, 1, tzinfo=ZONE))


def check_job_log(data: bytes) -> None:
    """Any log gets a verdict, and its evidence is bounded."""
    line = decode(data)
    parse_iteration(line), parse_checkpoint_timer(line), parse_saved_checkpoint(line)
    parse_cycle_marker(line)
    with contextlib.suppress(InputError):
        analysis = joblogs.analysis_of(data, limits=Limits(max_bytes=2**20))
        results_of(analysis)
        assert all(len(each.text) < 500 for each in analysis.verdict.evidence + analysis.excerpt)


def check_sacct(data: bytes) -> None:
    """Refuses the text, or gives whole rows in order, and among them every line that is a row."""
    lines = decode(data).split("\n")
    with contextlib.suppress(sacct.ExportError):
        layout, above = sacct.find_layout(lines)
        numbered = list(enumerate(lines, 1))[above:]
        found = list(sacct.read_rows(layout, numbered))
        assert [each.line for each in found] == sorted({each.line for each in found})
        rows = {each.line: each.cells for each in found if isinstance(each, sacct.Row)}
        assert all(len(cells) == len(layout.columns) for cells in rows.values())
        for number, line in numbered:
            if cells := sacct.split_row(layout, line.rstrip(layout.padding)):
                assert rows[number] == cells


def check_syslog(data: bytes) -> None:
    """Never raises, does not depend on where the data splits, and heeds no line that quotes."""

    def reports(*pieces: bytes) -> list[GpuReport]:
        found, rest = [], b""
        for number, piece in enumerate(pieces, 1):
            taken, some = parse_syslog(rest + piece, ZONE, WRITTEN_AT, final=number == len(pieces))
            found, rest = found + some, (rest + piece)[taken:]
        return found

    cut = sum(data[:8]) % (len(data) + 1)
    assert reports(data[:cut], data[cut:]) == reports(data)
    assert not reports(b"Mar  1 02:00:00 gpu01 eve: " + data.replace(b"\n", b"#012"))


def check_dump(data: bytes) -> None:
    """Refuses the bytes, or gives a finding beside the dumps of sound ranks."""
    with contextlib.suppress(DumpError):
        odd = trace_of(parse_dump(data))
        for traces in ({0: odd}, {0: _SOUND, 1: odd, 3: _SOUND}, {0: odd, 1: odd, 2: _SOUND}):
            found = analyze(traces, hung=True)
            assert bool(found.ranks) == (found.finding in ("missing", "mismatch"))
            assert len(found.summary) < 5000


def check_words(data: bytes) -> None:
    """Only its own word gives consent, a no always stands, and a note changes no word."""

    def words(comment: str) -> tuple[object, ...]:
        globs = (globs_in(comment, each) for each in ("log", "checkpoint"))
        return consent_in(comment), stall_in(comment), is_quiet(comment), *globs

    text = decode(data)
    assert not consent_in(text) or re.search("(?i)finishd:restart", text)
    assert consent_in(f"{text} finishd:no-restart") is False
    assert stall_in(f"{text} finishd:stall=off") is Word.OFF
    assert not isinstance(limit := stall_in(text), float) or 0 < limit < math.inf
    for each in absolute_globs(globs_in(text, "log"), "7", "/work"):
        assert each.startswith("/")
        assert "\0" not in each
    noted = with_note(text, "restarted it.")
    assert note_in(text) or words(noted) == words(text)
    assert words(with_note(noted, "gave up.")) == words(noted) or note_in(text)


_CALLS = [*dumps.steps(2), dumps.transfer("recv 0<-1"), dumps.call(3, state="started")]
_SOUND = trace_of(parse_dump(dumps.pickled(_CALLS)))

TARGETS = {
    "dump": Target(check_dump, [dumps.pickled(_CALLS), dumps.as_json(_CALLS)]),
    "syslog": Target(check_syslog, [line.encode() + b"\n" for line in LINES]),
    "words": Target(
        check_words,
        [
            b"finishd:restart,finishd:stall=20m finishd:quiet",
            b"finishd:log=logs/%j/*.txt;finishd:checkpoint=/ckpt/*.pt finishd:stall=auto",
            b"finishd:restart=false finishd:stall=1.5h {finishd restarted it.}",
        ],
    ),
    "joblog": Target(check_job_log, [joblogs.text(PIECES[n::3]) for n in range(3)]),
    "lsf": reader_target("lsf"),
    "slurm": reader_target("slurm"),
    "condor": reader_target("condor"),
    "sacct": Target(
        check_sacct,
        [EXAMPLE.replace("tune", '"a|b\nc"').replace("|", each).encode() for each in "|\t,;"],
    ),
    "answers": Target(
        check_answers,
        [b"7|m|a|m|\n", b'{"RECORDS": [{"JOBID": "7"}]}', b"Feb 29 16:25:03 2024 L"],
    ),
    "values": Target(
        check_values,
        [
            b"gpu[01-04,7],r[1-2]n3",
            b"2.5G",
            b"1-02:03:04",
            b"gres/gpu:a=2",
            b"2026-11-01T01:30:00Z",
        ],
    ),
}
