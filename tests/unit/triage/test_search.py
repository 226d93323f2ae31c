"""The shortcuts that make floods and long runs of progress cheap lose nothing."""

import pytest

from finishd.triage.rules.literals import required_literals
from finishd.triage.rules.load import load_rules
from finishd.triage.scan import search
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
