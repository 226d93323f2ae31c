"""A bad node, a hang and an outage on a real Slurm, with the work spread over several processes."""

import contextlib
import json
import re
import time

from tests.acceptance.restart.harness import CONSENT, GATE, PATIENCE_S, Site, once, submit
from tests.acceptance.restart.test_bad_node import NO_GPU, USERS, wait_for_completion
from tests.acceptance.restart.test_outage import reader_of
from tests.acceptance.restart.test_stalls import STEPS, first
from tests.support import labs
from tests.support.commands import json_lines, running
from tests.support.mail import body, mail_server

WATCH = "[watch]\nenabled = true\ninterval_s = 1\nmin_silence_s = 6\n"
DRAIN = '[nodes]\ndrain = "enforce"\n'


class Hosts:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.slurm = stack.enter_context(labs.slurm_cluster())
        self.mail = stack.enter_context(mail_server(folder))
        self.sites, self.processes, self.jobs = [], [], []
        urls = json.dumps([self.mail.url("admins@example.org")])
        self.notify = f'[notify]\ndelay_s = 1\nurls = {urls}\nowner_url = "{self.mail.url()}"\n'

    def start(self, command, settings, env=None, **restart):
        site = Site(self.folder / f"host{len(self.sites)}", self.slurm, **restart)
        text = site.config.read_text().replace(str(site.log), str(self.slurm.log))
        site.config.write_text(text + settings)
        env = self.slurm.env | (env or {})
        process = self.stack.enter_context(running(command, "--config", site.config, env=env))
        labs.wait_until(lambda: "started" in process.log())
        self.sites.append(site)
        self.processes.append(process)
        return site

    def submit(self, script, *options, user=labs.USER):
        self.jobs.append((user, job := submit(self.slurm, script, *options, user=user)))
        return job

    def break_a_node(self):
        script = f"if [ $SLURMD_NODENAME = gpu01 ]; then {NO_GPU}; exit 1; fi; echo ok >done"
        jobs = [self.submit(script, "--gres=gpu:1", CONSENT, user=each) for each in USERS * 2]
        wait_for_completion(jobs)
        labs.wait_until(self.drained, PATIENCE_S, "the drain")
        assert self.drained() == {"gpu01"}
        assert {tuple(job.runs()[:-1]) for job in jobs} <= {(), ("gpu01",)}

    def drained(self):
        return set(self.slurm.run("sinfo", "-h", "-N", "-t", "drain", "-o", "%N").split())

    def hang_a_job(self):
        return self.submit(first(f"{STEPS}; {GATE}"), f"{CONSENT} finishd:stall=8s")

    def have_an_outage(self, meanwhile=lambda: None):
        (down := self.slurm.folder / "down").touch()
        jobs = [
            self.submit(reader_of(down), CONSENT, f"-wgpu0{2 + n % 2}", user=USERS[n % 5])
            for n in range(14)
        ]
        labs.wait_until(lambda: all(job.restarts() != [0] for job in jobs), PATIENCE_S, "requeues")
        down.unlink()
        meanwhile()
        wait_for_completion(jobs)
        assert sum(len(job.runs()) - 2 for job in jobs) <= 6

    def subjects(self, to):
        return "\n".join(each["Subject"] for each in self.mail.mails(to))

    def check_that_each_heard_only_of_their_own(self):
        for user in USERS:
            text = "\n".join(f"{it['Subject']}\n{body(it)}" for it in self.mail.mails(user))
            named = set(re.findall(r"(?:[Jj]ob|finishd why) (\d+)", text))
            assert named
            assert named <= {job.id for owner, job in self.jobs if owner == user}


def test_two_daemons_act_once_and_the_loss_of_one_leaves_no_job_waiting(tmp_path):
    with contextlib.ExitStack() as stack:
        hosts = Hosts(tmp_path, stack)
        for _ in range(2):
            hosts.start("run", WATCH + DRAIN + hosts.notify, max_wait_s=75)
        hung = hosts.hang_a_job()
        hosts.break_a_node()
        hung.wait_for("COMPLETED")
        assert (len(hung.runs()), hung.restarts()) == (2, [1])
        one, other = (
            {each["id"] for each in process.messages("stalled")} for process in hosts.processes
        )
        assert len(one | other) == 1

        hosts.have_an_outage(meanwhile=hosts.processes[0].kill)
        job = hosts.submit(once(then="echo ok >done"), CONSENT)
        wait_for_completion([job])
        assert hosts.drained() == {"gpu01"}
        hosts.check_that_each_heard_only_of_their_own()


def test_a_restarter_behind_a_worker_drains_waits_and_tells_but_stops_no_job(rabbit, tmp_path):
    env = {"FINISHD_AMQP_URL": rabbit.url, "FINISHD_AMQP_EXCHANGE": rabbit.new_exchange()}
    with contextlib.ExitStack() as stack:
        hosts = Hosts(tmp_path, stack)
        hosts.start("run", f"[triage]\nin_daemon = false\n{WATCH}{hosts.notify}", env, mode="off")
        hosts.start("worker", "", env)
        restarter = hosts.start("restarter", DRAIN + hosts.notify, env)
        hung = hosts.hang_a_job()
        hosts.break_a_node()
        hosts.have_an_outage()
        time.sleep(3)

        found = json_lines(restarter.command("incidents", "--all", "--json").stdout)
        assert sorted(each["kind"] for each in found) == ["node", "outage"]
        assert (hung.show("%T"), hung.restarts()) == ("RUNNING", [0])
        (stall,) = [each for each in hosts.mail.mails(labs.USER) if "stalled" in each["Subject"]]
        assert "finishd leaves it running" in body(stall)
        assert re.search("Node gpu01.*Outage", hosts.subjects("admins"), re.DOTALL)
        hosts.check_that_each_heard_only_of_their_own()
