"""The rule library's own samples, a site's rules, and the literals that logs are searched for."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finishd.errors import ConfigError
from finishd.triage.rules.literals import required_literals
from finishd.triage.rules.load import load_rules
from finishd.triage.rules.samples import problems, winning_rule
from finishd.triage.scan.markers import Marker
from finishd.triage.scan.scanner import Scanner
from tests.support import labs
from tests.support.joblogs import ECC, cancel, scanner

OWN = '[[rule]]\nid = "site.cooling"\npattern = "chiller tripped"\ncause = "node_failure"\n'


def site(folder, toml, encoding="utf-8"):
    (folder / "site.toml").write_bytes(toml.encode(encoding))
    return Scanner(load_rules(folder))


def test_every_shipped_rule_passes_its_samples_in_the_real_scanner():
    found = [f"{rule.id}: {each}" for rule in load_rules() for each in problems(rule, scanner())]
    assert found == []


def test_every_marker_can_be_searched_for():
    assert all(required_literals(marker.pattern) for marker in Marker)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_sites_rule_takes_a_line_from_a_shipped_one(tmp_path, encoding, newline):
    own = site(tmp_path, OWN.replace("\n", newline), encoding)
    assert winning_rule(f"chiller tripped: {ECC}", own).id == "site.cooling"


def test_the_rules_in_the_manual_work(tmp_path):
    manual = (labs.ROOT / "docs" / "causes.md").read_text()
    own = site(tmp_path, re.search("```toml\n(.*?)```", manual, re.DOTALL)[1])
    (rule,) = [each for each in load_rules(tmp_path) if each.id == "site.cooling"]
    assert list(problems(rule, own)) == []


def test_each_alternative_in_a_list_keeps_its_own_flags(tmp_path):
    lists = "['chiller tripped', '(?i)pump seized']\nunless = ['drill', '(?i)test']"
    own = site(tmp_path, OWN.replace('"chiller tripped"', lists))
    assert winning_rule("chiller tripped", own).id == winning_rule("PUMP SEIZED", own).id
    for line in ("CHILLER TRIPPED", "drill: pump seized", "TEST: chiller tripped"):
        assert winning_rule(line, own) is None


def test_a_site_changes_some_keys_of_a_rule_or_turns_it_off(tmp_path):
    own = site(
        tmp_path,
        '[[rule]]\nid = "slurm.time_limit"\nadvice = "Use the long queue."\n'
        '[[rule]]\nid = "slurm.job_cancelled"\nenabled = false\n',
    )
    changed = winning_rule(cancel(why="DUE TO TIME LIMIT"), own)
    assert (changed.cause, changed.advice) == ("time_limit", "Use the long queue.")
    assert winning_rule(cancel(), own) is None


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (OWN + 'advise = "x"', "unknown key advise (did you mean advice?)"),
        (OWN.replace("node_failure", "heat"), "cause 'heat' is not allowed; choose from"),
        (OWN.replace('cause = "node_failure"', ""), "it needs a cause"),
        (OWN.replace("tripped", "(tripped"), "pattern is not a regular expression"),
        (OWN.replace("tripped", "tripped|[0-9]+"), "needs two or more plain ASCII characters"),
        (OWN.replace("[[rule]]", "[rule]"), "must start with a [[rule]] line"),
        (OWN.replace('"chiller tripped"', "[]"), "must list one or more expressions"),
        (OWN + "unless = ['drill', '']", "none empty"),
        (OWN + OWN, "is also in"),
        (OWN + "oops", "not valid TOML"),
        ('[[rule]]\nid = "slurm.timelimit"\nenabled = false', "did you mean slurm.time_limit?"),
    ],
)
def test_a_bad_rule_is_refused_with_its_place_and_remedy(tmp_path, toml, words):
    with pytest.raises(ConfigError, match=f"site.toml: .*{re.escape(words)}"):
        site(tmp_path, toml)


ATOMS = st.sampled_from(
    ["ab", "Cd", "e f", r"\.", r"\d", "[Gg]", "[hi]", r"[\]|]", ".", r"\x41", "é"]
)
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, min_size=2, max_size=4).map("".join)
        | st.lists(inner, min_size=2, max_size=3).map(lambda each: f"(?:{'|'.join(each)})")
        | st.tuples(inner, st.sampled_from(["?", "*", "+", "{2}", "{0,2}"])).map(
            lambda each: f"({each[0]}){each[1]}z"
        )
        | st.tuples(ATOMS, st.sampled_from(["?", "+", "{0,2}"])).map("".join)
    ),
    max_leaves=8,
)


@given(PATTERNS, st.data())
def test_whatever_a_pattern_matches_holds_one_of_its_literals(pattern, data):
    sample = data.draw(st.from_regex(pattern, fullmatch=True)).lower()
    assert any(literal in sample for literal in required_literals(pattern) or [""])
    others = required_literals(pattern, avoid=" ".join(required_literals(pattern)))
    assert any(literal in sample for literal in others or [""])
