"""Logs as they are really written, and logs meant to hurt."""

import gzip
import io
import lzma
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finishd.errors import InputError
from finishd.triage.logs import Limits, Log, Scanner, analyze
from finishd.triage.rules.load import load_rules
from finishd.triage.scan.chunks import BLOCK_BYTES
from tests.support.joblogs import (
    BUG,
    DONE,
    ECC,
    INFINIBAND,
    WATCHDOG,
    analysis_of,
    cancel,
    iterations,
    lsf_report,
    marker,
    scanner,
    text,
    torchrun_failed,
    traceback,
)

LOG = text(iterations(1, 3), traceback(ECC), WATCHDOG)


def root(log, **options):
    verdict = analysis_of(log, **options).verdict
    return verdict.cause, verdict.evidence[0].line, verdict.evidence[0].text


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: log.replace(b"\n", b"\r"),
        lambda log: log.rstrip(),
        lambda log: b"\xef\xbb\xbf" + log,
        lambda log: log.decode().encode("utf-16"),
        lambda log: log.replace(b"uncorrectable", b"\x1b[1;31muncorrectable\x1b[0m"),
        lambda log: log.replace(b"RuntimeError", b"\0" * 5000 + b"RuntimeError"),
        lambda log: log.replace(b"RuntimeError", " 50%|██| 1/2\r".encode() * 900 + b"RuntimeError"),
        lambda log: log.replace(b"main()", b"caf\xe9()"),
        lambda log: log.replace(b" ", "\xa0".encode()),
        gzip.compress,
        lzma.compress,
        lambda log: gzip.compress(log[:300]) + gzip.compress(log[300:]),
    ],
)
def test_the_same_log_in_another_form_gives_the_same_line(change):
    assert root(change(LOG)) == ("gpu_hardware", 7, ECC)


def test_bytes_that_are_not_utf_8_are_latin_1():
    assert root("KeyError: 'é ".encode() + b"\xe9'\n")[2] == "KeyError: 'é é'"


@pytest.mark.parametrize(
    "prefix",
    ["511: ", "[rank7]:", "[default7]:", "2026-01-16T07:32:39Z ", "(Actor pid=7) ", "gpu01: "],
)
def test_prefixes_and_interleaving_change_nothing(prefix):
    mixed = [
        prefix + line for pair in zip(traceback(BUG), [WATCHDOG] * 4, strict=True) for line in pair
    ]
    assert root(text(mixed))[:2] == ("user_code", 7)


@pytest.mark.parametrize("shift", [-40, -1, 0, 30])
@pytest.mark.parametrize("filler", [b"x", b"x" * 63 + b"\n"])
def test_an_error_on_the_edge_of_a_block_is_found(filler, shift):
    padding = (filler * (3 * BLOCK_BYTES // len(filler)))[: 2 * BLOCK_BYTES + shift]
    cause, line, quote = root(padding + f" {ECC} ".encode() + b"y" * 5000)
    assert (cause, line) == ("gpu_hardware", padding.count(b"\n") + 1)
    assert ECC in quote
    assert len(quote) < 500


@pytest.mark.parametrize(
    "unit", [f"{BUG} {'x' * 900}\n", "lorem ipsum "], ids=["errors", "one line"]
)
def test_memory_does_not_grow_with_the_log(unit):
    log = unit.encode() * (16 * BLOCK_BYTES // len(unit)) + text("", ECC)
    analysis_of(log[-3 * BLOCK_BYTES :])  # What is compiled once does not count.
    tracemalloc.start()
    try:
        assert analysis_of(log).verdict.cause == "gpu_hardware"
        assert tracemalloc.get_traced_memory()[1] < 14 * BLOCK_BYTES
    finally:
        tracemalloc.stop()


def test_rules_whose_words_fill_a_log_still_find_their_line():
    noise = text([f"step {n}: the error in position is {n} µm" for n in range(70_000)])
    log = Log(io.BytesIO(noise + text("Error in solve(x) : singular", "Execution halted")))
    verdict = analyze(Scanner(load_rules()), [log]).verdict
    assert (verdict.action, verdict.evidence[0].line) == ("stop", 70_001)


@pytest.mark.timeout(60)
def test_a_line_made_for_backtracking_takes_no_longer_than_another():
    bait = b"Error file dataset " * 40 + b"! fatal: unknown ERROR: could not open the "
    assert root((b"is missing " + bait + b"\n") * 1200 + text("", ECC))[0] == "gpu_hardware"


def test_a_log_over_the_limit_is_read_from_its_end():
    log = text(traceback(BUG), ["filler"] * 1000) + LOG
    assert root(log, limits=Limits(max_bytes=2000)) == ("gpu_hardware", 1011, ECC)


def test_a_gzip_bomb_gets_no_verdict():
    bomb = gzip.compress(LOG) + gzip.compress(b"\0" * 2**20) * 10_000
    analysis = analysis_of(bomb, limits=Limits(max_bytes=2**22))
    assert analysis.verdict.action == "unknown"
    assert "limit of 4,194,304 bytes" in analysis.notes[0]


def test_a_gzip_file_that_is_cut_short_is_read_as_far_as_it_goes():
    analysis = analysis_of(gzip.compress(LOG)[:-6])
    assert analysis.verdict.cause == "gpu_hardware"
    assert "cut short" in analysis.notes[0]


@pytest.mark.parametrize(
    ("log", "words"), [(b"\x1f\x8bnot gzip at all", "damaged"), (b"\x28\xb5\x2f\xfd", "zstdcat")]
)
def test_what_cannot_be_unpacked_is_refused(log, words):
    with pytest.raises(InputError, match=words):
        analysis_of(log)


PIECES = [ECC, BUG, DONE, WATCHDOG, INFINIBAND, cancel(), cancel("STEP 1.0"), cancel(why="DUE TO PREEMPTION"), marker(1), marker(2), "All done!", *iterations(1, 3), *lsf_report("Exited with exit code 1."), *torchrun_failed("a1", 1, -9)]  # fmt: skip


@given(
    st.lists(st.sampled_from([f"{piece}\n".encode() for piece in PIECES]) | st.binary(max_size=9)),
    st.sampled_from([None, True, False]),
)
def test_any_log_gets_a_verdict_whose_evidence_is_in_it(pieces, failed):
    log = b"start\n" + b"".join(pieces)
    verdict = analyze(scanner(), [Log(io.BytesIO(log))]).verdict
    assert all(1 <= each.line <= log.count(b"\n") + 1 for each in verdict.evidence)
    assert analysis_of(log, log, failed=failed).verdict.summary
