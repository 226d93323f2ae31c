"""`finishd running`."""

from contextlib import suppress
from pathlib import Path

import click
import msgspec

from finishd.cli import filters
from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.running import fate
from finishd.cli.show.table import print_table
from finishd.cli.show.text import complain, echo_json, printable, to_the_minute
from finishd.config.load import load_config
from finishd.config.settings import Config
from finishd.model.stop import Stop
from finishd.model.watch import Standing, Status
from finishd.model.words import rough_duration
from finishd.service.monitoring import pulse
from finishd.service.monitoring.status import reading
from finishd.store import stops, watched

_ORDER = (Status.FAILED, Status.STALLED, Status.SLOW, Status.PROGRESSING, Status.STARTING)
_COLOURS = {"failed": "red", "stalled": "red", "slow": "yellow", "progressing": "green"}
_HEADER = ("JOB", "USER", "STATUS", "STEP", "RATE", "SILENT", "CHECKPOINT", "GPUS", "WHY")
_MOST_NOTES = 20


@click.command(short_help="Show how the running jobs are doing.")
@filters.user_option
@filters.scheduler_option
@click.option(
    "--status", "statuses", multiple=True, type=filters.one_of(Status), help="Only this status."
)
@config_option
@state_dir_option
@json_option
def running(
    users: tuple[str, ...],
    schedulers: tuple[str, ...],
    statuses: tuple[str, ...],
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
) -> None:
    """Show the running jobs as `finishd run --watch` last saw them, the worst first.

    With --json each line holds one job, and `stop` is what came of the request to stop it.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    with reading(config.state_path) as store:
        rows = watched.standings(store)
        asked = {stop.key: stop for stop in stops.every(store)}
    if rows and not any(fresh for _, _, fresh in rows):
        seen = to_the_minute(max(it.looked_at for _, it, _ in rows), config.zone)
        complain(f"nothing has been watched since {seen}; see `finishd status`")
    filtered = (users, "user"), (schedulers, "scheduler"), (statuses, "status")
    found = [
        (it, asked.get(key))
        for key, it, _ in sorted(rows, key=lambda row: _rank(row[1]))
        if all(getattr(it, field) in wanted for wanted, field in filtered if wanted)
    ]
    if as_json:
        for it, stop in found:
            said = stop and {"step": stop.step, "code": stop.code, "reason": stop.reason}
            echo_json(msgspec.structs.asdict(it) | {"stop": said})
    elif found:
        _show(found)
    elif rows:
        click.echo("No running job matches.")
    else:
        hint = "" if _is_watching(config) else " The daemon needs --watch, or watch.enabled."
        click.echo(f"No running job is watched.{hint}")


def _is_watching(config: Config) -> bool:
    with suppress(OSError):
        if last := pulse.read(config.state_path):
            return last[0].watches
    return False


def _rank(it: Standing) -> tuple[int, int, str]:
    return _ORDER.index(it.status) if it.status in _ORDER else 9, len(it.job_id), it.job_id


def _show(found: list[tuple[Standing, Stop | None]]) -> None:
    print_table(
        _HEADER,
        [_cells(it) for it, _ in found],
        shorten=("WHY",),
        spare=("GPUS", "WHY", "CHECKPOINT"),
        colours=_COLOURS,
    )
    stuck = [(it, stop) for it, stop in found if it.status.is_stuck][:_MOST_NOTES]
    click.echo("\n" if stuck else "", nl=False)
    for it, stop in stuck:
        cost = f" That is {it.gpu_hours:,.2f} GPU-hours." if it.gpu_hours else ""
        click.echo(printable(f"Job {it.job_id}: {it.reason}{cost} {fate(it, stop)}"))


def _cells(it: Standing) -> tuple[str, ...]:
    step = "-" if it.step is None else f"{it.step}/{it.total_steps or ''}".rstrip("/")
    rate = "-"
    if it.step_s:
        rate = f"{it.step_s:g} s/step" if it.step_s >= 1 else f"{1 / it.step_s:.3g} steps/s"
    saved = "-"
    if it.checkpoint_at:
        saved = f"{rough_duration(max(0, (it.looked_at - it.checkpoint_at).total_seconds()))} ago"
        saved = saved if it.last_checkpoint is None else f"{it.last_checkpoint}, {saved}"
    silent = "-" if it.silent_s is None else rough_duration(it.silent_s)
    return it.job_id, it.user, it.status, step, rate, silent, saved, str(it.gpus or "-"), it.reason
