"""The cache of compiled rules only ever saves time."""

import os
import shutil

import hyperscan
import pytest

from finishd.triage import cache as caches
from finishd.triage.cache import own_cache
from finishd.triage.rules.load import load_rules
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.scanner import Scanner
from tests.support.commands import finishd
from tests.support.joblogs import BUG, ECC, text

NOBODY = 65534


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(base):
    return sorted((base / "finishd" / "patterns").iterdir())


def site_rules(folder, pattern):
    folder.mkdir(exist_ok=True)
    rule = f"[[rule]]\nid = 'site.own'\npattern = '{pattern}'\ncause = 'data'"
    (folder / "site.toml").write_text(rule, "utf-8")
    return [rule for rule in load_rules(folder) if rule.id == "site.own"]


def filled(rules):
    Scanner(rules, own_cache()).fill_cache()
    return Scanner(rules, own_cache())


def found(scanner, data):
    lines = scanner.scan(Chunk(data))
    return [(line.text, line.hit and line.hit.rule.id, list(line.markers)) for line in lines]


def test_every_sample_is_found_alike_with_the_cache_and_without(base):
    rules = load_rules()
    assert load_rules(cache=own_cache()) == load_rules(cache=own_cache()) == rules
    plain, cached = Scanner(rules), filled(rules)
    for rule in rules:
        data = text("before", *rule.matches, *rule.ignores, "after")
        assert found(cached, data) == found(plain, data), rule.id
    assert cached._search.exact.candidates(b"still in use") is not None


def test_a_changed_rule_is_not_answered_from_the_cache(base, tmp_path):
    filled(site_rules(tmp_path / "rules", "old words"))
    scanner = Scanner(site_rules(tmp_path / "rules", "new words"), own_cache())
    assert found(scanner, b"old words\nnew words\n") == [("new words", "site.own", [])]


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\Amesh torn", r"torn .\Z", "mesh x{,2}torn", "mesh torn é", r"mesh torn \u00e9"),
        *(r"mesh torn \xe9", r"mesh torn \351", "mesh torn [^?]", r"mesh torn [^\x00-\x7f]"),
    ],
)
def test_a_pattern_that_only_python_reads_so_still_matches(base, tmp_path, pattern):
    scanner = filled(site_rules(tmp_path / "rules", pattern))
    assert found(scanner, "a\nmesh torn é\nb\n".encode()) == [("mesh torn é", "site.own", [])]


def test_a_byte_order_mark_before_a_later_line_hides_nothing(base, tmp_path):
    scanner = filled(site_rules(tmp_path / "rules", "^mesh torn"))
    assert found(scanner, "a\n\ufeffmesh torn\n".encode()) == [("mesh torn", "site.own", [])]


def test_the_same_part_of_a_long_line_is_read_with_the_cache_and_without(base, tmp_path):
    rules = site_rules(tmp_path / "rules", r"mesh torn \d+ times")
    data = b"word " * 500 + b"mesh torn 123456 times" + b" word" * 500 + b"\n"
    assert found(filled(rules), data) == found(Scanner(rules), data) != []


def test_a_pattern_that_matches_at_every_byte_is_left_to_its_literals(base, tmp_path):
    scanner = filled(site_rules(tmp_path / "rules", r"mesh torn \d+"))
    assert len(found(scanner, b"mesh torn " + b"7" * 500_000 + b"\n")) == 1
    assert scanner._search.exact.candidates(b"given up") is None


def test_only_a_run_over_many_logs_compiles_the_rules_and_no_verdict_changes(base, tmp_path):
    logs = [tmp_path / f"{number}.log" for number in range(24)]
    for number, log in enumerate(logs):
        log.write_bytes(text(ECC if number % 2 else BUG))
    finishd("analyze", *logs[:3])
    assert len(entries(base)) == 1

    def verdicts(**env):
        return finishd("analyze", "--json", *logs, env=env).stdout

    expected = verdicts(XDG_CACHE_HOME=os.devnull)
    assert verdicts() == expected
    assert len(entries(base)) == 3
    assert verdicts() == expected
    for entry in entries(base):
        entry.write_bytes(entry.read_bytes()[:-100])
    assert verdicts() == expected


def test_old_entries_make_way_and_no_other_file_does(base):
    cache = own_cache()
    (other := base / "finishd" / "patterns" / "notes.txt").touch()
    for number in range(100):
        cache.write(b"source %d" % number, b"content")
    assert len(entries(base)) == caches._MOST_ENTRIES + 1
    assert other.exists()


def replaced_by(make):
    def replace(entry):
        make(entry, entry.rename(entry.with_name("moved")))

    return replace


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda entry: entry.write_bytes(b""), id="empty"),
        pytest.param(lambda entry: entry.write_bytes(entry.read_bytes()[:-1] + b"!"), id="changed"),
        pytest.param(lambda entry: os.truncate(entry, 2**36), id="huge"),
        pytest.param(lambda entry: entry.chmod(0o666), id="open to all"),
        pytest.param(replaced_by(lambda entry, moved: entry.symlink_to(moved)), id="link"),
        pytest.param(replaced_by(lambda entry, _: os.mkfifo(entry)), id="pipe"),
        pytest.param(replaced_by(lambda entry, _: entry.mkdir()), id="folder"),
    ],
)
def test_a_spoilt_entry_is_only_missed(base, spoil):
    cache = own_cache()
    cache.write(b"source", b"content")
    assert cache.read(b"source") == b"content"
    spoil(*entries(base))
    assert cache.read(b"source") is None
    cache.write(b"source", b"content")


def test_an_entry_under_anothers_name_is_missed(base):
    cache = own_cache()
    cache.write(b"one", b"content")
    cache.write(b"two", b"other content")
    first, second = entries(base)
    first.replace(second)
    assert cache.read(b"one") is cache.read(b"two") is None


def test_an_entry_that_hyperscan_refuses_is_made_again(base, tmp_path, monkeypatch):
    """As one for another kind of processor is."""
    rules = site_rules(tmp_path / "rules", "mesh torn")
    with monkeypatch.context() as patch:
        patch.setattr(hyperscan, "dumpb", lambda _: b"not a database" * 10)
        assert found(filled(rules), b"mesh torn\n") == [("mesh torn", "site.own", [])]
    assert filled(rules)._search.exact.candidates(b"in use") is not None


def test_a_process_that_has_become_another_user_loads_nothing(base, monkeypatch):
    cache, other = own_cache(), os.geteuid() + 1
    cache.write(b"source", b"content")
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert cache.read(b"source") is None
    assert own_cache() is None


def test_a_folder_that_has_gone_stops_nothing(base, tmp_path):
    scanner = Scanner(site_rules(tmp_path / "rules", "mesh torn"), own_cache())
    shutil.rmtree(base)
    scanner.fill_cache()
    assert found(scanner, b"mesh torn\n") == [("mesh torn", "site.own", [])]


@pytest.mark.parametrize("folder", ["", "finishd", "finishd/patterns"])
def test_a_folder_that_others_can_write_to_is_not_used(base, folder):
    assert own_cache()
    (base / folder).chmod(0o777)
    assert own_cache() is None


def test_another_users_home_is_left_alone(tmp_path, monkeypatch):
    """As root has after `sudo -E`."""
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    if os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    else:
        os.chown(tmp_path, NOBODY, NOBODY)
    assert own_cache() is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("home", ["missing", os.devnull])
def test_no_home_is_made(tmp_path, monkeypatch, home):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / home))
    assert own_cache() is None
    assert not list(tmp_path.iterdir())
