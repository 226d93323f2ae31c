"""`finishd correct`, the rule that it drafts, `rejudge` and `rules suggest`."""

import json
import time
import tomllib

import pytest

from tests.support import labs
from tests.support.commands import finishd, json_lines
from tests.support.endings import BUG, ECC
from tests.support.incidents import outage_records
from tests.support.records import slurm_record

SRUN = "srun: error: gpu01: task 0: Exited with exit code 1"


def busy(number):
    return f"2026-03-0{number} 10:1{number}:07 quasar failed: all {number}6 seats of pool /lic/p{number} are taken (QSR-4012)"


class Site:
    def __init__(self, folder):
        self.folder, self.rules = folder, folder / "rules"
        self.rules.mkdir()
        (folder / "finishd.toml").write_text(
            f'state_dir = "{folder}/state"\ntimezone = "UTC"\n[triage]\nrules_dir = "{self.rules}"\n'
            f'[slurm]\nlogs = ["{folder}/jobcomp.log"]\nbin_dir = "{folder}"\n'
        )

    def command(self, *args, **options):
        return finishd(*args, "--config", self.folder / "finishd.toml", **options)

    def json(self, *args):
        return json_lines(self.command(*args, "--json").stdout)

    def report(self, *args):
        return json.loads(self.command("report", "failures", *args, "--json").stdout)

    def fail(self, job_id, *lines, array=None, **fields):
        name = "{}_{}".format(*array) if array else job_id
        (self.folder / f"slurm-{name}.out").write_text("\n".join(["starting", *lines, ""]))
        fields = {"exit_code": 1, "end": int(time.time())} | fields
        with (self.folder / "jobcomp.log").open("ab") as log:
            log.write(slurm_record(job_id, workdir=self.folder, array=array, **fields))

    def run(self):
        return json_lines(self.command("run", "--once").stdout)

    def causes(self):
        return {
            it["ending"]["job_id"]: it["verdict"]["cause"] for it in self.json("jobs", "--failed")
        }


@pytest.fixture
def site():
    with labs.open_folder() as folder:
        yield Site(folder)


def test_a_correction_and_its_drafted_rule_mend_the_next_such_job(site):
    for number, user in enumerate(("alice", "bob", "carol"), 1):
        site.fail(number, busy(number), SRUN, user=user)
    site.fail(4, "the flux capacitor has failed us", SRUN)
    site.run()
    most, _ = site.json("rules", "suggest")
    assert (most["attempts"], most["users"], most["model_says"]) == (3, 3, None)
    assert "finishd correct" in site.command("rules", "suggest").stdout

    done = site.command("correct", 1, "--cause", "service", "--summary", "No licence was free.")
    assert "Job 1: unknown is now service" in done.stderr
    assert "Tried on the job's log, it gives service" in done.stdout
    assert "It matches the evidence of 2 other attempts: 2 unknown" in done.stdout
    assert not list(site.rules.iterdir())
    (published,) = site.run()
    assert published["type"] == "finishd.job.revised"
    assert (published["data"]["cause"], published["data"]["decided_by"]) == ("service", "person")
    assert published["data"]["revision"]["corrected_by"]
    report = site.report()
    assert {it["name"]: it["lost"]["attempts"] for it in report["by_cause"]} == {
        "service": 1,
        "unknown": 3,
    }
    told = site.command("explain", 1).stdout
    assert "Corrected" in told
    assert "not restarted: the cause is unknown" in told

    (site.rules / "quasar.toml").write_text(done.stdout)
    site.command("rules", "test")
    site.fail(5, f"3: {busy(7)}", SRUN)
    site.fail(6, busy(7).replace("QSR-4012", "QSR-9"), SRUN)
    site.run()
    assert site.causes() == {"1": "service", "5": "service"} | dict.fromkeys("2346", "unknown")

    (site.folder / "slurm-3.out").unlink()
    assert "Of 6 verdicts, 2 would change" in site.command("rejudge", "--dry-run").stdout
    assert site.causes()["2"] == "unknown"
    changed = site.json("rejudge")
    assert {it["job_id"]: it["evidence"][0]["line"] for it in changed} == {"2": 2, "3": 2}
    assert [each["type"] for each in site.run()] == ["finishd.job.revised"] * 2
    assert site.json("rejudge") == []

    (site.rules / "quasar.toml").unlink()
    assert {it["job_id"]: it["cause"] for it in site.json("rejudge")} == dict.fromkeys(
        "25", "unknown"
    )


@pytest.mark.parametrize(
    ("lines", "cause", "options"),
    [
        (
            [BUG.replace("KeyError: 'loss'", 'RuntimeError: couldn\'t lock "db" [shard 3] é')],
            "service",
            (),
        ),
        (["the mesh is inside out at node 17"], "data", ()),
        (
            ["ERROR could not do the first thing at all", "ERROR mesh inside out"],
            "data",
            ("--line", "3"),
        ),
        ([ECC], "user_code", ()),
    ],
)
def test_a_draft_outweighs_what_the_shipped_rules_said(site, lines, cause, options):
    site.fail(1, *lines, SRUN)
    site.run()
    draft = site.command("correct", 1, "--cause", cause, *options).stdout
    assert "srun" not in tomllib.loads(draft)["rule"][0]["pattern"]
    (site.rules / "draft.toml").write_text(draft)
    site.fail(2, *lines, SRUN)
    site.run()
    assert site.causes() == {"1": cause, "2": cause}


def test_no_rule_is_drafted_that_would_fit_any_failure(site):
    site.fail(1, SRUN)
    site.fail(2, busy(1), state="TIMEOUT")
    site.run()
    for job, why in ((1, "give one with --line"), (2, "what the scheduler says")):
        done = site.command("correct", job, "--cause", "hang")
        assert (done.stdout, why in done.stderr) == ("", True)
    assert site.causes() == {"1": "hang", "2": "hang"}
    assert not [each for each in site.run() if each["type"] == "finishd.job.decision"]


def test_an_array_is_one_row_one_story_and_one_correction(site):
    for task in range(1, 61):
        site.fail(100 + task, BUG if task % 20 else ECC, array=(9, task))
        site.fail(200 + task, busy(1), array=(8, task))
    site.run()
    rows = site.command("jobs").stdout.splitlines()[1:]
    assert len(rows) == 3
    assert any("9 (57 tasks)" in row and "a rerun would not help" in row for row in rows)
    assert len(site.json("jobs")) == 50
    told = site.command("explain", 9).stdout
    assert "Error in the program: 57 tasks, 9_[1-19,21-39,41-59]" in told
    assert "GPU fault: 3 tasks" in told
    assert len(site.json("explain", 9)) == 60
    assert "failed in different ways" in site.command("correct", 9, "--cause=data", status=1).stderr
    assert "60 tasks of 8" in site.command("correct", 8, "--cause=service").stderr
    assert "no job 7 is stored" in site.command("correct", 7, "--cause=data", status=1).stderr


def test_the_report_groups_by_account_and_compares_with_the_period_before(site):
    now = int(time.time())
    site.fail(1, BUG, account="vision", end=now - 86400 - 3600)
    site.fail(2, BUG, account="vision")
    site.fail(3, ECC, account="nlp")
    site.fail(4, BUG, account="nlp", end=now - 5 * 86400)
    site.run()
    for source in ((), (site.folder / "jobcomp.log",)):
        report = site.report(*source, "--since=1d", "--compare")
        assert {it["name"]: it["lost"]["attempts"] for it in report["by_account"]} == {
            "vision": 1,
            "nlp": 1,
        }
        assert [it["name"] for it in report["previous"]["by_account"]] == ["vision"]
    page = site.folder / "page.html"
    said = site.command("report", "failures", "--since=1d", "--compare", "--html", page).stdout
    for text in (said, page.read_text()):
        assert "Against the period before" in text
        assert "y account" in text
    assert "--since" in site.command("report", "failures", "--compare", status=2).stderr


def test_a_log_that_a_rerun_overwrote_changes_no_verdict(site):
    site.fail(1, ECC)
    site.run()
    time.sleep(1)
    now = int(time.time())
    site.fail(1, "all is well", exit_code=0, submit=now, start=now, end=now)
    site.run()
    assert site.json("rejudge") == []


def test_a_draft_from_a_log_without_a_complaint_says_that_it_guesses(site):
    site.fail(1, "loading inputs", "scratchd[22927]: volume vol2 is offline", "cleaning up")
    (verdict,) = [each["data"] for each in site.run() if each["type"] == "finishd.job.verdict"]
    assert f"{site.folder}/slurm-1.out" in verdict["advice"]
    draft = site.command("correct", 1, "--cause", "filesystem").stdout
    assert "is offline" in tomllib.loads(draft)["rule"][0]["pattern"]
    assert "GUESS" in draft
    again = site.command("correct", 1, "--cause", "filesystem", "--line", 3)
    assert ("GUESS" in again.stdout, "stays filesystem" in again.stderr) == (False, True)
    told = site.command("explain", 1).stdout
    assert "from unknown" in told
    assert "That was before its cause was revised." in told


def test_an_outage_builds_on_a_rejudged_verdict(site):
    now = int(time.time())
    with (site.folder / "jobcomp.log").open("ab") as log:
        log.write(outage_records(site.folder, count=1, first_job=50, at=now - 20))
    site.fail(1, "volume vol2 is offline", end=now - 15)
    site.run()
    (site.rules / "a.toml").write_text(
        '[[rule]]\nid = "a.b"\npattern = "is offline"\ncause = "data"\nsummary = "No volume."\n'
    )
    site.command("rejudge")
    with (site.folder / "jobcomp.log").open("ab") as log:
        log.write(outage_records(site.folder))
    site.run()
    (story,) = site.json("explain", 1)[0]["attempts"]
    assert story["verdict"]["summary"] == "No volume. An outage is the likely cause."
    assert story["verdict"]["evidence"][0]["text"] == "volume vol2 is offline"


def test_a_job_id_that_two_clusters_have_is_not_corrected_by_guess(site):
    for cluster in ("alpha", "beta"):
        site.fail(7, BUG, cluster=cluster)
    site.run()
    args = "correct", "7", "--cause", "data"
    assert "alpha or beta may be meant" in site.command(*args, status=1).stderr
    site.command(*args, "--cluster", "alpha")
    told = site.json("jobs", "--failed")
    causes = {each["ending"]["cluster"]: each["verdict"]["cause"] for each in told}
    assert causes == {"alpha": "data", "beta": "user_code"}
