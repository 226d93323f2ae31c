"""Running only some alternatives of an expression never changes what it finds."""

import re

import pytest

from finishd.triage.rules.expression import Expression
from finishd.triage.rules.load import load_rules
from finishd.triage.rules.vocabulary import TERMS


def found(match):
    return match and (match.span(), {key: text for key, text in match.groupdict().items() if text})


def test_every_shipped_expression_finds_in_its_samples_what_python_does():
    cases = [(each.pattern, each) for each in TERMS.values()]
    cases += [(pattern, rule) for rule in load_rules() for pattern in rule.expressions.values()]
    for pattern, owner in cases:
        ours, pythons = Expression(pattern), re.compile(pattern)
        for line in (*owner.matches, *owner.ignores):
            assert found(ours.search(line)) == found(pythons.search(line)), (pattern, line)


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?i)disk|NODE \d",
        r"node \d+|node",
        r"(x)|(\d) of \2",
        r"(?P<n>\d) of (?P=n)|zz",
        r"[|(]of|\|\(|disk",
        r"(?:the )?(?:disk|node)+ (?!4)\d",
        r"(?:hard disk){0,2}node",
        r"(?x) no de | disk",
        r"(?#a|b)node",
        r"(<)?node(?(1)>| )",
        r"zz|",
        r"node +\d+ of \d{1,3}: ?DISK",
        r"e(?: \d)+\|",
        r"node (?:\d\d|x)$",
        r"disk\ 4[|]\(",
    ],
)
def test_so_does_an_odd_one(pattern):
    for line in ("node 3 of 3: DISK", "the disk 4|(of", "<node>", "é node 12", "node ٣٣", ""):
        assert found(Expression(pattern).search(line)) == found(re.search(pattern, line))
