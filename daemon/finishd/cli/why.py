"""`finishd why`."""

from pathlib import Path

import click
from msgspec.structs import asdict

from finishd.asking.schedulers import finders_here
from finishd.asking.why import why as ask
from finishd.cli.filters import one_of
from finishd.cli.options import config_option, json_option, rules_dir_option, state_dir_option
from finishd.cli.show.answer import show_answer
from finishd.cli.show.progress import showing_progress
from finishd.cli.show.text import echo_json, printable
from finishd.cli.show.verdict import dim
from finishd.config.load import load_config
from finishd.files.access import own_name
from finishd.model.answer import Answer
from finishd.model.ending import Scheduler
from finishd.schedulers import SCHEDULERS


@click.command(short_help="Say why my job died, or how it is doing.")
@click.argument("job", required=False)
@click.option(
    "--scheduler",
    type=one_of(Scheduler),
    help="Ask only this one, on a host that has several.",
)
@rules_dir_option
@config_option
@state_dir_option
@json_option
def why(
    job: str | None,
    scheduler: str | None,
    rules_dir: str | None,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
) -> None:
    """Say why a job ended and what to do about it, or how a running job is doing.

    JOB is an id such as 4104, 4120_3, 23.0 or '730176[17]', or that of an array. Without one, it
    takes your last failure. It asks the scheduler and reads the job's output and error files, so
    it needs no daemon, config or rights. With --json each line holds one job or task.

    The exit status is 0 whatever the answer, and 1 if the job is not found.
    """
    config = load_config(config_path, {"state_dir": state_dir, "triage.rules_dir": rules_dir})
    with showing_progress() as progress:
        answer = ask(job, config, Scheduler(scheduler) if scheduler else None, progress)
    if as_json:
        for each in answer.tasks or (answer,):
            _print_json(each)
        return
    show_answer(answer, config.zone, own_name())
    ending = answer.ending
    if job is None and ending and SCHEDULERS[ending.scheduler].is_one_of_many(ending):
        which = f" --scheduler {ending.scheduler}" * (len(finders_here(config, None)) > 1)
        click.echo(dim(printable(f"For the whole array: finishd why {ending.array_id}{which}")))


def _print_json(answer: Answer) -> None:
    """A running job has the fields that `finishd running` gives it."""
    fields = asdict(answer)
    del fields["tasks"], fields["running"]
    echo_json(fields | asdict(answer.running) if answer.running else fields)
