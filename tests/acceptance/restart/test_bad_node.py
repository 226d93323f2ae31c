"""Nodes that lose their GPUs, on the real Slurm with five users and default thresholds."""

import contextlib
import json

from tests.acceptance.restart.harness import CONSENT, ECC, GATE, PATIENCE_S, Site, once, submit
from tests.support import labs
from tests.support.commands import json_lines, running

USERS = ("games", "man", "lp", "mail", "news")
NO_GPU = "echo 'RuntimeError: No CUDA GPUs are available' >&2"
# The worst moment: Slurm has drained the node, and finishd has not noted it.
DIE_AT_THE_FIRST_DRAIN = "case $call in *State=DRAIN*) mkdir died 2>&- && kill -9 $(cat pid);; esac"


class Lab:
    def __init__(self, slurm, folder):
        self.slurm = slurm
        self.site = site = Site(folder, slurm, after=DIE_AT_THE_FIRST_DRAIN)
        settings = site.config.read_text().replace(str(site.log), str(slurm.log))
        site.config.write_text(f'{settings}[nodes]\ndrain = "enforce"\n')

    @contextlib.contextmanager
    def daemon(self):
        with running("run", "--config", self.site.config, env=self.slurm.env) as daemon:
            (self.site.folder / "pid").write_text(str(daemon.process.pid))
            labs.wait_until(lambda: "started" in daemon.log())
            yield daemon

    def drain_with_the_sites_command(self):
        script = f'{self.site.folder}/bin/scontrol update NodeName=$0 State=DRAIN "Reason=$1, ours"'
        with self.site.config.open("a") as config:
            config.write(f"drain_command = {json.dumps(['sh', '-c', script])}\n")

    def lose_gpus(self, node):
        (self.slurm.folder / f"broken-{node}").touch()

    def train(self, users, *options):
        broken = f"[ -e {self.slurm.folder}/broken-$SLURMD_NODENAME ]"
        script = f"if {broken}; then {NO_GPU}; exit 1; fi; echo ok >done"
        return [submit(self.slurm, script, "--gres=gpu:1", *options, user=each) for each in users]

    def state(self, node):
        said = self.slurm.run("sinfo", "-h", "-p", "batch", "-n", node, "-o", "%T|%E")
        return tuple(said.strip().split("|"))

    def drains(self):
        calls = (self.site.folder / "calls").read_text().splitlines()
        return [each.split()[3].partition("=")[2] for each in calls if "State=DRAIN" in each]

    def nodes(self):
        listed = json_lines(self.site.command("nodes", "--json").stdout)
        return {each["node"]: (each["status"], each["code"]) for each in listed}

    def wait_for_nodes(self, **wanted):
        with contextlib.suppress(AssertionError):
            labs.wait_until(lambda: self.nodes() == wanted, PATIENCE_S)
        assert self.nodes() == wanted


def wait_for_decisions(daemon, jobs):
    def decided():
        return {each["subject"] for each in daemon.messages("decision")} >= {j.id for j in jobs}

    labs.wait_until(decided, PATIENCE_S, "a decision on each job")


def wait_for_completion(jobs):
    def done():
        return all((job.folder / "done").exists() for job in jobs)

    labs.wait_until(done, 2 * PATIENCE_S, "all jobs to complete")


def forged_errors_of_one_user_drain_nothing(lab):
    with lab.daemon() as daemon:
        forged = [submit(lab.slurm, f"{ECC}; exit 1", "--gres=gpu:1", "-wgpu03") for _ in range(12)]
        wait_for_decisions(daemon, forged)
        assert {each["data"]["cause"] for each in daemon.messages("verdict")} == {"gpu_hardware"}
    assert (lab.nodes(), lab.drains()) == ({}, [])


def the_node_is_drained_and_its_victims_complete_elsewhere(lab):
    lab.lose_gpus("gpu01")
    with lab.daemon() as daemon:
        jobs = lab.train([USERS[n % 5] for n in range(23)], CONSENT)
        labs.wait_until(daemon.process.poll, PATIENCE_S, "the drain, and the daemon's death")
    with lab.daemon() as daemon:
        wait_for_completion(jobs)
        lab.wait_for_nodes(gpu01=("drained", "drained"))
        assert [each["type"] for each in daemon.messages()].count("finishd.node.drained") == 1
    state, reason = lab.state("gpu01")
    assert (state, lab.drains()) == ("drained", ["gpu01"])
    assert reason.startswith("finishd: gpu_hardware")
    victims = [job for job in jobs if job.runs()[0] == "gpu01"]
    assert len(victims) >= 3
    assert {len(job.runs()) for job in victims} == {2}
    listed = json_lines(lab.site.command("jobs", "--node", "gpu01", "--json").stdout)
    assert {each["ending"]["job_id"] for each in listed} == {job.id for job in victims}


def a_node_past_the_cap_stays_and_its_victims_open_no_breaker(lab):
    lab.lose_gpus("gpu02")
    filler = submit(lab.slurm, "sleep 600", "--gres=gpu:4", "-wgpu03")
    filler.wait_for("RUNNING")
    with lab.daemon() as daemon:
        jobs = lab.train([USERS[n % 5] for n in range(45)], CONSENT)
        wait_for_decisions(daemon, jobs)
        lab.slurm.run("scancel", filler.id)
        wait_for_completion(jobs)
        lab.wait_for_nodes(gpu01=("drained", "drained"), gpu02=("suspect", "cap"))
        (status,) = json_lines(lab.site.command("status", "--json").stdout)
    assert {tuple(job.runs()) for job in jobs} == {("gpu02", "gpu03")}
    assert (status["open_breakers"], lab.drains()) == ([], ["gpu01"])
    assert {each["kind"] for each in status["open_incidents"]} == {"node"}


def a_persons_reason_is_kept_and_a_returned_node_is_on_probation(lab):
    lab.slurm.run("scontrol", "update", "NodeName=gpu02", "State=DRAIN", "Reason=ticket 4711")
    lab.slurm.run("scontrol", "update", "NodeName=gpu01", "State=RESUME")
    lab.drain_with_the_sites_command()
    with lab.daemon() as daemon:
        lab.wait_for_nodes(gpu01=("probation", "drained"), gpu02=("out", "other_reason"))
        # With the old evidence, this one would be enough.
        wait_for_decisions(daemon, lab.train(USERS[1:2], "-wgpu01"))
        assert lab.nodes()["gpu01"][0] == "probation"
        lab.train(USERS[2:3], "-wgpu01")
        lab.wait_for_nodes(gpu01=("drained", "drained"), gpu02=("out", "other_reason"))
    assert lab.drains() == ["gpu01", "gpu01"]
    assert lab.state("gpu02") == ("drained", "ticket 4711")
    assert lab.state("gpu01")[1].endswith(", ours")
    assert lab.state("gpu03")[1] == "none"


def a_health_checks_reason_explains_a_silent_death(lab):
    with lab.daemon():
        job = submit(lab.slurm, once(GATE, then="echo ok >done"), CONSENT)
        job.wait_for_runs(1)
        lab.slurm.run("scontrol", "update", "NodeName=gpu03", "State=DRAIN", "Reason=NHC: no IB")
        lab.slurm.run("scontrol", "update", "NodeName=gpu02", "State=RESUME")
        job.let_go()
        wait_for_completion([job])
    assert job.runs() == ["gpu03", "gpu02"]


def test_a_bad_node_from_its_first_failure_to_its_return(tmp_path):
    with labs.slurm_cluster() as slurm:
        lab = Lab(slurm, tmp_path / "site")
        forged_errors_of_one_user_drain_nothing(lab)
        the_node_is_drained_and_its_victims_complete_elsewhere(lab)
        a_node_past_the_cap_stays_and_its_victims_open_no_breaker(lab)
        a_persons_reason_is_kept_and_a_returned_node_is_on_probation(lab)
        a_health_checks_reason_explains_a_silent_death(lab)
