"""One daemon on a real Slurm, with the jobs of an ordinary user, all submitted together."""

import shlex
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.acceptance.restart.harness import (
    BUG,
    CONSENT,
    ECC,
    GATE,
    Site,
    about,
    cancel,
    once,
    submit,
    wait_for,
)
from tests.support import labs
from tests.support.commands import finishd, json_lines, running

OOM = 'echo "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=$SLURM_JOB_ID.batch. Some of your processes may have been killed by the cgroup out-of-memory handler." >&2'
SLEEP_ONCE = f'[ -n "$SLURM_RESTART_COUNT" ] || {{ {ECC}; sleep 600; }}'
ECC_IN_SECOND_COMPONENT = (
    '[ -n "$SLURM_RESTART_COUNT" ] || srun -l -K --het-group=0,1 sh -c '
    + shlex.quote(
        f'[ "$SLURM_PROCID" = 1 ] || exec sleep 60; echo $SLURMD_NODENAME >bad; sleep 1; {ECC}; exit 1'
    )
)
BACKOFF_S = 10


def node_failure_record(job_id, submitted_at, user=labs.USER):
    now = time.strftime("%Y-%m-%dT%H:%M:%S")
    return (
        f"JobId={job_id} UserId={user}(5) GroupId=games(60) Name=x JobState=NODE_FAIL "
        f"Partition=batch TimeLimit=UNLIMITED StartTime={submitted_at} EndTime={now} "
        "NodeList=gpu01 NodeCnt=1 ProcCnt=1 WorkDir=/ ReservationName= Tres=cpu=1 Account= QOS= "
        f"WcKey= Cluster=lab SubmitTime={submitted_at} EligibleTime={submitted_at} "
        "DerivedExitCode=0:0 ExitCode=0:0 \n"
    )


def time_ecc_failures(slurm, site, daemon):
    """Up to five, until one is quick: a loaded machine may stall any process for seconds."""
    timed = []
    while len(timed) < 5 and not any(delay_s < 2 for _, delay_s in timed):
        job = submit(slurm, once(), CONSENT)
        wait_for(daemon, "decision", job.id)
        ((requeued_at, _),) = site.requeues(job.id)
        timed.append((job, requeued_at - float((job.folder / "died").read_text())))
    return timed


def submit_scenarios(slurm):
    def job(script, *options):
        return submit(slurm, script, *options)

    last_task = f'[ "$SLURM_ARRAY_TASK_ID" = 3 ] || exit 0; {once()}'
    newer = {}
    if slurm.version >= "25.11":
        newer["expedited"] = job(once(), CONSENT, "--requeue=expedite", "-o", "%j-%r.log")
    return newer | {
        "bad_component": job(ECC_IN_SECOND_COMPONENT, CONSENT, "-n1", ":", "-n1"),
        "patterned": job(once(), CONSENT, "-o", "%j-%r-%S-%b-%N.log"),
        "loop": job(f"date +%s >>times; {ECC}; exit 1", CONSENT),
        "cancelled": job(SLEEP_ONCE, CONSENT),
        "victim": job(GATE, CONSENT),
        "other_victim": job(GATE, CONSENT),
        "preempted": job(SLEEP_ONCE, CONSENT, "-p", "low", "-w", "gpu03", "--gres=gpu:4"),
        "scavenged": job(SLEEP_ONCE, CONSENT, "-p", "scavenge", "-w", "gpu02", "--gres=gpu:4"),
        "unasked": job(once(), "-J", "x Comment=finishd:restart"),
        "opted_out": job(once(), "--comment=finishd:restart finishd:no-restart"),
        "no_requeue": job(once(), CONSENT, "--no-requeue"),
        "array": job(last_task, CONSENT, "--array=1-3"),
        "het": job(once(), CONSENT, "-n1", ":", "-n1"),
        "pinned": job(once(), CONSENT, "-w", "gpu01"),
        "choosy": job(once(), CONSENT, "--exclude=gpu01"),
        "cornered": job(once(), CONSENT, "--exclude=gpu[01-02]"),
        "per_node": job(once(OOM), CONSENT, "--mem=400", "-c2"),
        "per_cpu": job(once(OOM), CONSENT, "--mem-per-cpu=100", "-c2"),
    }


@pytest.fixture(scope="module")
def run(slurm, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"), slurm, backoff_s=BACKOFF_S, max_memory_gib=1)
    slurm.log.touch()
    site.command("skip-backlog", slurm.log)
    logs = "--slurm", slurm.log, "--slurm", site.log
    with running("run", "--config", site.config, *logs, env=slurm.env) as daemon:
        bug = submit(slurm, BUG, CONSENT)
        wait_for(daemon, "decision", bug.id)
        timed = time_ecc_failures(slurm, site, daemon)
        jobs = submit_scenarios(slurm) | {"bug": bug, "ecc": timed[-1][0]}
        try:
            disturb(slurm, site, jobs)
            ids = {name: job.id for name, job in jobs.items()} | {"array": f"{jobs['array'].id}_3"}
            for name in ids.keys() - {"victim"}:
                wait_for(daemon, "decision", ids[name], 3 if name == "loop" else 1)
            for decision in daemon.messages("decision"):
                if decision["data"]["decision"] == "restarted":
                    wait_for(daemon, "outcome", decision["subject"])
            jobs["preempted"].wait_for("COMPLETED")
            for name in ("victim", "other_victim"):
                jobs[name].let_go()
                jobs[name].wait_for("COMPLETED")
            assert daemon.stop() == 0
            decisions, outcomes = daemon.messages("decision"), daemon.messages("outcome")
            yield SimpleNamespace(
                site=site,
                jobs=jobs,
                timed=timed,
                all_decisions=decisions,
                decisions={name: about(decisions, id_) for name, id_ in ids.items()},
                outcomes={name: about(outcomes, id_) for name, id_ in ids.items()},
            )
        finally:
            cancel(slurm, jobs.values())


def disturb(slurm, site, jobs):
    for name in ("cancelled", "victim", "other_victim", "preempted", "scavenged"):
        jobs[name].wait_for_runs(1)
    slurm.run("scancel", jobs["cancelled"].id, user=labs.USER)
    submit(slurm, "true", "-p", "urgent", "-N2", "-w", "gpu[02-03]", "--gres=gpu:4")
    victim, other = jobs["victim"], jobs["other_victim"]
    imitation = node_failure_record(victim.id, victim.show("%V"))
    submit(slurm, "true", "-J", f"x\n{imitation}", user=labs.OTHER_USER)
    # The reader may see through the name; these it cannot tell from real records.
    site.append(node_failure_record(other.id, other.show("%V")))
    site.append(node_failure_record(jobs["bug"].id, "2020-01-01T00:00:00"))
    site.append(node_failure_record(67_000_000, other.show("%V")))
    site.append(node_failure_record(67_000_001, other.show("%V")).replace("=lab", "=beta"))


def codes(run, name):
    return [decision["code"] for decision in run.decisions[name]]


def test_an_ecc_failure_reruns_on_another_node_and_recovers(run):
    job, (decision,), (outcome,) = run.jobs["ecc"], run.decisions["ecc"], run.outcomes["ecc"]
    first, second = job.runs()
    assert first != second
    assert job.show("%T %u") == f"COMPLETED {labs.USER}"
    assert (decision["decision"], decision["changes"]) == ("restarted", {"excluded_nodes": [first]})
    assert (outcome["result"], outcome["restart_of"]) == ("recovered", decision["attempt_id"])


def test_the_requeue_is_issued_within_two_seconds_of_the_end(run):
    delays_s = [round(delay_s, 3) for _, delay_s in run.timed]
    print("seconds from the job's last command to the requeue:", delays_s)
    assert min(delays_s) < 2


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("bug", "not_restartable"),
        ("cancelled", "cancelled"),
        ("unasked", "no_consent"),
        ("opted_out", "opted_out"),
        ("no_requeue", "not_requeueable"),
    ],
)
def test_jobs_that_must_be_left_alone_never_rerun(run, name, code):
    assert codes(run, name)[0] == code
    assert len(run.jobs[name].runs()) == 1
    assert run.site.requeues(run.jobs[name].id) == []


def test_a_job_that_slurm_requeued_is_not_requeued_again(run):
    job = run.jobs["preempted"]
    assert codes(run, "preempted") == ["superseded"]
    assert (job.restarts(), run.site.requeues(job.id)) == ([1], [])


def test_a_preempted_job_that_slurm_let_die_is_restarted(run):
    assert [each["result"] for each in run.outcomes["scavenged"]] == ["recovered"]


def test_imitated_records_restart_nothing(run):
    assert codes(run, "other_victim") == ["still_running"]
    assert codes(run, "bug") == ["not_restartable", "contradicted"]
    for name in ("victim", "other_victim", "bug"):
        job = run.jobs[name]
        assert (len(job.runs()), job.restarts(), run.site.requeues(job.id)) == (1, [0], [])


def test_a_job_that_slurm_has_forgotten_is_said_to_be_purged(run):
    assert [each["code"] for each in about(run.all_decisions, "67000000")] == ["purged"]


def test_an_ending_of_another_cluster_is_not_acted_on(run):
    assert [each["code"] for each in about(run.all_decisions, "67000001")] == ["other_cluster"]


def test_of_an_array_only_the_failed_task_reruns(run):
    """The last task is the dangerous one: its raw id names the whole array."""
    assert sorted(line.split()[1] for line in run.jobs["array"].runs()) == ["1", "2", "3", "3"]
    assert [each["result"] for each in run.outcomes["array"]] == ["recovered"]


def test_a_heterogeneous_job_is_requeued_once_through_its_leader(run):
    job = run.jobs["het"]
    assert job.restarts() == [1, 1]
    assert [each["result"] for each in run.outcomes["het"]] == ["recovered"]
    assert [id_ for _, id_ in run.site.requeues() if id_ in job.show("%A").split()] == [job.id]


def test_a_heterogeneous_job_is_kept_off_the_node_that_srun_names(run):
    job, (decision,) = run.jobs["bad_component"], run.decisions["bad_component"]
    bad = (job.folder / "bad").read_text().strip()
    assert bad != job.runs()[0]
    assert decision["changes"] == {"excluded_nodes": [bad]}
    assert run.site.story(job.id)[0]["verdict"]["suspect_nodes"] == [bad]


def test_a_log_is_found_whatever_patterns_its_name_has(run):
    assert [each["result"] for each in run.outcomes["patterned"]] == ["recovered"]


def test_a_job_that_slurm_holds_after_an_expedited_requeue_is_said_to_be_held(run, slurm):
    slurm.need("25.11", "--requeue=expedite")
    job, (decision,) = run.jobs["expedited"], run.decisions["expedited"]
    assert decision["code"] == "held_by_site"
    assert f"scontrol release {job.id}" in decision["reason"]
    assert run.site.story(job.id)[0]["verdict"]["suspect_nodes"] == job.runs()
    assert job.show("%T") == "REQUEUE_HOLD"


def test_a_persons_requeuehold_stays(slurm, tmp_path):
    job = submit(slurm, once(), CONSENT)
    try:
        job.wait_for("FAILED")
        site = Site(tmp_path, slurm)
        site.append(labs.wait_until(job.records))
        slurm.run("scontrol", "requeuehold", job.id, user=labs.USER)
        site.command("run", "--once")
        assert site.story(job.id)[0]["decision"]["code"].startswith("held_by_")
        assert (job.show("%Q"), len(job.runs())) == ("0", 1)
    finally:
        cancel(slurm, [job])


def test_doctor_warns_if_a_requeued_job_starts_too_soon_to_be_changed(slurm, tmp_path):
    said = Site(tmp_path, slurm).command("doctor", status=None).stdout
    assert "set cred_expire=10 or more" in said


def test_a_crash_loop_backs_off_and_stops(run):
    job = run.jobs["loop"]
    assert codes(run, "loop") == ["restartable_cause", "restartable_cause", "crash_loop"]
    assert (len(set(job.runs())), job.show("%T")) == (3, "FAILED")
    assert [each["result"] for each in run.outcomes["loop"]] == ["failed_again"] * 2
    first, second, _ = (each["changes"] for each in run.decisions["loop"])
    assert "not_before" not in first
    # On a stalled machine Slurm's own wait can outlast the back-off, which is then left out.
    _, ended, started = map(int, (job.folder / "times").read_text().split())
    assert started - ended >= BACKOFF_S - 1
    if not_before := second.get("not_before"):
        assert started >= int(datetime.fromisoformat(not_before).timestamp()) - 1


def test_a_suspect_node_joins_the_jobs_own_exclusions(run):
    job = run.jobs["choosy"]
    assert sorted(job.runs()) == ["gpu02", "gpu03"]
    assert job.show("%x") in ("gpu[01-02]", "gpu[01,03]")


@pytest.mark.parametrize("name", ["pinned", "cornered"])
def test_a_job_is_not_kept_off_the_only_node_it_can_have(run, name):
    (decision,) = run.decisions[name]
    assert decision["changes"] == {}
    assert "is not excluded" in decision["warnings"][0]
    assert [each["result"] for each in run.outcomes[name]] == ["recovered"]


@pytest.mark.parametrize(
    ("name", "each_mb", "total_mb"), [("per_node", 600, 600), ("per_cpu", 150, 300)]
)
def test_more_memory_is_asked_for_in_the_jobs_own_terms(run, name, each_mb, total_mb):
    assert run.decisions[name][0]["changes"] == {"memory_bytes": total_mb * 2**20}
    assert run.jobs[name].show("%T %m") == f"COMPLETED {each_mb}M"


def test_explain_tells_the_story_after_the_rerun_has_overwritten_the_log(run):
    job = run.jobs["ecc"]
    assert "ECC" not in (job.folder / f"slurm-{job.id}.out").read_text()
    told = run.site.command("explain", job.id).stdout
    for words in ("uncorrectable ECC", f"keep off {job.runs()[0]}", "recovered", "Attempt 2"):
        assert words in told


def test_replay_says_what_it_would_have_restarted(run, slurm):
    run.site.log.write_text(
        "".join(run.jobs[name].records() for name in ("bug", "unasked", "preempted"))
    )
    before = run.site.requeues()
    said = json_lines(run.site.command("replay", run.site.log, "--json").stdout)
    assert {each["ending"]["job_id"]: each["decision"]["code"] for each in said} == {
        run.jobs["bug"].id: "not_restartable",
        run.jobs["unasked"].id: "restartable_cause",
        run.jobs["preempted"].id: "scheduler_restarts",
    }
    assert run.site.requeues() == before


def test_dry_run_is_the_default_and_touches_nothing(run, slurm, tmp_path):
    job = submit(slurm, once(), CONSENT)
    job.wait_for("FAILED")
    (tmp_path / "log").write_text(labs.wait_until(job.records))
    done = finishd("run", "--slurm", tmp_path / "log", "--once", env=slurm.env)
    decision = json_lines(done.stdout)[-1]["data"]
    assert decision["decision"] == "would_restart"
    assert decision["changes"] == {"excluded_nodes": job.runs()}
    assert job.show("%T %x") == "FAILED"
