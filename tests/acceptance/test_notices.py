"""Notices from the real daemon, through a real SMTP server."""

import getpass
import json
import re
import time

import pytest

from tests.acceptance.restart.harness import BUG, CONSENT, ECC, GATE, cancel, submit
from tests.support import labs
from tests.support.commands import finishd, json_lines, running
from tests.support.endings import BUG as TRACEBACK
from tests.support.incidents import USERS, outage_records
from tests.support.mail import body, mail_server, webhook
from tests.support.records import slurm_record

HOSTILE = "<b>x</b> *y* [z](http://evil.example) @channel <!here> `q`"


class Site:
    """A daemon's config, with a jobcomp file of its own and no scheduler unless one is given."""

    def __init__(self, folder, mail):
        self.folder, self.mail = folder, mail
        self.log, self.config = folder / "jobcomp.log", folder / "finishd.toml"
        self.log.touch()
        self.set()

    def set(self, slurm=None, more="", **notify):
        self.env = slurm.env if slurm else {}
        urls = {"urls": [self.mail.url("admins@example.org")], "owner_url": self.mail.url()}
        settings = urls | {"delay_s": 0.5} | notify
        self.config.write_text(
            f'state_dir = "{self.folder}/state"\n'
            + ("" if slurm else 'timezone = "UTC"\n')
            + f'[slurm]\nlogs = ["{slurm.log if slurm else self.log}"]\n'
            + ("" if slurm else f'bin_dir = "{self.folder}"\n')
            + "[notify]\n"
            + "".join(
                f"{key} = {json.dumps(it)}\n" for key, it in settings.items() if it is not None
            )
            + more
        )
        if slurm:
            self.command("skip-backlog", slurm.log)

    def append(self, records):
        with self.log.open("ab") as file:
            file.write(records)

    def fail(self, job_id, text=TRACEBACK, ago_s=0, **fields):
        (self.folder / f"slurm-{job_id}.out").write_text(f"{text}\n")
        end = int(time.time()) - ago_s
        self.append(
            slurm_record(job_id, **{"exit_code": 1, "end": end} | fields, workdir=self.folder)
        )

    def daemon(self, *args):
        return running("run", "--config", self.config, *args, env=self.env)

    def command(self, *args, **options):
        return finishd(*args, "--config", self.config, env=self.env, **options)

    def status(self):
        return json_lines(self.command("status", "--json", status=None).stdout or "{}\n")[0]


@pytest.fixture
def site():
    with labs.open_folder() as folder, mail_server(folder) as mail:
        yield Site(folder, mail)


@pytest.fixture(scope="module")
def own_slurm():
    with labs.slurm_cluster(
        extra="SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,requeue_delay=1"
    ) as cluster:
        yield cluster


@pytest.mark.timeout(600)
def test_an_array_of_1000_failures_is_two_mails_whatever_is_killed(own_slurm, site):
    site.set(own_slurm, delay_s=1)
    with site.daemon() as daemon:
        # On a busy machine the first notice waits for the whole burst, so one task is kept back.
        script = f"[ $SLURM_ARRAY_TASK_ID = 1000 ] && {GATE}; echo 'KeyError: 1'; exit 1"
        job = submit(own_slurm, script, "--array=1-1000", "--mem=10", "-J", "sweep")
        (first,) = site.mail.wait_for(1, timeout_s=300)
        labs.wait_until(lambda: "notice_sent" in daemon.log())
        site.mail.kill()
    with site.daemon() as daemon:
        job.let_go()
        labs.wait_until(lambda: "notice_failed" in daemon.log(), 250, "the closing notice")
    site.mail.start()
    with site.daemon() as daemon:
        _, last = site.mail.wait_for(2)
        time.sleep(3)
    assert len(site.mail.mails()) == len(site.mail.mails(labs.USER)) == 2
    assert f"{job.id}" in first["Subject"]
    assert f"Array {job.id} (sweep): 1,000 tasks failed in all" in last["Subject"]
    assert f"{job.id}_[1-1000]" in body(last)


def test_a_crash_loop_is_one_mail_and_one_that_gives_up(own_slurm, site):
    site.set(
        own_slurm, '[restart]\nmode = "enforce"\nbackoff_s = 0\navoid_nodes = false\n', urls=[]
    )
    with site.daemon() as daemon:
        labs.wait_until(lambda: "started" in daemon.log())
        quiet = submit(own_slurm, BUG, "--comment=finishd:quiet", user=labs.OTHER_USER)
        own_slurm.run("srun", "false", user=labs.OTHER_USER, check=False)
        job = submit(own_slurm, f"{ECC}; exit 1", CONSENT)
        labs.wait_until(lambda: len(about(site, job)) == 2, 200, "the closing notice")
    first, last = about(site, job)
    assert "failed and runs again: GPU fault" in first["Subject"]
    assert "finishd restarted it" in body(first)
    assert f"Gave up on job {job.id}" in last["Subject"]
    assert "It has failed 3 times" in body(last)
    assert quiet.runs()
    assert not site.mail.mails(labs.OTHER_USER)


def about(site, job):
    return [each for each in site.mail.mails(labs.USER) if f"ob {job.id} " in each["Subject"]]


def test_an_owner_hears_of_a_stall_and_of_its_end(own_slurm, site):
    watch = "[watch]\nenabled = true\ninterval_s = 0.3\nmin_silence_s = 2\n"
    site.set(own_slurm, watch, delay_s=0.2)
    steps = 'echo "step $i/100 loss 0.5"; sleep 0.2'
    script = (
        f"for i in $(seq 10); do {steps}; done; {GATE}; for i in $(seq 11 999); do {steps}; done"
    )
    with site.daemon():
        job = submit(own_slurm, script, "--comment=finishd:stall=3s")
        try:
            (stalled,) = labs.wait_until(lambda: about(site, job), 90)
            job.let_go()
            labs.wait_until(lambda: len(about(site, job)) == 2, 60)
        finally:
            cancel(own_slurm, [job])
    assert "has stalled" in stalled["Subject"]
    assert "step 10/100" in body(stalled)
    assert "is making progress again" in about(site, job)[1]["Subject"]


def test_an_owner_gets_their_own_text_masked_and_nothing_of_a_backlog(site):
    site.set(more='[web]\nurl = "https://hpc.example.org/finishd"\n')
    site.fail(1, "KeyError: 'old'", ago_s=7200)
    site.fail(2, f"{TRACEBACK} password=hunter2hunter2", name="train")
    site.fail(3, "ValueError: bobs own", user="bob")
    site.fail(4, state="CANCELLED", user="carol")
    site.fail(5, exit_code=0, user="carol")
    site.fail(6, user="x@evil.example,carol")
    site.command("run", "--once")
    (alices,), (bobs,) = site.mail.mails("alice"), site.mail.mails("bob")
    assert len(site.mail.mails()) == 2
    assert alices["Subject"] == "[alpha] Job 2 (train) failed: error in the program"
    for wanted in ("KeyError: 'loss'", "a rerun would not help", "Fix the error", "finishd why 2"):
        assert wanted in body(alices)
    assert 'href="https://hpc.example.org/finishd/jobs/2"' in body(alices, "html")
    assert not any(each in body(alices) for each in ("hunter2", "bobs", "old"))
    assert "bobs own" in body(bobs)
    site.command("run", "--once")
    assert len(site.mail.mails()) == 2


def test_a_jobs_name_and_lines_stay_text(site):
    with webhook() as (port, posted):
        got = site.folder / "got"
        site.set(command=["sh", "-c", f"cat >>{got}"])
        site.fail(1, f"ValueError: {HOSTILE}", name=f"{HOSTILE}\rBcc: eve@example.org")
        site.command("run", "--once")
        for number, url in enumerate(
            ("json://127.0.0.1:{}/?format=markdown", "mmost://127.0.0.1:{}/token"), 2
        ):
            site.set(owner_url=url.format(port))
            site.fail(number, f"ValueError: {HOSTILE}", name=HOSTILE)
            site.command("run", "--once")
    (mail,) = site.mail.mails()
    assert (mail["Subject"], mail["X-RcptTo"]) == (
        "[alpha] Job 1 failed: error in the program",
        "alice@example.org",
    )
    assert "&lt;b&gt;x&lt;/b&gt;" in body(mail, "html")
    assert "<b>x" not in body(mail, "html")
    assert len(posted) == 2
    for text in (posted[0]["message"], posted[1]["text"]):
        assert not any(each in text for each in ("@channel", "<!here>", "](http"))
        assert all("*y*" not in outside for outside in text.split("`")[::2])
    (notice,) = json_lines(got.read_text())
    assert (notice["user"], notice["kind"]) == ("alice", "failure")
    assert notice["parts"][0]["line"] == f"ValueError: {HOSTILE}"


def test_an_outage_is_one_notice_and_a_closing_one_for_each(site):
    with site.daemon():
        site.append(outage_records(site.folder, count=30))
        site.mail.wait_for(6)
        site.append(outage_records(site.folder, first_job=200, count=30))
        labs.wait_until(lambda: site.command("jobs", "--json", "-n0").stdout.count("\n") == 60)
        labs.wait_until(lambda: not any(it["messages"] for it in site.status()["backlog"].values()))
        (outage,) = json_lines(site.command("incidents", "--json").stdout)
        assert len(site.mail.mails()) == 6
        site.command("incidents", "close", outage["incident_id"])
        site.mail.wait_for(12)
    opened, closed = site.mail.mails("admins")
    # The first notices count the verdicts that have come by then.
    assert re.search(r"\] Outage \(filesystem fault\), \d+ jobs of 5 users", opened["Subject"])
    assert "Over: Outage (filesystem fault), 60 jobs" in closed["Subject"]
    for user in USERS:
        first, last = site.mail.mails(user)
        assert re.search("An outage ended [1-6] of your jobs", first["Subject"])
        assert "The outage that ended 12 of your jobs is over" in last["Subject"]
        assert not any(other in body(first) + body(last) for other in USERS)


def test_past_the_limit_news_is_gathered_and_not_dropped(site):
    site.set(per_hour=2, delay_s=0)
    for job_id in range(1, 6):
        site.fail(job_id)
        site.command("run", "--once")
    assert len(site.mail.mails()) == 2
    site.set(per_hour=3600, delay_s=0)
    with site.daemon():
        labs.wait_until(lambda: len(site.mail.mails()) == 3, 20)
    assert "3 of your jobs failed" in site.mail.mails()[-1]["Subject"]


def test_a_dead_mail_server_holds_up_nothing_and_loses_nothing(site):
    got = site.folder / "got"
    site.set(command=["sh", "-c", f"cat >>{got}"])
    site.mail.kill()
    with site.daemon() as daemon:
        site.fail(1)
        site.fail(2, user="bob")
        labs.wait_until(lambda: got.exists() and got.read_text().count("\n") == 2)
        assert len(daemon.messages("decision")) == 2
        (problem,) = labs.wait_until(
            lambda: [it for it in site.status()["problems"] if "2 waiting" in it]
        )
        assert "notify.owner_url takes no notices" in problem
        assert "does not answer" in site.command("doctor", status=1).stdout
        assert "not sent" in site.command("test-notice", status=1).stdout
    assert site.status()["notices"][0]["notices"] == 2
    with site.daemon() as daemon:
        labs.wait_until(lambda: "started" in daemon.log())
        site.mail.start()
        site.mail.wait_for(2)
        labs.wait_until(lambda: site.status()["healthy"])
    site.command("test-notice", "--user", "carol")
    assert [len(site.mail.mails(each)) for each in ("alice", "bob", "carol")] == [1, 1, 1]


def test_notify_tells_me_of_my_own_jobs_alone(site):
    site.set(urls=None, owner_url=None)
    site.fail(1, user=getpass.getuser())
    site.fail(2)
    site.command("run", "--once", "--notify", site.mail.url("me@example.org"))
    (mail,) = site.mail.mails()
    assert "Job 1 " in mail["Subject"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"urls": ["nosuch://me:hunter2@host"]}, "notify.urls[1] is no URL"),
        ({"urls": ["json://host/{user}"]}, "is for administrators"),
        ({"command": ["/no/such program"]}, "is no program"),
    ],
)
def test_a_bad_setting_is_refused_at_the_start(site, settings, said):
    site.set(**settings)
    complaint = site.command("run", "--once", status=2).stderr
    assert said in complaint
    assert "hunter2" not in complaint
