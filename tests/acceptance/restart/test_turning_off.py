"""A stage that is turned off leaves no work behind, and a reload is checked like a start."""

import signal
import time

from finishd.config.load import load_config
from finishd.model.message import finished_message
from finishd.stages import subscriptions
from finishd.store import messages
from finishd.store.database import Store
from tests.acceptance.operations.harness import logged, status_when
from tests.support import labs
from tests.support.commands import finishd, running
from tests.support.fake_lsf import FakeLsf
from tests.support.records import lsf_record
from tests.support.verdicts import verdict
from tests.unit.stages.restart.test_stage import ending, stand  # noqa: F401

HUNG = 26  # TERM_REMOVE_HUNG_JOB


def test_a_verdict_that_waits_for_a_dead_scheduler_is_let_go_when_restarts_go_off(tmp_path):
    lsf, log, config = FakeLsf(tmp_path / "lsf"), tmp_path / "lsb.acct", tmp_path / "finishd.toml"
    lsf.fail("bjobs", "LSF is down")
    log.write_bytes(lsf_record(7, exit_code=1, exit_info=HUNG, end=int(time.time())))
    settings = (
        f'state_dir = "{tmp_path}/state"\n[lsf]\nlogs = "{log}"\nbin_dir = "{lsf.folder}"\n'
        "[restart]\nscheduler_wait_s = 1000\nmode = "
    )
    config.write_text(f'{settings}"enforce"')
    with running("run", "--config", config) as daemon:
        logged(daemon, "scheduler_unavailable")
        config.write_text(f'{settings}"off"')
        daemon.process.send_signal(signal.SIGHUP)
        logged(daemon, "reloaded")
        found = status_when(
            lambda found: not found["backlog"]["restart"]["messages"], "--config", config
        )
    assert found["healthy"]


def test_a_restart_that_backs_off_is_declined_by_a_start_with_restarts_off(stand, tmp_path):  # noqa: F811
    stand.set(backoff_s=300)
    stand.fail(ending())
    stand.fail(ending(attempt=1))
    stand.give(verdict(of=ending("8")))
    (tmp_path / "lsb.acct").touch()
    stand.command("run", "--once", "--restart", "off", "--lsf", tmp_path / "lsb.acct")
    assert stand.codes() == ["restartable_cause", "cause_off"]
    assert '"restart":{"messages":0' in stand.command("status", "--json", status=1)


def test_endings_that_awaited_triage_get_their_verdicts_after_it_moves_to_workers(rabbit, tmp_path):
    exchange = rabbit.new_exchange()
    env = {
        "FINISHD_AMQP_URL": rabbit.url,
        "FINISHD_AMQP_EXCHANGE": exchange,
        "FINISHD_TRIAGE_IN_DAEMON": "false",
    }
    with Store(load_config(None).state_path, [subscriptions.TRIAGE]) as store:
        messages.add(store, [finished_message(ending())])
    (tmp_path / "lsb.acct").touch()
    finishd("run", "--once", "--lsf", tmp_path / "lsb.acct", env=env)
    assert [each["subject"] for each in rabbit.drain(f"{exchange}.verdicts")] == ["7"]


def test_the_restarter_refuses_at_a_reload_what_it_refuses_at_its_start(rabbit, tmp_path):
    config = tmp_path / "restarter.toml"
    amqp = f'[amqp]\nurl = "{rabbit.url}"\nexchange = "{rabbit.new_exchange()}"\n'
    config.write_text(amqp)
    with running("restarter", "--config", config) as restarter:
        logged(restarter, "started")
        config.write_text(f'{amqp}[restart]\nmode = "off"\n')
        restarter.process.send_signal(signal.SIGHUP)
        assert "would only empty" in logged(restarter, "reload_refused")["error"]
        config.write_text(f"{amqp}window = 7\n")
        restarter.process.send_signal(signal.SIGHUP)
        assert logged(restarter, "restart_needed")["settings"] == ["amqp"]
        labs.wait_until(lambda: "reloaded" in restarter.log())
