"""What counts as a complaint: the words of a line, and a rule's `warnings_count`."""

import json

import pytest

from tests.support.commands import finishd
from tests.support.joblogs import verdict_of

WARNING = "WARNING: chiller tripped"


@pytest.mark.parametrize(
    "line",
    [
        "solver ran without error",
        "solver ran without any error",
        "solver ran with no error",
        "final L2 error norm 1.2e-9",
        "relative error 3.1e-12",
        "error = 1e-9",
        "error estimate below the tolerance",
        "mean squared error on the test set 0.013",
        "12 passed, zero failed",
        "failed:    0",
        "dropped 3 duplicate rows",
        "TensorRT is not available",
    ],
)
def test_a_healthy_log_is_not_called_failed(line):
    assert (
        verdict_of("step one", line).summary == "The log shows no error and no sign of finishing."
    )


@pytest.mark.parametrize(
    "line", ["the mesher gave up", "mesher: error 17 in cell 4", "the mesher failed without error"]
)
def test_a_failure_in_words_that_no_rule_knows_is_still_one(line):
    assert verdict_of("step one", line).evidence[0].text == line


@pytest.mark.parametrize(
    ("key", "samples", "action"),
    [
        ("warnings_count = true", [WARNING, "chiller tripped"], "restart"),
        ("warnings_count = true", [], "restart"),
        ("warnings_count = false", [WARNING], "unknown"),
        ("", [WARNING], "restart"),
        ("", [WARNING, "chiller tripped"], "unknown"),
    ],
)
def test_the_key_and_not_the_samples_says_whether_warnings_count(tmp_path, key, samples, action):
    (tmp_path / "site.toml").write_text(
        '[[rule]]\nid = "site.cooling"\npattern = "chiller tripped"\ncause = "node_failure"\n'
        f"matches = {json.dumps(samples)}\n{key}\n"
    )
    done = finishd("analyze", "--json", "--rules-dir", tmp_path, "-", stdin=WARNING + "\n")
    assert json.loads(done.stdout)["verdict"]["action"] == action
