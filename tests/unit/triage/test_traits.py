"""A site's rule can say what its line is, and a change to a shipped rule keeps its traits."""

import io

import pytest
from msgspec.structs import replace

from finishd.errors import ConfigError
from finishd.model.fact import Fact
from finishd.model.verdict import Cause
from finishd.stages.ingest.output import child
from finishd.stages.ingest.output.track import Track
from finishd.triage.combine import Reading, combine, needs_model
from finishd.triage.llm import Answer
from finishd.triage.llm.verdict import with_opinion
from finishd.triage.logs import Log, Scanner, analyze
from finishd.triage.rules.load import load_rules
from tests.support.commands import finishd
from tests.support.joblogs import BUG, INFINIBAND, analysis_of, cancel, text, traceback
from tests.support.verdicts import ending

OWN = "gizmo 3 is bad"


def rules_with(folder, keys):
    (folder / "site.toml").write_text(f"[[rule]]\n{keys}\n")
    return load_rules(folder)


def analysis_with(folder, keys, *lines):
    rules = rules_with(folder, f'id = "site.own"\npattern = "{OWN}"\n{keys}')
    return analyze(Scanner(rules), [Log(io.BytesIO(text(*lines)))])


@pytest.mark.parametrize(
    ("trait", "keys", "lines"),
    [
        ("broken_gpu", 'cause = "gpu_hardware"', [traceback(BUG), OWN]),
        ("bug", 'cause = "user_code"\nrole = "general"', [OWN, INFINIBAND]),
        ("crash", 'cause = "user_code"\nrole = "general"', [OWN, INFINIBAND]),
    ],
)
def test_a_trait_makes_a_sites_line_the_root_cause(tmp_path, trait, keys, lines):
    assert analysis_with(tmp_path, keys, *lines).verdict.rule != "site.own"
    keys += f'\ntraits = ["{trait}"]'
    assert analysis_with(tmp_path, keys, *lines).verdict.rule == "site.own"


@pytest.mark.parametrize(
    ("trait", "keys", "fault", "action"),
    [
        ("bug", "", "cp: cannot stat 'a': Stale file handle", "unknown"),
        ("bug", 'role = "general"', INFINIBAND, "stop"),
        ("crash", 'role = "general"', INFINIBAND, "stop"),
    ],
)
def test_a_sites_bug_or_crash_after_a_passing_fault_is_not_restarted(
    tmp_path, trait, keys, fault, action
):
    keys += '\ncause = "user_code"'
    assert analysis_with(tmp_path, keys, fault, OWN).verdict.action == "restart"
    keys += f'\ntraits = ["{trait}"]'
    assert analysis_with(tmp_path, keys, fault, OWN).verdict.action == action


def test_trying_a_line_shows_the_traits_of_its_rule_and_of_its_words(tmp_path):
    rules_with(tmp_path, f'id = "site.own"\npattern = "{OWN}"\ncause = "data"\ntraits = ["guess"]')
    env = {"FINISHD_TRIAGE_RULES_DIR": str(tmp_path)}
    tried = finishd("rules", "test", "--line", f"{OWN}: Segmentation fault", env=env)
    assert "Traits: crash, guess" in tried.stdout


def test_a_lone_trait_is_shown_as_the_list_that_it_should_be(tmp_path):
    with pytest.raises(ConfigError, match=r'must be a list; write traits = \["crash"\]'):
        rules_with(tmp_path, 'id = "slurm.requeued"\ntraits = "crash"')


def test_an_exception_that_is_about_peers_yields_to_their_fault(tmp_path):
    keys, lines = 'cause = "user_code"\nrole = "general"', [f"GizmoError: {OWN}", INFINIBAND]
    assert analysis_with(tmp_path, keys, *lines).verdict.cause == "user_code"
    keys += '\ntraits = ["about_peers"]'
    assert analysis_with(tmp_path, keys, *lines).verdict.cause == "network"


def test_a_sites_guess_is_shown_to_the_model(tmp_path):
    assert not analysis_with(tmp_path, 'cause = "data"', OWN).excerpt
    guess = analysis_with(tmp_path, 'cause = "data"\ntraits = ["guess"]', OWN)
    assert guess.is_guess
    assert guess.excerpt


def test_a_guess_yields_to_a_weak_fact_but_the_models_answer_does_not():
    analysis, ended = analysis_of(text("FATAL: the widgets overlap")), ending(exit_code=3)
    guess = Reading(verdict=analysis.verdict, guessed=analysis.is_guess, excerpt=analysis.excerpt)
    silent = Fact(cause=Cause.UNKNOWN, summary="S.", advice="A.", firm=False)
    weak = Fact(cause=Cause.ENVIRONMENT, summary="S.", advice="A.", firm=False)
    assert needs_model(ended, silent, guess)
    assert combine(ended, weak, guess).cause == "environment"
    answer = Answer(cause=Cause.DATA, evidence=guess.excerpt[0])
    answered = replace(guess, verdict=with_opinion(guess.verdict, answer))
    assert combine(ended, weak, answered).cause == "data"


@pytest.mark.parametrize(
    ("rule_id", "keys", "traits"),
    [
        ("hints_job.fatal", 'pattern = "oops"', ("guess",)),
        ("hints_job.fatal", "traits = []", ()),
        ("slurm.out_of_memory", 'advice = "Ask us."', ("launcher", "oom_kill")),
        ("slurm.ours", 'pattern = "oops"\ncause = "data"', ("launcher",)),
        ("site.ours", 'pattern = "oops"\ncause = "data"', ()),
    ],
)
def test_a_rule_that_gives_no_traits_inherits_them(tmp_path, rule_id, keys, traits):
    rules = rules_with(tmp_path, f'id = "{rule_id}"\n{keys}')
    assert [rule.traits for rule in rules if rule.id == rule_id] == [traits]


@pytest.mark.parametrize("traits", ['["broken"]', '["vague"]', '"bug"', "3", "[[]]"])
def test_a_wrong_trait_is_refused_with_the_choices(tmp_path, traits):
    with pytest.raises(ConfigError, match=r"site.toml: rule slurm.requeued: traits .*bug, crash"):
        rules_with(tmp_path, f'id = "slurm.requeued"\ntraits = {traits}')


@pytest.mark.parametrize(
    ("line", "state"),
    [
        ("srun: error: Node failure on gpu03", "node_fail"),
        (cancel(why="DUE TO NODE FAILURE"), "node_fail"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=41.0.", "out_of_memory"),
        ("MemoryError", "failed"),
    ],
)
def test_only_slurms_own_word_gives_an_ending_in_output_these_states(tmp_path, line, state):
    log = tmp_path / "slurm-41.out"
    log.write_bytes(text(line))
    reader = child._Reader(child.Setup(load_rules(), None))
    assert reader.look(child.Look(bytes(log), Track(), wants_state=True)).state == state
