"""The faults. Each returns only when it has seen that it struck, and has been undone."""

import itertools
import string
import time
from functools import partial

from tests.campaign import cluster, queues, users
from tests.campaign.clock import DAYLIGHT_CHANGES
from tests.campaign.logs import Log
from tests.support import llm
from tests.support.hangs import hanging


def _kill(world, rng, site, process):
    """At a random moment, or just as LSF is asked to requeue a job."""
    world.wait_until(process.ready, f"{process.name} to start")
    site.fail_for_a_notice()
    asked = len(site.lsf.calls("brequeue"))
    site.fail_for_a_restart()
    deadline = time.monotonic() + rng.uniform(0, 1.5)
    while time.monotonic() < deadline and len(site.lsf.calls("brequeue")) == asked:
        time.sleep(0.01)
    process.kill()
    time.sleep(rng.choice([0, 0.2, 1]))
    process.start()


def kill_daemon(world, rng):
    site = rng.choice([world.alone, world.alone, world.split])
    _kill(world, rng, site, site.daemon)


def kill_worker(world, rng):
    _kill(world, rng, world.split, rng.choice(world.split.workers))


def kill_restarter(world, rng):
    _kill(world, rng, world.split, world.split.restarter)


def full_disk(world, rng):
    site = rng.choice(world.sites)
    for process in site.processes:
        world.wait_until(process.ready, f"{process.name} to start")
    site.fail_for_a_restart()
    with world.room_on_disk, site.disk.full([site.daemon.pid]) as words:
        refused = world.logs_again(("store_unavailable", words), [site.daemon])
        while not world.comes_true(refused, 0.5):
            site.end_jobs(site.logs[1], 300)
        site.fail_for_a_restart()
        time.sleep(rng.uniform(0, 1.5))


def hung_log(world, rng):
    site = rng.choice(world.sites)
    job_id, path = site.new_job("the file server is about to go away\n")
    with hanging(path) as someone_waits:
        site.fail(job_id)
        world.wait_until(someone_waits, f"a reader to hang on {path}")
        world.wait_until(lambda: job_id in world.audit.judged_jobs, f"a verdict on {job_id}")


def hung_model(world, rng):
    site, model = rng.choice(world.sites), world.model
    asked, answering = len(model.calls), model.script
    model.script = [llm.after_release(*answering)]
    job_ids = []
    # After some hangs finishd lets the model rest, and it remembers answers.
    while not job_ids or not world.comes_true(lambda: len(model.calls) > asked, 3):
        word = "".join(rng.choices(string.ascii_lowercase[6:], k=8))
        job_ids.append(site.new_job(f"the {word} mesh is inside out\n")[0])
        site.fail(job_ids[-1])
    world.wait_until(lambda: world.audit.judged_jobs >= set(job_ids), f"verdicts on {job_ids}")
    model.script = answering


def _disconnect(world, how):
    world.wait_until(world.connected, "the connections to the broker")
    noticed = world.logs_again("broker_unavailable")
    how()
    world.wait_until(noticed, "a lost connection to be noticed")


def kill_broker(world, _rng):
    _disconnect(world, world.node.kill)
    world.node.start()


def cut_connections(world, _rng):
    _disconnect(world, lambda: [each.cut() for each in list(world.relay.connections)])


def silent_connections(world, _rng):
    """As when a firewall forgets them: only the missing heartbeats tell."""
    world.wait_until(world.connected, "the connections to the broker")
    silenced = set(world.relay.connections)
    for connection in silenced:
        connection.silent = True
    world.wait_until(lambda: not silenced & world.relay.connections, "finishd to hang up")


def _alarm(setting, alarming, normal, world, rng):
    world.wait_until(world.connected, "the connections to the broker")
    blocked = world.logs_again("broker_blocked")
    world.node.ctl(setting, alarming)
    world.wait_until(blocked, "the broker to block a publisher")
    time.sleep(rng.uniform(0, 1))
    world.node.ctl(setting, normal)


def _rotate(how, world, rng, headed=False):
    site = rng.choice(world.sites)
    log = rng.choice([each for each in site.logs if each.headed == headed])
    with log.lock:
        for _ in range(rng.choice([1, 1, 3])):
            site.end_jobs(log, 20)
            how(log)
        world.expired += log.expire(world.audit.ended_jobs)


def rotate_in_mid_record(world, rng):
    """Half of the time the clock jumps as well, which makes the piece look long abandoned."""

    def meanwhile():
        if rng.random() < 0.5:
            world.clock.jump(world.clock.now() + 3600)
        time.sleep(rng.uniform(0, 1.5))

    with world.steady_clock:
        _rotate(lambda log: log.rename_in_mid_record(meanwhile), world, rng)


def nul_hole(world, rng):
    """The bytes appear as soon as the reader has got there, or only once it has gone past."""
    site = rng.choice(world.sites)
    log = rng.choice(site.logs)
    for process in site.processes:
        process.holed.add(str(log.path))

    def delivered(job_ids):
        world.wait_until(lambda: world.audit.ended_jobs >= set(job_ids), f"{job_ids} of {log.path}")

    with world.room_on_disk, log.lock:
        for late in (False, True):
            before = site.end_jobs(log, 5)
            with log.with_hole() as hidden:
                inside = site.end_jobs(log, 5)
                log.flush()
            behind = site.end_jobs(log, 5)
            log.flush()
            delivered(behind if late else before)
            log.fill(hidden)
            delivered(inside + behind)


def _set_clock(world, moment, reached):
    # A jump past retention_days would rightly drop the notices that wait.
    with world.steady_clock, world.people.owing:
        world.wait_until(lambda: not world.people.untold(), "the owners' notices")
        world.clock.jump(moment)

    def shown():
        times = world.audit.last_verdict_at.values()
        return any(reached <= each <= world.clock.now() + 5 for each in times)

    world.wait_until(shown, "a verdict dated by the new clock")


def _jump(direction, world, rng):
    moment = world.clock.now() + direction * rng.choice([900, 3000, 7200, 86400, 40 * 86400])
    _set_clock(world, moment, moment)


def _daylight(changes, world, _rng):
    """The clock runs through the change, and jobs end on both sides of it."""
    change = next(changes)
    _set_clock(world, change - 3, change)


def lanes():
    """Faults of one lane come one after another, and the lanes overlap. {name: (weight, fault)}."""
    processes = {
        "kill_daemon": (14, kill_daemon),
        "kill_worker": (6, kill_worker),
        "kill_restarter": (5, kill_restarter),
        "full_disk": (5, full_disk),
        "hung_log": (3, hung_log),
        "hung_model": (3, hung_model),
        # Here, since a site must come to rest for these, which it cannot with a full disk.
        "delete_queue": (3, queues.delete_queue),
        "replace_queue": (2, queues.replace_queue),
        "remove_binding": (2, queues.remove_binding),
    }
    broker = {
        "kill_broker": (2, kill_broker),
        "cut_connections": (7, cut_connections),
        "silent_connections": (2, silent_connections),
        "memory_alarm": (1, partial(_alarm, "set_vm_memory_high_watermark", "0.00001", "0.4")),
        "disk_alarm": (1, partial(_alarm, "set_disk_free_limit", "1000000GB", "50MB")),
    }
    files_and_time = {
        "rotate_rename": (6, partial(_rotate, Log.rename)),
        "rotate_copy_and_unlink": (6, partial(_rotate, Log.copy_and_unlink)),
        "rotate_copytruncate": (6, partial(_rotate, Log.copytruncate)),
        "rotate_compress": (6, partial(_rotate, Log.compress)),
        "rotate_condor_header": (5, partial(_rotate, Log.rename, headed=True)),
        "rotate_in_mid_record": (5, rotate_in_mid_record),
        "nul_hole": (3, nul_hole),
        "hostile_logs": (1, users.hostile_logs),
        "deep_folders": (1, users.deep_folders),
        "hostile_output": (1, users.hostile_output),
        "slow_rule": (1, users.slow_rule),
        "clock_forward": (3, partial(_jump, 1)),
        "clock_back": (3, partial(_jump, -1)),
        "daylight_time": (2, partial(_daylight, itertools.cycle(DAYLIGHT_CHANGES))),
    }
    of_the_cluster = {
        "outage": (2, cluster.outage),
        "bad_nodes": (2, cluster.bad_nodes),
        "hung_job": (3, cluster.hung_job),
        "dead_mail_server": (3, cluster.dead_mail_server),
    }
    return [processes, broker, files_and_time, of_the_cluster]
