"""The words that weigh a line are data with samples, and Python knows no rule by its id."""

import ast
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

import finishd
from finishd import nvrx
from finishd.cli.rules import rules
from finishd.triage.rules.load import LIBRARY, load_rules
from finishd.triage.rules.samples import term_problems
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.markers import Marker
from tests.support.joblogs import scanner

PACKAGE = Path(finishd.__file__).parent


def strings_in(path):
    nodes = ast.walk(ast.parse(path.read_bytes()))
    return {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}


def test_every_term_passes_its_samples():
    assert [(name, each) for name, term in TERMS.items() for each in term_problems(term)] == []


@pytest.mark.parametrize("name", [name for name in TERMS if name.startswith("marker.")])
def test_the_scanner_finds_a_marker_in_its_samples(name):
    marker = Marker[name.removeprefix("marker.").upper()]
    for sample in TERMS[name].matches:
        [line] = scanner().scan(Chunk(sample.encode()))
        assert marker in line.markers


def test_rules_test_fails_on_a_term_that_misses_its_sample(monkeypatch):
    spoilt = msgspec.structs.replace(TERMS["trait.bug"], matches=("all is well",))
    monkeypatch.setitem(TERMS, "trait.bug", spoilt)
    monkeypatch.setattr("finishd.cli.rules.load_rules", lambda _: ())
    done = CliRunner().invoke(rules, ["test"])
    assert done.exit_code == 1
    assert "vocabulary.toml: trait.bug: it does not match: all is well" in done.output


def test_a_sites_file_of_that_name_holds_rules(tmp_path):
    (tmp_path / "vocabulary.toml").write_text(
        '[[rule]]\nid = "site.cooling"\npattern = "chiller tripped"\ncause = "node_failure"\n'
    )
    assert "site.cooling" in {rule.id for rule in load_rules(tmp_path)}


def test_no_module_names_a_rule_or_a_family_of_rules():
    ids = {rule.id for rule in load_rules()}
    names = ids | {each.partition(".")[0] + "." for each in ids}
    modules = set(PACKAGE.rglob("*.py")) - {Path(nvrx.__file__)}
    assert {str(path): found for path in modules if (found := strings_in(path) & names)} == {}


def test_the_rules_that_have_a_name_in_nvrx_exist():
    assert nvrx._ISSUES.keys() <= {rule.id for rule in load_rules()}


def test_the_library_is_ascii_so_that_no_start_waits_for_a_decoder():
    assert [path.name for path in LIBRARY.iterdir() if not path.read_bytes().isascii()] == []


def test_the_light_parts_of_triage_do_not_load_the_scanner():
    program = (
        "import sys, finishd.triage.combine, finishd.triage.llm, finishd.triage.rules.load;"
        "sys.exit(bool({'hyperscan', 'finishd.triage.scan.scanner'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
