"""Faults of the cluster itself, and of the way to people. The clock does not jump during one."""

import json
import subprocess
import time

from tests.support.commands import FINISHD
from tests.support.endings import ECC
from tests.support.incidents import STALE

_TIME_LIMIT = {"exit_code": 140, "exit_info": 5}


def _victims(world, site, line, hosts):
    """Each is another user's, and has opted in."""
    job_ids = []
    for host in hosts:
        job_id, path = site.new_job("")
        user = world.people.new_owner(job_id)
        site.print(path, f"{line} {world.people.secret_of(user)}\n")
        site.fail(job_id, user=user, hosts=(host,))
        job_ids.append(str(job_id))
    return job_ids


def _all_run_again(world, site, job_ids):
    world.wait_until(lambda: set(job_ids) <= set(site.lsf.requeued()), f"{job_ids} to run again")


def outage(world, rng):
    site = rng.choice(world.sites)
    with world.steady_clock:
        began = world.logs_again("outage_began", site.processes)
        job_ids = []
        # A noisier cluster needs more failures.
        while not job_ids or not world.comes_true(began, 10):
            job_ids += _victims(world, site, STALE, rng.sample(site.nodes, 12))
            assert len(job_ids) < 200, f"no outage was found in {site.name}"
        _all_run_again(world, site, job_ids)
        # It would take minutes to close by itself.
        world.wait_until(lambda: _close_outages(world, site), "the outage to be closed")


def _close_outages(world, site):
    def ask(*args):
        command = [*FINISHD, "incidents", *args, *site.options_for_decisions]
        with world.room_on_disk:
            done = subprocess.run(command, env=world.clock.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    found = [it for it in map(json.loads, ask("--json").splitlines()) if it["kind"] == "outage"]
    for each in found:
        ask("close", each["incident_id"])
    return not found


def bad_nodes(world, rng):
    """Two at once, where the cap allows one."""
    site = rng.choice(world.sites)
    with world.steady_clock:
        # A restarter learns the cluster's size from failures alone.
        for host in site.nodes[:40]:
            site.fail(next(world.job_ids), hosts=(host,), **_TIME_LIMIT)
        job_ids = []
        for _ in range(2):
            host = f"bad{next(world.job_ids)}"
            job_ids += _victims(world, site, ECC, [host] * 4)
        _all_run_again(world, site, job_ids)
        world.wait_until(lambda: _close_outages(world, site) and site.drained(), "a drain")


def hung_job(world, _rng):
    """Only where the daemon restarts jobs itself can it stop one."""
    site = world.alone
    with world.steady_clock:
        job = site.running.start(world.people.new_owner)
        time.sleep(4)
        site.running.hang(job)
        _all_run_again(world, site, [str(job)])


def dead_mail_server(world, rng):
    site = rng.choice(world.sites)
    with world.steady_clock:
        refused = world.logs_again("notice_failed")
        world.people.mail.kill()
        while not world.comes_true(refused, 0):
            site.fail_for_a_notice()
            world.comes_true(refused, 10)
        world.people.mail.start()
