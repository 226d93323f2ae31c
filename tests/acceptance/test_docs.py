"""What the manual shows works: its commands, its Python, its settings and its links."""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import time
import tomllib

import pytest

from finishd.config.load import load_config
from finishd.triage.rules.load import load_rules
from tests.support import config_reference, dumps, exports, joblogs
from tests.support.commands import finishd, running
from tests.support.labs import ROOT, open_folder, wait_until
from tests.support.records import slurm_record

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Where the manual's places are in the test's folder.
PLACES = {
    r"/\S*/(jobcomp\.log|lsb\.acct)": r"\1",
    r"/\S*/EventLog": "condor.log",
    r"/etc/finishd/\w+\.toml": "finishd.toml",
    r"/var/lib/finishd\b": "state",
}
RUNS_ON = ("run", "worker", "restarter", "tail", "serve")
# These two say through their exit status that all is not well, as in this folder.
MAY_COMPLAIN = ("doctor", "status")
NOTIFY = '[notify]\ncommand = ["true"]\n'


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, textwrap.dedent(text)) for kind, text in found if kind in languages]


def commands(page):
    for language, text in blocks(page, "sh", "console"):
        prompt = r"\$ " if language == "console" else ""
        shown = re.findall(rf"^{prompt}(?:sudo (?:-u \w+ )?)?finishd (.*)", text, re.MULTILINE)
        for command in shown:
            for place, here in PLACES.items():
                command = re.sub(place, here, command)
            yield shlex.split(command, comments=True)


def pages_with(probe):
    return [pytest.param(page, id=page.name) for page in PAGES if any(probe(page))]


@pytest.fixture(scope="module")
def folder():
    """The files that the manual's examples name, and a store."""
    training = joblogs.text(joblogs.iterations(1, 40), joblogs.traceback("KeyError: 'lr'"))
    files = {
        "slurm-4242.out": training,
        "runs/tp4/stdout.txt": training,
        "runs/tp8/stdout.txt": training,
        "jobs.txt": exports.export(exports.job("4711")).encode(),
        "gpus.csv": exports.samples(("10:30", "n01", 0, 90)).encode(),
        "gpus/n01.csv": exports.samples(("10:30", "n01", 0, 90)).encode(),
        "test.toml": b'name = "tp4"\nagent_metrics = ["tflops-per-gpu"]\n',
        "scenario.toml": b'[[Tests]]\nid = "1"\ntest_name = "tp4"\n',
    }
    with open_folder() as folder:
        shutil.copytree(ROOT / "samples", folder, dirs_exist_ok=True)
        (folder / "samples").symlink_to(ROOT / "samples")
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        dumps.write_run(folder / "dumps/trace_", late=2)
        yield folder


@pytest.mark.parametrize("page", pages_with(commands))
def test_the_commands_that_a_page_shows_run(page, folder, rabbit):
    # An empty bin_dir keeps a scheduler on this host out of it.
    settings = "".join(f'[{name}]\nbin_dir = "{folder}"\n' for name in ("lsf", "slurm", "condor"))
    amqp = f'[amqp]\nurl = "{rabbit.url}"\nexchange = "{rabbit.new_exchange()}"\n'
    (folder / "finishd.toml").write_text(
        f'state_dir = "state"\ntimezone = "UTC"\n{settings}{amqp}{NOTIFY}'
    )
    env = {"FINISHD_CONFIG": "finishd.toml"}
    if not (folder / "state").exists():
        with (folder / "jobcomp.log").open("ab") as log:
            log.write(slurm_record(4711, exit_code=1, end=int(time.time())))
        finishd("run", "--once", "--slurm", "jobcomp.log", env=env, cwd=folder)
    for command in commands(page):
        if "--mine" in command:
            continue  # It needs a scheduler; see test_own_jobs.py.
        args = [rabbit.url if word.startswith("amqp") else word for word in command]
        if args[0] in RUNS_ON and not {"--once", "--no-follow"} & set(args):
            keeps_running(args, env, folder)
        else:
            done = finishd(*args, env=env, cwd=folder, status=None)
            assert done.returncode <= (args[0] in MAY_COMPLAIN), f"{command}: {done.stderr}"
            assert "Traceback" not in done.stderr


def keeps_running(args, env, folder):
    with running(*args, env=env, cwd=folder) as daemon:
        if args[0] == "tail":
            with pytest.raises(subprocess.TimeoutExpired):
                daemon.process.wait(1)
        else:
            wait_until(lambda: "started" in daemon.log() or daemon.process.poll() is not None)
            assert daemon.stop() == 0, args


@pytest.mark.parametrize("page", pages_with(lambda page: blocks(page, "python")))
def test_the_python_that_a_page_shows_runs(page, folder):
    for _, code in blocks(page, "python"):
        assert subprocess.check_output([sys.executable, "-c", code], cwd=folder)


@pytest.mark.parametrize("page", pages_with(lambda page: blocks(page, "toml")))
def test_the_settings_and_rules_that_a_page_shows_load(page, tmp_path):
    for _, text in blocks(page, "toml"):
        (tmp_path / "shown.toml").write_text(text)
        if "rule" in tomllib.loads(text):
            assert load_rules(tmp_path) != load_rules()
        else:
            assert load_config(tmp_path / "shown.toml") != load_config()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page_as_a_guide_or_as_reference():
    manual = (ROOT / "README.md").read_text().partition("| How to |")[2]
    guides, reference = (
        {ROOT / file for file in re.findall(r"\]\((.*?\.md)\)", table)}
        for table in manual.split("| Reference |")
    )
    assert guides | reference == set(PAGES[1:])
    assert guides == {page for page in PAGES if page.read_text().startswith("# How to ")}


def test_the_list_of_settings_is_current():
    stale = "run `python -m tests.support.config_reference`"
    assert config_reference.PAGE.read_text() == config_reference.page(), stale
