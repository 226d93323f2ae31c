"""`finishd rules test` warns of a pattern that one line can keep busy, and always ends."""

import json

import pytest

from tests.support.commands import finishd

NESTED = r"scratch error: (\w+ ?)+ is offline"
SLOW = [
    NESTED,
    r"scratch error: (a|aa)+ is offline",
    r"scratch error: (.*,)*x is offline",
    r"scratch error: (?:\s*\d+)*$",
    r"scratch error: (?:[^:]+:?)+ is offline",
    r"scratch error: (\w{1,20} ?){1,20} is offline",
    r"scratch error: .*.*.*.* is offline",
    r"scratch error:\s*\w*\d*\w*\d+ is offline",
    r"fs.*a.*b.*c.* is offline",
    r"scratch (?:fine|error(?=(?:/?\w+)+!))",
]
QUICK = [
    r"scratch error: [\w ]+ is offline",
    r"scratch error: (\w+ )+is offline",
    r"scratch error: (?:\w++ ?)+is offline",
    r"scratch.*error.*is offline",
    r"scratch error on (\d+\.){3}\d+",
]


def write_rules(folder, *rules):
    tables = (
        {"id": f"site.r{number}", "cause": "filesystem", **rule}
        for number, rule in enumerate(rules)
    )
    lines = (
        "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for table in tables
    )
    (folder / "site.toml").write_text("".join(lines))


def rules_test(folder, *args, status):
    return finishd("rules", "test", "--rules-dir", folder, *args, status=status)


def test_the_slow_patterns_are_named_and_no_other_nor_any_shipped_one(tmp_path):
    unless = {"pattern": "scratch gone", "unless": r"(\w+ ?)+ is back"}
    write_rules(tmp_path, unless, *({"pattern": each} for each in SLOW + QUICK))
    lines = rules_test(tmp_path, status=None).stdout.splitlines()
    warned = [line.split(": ")[1] for line in lines if ": warning: " in line]
    assert warned == [f"site.r{number}" for number in range(len(SLOW) + 1)]


def test_a_warning_gives_the_remedy_and_fails_no_rule(tmp_path):
    write_rules(tmp_path, {"pattern": NESTED, "matches": ["scratch error: ost 3 is offline"]})
    said = rules_test(tmp_path, status=0).stdout
    assert "site.toml: site.r0: warning: its pattern is slow" in said
    assert r"write [\w ]+ for (\w+ ?)+" in said


@pytest.mark.parametrize("as_sample", [True, False])
def test_a_near_miss_is_given_up(tmp_path, as_sample):
    near_miss = f"scratch error: {'a' * 70}! is offline"
    write_rules(tmp_path, {"pattern": NESTED, "ignores": [near_miss]})
    done = rules_test(tmp_path, *([] if as_sample else ["--line", near_miss]), status=1)
    assert "a pattern is too slow" in done.stdout + done.stderr
