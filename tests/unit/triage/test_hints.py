"""Last complaints in words that no rule knows."""

import io

import pytest

from finishd.triage.logs import Log, Scanner, analyze
from finishd.triage.rules.load import load_rules
from tests.support.joblogs import (
    BUG,
    WATCHDOG,
    analysis_of,
    cancel,
    iterations,
    text,
    traceback,
    verdict_of,
)
from tests.unit.triage.test_ranking import CHATTER, EXITED, cases

ABORT = "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD"
LOST = "runner: host n17 is unreachable"


@cases(
    alone=("node_failure", LOST),
    before_an_abort=("hang", "ERROR: the halo swap timed out, the run will stop", ABORT),
    in_a_vague_exception=("service", traceback("RuntimeError: the catalogue server is busy")),
    before_a_wrapper=(
        "host_oom",
        "mesher: allocation failed",
        traceback("RuntimeError: exit code 3"),
    ),
    on_the_next_line=("configuration", "[Error]: BadValue", "    The stride must be even.", ABORT),
    before_the_others_time_out=("numerical", "ERROR: block 4 is unstable", WATCHDOG),
    after_a_failed_chore=("numerical", "rm: cannot remove the file 'a'", "ERROR: 4 is unstable"),
    fatal_and_nothing_else=("user_code", "FATAL: the widgets overlap", EXITED),
    closing_word=("completed", iterations(1, 3), "Done!"),
)
def test_a_complaint_is_read_for_its_subject(cause, log):
    assert verdict_of(*log).cause == cause


@cases(
    outlived=("unknown", LOST, CHATTER[:20], EXITED),
    progress_followed=("unknown", LOST, iterations(1, 3)),
    a_warning=("unknown", f"WARNING: {LOST}", EXITED),
    a_bug_follows=("user_code", LOST, traceback(BUG)),
    a_bug_says_it=("user_code", traceback("ValueError: the server timed out")),
    an_own_exception_follows=(
        "user_code",
        "ERROR: upload timed out",
        traceback("RuntimeError: odd"),
    ),
    a_task_failed_first=("unknown", EXITED, "ERROR: the link to rank 3 was lost"),
    memory_ran_out_too=("host_oom", LOST, "mesher: allocation failed"),
    it_will_not_pass=("data", "ERROR: download failed: no such file"),
    the_reason_follows=("data", "ERROR: failed to download part 7:", "the blob was not found"),
    an_exception_lists_its_reasons=(
        "data",
        traceback("RuntimeError: could not download part 7, because:"),
        "StoreError('gs://corpus/part-7.tar was not found')",
    ),
    the_reason_came_first=("unknown", "reply: NoSuchThing", "tool: failed to download part 7"),
    only_a_path_says_it=("user_code", "FATAL: widgets overlap in /lustre/ucx/a"),
    time_ran_out=("time_limit", LOST, cancel(why="DUE TO TIME LIMIT")),
    fatal_but_about_a_peer=("unknown", "FATAL: worker 3 died"),
    closing_word_after_a_complaint=("unknown", "frobnicator: cannot align", "Done!"),
)
def test_a_hint_yields_to_anything_that_puts_it_in_doubt(cause, log):
    assert verdict_of(*log).cause == cause


@pytest.mark.parametrize(
    "line",
    [
        "Authors: Siu Hung, Dana Stuck",
        "sockets disconnected: 0, hosts lost: 0",
        "ITER   ENERGY   DIIS ERROR",
        "nccl timeout=600, ecc errors: 0",
        "Reading the mesh ... done",
        "no errors on the InfiniBand ports",
        "step 3 | loss scale: 1024.0 | grad norm: nan |",
        "The model was trained on 4 languages",
    ],
)
def test_healthy_output_hints_at_nothing(line):
    assert verdict_of(line).rule is None


def test_the_schedulers_word_outweighs_a_hint():
    assert verdict_of(LOST, failed=False).cause == "completed"
    assert verdict_of("Done!", failed=True).cause == "unknown"


def test_only_a_guess_is_still_shown_to_a_model():
    assert analysis_of(text("FATAL: the widgets overlap")).excerpt
    assert not analysis_of(text(LOST)).excerpt


def test_a_site_can_turn_a_hint_off(tmp_path):
    (tmp_path / "site.toml").write_text('[[rule]]\nid = "hints_cluster.node"\nenabled = false')
    log = Log(io.BytesIO(text(LOST)))
    assert analyze(Scanner(load_rules(tmp_path)), [log]).verdict.cause == "unknown"


def test_any_alternative_of_a_rule_can_name_the_node():
    assert verdict_of("ping RPC timeout from n17 after 120s").suspect_nodes == ("n17",)
