"""Chains of jobs on a real Slurm: as an operator with slurmdbd, and as root without it."""

import time
from types import SimpleNamespace

import pytest

from tests.acceptance.restart.harness import CONSENT, ECC, Job, Site, once, submit
from tests.support import labs
from tests.support.commands import json_lines

OPERATOR = "daemon"
AS_OPERATOR = (
    f'[ "$(id -u)" != 0 ] || {{ chmod 666 calls; exec setpriv --reuid={OPERATOR} '
    f'--regid={OPERATOR} --clear-groups "$0" "$@"; }}'
)
BEHIND_S = 10
STAY = "sleep 600"
FAILED_STEP = f'[ -n "$SLURM_RESTART_COUNT" ] || srun sh -c "{ECC}; exit 1"; true'
SUCCESSORS = (
    *("singleton", "script", "done", "updated", "foreign", "either", "two_parents"),
    *("own", "het", "array", "step"),
)


@pytest.fixture(scope="module", params=["slurmdbd", "no_database"])
def own_slurm(request):
    db = request.param == "slurmdbd"
    with labs.slurm_cluster(db=db) as slurm:
        slurm.has_database = db
        if db:
            slurm.run(
                "sacctmgr", "-i", "add", "user", OPERATOR, "account=root", "adminlevel=operator"
            )
        yield slurm


class Act:
    """Parents that fail together. Without a database, one chain would cast doubt on another."""

    def __init__(self, slurm):
        self.slurm, self.parents, self.children = slurm, {}, {}
        self.folder = slurm.workdir()
        self.gate = f"until [ -e {self.folder}/go ]; do sleep 0.3; done"

    def parent(self, name, *options, script=None):
        script = f"{self.gate}; {script or once()}"
        self.parents[name] = submit(self.slurm, script, CONSENT, "-J", name, *options)
        return self.parents[name].id

    def child(self, name, *options, script=STAY, **user):
        self.children[name] = submit(self.slurm, script, *options, **user)
        return self.children[name].id

    def fail(self):
        for job in self.parents.values():
            job.wait_for_runs(1)
        time.sleep(1)  # Slurm's times are in whole seconds.
        (self.folder / "go").touch()
        for job in self.parents.values():
            labs.wait_until(lambda job=job: {*job.show("%t").split()} <= {"F", "CD"})

    def site(self, name, before="", **restart):
        db = self.slurm.has_database
        site = Site(
            *(self.folder / name, self.slurm),
            before=f"{AS_OPERATOR if db else ''}\n{before}",
            more=("sacct", "scancel"),
            after_failed_step=True,
            **restart,
        )
        ids = {job.id for job in self.parents.values()}
        marks = [f"JobId={each} " for each in ids]
        lines = self.slurm.log.read_text().splitlines(keepends=True)
        site.append("".join(line for line in lines if any(mark in line for mark in marks)))
        return site

    def decide(self, site):
        said = json_lines(site.command("run", "--once").stdout)
        decisions = [each["data"] for each in said if each["type"] == "finishd.job.decision"]
        by_id = {each["job_id"].partition("_")[0]: each for each in decisions}
        return {name: by_id[job.id] for name, job in self.parents.items()}

    def clear(self):
        for user in (labs.USER, labs.OTHER_USER):
            self.slurm.run("scancel", f"--user={user}")
        labs.wait_until(lambda: not self.slurm.run("squeue", "-h"))
        time.sleep(1)


def in_task(index, script):
    return f'[ "$SLURM_ARRAY_TASK_ID" = {index} ] || exit 0; {script}'


@pytest.fixture(scope="module")
def chains(own_slurm):
    act, slurm = Act(own_slurm), own_slurm
    parent, child = act.parent, act.child
    long = child("long")
    parent("singleton")
    child("singleton", "-J", "singleton", "-d", "singleton")
    parent("script")
    script = f"#!/bin/sh\n#SBATCH -J script\n#SBATCH --dependency=singleton\n{STAY}\n"
    said = slurm.run("sbatch", "--parsable", stdin=script, user=labs.USER, cwd=act.folder)
    act.children["script"] = Job(slurm, said.strip(), act.folder)
    child("done", f"--dependency=afternotok:{parent('done')}", script="true")
    updated = child("updated", "-d", f"afterany:{long}")
    slurm.run("scontrol", "update", f"JobId={updated}", f"Dependency=afterany:{parent('updated')}")
    child("foreign", "-d", f"afterany:{parent('foreign')}", user=labs.OTHER_USER)
    child("either", "-d", f"afterok:{long}?afterany:{parent('either')}")
    both = f"afterany:{parent('two_parents')}:{long}"
    child("two_parents", "-d", both, "-D", act.parents["two_parents"].folder)
    parent(
        "own",
        script=f"sbatch --parsable -d afterany:$SLURM_JOB_ID --wrap 'sleep 600' >next; {once()}",
    )
    child("het", "-d", f"afterany:{parent('het', '-n1', ':', '-n1')}")
    child("array", "-d", f"afterany:{parent('array', '-a', '1-2', script=in_task(2, once()))}")
    child("step", "-d", f"afterok:{parent('step', script=FAILED_STEP)}")
    act.fail()
    time.sleep(BEHIND_S)
    ids = {name: job.id for name, job in act.children.items()}
    ids["own"] = (act.parents["own"].folder / "next").read_text().strip()
    site = act.site("site")
    result = SimpleNamespace(decisions=act.decide(site), ids=ids, requeues=site.requeues())
    act.clear()
    return result


@pytest.mark.parametrize("name", SUCCESSORS)
def test_a_job_is_not_restarted_beside_its_successor(chains, own_slurm, name):
    decision = chains.decisions[name]
    assert (decision["code"], chains.requeues) == ("has_successor", [])
    named = decision["reason"].rpartition(": ")[2].rstrip(".").split(", ")
    assert chains.ids[name] in named
    if name == "script" or (own_slurm.has_database and name != "updated"):
        assert named == [chains.ids[name]]


def test_a_successor_that_starts_between_the_check_and_the_requeue_undoes_it(own_slurm):
    act = Act(own_slurm)
    parent = act.parent("raced")
    act.fail()
    script = act.folder / "next.sh"
    script.write_text(f"#!/bin/sh\n#SBATCH -o /dev/null -d afterany:{parent}\n{STAY}\n")
    sbatch = own_slurm.which("sbatch")
    site = act.site("site", before=f'case "$call" in *requeue*) {sbatch} {script}; sleep 1;; esac')
    assert act.decide(site)["raced"]["code"] == "has_successor"
    assert (act.parents["raced"].show("%T"), len(site.requeues())) == ("CANCELLED", 1)
    own_slurm.run("scancel", "--name=next.sh")
    act.clear()


@pytest.fixture(scope="module")
def free(own_slurm):
    act = Act(own_slurm)
    parent, child = act.parent, act.child
    long = child("long", script=f"until [ -e {act.folder}/end ]; do sleep 0.3; done")
    parent("namesake")
    child("namesake", "-J", "namesake", "-D", act.parents["namesake"].folder)
    child("beside", "-d", f"after:{parent('after')}")
    parent("step", script=FAILED_STEP)
    # Unrelated jobs that start just as the parents end: by their turn, or in chains of their own.
    theirs = child("theirs", "-w", "gpu03", "--gres=gpu:4", script=act.gate, user=labs.OTHER_USER)
    child("their_next", "-d", f"afterany:{theirs}", user=labs.OTHER_USER)
    child("queued", "-J", "namesake", "-w", "gpu03", "--gres=gpu:4")
    ok = parent("ok")
    child("ok", "-d", f"afterok:{ok}", script="true")
    child("ok_array", "-d", f"afterok:{ok}", "-a", "1-39:2%9", script="true")
    child("ok_and_more", "-d", f"afterok:{ok}:{long}", script="true")
    child("killed", "-d", f"afterok:{ok}", "--kill-on-invalid-dep=yes")
    child("het", "-d", f"afterok:{parent('het', '-n1', ':', '-n1')}", script="true")
    array = parent("array", "-a", "1-2", script=in_task(2, once()))
    child("all_tasks", "-d", f"afterok:{array}", script="true")
    child("corr", "-d", f"aftercorr:{array}", "-a", "1-2", script="true")
    for name in ("beside", "theirs"):
        act.children[name].wait_for_runs(1)
    act.fail()
    labs.wait_until(lambda: act.children["killed"].show("%T") == "CANCELLED")
    dry = act.site("dry", mode="dry-run")
    would = act.decide(dry)
    dry_calls = (dry.folder / "calls").read_text()
    # The first update of a child gets no answer, so that the revival has to be done again.
    lose = (
        f'case "$call" in *Dependency=*) mkdir {act.folder}/tmp/lost 2>&- && '
        '{ echo "Socket timed out on send/recv operation" >&2; exit 1; };; esac'
    )
    (act.folder / "tmp").mkdir()
    (act.folder / "tmp").chmod(0o777)
    decisions = act.decide(act.site("site", before=lose))
    yield SimpleNamespace(act=act, would=would, dry_calls=dry_calls, decisions=decisions)
    act.clear()


def test_namesakes_and_jobs_on_a_busy_cluster_are_restarted(free):
    assert {
        name: each["reason"]
        for name, each in free.decisions.items()
        if each["decision"] != "restarted"
    } == {}


def test_children_that_need_success_run_after_the_rerun(free):
    children = free.act.children
    for name in ("ok", "het", "all_tasks", "corr"):
        children[name].wait_for("COMPLETED")
    children["ok_array"].wait_for_runs(20)
    assert children["ok_and_more"].show("%E") == f"afterok:{children['long'].id}(unfulfilled)"
    (free.act.folder / "end").touch()
    children["ok_and_more"].wait_for("COMPLETED")
    (warning,) = free.decisions["ok"]["warnings"]
    assert f"stranded even if it now does: {children['killed'].id}." in warning


def test_a_dry_run_says_what_it_would_revive(free):
    revived = free.would["array"]["changes"]["revived_jobs"]
    children = free.act.children
    assert sorted(revived) == sorted([children["all_tasks"].id, f"{children['corr'].id}_2"])
    assert "update" not in free.dry_calls
    assert "requeue" not in free.dry_calls


def test_doctor_says_whether_a_met_dependency_can_be_seen(own_slurm, tmp_path):
    site = Site(tmp_path, own_slurm, more=("sacct",))
    said = site.command("doctor", "--json", status=None).stdout
    assert ("only seems to have a successor" in said) is not own_slurm.has_database
