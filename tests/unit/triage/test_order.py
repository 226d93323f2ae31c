"""One order of evidence: a line that is not the root has no say in which is."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.triage.rules.load import load_rules
from finishd.triage.rules.rule import Role
from tests.support.commands import finishd
from tests.support.joblogs import ECC, OOM, WATCHDOG, iterations, text, traceback, verdict_of

EVIDENCE = sorted(
    {
        line
        for rule in load_rules()
        if rule.role in (Role.CAUSE, Role.GENERAL, Role.SYMPTOM)
        for line in rule.matches
        if "\n" not in line
    }
)
# Lines that stand close together may be one record, as an abort and its reason are.
APART = [" " * 9] * 400


def root_of(lines):
    verdict = verdict_of(*([line, *APART] for line in lines), failed=True)
    return verdict.rule and (verdict.rule, verdict.cause, verdict.evidence[0].text)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(EVIDENCE), min_size=2, max_size=4, unique=True))
def test_dropping_a_line_that_is_not_the_root_never_changes_the_root(lines):
    root = root_of(lines)
    for dropped in lines if root else ():
        if root[2].strip("…") not in dropped:
            assert root_of([line for line in lines if line != dropped]) == root


def test_the_trace_names_each_step_and_the_lines_that_it_concerned():
    log = text(traceback(OOM), iterations(1, 5), [WATCHDOG] * 3, traceback(ECC)).decode()
    shown = finishd("analyze", "--trace", "-", stdin=log).stdout
    assert "line 4, cuda.out_of_memory: the job outlived it" in shown
    assert "line 10 and 2 more, nccl.watchdog_timeout: echo" in shown
    trace = json.loads(finishd("analyze", "--trace", "--json", "-", stdin=log).stdout)["trace"]
    steps = list(dict.fromkeys(each["step"] for each in trace))
    assert steps == ["attempt", "discard", "ending", "rank", "root"]
    assert (trace[-1]["line"], trace[-1]["rule"]) == (16, "cuda.ecc_uncorrectable")
    assert "trace" not in json.loads(finishd("analyze", "--json", "-", stdin=log).stdout)
