import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finishd.model.verdict import Cause
from finishd.triage.rules.draft import Draft, pattern_for, rule_id


@pytest.mark.parametrize(
    ("line", "alike", "unlike"),
    [
        (
            "[rank3]: OSError: cannot mount /a/b on gpu07",
            "OSError: cannot mount /c on n1",
            "OSError: cannot open /a/b",
        ),
        (
            "Mon Mar 2 10:00:01 CET 2026 db refused: ORA-12170",
            "Tue Apr 7 1:2:3 CEST 2027 db refused: ORA-12170",
            "db refused: ORA-121701",
        ),
        (
            "solver stopped with error 17 after 300 steps",
            "solver stopped with error 17 after 2 steps",
            "solver stopped with error 18 after 300 steps",
        ),
        (
            "login with token=[masked] was refused (twice)",
            "login with token=abc was refused (twice)",
            "login with token=abc was refused twice",
        ),
    ],
)
def test_a_pattern_fits_the_same_fault_in_another_job_and_no_other(line, alike, unlike):
    pattern, _ = pattern_for(line)
    assert [bool(re.search(pattern, each)) for each in (line, alike, unlike)] == [True, True, False]


@pytest.mark.parametrize("line", ["", "Killed", "Error 1", "12 34 /a/b", "1.5e-3 0.2 nan"])
def test_a_line_that_says_too_little_gives_no_pattern(line):
    assert pattern_for(line) is None


@given(
    st.lists(
        st.text(min_size=1, max_size=12) | st.sampled_from(["disk", "went", "away", "(a)", "'b'"])
    )
)
def test_any_line_gives_a_draft_that_parses_and_matches_it(words):
    line = " ".join(["something broke", *words])
    pattern, plain = pattern_for(line)
    draft = Draft(rule_id(plain, set()), pattern, Cause.DATA, matches=[line], remarks=[line])
    (rule,) = tomllib.loads(draft.toml())["rule"]
    assert rule["matches"] == [line]
    assert re.search(rule["pattern"], line, re.ASCII)


def test_an_id_is_never_that_of_another_rule():
    assert rule_id(["Disk", "gone"], {"site.disk_gone"}) == "site.disk_gone_2"
