"""The shortcuts that make floods and long runs of progress cheap lose nothing."""

import io

import pytest

from finishd.triage.logs import Log, analyze
from finishd.triage.rules.literals import required_literals
from finishd.triage.rules.load import load_rules
from finishd.triage.scan import gate, search, steps
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.scanner import Scanner
from tests.support.joblogs import BUG, ECC, WATCHDOG, marker, text, verdict_of


def test_a_flood_gives_the_same_lines_once_it_is_searched_only_in_part(monkeypatch):
    flood = [f"[rank{n}]: {ECC}" for n in range(1500)]
    chunk = Chunk(text(flood, BUG, marker(1), flood[:3], marker(2), flood, WATCHDOG, flood))
    monkeypatch.setattr(search, "_UNUSED_TO_RECOMPILE", 1)
    scanner = Scanner(load_rules())
    first, second = ([(line.start, line.text) for line in scanner.scan(chunk)] for _ in range(2))
    assert first == second
    assert {BUG, WATCHDOG, flood[0], flood[-1]} <= {said for _, said in second}
    assert max(map(len, scanner._search.survey(chunk.data).ends.values())) < 100


def test_literals_that_a_log_is_full_of_are_avoided():
    pattern = r"fatal error: .*(?:mesh|grid)"
    assert required_literals(pattern) == ["fatal error: "]
    assert required_literals(pattern, avoid="no fatal error: 0") == ["mesh", "grid"]


@pytest.mark.parametrize("after", [[], ["Time = 7"], ["loading 99/100 [00:01<00:02]"]])
def test_the_last_step_before_the_first_error_is_reported(after):
    steps = [f"step {n}/900 loss 1.2" for n in range(1, 51)]
    assert verdict_of(steps, after, ECC, failed=True).progress.last_iteration == 50


def test_once_a_log_is_known_most_of_it_is_passed_over_and_no_sample_is_lost(monkeypatch):
    ordinary = [
        f"iteration {n} | loss scale: 1.0 | nan iterations: 0 | an error in a future release"
        for n in range(1000)
    ]
    rules = load_rules()
    plain = Scanner(rules)
    monkeypatch.setattr(plain._search._gate, "stretches", lambda _: None)
    monkeypatch.setattr(gate, "_BYTES_OF_ONE_KIND", 0)
    gated = Scanner(rules)
    for _ in range(2):
        gated.scan(Chunk(text(ordinary)))
    samples = [sample for rule in rules for sample in rule.matches]
    for start in range(0, len(samples), 20):
        parts = [part for each in samples[start : start + 20] for part in (each, ordinary[:50])]
        chunk = Chunk(text(*parts, ordinary, samples[start]).rstrip())
        assert gated._search._gate.stretches(chunk.data) is not None
        ours, theirs = ([line.start for line in each.scan(chunk)] for each in (gated, plain))
        assert ours == theirs


def test_a_line_that_differs_from_many_innocent_ones_only_in_its_digits_is_found():
    lines = [f"srun: error: n1: task 0: Exited with exit code {code}" for code in (0, 0, 0, 1)]
    assert Scanner(load_rules()).scan(Chunk(text(lines)))[-1].text == lines[-1]


def test_one_place_is_enough_for_a_step_unless_its_line_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(steps, "_BYTES_BEFORE_COMPILING", 0)
    search = Scanner(load_rules()).steps
    short, long = b"step 1 loss=2.25 lr=0.125\n", b"step 2/9 " * 200 + b"\n"
    assert len(search.ends_by_line(short + b"other\n" + short)) == 2
    assert search.ends_by_line(short + long)[1:] == [len(short) + n for n in search.ends(long)]


@pytest.mark.parametrize("bytes_before_compiling", [0, 10**9])
def test_the_mean_is_of_the_last_hundred_records_whatever_stands_between_them(
    monkeypatch, bytes_before_compiling
):
    monkeypatch.setattr(steps, "_BYTES_BEFORE_COMPILING", bytes_before_compiling)
    lines = [
        f"iteration {n}/900 | elapsed time per iteration (ms): {100 if n > 200 else 900}.0"
        if n <= 250
        else f"iteration {n}/900 | elapsed time per iteration (ms): 300.0"
        for n in range(1, 301)
    ]
    bars = ["eval 3/10 [00:01<00:02]"] * 3
    mixed = [part for n, line in enumerate(lines, 1) for part in (line, *bars * (n < 280))]
    log = text(mixed, ECC)
    verdict = analyze(Scanner(load_rules()), [Log(io.BytesIO(log))]).verdict
    assert (verdict.progress.last_iteration, verdict.progress.mean_iteration_time_ms) == (300, 200)
