from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from finishd_parsers.records import MAX_RECORD_BYTES
from finishd_parsers.syslog import parse_syslog

ZONE = ZoneInfo("Europe/Berlin")
WRITTEN_AT = datetime(2026, 3, 1, 2, tzinfo=UTC)
AT = datetime(2026, 3, 1, 1, 2, 3, tzinfo=UTC)
XID = "NVRM: Xid (PCI:0000:3B:00): 79, pid=812, name=python, GPU has fallen off the bus."
HEAD = "Mar  1 02:02:03 gpu01 kernel: "
LINES = [
    f"{HEAD}{XID}",
    f"Mar 01 02:02:03.123456 gpu01 kernel: [ 1234.567890] [ T812] {XID}",
    f"Mar 1 2026 02:02:03 gpu01 kernel: {XID}\r",
    f"{chr(0) * 9000}{HEAD}{XID}",
    f"<4>{HEAD}{XID.replace('PCI:', '')}",
    f"2026-03-01T02:02:03.123456+01:00 gpu01 kernel: [1234567.8] {XID}",
    f"2026-03-01T01:02:03+0000 gpu01 kernel: {XID}",
    f"\ufeff2026-03-01 02:02:03 gpu01 kernel: {XID}",
    f"<3>1 2026-03-01T01:02:03.1Z gpu01 kernel - - - \ufeff{XID}",
    f"<3>1 2026-03-01T01:02:03Z gpu01 kernel - - -  [12.3] {XID}",
]


def reports(*lines, written_at=WRITTEN_AT):
    return parse_syslog("\n".join(lines).encode(), ZONE, written_at, final=True)[1]


@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_each_form_of_syslog_gives_the_same_report(line):
    (found,) = reports("Mar  1 02:02:02 gpu01 kernel: NVRM: loading", line, "noise")
    assert (found.at, found.host, found.gpu, found.xid) == (AT, "gpu01", "0000:3b:00", 79)


@pytest.mark.parametrize(
    "message",
    [
        "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
        "NVRM: GPU at 0000:3b:00.0 has fallen off the bus.",
        "NVRM: The NVIDIA GPU 0000:3b:00.0#012NVRM: (PCI ID: 10de:26b5) installed in this system has#012NVRM: fallen off the bus and is not responding to commands.",
        "NVRM: fallen off the bus and is not responding to commands.",
    ],
)
def test_a_gpu_can_fall_off_the_bus_without_an_xid(message):
    assert [(each.xid, each.at) for each in reports(HEAD + message)] == [(None, AT)]


@pytest.mark.parametrize(
    "line",
    [
        f"Mar  1 02:02:03 gpu01 eve: {XID}",
        f"Mar  1 02:02:03 gpu01 eve: kernel: {XID}",
        f"Mar  1 02:02:03 login eve: {HEAD}{XID}",
        f"Mar  1 02:02:03 gpu01 kernel[4711]: {XID}",
        f"<13>{HEAD}{XID}",
        f"<3>1 2026-03-01T01:02:03Z gpu01 kernel 4711 - - {XID}",
        f'{HEAD}audit: type=1400 name="{XID}"',
        f"{HEAD}NVRM: Xid (0): [4711]: segfault at 79, ip 0",
        f"Feb 30 02:02:03 gpu01 kernel: {XID}",
        XID,
    ],
)
def test_a_line_that_only_looks_like_the_kernels_is_no_report(line):
    assert reports(line) == []


def test_a_process_cannot_make_a_report_fatal_by_its_name():
    nvlink = f"{HEAD}NVRM: Xid (PCI:0000:04:00): 149, pid=1, name= Fatal XC0 i0 L, NETIR {{}} XC0 i0 Link 00"
    assert [e.fatal for e in reports(nvlink.format("Nonfatal"), nvlink.format("Fatal  "))] == [
        False,
        True,
    ]


def test_the_host_may_be_missing_and_the_year_is_the_files():
    lines = [f"Dec 31 23:59:59 {host}kernel: {XID}" for host in ("", "localhost ")]
    assert [(each.host, each.at.year) for each in reports(*lines)] == [(None, 2025)] * 2


def test_a_line_waits_for_its_end_unless_it_is_endless():
    assert parse_syslog(LINES[0].encode(), ZONE, WRITTEN_AT, final=False) == (0, [])
    endless = b"x" * MAX_RECORD_BYTES
    assert parse_syslog(endless, ZONE, WRITTEN_AT, final=False) == (len(endless), [])


def test_a_nul_in_a_users_line_begins_no_line_of_the_kernel():
    assert reports(f"Mar  1 02:02:03 gpu01 eve: \0{HEAD}{XID}") == []
