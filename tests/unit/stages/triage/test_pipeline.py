"""Real reader processes and files. Slurm's commands are missing here, or are a stand-in."""

import contextlib
import os
import pwd
import signal
import threading
import time
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest

from finishd.config.load import load_config
from finishd.config.settings import Config
from finishd.errors import ConfigError, SchedulerUnavailableError
from finishd.model.job_words import globs_in
from finishd.model.live import LiveJob, Phase
from finishd.model.message import finished_message, verdict_message
from finishd.model.restarts import PastAttempt
from finishd.policy.screen import refuse_nonsense
from finishd.schedulers import make_control
from finishd.schedulers.slurm.control import SlurmControl
from finishd.stages import subscriptions
from finishd.stages.triage import locate
from finishd.stages.triage import stage as loop
from finishd.stages.triage.pipeline import Pipeline, check_triage, verdicts_of
from finishd.stages.triage.stage import TriageStage
from finishd.store import messages
from finishd.store.database import Store
from tests.support import labs
from tests.support.commands import finishd
from tests.support.endings import BUG, ECC, RIDDLE, ending
from tests.support.hangs import hanging, readers
from tests.support.llm import after_release, blames_last_line, mock_llm

ME = pwd.getpwuid(os.geteuid()).pw_name
NO_COMMANDS = {name: {"bin_dir": "/nonexistent"} for name in ("slurm", "lsf", "condor")}


def config_of(**sections):
    return msgspec.convert(NO_COMMANDS | sections, Config)


class Jobs:
    """Makes Slurm jobs whose logs have the default name, and collects their verdicts."""

    def __init__(self, folder, pipeline):
        self.folder, self.pipeline, self.verdicts = folder, pipeline, {}

    def path(self, job_id):
        return self.folder / f"slurm-{job_id}.out"

    def make(self, job_id, text=None, **fields):
        if text is not None:
            self.path(job_id).write_text(text + "\n")
            self.path(job_id).chmod(0o644)
        return ending(job_id, **{"workdir": str(self.folder), "user": ME} | fields)

    def submit(self, *endings):
        self.pipeline.submit([(each.job_id, each) for each in endings])

    def seen(self):
        self.verdicts.update(self.pipeline.take(10_000))
        return self.verdicts

    def verdict(self, job_id):
        return labs.wait_until(lambda: self.seen().get(str(job_id)), 60, f"job {job_id}")

    def judge(self, ended):
        self.verdicts.pop(ended.job_id, None)
        self.submit(ended)
        return self.verdict(ended.job_id)


@pytest.fixture(scope="module")
def pipeline():
    with contextlib.closing(Pipeline(config_of(llm={"enabled": False}), threading.Event())) as made:
        yield made


@pytest.fixture
def folder():
    with labs.open_folder() as made:
        yield made


@pytest.fixture
def jobs(pipeline, folder, monkeypatch):
    # With a new home in each test, each reload would replace the reader processes.
    monkeypatch.setenv("HOME", "/nonexistent")
    monkeypatch.delenv("XDG_STATE_HOME")
    yield Jobs(folder, pipeline)
    pipeline.reload(config_of())


@pytest.fixture
def scheduler(jobs, monkeypatch):
    """A Slurm that gives `answers` in turn, and then the last one for ever."""

    class Scripted(SlurmControl):
        answers, asked = [], []

        def available(self):
            return True

        def look_up(self, job_ids):
            self.asked.append(job_ids)
            answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
            return answer() if callable(answer) else answer

    monkeypatch.setattr(locate, "make_control", lambda _, config: Scripted(config))
    jobs.pipeline.reload(config_of())
    yield Scripted
    monkeypatch.setattr(locate, "make_control", make_control)


def live(ended, path, phase=Phase.ENDED, **fields):
    times = {"submitted_at": ended.submitted_at, "started_at": ended.started_at}
    job = LiveJob(job_id=ended.job_id, user=ME, phase=phase, stdout=str(path), **times | fields)
    return {ended.job_id: job}


def test_a_log_under_its_default_name_gives_the_verdict(jobs):
    verdict = jobs.judge(jobs.make(1, f"starting\n{ECC} token=abcdef123456", nodes=("gpu07",)))
    assert (verdict.cause, verdict.decided_by, verdict.rank) == ("gpu_hardware", "rule", 3)
    assert verdict.suspect_nodes == ("gpu07",)
    [evidence] = verdict.evidence
    assert (evidence.line, evidence.file) == (2, str(jobs.path(1)))
    assert "abcdef123456" not in evidence.text


@pytest.mark.parametrize(
    ("scheduler_name", "job_id", "details"),
    [
        ("lsf", "9[2]", {"out_file": "%J.%I.out", "err_file": "9.err"}),
        ("condor", "9.0", {"out": "9.2.out", "err": "9.err"}),
    ],
)
def test_both_files_that_a_record_names_are_read(jobs, scheduler_name, job_id, details):
    (jobs.folder / "9.2.out").write_text("Done\n")
    (jobs.folder / "9.err").write_text(BUG)
    verdict = jobs.judge(jobs.make(job_id, scheduler=scheduler_name, details=details))
    assert verdict.cause == "user_code"


@pytest.mark.parametrize(
    ("scheduler_name", "job_id", "field"),
    [("slurm", "9", "stdout"), ("lsf", "9", "out_file"), ("condor", "9.0", "out")],
)
def test_output_that_is_thrown_away_is_said_to_be(jobs, scheduler_name, job_id, field):
    verdict = jobs.judge(jobs.make(job_id, scheduler=scheduler_name, details={field: "/dev/null"}))
    assert "its output goes to /dev/null" in verdict.summary
    assert verdict.advice.startswith("Send the job's output to a file")


def test_the_scheduler_may_say_that_output_is_thrown_away(jobs, scheduler):
    ended = jobs.make(1)
    scheduler.answers[:] = [live(ended, "/dev/null")]
    assert "its output goes to /dev/null" in jobs.judge(ended).summary


def test_a_missing_log_gives_a_verdict_that_says_so(jobs):
    verdict = jobs.judge(jobs.make(1))
    assert verdict.action == "unknown"
    assert f"{jobs.path(1)} could not be read: No such file or directory" in verdict.summary


@pytest.mark.parametrize(
    ("user", "why"), [("stranger", "does not know the user stranger"), ("root", "is root's")]
)
def test_a_closed_log_without_an_owner_to_read_it_as_says_why_and_what_to_do(jobs, user, why):
    labs.need_root("only root can enter the folder")
    jobs.folder.chmod(0o700)
    verdict = jobs.judge(jobs.make(1, ECC, user=user))
    assert why in verdict.summary
    assert "finishd analyze" in verdict.advice
    jobs.folder.chmod(0o755)
    assert jobs.judge(jobs.make(1, user=user)).cause == "gpu_hardware"


@pytest.mark.parametrize("pattern", ["slurm-*.out", "slurm-1.out", "../*/slurm-*.out"])
def test_a_file_that_our_own_glob_names_is_read_below_a_closed_folder(jobs, monkeypatch, pattern):
    labs.need_root("only root can enter the folder")
    jobs.folder /= "run[1]"
    jobs.folder.mkdir(mode=0o700)
    details = {"seen_in": "output", "output_file": str(jobs.path(1)), "uid": 0}
    ended = jobs.make(1, ECC, details=details)
    assert jobs.judge(ended).cause == "unknown"
    monkeypatch.chdir(jobs.folder)
    jobs.pipeline.reload(config_of(slurm={"output": [pattern]}))
    assert jobs.judge(ended).cause == "gpu_hardware"


def test_the_config_file_does_not_pass_for_a_log(jobs):
    ended = jobs.make(1, f'# {ECC}\nslurm.bin_dir = "/nonexistent"')
    jobs.pipeline.reload(load_config(jobs.path(1)))
    assert "one of finishd's own files" in jobs.judge(ended).summary


def test_an_ending_without_an_owner_gets_the_one_that_the_scheduler_names(
    jobs, scheduler, tmp_path
):
    ended = jobs.make(1, ECC, user=None)
    scheduler.answers[:] = [live(ended, jobs.path(1))]
    verdict = jobs.judge(ended)
    assert (verdict.user, refuse_nonsense(verdict)) == (ME, None)
    with Store(tmp_path, []) as store:
        messages.add(store, [finished_message(ended), verdict_message(verdict, ended.ended_at)])
    assert (
        '"gpu_hardware"' in finishd("jobs", "--user", ME, "--json", "--state-dir", tmp_path).stdout
    )
    assert not finishd("jobs", "--user", "other", "--json", "--state-dir", tmp_path).stdout
    assert f'"{ME}"' in finishd("report", "failures", "--json", "--state-dir", tmp_path).stdout


def test_a_time_limit_reports_the_checkpoint_and_the_hang_before_it(jobs):
    text = (
        "  successfully saved checkpoint from iteration     500 to /ckpt\n"
        "[rank2]:[E ProcessGroupNCCL.cpp:563] [Rank 2] Watchdog caught collective operation timeout: "
        "WorkNCCL(SeqNum=9, OpType=ALLREDUCE) ran for 600010 milliseconds before timing out.\n"
        "slurmstepd: error: *** JOB 1 ON gpu01 CANCELLED AT 2099-01-01T00:00:00 DUE TO TIME LIMIT ***"
    )
    verdict = jobs.judge(jobs.make(1, text, state="timeout"))
    assert (verdict.cause, verdict.resumable) == ("hang", True)
    assert verdict.progress.last_checkpoint == 500
    assert "Watchdog" in verdict.evidence[0].text


def test_a_completed_job_with_a_failed_step_gets_a_real_look(jobs):
    ended = jobs.make(1, BUG, state="completed", details={"step_failed": True})
    assert jobs.judge(ended).cause == "user_code"


def test_a_hold_reason_that_the_codes_do_not_settle_goes_through_the_rules(jobs):
    details = {
        "hold_code": 19,
        "hold_reason": "Error from slot1@n1: write: No space left on device",
    }
    verdict = jobs.judge(jobs.make("9.0", scheduler="condor", state="held", details=details))
    assert (verdict.cause, verdict.decided_by) == ("disk_full", "rule")


def test_an_ending_seen_in_output_is_judged_by_its_own_bytes(jobs):
    jobs.make(1, f"{BUG}\n{ECC}")

    def cause(start, end):
        details = {"seen_in": "output", "output_file": str(jobs.path(1)), "uid": os.geteuid()}
        ended = jobs.make(1, details=details | {"start_offset": start, "end_offset": end})
        return jobs.judge(ended).cause

    assert cause(0, len(BUG) + 1) == "user_code"
    assert cause(len(BUG) + 1, len(BUG + ECC) + 2) == "gpu_hardware"
    assert cause(0, 10_000) == "unknown"


def test_a_log_that_was_written_to_long_after_the_end_is_not_believed(jobs):
    ended = jobs.make(1, ECC)
    os.utime(jobs.path(1), (time.time() + 600,) * 2)
    assert "a later attempt" in jobs.judge(ended).summary


def test_a_copy_of_an_old_jobs_log_is_believed(jobs):
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    assert jobs.judge(jobs.make(1, ECC, started_at=long_ago, ended_at=long_ago)).action == "restart"


def test_a_log_is_not_read_once_the_next_attempt_has_started(jobs, scheduler):
    ended = jobs.make(1, ECC)
    later = ended.ended_at + timedelta(seconds=1)
    scheduler.answers[:] = [
        live(ended, jobs.path(1), Phase.PENDING, submitted_at=later, started_at=None)
    ]
    assert jobs.judge(ended).cause == "gpu_hardware"
    scheduler.answers[:] = [
        live(ended, jobs.path(1), Phase.RUNNING, submitted_at=later, started_at=later)
    ]
    verdict = jobs.judge(ended)
    assert (verdict.action, verdict.evidence) == ("unknown", ())


def test_a_log_that_an_earlier_attempt_left_is_not_believed(jobs, scheduler):
    ended = jobs.make(1, ECC)
    os.utime(jobs.path(1), (time.time() - 600,) * 2)
    scheduler.answers[:] = [live(ended, jobs.path(1))]
    assert "older than this attempt" in jobs.judge(ended).summary


def test_absurd_endings_get_a_verdict_and_stop_nothing(jobs):
    seen = {"seen_in": "output", "output_file": str(jobs.path(1)), "uid": 10**30}
    for fields in [
        {"started_at": datetime.min.replace(tzinfo=timezone(timedelta(hours=9)))},
        {"details": seen | {"start_offset": 10**30}},
        {"details": seen | {"output_file": "relative\0"}},
        {"workdir": "/" + "x" * 100_000, "user": "\0"},
    ]:
        assert jobs.judge(jobs.make(1, RIDDLE, **fields)).action == "unknown"
    assert jobs.judge(jobs.make(2, ECC)).action == "restart"


def test_the_last_words_of_a_completing_job_are_awaited_but_not_for_ever(jobs, scheduler):
    ended, named = jobs.make(1), jobs.folder / "named.log"
    completing = live(ended, named, Phase.COMPLETING)

    def finishes():
        named.write_text(ECC)
        return live(ended, named)

    scheduler.answers[:] = [completing, completing, finishes]
    assert jobs.judge(ended).cause == "gpu_hardware"
    jobs.pipeline.reload(config_of(triage={"completing_wait_s": 0.2}))
    scheduler.answers[:] = [completing]
    assert jobs.judge(ended).cause == "gpu_hardware"


def test_an_array_is_looked_up_at_once_and_judged_although_the_scheduler_is_down(jobs, scheduler):
    def down():
        raise SchedulerUnavailableError("no controller")

    scheduler.answers[:] = [down]
    jobs.submit(*(jobs.make(f"5_{task}", BUG) for task in range(100)))
    assert {jobs.verdict(f"5_{task}").cause for task in range(100)} == {"user_code"}
    assert len(scheduler.asked) == 1


def test_a_slow_look_up_of_an_array_holds_up_no_other_job(jobs, scheduler):
    answer = threading.Event()
    scheduler.answers[:] = [lambda: answer.wait(60) and {}, {}]
    jobs.submit(*(jobs.make(f"5_{task}") for task in range(100)))
    labs.wait_until(lambda: len(scheduler.answers) == 1)
    assert jobs.judge(jobs.make(6, ECC)).cause == "gpu_hardware"
    assert len(jobs.seen()) == 1
    answer.set()
    labs.wait_until(lambda: len(jobs.seen()) == 101)


def test_a_hung_file_holds_up_no_other_job(jobs):
    stuck, fine = jobs.make(1, BUG), jobs.make(2, ECC)
    with hanging(jobs.path(1)):
        jobs.submit(stuck, fine)
        assert jobs.verdict(2).cause == "gpu_hardware"
        assert "1" not in jobs.seen()
    assert jobs.verdict(1).cause == "user_code"


def test_a_hung_read_costs_one_process_and_gives_a_verdict_that_says_so(folder):
    config = config_of(triage={"read_timeout_s": 0.3})
    with contextlib.closing(Pipeline(config, threading.Event())) as pipeline:
        jobs = Jobs(folder, pipeline)
        stuck = jobs.make(1, BUG)
        jobs.judge(jobs.make(2))
        newest = readers(os.getpid())[-1]
        with hanging(jobs.path(1)):
            assert "took more than 0.3 s" in jobs.judge(stuck).summary
            labs.wait_until(lambda: newest not in readers(os.getpid()))
        pipeline.reload(config_of())
        assert jobs.judge(stuck).cause == "user_code"


def test_a_reader_that_was_killed_costs_no_verdict(jobs):
    jobs.judge(jobs.make(1, BUG))
    for pid in readers(os.getpid()):
        os.kill(pid, signal.SIGKILL)
    assert jobs.judge(jobs.make(2, ECC)).cause == "gpu_hardware"


def test_the_model_gets_only_what_nothing_else_explains_and_holds_up_nothing(jobs):
    with mock_llm(after_release(blames_last_line("data"))) as server:
        jobs.pipeline.reload(config_of(llm={"base_url": server.url}))
        jobs.submit(*(jobs.make(f"5_{task}", f"task {task}\n{RIDDLE}") for task in range(50)))
        labs.wait_until(lambda: jobs.pipeline.load == 0)
        assert jobs.judge(jobs.make(1, ECC)).decided_by == "rule"
        assert jobs.judge(jobs.make(2, "hm", state="cancelled")).decided_by == "scheduler"
        assert len(jobs.seen()) == 2
        server.release.set()
        verdicts = [jobs.verdict(f"5_{task}") for task in range(50)]
    assert {(each.cause, each.decided_by) for each in verdicts} == {("data", "llm")}
    assert verdicts[49].evidence[0].file == str(jobs.path("5_49"))
    assert len(server.calls) == 1


def test_a_model_that_fails_leaves_the_verdict_unknown(jobs):
    jobs.pipeline.reload(config_of(llm={"base_url": "http://127.0.0.1:1", "calls_per_hour": 0}))
    verdict = jobs.judge(jobs.make(1, RIDDLE))
    assert (verdict.action, verdict.decided_by) == ("unknown", "none")
    assert "llm.calls_per_hour" in verdict.summary


def test_rules_reload_and_a_bad_file_keeps_the_old_ones(jobs, tmp_path):
    config = config_of(triage={"rules_dir": str(tmp_path)})
    (tmp_path / "site.toml").write_text(
        '[[rule]]\nid = "site.mesh"\npattern = "mesh is inside out"\ncause = "data"'
    )
    jobs.pipeline.reload(config)
    (tmp_path / "site.toml").write_text("[[rule")
    for attempt in (check_triage, jobs.pipeline.reload):
        with pytest.raises(ConfigError, match=r"site\.toml"):
            attempt(config)
    assert jobs.judge(jobs.make(1, RIDDLE)).rule == "site.mesh"


def test_offline_verdicts_come_in_the_order_of_the_endings(folder):
    jobs = Jobs(folder, None)
    endings = [jobs.make(1, ECC), jobs.make(2, state="completed"), *map(jobs.make, range(3, 4500))]
    verdicts = list(verdicts_of(endings, config_of()))
    assert [each.job_id for each in verdicts] == ["1", *map(str, range(3, 4500))]
    assert verdicts[0].cause == "gpu_hardware"


def test_the_stage_lets_a_fresh_failure_pass_an_array_and_loses_none(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "WINDOW", 100)
    jobs = Jobs(folder, None)
    endings = [*(jobs.make(f"5_{task}", array_id="5") for task in range(2000)), jobs.make(6, ECC)]

    def run(store, done):
        with contextlib.closing(TriageStage(store, config_of())) as stage:
            while not done(stage):
                stage.wake.clear()
                stage.wake.wait(min(stage.step(), 0.05))

    with Store(tmp_path, [subscriptions.TRIAGE]) as store:
        messages.add(store, map(finished_message, endings))
        run(store, lambda _: len(messages.about_job(store, "6")) == 2)
        assert len(messages.about_job(store, "5_1999")) == 1
        run(store, TriageStage.idle)
        assert len(list(messages.newest_first(store, "verdict"))) == len(endings)


def test_a_job_names_more_logs_and_its_checkpoint_files(jobs, scheduler):
    ended = jobs.make(71, "starting")
    for name, line in {"71-rank3.log": ECC, "70-rank3.log": BUG, "last.pt": ""}.items():
        (jobs.folder / name).write_text(line + "\n")
        (jobs.folder / name).chmod(0o644)
    words = "finishd:restart finishd:log=%j-*.log,finishd:checkpoint=*.pt"
    named = {f"{word}_globs": globs_in(words, word) for word in ("log", "checkpoint")}
    scheduler.answers[:] = [live(ended, jobs.path(71), **named)]
    verdict = jobs.judge(ended)
    assert (verdict.cause, verdict.resumable) == ("gpu_hardware", True)
    assert verdict.evidence[0].file == str(jobs.folder / "71-rank3.log")
    assert PastAttempt.of(verdict).checkpoint == int((jobs.folder / "last.pt").stat().st_mtime)

    os.utime(jobs.folder / "last.pt", (1, 1))
    verdict = jobs.judge(ended)
    assert (verdict.resumable, PastAttempt.of(verdict).checkpoint) == (True, None)


def test_a_glob_reaches_no_file_that_its_owner_may_not_read(jobs, scheduler):
    ended = jobs.make(72, "starting", user="nobody")
    (secret := jobs.folder / "72-secret.log").write_text(ECC + "\n")
    secret.chmod(0o600)
    [job] = live(ended, jobs.path(72), log_globs=("72-*",), checkpoint_globs=("72-*",)).values()
    scheduler.answers[:] = [{"72": msgspec.structs.replace(job, user="nobody")}]
    verdict = jobs.judge(ended)
    assert (verdict.cause, verdict.resumable) == ("unknown", None)
    assert "secret" not in msgspec.json.encode(verdict).decode()
