"""The restart stage on a real store, against stand-ins for LSF's commands."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from finishd.config.load import load_config
from finishd.model.ending import State
from finishd.model.message import finished_message, verdict_message
from finishd.model.restarts import Step
from finishd.model.verdict import Cause
from finishd.stages import subscriptions
from finishd.stages.housekeeping import Housekeeping
from finishd.stages.restart import actor, cases
from finishd.stages.restart import stage as loop
from finishd.stages.restart.stage import RestartStage
from finishd.store import brakes, messages, plans, waits
from finishd.store.database import Store
from tests.support import verdicts as builders
from tests.support.commands import finishd, json_lines
from tests.support.fake_lsf import FakeLsf
from tests.support.verdicts import verdict

BEGIN = datetime.now(UTC).replace(microsecond=0)


def ending(job_id="7", attempt=0, **fields):
    at = BEGIN - timedelta(minutes=10 - attempt)
    return builders.ending(job_id, at, **{"submitted_at": BEGIN - timedelta(days=1)} | fields)


class Stand:
    def __init__(self, folder, store):
        self.store, self.lsf = store, FakeLsf(folder / "lsf")
        self.loop = RestartStage(store, self.config())

    def config(self, **restart):
        settings = {"mode": "enforce", "backoff_s": 0, "max_age_s": 86400, **restart}
        flags = {f"restart.{key}": value for key, value in settings.items()}
        lsf = {"lsf.bin_dir": str(self.lsf.folder), "lsf.commands_per_s": 1000}
        return load_config(None, flags | lsf | {"timezone": "UTC"})

    def set(self, **restart):
        """A new loop, as after a restart of the daemon."""
        self.loop = RestartStage(self.store, self.config(**restart))

    def give(self, *verdicts):
        messages.add(self.store, [verdict_message(each, BEGIN) for each in verdicts])

    def settle(self):
        deadline = time.monotonic() + 120
        while True:
            pause_s = self.loop.step()
            if self.loop.idle():
                return
            assert time.monotonic() < deadline
            time.sleep(min(pause_s, 0.02))

    def fail(self, *endings, **about):
        self.lsf.know(endings)
        self.give(*(verdict(of=each, **about) for each in endings))
        self.settle()

    def said(self, kind):
        return [each.data for each in messages.newest_first(self.store, kind)][::-1]

    def codes(self):
        return [each.code for each in self.said("decision")]

    def command(self, *args, **options):
        return finishd(*args, "--state-dir", self.store.path.parent, **options).stdout


@pytest.fixture
def stand(tmp_path, monkeypatch):
    for module in (actor, cases, loop):
        monkeypatch.setattr(module, "RETRY_S", 0.02)
    with Store(tmp_path / "state", [subscriptions.RESTART]) as store:
        yield Stand(tmp_path, store)


def test_only_the_failed_element_of_an_array_is_requeued_and_only_once(stand):
    stand.lsf.know([ending("7[1]")])
    stand.fail(ending("7[2]"))
    stand.give(verdict(of=ending("7[2]")), verdict(of=ending("7[2]", attempt_id="twin")))
    stand.settle()
    assert stand.lsf.calls("brequeue") == [["-e", "7[2]"]]
    assert (stand.lsf.stat("7[1]"), stand.lsf.stat("7[2]")) == ("EXIT", "PEND")
    assert stand.codes() == ["restartable_cause", "superseded"]


@pytest.mark.parametrize("job_id", ["0", "7", "-u", "7[1-2]", "7[1] 8", "7[1]\n", ""])
def test_an_id_that_names_other_jobs_too_never_reaches_brequeue(stand, job_id):
    stand.lsf.know([ending("7[1]"), ending("7[2]")])
    stand.give(verdict(of=ending(job_id)))
    stand.settle()
    assert (stand.codes(), stand.lsf.calls("brequeue")) == (["purged"], [])


@pytest.mark.parametrize(
    ("code", "recorded", "known"),
    [
        ("superseded", {}, {"stat": "RUN", "START_TIME": "Jan  1 00:00"}),
        ("superseded", {}, {"FINISH_TIME": "Jan  1 00:00 L"}),
        ("cancelled", {}, {"EXIT_REASON": "TERM_OWNER: job killed by owner"}),
        ("completed", {}, {"stat": "DONE"}),
        ("no_consent", {"details": {"job_description": "finishd:restart"}}, {"description": ""}),
        ("interactive", {"details": {"options": 0x4000000}}, {}),
        ("scheduler_restarts", {"details": {"requeue_exit_values": "all ~2"}}, {}),
        ("scheduler_restarts", {"details": {"options": 0x4000}, "state": State.NODE_FAIL}, {}),
        ("other_cluster", {"cluster": "beta"}, {}),
    ],
)
def test_bjobs_has_the_last_word(stand, code, recorded, known):
    stand.lsf.know([ending()], **known)
    stand.give(verdict(of=ending(**recorded)))
    stand.settle()
    assert (stand.codes(), stand.lsf.calls("brequeue")) == ([code], [])


def test_old_endings_and_bugs_cost_no_query(stand):
    stand.set(max_age_s=60)
    stand.give(verdict(of=ending("7")), verdict(Cause.USER_CODE, ending("8")))
    stand.settle()
    assert stand.codes() == ["too_old", "not_restartable"]
    assert stand.lsf.calls("bjobs") == stand.lsf.calls("lsid") == []


def test_one_cause_can_be_enforced_while_the_rest_stay_dry(stand):
    stand.set(mode="dry-run", causes={"hang": "enforce"})
    stand.fail(ending("7"))
    stand.fail(ending("8"), cause=Cause.HANG)
    assert [each.decision for each in stand.said("decision")] == ["would_restart", "restarted"]
    assert stand.lsf.calls("brequeue") == [["-e", "8"]]


def test_the_budget_counts_lsfs_own_restarts_and_survives_ours(stand):
    stand.set(max_restarts=2)
    stand.fail(ending(attempt=0, state=State.REQUEUED))
    for attempt in (1, 2):
        stand.set(max_restarts=2)
        stand.fail(ending(attempt=attempt))
    assert stand.codes() == ["scheduler_restarts", "restartable_cause", "budget_spent"]


def test_a_new_job_with_an_old_id_has_a_budget_of_its_own(stand):
    stand.set(max_restarts=1)
    stand.fail(ending())
    stand.fail(ending(attempt=5, submitted_at=BEGIN - timedelta(minutes=7)))
    assert stand.codes() == ["restartable_cause"] * 2


def test_outcomes_tell_progress_from_failure_and_recovery(stand):
    for attempt, checkpoint in enumerate([100, 200, 200]):
        stand.fail(ending(attempt=attempt), checkpoint=checkpoint)
    messages.add(stand.store, [finished_message(ending(attempt=3, state=State.COMPLETED))])
    stand.settle()
    outcomes = stand.said("outcome")
    assert [each.result for each in outcomes] == ["progressed", "failed_again", "recovered"]
    assert [each.restart_of for each in outcomes] == [
        ending(attempt=n).attempt_id for n in range(3)
    ]


def test_a_rerun_that_completes_within_the_second_of_the_failure_has_recovered(stand):
    failed = ending(attempt=0)
    stand.fail(failed)
    done = replace(failed, attempt_id="rerun", state=State.COMPLETED)
    messages.add(stand.store, [finished_message(done)])
    stand.settle()
    assert [each.result for each in stand.said("outcome")] == ["recovered"]


def test_a_restart_that_backs_off_outlives_the_daemon_and_is_checked_again(stand, monkeypatch):
    stand.set(backoff_s=300)
    for attempt in (0, 1):
        stand.fail(ending("7", attempt), ending("8", attempt))
    assert (len(stand.codes()), plans.count(stand.store, Step.WAITING)) == (2, 2)
    assert "backing off" in stand.command("explain", "7")
    stand.lsf.know([ending("8", 2)], stat="RUN")
    stand.set()
    later = time.time() + 301
    monkeypatch.setattr(time, "time", lambda: later)
    stand.settle()
    assert sorted(stand.codes()[2:]) == ["restartable_cause", "superseded"]
    assert (stand.lsf.stat("7"), stand.lsf.stat("8")) == ("PEND", "RUN")


def test_a_command_whose_answer_was_lost_is_not_repeated(stand):
    stand.lsf.lose_answers()
    stand.fail(ending())
    assert (stand.said("decision")[0].decision, len(stand.lsf.calls("brequeue"))) == (
        "restarted",
        1,
    )


def interrupted(stand):
    """Leave an intent whose command may or may not have been taken."""
    stand.lsf.fail("brequeue", "Communication time out")
    stand.lsf.know([ending()])
    stand.give(verdict(of=ending()))
    stand.loop.step()
    stand.lsf.mend("brequeue")
    assert plans.count(stand.store, Step.ACTING) == 1


def test_a_job_purged_in_the_middle_of_a_restart_is_not_claimed_as_restarted(stand):
    interrupted(stand)
    (stand.lsf.folder / "jobs").write_text("{}")
    stand.settle()
    assert stand.codes() == ["unconfirmed"]


def test_an_intent_is_not_carried_out_once_the_mode_is_no_longer_enforce(stand):
    interrupted(stand)
    stand.loop.reload(stand.config(mode="dry-run"))
    stand.settle()
    assert (stand.codes(), stand.lsf.stat("7")) == (["cause_off"], "EXIT")


def test_a_refusal_is_published_with_the_schedulers_words(stand):
    stand.lsf.fail("brequeue", "User permission denied")
    stand.fail(ending())
    (decision,) = stand.said("decision")
    assert (decision.decision, decision.code) == ("failed", "refused")
    assert "User permission denied" in decision.reason


def test_a_short_outage_only_delays_the_restart(stand):
    stand.lsf.fail("bjobs", "LSF is down. Please wait ...")
    stand.lsf.know([ending()])
    stand.give(verdict(of=ending()))
    stand.loop.step()
    assert (stand.codes(), stand.loop.idle()) == ([], False)
    stand.lsf.mend("bjobs")
    stand.settle()
    assert stand.lsf.stat("7") == "PEND"


@pytest.mark.parametrize(("command", "kind"), [("bjobs", "declined"), ("brequeue", "failed")])
def test_a_long_outage_ends_in_a_decision_that_says_so(stand, command, kind):
    stand.set(scheduler_wait_s=0.2)
    stand.lsf.fail(command, "LSF is down. Please wait ...")
    stand.fail(ending())
    (decision,) = stand.said("decision")
    assert (decision.decision, decision.code) == (kind, "scheduler_unavailable")


def test_missing_commands_are_not_waited_for(stand):
    stand.set(scheduler_wait_s=3600)
    (stand.lsf.folder / "bjobs").unlink()
    stand.fail(ending())
    assert "bjobs is not in" in stand.said("decision")[0].reason


def test_pause_declines_until_resume(stand):
    stand.command("pause", "--reason", "storage work")
    stand.fail(ending("7"))
    assert brakes.paused(stand.store).reason in stand.said("decision")[0].reason
    assert (
        json_lines(stand.command("resume", "--json"))[0]["ended_pause"]["reason"] == "storage work"
    )
    stand.fail(ending("8"))
    assert stand.codes() == ["paused", "restartable_cause"]


def test_ten_thousand_failed_tasks_cost_a_handful_of_queries_and_meet_the_arrays_cap(
    stand, monkeypatch
):
    # Else the count would depend on the speed of this host.
    monkeypatch.setattr("finishd.stages.restart.stage._SHARE_OF_A_STEP_S", 600)
    monkeypatch.setattr("finishd.schedulers.lsf.control.LISTING_LIFE_S", 600)
    stand.set(max_per_array=3)
    stand.fail(*(ending(f"7[{index}]") for index in range(1, 10_001)))
    assert stand.codes() == ["restartable_cause"] * 3 + ["array_cap"] * 9797
    assert waits.counts(stand.store) == {("array_cap", None): 200}
    assert len(stand.lsf.calls("bjobs")) <= 10
    assert brakes.open_breakers(stand.store, datetime.now(UTC)) == []


def test_old_history_is_pruned(stand):
    stand.fail(ending())
    Housekeeping(stand.store, replace(stand.config(), retention_days=1e-12)).step()
    counts = "SELECT (SELECT count(*) FROM plans), count(*) FROM past_attempts"
    assert stand.store.db.execute(counts).fetchone() == (0, 0)


def test_jobs_filters_and_explain_keep_a_users_text_inert(stand):
    name = "[bold]\x1b[2J\x9b"
    stand.fail(ending("7[1]", name=name))
    stand.fail(ending("8", user="bob"), cause=Cause.USER_CODE)
    messages.add(stand.store, [finished_message(ending("9", state=State.COMPLETED))])

    def listed(*filters):
        return [
            each["ending"]["job_id"]
            for each in json_lines(stand.command("jobs", "--json", *filters))
        ]

    assert listed() == ["9", "8", "7[1]"]
    assert listed("--failed", "-n", "1") == listed("--user", "bob", "--cause", "user_code") == ["8"]
    assert listed("--decision", "restarted", "--since", "2d") == ["7[1]"]
    assert listed("--since", "1m") == []
    for shown in (stand.command("jobs"), stand.command("explain", "7")):
        assert r"[bold]\x1b[2J\x9b" in shown
    assert (
        "no ending of job 6"
        in finishd("explain", "6", "--state-dir", stand.store.path.parent, status=1).stderr
    )
